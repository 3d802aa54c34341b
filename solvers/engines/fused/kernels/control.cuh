// Step-size control for one sample, as in control.py. Every thread computes the same figures from
// the same sums, so the whole block takes the same branches.
#pragma once
#include "matrix.cuh"

constexpr float EPSILON = 1.1920929e-7f;

// The root mean square of a vector shaped like the state.
__device__ __forceinline__ float rms(float component) {
  __shared__ float warp_sums[THREADS / WARP];
  float sum = sum_over_lanes(State::owns_row() ? component * component : 0.0f);
  __syncthreads();
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  sum = 0.0f;
#pragma unroll
  for (int warp = 0; warp < THREADS / WARP; ++warp) sum += warp_sums[warp];
  return sqrtf(sum / STATE_WIDTH);
}

struct Controller {
  float length;
  float rtol;
  float atol;
  float fixed_size;  // 0 for adaptive steps
  float last_error = 1.0f;

  __device__ __forceinline__ float min_step(float elapsed) const {
    return MIN_STEP_EPSILONS * EPSILON * fmaxf(elapsed, EPSILON * length);
  }

  template <typename Rate>
  __device__ __forceinline__ float first_size(Rate rate, float state, float slope) const {
    if (fixed_size > 0.0f) return fixed_size;
    const float scale = atol + rtol * fabsf(state);
    const float magnitude = rms(state / scale);
    const float speed = rms(slope / scale);
    const float guess = fminf(magnitude, speed) < 1e-5f ? 1e-6f : 0.01f * magnitude / speed;
    const float trial = fminf(fmaxf(guess, 0.0f), length);  // 0 for a NaN
    const float trial_slope = rate(trial, state + trial * slope, {});
    const float curvature = rms((trial_slope - slope) / scale) / trial;
    const float size = powf(0.01f / fmaxf(fmaxf(speed, curvature), 1e-15f), 1.0f / ORDER);
    return fmaxf(fminf(100.0f * trial, size), min_step(0.0f));
  }

  // The error in units of the tolerance; NaN if the step is not finite.
  __device__ __forceinline__ float error_norm(float error, float before, float after) const {
    const float scale = atol + rtol * fmaxf(fabsf(before), fabsf(after));
    return rms(isfinite(after + error) ? error / scale : not_a_number());
  }

  // Whether to accept the step from `start` to `stop`, the `attempt`th. Sets the next `size`.
  __device__ __forceinline__ bool judge(float start, float stop, float error, int attempt,
                                        float& size) {
    if (fixed_size > 0.0f) {
      size = isnan(error) ? 0.0f : (attempt + 1) * fixed_size - stop;
      return !isnan(error);
    }
    const bool accept = error <= 1.0f;
    const float factor = accept
        ? __powf(error, -ERROR_EXPONENT) * __powf(last_error, MEMORY_EXPONENT)
        : __powf(error, -1.0f / ORDER);
    // fmaxf turns a NaN into MIN_FACTOR.
    size = (stop - start) * fminf(fmaxf(SAFETY * factor, MIN_FACTOR), MAX_FACTOR);
    if (accept) last_error = fmaxf(error, MIN_REMEMBERED_ERROR);
    return accept;
  }
};
