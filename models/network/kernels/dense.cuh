// The log density of a small dense network, and its gradient, within the blocks of one chain.
//
// A warp takes a tile of 32 examples, one to a lane. The program is unrolled when it is compiled,
// so an example's rows are registers, and the weights are broadcast from shared memory. A matrix's
// gradient sums over examples, so for that the warp lays its rows out in shared memory, and each
// lane takes a patch of the matrix. Warps never wait for each other until their tiles are done.
//
// A chain may have several blocks. Each then holds the chain's whole state and takes a share of the
// tiles. They add up each other's sums in the same order, and so stay equal to the last bit.
#pragma once
#include "constants.cuh"
#include "activation.cuh"
#include "warp.cuh"

constexpr int THREADS = WARPS * WARP;
constexpr int PITCH = WARP + 4;  // So that neighbouring rows begin in different banks.
constexpr int PATCH_ROWS = 2, PATCH_COLUMNS = 4;

struct Problem {
  const float* tiles;  // [tile, column, lane]
  const int* places;   // Where each parameter lies in `weights`.
  const float* priors;  // [tensor, 4]: its start, its stop, the variance and the degrees of freedom
  float* exchange;     // [2, chain, block, PARAMETERS]
  double* exchanged_densities;  // [2, chain, block]
  unsigned* arrivals;  // [chain], zero at the launch
};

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

__device__ __forceinline__ double sum_doubles(double value) {
#pragma unroll
  for (int lane = WARP / 2; lane > 0; lane /= 2) value += __shfl_xor_sync(ALL_LANES, value, lane);
  return value;
}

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
  each_weight<WIDTH, COLUMNS>(
      matrix, [&](int row, int column, float weight) { target.at[row] += weight * source.at[column]; });
  return target;
}

template <int WIDTH, int COLUMNS>
__device__ __noinline__ Rows<COLUMNS> transposed(Rows<WIDTH> target, int matrix) {
  Rows<COLUMNS> source = {};
  each_weight<WIDTH, COLUMNS>(
      matrix, [&](int row, int column, float weight) { source.at[column] += weight * target.at[row]; });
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
          matrix[i][k] = fmaf(g.x, x.x, fmaf(g.y, x.y, fmaf(g.z, x.z, fmaf(g.w, x.w, matrix[i][k]))));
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
      const auto found = transposed<op.width, op.inputs>(rows_from<op.width>(target), op.padded_matrix);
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

// One example's log likelihood, whose gradient starts the backward pass. `labels` has a pitch of WARP.
__device__ __forceinline__ float log_likelihood(Tape& tape, const float* labels, bool is_real) {
  const float* outputs = tape.values + FIRST_OUTPUT;
  float total = 0.0f, most = outputs[0], exps = 0.0f;
  if constexpr (HEAD == LOGITS) {
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++) most = fmaxf(most, outputs[k]);
#pragma unroll
    for (int k = 0; k < OUTPUTS; k++) exps += expf(outputs[k] - most);
  }
#pragma unroll
  for (int k = 0; k < OUTPUTS; k++) {
    if constexpr (HEAD == LOGITS) {
      const bool chosen = labels[0] == k;
      if (chosen) total = outputs[k] - most - logf(exps);
      tape.gradients[FIRST_OUTPUT + k] = is_real ? chosen - expf(outputs[k] - most) / exps : 0.0f;
    } else {
      const float given = tape.values[FIRST_NOISE + k];
      const Activated soft = activate<SOFTPLUS>(given);
      const float noise = HEAD == LOG_NOISE ? expf(given) : LEAST_NOISE + soft.value;
      const float slope = HEAD == LOG_NOISE ? 1.0f : soft.derivative / noise;
      const float score = (labels[k * WARP] - outputs[k]) / noise;
      total -= 0.5f * score * score + (HEAD == LOG_NOISE ? given : logf(noise));
      tape.gradients[FIRST_OUTPUT + k] = is_real ? score / noise : 0.0f;
      tape.gradients[FIRST_NOISE + k] = is_real ? (score * score - 1.0f) * slope : 0.0f;
    }
  }
  return is_real ? total : 0.0f;
}

// The posterior as the threads of a block see it. All of them make each call.
struct Density {
  Problem problem;
  int examples;
  float temperature;
  unsigned calls = 0;

