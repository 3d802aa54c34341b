// The log density of a small dense network, and its gradient, within the blocks of one chain.
//
// A chain may have several blocks. Each then holds the chain's whole state and takes a share of the
// tiles. They add up each other's sums in the same order, and so stay equal to the last bit.
#pragma once
#include "dense_program.cuh"

struct Problem {
  const float* tiles;   // [tile, column, lane]
  const int* places;    // Where each parameter lies in `weights`.
  const float* priors;  // [tensor, 4]: its start, its stop, the variance and the degrees of freedom
  float* exchange;      // [2, chain, block, PARAMETERS]
  double* exchanged_densities;  // [2, chain, block]
  unsigned* arrivals;           // [chain], zero at the launch
};

__device__ __forceinline__ double sum_doubles(double value) {
#pragma unroll
  for (int lane = WARP / 2; lane > 0; lane /= 2) value += __shfl_xor_sync(ALL_LANES, value, lane);
  return value;
}

// One example's log likelihood, whose gradient starts the backward pass. `labels` has a pitch of
// WARP.
__device__ __forceinline__ float log_likelihood(Tape& tape, const float* labels, bool is_real) {
  const float* outputs = tape.values + FIRST_OUTPUT;
  float total = 0.0f, most = outputs[0], exps = 0.0f;
  if constexpr (HEAD == LOGITS) {
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++) most = fmaxf(most, outputs[k]);
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++) exps += expf(outputs[k] - most);
  }
#pragma unroll
  for (int k = 0; k < OUTPUTS; k++) {
    if constexpr (HEAD == LOGITS) {
      const bool chosen = labels[0] == k;
      if (chosen) total = outputs[k] - most - logf(exps);
      tape.gradients[FIRST_OUTPUT + k] = is_real ? chosen - expf(outputs[k] - most) / exps : 0.0f;
    } else {
      const float given = tape.values[FIRST_NOISE + k];
      const Activated soft = activate<SOFTPLUS>(given);
      const float noise = HEAD == LOG_NOISE ? expf(given) : LEAST_NOISE + soft.value;
      const float slope = HEAD == LOG_NOISE ? 1.0f : soft.derivative / noise;
      const float score = (labels[k * WARP] - outputs[k]) / noise;
      total -= 0.5f * score * score + (HEAD == LOG_NOISE ? given : logf(noise));
      tape.gradients[FIRST_OUTPUT + k] = is_real ? score / noise : 0.0f;
      tape.gradients[FIRST_NOISE + k] = is_real ? (score * score - 1.0f) * slope : 0.0f;
    }
  }
  return is_real ? total : 0.0f;
}

// The posterior as the threads of a block see it. All of them make each call.
struct Density {
  Problem problem;
  int examples;
  float temperature;
  unsigned calls = 0;

  // Writes the gradient at shared.position into shared.gradient. A thread may read and write the
  // parameters threadIdx.x + n THREADS of both without a barrier, before the call and after it.
  __device__ __forceinline__ double operator()(Shared& shared) {
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      shared.weights[problem.places[at]] = shared.position[at];
      for (int warp = 0; warp < WARPS; warp++) shared.sums[warp][at] = 0.0f;
    }
    __syncthreads();
    take_tiles(shared);
    __syncthreads();
    double total = 0.0;
    for (int warp = 0; warp < WARPS; warp++) total += shared.densities[warp];
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      float sum = 0.0f;
      for (int warp = 0; warp < WARPS; warp++) sum += shared.sums[warp][at];
      shared.gradient[at] = sum;
    }
    if (gridDim.y > 1) total = add_other_blocks(shared, total);
    __syncthreads();
    add_priors(shared);
    __syncthreads();
    for (int warp = 0; warp < WARPS; warp++) total += shared.priors[warp];
    return total / temperature;
  }

  __device__ __forceinline__ void take_tiles(Shared& shared) const {
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    double total = 0.0;
    for (int tile = warp * gridDim.y + blockIdx.y; tile * WARP < examples;
         tile += WARPS * gridDim.y) {
      const float* columns = problem.tiles + (long long)tile * TABLE_COLUMNS * WARP + lane;
      Tape tape;
#pragma unroll
      for (int row = 0; row < ROWS; row++) tape.gradients[row] = 0.0f;
#pragma unroll
      for (int row = 0; row < INPUTS; row++) tape.values[row] = columns[row * WARP];
      forward<0, OPERATION_COUNT>(tape);
      total += log_likelihood(tape, columns + INPUTS * WARP, tile * WARP + lane < examples);
      backward<0, OPERATION_COUNT>(tape);
    }
    total = sum_doubles(total);
    if (lane == 0) shared.densities[warp] = total;
  }

  // Calls take turns between two buffers, as a block may be one call ahead of the slowest reader.
  __device__ __forceinline__ double add_other_blocks(Shared& shared, double density) {
    const int blocks = gridDim.y, first = (++calls % 2 * gridDim.x + blockIdx.x) * blocks;
    float* gradients = problem.exchange + (long long)first * PARAMETERS;
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      gradients[blockIdx.y * PARAMETERS + at] = shared.gradient[at];
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      problem.exchanged_densities[first + blockIdx.y] = density;
      __threadfence();
      atomicAdd(problem.arrivals + blockIdx.x, 1u);
      while (*(volatile unsigned*)(problem.arrivals + blockIdx.x) < calls * blocks) {
      }
      __threadfence();
    }
    __syncthreads();
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      float sum = 0.0f;
#pragma unroll 8
      for (int block = 0; block < blocks; block++)
        sum += __ldcg(gradients + block * PARAMETERS + at);
      shared.gradient[at] = sum;
    }
    const int lane = threadIdx.x % WARP;  // A chain has at most WARP blocks.
    return sum_doubles(lane < blocks ? __ldcg(problem.exchanged_densities + first + lane) : 0.0);
  }

  // A warp to a tensor.
  __device__ __forceinline__ void add_priors(Shared& shared) const {
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    double total = 0.0;
    for (int tensor = warp; tensor < TENSORS; tensor += WARPS) {
      const float4 prior = reinterpret_cast<const float4*>(problem.priors)[tensor];
      const int start = prior.x, stop = prior.y;
      const float variance = prior.z, degrees = prior.w, count = stop - start;
      float squares = 0.0f;
      for (int at = start + lane; at < stop; at += WARP)
        squares += shared.position[at] * shared.position[at];
      squares = sum_over_lanes(squares) / variance;
      total -= 0.5f * (degrees ? (degrees + count) * log1pf(squares / degrees) : squares);
      const float pull = (degrees ? (degrees + count) / (degrees + squares) : 1.0f) / variance;
      for (int at = start + lane; at < stop; at += WARP) {
        shared.gradient[at] = (shared.gradient[at] - pull * shared.position[at]) / temperature;
      }
    }
    if (lane == 0) shared.priors[warp] = total;
  }
};
