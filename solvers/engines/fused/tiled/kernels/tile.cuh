// A layer's values, spread over the registers of a block as tensor cores leave their results.
//
// A tile has a row for each channel, and a column for each pixel of one image or for each of
// SAMPLES vectors. It is cut into fragments of 16 rows and 8 columns. The warps stand DOWN by
// ACROSS, and each holds a rectangle of fragments. In a fragment, lane 4 g + q holds the rows 2 g
// and 2 g + 1 of the columns 2 q and 2 q + 1. Whatever lies beyond the channels or the columns is
// zero.
#pragma once
#include "halves.cuh"
#include "steps.cuh"

// The samples of which a thread holds values.
constexpr int OWN = SAMPLES == 1 ? 1 : 2;

template <typename T>
struct Own {
  T of[OWN];
};

__device__ __forceinline__ int lane() { return threadIdx.x % WARP; }
__device__ __forceinline__ int warp() { return WARPS == 1 ? 0 : threadIdx.x / WARP; }

// Which of the block's samples is this thread's `own`.
__device__ __forceinline__ int sample_in_block(int own) {
  return SAMPLES == 1 ? 0 : lane() % 4 * 2 + own;
}

// True in one of the threads that hold a sample.
__device__ __forceinline__ bool leads_sample() { return threadIdx.x < SAMPLES / OWN; }

template <int CHANNELS_, int DOWN_>
struct Tile {
  static constexpr int CHANNELS = CHANNELS_, DOWN = DOWN_, ACROSS = WARPS / DOWN;
  // A warp's fragments.
  static constexpr int HIGH = ceil_div(CHANNELS, SIDE* DOWN);
  static constexpr int WIDE = ceil_div(COLUMNS, NARROW* ACROSS);
  static constexpr int VALUES = 4 * HIGH * WIDE;
  static constexpr int OWN_CHANNELS = 2 * HIGH;
  static constexpr int PADDED = SIDE * HIGH * DOWN;

  float values[VALUES];

  static __device__ __forceinline__ int first_channel() { return warp() % DOWN * HIGH * SIDE; }
  static __device__ __forceinline__ int place_across() { return ACROSS == 1 ? 0 : warp() / DOWN; }
  static __device__ __forceinline__ int first_column() { return place_across() * WIDE * NARROW; }

  // A value is named by its index `at`, and a channel by its `slot` among this thread's.
  static __device__ __forceinline__ int own(int at) { return at % OWN; }
  static __device__ __forceinline__ int slot(int at) { return at / (4 * WIDE) * 2 + at / 2 % 2; }
  static __device__ __forceinline__ int channel(int slot) {
    return first_channel() + lane() / 4 * 2 + channels_on(slot);
  }
  static __device__ __forceinline__ int column(int at) {
    return first_column() + lane() % 4 * 2 + columns_on(at);
  }
  // How far they lie from this thread's first. These are constants, which cost no register.
  static __device__ __forceinline__ int channels_on(int slot) { return slot / 2 * SIDE + slot % 2; }
  static __device__ __forceinline__ int columns_on(int at) {
    return at / 4 % WIDE * NARROW + at % 2;
  }

  // The value's address in an image whose channels and pixels lie so far apart.
  template <typename T>
  static __device__ __forceinline__ T* locate(T* image, int channel_stride, int pixel_stride,
                                              int at) {
    if constexpr (SAMPLES > 1) pixel_stride = 0;
    T* const first = image + (channel(0) * channel_stride + column(0) * pixel_stride);
    return first + (channels_on(slot(at)) * channel_stride + columns_on(at) * pixel_stride);
  }

  static __device__ __forceinline__ bool has_column(int at) {
    return NARROW * WIDE * ACROSS == COLUMNS || columns_on(at) < COLUMNS - column(0);
  }
  template <int COUNT = CHANNELS>
  static __device__ __forceinline__ bool has_channel(int slot) {
    if constexpr (COUNT % (SIDE * HIGH) == 0) return PADDED == COUNT || first_channel() < COUNT;
    if constexpr (COUNT % SIDE == 0) return slot / 2 * SIDE < COUNT - first_channel();
    return channels_on(slot) < COUNT - channel(0);
  }
  static __device__ __forceinline__ bool has(int at) {
    return has_column(at) && has_channel(slot(at));
  }

  // The tile whose values are `value(at)`.
  template <typename Value>
  static __device__ __forceinline__ Tile of(Value value) {
    Tile tile;
    unrolled<VALUES>([&](int at) {
      const float computed = value(at);
      tile.values[at] = has(at) ? computed : 0.0f;
    });
    return tile;
  }

