// STAGES tiles shaped like the state, which a step keeps from one call of the field to the next.
// They are in registers if they fit, and otherwise in the block's scratch memory.
#pragma once
#include "tile.cuh"

struct Slots {
  static constexpr int QUADS = State::VALUES / 4;

  float4* scratch;  // [block, STAGES, QUADS, THREADS]
  State registers[SLOTS_IN_REGISTERS ? STAGES : 1];

  __device__ __forceinline__ void put(int slot, const State& tile) {
    if constexpr (SLOTS_IN_REGISTERS) {
      // An index that is not a constant would move them all to memory, and so would branches that
      // the compiler could merge into one.
      unrolled<STAGES>([&](int each) {
        if (each != slot) return;
        unrolled<State::VALUES>([&](int at) { registers[each].values[at] = afresh(tile[at]); });
      });
    } else {
      unrolled<QUADS>([&](int quad) {
        const float* const values = tile.values + 4 * quad;
        __stcg(address(slot, quad), float4{values[0], values[1], values[2], values[3]});
      });
    }
  }

  __device__ __forceinline__ State get(int slot) const {
    return mix(slot, slot + 1, [](int) { return 1.0f; });
  }

  // The sum of `weight(slot)` times each slot from `first` up to `stop`.
  template <typename Weight>
  __device__ __forceinline__ State mix(int first, int stop, Weight weight) const {
    State sum = {};
    add<QUADS>(sum.values, 0, first, stop, weight);
    return sum;
  }

  // Adds COUNT quads of that sum, from `quad` on, to `sums`.
  template <int COUNT = 1, typename Weight>
  __device__ __forceinline__ void add(float* sums, int quad, int first, int stop,
                                      Weight weight) const {
    if constexpr (SLOTS_IN_REGISTERS) {
      unrolled<STAGES>([&](int slot) {
        if (slot < first || stop <= slot) return;
        unrolled<4 * COUNT>(
            [&](int i) { sums[i] += weight(slot) * registers[slot][4 * quad + i]; });
      });
    } else {
      // With no branch between them, many reads can be under way at once.
      unrolled<COUNT * STAGES>([&](int index) {
        const int slot = index % STAGES, later = index / STAGES;
        const bool wanted = first <= slot && slot < stop;
        const float4 values = wanted ? __ldcg(address(slot, quad + later)) : float4{};
        const float parts[] = {values.x, values.y, values.z, values.w};
        const float factor = wanted ? weight(slot) : 0.0f;
        unrolled<4>([&](int i) { sums[4 * later + i] += factor * parts[i]; });
      });
    }
  }

  __device__ __forceinline__ float4* address(int slot, int quad) const {
    float4* const own = scratch + (size_t(blockIdx.x) * STAGES * QUADS * THREADS + threadIdx.x);
    return own + slot * (QUADS * THREADS) + quad * THREADS;
  }
};
