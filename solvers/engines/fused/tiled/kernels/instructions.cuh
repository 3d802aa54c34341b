// The tensor cores' instructions. PTX's manual has their layouts, under "Warp Level Matrix
// Multiply-Accumulate". A register holds two halves.
#pragma once

__device__ __forceinline__ unsigned to_halves(float2 pair) {
  unsigned halves;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(halves) : "f"(pair.x), "f"(pair.y));
#else
  asm("{.reg .f16 x, y; cvt.rn.f16.f32 x, %1; cvt.rn.f16.f32 y, %2; mov.b32 %0, {x, y};}"
      : "=r"(halves)
      : "f"(pair.x), "f"(pair.y));
#endif
  return halves;
}

__device__ __forceinline__ float2 from_halves(unsigned halves) {
  float2 pair;
  asm("{.reg .f16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y;}"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(halves));
  return pair;
}

// Reads two 8 × 8 matrices from shared memory. Lane 8 m + r gives row r of matrix m.
__device__ __forceinline__ void load_matrices(unsigned (&matrices)[2], const unsigned* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(matrices[0]), "=r"(matrices[1])
               : "r"(unsigned(__cvta_generic_to_shared(row))));
}

// Likewise four, each of which it transposes.
__device__ __forceinline__ void load_transposed(unsigned (&matrices)[4], const unsigned* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(unsigned(__cvta_generic_to_shared(row))));
}

// Adds the product of a 16 × 16 and a 16 × 8 matrix to four `sums` of each lane.
__device__ __forceinline__ void mma(float* sums, const unsigned* left, const unsigned* right) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(right[half]));
  }
#endif
}

// Hides that a value is the same at every call of the field. The compiler would otherwise work out
// all that follows from it before the solve, and keep hundreds of results in local memory.
__device__ __forceinline__ int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ __forceinline__ float afresh(float value) {
  asm volatile("" : "+f"(value));
  return value;
}
