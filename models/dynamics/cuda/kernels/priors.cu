// The priors of models/dynamics/priors.py, for a model in which nothing varies between series.
//
// A block is one warp, and blockIdx.x is the chain.
#include "constants.cuh"
#include "operations.cuh"

struct Prior {
  long long family;
  double loc, scale, shape, lower, upper, knee;
};

struct Constrained {
  double value;
  double slope;        // of the value, by the coordinate
  double log_density;  // with the Jacobian
  double gradient;
};

__device__ Constrained constrain(const Prior& prior, double u) {
  Constrained at;
  if (isinf(prior.lower) && isinf(prior.upper)) {
    at = {prior.loc + prior.scale * u, prior.scale, 0, 0};
  } else if (isinf(prior.lower) || isinf(prior.upper)) {
    const double slope = isinf(prior.upper) ? exp(u) : -exp(u);
    at = {(isinf(prior.upper) ? prior.lower : prior.upper) + slope, slope, u, 1};
  } else {
    const double share = sigmoid(u), width = prior.upper - prior.lower;
    at = {prior.lower + width * share, width * share * (1 - share), -softplus(u) - softplus(-u),
          1 - 2 * share};
  }

  const double value = at.value, scale = prior.scale, shape = prior.shape;
  const double z = ((prior.family == LOGNORMAL ? log(value) : value) - prior.loc) / scale;
  double2 own = {0, 0};  // the log density, and its derivative by the value
  if (prior.family == NORMAL) {
    own = {-z * z / 2, -z / scale};
  } else if (prior.family == LOGNORMAL) {
    own = {-z * z / 2 - log(value), -(z / scale + 1) / value};
  } else if (prior.family == STUDENT_T) {
    own = {-(shape + 1) / 2 * log1p(z * z / shape), -(shape + 1) * z / (shape + z * z) / scale};
  } else if (prior.family == GAMMA) {
    own = {(shape - 1) * log(value) - z, (shape - 1) / value - 1 / scale};
  }
  at.log_density += own.x;
  at.gradient += own.y * at.slope;
  return at;
}

// Both arrays are [chain, SHARED].
extern "C" __global__ void __launch_bounds__(WARP)
    find_values(const Prior* priors, const double* positions, double* inferred) {
  const size_t first = size_t(blockIdx.x) * SHARED;
  for (int at = lane(); at < SHARED; at += WARP)
    inferred[first + at] = constrain(priors[at], positions[first + at]).value;
}

// Each row of `totals` holds a log likelihood and its gradient by the values. It becomes the log
// density, which is minus infinity unless all is finite, and its gradient by the position.
extern "C" __global__ void __launch_bounds__(WARP)
    add_priors(const Prior* priors, const double* positions, double* totals) {
  double* const row = totals + size_t(blockIdx.x) * (1 + SHARED);
  double log_prior = 0;
  for (int at = lane(); at < SHARED; at += WARP) {
    const Constrained own = constrain(priors[at], positions[size_t(blockIdx.x) * SHARED + at]);
    row[1 + at] = row[1 + at] * own.slope + own.gradient;
    log_prior += own.log_density + 0 * row[1 + at];
  }
  log_prior = sum_over_warp(log_prior);
  if (lane() == 0) row[0] = isfinite(row[0] + log_prior) ? row[0] + log_prior : -INFINITE;
}
