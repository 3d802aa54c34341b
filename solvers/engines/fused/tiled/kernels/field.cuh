// A field and its vector-Jacobian product, evaluated by one block.
#pragma once
#include "norm.cuh"

template <int L>
struct Activation {
  using Values = Outputs<L>;
  static constexpr int FUNCTION = LAYER<L>.activation, TAPE_AT = LAYER<L>.tape_at;

  static __device__ __forceinline__ Values evaluate(const Values& input, const Call& call) {
    const auto activated = [&](int at) { return activate<FUNCTION>(input[at]); };
    call.keep(Values::of([&](int at) { return activated(at).derivative; }), call.tape.images,
              TAPE_AT);
    return Values::of([&](int at) { return activated(at).value; });
  }

  static __device__ __forceinline__ Values pull_back(const Values& gradient, const Call& call) {
    const Values derivative = call.recall<Values>(TAPE_AT);
    return Values::of([&](int at) { return gradient[at] * derivative[at]; });
  }
};

template <int L, int KIND = LAYER<L>.kind>
struct Layer : Product<L> {};
template <int L>
struct Layer<L, NORM> : Norm<L> {};
template <int L>
struct Layer<L, ACTIVATE> : Activation<L> {};

// Through the layers from L on.
template <int L = 0>
__device__ __forceinline__ State evaluate(const Inputs<L>& input, const Call& call) {
  if constexpr (L + 1 < LAYERS) {
    return evaluate<L + 1>(Layer<L>::evaluate(input, call), call);
  } else {
    return Layer<L>::evaluate(input, call);
  }
}

// Back through the layers from L down. Each adds to the gradients of its parameters.
template <int L = LAYERS - 1>
__device__ __forceinline__ State pull_back(const Outputs<L>& gradient, const Call& call) {
  if constexpr (L > 0) {
    return pull_back<L - 1>(Layer<L>::pull_back(gradient, call), call);
  } else {
    return Layer<L>::pull_back(gradient, call);
  }
}