  // Writes the gradient at shared.position into shared.gradient. A thread may read and write the
  // parameters threadIdx.x + n THREADS of both without a barrier, before the call and after it.
  __device__ __forceinline__ double operator()(Shared& shared) {
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      shared.weights[problem.places[at]] = shared.position[at];
      for (int warp = 0; warp < WARPS; warp++) shared.sums[warp][at] = 0.0f;
    }
    __syncthreads();
    take_tiles(shared);
    __syncthreads();
    double total = 0.0;
    for (int warp = 0; warp < WARPS; warp++) total += shared.densities[warp];
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      float sum = 0.0f;
      for (int warp = 0; warp < WARPS; warp++) sum += shared.sums[warp][at];
      shared.gradient[at] = sum;
    }
    if (gridDim.y > 1) total = add_other_blocks(shared, total);
    __syncthreads();
    add_priors(shared);
    __syncthreads();
    for (int warp = 0; warp < WARPS; warp++) total += shared.priors[warp];
    return total / temperature;
  }

  __device__ __forceinline__ void take_tiles(Shared& shared) const {
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    double total = 0.0;
    for (int tile = warp * gridDim.y + blockIdx.y; tile * WARP < examples; tile += WARPS * gridDim.y) {
      const float* columns = problem.tiles + (long long)tile * TABLE_COLUMNS * WARP + lane;
      Tape tape;
#pragma unroll
      for (int row = 0; row < ROWS; row++) tape.gradients[row] = 0.0f;
#pragma unroll
      for (int row = 0; row < INPUTS; row++) tape.values[row] = columns[row * WARP];
      forward<0, OPERATION_COUNT>(tape);
      total += log_likelihood(tape, columns + INPUTS * WARP, tile * WARP + lane < examples);
      backward<0, OPERATION_COUNT>(tape);
    }
    total = sum_doubles(total);
    if (lane == 0) shared.densities[warp] = total;
  }

  // Calls take turns between two buffers, as a block may be one call ahead of the slowest reader.
  __device__ __forceinline__ double add_other_blocks(Shared& shared, double density) {
    const int blocks = gridDim.y, first = (++calls % 2 * gridDim.x + blockIdx.x) * blocks;
    float* gradients = problem.exchange + (long long)first * PARAMETERS;
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      gradients[blockIdx.y * PARAMETERS + at] = shared.gradient[at];
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      problem.exchanged_densities[first + blockIdx.y] = density;
      __threadfence();
      atomicAdd(problem.arrivals + blockIdx.x, 1u);
      while (*(volatile unsigned*)(problem.arrivals + blockIdx.x) < calls * blocks) {}
      __threadfence();
    }
    __syncthreads();
    for (int at = threadIdx.x; at < PARAMETERS; at += THREADS) {
      float sum = 0.0f;
#pragma unroll 8
      for (int block = 0; block < blocks; block++) sum += __ldcg(gradients + block * PARAMETERS + at);
      shared.gradient[at] = sum;
    }
    const int lane = threadIdx.x % WARP;  // A chain has at most WARP blocks.
    return sum_doubles(lane < blocks ? __ldcg(problem.exchanged_densities + first + lane) : 0.0);
  }

  // A warp to a tensor.
  __device__ __forceinline__ void add_priors(Shared& shared) const {
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    double total = 0.0;
    for (int tensor = warp; tensor < TENSORS; tensor += WARPS) {
      const float4 prior = reinterpret_cast<const float4*>(problem.priors)[tensor];
      const int start = prior.x, stop = prior.y;
      const float variance = prior.z, degrees = prior.w, count = stop - start;
      float squares = 0.0f;
      for (int at = start + lane; at < stop; at += WARP) squares += shared.position[at] * shared.position[at];
      squares = sum_over_lanes(squares) / variance;
      total -= 0.5f * (degrees ? (degrees + count) * log1pf(squares / degrees) : squares);
      const float pull = (degrees ? (degrees + count) / (degrees + squares) : 1.0f) / variance;
      for (int at = start + lane; at < stop; at += WARP) {
        shared.gradient[at] = (shared.gradient[at] - pull * shared.position[at]) / temperature;
      }
    }
    if (lane == 0) shared.priors[warp] = total;
  }
};
