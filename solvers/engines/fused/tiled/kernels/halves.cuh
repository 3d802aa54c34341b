// Products of floats on tensor cores, which multiply halves.
//
// Values are first scaled by a power of two that brings the largest of them near the top of a
// half's range. With one plane, each is then rounded to a half, which has as many digits as TF32.
// With two, a second half holds what that rounding left, and products are about as exact as
// float32's (Ootomo and Yokota 2022, Recovering single precision accuracy from Tensor Cores).
#pragma once
#include "plan.cuh"
#include "instructions.cuh"

// The side of a left operand, and the width of a right one.
constexpr int SIDE = 16, NARROW = 8;

struct Scale {
  float up;
  float down;

  // For values of at most that magnitude, which it brings to between 2¹⁴ and 2¹⁵.
  static __device__ __forceinline__ Scale of(float largest) {
    constexpr int FRACTION_BITS = 23, BIAS = 127, TOP = 14;
    const int exponent = max(__float_as_int(largest) >> FRACTION_BITS, TOP + 1);
    return {__int_as_float((2 * BIAS + TOP - exponent) << FRACTION_BITS),
            __int_as_float((exponent - TOP) << FRACTION_BITS)};
  }

  // Writes two neighbouring values to a word of each plane.
  __device__ __forceinline__ void write(float2 pair, unsigned* word, int plane_words) const {
    pair = {pair.x * up, pair.y * up};
    const unsigned rounded = *word = to_halves(pair);
    if constexpr (PLANES == 2) {
      const float2 kept = from_halves(rounded);
      word[plane_words] = to_halves({pair.x - kept.x, pair.y - kept.y});
    }
  }
};

// One lane's part of a 16 × 16 matrix.
struct Square {
  unsigned planes[PLANES][4];
};

// Adds `left` times a 16 × 8 matrix, whose registers start at `first` in each plane, to four
// `sums`.
template <int REGISTERS>
__device__ __forceinline__ void multiply_add(float* sums, const Square& left,
                                             const unsigned (&right)[PLANES][REGISTERS],
                                             int first = 0) {
  if constexpr (PLANES == 1) {
    mma(sums, left.planes[0], right[0] + first);
  } else {
    // Tensor cores round toward zero, which would add up over a long sum.
    float product[4] = {};
    mma(product, left.planes[PLANES - 1], right[0] + first);
    mma(product, left.planes[0], right[PLANES - 1] + first);
    mma(product, left.planes[0], right[0] + first);
    unrolled<4>([&](int i) { sums[i] += product[i]; });
  }
}

// The words in a row of shared memory for that many channels. Eight such rows start in eight banks.
__host__ __device__ constexpr int row_words(int channels) { return (channels + NARROW) / 2; }

__device__ __forceinline__ unsigned* shared_words() {
  extern __shared__ uint4 shared_quads[];
  return reinterpret_cast<unsigned*>(shared_quads);
}

// A convolution's window, which is one pixel for a dense layer.
template <int L>
struct Window {
  static constexpr int DOWN = LAYER<L>.kernel_height, ACROSS = LAYER<L>.kernel_width;
  static constexpr int TAPS = DOWN * ACROSS;
  static constexpr int STEP_DOWN = LAYER<L>.dilation_down, STEP_ACROSS = LAYER<L>.dilation_across;
  static constexpr int ABOVE = (DOWN - 1) * STEP_DOWN / 2, LEFT = (ACROSS - 1) * STEP_ACROSS / 2;
  // The most pixels by which a tap lies before or after the window's middle.
  static constexpr int REACH = ABOVE * WIDTH + LEFT;

  // The row of shared memory that a tap reads for `pixel`, which is in `row`. Beyond the image,
  // that is one of the NARROW rows from `zeros` on, whose banks the rows inside leave free.
  static __device__ __forceinline__ int row_of(int down, int across, unsigned pixel, int row,
                                               int zeros) {
    if constexpr (TAPS == 1) return row;
    const int dy = down * STEP_DOWN - ABOVE, dx = across * STEP_ACROSS - LEFT;
    const bool inside =
        unsigned(pixel / WIDTH + dy) < HEIGHT && unsigned(pixel % WIDTH + dx) < WIDTH;
    row += dy * WIDTH + dx;
    return inside ? row : zeros + (row & (NARROW - 1));
  }
};
