// One series' solve through its inputs and doses, and the way back, as solvers/dynamics/course.py
// has them.
#pragma once
#include "observing.cuh"
#include "stepping.cuh"

// An accepted step, from which the adjoint works out its stages again. One of no size stands for
// the observations at the start of a piece.
struct Taped {
  double start, stop;
  int piece, first_observation;
  double before[STATES];
};

struct Series {
  const Piece* pieces;
  int piece_count;
  Observer observer;
  Taped* tape;
  int max_steps;  // beside one for each piece
  int taped = 0, seen = 0, accepted = 0, rejected = 0, calls = 0;

  // The log likelihood from that initial state. It is not finite if the solve fails.
  __device__ __forceinline__ double solve(double initial) {
    const double end = pieces[piece_count - 1].stop;
    double total = 0, size = 0, last_error = 1, limit = INFINITE;
    Step step = {0, 0, initial};
    for (int index = 0; index < piece_count; ++index) {
      const Piece& piece = pieces[index];
      const Forcing forcing(piece);
      const double edge = piece.stop;
      const int due = piece.observations;
      if (piece.is_fresh) {
        size = 0, last_error = 1, limit = INFINITE;
        step.before += lane() < STATES ? piece.added[lane()] : 0;
        if (is_due(due, step.start)) record(step, index);
        while (is_due(due, step.start)) total += observer.score(seen++, step.before);
        if (step.start == edge) continue;
      }
      step.slopes[0] = forcing.rate(step.before, step.start);
      calls += size == 0 ? 2 : 1;
      if (size == 0) size = fmax(step.first_size(forcing, edge), min_step(step.start, end));

      while (step.start < edge) {
        if (accepted + rejected >= max_steps + index || !isfinite(total)) return -INFINITE;
        step.stop = step.start + STRETCH * size < edge ? step.start + size : edge;
        step.take(forcing);
        calls += LAST;
        const double error = step.error(), proposed = step.size() * size_factor(error, last_error);
        // A step that a stop cut short says little of how long the next may be.
        size = fmax(proposed, error <= 1 && step.stop == edge ? size : 0);
        if (error <= 1) {
          record(step, index);
          for (; is_due(due, step.stop); ++seen)
            total += observer.score(seen, step.state_at(observer.time(seen)));
          if (size > 2 * step.size() || accepted % STEPS_A_LIMIT == 0)
            limit = step.resting_limit(forcing);
          size = fmin(size, limit);
          last_error = fmax(error, MIN_REMEMBERED_ERROR);
          ++accepted;
          step = {step.stop, step.stop, step.input(LAST), {step.slopes[LAST]}};
        } else {
          ++rejected;
        }
        if (step.start < edge && size < min_step(step.start, end)) return -INFINITE;
      }
    }
    return total;
  }

  // Whether the next observation is among the first `due`, and no later than that time.
  __device__ __forceinline__ bool is_due(int due, double time) const {
    return seen < due && observer.time(seen) <= time;
  }

  __device__ __forceinline__ void record(const Step& step, int piece) {
    Taped& entry = tape[taped++];
    if (lane() == 0) {
      entry.start = step.start, entry.stop = step.stop;
      entry.piece = piece, entry.first_observation = seen;
    }
    if (lane() < STATES) entry.before[lane()] = step.before;
  }

  // After `solve`, the gradient of the initial state. It adds to that of the values.
  __device__ __forceinline__ double pull_back() {
    __syncwarp();
    observer.filter = {0, 0};
    double gradient = 0;
    while (taped > 0) {
      const Taped& entry = tape[--taped];
      Step step = {entry.start, entry.stop, lane() < STATES ? entry.before[lane()] : 0};
      if (step.size() == 0) {
        while (seen > entry.first_observation) gradient += observer.pull_back(--seen, step.before);
        continue;
      }
      const Forcing forcing(pieces[entry.piece]);
      step.slopes[0] = forcing.rate(step.before, step.start);
      step.take(forcing);
      double direct = 0, grad_slopes[STAGES] = {};
      while (seen > entry.first_observation) {
        const double when = observer.time(--seen),
                     own = observer.pull_back(seen, step.state_at(when));
        direct += own;
#pragma unroll
        for (int stage = 0; stage < STAGES; ++stage)
          grad_slopes[stage] += step.weight_at(when, stage) * own;
      }
      gradient = step.pull_back(forcing, gradient, grad_slopes) + direct;
    }
    __syncwarp();
    return gradient;
  }
};
