// The log likelihood of models/dynamics/density.py and its gradient, for many chains at once.
//
// A block is one warp. blockIdx.x is the chain, and the block takes every gridDim.y-th series from
// blockIdx.y. The caller adds up a chain's blocks, so the result is the same at every run.
#include "constants.cuh"
#include "series.cuh"

// Where a series' parts start. Each ends where the next series' starts.
struct Offsets {
  int pieces, observations;
};

struct Problem {
  const double* constants;    // [VALUES], of which those that are not inferred are read
  const Offsets* offsets;     // [series + 1]
  const int* initial_places;  // [series, STATES]
  const Piece* pieces;
  const Observation* observations;
};

enum Count { SOLVES, CALLS, REJECTED, FAILED, COUNTS };

// One series' log likelihood. Its gradient is added to that of the values.
__device__ __forceinline__ double score_series(const Problem& problem, int index, Taped* tape,
                                               int max_steps, double2* earlier,
                                               int (&counts)[COUNTS]) {
  const Offsets first = problem.offsets[index], stop = problem.offsets[index + 1];
  if (stop.observations == first.observations) return 0;
  Series series = {problem.pieces + first.pieces,
                   stop.pieces - first.pieces,
                   {problem.observations + first.observations, earlier},
                   tape,
                   max_steps};
  const int place = lane() < STATES ? problem.initial_places[index * STATES + lane()] : SHARED;
  const double stated = lane() < STATES ? values[place] : 0,
               given = Forcing(series.pieces[0]).at(0);
  const double total = series.solve(initial(stated, given));
  ++counts[SOLVES], counts[CALLS] += series.calls, counts[REJECTED] += series.rejected;
  if (!isfinite(total)) return ++counts[FAILED], total;
  const double gradient = initial_backward(stated, given, series.pull_back(), true);
  if (place < SHARED) grad_values[place] += gradient;
  return total;
}

extern "C" __global__ void __launch_bounds__(WARP)
    likelihood(Problem problem, int series, int max_steps,
               const double* inferred,  // [chain, SHARED + VARYING * series]
               double* parts,     // [chain, gridDim.y, 1 + SHARED]: the value, and its gradient
               double* grad_own,  // [chain, VARYING, series]: the rest of the gradient
               unsigned long long* all_counts,  // [chain, COUNTS], which it adds to
               Taped* tapes, int tape_steps, double2* filters, int most_observations) {
  const size_t block = size_t(blockIdx.x) * gridDim.y + blockIdx.y;
  inferred += size_t(blockIdx.x) * (SHARED + VARYING * series);
  grad_own += size_t(blockIdx.x) * VARYING * series;
  for (int at = lane(); at < VALUES; at += WARP) {
    values[at] = at < SHARED ? inferred[at] : problem.constants[at];
    grad_values[at] = 0;
  }
  __syncwarp();

  double total = 0;
  int counts[COUNTS] = {};
  for (int index = blockIdx.y; index < series && isfinite(total); index += gridDim.y) {
    const int own = lane() * series + index;
    if (lane() < VARYING) {
      values[SHARED + lane()] = inferred[SHARED + own];
      grad_values[SHARED + lane()] = 0;
    }
    __syncwarp();
    total += score_series(problem, index, tapes + block * tape_steps, max_steps,
                          filters + block * most_observations, counts);
    __syncwarp();
    if (lane() < VARYING) grad_own[own] = grad_values[SHARED + lane()];
  }

  double* const part = parts + block * (1 + SHARED);
  for (int at = lane(); at < SHARED; at += WARP) part[1 + at] = grad_values[at];
  if (lane() > 0) return;
  part[0] = total;
  for (int count = 0; count < COUNTS; ++count)
    atomicAdd(all_counts + blockIdx.x * COUNTS + count, counts[count]);
}
