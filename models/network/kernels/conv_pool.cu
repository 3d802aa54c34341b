// A convolution, its bias and activation, and a 2 × 2 max pool, for images small enough to fit in
// shared memory.
//
// A block takes one example at a time. Going forward, and for the gradient of the input, a thread
// works out one pooling window of four channels in registers. Only the largest value of a window
// has a gradient, so that of the weights visits a quarter of the pixels.
#include "constants.cuh"
#include "activation.cuh"
#include "warp.cuh"

constexpr int TAPS = SIDE * SIDE;
constexpr int WEIGHTS = OUTPUTS * INPUTS * TAPS;
constexpr int WINDOWS_ACROSS = (WIDTH + 2 * PADDING - SIDE + 1) / 2;
constexpr int WINDOWS = (HEIGHT + 2 * PADDING - SIDE + 1) / 2 * WINDOWS_ACROSS;

// A window's outcome, as the backward pass needs it.
struct __align__(8) Winner {
  float derivative;  // of the activation
  int corner;        // 0 to 3, row by row
};

template <typename Storage>
__device__ __forceinline__ Storage& shared_as() {
  static_assert(sizeof(Storage) <= SHARED_BYTES, "gpu_conv_pool.py must reserve more");
  extern __shared__ float4 memory[];
  return *reinterpret_cast<Storage*>(memory);
}

// Shares COUNT small jobs among the block's threads, with many loads in flight at once.
template <int COUNT, typename Job>
__device__ __forceinline__ void share(Job job) {
#pragma unroll 8
  for (int first = 0; first < COUNT; first += THREADS) {
    if (first + threadIdx.x < COUNT) job(first + threadIdx.x);
  }
}

// One example's channels, within a margin of zeros. Odd strides spread them over the banks.
template <int CHANNELS, int ROWS, int COLUMNS>
struct Planes {
  static constexpr int PITCH = COLUMNS;
  static constexpr int STRIDE = ROWS * COLUMNS | 1;
  float values[CHANNELS * STRIDE];

  __device__ __forceinline__ void clear() {
    share<CHANNELS * STRIDE>([&](int i) { values[i] = 0.0f; });
  }
  __device__ __forceinline__ float* at(int channel, int row, int column) {
    return values + channel * STRIDE + row * PITCH + column;
  }
};

struct Image : Planes<INPUTS, HEIGHT + 2 * PADDING, WIDTH + 2 * PADDING> {
  __device__ __forceinline__ void load(const float* __restrict__ images, int example) {
    constexpr int PIXELS = HEIGHT * WIDTH;
    share<INPUTS * PIXELS>([&](int i) {
      const float value = images[size_t(example) * INPUTS * PIXELS + i];
      *at(i / PIXELS, PADDING + i % PIXELS / WIDTH, PADDING + i % WIDTH) = value;
    });
  }
};

// Filters from FROM channels to TO, with four of the latter side by side.
template <int FROM, int TO>
struct Filters {
  static constexpr int QUADS = (TO + 3) / 4;
  float4 taps[QUADS][FROM * TAPS | 1];

  // `weight(to, from, tap)` reads one.
  template <typename Weight>
  __device__ __forceinline__ void load(Weight weight) {
    share<QUADS * FROM * TAPS>([&](int i) {
      const int quad = i / (FROM * TAPS), tap = i % (FROM * TAPS);
      const auto of = [&](int to) { return to < TO ? weight(to, tap / TAPS, tap % TAPS) : 0.0f; };
      taps[quad][tap] = {of(4 * quad), of(4 * quad + 1), of(4 * quad + 2), of(4 * quad + 3)};
    });
  }