  // Calls `body(at)` for the even channels. The next channel's value is at `at + 2`.
  template <typename Body>
  static __device__ __forceinline__ void each_pair(Body body) {
    unrolled<VALUES / 2>([&](int pair) { body(pair / 2 * 4 + pair % 2); });
  }

  __device__ __forceinline__ float operator[](int at) const { return values[at]; }
  __device__ __forceinline__ float2 pair(int at) const { return {values[at], values[at + 2]}; }

  // For each of this thread's channels, the sum of `value(at)` over its warp's columns.
  template <typename Value>
  static __device__ __forceinline__ void sum_by_channel(float (&sums)[OWN_CHANNELS], Value value) {
    unrolled<OWN_CHANNELS>([&](int slot) { sums[slot] = 0.0f; });
    unrolled<VALUES>([&](int at) { sums[slot(at)] += value(at); });
    unrolled<OWN_CHANNELS>([&](int slot) { sums[slot] = sum_over_lanes<4>(sums[slot]); });
  }
};

template <int L>
using Outputs = Tile<LAYER<L>.outputs, LAYER<L>.warps_down>;
// The first layer's inputs are shaped like the last one's outputs.
template <int L>
constexpr int BEFORE = (L + LAYERS - 1) % LAYERS;
template <int L>
using Inputs = Outputs<BEFORE<L>>;
using State = Inputs<0>;

// Combines what all threads have for each sample. A barrier must come before the next call.
template <typename Combine>
__device__ __forceinline__ Own<float> over_block(Own<float> parts, Combine combine) {
  __shared__ float of_warps[WARPS][SAMPLES];
  unrolled<OWN>([&](int own) {
    float& part = parts.of[own];
#pragma unroll
    for (int apart = WARP / 2; apart >= SAMPLES / OWN; apart /= 2) {
      part = combine(part, __shfl_xor_sync(ALL_LANES, part, apart));
    }
    if (lane() < SAMPLES / OWN) of_warps[warp()][sample_in_block(own)] = part;
  });
  __syncthreads();
  unrolled<OWN>([&](int own) {
    float& all = parts.of[own] = of_warps[0][sample_in_block(own)];
    unrolled<WARPS - 1>([&](int i) { all = combine(all, of_warps[i + 1][sample_in_block(own)]); });
  });
  return parts;
}

// Each sample's root mean square of `value(at)`, over the state.
template <typename Value>
__device__ __forceinline__ Own<float> rms(Value value) {
  const State tile = State::of(value);
  Own<float> sums = {};
  unrolled<State::VALUES>([&](int at) { sums.of[State::own(at)] += tile[at] * tile[at]; });
  sums = over_block(sums, [](float one, float other) { return one + other; });
  __syncthreads();
  unrolled<OWN>([&](int own) { sums.of[own] = sqrtf(sums.of[own] / (State::CHANNELS * PIXELS)); });
  return sums;
}

// Whether `holds(own)` is true for any of the block's samples. Every warp holds a part of each.
template <typename Holds>
__device__ __forceinline__ bool any_sample(Holds holds) {
  return SAMPLES == 1 ? holds(0) : __any_sync(ALL_LANES, holds(0) || holds(OWN - 1));
}

// States as torch has them, [batch, channel, pixel], for the block whose samples start at `first`.
struct Batch {
  int first;
  int count;

  __device__ __forceinline__ int sample(int own) const { return first + sample_in_block(own); }
  __device__ __forceinline__ bool has(int own) const { return SAMPLES == 1 || sample(own) < count; }

  __device__ __forceinline__ State read(const float* states) const {
    return State::of([&](int at) { return holds(at) ? *address(states, at) : 0.0f; });
  }

  // A sample that is not `usable` comes out as NaN.
  __device__ __forceinline__ void write(const State& state, Own<bool> usable, float* states) const {
    unrolled<State::VALUES>([&](int at) {
      if (holds(at)) *address(states, at) = usable.of[State::own(at)] ? state[at] : not_a_number();
    });
  }

  __device__ __forceinline__ bool holds(int at) const {
    return State::has(at) && has(State::own(at));
  }
  template <typename T>
  __device__ __forceinline__ T* address(T* states, int at) const {
    T* const state = states + size_t(sample(State::own(at))) * (State::CHANNELS * PIXELS);
    return State::locate(state, PIXELS, 1, at);
  }
};
