// A step's metrics, and whether it is fit to be applied, as step_check.py states them.
//
// Each of BLOCKS blocks sums its share of four arrays, and a second launch of one warp finishes.
// `record_step` then does the work of `MetricsBuffer`.
#include "constants.cuh"
#include "warp.cuh"

static_assert(BLOCKS == WARP && THREADS == WARP * WARP, "one warp adds up the parts of each stage");

__device__ __forceinline__ float4 sum_over_warp(float4 sums) {
  return {sum_over_lanes(sums.x), sum_over_lanes(sums.y), sum_over_lanes(sums.z),
          sum_over_lanes(sums.w)};
}

extern "C" __global__ void __launch_bounds__(THREADS) sum_parts(
    const float* __restrict__ gradient, const float* __restrict__ position, int weights,
    const int* counts,  // [solves, 2, batch]
    int solves, int batch, float4* parts) {
  __shared__ float4 warp_sums[WARP];
  const int first = blockIdx.x * THREADS + threadIdx.x;
  float4 sums = {0.0f, 0.0f, 0.0f, 0.0f};
#pragma unroll 4
  for (int i = first; i < weights; i += BLOCKS * THREADS) {
    sums.x = fmaf(gradient[i], gradient[i], sums.x);
    sums.y = fmaf(position[i], position[i], sums.y);
  }
  for (int i = first; i < solves * batch; i += BLOCKS * THREADS) {
    const int* const calls = counts + i + i / batch * batch;
    sums.z += calls[0];
    sums.w += calls[batch];
  }
  sums = sum_over_warp(sums);
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = sums;
  __syncthreads();
  if (threadIdx.x >= WARP) return;
  sums = sum_over_warp(warp_sums[threadIdx.x]);
  if (threadIdx.x == 0) parts[blockIdx.x] = sums;
}

extern "C" __global__ void finish_check(const float4* parts, const float* loss,
                                        const float* loss_limit, float* metrics, bool* sound) {
  const float4 sums = sum_over_warp(parts[threadIdx.x]);
  if (threadIdx.x > 0) return;
  metrics[0] = *loss;
  metrics[1] = sqrtf(sums.x);
  metrics[2] = sums.z;
  metrics[3] = sums.w;
  *sound = isfinite(*loss) && isfinite(sums.x) && isfinite(sums.y) && *loss < *loss_limit;
}

// One warp enters every chain's status in the round's table, as `MetricsBuffer` states it.
extern "C" __global__ void record_step(const float* latest, int metrics, const bool* sound,
                                       int chains, float* table, long long* row, bool* healthy) {
  const long long step = *row;
  for (int i = threadIdx.x; i < metrics; i += WARP) table[step * metrics + i] = latest[i];
  float unsound = *healthy ? 0.0f : 1.0f;
  for (int chain = threadIdx.x; chain < chains; chain += WARP) unsound += !sound[chain];
  unsound = sum_over_lanes(unsound);
  __syncthreads();
  if (threadIdx.x > 0) return;
  *healthy = unsound == 0.0f;
  *row = step + (unsound == 0.0f);
}
