// Adds up the partial sums that a kernel's blocks have left, in a fixed order.
//
// A block takes 32 columns, one to a lane, and its warps take every SUM_WARPS-th row. It follows
// another kernel's file, which has included constants.cuh.
#include "warp.cuh"

extern "C" __global__ void __launch_bounds__(SUM_WARPS * WARP) sum_rows(
    const float* __restrict__ table, int rows, int columns, float* totals) {
  __shared__ float parts[SUM_WARPS][WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, column = blockIdx.x * WARP + lane;
  float sum = 0.0f;
  if (column < columns) {
#pragma unroll 16
    for (int row = warp; row < rows; row += SUM_WARPS) sum += table[size_t(row) * columns + column];
  }
  parts[warp][lane] = sum;
  __syncthreads();
  if (warp > 0 || column >= columns) return;
  for (int other = 1; other < SUM_WARPS; ++other) sum += parts[other][lane];
  totals[column] = sum;
}
