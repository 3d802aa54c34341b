// A dense field and its vector-Jacobian product, evaluated by one block for one sample.
// Arguments and results are the calling thread's component, and mean nothing in other threads.
#pragma once
#include "matrix.cuh"
#include "tape.cuh"
#include "activation.cuh"

// Where a call is recorded, if it is.
struct Row {
  float* values;
  bool kept;
};

// Layers L onward.
template <int L = 0>
struct Field {
  using Weights = Matrix<L, false>;
  using Inputs = Matrix<(L + LAYERS - 1) % LAYERS, false>;  // whose rows are this layer's inputs
  static constexpr int ACTIVATION = PLAN[L].activation;
  static constexpr int INPUT_AT = PLAN[L].input_at;
  static constexpr int DERIVATIVE_AT = INPUT_WIDTH + PLAN[L].output_at;

  Weights weights;
  float bias;
  Field<L + 1> later;

  __device__ __forceinline__ void load(const Parameters& parameters, const float4* packed) {
    weights.load(packed);
    bias = Weights::owns_row() ? parameters.layers[L].bias[Weights::row()] : 0.0f;
    if constexpr (L + 1 < LAYERS) later.load(parameters, packed);
  }

  __device__ __forceinline__ float evaluate(const float4* packed, float time, float input,
                                            Row row) const {
    if (Inputs::owns_row()) put(Inputs::row(), input, row);
    if (L == 0 && TIME_INPUT && threadIdx.x == 0) put(STATE_WIDTH, time, row);
    const Activated output = activate<ACTIVATION>(weights.multiply(packed) + bias);
    if (row.kept & Weights::owns_row()) {
      row.values[DERIVATIVE_AT + Weights::row()] = output.derivative;
    }
    if constexpr (L + 1 < LAYERS) {
      return later.evaluate(packed, time, output.value, row);
    } else {
      return output.value;
    }
  }

  static __device__ __forceinline__ void put(int column, float input, Row row) {
    Weights::vector()[column] = input;
    if (row.kept) row.values[INPUT_AT + column] = input;
  }
};

template <>
struct Field<LAYERS> {};

// Layers L onward, transposed.
template <int L = 0>
struct FieldAdjoint {
  using Weights = Matrix<L, true>;
  using Outputs = Matrix<L, false>;
  static constexpr int OUTPUT_AT = PLAN[L].output_at;

  Weights weights;
  float derivative;  // of the activation, in the call that is pulled back next
  FieldAdjoint<L + 1> later;

  __device__ __forceinline__ void load(const float4* packed) {
    weights.load(packed);
    if constexpr (L + 1 < LAYERS) later.load(packed);
  }

  __device__ __forceinline__ void begin_at(const float* row) {
    if (Outputs::owns_row()) derivative = row[INPUT_WIDTH + OUTPUT_AT + Outputs::row()];
    if constexpr (L + 1 < LAYERS) later.begin_at(row);
  }

  // Pulls the slope's `gradient` back through one call, to this layer's input. Each layer's delta,
  // the gradient before its activation, goes to `deltas`. The call after this one is in the tape's
  // `next_row`, which is read now so that the wait for it is hidden.
  __device__ __forceinline__ float pull_back(const float4* packed, float gradient,
                                             const float* next_row, float* deltas) {
    if constexpr (L + 1 < LAYERS) gradient = later.pull_back(packed, gradient, next_row, deltas);
    if (Outputs::owns_row()) {
      const int unit = OUTPUT_AT + Outputs::row();
      Weights::vector()[Outputs::row()] = deltas[unit] = gradient * derivative;
      derivative = next_row[INPUT_WIDTH + unit];
    }
    return weights.multiply(packed);
  }
};

template <>
struct FieldAdjoint<LAYERS> {};
