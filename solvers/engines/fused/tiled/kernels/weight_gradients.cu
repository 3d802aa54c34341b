// Each product's weight gradient, deltasᵀ × shifted inputs, over the tape rows that were written.
//
// Block (x, y) computes part x of the gradients, over every gridDim.y-th sample from y. It takes a
// sample's rows as one long line of pixels, and copies a stretch of that at a time to shared memory
// as halves. A warp has 16 inputs, one row of the window, and all of the part's outputs. The caller
// adds up the gridDim.y partial sums, so the result is the same at every run.
#include "tape.cuh"

constexpr int GRADIENT_THREADS = GRADIENT_WARPS * WARP;

struct Recorded {
  const int* counts;
  int count;
  Tape tape;
  int tape_steps;

  __device__ __forceinline__ int rows_of(int sample) const {
    const int steps = taped_steps(counts, count, sample, tape_steps);
    return steps > 0 ? rows_for(steps) : 0;
  }

  // The largest of a note over this block's samples, as every warp works it out for itself.
  __device__ __forceinline__ Scale scale_for(int note) const {
    float largest = 0.0f;
    for (int sample = blockIdx.y; sample < count; sample += gridDim.y) {
      const float* const notes = tape.notes + first_row(sample, tape_steps) * NOTES + note;
      for (int row = lane(), rows = rows_of(sample); row < rows; row += WARP) {
        largest = fmaxf(largest, notes[row * NOTES]);
      }
    }
    for (int apart = WARP / 2; apart > 0; apart /= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, apart));
    }
    return Scale::of(largest);
  }
};

// Some channels of ROWS positions in shared memory, followed by rows of zeros.
template <int ROWS, int CHANNELS>
struct Stretch {
  static constexpr int ZEROS_ROW = round_up(ROWS, NARROW), ROW_WORDS = row_words(CHANNELS);
  static constexpr int PLANE_WORDS = (ZEROS_ROW + NARROW) * ROW_WORDS, QUADS = CHANNELS / 4;

  unsigned* words;
  Scale scale;

  // `read(row, channel)` gives four channels.
  template <typename Read>
  __device__ __forceinline__ void fill(Read read) const {
    constexpr int PASSES = ceil_div((ZEROS_ROW + NARROW) * QUADS, GRADIENT_THREADS), AT_ONCE = 4;
#pragma unroll 1
    for (int first = 0; first < PASSES; first += AT_ONCE) {
      float4 quads[AT_ONCE];
      unrolled<AT_ONCE>([&](int i) {
        const unsigned index = (first + i) * GRADIENT_THREADS + threadIdx.x;
        quads[i] = index < ROWS * QUADS ? read(index / QUADS, index % QUADS * 4) : float4{};
      });
      unrolled<AT_ONCE>([&](int i) {
        const unsigned index = (first + i) * GRADIENT_THREADS + threadIdx.x;
        if (index >= (ZEROS_ROW + NARROW) * QUADS) return;
        unsigned* const word = words + index / QUADS * ROW_WORDS + index % QUADS * 2;
        scale.write({quads[i].x, quads[i].y}, word, PLANE_WORDS);
        scale.write({quads[i].z, quads[i].w}, word + 1, PLANE_WORDS);
      });
    }
  }

  // This lane gives a row of the four matrices.
  __device__ __forceinline__ Square transposed(int row, int channel) const {
    Square square;
    unrolled<PLANES>([&](int plane) {
      load_transposed(square.planes[plane],
                      words + plane * PLANE_WORDS + row * ROW_WORDS + channel / 2);
    });
    return square;
  }
};

template <int L>
struct GradientPart {
  using Taps = Window<L>;
  static constexpr int INPUTS = LAYER<L>.inputs, OUTPUTS = LAYER<L>.outputs, TIMED = LAYER<L>.timed;
  static constexpr int TAPE_AT = LAYER<L>.tape_at, DELTA_AT = LAYER<L>.delta_at;
  static constexpr int NOTES_AT = LAYER<L>.notes_at, WEIGHT_AT = LAYER<L>.gradient.weight_at;
  static constexpr int HIGH = LAYER<L>.gradient.outputs, WIDE = LAYER<L>.gradient.inputs;
  static constexpr int POSITIONS = LAYER<L>.gradient.positions,
                       TIME_CHANNEL = round_up(INPUTS, SIDE);
  static constexpr int PARTS_ACROSS = ceil_div(TIME_CHANNEL / SIDE + TIMED, WIDE);
  using InputStretch = Stretch<POSITIONS + 2 * Taps::REACH, WIDE * SIDE>;
  using DeltaStretch = Stretch<POSITIONS, HIGH * SIDE>;

  int first_input, first_output;
  InputStretch inputs;
  DeltaStretch deltas;
  float sums[Taps::ACROSS][HIGH][8];

  static __device__ __forceinline__ int tap_row() { return threadIdx.x / WARP / WIDE; }
  static __device__ __forceinline__ int own_inputs() { return threadIdx.x / WARP % WIDE * SIDE; }

