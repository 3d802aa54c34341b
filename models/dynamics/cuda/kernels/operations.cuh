// What the functions that source.py writes are made of, as solvers/dynamics/interpreter.py has it.
//
// One warp runs a program. Every lane works out each plain number, and a layer of a network is
// spread over the lanes.
#pragma once
#include "warp.cuh"

// What programs read, and the likelihood's gradient by it: the SHARED parameters, the VARYING ones
// of the series in hand, and then the constants.
__shared__ double values[VALUES], grad_values[VALUES];

__device__ __forceinline__ int lane() { return threadIdx.x; }

__device__ __forceinline__ double from_lane(double value, int source) {
  return __shfl_sync(ALL_LANES, value, source);
}

// Adds a gradient that every lane has.
__device__ __forceinline__ void add_gradient(int place, double gradient) {
  if (lane() == 0) grad_values[place] += gradient;
}

__device__ __forceinline__ double sigmoid(double x) { return 1 / (1 + exp(-x)); }
__device__ __forceinline__ double softplus(double x) {
  return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
}

template <int OP>
__device__ __forceinline__ double apply(double x) {
  if constexpr (OP == OP_COPY) return x;
  if constexpr (OP == OP_ABS) return fabs(x);
  if constexpr (OP == OP_SQRT) return sqrt(x);
  if constexpr (OP == OP_EXP) return exp(x);
  if constexpr (OP == OP_LOG) return log(x);
  if constexpr (OP == OP_SIN) return sin(x);
  if constexpr (OP == OP_COS) return cos(x);
  if constexpr (OP == OP_TANH) return tanh(x);
  if constexpr (OP == OP_RELU) return x < 0 ? 0 : x;
  if constexpr (OP == OP_SIGMOID) return sigmoid(x);
  return OP == OP_SOFTPLUS ? softplus(x) : x * sigmoid(x);
}

template <int OP>
__device__ __forceinline__ double derivative(double x, double value) {
  if constexpr (OP == OP_COPY) return 1;
  if constexpr (OP == OP_ABS) return copysign(1.0, x);
  if constexpr (OP == OP_SQRT) return value == 0 ? 0 : 0.5 / value;
  if constexpr (OP == OP_EXP) return value;
  if constexpr (OP == OP_LOG) return 1 / x;
  if constexpr (OP == OP_SIN) return cos(x);
  if constexpr (OP == OP_COS) return -sin(x);
  if constexpr (OP == OP_TANH) return 1 - value * value;
  if constexpr (OP == OP_RELU) return x > 0;
  if constexpr (OP == OP_SIGMOID) return value * (1 - value);
  return OP == OP_SOFTPLUS ? sigmoid(x) : sigmoid(x) + value * (1 - sigmoid(x));
}

// A derivative that nothing needs may be infinite, and 0 times that is NaN.
__device__ __forceinline__ double weighted(double weight, double slope) {
  return weight == 0 ? 0 : weight * slope;
}

template <int OP>
__device__ __forceinline__ double pull_back(double weight, double x, double value) {
  return weighted(weight, derivative<OP>(x, value));
}

// Whether min or max passes on its left argument. A NaN wins, so that it cannot be hidden.
template <int OP>
__device__ __forceinline__ bool takes_left(double left, double right) {
  return (OP == OP_MIN ? left <= right : left >= right) || isnan(left);
}

template <int OP>
__device__ __forceinline__ double apply(double left, double right) {
  if constexpr (OP == OP_ADD) return left + right;
  if constexpr (OP == OP_SUBTRACT) return left - right;
  if constexpr (OP == OP_MULTIPLY) return left * right;
  if constexpr (OP == OP_DIVIDE) return left / right;
  if constexpr (OP == OP_POWER) return pow(left, right);
  return takes_left<OP>(left, right) ? left : right;
}

// The gradients of both arguments.
template <int OP>
__device__ __forceinline__ double2 pull_back(double weight, double left, double right,
                                             double value) {
  if constexpr (OP == OP_ADD || OP == OP_SUBTRACT) return {weight, OP == OP_ADD ? weight : -weight};
  if constexpr (OP == OP_MULTIPLY) return {weight * right, weight * left};
  if constexpr (OP == OP_DIVIDE)
    return {weighted(weight, 1 / right), weighted(weight, -value / right)};
  if constexpr (OP == OP_POWER) {
    const double by_base = left == 0 ? right == 1 : right * pow(left, right - 1);
    return {weighted(weight, by_base), weighted(weight, left > 0 ? value * log(left) : 0)};
  }
  return takes_left<OP>(left, right) ? double2{weight, 0} : double2{0, weight};
}

