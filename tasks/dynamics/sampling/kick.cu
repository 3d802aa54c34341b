// MCLMC._kick of samplers/mcmc/mclmc.py, for all chains at once and in float64.
//
// A block is one warp, and blockIdx.x is the chain. Its lanes take the parameters in turn.
#include "constants.cuh"
#include "warp.cuh"

extern "C" __global__ void __launch_bounds__(WARP)
    kick(int parameters,
         const double* velocities,  // [chain, parameter], as are the next two and `turned`
         const double* gradients, const double* scales,
         const double* sizes,  // [chain], as is `gained`
         double* turned, double* gained) {
  const size_t first = size_t(blockIdx.x) * parameters, stop = first + parameters;
  double squares = 0, products = 0;
  for (size_t at = first + threadIdx.x; at < stop; at += WARP) {
    const double force = scales[at] * gradients[at];
    squares += force * force, products += force * velocities[at];
  }
  const double strength = sqrt(sum_over_warp(squares)) + 1e-300;
  const double along = sum_over_warp(products) / strength;
  const double turn = sizes[blockIdx.x] * strength / (parameters - 1);
  const double lost = -expm1(-turn), excess = (1 - along) * expm1(-2 * turn) / 2;
  const double pulled = lost * (2 - lost + along * lost) / (2 * strength);
  for (size_t at = first + threadIdx.x; at < stop; at += WARP)
    turned[at] = (pulled * scales[at] * gradients[at] + (1 - lost) * velocities[at]) / (1 + excess);
  if (threadIdx.x == 0) gained[blockIdx.x] = (parameters - 1) * (turn + log1p(excess));
}
