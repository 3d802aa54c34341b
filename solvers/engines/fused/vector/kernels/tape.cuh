// A row of the tape holds every layer's input, then the derivative of every layer's activation.
#pragma once
#include "plan.cuh"
#include "steps.cuh"

constexpr int TAPE_WIDTH = INPUT_WIDTH + OUTPUT_WIDTH;

// The weight of stage `i` in the dense output, `fraction` of the way through a step.
__device__ __forceinline__ float dense_weight(int i, float fraction) {
  const float* c = DENSE[i];
  return fraction * (c[0] + fraction * (c[1] + fraction * (c[2] + fraction * c[3])));
}
