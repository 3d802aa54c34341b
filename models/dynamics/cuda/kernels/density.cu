// The log density of models/dynamics/density.py and its gradient, for many chains at once.
//
// A block is one warp. blockIdx.x is the chain, and the block takes every gridDim.y-th series from
// blockIdx.y. The caller adds up a chain's blocks, so the result is the same at every run.
#include "constants.cuh"
#include "observing.cuh"
#include "priors.cuh"
#include "stepping.cuh"

// Where a series' parts start. Each ends where the next series' starts.
struct Offsets {
  int pieces, observations;
};

struct Problem {
  const Prior* priors;        // [PARAMETERS]
  const double* constants;    // [VALUES], of which those after the parameters are read
  const Offsets* offsets;     // [series + 1]
  const int* initial_places;  // [series, STATES]
  const Piece* pieces;
  const Observation* observations;
};

// An accepted step, from which the adjoint works out its stages again.
struct Taped {
  double start, stop, piece;
  double before[STATES];
};

enum Count { SOLVES, CALLS, REJECTED, FAILED, COUNTS };

struct Series {
  const Piece* pieces;
  int piece_count, observation_count;
  Observer observer;
  Taped* tape;
  int max_steps;  // beside one for each piece
  int accepted = 0, rejected = 0, calls = 0;

  // The log likelihood from that initial state. It is not finite if the solve fails.
  __device__ __forceinline__ double solve(double initial) {
    const double end = observer.time(observation_count - 1);
    double total = 0, size = 0, last_error = 1, limit = INFINITE;
    int seen = 0;
    for (; seen < observation_count && observer.time(seen) <= 0; ++seen)
      total += observer.score(seen, initial);

    Step step = {0, 0, initial};
    for (int piece = 0; step.start < end; ++piece) {
      const Forcing forcing(pieces[piece]);
      const double edge = piece + 1 < piece_count ? fmin(pieces[piece + 1].start, end) : end;
      step.slopes[0] = field(step.before, forcing.at(step.start));
      calls += piece == 0 ? 2 : 1;
      if (piece == 0) size = fmax(step.first_size(forcing, edge), min_step(0, end));

      while (step.start < edge) {
        if (accepted + rejected >= max_steps + piece || !isfinite(total)) return -INFINITE;
        step.stop = step.start + STRETCH * size < edge ? step.start + size : edge;
        step.take(forcing);
        calls += LAST;
        const double error = step.error(), proposed = step.size() * size_factor(error, last_error);
        // A step that a stop cut short says little of how long the next may be.
        size = fmax(proposed, error <= 1 && step.stop == edge ? size : 0);
        if (error <= 1) {
          for (; seen < observation_count && observer.time(seen) <= step.stop; ++seen) {
            total += observer.score(seen, step.state_at(observer.time(seen)));
          }
          if (size > 2 * step.size() || accepted % STEPS_A_LIMIT == 0)
            limit = step.resting_limit(forcing);
          size = fmin(size, limit);
          last_error = fmax(error, MIN_REMEMBERED_ERROR);
          record(step, piece);
          step = {step.stop, step.stop, step.input(LAST), {step.slopes[LAST]}};
        } else {
          ++rejected;
        }
        if (step.start < edge && size < min_step(step.start, end)) return -INFINITE;
      }
    }
    return total;
  }

  __device__ __forceinline__ void record(const Step& step, int piece) {
    Taped& taped = tape[accepted++];
    if (lane() == 0) taped.start = step.start, taped.stop = step.stop, taped.piece = piece;
    if (lane() < STATES) taped.before[lane()] = step.before;
  }

