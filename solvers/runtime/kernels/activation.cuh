// Each activation with its derivative. Their codes come from constants.cuh, included before this.
#pragma once

constexpr float LEAK = 0.01f;
constexpr float ROOT_HALF = 0.70710678f;
constexpr float NORMAL_PEAK = 0.39894228f;  // 1 / √(2π)

struct Activated {
  float value;
  float derivative;
};

template <int ACTIVATION>
__device__ __forceinline__ Activated activate(float z) {
  if constexpr (ACTIVATION == RELU) {
    return {z < 0.0f ? 0.0f : z, z > 0.0f ? 1.0f : 0.0f};  // fmaxf would swallow a NaN
  } else if constexpr (ACTIVATION == TANH) {
    const float value = tanhf(z);
    return {value, 1.0f - value * value};
  } else if constexpr (ACTIVATION == SOFTPLUS) {
    return {fmaxf(z, 0.0f) + log1pf(expf(-fabsf(z))), 1.0f / (1.0f + expf(-z))};
  } else if constexpr (ACTIVATION == SILU) {
    const float sigmoid = 1.0f / (1.0f + expf(-z));
    return {z * sigmoid, sigmoid * (1.0f + z * (1.0f - sigmoid))};
  } else if constexpr (ACTIVATION == SIGMOID) {
    const float value = 1.0f / (1.0f + expf(-z));
    return {value, value * (1.0f - value)};
  } else if constexpr (ACTIVATION == LEAKY_RELU) {
    const float slope = z > 0.0f ? 1.0f : LEAK;
    return {slope * z, slope};
  } else if constexpr (ACTIVATION == ELU) {
    return z > 0.0f ? Activated{z, 1.0f} : Activated{expm1f(z), expf(z)};
  } else if constexpr (ACTIVATION == GELU) {
    const float below = 0.5f * (1.0f + erff(z * ROOT_HALF));
    return {z * below, below + z * NORMAL_PEAK * expf(-0.5f * z * z)};
  } else {
    static_assert(ACTIVATION == NONE, "this activation has no kernel");
    return {z, 1.0f};
  }
}
