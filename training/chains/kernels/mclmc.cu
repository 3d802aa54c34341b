// Whole chains of MCLMC, as samplers/mcmc/mclmc.py states it, with no launch between their steps.
//
// blockIdx.x is the chain, and blockIdx.y one of its blocks. A chain's state stays in shared
// memory, where each thread looks after the parameters threadIdx.x + n THREADS.
#include "dense.cuh"

struct Chains {
  float *position, *velocity, *gradient;  // [chain, PARAMETERS]
  double* log_density;                    // [chain]
  const float *step_size, *memory;        // [chain]
  const float* scales;                    // [chain, PARAMETERS]
  double* totals;                  // [chain, 2]: the energy errors, and the moves that diverged
  const unsigned long long* keys;  // [chain]
};

struct Walker {
  Shared posterior;
  float velocity[PARAMETERS], scales[PARAMETERS];
  float earlier_position[PARAMETERS], earlier_gradient[PARAMETERS];
  float2 partial[WARPS];
};

#define EACH_PARAMETER(at) for (int at = threadIdx.x; at < PARAMETERS; at += THREADS)

__device__ __forceinline__ float2 sum_over_block(Walker& walker, float first, float second) {
  const float2 own = {sum_over_lanes(first), sum_over_lanes(second)};
  __syncthreads();
  if (threadIdx.x % WARP == 0) walker.partial[threadIdx.x / WARP] = own;
  __syncthreads();
  float2 total = {0.0f, 0.0f};
  for (int warp = 0; warp < WARPS; warp++)
    total.x += walker.partial[warp].x, total.y += walker.partial[warp].y;
  return total;
}

// The noise of one parameter in one move: SplitMix64 of a counter, and then Box and Muller's rule.
__device__ __forceinline__ float normal(unsigned long long key, long long move, int at) {
  unsigned long long bits = key + (move * ((PARAMETERS + 1) / 2) + at / 2) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  bits ^= bits >> 31;
  const float radius = sqrtf(-2.0f * logf(((unsigned)(bits >> 40) + 1) * 0x1p-24f));
  return radius * cospif((unsigned)(bits & 0xFFFFFF) * 0x1p-23f - 0.5f * (at % 2));
}

// Turns the velocity toward the gradient, and gives the gain in kinetic energy.
__device__ __forceinline__ float kick(Walker& walker, float size) {
  const float* gradient = walker.posterior.gradient;
  float squares = 0.0f, products = 0.0f;
  EACH_PARAMETER(at) {
    const float force = walker.scales[at] * gradient[at];
    squares += force * force, products += force * walker.velocity[at];
  }
  const float2 sums = sum_over_block(walker, squares, products);
  const float strength = sqrtf(sums.x) + 1e-30f, along = sums.y / strength;
  const float turn = size * strength / (PARAMETERS - 1);
  const float lost = -expm1f(-turn), excess = (1.0f - along) * expm1f(-2.0f * turn) / 2;
  const float pulled = lost * (2.0f - lost + along * lost) / (2.0f * strength * (1.0f + excess));
  const float kept = (1.0f - lost) / (1.0f + excess);
  EACH_PARAMETER(at)
    walker.velocity[at] = pulled * walker.scales[at] * gradient[at] + kept * walker.velocity[at];
  return (PARAMETERS - 1) * (turn + log1pf(excess));
}

// Keeps that share of the velocity, and makes up the rest with noise.
__device__ __forceinline__ void stir(Walker& walker, float kept, unsigned long long key,
                                     long long move) {
  const float fresh = sqrtf((1.0f - kept * kept) / PARAMETERS);
  float squares = 0.0f;
  EACH_PARAMETER(at) {
    const float stirred =
        (kept ? kept * walker.velocity[at] : 0.0f) + fresh * normal(key, move, at);
    walker.velocity[at] = stirred, squares += stirred * stirred;
  }
  const float shrink = rsqrtf(sum_over_block(walker, squares, 0.0f).x);
  EACH_PARAMETER(at) walker.velocity[at] *= shrink;
}

// Takes `steps` steps of `substeps` moves each, after step `done`. With no substeps, it only finds
// the log density and the gradient at the positions. `metrics` is shaped [chain, step, 4].
extern "C" __global__ void __launch_bounds__(THREADS)
    advance(Problem problem, int examples, float temperature, Chains chains, int done, int steps,
            int substeps, float error_limit, float* metrics) {
  Walker& walker = reinterpret_cast<Walker&>(shared_memory());
  float *position = walker.posterior.position, *gradient = walker.posterior.gradient;
  const int chain = blockIdx.x, first = chain * PARAMETERS;
  const bool leads = blockIdx.y == 0, moves = substeps > 0;
  EACH_PARAMETER(at) {
    position[at] = chains.position[first + at], gradient[at] = chains.gradient[first + at];
    walker.velocity[at] = chains.velocity[first + at],
    walker.scales[at] = chains.scales[first + at];
  }
  Density density{problem, examples, temperature};
  const float size = chains.step_size[chain], kept = expf(-size / chains.memory[chain]);
  double log_density = chains.log_density[chain];
  double total_error = chains.totals[2 * chain], total_diverged = chains.totals[2 * chain + 1];

  for (int step = 0; step < steps; step++) {
    float errors = 0.0f, diverged = 0.0f;
    for (int substep = 0; substep < max(substeps, 1); substep++) {
      EACH_PARAMETER(at)
        walker.earlier_position[at] = position[at], walker.earlier_gradient[at] = gradient[at];
      const double earlier_density = log_density;
      float heat = moves ? kick(walker, OUTER_KICK * size) : 0.0f;
      // One call, and not three, as the density is a long piece of code.
#pragma unroll 1
      for (int half = 0; half < 2; half++) {
        if (moves)
          EACH_PARAMETER(at) position[at] += size / 2 * walker.scales[at] * walker.velocity[at];
        log_density = density(walker.posterior);
        if (!moves) break;
        heat += kick(walker, (half ? OUTER_KICK : 1.0f - 2.0f * OUTER_KICK) * size);
      }
      if (!moves) break;
      const float error = fabsf(heat - (float)(log_density - earlier_density));
      const bool sound = error <= error_limit;
      errors += (sound ? error * error : error_limit * error_limit) / PARAMETERS;
      diverged += !(error <= DIVERGENT_ERROR);
      if (!sound) {
        EACH_PARAMETER(at)
          position[at] = walker.earlier_position[at], gradient[at] = walker.earlier_gradient[at];
        log_density = earlier_density;
      }
      stir(walker, sound ? kept : 0.0f, chains.keys[chain],
           (long long)(done + step) * substeps + substep);
    }
    if (!moves) break;
    float squares = 0.0f;
    EACH_PARAMETER(at) squares += gradient[at] * gradient[at];
    const float norm = sqrtf(sum_over_block(walker, squares, 0.0f).x);
    total_error += errors, total_diverged += diverged;
    if (leads && threadIdx.x == 0) {
      reinterpret_cast<float4*>(metrics)[chain * steps + step] = {(float)log_density, norm, errors,
                                                                  diverged};
    }
  }

  if (!leads) return;
  EACH_PARAMETER(at) {
    chains.position[first + at] = position[at], chains.gradient[first + at] = gradient[at];
    chains.velocity[first + at] = walker.velocity[at];
  }
  if (threadIdx.x == 0) {
    chains.log_density[chain] = log_density;
    chains.totals[2 * chain] = total_error, chains.totals[2 * chain + 1] = total_diverged;
  }
}
