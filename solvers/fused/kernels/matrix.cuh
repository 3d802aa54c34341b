// A matrix-vector product by one block.
//
// Thread t works on row t / lanes. Its quad q covers the four columns from 4 (q lanes + t % lanes),
// so the lanes of a row read neighbouring float4s of the vector in shared memory. They add their
// parts by shuffle, and the first of them owns the result. Because `lanes` depends on the number of
// rows alone, one thread owns component i of every vector of a given width.
#pragma once
#include "plan.cuh"

template <int L, bool TRANSPOSED>
struct Matrix {
  static constexpr int ROWS = MATRIX<L, TRANSPOSED>.rows;
  static constexpr int COLUMNS = MATRIX<L, TRANSPOSED>.columns;
  static constexpr int LANES = MATRIX<L, TRANSPOSED>.lanes;
  static constexpr int QUADS = MATRIX<L, TRANSPOSED>.quads;
  static constexpr int RESIDENT = MATRIX<L, TRANSPOSED>.resident_quads;
  static constexpr int PACKED_AT = MATRIX<L, TRANSPOSED>.packed_at;

  float4 resident[RESIDENT > 0 ? RESIDENT : 1];

  static __device__ __forceinline__ int row() { return threadIdx.x / LANES; }
  static __device__ __forceinline__ bool owns_row() {
    return threadIdx.x % LANES == 0 && row() < ROWS;
  }
  static __device__ __forceinline__ int vector_quad(int quad) {
    return quad * LANES + threadIdx.x % LANES;
  }
  static __device__ __forceinline__ int packed_index(int quad) {
    return PACKED_AT + quad * THREADS + threadIdx.x;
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
  }

  // Waits until the block has written vector(), and returns this thread's row of the product.
  __device__ __forceinline__ float multiply(const float4* packed) const {
    __syncthreads();
    float4 sums = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll
    for (int quad = 0; quad < RESIDENT; ++quad) accumulate(sums, resident[quad], quad);
#pragma unroll 4
    for (int quad = RESIDENT; quad < QUADS; ++quad) {
      accumulate(sums, packed[packed_index(quad)], quad);
    }
    // With more layers, the next one's barrier keeps the vector from being overwritten too soon.
    if constexpr (LAYERS == 1) __syncthreads();

    float sum = (sums.x + sums.y) + (sums.z + sums.w);
#pragma unroll
    for (int lane = LANES / 2; lane > 0; lane /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, lane);
    return sum;
  }

  static __device__ __forceinline__ void accumulate(float4& sums, float4 weights, int quad) {
    const float4 values = reinterpret_cast<const float4*>(vector())[vector_quad(quad)];
    sums.x = fmaf(weights.x, values.x, sums.x);
    sums.y = fmaf(weights.y, values.y, sums.y);
    sums.z = fmaf(weights.z, values.z, sums.z);
    sums.w = fmaf(weights.w, values.w, sums.w);
  }
};

// The thread that owns a component of the state keeps it, and its slopes, in registers.
using State = Matrix<LAYERS - 1, false>;
