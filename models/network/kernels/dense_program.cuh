// A small dense network's forward and backward pass, for a warp's tile of examples.
//
// A warp takes a tile of 32 examples, one to a lane. The program is unrolled when it is compiled,
// so an example's rows are registers, and the weights are broadcast from shared memory. A matrix's
// gradient sums over examples, so for that the warp lays its rows out in shared memory, and each
// lane takes a patch of the matrix. Warps never wait for each other until their tiles are done.
#pragma once
#include "constants.cuh"
#include "activation.cuh"
#include "warp.cuh"

constexpr int THREADS = WARPS * WARP;
constexpr int PITCH = WARP + 4;  // So that neighbouring rows begin in different banks.
constexpr int PATCH_ROWS = 2, PATCH_COLUMNS = 4;

struct Shared {
  alignas(16) float weights[PADDED_PARAMETERS];  // Each row of a matrix begins at a multiple of 4.
  alignas(16) float rows[WARPS][STAGED_ROWS * PITCH];
  float sums[WARPS][PARAMETERS];
  float position[PARAMETERS], gradient[PARAMETERS];
  double densities[WARPS], priors[WARPS];
};

// The block's dynamic shared memory, which has to begin with a `Shared`.
__device__ __forceinline__ Shared& shared_memory() {
  extern __shared__ float4 memory[];
  return *reinterpret_cast<Shared*>(memory);
}

struct Tape {
  float values[ROWS], slopes[ROWS], gradients[ROWS];
};

// Rows of one example. A function takes them and gives them back in registers.
template <int COUNT>
struct Rows {
  float at[COUNT ? COUNT : 1];
};

template <int COUNT>
__device__ __forceinline__ Rows<COUNT>& rows_from(float* first) {
  return *reinterpret_cast<Rows<COUNT>*>(first);
}

// Calls visit(row, column, weight) for each weight of a matrix, which it reads four at a time.
template <int WIDTH, int COLUMNS, class Visit>
__device__ __forceinline__ void each_weight(int matrix, Visit visit) {
  constexpr int QUADS = (COLUMNS + 3) / 4;
  const float4* quads = reinterpret_cast<const float4*>(shared_memory().weights + matrix);
#pragma unroll
  for (int quad = 0; quad < QUADS; quad++) {
#pragma unroll
    for (int row = 0; row < WIDTH; row++) {
      const float4 four = quads[row * QUADS + quad];
      const float weights[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int k = 0; k < 4; k++) {
        if (4 * quad + k < COLUMNS) visit(row, 4 * quad + k, weights[k]);
      }
    }
  }
}

// The next four functions are not inlined, so that all layers of a shape, and all calls of a field,
// share their code. Inlined, they take five times as long to compile and overflow the code's cache.
template <int WIDTH, int COLUMNS>
__device__ __noinline__ Rows<WIDTH> affine(Rows<COLUMNS> source, int matrix, int bias) {
  Rows<WIDTH> target;
#pragma unroll
  for (int row = 0; row < WIDTH; row++) target.at[row] = shared_memory().weights[bias + row];
  each_weight<WIDTH, COLUMNS>(matrix, [&](int row, int column, float weight) {
    target.at[row] += weight * source.at[column];
  });
  return target;
}

template <int WIDTH, int COLUMNS>
__device__ __noinline__ Rows<COLUMNS> transposed(Rows<WIDTH> target, int matrix) {
  Rows<COLUMNS> source = {};
  each_weight<WIDTH, COLUMNS>(matrix, [&](int row, int column, float weight) {
    source.at[column] += weight * target.at[row];
  });
  return source;
}

// The values, and then the slopes.
template <int WIDTH, int ACTIVATION>
__device__ __noinline__ Rows<2 * WIDTH> activated(Rows<WIDTH> given) {
  Rows<2 * WIDTH> results;
#pragma unroll
  for (int row = 0; row < WIDTH; row++) {
    const Activated result = activate<ACTIVATION>(given.at[row]);
    results.at[row] = result.value, results.at[WIDTH + row] = result.derivative;
  }
  return results;
}

