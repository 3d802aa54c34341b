// An explicit step of one series and the choice of its size, as solvers/dynamics/stepping.py and
// resting.py have them. Lane i holds state i, and lanes past the last state hold 0.
#pragma once
#include "programs.cuh"

constexpr int LAST = STAGES - 1;
constexpr double EPSILON = 0x1p-52;

// A stretch of time with no dose within it, in which each input follows one cubic.
struct Piece {
  double stop;
  double is_fresh;      // whether the solve starts afresh with it, as at first and after a dose
  double observations;  // how many of the series' come before the next piece
  double since;         // the time from which the curves count
  double curves[GIVEN][TERMS];  // after a row that stands for the time itself
  double added[STATES], infused[STATES];  // a bolus at its start, and the rates of infusion
};

// Lane i follows curve i of a piece, and its infusion into state i.
struct Forcing {
  double since, terms[TERMS], infused;

  __device__ __forceinline__ Forcing(const Piece& piece) : since(piece.since) {
#pragma unroll
    for (int power = 0; power < TERMS; ++power)
      terms[power] = lane() < GIVEN ? piece.curves[lane()][power] : 0;
    infused = lane() < STATES ? piece.infused[lane()] : 0;
  }
  __device__ __forceinline__ double at(double time) const {
    const double gone = time - since;
    return lane() == 0 ? time : terms[0] + gone * (terms[1] + gone * (terms[2] + gone * terms[3]));
  }
  __device__ __forceinline__ double rate(double state, double time) const {
    return field(state, at(time)) + infused;
  }
};

__device__ __forceinline__ double tolerance(double state) {
  return (lane() < STATES ? ATOL[lane()] : 1) + RTOL * fabs(state);
}

__device__ __forceinline__ double rms(double component) {
  return sqrt(sum_over_warp(component * component) / STATES);
}

__device__ __forceinline__ double min_step(double time, double end) {
  return MIN_STEP_EPSILONS * EPSILON * fmax(time, EPSILON * end);
}

struct Step {
  double start, stop, before;
  double slopes[STAGES];

  __device__ __forceinline__ double size() const { return stop - start; }
  __device__ __forceinline__ double time(int stage) const {
    return NODES[stage] == 1 ? stop : start + NODES[stage] * size();
  }

  // The state that a stage gives to the field. That of the last is the step's result.
  __device__ __forceinline__ double input(int stage) const {
    double mix = 0;
#pragma unroll
    for (int earlier = 0; earlier < stage; ++earlier)
      mix += COUPLING[stage][earlier] * slopes[earlier];
    return before + size() * mix;
  }

  // From the first slope, works out the others.
  __device__ __forceinline__ void take(const Forcing& forcing) {
#pragma unroll
    for (int stage = 1; stage < STAGES; ++stage)
      slopes[stage] = forcing.rate(input(stage), time(stage));
  }

  // In units of the tolerance, or NaN if the step is not finite.
  __device__ __forceinline__ double error() const {
    double sum = 0;
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage)
      sum += size() * ERROR_WEIGHTS[stage] * slopes[stage];
    const double after = input(LAST);
    return rms(sum / tolerance(fmax(fabs(before), fabs(after))) + 0 * (after + sum));
  }

  // The weight of a stage's slope in the state at that time.
  __device__ __forceinline__ double weight_at(double when, int stage) const {
    const double share = (when - start) / size(), *c = DENSE[stage];
    return size() * share * (c[0] + share * (c[1] + share * (c[2] + share * c[3])));
  }

  __device__ __forceinline__ double state_at(double when) const {
    double state = before;
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) state += weight_at(when, stage) * slopes[stage];
    return state;
  }

  // The gradient of the state before it, from those of its result and of its slopes.
  __device__ __forceinline__ double pull_back(const Forcing& forcing, double gradient,
                                              double (&grad_slopes)[STAGES]) const {
#pragma unroll
    for (int stage = LAST; stage >= 0; --stage) {
      const double own =
          field_backward(input(stage), forcing.at(time(stage)), grad_slopes[stage], true);
      gradient += own;
#pragma unroll
      for (int earlier = 0; earlier < stage; ++earlier) {
        grad_slopes[earlier] +=
            size() * COUPLING[stage][earlier] * (stage == LAST ? gradient : own);
      }
    }
    return gradient;
  }

  // The size to try first, on the way to `edge`.
  __device__ __forceinline__ double first_size(const Forcing& forcing, double edge) const {
    const double scale = tolerance(before);
    const double magnitude = rms(before / scale), speed = rms(slopes[0] / scale);
    const double trial =
        fmin(fmin(magnitude, speed) >= 1e-5 ? 0.01 * magnitude / speed : 1e-6, edge - start);
    const double slope = forcing.rate(before + trial * slopes[0], start + trial);
    const double curvature = rms((slope - slopes[0]) / scale) / trial;
    return fmin(100 * trial, pow(0.01 / fmax(fmax(curvature, speed), 1e-15), 1.0 / ORDER));
  }

  // The longest step that is stable for the states that this one hardly moved.
  __device__ __forceinline__ double resting_limit(const Forcing& forcing) const {
    const double after = input(LAST), movement = fabs(after - before) / tolerance(before);
    double fastest = 0;
    for (int state = 0; state < STATES; ++state) {
      if (from_lane(movement, state) > LEAST_MOVEMENT) continue;
      const double row = field_backward(after, forcing.at(stop), lane() == state, false);
      fastest = fmax(fastest, -from_lane(row, state));
    }
    return STABLE_PRODUCT / (isfinite(fastest) && fastest > 0 ? fastest : 0.0);
  }
};

// The ratio of the next step's size to that of a step with this error.
__device__ __forceinline__ double size_factor(double error, double last_error) {
  const double factor = error <= 1
                            ? exp(MEMORY_EXPONENT * log(last_error) - ERROR_EXPONENT * log(error))
                            : pow(error, -1.0 / ORDER);
  return fmin(fmax(SAFETY * factor, MIN_FACTOR), MAX_FACTOR);  // MIN_FACTOR for a NaN
}