// COUNT numbers, of which a lane holds those from its own number on, a warp apart.
template <int COUNT>
struct Spread {
  static constexpr int EACH = (COUNT + WARP - 1) / WARP;
  double held[EACH];

  __device__ __forceinline__ double at(int index) const {
    return from_lane(held[index / WARP], index % WARP);
  }
  __device__ __forceinline__ void add(int index, double value) {
    held[index / WARP] += lane() == index % WARP ? value : 0;
  }

  // Calls `body(slot, index)` for each number that this lane holds.
  template <typename Body>
  static __device__ __forceinline__ void each(Body body) {
#pragma unroll
    for (int slot = 0; slot < EACH; ++slot) {
      if (slot * WARP + lane() < COUNT) body(slot, slot * WARP + lane());
    }
  }

  // Calls `body(index, value)` for all of them, in every lane.
  template <typename Body>
  __device__ __forceinline__ void broadcast(Body body) const {
#pragma unroll
    for (int slot = 0; slot < EACH; ++slot) {
#pragma unroll 8
      for (int source = 0; source < min(WARP, COUNT - slot * WARP); ++source) {
        body(slot * WARP + source, from_lane(held[slot], source));
      }
    }
  }
};

template <int OP, int COUNT>
__device__ __forceinline__ Spread<COUNT> apply(Spread<COUNT> x) {
#pragma unroll
  for (double& value : x.held) value = apply<OP>(value);
  return x;
}

template <int OP, int COUNT>
__device__ __forceinline__ Spread<COUNT> pull_back(Spread<COUNT> weights, const Spread<COUNT>& x,
                                                   const Spread<COUNT>& value) {
#pragma unroll
  for (int slot = 0; slot < x.EACH; ++slot) {
    weights.held[slot] *= derivative<OP>(x.held[slot], value.held[slot]);
  }
  return weights;
}

// A matrix, whose entries are `entry(row, column)`, times a vector.
template <int ROWS, int COLUMNS, typename Entry>
__device__ __forceinline__ Spread<ROWS> multiply(Entry entry, const Spread<COLUMNS>& vector) {
  Spread<ROWS> result = {};
  // A sum over the warp takes five shuffles, and a broadcast one.
  if constexpr (5 * ROWS < COLUMNS) {
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      double sum = 0;
      vector.each([&](int slot, int column) { sum += entry(row, column) * vector.held[slot]; });
      result.add(row, sum_over_warp(sum));
    }
  } else {
    vector.broadcast([&](int column, double value) {
      result.each([&](int slot, int row) { result.held[slot] += entry(row, column) * value; });
    });
  }
  return result;
}

// A dense layer whose weights start at PLACE, laid out as `dense_places` says.
template <int UNITS, int FAN_IN, int PLACE>
struct Dense {
  static constexpr int BIASES = PLACE + UNITS * FAN_IN;

  static __device__ __forceinline__ int place(int unit, int input) {
    return PLACE + (UNITS > FAN_IN ? input * UNITS + unit : unit * FAN_IN + input);
  }

  static __device__ __forceinline__ Spread<UNITS> apply(const Spread<FAN_IN>& inputs) {
    Spread<UNITS> outputs =
        multiply<UNITS>([](int unit, int input) { return values[place(unit, input)]; }, inputs);
    outputs.each([&](int slot, int unit) { outputs.held[slot] += values[BIASES + unit]; });
    return outputs;
  }

  // The inputs' gradient. It adds to those of the weights if it `keeps` them.
  static __device__ __forceinline__ Spread<FAN_IN> pull_back(const Spread<UNITS>& gradient,
                                                             const Spread<FAN_IN>& inputs,
                                                             bool keeps) {
    if (keeps) {
      gradient.each([&](int slot, int unit) { grad_values[BIASES + unit] += gradient.held[slot]; });
      if constexpr (UNITS > FAN_IN) {
        add_outer_product(gradient, inputs);
      } else {
        add_outer_product(inputs, gradient);
      }
    }
    return multiply<FAN_IN>([](int input, int unit) { return values[place(unit, input)]; },
                            gradient);
  }

  // Each weight always belongs to the same lane, so none has to wait for another.
  template <int LONG, int SHORT>
  static __device__ __forceinline__ void add_outer_product(const Spread<LONG>& along,
                                                           const Spread<SHORT>& across) {
    across.broadcast([&](int row, double factor) {
      along.each([&](int slot, int at) {
        grad_values[PLACE + row * LONG + at] += factor * along.held[slot];
      });
    });
  }
};