  // Gives `finish` each channel's 2 × 2 results in each of COUNT windows, ACROSS to a row.
  template <int COUNT, int ACROSS, typename Source, typename Finish>
  __device__ __forceinline__ void slide_over(Source& source, Finish finish) const {
    for (int job = threadIdx.x; job < COUNT * QUADS; job += THREADS) {
      const int quad = job % QUADS, window = job / QUADS;
      const float* plane = source.at(0, window / ACROSS * 2, window % ACROSS * 2);
      float sums[4][4] = {};
#pragma unroll 1
      for (int from = 0; from < FROM; ++from, plane += Source::STRIDE) {
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
          const float4 weights = taps[quad][from * TAPS + tap];
#pragma unroll
          for (int corner = 0; corner < 4; ++corner) {
            const int row = tap / SIDE + corner / 2, column = tap % SIDE + corner % 2;
            const float x = plane[row * Source::PITCH + column];
            sums[0][corner] = fmaf(weights.x, x, sums[0][corner]);
            sums[1][corner] = fmaf(weights.y, x, sums[1][corner]);
            sums[2][corner] = fmaf(weights.z, x, sums[2][corner]);
            sums[3][corner] = fmaf(weights.w, x, sums[3][corner]);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (4 * quad + i < TO) finish(4 * quad + i, window, sums[i]);
      }
    }
  }
};

struct Forward {
  Filters<INPUTS, OUTPUTS> filters;
  Image image;
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) conv_pool_forward(
    const float* __restrict__ images,  // [batch, INPUTS, HEIGHT, WIDTH]
    const float* __restrict__ weight,  // [OUTPUTS, INPUTS, SIDE, SIDE]
    const float* __restrict__ bias, int batch,
    float* pooled,      // [batch, OUTPUTS, WINDOWS]
    Winner* winners) {  // likewise, or null
  Forward& shared = shared_as<Forward>();
  shared.image.clear();
  shared.filters.load([&](int to, int from, int tap) {
    return weight[(to * INPUTS + from) * TAPS + tap];
  });
  for (int example = blockIdx.x; example < batch; example += gridDim.x) {
    __syncthreads();
    shared.image.load(images, example);
    __syncthreads();
    const auto pool = [&](int channel, int window, const float (&sums)[4]) {
      Activated best;
      int best_corner;
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const Activated next = activate<ACTIVATION>(sums[corner] + bias[channel]);
        if (corner == 0 || next.value > best.value || isnan(next.value)) {
          best = next;
          best_corner = corner;
        }
      }
      const size_t at = (size_t(example) * OUTPUTS + channel) * WINDOWS + window;
      pooled[at] = best.value;
      if (winners) winners[at] = {best.derivative, best_corner};
    };
    shared.filters.slide_over<WINDOWS, WINDOWS_ACROSS>(shared.image, pool);
  }
}

// The gradient before the activation, which lies at one pixel of a window.
struct Delta {
  float value;
  int row, column;
};

struct Upstream {
  const float* __restrict__ gradient;
  const Winner* __restrict__ winners;

  __device__ __forceinline__ Delta delta(int example, int i) const {
    const size_t at = size_t(example) * OUTPUTS * WINDOWS + i;
    const Winner winner = winners[at];
    return {gradient[at] * winner.derivative, i % WINDOWS / WINDOWS_ACROSS * 2 + winner.corner / 2,
            i % WINDOWS_ACROSS * 2 + winner.corner % 2};
  }
};

struct WeightPass {
  struct __align__(8) {
    float value;
    int pixel;
  } deltas[OUTPUTS * WINDOWS];
  Image image;
  float sums[WEIGHTS + OUTPUTS];
};

