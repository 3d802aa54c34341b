// The log density of one observation whose error is independent of the others', as
// models/dynamics/likelihood.py has it. Every lane works it out.
#pragma once
#include "operations.cuh"

// A log density, and its derivatives by what is observed and by the noise's two values.
struct Term {
  double value, by_mean, by_scale, by_other;
};

// `side` is 1 if the observation is somewhere below its limit, -1 if above, and 0 if it is exact.
__device__ Term normal_term(double z, double side, double deviation) {
  if (side == 0) return {-z * z / 2 - log(deviation), z / deviation, (z * z - 1) / deviation};
  const double inward = side * z, scaled = erfcx(-inward * sqrt(0.5));
  const double hazard = 2 * exp(-LOG_ROOT_TWO_PI) / scaled;
  return {inward < 0 ? log(scaled / 2) - z * z / 2 : log(normcdf(inward)),
          -side * hazard / deviation, -inward * hazard / deviation};
}

// log Γ(size + count) - log Γ(size) - count log size, and its derivative by the size.
__device__ double2 log_rising(double size, double count) {
  double value = 0, slope = 0, low = size;
  for (; low < STIRLING_FROM; ++low) {
    value -= log1p(count / low);
    slope += count / (low * (low + count));
  }
  const auto series = [](double x) {
    const double r = 1 / (x * x);
    return double2{(1. / 12 - r * (1. / 360 - r / 1260)) / x,
                   -(1. / 12 - r * (1. / 120 - r / 252)) * r};
  };
  const double high = low + count, growth = log1p(count / low);
  const double2 top = series(high), bottom = series(low);
  return {value + (high - 0.5) * growth - count + count * log(low / size) + top.x - bottom.x,
          slope + growth - count / size + count / (2 * low * high) + top.y - bottom.y};
}

__device__ Term count_term(int kind, double seen, double mean, double scale) {
  if (mean <= 0) return {seen == 0 ? 0 : -INFINITE};
  if (kind == NOISE_POISSON) return {seen * log(mean) - mean, seen / mean - 1};
  const double size = 1 / (scale * scale), excess = log1p(mean / size);
  const double share = (size + seen) / (size + mean);
  const double2 rising = log_rising(size, seen);
  return {rising.x + seen * log(mean) - (size + seen) * excess, seen / mean - share,
          -2 * size / scale * (rising.y + share * mean / size - excess)};
}

__device__ __noinline__ Term independent_term(int kind, double seen, double side, double mean,
                                              double scale, double other) {
  if (kind == NOISE_NORMAL) return normal_term((seen - mean) / scale, side, scale);
  if (kind > NOISE_STUDENT_T) return count_term(kind, seen, mean, scale);
  if (kind == NOISE_STUDENT_T) {
    const double z = (seen - mean) / scale, pull = (other + 1) * z / (other + z * z);
    return {-(other + 1) / 2 * log1p(z * z / other) - log(scale), pull / scale,
            (pull * z - 1) / scale};
  }
  if (side != 0 && (kind == NOISE_PROPORTIONAL ? mean == 0 : kind == NOISE_LOGNORMAL && mean <= 0))
    return {side * seen > 0 ? 0 : -INFINITE};
  if (kind == NOISE_LOGNORMAL) {
    const Term term = normal_term(log(seen / mean) / scale, side, scale);
    return {term.value, term.by_mean / mean, term.by_scale};
  }
  const bool is_combined = kind == NOISE_COMBINED;
  const double additive = is_combined ? scale : 0, share = is_combined ? other : scale;
  const double deviation = hypot(additive, share * mean);
  const Term term = normal_term((seen - mean) / deviation, side, deviation);
  const double pull = term.by_scale / deviation, by_share = pull * share * mean * mean;
  return {term.value, term.by_mean + pull * share * share * mean,
          is_combined ? pull * additive : by_share, is_combined ? by_share : 0};
}
