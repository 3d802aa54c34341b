// The layout of one field. plan.py works it out and supplies it as constants.cuh.
#pragma once
#include "warp.cuh"

// Every `_at` counts floats, unless its comment says otherwise.

// A product's weights as one matrix: as they are, or transposed for the adjoint.
struct MatrixPlan {
  int fragments_at;  // in quads of floats, into the packed weights
  int affine_at;     // into those too: a factor and an offset for each row
};

// The part of a product's weight gradient that one block of weight_gradients.cu takes.
struct GradientPlan {
  int first_block;
  int outputs;    // in fragments of 16 channels
  int inputs;     // likewise
  int positions;  // the pixels of the tape that it holds in shared memory at once
  int weight_at;  // into a row of the partial sums
};

struct LayerPlan {
  int kind;
  int inputs;  // time not included
  int outputs;
  int activation;
  int groups;
  int timed;
  int kernel_height, kernel_width;
  int dilation_down, dilation_across;
  int warps_down;  // of the tile of its outputs
  int parameter;   // its first, among the field's
  int tape_at;     // for each row of the tape, into its images
  int delta_at;    // likewise, into the deltas
  int notes_at;    // into a row of the notes
  int sums_at;     // into a row of the gradients of biases and gains
  MatrixPlan forward;
  MatrixPlan transposed;
  GradientPlan gradient;
};

#include "constants.cuh"

constexpr int THREADS = WARPS * WARP;
constexpr int PIXELS = HEIGHT * WIDTH;
constexpr int COLUMNS = SAMPLES * PIXELS;

template <int L>
constexpr LayerPlan LAYER = PLAN[L];

// What a product notes of each call.
enum Note { TIME, LARGEST_INPUT, LARGEST_DELTA };

__host__ __device__ constexpr int ceil_div(int count, int size) {
  return (count + size - 1) / size;
}
__host__ __device__ constexpr int round_up(int count, int size) {
  return ceil_div(count, size) * size;
}
__host__ __device__ constexpr int larger(int one, int other) { return one > other ? one : other; }

// That is no more than `most`, or 0 if `most` is.
__host__ __device__ constexpr int largest_divisor(int count, int most) {
  return most == 0 || count % most == 0 ? most : largest_divisor(count, most - 1);
}

// Calls `body` with 0 to COUNT - 1, unrolled so that arrays which it indexes stay in registers.
template <int COUNT, typename Body>
__device__ __forceinline__ void unrolled(Body body) {
#pragma unroll
  for (int index = 0; index < COUNT; ++index) body(index);
}