  // After `solve`, the gradient of the initial state. It adds to that of the values.
  __device__ __forceinline__ double pull_back(double initial) {
    __syncwarp();
    observer.filter = {0, 0};
    double gradient = 0;
    int seen = observation_count - 1;
    for (int index = accepted - 1; index >= 0; --index) {
      const Taped& taped = tape[index];
      const Forcing forcing(pieces[int(taped.piece)]);
      Step step = {taped.start, taped.stop, lane() < STATES ? taped.before[lane()] : 0};
      step.slopes[0] = field(step.before, forcing.at(step.start));
      step.take(forcing);
      double direct = 0, grad_slopes[STAGES] = {};
      for (; seen >= 0 && observer.time(seen) > step.start; --seen) {
        const double when = observer.time(seen),
                     own = observer.pull_back(seen, step.state_at(when));
        direct += own;
#pragma unroll
        for (int stage = 0; stage < STAGES; ++stage)
          grad_slopes[stage] += step.weight_at(when, stage) * own;
      }
      gradient = step.pull_back(forcing, gradient, grad_slopes) + direct;
    }
    for (; seen >= 0; --seen) gradient += observer.pull_back(seen, initial);
    __syncwarp();
    return gradient;
  }
};

// One series' log likelihood. Its gradient is added to that of the values.
__device__ __forceinline__ double likelihood(const Problem& problem, int index, Taped* tape,
                                             int max_steps, double2* earlier,
                                             int (&counts)[COUNTS]) {
  const Offsets first = problem.offsets[index], stop = problem.offsets[index + 1];
  if (stop.observations == first.observations) return 0;
  Series series = {problem.pieces + first.pieces,
                   stop.pieces - first.pieces,
                   stop.observations - first.observations,
                   {problem.observations + first.observations, earlier},
                   tape,
                   max_steps};
  const int place = lane() < STATES ? problem.initial_places[index * STATES + lane()] : PARAMETERS;
  const double stated = lane() < STATES ? values[place] : 0,
               given = Forcing(series.pieces[0]).at(0);
  const double start = initial(stated, given), total = series.solve(start);
  ++counts[SOLVES], counts[CALLS] += series.calls, counts[REJECTED] += series.rejected;
  if (!isfinite(total)) return ++counts[FAILED], total;
  const double gradient = initial_backward(stated, given, series.pull_back(start), true);
  if (place < PARAMETERS) grad_values[place] += gradient;
  return total;
}

extern "C" __global__ void __launch_bounds__(WARP)
    density(Problem problem, int series, int max_steps,
            const double* positions,  // [chain, PARAMETERS]
            double* parts,  // [chain, gridDim.y, PARAMETERS + 1]: the gradient, and then the value
            unsigned long long* all_counts,  // [chain, COUNTS], which it adds to
            Taped* tapes, int tape_steps, double2* filters, int most_observations) {
  const size_t block = size_t(blockIdx.x) * gridDim.y + blockIdx.y;
  const double* const position = positions + size_t(blockIdx.x) * PARAMETERS;
  for (int at = lane(); at < VALUES; at += WARP) {
    values[at] =
        at < PARAMETERS ? constrain(problem.priors[at], position[at]).value : problem.constants[at];
    grad_values[at] = 0;
  }
  __syncwarp();

  double total = 0;
  int counts[COUNTS] = {};
  for (int index = blockIdx.y; index < series && isfinite(total); index += gridDim.y) {
    total += likelihood(problem, index, tapes + block * tape_steps, max_steps,
                        filters + block * most_observations, counts);
  }
  __syncwarp();

  const bool adds_prior = blockIdx.y == 0;
  double* const part = parts + block * (PARAMETERS + 1);
  double log_prior = 0;
  for (int at = lane(); at < PARAMETERS; at += WARP) {
    const Constrained own = constrain(problem.priors[at], position[at]);
    part[at] = grad_values[at] * own.slope + (adds_prior ? own.gradient : 0);
    log_prior += (adds_prior ? own.log_density : 0) + 0 * part[at];  // NaN, if that is not finite
  }
  total += sum_over_warp(log_prior);
  if (lane() > 0) return;
  part[PARAMETERS] = isfinite(total) ? total : -INFINITE;
  for (int count = 0; count < COUNTS; ++count)
    atomicAdd(all_counts + blockIdx.x * COUNTS + count, counts[count]);
}