// WINDOW_LANES threads take the filter between two channels, and share its windows.
__device__ __forceinline__ void weight_gradient(Upstream upstream, const float* images, int batch,
                                                float* partial_sums) {
  WeightPass& shared = shared_as<WeightPass>();
  shared.image.clear();
  share<WEIGHTS + OUTPUTS>([&](int i) { shared.sums[i] = 0.0f; });
  for (int example = blockIdx.x; example < batch; example += gridDim.x) {
    __syncthreads();
    shared.image.load(images, example);
    share<OUTPUTS * WINDOWS>([&](int i) {
      const Delta delta = upstream.delta(example, i);
      shared.deltas[i] = {delta.value, delta.row * Image::PITCH + delta.column};
    });
    __syncthreads();
    for (int first = 0; first < OUTPUTS * INPUTS; first += THREADS / WINDOW_LANES) {
      const int filter = first + threadIdx.x / WINDOW_LANES, lane = threadIdx.x % WINDOW_LANES;
      const int output = filter / INPUTS, input = filter % INPUTS;
      const int windows = output < OUTPUTS ? WINDOWS : 0;
      float taps[TAPS] = {}, bias = 0.0f;
      for (int window = lane; window < windows; window += WINDOW_LANES) {
        const auto delta = shared.deltas[output * WINDOWS + window];
        if (delta.value == 0.0f) continue;  // as half of a ReLU's are
        const float* const patch = shared.image.at(input, 0, delta.pixel);
        bias += delta.value;
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
          taps[tap] = fmaf(delta.value, patch[tap / SIDE * Image::PITCH + tap % SIDE], taps[tap]);
        }
      }
      const auto add = [&](int at, float part, bool wanted) {
        const float sum = sum_over_lanes<WINDOW_LANES>(part);
        if (wanted && windows && lane == 0) shared.sums[at] += sum;
      };
#pragma unroll
      for (int tap = 0; tap < TAPS; ++tap) add(filter * TAPS + tap, taps[tap], true);
      add(WEIGHTS + output, bias, input == 0);
    }
  }
  __syncthreads();
  float* const row = partial_sums + size_t(blockIdx.x) * (WEIGHTS + OUTPUTS);
  share<WEIGHTS + OUTPUTS>([&](int i) { row[i] = shared.sums[i]; });
}

constexpr int BLOCKS_DOWN = (HEIGHT + 1) / 2, BLOCKS_ACROSS = (WIDTH + 1) / 2;

struct InputPass {
  Filters<OUTPUTS, INPUTS> filters;
  Planes<OUTPUTS, 2 * BLOCKS_DOWN + SIDE - 1, 2 * BLOCKS_ACROSS + SIDE - 1> deltas;
};

// The same convolution, over the deltas, with every filter turned by half a circle.
__device__ __forceinline__ void input_gradient(Upstream upstream, const float* __restrict__ weight,
                                               int batch, float* images_gradient) {
  constexpr int MARGIN = SIDE - 1 - PADDING;
  InputPass& shared = shared_as<InputPass>();
  shared.filters.load([&](int to, int from, int tap) {
    return weight[(from * INPUTS + to) * TAPS + TAPS - 1 - tap];
  });
  for (int example = blockIdx.x; example < batch; example += gridDim.x) {
    shared.deltas.clear();
    __syncthreads();
    share<OUTPUTS * WINDOWS>([&](int i) {
      const Delta delta = upstream.delta(example, i);
      *shared.deltas.at(i / WINDOWS, MARGIN + delta.row, MARGIN + delta.column) = delta.value;
    });
    __syncthreads();
    const auto write = [&](int channel, int block, const float (&sums)[4]) {
      float* const plane = images_gradient + (size_t(example) * INPUTS + channel) * HEIGHT * WIDTH;
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int row = block / BLOCKS_ACROSS * 2 + corner / 2;
        const int column = block % BLOCKS_ACROSS * 2 + corner % 2;
        if (row < HEIGHT && column < WIDTH) plane[row * WIDTH + column] = sums[corner];
      }
    };
    shared.filters.slide_over<BLOCKS_DOWN * BLOCKS_ACROSS, BLOCKS_ACROSS>(shared.deltas, write);
    __syncthreads();
  }
}

// The two gradients run side by side: one is bound by shared memory, the other by arithmetic. The
// caller adds up the partial sums, so there are no atomics, and every run gives the same result.
extern "C" __global__ void __launch_bounds__(THREADS, 2) conv_pool_backward(
    const float* images, const float* weight, const Winner* winners, const float* pooled_gradient,
    int batch,
    float* partial_sums,       // [gridDim.x, WEIGHTS + OUTPUTS]
    float* images_gradient) {  // written if gridDim.y is 2
  const Upstream upstream = {pooled_gradient, winners};
  if (blockIdx.y == 0) {
    weight_gradient(upstream, images, batch, partial_sums);
  } else {
    input_gradient(upstream, weight, batch, images_gradient);
  }
}
