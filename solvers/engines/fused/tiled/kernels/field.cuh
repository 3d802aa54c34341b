// A field and its vector-Jacobian product, evaluated by one block, and a step's tiles between calls.
#pragma once
#include "norm.cuh"

template <int L>
struct Activation {
  using Values = Outputs<L>;
  static constexpr int FUNCTION = LAYER<L>.activation, TAPE_AT = LAYER<L>.tape_at;

  static __device__ __forceinline__ Values evaluate(const Values& input, const Call& call) {
    const auto activated = [&](int at) { return activate<FUNCTION>(input[at]); };
    call.keep(Values::of([&](int at) { return activated(at).derivative; }), call.tape.images, TAPE_AT);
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

// STAGES tiles shaped like the state: in registers if they fit, or else in the block's scratch.
struct Slots {
  static constexpr int QUADS = State::VALUES / 4;

  float4* scratch;  // [block, STAGES, QUADS, THREADS]
  float4 registers[SLOTS_IN_REGISTERS ? STAGES : 1][QUADS];

  __device__ __forceinline__ float4* address(int slot, int quad) const {
    float4* const own = scratch + (size_t(blockIdx.x) * STAGES * QUADS * THREADS + threadIdx.x);
    return own + slot * (QUADS * THREADS) + quad * THREADS;
  }

  __device__ __forceinline__ void put(int slot, const State& tile) {
    unrolled<QUADS>([&](int quad) {
      const float4 values = {tile[4 * quad], tile[4 * quad + 1], tile[4 * quad + 2], tile[4 * quad + 3]};
      if constexpr (SLOTS_IN_REGISTERS) {
        // An index that is not a constant would move them all to memory.
        unrolled<STAGES>([&](int each) {
          float4& held = registers[each][quad];
          const bool chosen = each == slot;
          held = {chosen ? values.x : held.x, chosen ? values.y : held.y,
                  chosen ? values.z : held.z, chosen ? values.w : held.w};
        });
      } else {
        __stcg(address(slot, quad), values);
      }
    });
  }

  // Adds `weight(slot)` times one quad of each slot from `first` up to `stop` to four `sums`.
  template <typename Weight>
  __device__ __forceinline__ void add(float* sums, int quad, int first, int stop, Weight weight) const {
    float4 quads[STAGES];
    unrolled<STAGES>([&](int slot) {
      quads[slot] = {};
      if (first <= slot && slot < stop) {
        quads[slot] = SLOTS_IN_REGISTERS ? registers[slot * SLOTS_IN_REGISTERS][quad]
                                         : __ldcg(address(slot, quad));
      }
    });
    unrolled<STAGES>([&](int slot) {
      const float parts[] = {quads[slot].x, quads[slot].y, quads[slot].z, quads[slot].w};
      if (first <= slot && slot < stop) unrolled<4>([&](int i) { sums[i] += weight(slot) * parts[i]; });
    });
  }

  template <typename Weight>
  __device__ __forceinline__ State mix(int first, int stop, Weight weight) const {
    State sum = {};
    unrolled<QUADS>([&](int quad) { add(sum.values + 4 * quad, quad, first, stop, weight); });
    return sum;
  }

  __device__ __forceinline__ State get(int slot) const {
    return mix(slot, slot + 1, [](int) { return 1.0f; });
  }
};
