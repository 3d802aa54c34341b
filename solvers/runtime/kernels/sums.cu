// Adds up the partial sums that a kernel's blocks have left, in a fixed order.
//
// A team of `team_warps` warps takes 32 columns, one to a lane, and shares out their rows. A block
// has as many teams as fit. It follows another kernel's file, which has included constants.cuh.
#include "warp.cuh"

extern "C" __global__ void __launch_bounds__(SUM_WARPS * WARP) sum_rows(
    const float* __restrict__ table, int rows, int columns, int team_warps, float* totals) {
  __shared__ float parts[SUM_WARPS][WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, member = warp % team_warps;
  const int column = (blockIdx.x * SUM_WARPS + warp) / team_warps * WARP + lane;
  float sum = 0.0f;
  if (column < columns) {
#pragma unroll 16
    for (int row = member; row < rows; row += team_warps) {
      sum += table[size_t(row) * columns + column];
    }
  }
  parts[warp][lane] = sum;
  __syncthreads();
  if (member > 0 || column >= columns) return;
  for (int other = 1; other < team_warps; ++other) sum += parts[warp + other][lane];
  totals[column] = sum;
}
