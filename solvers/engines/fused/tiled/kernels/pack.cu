// Rewrites the parameters as the solver reads them: weights as fragments of halves, and a factor
// and an offset for each channel. A warp takes one row, which it scales by its own largest weight.
// blockIdx.y is twice the layer's number, and one more for its transposed weights.
#include "product.cuh"

struct Parameters {
  const float* of[PARAMETERS];
};

template <int L, bool TRANSPOSED>
__device__ __forceinline__ void pack_weights_row(int row, const float* weights, const float* biases,
                                                 float* packed) {
  using M = Matrix<L, TRANSPOSED>;
  constexpr int TAPS = Window<L>::TAPS, INPUTS = LAYER<L>.inputs + LAYER<L>.timed;
  constexpr int PAIRS = M::STEPS * SIDE / 2, TAP_COLUMNS = M::STEPS_A_TAP * SIDE;
  if (row >= M::To::PADDED) return;
  const auto weight = [&](int column) {
    const int tap = column / TAP_COLUMNS, channel = column % TAP_COLUMNS;
    if (row >= M::To::CHANNELS || (channel >= M::From::CHANNELS && channel != M::TIME_CHANNEL)) {
      return 0.0f;
    }
    // The adjoint reads each pixel's neighbours from the other side.
    return TRANSPOSED ? weights[(channel * INPUTS + row) * TAPS + TAPS - 1 - tap]
                      : weights[(row * INPUTS + min(channel, INPUTS - 1)) * TAPS + tap];
  };

  float largest = 0.0f;
#pragma unroll 8
  for (int column = lane(); column < 2 * PAIRS; column += WARP) {
    largest = fmaxf(largest, fabsf(weight(column)));
  }
  for (int apart = WARP / 2; apart > 0; apart /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, apart));
  }
  const Scale scale = Scale::of(largest);
#pragma unroll 4
  for (int pair = lane(); pair < PAIRS; pair += WARP) {
    const int quad = M::fragment_at(row / SIDE, pair / 8) + row % SIDE / 2 * 4 + pair % 4;
    unsigned* const word =
        reinterpret_cast<unsigned*>(packed) + 4 * quad + pair / 4 % 2 * 2 + row % 2;
    scale.write({weight(2 * pair), weight(2 * pair + 1)}, word, 4 * WARP);
  }
  if (lane() == 0) {
    packed[M::AFFINE_AT + 2 * row] = scale.down;
    packed[M::AFFINE_AT + 2 * row + 1] = !TRANSPOSED && row < M::To::CHANNELS ? biases[row] : 0.0f;
  }
}

template <int L = 0>
__device__ __forceinline__ void pack_row(int row, const Parameters& parameters, float* packed) {
  constexpr int KIND = LAYER<L>.kind, FIRST = LAYER<L>.parameter;
  if constexpr (KIND == PRODUCT) {
    const float *weights = parameters.of[FIRST], *biases = parameters.of[FIRST + 1];
    if (blockIdx.y == 2 * L) pack_weights_row<L, false>(row, weights, biases, packed);
    if (blockIdx.y == 2 * L + 1 && TAPED) pack_weights_row<L, true>(row, weights, biases, packed);
  } else if constexpr (KIND == NORM) {
    constexpr int AFFINE_AT = LAYER<L>.forward.affine_at;
    if (blockIdx.y == 2 * L && row < Outputs<L>::PADDED && lane() < 2) {
      const float stored = row < Outputs<L>::CHANNELS ? parameters.of[FIRST + lane()][row] : 0.0f;
      packed[AFFINE_AT + 2 * row + lane()] = stored + (lane() == 0);  // A gain is stored less 1.
    }
  }
  if constexpr (L + 1 < LAYERS) pack_row<L + 1>(row, parameters, packed);
}

extern "C" __global__ void pack_weights(Parameters parameters, float* packed) {
  pack_row((blockIdx.x * blockDim.x + threadIdx.x) / WARP, parameters, packed);
}
