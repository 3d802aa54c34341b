// Step-size control for one sample, as in control.py. All threads that hold a part of the sample
// compute the same figures from the same sums, and so take the same branches.
#pragma once
#include "steps.cuh"

constexpr float EPSILON = 1.1920929e-7f;

// What is asked of every sample's solve. Other times are those elapsed since `start`.
struct Request {
  float start;
  float end;
  float length;
  float direction;
  float rtol;
  float atol;
  float fixed_size;  // 0 for adaptive steps
  int max_steps;

  __device__ __forceinline__ float time_at(float elapsed) const {
    return fminf(fmaxf(start + direction * elapsed, fminf(start, end)), fmaxf(start, end));
  }

  __device__ __forceinline__ float min_step(float elapsed) const {
    return MIN_STEP_EPSILONS * EPSILON * fmaxf(elapsed, EPSILON * length);
  }

  __device__ __forceinline__ float tolerance(float state) const {
    return atol + rtol * fabsf(state);
  }

  // A component's error in units of its tolerance; NaN if the step is not finite.
  __device__ __forceinline__ float scaled(float error, float before, float after) const {
    const float scale = tolerance(fmaxf(fabsf(before), fabsf(after)));
    return isfinite(after + error) ? __fdividef(error, scale) : not_a_number();
  }

  // The Euler step that shows how quickly the slope changes. The arguments here and below are root
  // mean squares, in units of the tolerance.
  __device__ __forceinline__ float trial_size(float state, float slope) const {
    const float guess = fminf(state, slope) < 1e-5f ? 1e-6f : 0.01f * state / slope;
    return fminf(fmaxf(guess, 0.0f), length);  // 0 for a NaN
  }

  __device__ __forceinline__ float first_size(float trial, float slope, float change) const {
    const float size = powf(0.01f / fmaxf(fmaxf(slope, change / trial), 1e-15f), 1.0f / ORDER);
    return fmaxf(fminf(100.0f * trial, size), min_step(0.0f));
  }
};

// How far one sample has come, and which step it tries next.
struct Progress {
  float next_size = 0.0f;
  float elapsed = 0.0f;
  float last_error = 1.0f;
  int accepted = 0;
  int attempts = 0;
  int status = SOLVED;

  __device__ __forceinline__ bool is_active(const Request& request) const {
    return elapsed < request.length && status == SOLVED;
  }

  __device__ __forceinline__ float next_stop(const Request& request) const {
    return elapsed + STRETCH * next_size < request.length ? elapsed + next_size : request.length;
  }

  __device__ __forceinline__ float stage_time(int stage, float stop) const {
    return NODES[stage] == 1.0f ? stop : elapsed + NODES[stage] * (stop - elapsed);
  }

  // Whether to accept the step to `stop`. If so, the sample has then moved there.
  __device__ __forceinline__ bool judge(const Request& request, float stop, float error) {
    bool accept = error <= 1.0f;
    ++attempts;
    if (request.fixed_size > 0.0f) {
      accept = !isnan(error);
      next_size = accept ? (attempts + 1) * request.fixed_size - stop : 0.0f;
    } else {
      const float factor = accept
          ? __powf(error, -ERROR_EXPONENT) * __powf(last_error, MEMORY_EXPONENT)
          : __powf(error, -1.0f / ORDER);
      // fmaxf turns a NaN into MIN_FACTOR.
      next_size = (stop - elapsed) * fminf(fmaxf(SAFETY * factor, MIN_FACTOR), MAX_FACTOR);
    }
    if (accept) {
      last_error = fmaxf(error, MIN_REMEMBERED_ERROR);
      elapsed = stop;
      ++accepted;
    }
    if (elapsed < request.length && next_size < request.min_step(elapsed)) {
      status = isnan(error) ? NON_FINITE : STEP_UNDERFLOW;
    } else if (elapsed < request.length && attempts == request.max_steps) {
      status = STEP_LIMIT;
    }
    return accept;
  }

  // A sample that outgrows the tape still runs to its end, so that its count of accepted steps says
  // how long the tape must be. But its result is NaN, as is that of a sample that failed.
  __device__ __forceinline__ bool is_usable(int tape_steps) const {
    return status == SOLVED && (!TAPED || accepted <= tape_steps);
  }

  __device__ __forceinline__ void report(const Request& request, int sample, int batch, int* counts,
                                         float* reached) const {
    const int setup_calls = request.fixed_size > 0.0f ? 1 : 2;
    counts[CALLS * batch + sample] = setup_calls + CALLS_PER_STEP * attempts;
    counts[ACCEPTED * batch + sample] = accepted;
    counts[REJECTED * batch + sample] = attempts - accepted;
    counts[STATUS * batch + sample] = status;
    reached[sample] = elapsed;
  }
};
