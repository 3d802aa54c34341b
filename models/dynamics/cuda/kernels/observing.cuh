// A series' likelihood, an observation at a time. Correlated errors go through the filter of
// models/dynamics/correlation.py.
#pragma once
#include "noises.cuh"
#include "programs.cuh"

struct Observation {
  double column;  // an index into `data.observe`
  double value, side;
  double gap;           // the time since its column was last seen, or -1 if it never was
  double given[GIVEN];  // the time, and the inputs
};

// Lane c holds the filter of column c.
struct Observer {
  const Observation* observations;
  double2* earlier;  // for each, the level's mean and variance before it
  double2 filter;    // going forward those of the level, and going back their gradients

  __device__ __forceinline__ double time(int index) const { return observations[index].given[0]; }

  // Takes in the next observation, and gives its log density.
  __device__ double score(int index, double state) {
    const Observation& seen = observations[index];
    const double mean = mean_of(seen, state);
    return noise_of(seen).share < 0 ? term_of(seen, mean).value : filter_forward(index, mean);
  }

  // Goes back over the last observation that is left, and gives the gradient of the state.
  __device__ double pull_back(int index, double state) {
    const Observation& seen = observations[index];
    const Noise noise = noise_of(seen);
    const double mean = mean_of(seen, state);
    double grad_mean;
    if (noise.share < 0) {
      const Term term = term_of(seen, mean);
      add_gradient(noise.scale, term.by_scale);
      add_gradient(noise.other, term.by_other);
      grad_mean = term.by_mean;
    } else {
      grad_mean = filter_backward(index, mean);
    }
    return observed_backward(state, given(seen), lane() == seen.column ? grad_mean : 0, true);
  }

  __device__ __forceinline__ double filter_forward(int index, double mean) {
    const int column = observations[index].column;
    const double2 before = {from_lane(filter.x, column), from_lane(filter.y, column)};
    if (lane() == 0) earlier[index] = before;
    const Update update(observations[index], mean, before);
    if (lane() == column) {
      filter = {update.kept * before.x + update.gain * update.surprise,
                update.gain * (1 - update.share)};
    }
    return -(update.surprise * update.surprise / update.spread + log(update.spread)) / 2 -
           log(update.scale);
  }

  // The gradient of the mean. It adds to those of the noise's values.
  __device__ __forceinline__ double filter_backward(int index, double mean) {
    const Observation& seen = observations[index];
    const int column = seen.column;
    const double2 before = earlier[index];
    const auto [noise, scale, share, kept, error, surprise, spread, gain] =
        Update(seen, mean, before);

    const double grad_level = from_lane(filter.x, column),
                 grad_variance = from_lane(filter.y, column);
    const double grad_gain = grad_level * surprise + grad_variance * (1 - share);
    const double grad_error = grad_level * gain - surprise / spread;
    const double grad_spread = ((surprise * surprise / spread - 1) / 2 - grad_gain * gain) / spread;
    const double grad_prior = grad_gain / spread + grad_spread,
                 grad_lasting = grad_level - grad_error;
    add_gradient(noise.scale, -(grad_error * error + 1) / scale);
    const double grad_kept = grad_lasting * before.x + 2 * grad_prior * kept * (before.y - share);
    const double lifetime = values[noise.lifetime];
    add_gradient(noise.share, grad_prior * (1 - kept * kept) - grad_spread - grad_variance * gain);
    add_gradient(noise.lifetime, grad_kept * kept * seen.gap / (lifetime * lifetime));
    if (lane() == column) filter = {grad_lasting * kept, grad_prior * kept * kept};
    return -grad_error / scale / (noise.kind == NOISE_LOGNORMAL ? mean : 1);
  }

  static __device__ __forceinline__ Noise noise_of(const Observation& seen) {
    return NOISES[int(seen.column)];
  }

  static __device__ __forceinline__ double mean_of(const Observation& seen, double state) {
    return from_lane(observed(state, given(seen)), seen.column);
  }

  static __device__ __forceinline__ Term term_of(const Observation& seen, double mean) {
    const Noise noise = noise_of(seen);
    return independent_term(noise.kind, seen.value, seen.side, mean, values[noise.scale],
                            values[noise.other]);
  }

  static __device__ __forceinline__ double given(const Observation& seen) {
    return lane() < GIVEN ? seen.given[lane()] : 0;
  }

  // One step of the filter. Errors are in units of the noise's scale.
  struct Update {
    Noise noise;
    double scale, share, kept, error, surprise, spread, gain;

    __device__ __forceinline__ Update(const Observation& seen, double mean, double2 before) {
      noise = noise_of(seen);
      scale = values[noise.scale], share = values[noise.share];
      kept = seen.gap < 0 ? 0 : exp(-seen.gap / values[noise.lifetime]);
      error = (noise.kind == NOISE_LOGNORMAL ? log(seen.value / mean) : seen.value - mean) / scale;
      const double prior = share + kept * kept * (before.y - share);
      surprise = error - kept * before.x;
      spread = prior + 1 - share;
      gain = prior / spread;
    }
  };
};
