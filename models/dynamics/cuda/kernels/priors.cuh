// One coordinate's prior, as models/dynamics/priors.py has it.
#pragma once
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