// Adds to the warp's sums the gradients of a matrix and its bias. The warp's staged rows hold the
// gradients of its WIDTH outputs, and then its COLUMNS inputs.
template <int WIDTH, int COLUMNS>
__device__ __noinline__ void add_outer(int first) {
  constexpr int DOWN = (WIDTH + PATCH_ROWS - 1) / PATCH_ROWS;
  constexpr int ACROSS = COLUMNS ? (COLUMNS + PATCH_COLUMNS - 1) / PATCH_COLUMNS : 1;
  const float* rows = shared_memory().rows[threadIdx.x / WARP];
  float* sums = shared_memory().sums[threadIdx.x / WARP] + first;
  const auto quad = [&](int row, int at) {
    return *reinterpret_cast<const float4*>(rows + row * PITCH + at);
  };
  __syncwarp();
#pragma unroll 1
  for (int patch = threadIdx.x % WARP; patch < DOWN * ACROSS; patch += WARP) {
    const int down = patch % DOWN, across = patch / DOWN;
    float matrix[PATCH_ROWS][PATCH_COLUMNS] = {}, bias[PATCH_ROWS] = {};
#pragma unroll 2
    for (int at = 0; at < WARP; at += 4) {
      float4 inputs[PATCH_COLUMNS];
#pragma unroll
      for (int k = 0; k < PATCH_COLUMNS; k++) {
        inputs[k] = quad(WIDTH + min(across + k * ACROSS, COLUMNS - 1), at);
      }
#pragma unroll
      for (int i = 0; i < PATCH_ROWS; i++) {
        const float4 g = quad(min(down + i * DOWN, WIDTH - 1), at);
        bias[i] += (g.x + g.y) + (g.z + g.w);
#pragma unroll
        for (int k = 0; k < PATCH_COLUMNS; k++) {
          const float4 x = inputs[k];
          matrix[i][k] =
              fmaf(g.x, x.x, fmaf(g.y, x.y, fmaf(g.z, x.z, fmaf(g.w, x.w, matrix[i][k]))));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < PATCH_ROWS; i++) {
      const int row = down + i * DOWN;
      if (row < WIDTH && across == 0) sums[WIDTH * COLUMNS + row] += bias[i];
#pragma unroll
      for (int k = 0; k < PATCH_COLUMNS; k++) {
        const int column = across + k * ACROSS;
        if (row < WIDTH && column < COLUMNS) sums[row * COLUMNS + column] += matrix[i][k];
      }
    }
  }
  __syncwarp();
}

// Takes the operations from FIRST up to STOP, by halves so that templates do not nest deeply.
template <int FIRST, int STOP>
__device__ __forceinline__ void forward(Tape& tape) {
  constexpr Operation op = OPERATIONS[FIRST];
  float *target = tape.values + op.target, *source = tape.values + op.source;
  if constexpr (STOP - FIRST > 1) {
    forward<FIRST, (FIRST + STOP) / 2>(tape);
    forward<(FIRST + STOP) / 2, STOP>(tape);
  } else if constexpr (op.kind == AFFINE) {
    rows_from<op.width>(target) =
        affine<op.width, op.inputs>(rows_from<op.inputs>(source), op.padded_matrix, op.padded_bias);
  } else if constexpr (op.kind == ACTIVATE) {
    auto results = activated<op.width, op.activation>(rows_from<op.width>(target));
    rows_from<op.width>(target) = rows_from<op.width>(results.at);
    rows_from<op.width>(tape.slopes + op.target) = rows_from<op.width>(results.at + op.width);
  } else {
#pragma unroll
    for (int row = 0; row < op.width; row++) {
      target[row] = op.kind == FILL ? op.factor : target[row] + op.factor * source[row];
    }
  }
}

template <int FIRST, int STOP>
__device__ __forceinline__ void backward(Tape& tape) {
  constexpr Operation op = OPERATIONS[FIRST];
  float *target = tape.gradients + op.target, *source = tape.gradients + op.source;
  if constexpr (STOP - FIRST > 1) {
    backward<(FIRST + STOP) / 2, STOP>(tape);
    backward<FIRST, (FIRST + STOP) / 2>(tape);
  } else if constexpr (op.kind == AFFINE) {
    float* staged = shared_memory().rows[threadIdx.x / WARP] + threadIdx.x % WARP;
#pragma unroll
    for (int row = 0; row < op.width; row++) staged[row * PITCH] = target[row];
#pragma unroll
    for (int k = 0; k < op.inputs; k++) staged[(op.width + k) * PITCH] = tape.values[op.source + k];
    add_outer<op.width, op.inputs>(op.matrix);
    if constexpr (op.source >= INPUTS) {
      const auto found =
          transposed<op.width, op.inputs>(rows_from<op.width>(target), op.padded_matrix);
#pragma unroll
      for (int k = 0; k < op.inputs; k++) source[k] += found.at[k];
    }
  } else {
#pragma unroll
    for (int row = 0; row < op.width; row++) {
      if constexpr (op.kind == ADD) source[row] += op.factor * target[row];
      if constexpr (op.kind == ACTIVATE) target[row] *= tape.slopes[op.target + row];
    }
  }
}
