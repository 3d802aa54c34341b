// What one call of the field records, and where its layers find their weights.
//
// Each layer has a region of the tape with an image for each row, shaped [pixel, channel]: a
// product keeps its input there, a norm its normalised input, and an activation its derivative. The
// deltas are laid out alike, and hold the gradient of each product's output. The notes are a few
// more numbers for each row.
#pragma once
#include "tile.cuh"

// Images are padded to whole float4s.
__host__ __device__ constexpr int tape_channels(int channels) { return round_up(channels, 4); }

struct Tape {
  float* images;
  float* notes;   // [row, NOTES]
  float* deltas;  // null in the forward kernel
};

constexpr int NOT_KEPT = -1;

struct Call {
  const float4* packed;
  Tape tape;
  size_t tape_rows;  // of all samples
  Own<int> row;      // or NOT_KEPT
  Own<float> time;
  float* sums;  // the adjoint's: [SUMS_ROWS, SUMS_WIDTH] gradients of biases and gains

  // For the next call.
  __device__ __forceinline__ Call next() const {
    Call call = *this;
    call.packed += afresh(0);
    return call;
  }

  __device__ __forceinline__ bool is_kept(int own) const {
    return TAPED && row.of[own] != NOT_KEPT;
  }

  __device__ __forceinline__ float* notes(int own) const {
    return tape.notes + size_t(row.of[own]) * NOTES;
  }

  __device__ __forceinline__ void note(int at, Own<float> values) const {
    unrolled<OWN>([&](int own) {
      if (is_kept(own) && leads_sample()) notes(own)[at] = values.of[own];
    });
  }

  // The tape is read once, much later, so it should not push the weights out of the caches.
  template <typename T>
  __device__ __forceinline__ void keep(const T& tile, float* images, int region) const {
    T::each_pair([&](int at) {
      if (is_on_tape<T>(at)) __stcs(address<T>(images, region, at), tile.pair(at));
    });
  }

  template <typename T>
  __device__ __forceinline__ T recall(int region) const {
    T tile;
    T::each_pair([&](int at) {
      const float2* const kept = address<T>(tape.images, region, at);
      const float2 pair = is_on_tape<T>(at) ? __ldcs(kept) : float2{};
      tile.values[at] = pair.x;
      tile.values[at + 2] = pair.y;
    });
    return tile;
  }

  // The factor and the offset of one of this thread's channels.
  template <typename T>
  __device__ __forceinline__ float2 affine(int affine_at, int slot) const {
    const float4 both = __ldg(packed + T::channel(0) / 2 + (affine_at / 4 + slot / 2 * SIDE / 2));
    return slot % 2 ? float2{both.z, both.w} : float2{both.x, both.y};
  }

  // Only one thread ever adds to an address, so the order is fixed. It does not wait for an atomic.
  template <typename T>
  __device__ __forceinline__ void add_to_sums(int sums_at,
                                              const float (&parts)[T::OWN_CHANNELS]) const {
    float* const own_sums = sums + (T::place_across() * SUMS_WIDTH + T::channel(0));
    unrolled<T::OWN_CHANNELS>([&](int slot) {
      if (lane() % 4 == 0 && T::has_channel(slot)) {
        atomicAdd(own_sums + (sums_at + T::channels_on(slot)), parts[slot]);
      }
    });
  }

  template <typename T>
  __device__ __forceinline__ bool is_on_tape(int at) const {
    const bool has_channel = T::template has_channel<tape_channels(T::CHANNELS)>(T::slot(at));
    return is_kept(T::own(at)) && T::has_column(at) && has_channel;
  }

  template <typename T>
  __device__ __forceinline__ float2* address(float* images, int region, int at) const {
    constexpr int CHANNELS = tape_channels(T::CHANNELS);
    float* const image =
        images + region * tape_rows + size_t(row.of[T::own(at)]) * PIXELS * CHANNELS;
    return reinterpret_cast<float2*>(T::locate(image, 1, CHANNELS, at));
  }
};
