// The steps that a forward kernel records for the adjoint. It follows constants.cuh.
//
// A sample's tape has one row for each field call of an accepted step: row 0 for the first slope,
// and row CALLS_PER_STEP s + i for stage i of step s. The deltas, which a backward kernel writes,
// have the same rows.
#pragma once

constexpr int CALLS_PER_STEP = STAGES - 1;

// The rows of the [4, batch] counts.
enum Count { CALLS, ACCEPTED, REJECTED, STATUS };

__device__ __forceinline__ float not_a_number() { return __int_as_float(0x7fc00000); }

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
