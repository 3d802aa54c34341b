// Each layer's weight gradient, deltasᵀ × inputs, over the tape rows that were really written.
//
// Block (x, y) computes tile x, GRADIENT_TILE square, over every gridDim.y-th sample from y. Its
// threads form a square, and each keeps a 4 × 4 patch of the tile in registers. The caller adds up
// the gridDim.y partial sums: there are no atomics, so the result is the same at every run.
#include "tape.cuh"

constexpr int PATCH = 4;
constexpr int PATCHES = GRADIENT_TILE / PATCH;  // along one side
constexpr int CHUNK_ROWS = 32;
static_assert(PATCHES * PATCHES == GRADIENT_THREADS, "one thread a patch");

using Chunk = float4[CHUNK_ROWS][PATCHES];

// Copies `rows` rows of `columns` values to shared memory, with zeros around them.
__device__ __forceinline__ void stage_chunk(Chunk& chunk, const float* source, int stride, int rows,
                                            int columns) {
#pragma unroll
  for (int pass = 0; pass < CHUNK_ROWS * GRADIENT_TILE / GRADIENT_THREADS; ++pass) {
    const int i = pass * GRADIENT_THREADS + threadIdx.x;
    const int row = i / GRADIENT_TILE, column = i % GRADIENT_TILE;
    const bool inside = row < rows && column < columns;
    reinterpret_cast<float*>(chunk)[i] = inside ? source[row * stride + column] : 0.0f;
  }
}

struct Tile {
  int inputs, outputs, weight_at, input_at, output_at;  // of its layer
  int first_input, first_output;
};

template <int L = LAYERS - 1>
__device__ __forceinline__ Tile find_tile(int index) {
  constexpr LayerPlan LAYER = PLAN[L];
  if constexpr (L > 0) {
    if (index < LAYER.tile_at) return find_tile<L - 1>(index);
  }
  constexpr int ACROSS = (LAYER.inputs + GRADIENT_TILE - 1) / GRADIENT_TILE;
  index -= LAYER.tile_at;
  return {LAYER.inputs, LAYER.outputs, LAYER.weight_at, LAYER.input_at, LAYER.output_at,
          index % ACROSS * GRADIENT_TILE, index / ACROSS * GRADIENT_TILE};
}

extern "C" __global__ void __launch_bounds__(GRADIENT_THREADS) weight_gradients(
    const int* counts, const float* tapes, const float* all_deltas, int tape_steps, int batch,
    float* partial_sums) {  // [gridDim.y, PARAMETER_COUNT]
  __shared__ Chunk inputs, deltas;
  const Tile tile = find_tile(blockIdx.x);
  const int across = threadIdx.x % PATCHES, down = threadIdx.x / PATCHES;
  const bool has_bias = tile.first_input == 0 && threadIdx.x < GRADIENT_TILE;
  float weights[PATCH][PATCH] = {}, bias = 0.0f;
  bool complete = true;

  for (int sample = blockIdx.y; sample < batch; sample += gridDim.y) {
    const int steps = taped_steps(counts, batch, sample, tape_steps);
    complete &= steps > 0;
    for (int done = 0; done < rows_for(steps); done += CHUNK_ROWS) {
      const size_t first = first_row(sample, tape_steps) + done;
      const int rows = min(CHUNK_ROWS, rows_for(steps) - done);
      __syncthreads();
      stage_chunk(inputs, tapes + first * TAPE_WIDTH + tile.input_at + tile.first_input, TAPE_WIDTH,
                  rows, tile.inputs - tile.first_input);
      stage_chunk(deltas, all_deltas + first * OUTPUT_WIDTH + tile.output_at + tile.first_output,
                  OUTPUT_WIDTH, rows, tile.outputs - tile.first_output);
      __syncthreads();
      for (int row = 0; has_bias && row < rows; ++row) {
        bias += reinterpret_cast<const float*>(deltas[row])[threadIdx.x];
      }
#pragma unroll 4
      for (int row = 0; row < rows; ++row) {
        const float4 x = inputs[row][across], d = deltas[row][down];
        const float input[PATCH] = {x.x, x.y, x.z, x.w}, delta[PATCH] = {d.x, d.y, d.z, d.w};
#pragma unroll
        for (int i = 0; i < PATCH; ++i) {
#pragma unroll
          for (int j = 0; j < PATCH; ++j) weights[i][j] = fmaf(delta[i], input[j], weights[i][j]);
        }
      }
    }
  }

  // A gradient that lacks a sample must not pass for the whole.
  const float poison = complete ? 0.0f : not_a_number();
  float* const layer = partial_sums + size_t(blockIdx.y) * PARAMETER_COUNT + tile.weight_at;
  if (has_bias && tile.first_output + threadIdx.x < tile.outputs) {
    layer[tile.outputs * tile.inputs + tile.first_output + threadIdx.x] = bias + poison;
  }
  const int first_input = tile.first_input + PATCH * across;
#pragma unroll
  for (int i = 0; i < PATCH; ++i) {
    const int output = tile.first_output + PATCH * down + i;
    if (output >= tile.outputs) break;
#pragma unroll
    for (int j = 0; j < PATCH; ++j) {
      const int input = first_input + j;
      if (input < tile.inputs) layer[output * tile.inputs + input] = weights[i][j] + poison;
    }
  }
}
