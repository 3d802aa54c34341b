// Sums within a warp. They go by shuffle, in a fixed order, and every lane has to call.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// Gives each thread the sum over its run of LANES neighbours.
template <int LANES = WARP>
__device__ __forceinline__ float sum_over_lanes(float value) {
#pragma unroll
  for (int lane = LANES / 2; lane > 0; lane /= 2) value += __shfl_xor_sync(ALL_LANES, value, lane);
  return value;
}

__device__ __forceinline__ double sum_over_warp(double value) {
#pragma unroll
  for (int apart = WARP / 2; apart > 0; apart /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, apart);
  return value;
}
