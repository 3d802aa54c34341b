// Rewrites the weights in the order in which the solver's threads read them, so that every read is
// a coalesced float4 with no bounds check. Block b, of THREADS threads, writes float4s b THREADS
// onward: one quad of one matrix, forward or transposed.
#include "matrix.cuh"

template <int L, bool TRANSPOSED>
__device__ __forceinline__ void pack_matrix(const Parameters& parameters, float4* packed) {
  using M = Matrix<L, TRANSPOSED>;
  constexpr int INPUTS = PLAN[L].inputs;
  const float* const weight = parameters.layers[L].weight;
  const int quad = int(blockIdx.x) - M::PACKED_AT / THREADS;
  if (quad < 0 || quad >= M::QUADS) return;

  float values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = M::quad_row(quad);
    const int column = 4 * M::vector_quad(quad) + i;
    const int index = TRANSPOSED ? column * INPUTS + row : row * INPUTS + column;
    values[i] = row < M::ROWS && column < M::COLUMNS ? weight[index] : 0.0f;
  }
  packed[M::packed_index(quad)] = {values[0], values[1], values[2], values[3]};
}

template <int L>
__device__ __forceinline__ void pack_layers(const Parameters& parameters, float4* packed) {
  pack_matrix<L, false>(parameters, packed);
  pack_matrix<L, true>(parameters, packed);
  if constexpr (L + 1 < LAYERS) pack_layers<L + 1>(parameters, packed);
}

extern "C" __global__ void pack_weights(Parameters parameters, float4* packed) {
  pack_layers<0>(parameters, packed);
}
