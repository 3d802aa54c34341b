// A matrix-vector product by one block.
//
// Row r belongs to the `lanes` threads from r lanes, and the first of them owns its result. Because
// `lanes` depends on the number of rows alone, one thread owns component i of every vector of a
// given width.
//
// Reading the vector from shared memory costs more than multiplying by it. So the threads of
// `shared_rows` neighbouring rows form a team, and each takes some columns of all those rows, four
// columns to a quad. Its slot s holds the row whose number is its own row's XOR s, so that swapping
// slots by shuffle leaves every thread with the sum for its own row.
#pragma once
#include "plan.cuh"

template <int L, bool TRANSPOSED>
struct Matrix {
  static constexpr int ROWS = MATRIX<L, TRANSPOSED>.rows;
  static constexpr int COLUMNS = MATRIX<L, TRANSPOSED>.columns;
  static constexpr int LANES = MATRIX<L, TRANSPOSED>.lanes;
  static constexpr int SLOTS = MATRIX<L, TRANSPOSED>.shared_rows;
  static constexpr int QUADS = MATRIX<L, TRANSPOSED>.quads;
  static constexpr int RESIDENT = MATRIX<L, TRANSPOSED>.resident_quads;
  static constexpr int NEARBY = MATRIX<L, TRANSPOSED>.nearby_quads;
  static constexpr int NEARBY_AT = MATRIX<L, TRANSPOSED>.nearby_at;
  static constexpr int PACKED_AT = MATRIX<L, TRANSPOSED>.packed_at;

  float4 resident[RESIDENT > 0 ? RESIDENT : 1];

  static __device__ __forceinline__ int row() { return threadIdx.x / LANES; }
  static __device__ __forceinline__ bool owns_row() {
    return threadIdx.x % LANES == 0 && row() < ROWS;
  }
  static __device__ __forceinline__ int quad_row(int quad) { return row() ^ (quad % SLOTS); }
  static __device__ __forceinline__ int vector_quad(int quad) {
    return quad / SLOTS * SLOTS * LANES + threadIdx.x % (SLOTS * LANES);
  }
  static __device__ __forceinline__ int packed_index(int quad) {
    return PACKED_AT + quad * THREADS + threadIdx.x;
  }

  // Only this thread reads it, so it needs no barrier.
  static __device__ __forceinline__ float4& nearby(int quad) {
    extern __shared__ float4 memory[];
    return memory[(NEARBY_AT + quad - RESIDENT) * THREADS + threadIdx.x];
  }

  // The vector to multiply, padded with zeros to whole quads.
  static __device__ __forceinline__ float* vector() {
    __shared__ float4 quads[QUADS * LANES];
    return reinterpret_cast<float*>(quads);
  }

  __device__ __forceinline__ void load(const float4* packed) {
    for (int i = COLUMNS + threadIdx.x; i < 4 * QUADS * LANES; i += THREADS) vector()[i] = 0.0f;
#pragma unroll
    for (int quad = 0; quad < RESIDENT; ++quad) resident[quad] = packed[packed_index(quad)];
#pragma unroll 4
    for (int quad = RESIDENT; quad < RESIDENT + NEARBY; ++quad) {
      nearby(quad) = packed[packed_index(quad)];
    }
  }

  // Waits until the block has written vector(), and returns this thread's row of the product.
  __device__ __forceinline__ float multiply(const float4* packed) const {
    __syncthreads();
    const bool idle = ROWS * LANES + WARP <= THREADS && threadIdx.x / WARP * WARP >= ROWS * LANES;
    const float sum = idle ? 0.0f : multiply_in_warp(packed);
    // With more layers, the next one's barrier keeps the vector from being overwritten too soon.
    if constexpr (LAYERS == 1) __syncthreads();
    return sum;
  }

  __device__ __forceinline__ float multiply_in_warp(const float4* packed) const {
    float sums[SLOTS] = {};
#pragma unroll
    for (int quad = 0; quad < RESIDENT; ++quad) {
      accumulate(sums[quad % SLOTS], resident[quad], quad);
    }
    accumulate_from<RESIDENT, RESIDENT + NEARBY>(sums, [](int quad) { return nearby(quad); });
    accumulate_from<RESIDENT + NEARBY, QUADS>(sums, [&](int quad) {
      return packed[packed_index(quad)];
    });
#pragma unroll
    for (int half = SLOTS / 2; half > 0; half /= 2) {
#pragma unroll
      for (int slot = 0; slot < half; ++slot) {
        sums[slot] += __shfl_xor_sync(ALL_LANES, sums[slot + half], half * LANES);
      }
    }
    return sum_over_lanes<LANES>(sums[0]);
  }

  template <int START, int STOP, typename Weights>
  static __device__ __forceinline__ void accumulate_from(float (&sums)[SLOTS], Weights weights) {
    // Unrolled any further, a wide layer's loads would push the weights out of the registers.
#pragma unroll (STOP - START <= 16 ? 16 : 2)
    for (int first = START; first < STOP; first += SLOTS) {
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot) accumulate(sums[slot], weights(first + slot), first);
    }
  }

  static __device__ __forceinline__ void accumulate(float& sum, float4 weights, int quad) {
    const float4 values = reinterpret_cast<const float4*>(vector())[vector_quad(quad)];
    sum = fmaf(weights.x, values.x, sum);
    sum = fmaf(weights.y, values.y, sum);
    sum = fmaf(weights.z, values.z, sum);
    sum = fmaf(weights.w, values.w, sum);
  }
};

// The thread that owns a component of the state keeps it, and its slopes, in registers.
using State = Matrix<LAYERS - 1, false>;
