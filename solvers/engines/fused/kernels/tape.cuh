// What the forward kernel records for the adjoint.
//
// The tape has one row for each field call of an accepted step: row 0 for the first slope, and row
// 6s + i for stage i of step s. A row holds every layer's input, then the derivative of every
// layer's activation. The deltas, which the backward kernel writes, have the same rows.
#pragma once
#include "plan.cuh"

constexpr int CALLS_PER_STEP = STAGES - 1;
constexpr int TAPE_WIDTH = INPUT_WIDTH + OUTPUT_WIDTH;

// The rows of the [4, batch] counts.
enum Count { CALLS, ACCEPTED, REJECTED, STATUS };

__device__ __forceinline__ int rows_for(int steps) { return 1 + CALLS_PER_STEP * steps; }

__device__ __forceinline__ size_t first_row(int sample, int tape_steps) {
  return size_t(sample) * rows_for(tape_steps);
}

// The steps that a sample has on the tape, or 0 if it failed or outgrew the tape.
__device__ __forceinline__ int taped_steps(const int* counts, int batch, int sample,
                                           int tape_steps) {
  const int steps = counts[ACCEPTED * batch + sample];
  return counts[STATUS * batch + sample] == SOLVED && steps <= tape_steps ? steps : 0;
}

// The weight of stage `i` in the dense output, `fraction` of the way through a step.
__device__ __forceinline__ float dense_weight(int i, float fraction) {
  const float* c = DENSE[i];
  return fraction * (c[0] + fraction * (c[1] + fraction * (c[2] + fraction * c[3])));
}