  static __device__ __forceinline__ void compute(int part, const Recorded& recorded,
                                                 float* totals) {
    GradientPart own = {part % PARTS_ACROSS * WIDE * SIDE,
                        part / PARTS_ACROSS * HIGH * SIDE,
                        {shared_words(), recorded.scale_for(NOTES_AT + LARGEST_INPUT)},
                        {shared_words() + PLANES * InputStretch::PLANE_WORDS,
                         recorded.scale_for(NOTES_AT + LARGEST_DELTA)}};
    bool complete = true;
    for (int sample = blockIdx.y; sample < recorded.count; sample += gridDim.y) {
      const int length = recorded.rows_of(sample) * PIXELS;
      complete &= length > 0;
      for (int first = 0; first < length; first += POSITIONS) {
        __syncthreads();
        own.fill(recorded, sample, first, length);
        __syncthreads();
        if (tap_row() < Taps::DOWN) own.multiply(first, min(POSITIONS, length - first));
      }
    }
    // A gradient that lacks a sample must not pass for the whole.
    if (tap_row() < Taps::DOWN) own.write(totals + WEIGHT_AT, complete ? 0.0f : not_a_number());
  }

  __device__ __forceinline__ void fill(const Recorded& recorded, int sample, int first,
                                       int length) const {
    const Tape& tape = recorded.tape;
    const size_t rows = first_row(recorded.count, recorded.tape_steps);
    const size_t row = first_row(sample, recorded.tape_steps);
    const auto read = [&](const float* region, int channels, int position, int channel) {
      const float* const quad = region + (row * PIXELS + position) * channels + channel;
      const bool inside = unsigned(position) < length && channel < channels;
      return inside ? __ldg(reinterpret_cast<const float4*>(quad)) : float4{};
    };
    inputs.fill([&](int offset, int channel) {
      const int position = first - Taps::REACH + offset;
      if (TIMED && first_input + channel == TIME_CHANNEL && unsigned(position) < length) {
        return float4{tape.notes[(row + position / PIXELS) * NOTES + NOTES_AT + TIME]};
      }
      return read(tape.images + TAPE_AT * rows, tape_channels(INPUTS), position,
                  first_input + channel);
    });
    deltas.fill([&](int offset, int channel) {
      const float* const region = tape.deltas + DELTA_AT * rows;
      return read(region, tape_channels(OUTPUTS), first + offset, first_output + channel);
    });
  }

  __device__ __forceinline__ void multiply(int first, int positions) {
#pragma unroll 1
    for (int done = 0; done < positions; done += SIDE) {
      const int position = done + lane() % SIDE, pixel = unsigned(first + position) % PIXELS;
      Square shifted[Taps::ACROSS];
      unrolled<Taps::ACROSS>([&](int tap) {
        const int row =
            Taps::row_of(tap_row(), tap, pixel, position + Taps::REACH, InputStretch::ZEROS_ROW);
        shifted[tap] = inputs.transposed(row, own_inputs() + lane() / SIDE * NARROW);
      });
      unrolled<HIGH>([&](int m) {
        const int row = done + lane() / SIDE * NARROW + lane() % NARROW;
        const Square delta = deltas.transposed(row, m * SIDE + lane() / NARROW % 2 * NARROW);
        unrolled<2 * Taps::ACROSS>([&](int i) {
          multiply_add(sums[i / 2][m] + i % 2 * 4, delta, shifted[i / 2].planes, i % 2 * 2);
        });
      });
    }
  }

  // As [output, tap, input], so that neighbouring lanes write neighbouring values.
  __device__ __forceinline__ void write(float* totals, float poison) const {
    unrolled<Taps::ACROSS * HIGH * 8>([&](int index) {
      const int i = index % 8, m = index / 8 % HIGH, across = index / 8 / HIGH;
      const int output = first_output + m * SIDE + i / 2 % 2 * NARROW + lane() / 4;
      const int input = first_input + own_inputs() + i / 4 * NARROW + lane() % 4 * 2 + i % 2;
      if (output < OUTPUTS && (input < INPUTS || (TIMED && input == TIME_CHANNEL))) {
        const int tap = output * Taps::TAPS + tap_row() * Taps::ACROSS + across;
        totals[tap * (INPUTS + TIMED) + min(input, INPUTS)] =
            sums[across][m][i] * inputs.scale.down * deltas.scale.down + poison;
      }
    });
  }
};

template <int L = LAYERS - 1>
__device__ __forceinline__ void compute_part(const Recorded& recorded, float* totals) {
  if constexpr (LAYER<L>.kind == PRODUCT) {
    constexpr int FIRST_BLOCK = LAYER<L>.gradient.first_block;
    const int part = int(blockIdx.x) - FIRST_BLOCK;
    if (part >= 0) return GradientPart<L>::compute(part, recorded, totals);
  }
  if constexpr (L > 0) compute_part<L - 1>(recorded, totals);
}

extern "C" __global__ void __launch_bounds__(GRADIENT_THREADS, 1)
    weight_gradients(const int* counts, int count, Tape tape, int tape_steps,
                     float* partial_sums) {  // [gridDim.y, WEIGHT_COUNT]
  compute_part({counts, count, tape, tape_steps}, partial_sums + size_t(blockIdx.y) * WEIGHT_COUNT);
}
