// A dense field and its vector-Jacobian product, evaluated by one block for one sample.
// Arguments and results are the calling thread's component, and mean nothing in other threads.
#pragma once
#include "matrix.cuh"
#include "tape.cuh"
#include "activation.cuh"

// Layers L onward.
template <int L = 0>
struct Field {
  using Weights = Matrix<L, false>;
  using Inputs = Matrix<(L + LAYERS - 1) % LAYERS, false>;  // whose rows are this layer's inputs
  static constexpr int ACTIVATION = PLAN[L].activation;
  static constexpr int BIAS_AT = PLAN[L].weight_at + PLAN[L].outputs * PLAN[L].inputs;
  static constexpr int INPUT_AT = PLAN[L].input_at;
  static constexpr int DERIVATIVE_AT = INPUT_WIDTH + PLAN[L].output_at;

  Weights weights;
  float bias;
  Field<L + 1> later;

  __device__ __forceinline__ void load(const float* parameters, const float4* packed) {
    weights.load(packed);
    bias = Weights::owns_row() ? parameters[BIAS_AT + Weights::row()] : 0.0f;
    if constexpr (L + 1 < LAYERS) later.load(parameters, packed);
  }

  // Records the call in the tape's `row`, unless that is null.
  __device__ __forceinline__ float evaluate(const float4* packed, float time, float input,
                                            float* row) const {
    if (Inputs::owns_row()) put(Inputs::row(), input, row);
    if (L == 0 && TIME_INPUT && threadIdx.x == 0) put(STATE_WIDTH, time, row);
    const Activated output = activate<ACTIVATION>(weights.multiply(packed) + bias);
    if (row && Weights::owns_row()) row[DERIVATIVE_AT + Weights::row()] = output.derivative;
    if constexpr (L + 1 < LAYERS) {
      return later.evaluate(packed, time, output.value, row);
    } else {
      return output.value;
    }
  }

  static __device__ __forceinline__ void put(int column, float input, float* row) {
    Weights::vector()[column] = input;
    if (row) row[INPUT_AT + column] = input;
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
  FieldAdjoint<L + 1> later;

  __device__ __forceinline__ void load(const float4* packed) {
    weights.load(packed);
    if constexpr (L + 1 < LAYERS) later.load(packed);
  }

  // Pulls the slope's `gradient` back through the call in the tape's `row`, to this layer's input.
  // Each layer's delta, the gradient before its activation, goes to `deltas`.
  __device__ __forceinline__ float pull_back(const float4* packed, float gradient, const float* row,
                                             float* deltas) const {
    // Read before the later layers run, so that they hide the latency.
    const int unit = OUTPUT_AT + Outputs::row();
    const float derivative = Outputs::owns_row() ? row[INPUT_WIDTH + unit] : 0.0f;
    if constexpr (L + 1 < LAYERS) gradient = later.pull_back(packed, gradient, row, deltas);
    if (Outputs::owns_row()) {
      Weights::vector()[Outputs::row()] = deltas[unit] = gradient * derivative;
    }
    return weights.multiply(packed);
  }
};

template <>
struct FieldAdjoint<LAYERS> {};
