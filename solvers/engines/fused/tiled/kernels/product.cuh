// A convolution or a dense layer, and its adjoint, which is a convolution too.
//
// The block writes its input to shared memory as halves, a row for each column of the tile. Every
// warp then multiplies its fragments of the weights by shifted rows of that. A step of the product
// takes 16 channels at one tap. Time, if the layer reads it, starts 16 more channels.
#pragma once
#include "tape.cuh"

constexpr int OPERAND_ROW_WORDS = row_words(OPERAND_CHANNELS);
constexpr int ZEROS_ROW = round_up(COLUMNS, NARROW);
constexpr int OPERAND_PLANE_WORDS = (ZEROS_ROW + (SAMPLES == 1 ? NARROW : 0)) * OPERAND_ROW_WORDS;

// Call it once, before any product.
__device__ __forceinline__ void clear_operand() {
  for (int word = threadIdx.x; word < PLANES * OPERAND_PLANE_WORDS; word += THREADS) {
    shared_words()[word] = 0;
  }
}

template <int L, bool TRANSPOSED>
struct Matrix {
  using From = Outputs<TRANSPOSED ? L : BEFORE<L>>;
  using To = Outputs<TRANSPOSED ? BEFORE<L> : L>;
  static constexpr bool TIMED = LAYER<L>.timed && !TRANSPOSED;  // Time gets no gradient.
  static constexpr int TIME_CHANNEL = round_up(From::CHANNELS, SIDE);
  static constexpr int STEPS_A_TAP = TIME_CHANNEL / SIDE + TIMED;
  static constexpr int STEPS = Window<L>::TAPS * STEPS_A_TAP;
  static constexpr MatrixPlan PLACES = TRANSPOSED ? LAYER<L>.transposed : LAYER<L>.forward;
  static constexpr int FRAGMENTS_AT = PLACES.fragments_at, AFFINE_AT = PLACES.affine_at;
  // A round of steps reads all its weights at once, so as to wait for the cache only once. It is of
  // whole taps if it can be, as the steps of a tap share their addresses.
  static constexpr int ROOM = larger(1, ROUND_QUADS / (To::HIGH * PLANES));
  static constexpr int TAPS_A_ROUND =
      Window<L>::TAPS == 1 ? 0 : largest_divisor(Window<L>::TAPS, ROOM / STEPS_A_TAP);
  static constexpr int ROUNDS = ceil_div(STEPS, TAPS_A_ROUND ? TAPS_A_ROUND * STEPS_A_TAP : ROOM);
  static constexpr int STEPS_A_ROUND = ceil_div(STEPS, ROUNDS);

  struct Weights {
    Square of[STEPS_A_ROUND][To::HIGH];
  };

  // Where the first plane of a fragment starts. A quad for each lane, and the next plane, follow.
  static __device__ __forceinline__ int fragment_at(int fragment_row, int step) {
    return FRAGMENTS_AT + (fragment_row * STEPS + step) * PLANES * WARP;
  }

  // Also gives each sample's `largest` input, in magnitude.
  static __device__ __forceinline__ To multiply(const From& input, const Call& call,
                                                Own<float>& largest) {
    Weights weights = read_weights(call, 0);
    const Own<Scale> scales = share(input, call.time, largest);

    To sums = {};
    const int own_lane = afresh(lane());
    if (To::first_channel() < To::CHANNELS && To::first_column() < COLUMNS) {
#pragma unroll 1
      for (int round = 0;; ++round) {
        unrolled<STEPS_A_ROUND>([&](int later) {
          const unsigned step = round * STEPS_A_ROUND + later, rest = TAPS_A_ROUND ? later : step;
          if (STEPS % STEPS_A_ROUND == 0 || step < STEPS) {
            const int tap = round * TAPS_A_ROUND + rest / STEPS_A_TAP;
            take_step(sums, weights.of[later], tap, rest % STEPS_A_TAP * SIDE, own_lane);
          }
        });
        if (round == ROUNDS - 1) break;
        weights = read_weights(call, round + 1);
      }
    }
    return To::of([&](int at) {
      const float2 affine = call.affine<To>(AFFINE_AT, To::slot(at));
      return fmaf(sums[at] * affine.x, scales.of[To::own(at)].down, affine.y);
    });
  }

  static __device__ __forceinline__ Own<Scale> share(const From& input, Own<float> time,
                                                     Own<float>& largest) {
    unrolled<OWN>([&](int own) { largest.of[own] = TIMED ? fabsf(time.of[own]) : 0.0f; });
    unrolled<From::VALUES>([&](int at) {
      largest.of[From::own(at)] = fmaxf(largest.of[From::own(at)], fabsf(input[at]));
    });
    // Its barrier also shows that the product before this one has been read.
    largest = over_block(largest, [](float one, float other) { return fmaxf(one, other); });
    Own<Scale> scales;
    unrolled<OWN>([&](int own) { scales.of[own] = Scale::of(largest.of[own]); });

    unsigned* const first =
        shared_words() + From::column(0) * OPERAND_ROW_WORDS + From::channel(0) / 2;
    From::each_pair([&](int at) {
      const int own = From::own(at), slot = From::slot(at);
      unsigned* const row = first + From::columns_on(at) * OPERAND_ROW_WORDS;
      if (!From::has_column(at)) return;
      if (From::template has_channel<TIME_CHANNEL>(slot)) {
        scales.of[own].write(input.pair(at), row + From::channels_on(slot) / 2,
                             OPERAND_PLANE_WORDS);
      }
      if (TIMED && slot == 0 && From::first_channel() == 0) {
        const float2 pair = {From::channel(0) == 0 ? time.of[own] : 0.0f, 0.0f};
        scales.of[own].write(pair, row + TIME_CHANNEL / 2, OPERAND_PLANE_WORDS);
      }
    });
    __syncthreads();
    return scales;
  }

  // A warp that has no channels reads those of the first, and ignores them.
  static __device__ __forceinline__ Weights read_weights(const Call& call, int round) {
    const int first_row = To::first_channel() < To::CHANNELS ? To::first_channel() / SIDE : 0;
    const uint4* const quads = reinterpret_cast<const uint4*>(call.packed) +
                               (fragment_at(first_row, round * STEPS_A_ROUND) + lane());
    Weights weights;
    unrolled<STEPS_A_ROUND * To::HIGH * PLANES>([&](int index) {
      const int plane = index % PLANES, m = index / PLANES % To::HIGH,
                step = index / PLANES / To::HIGH;
      const bool exists = STEPS % STEPS_A_ROUND == 0 || round * STEPS_A_ROUND + step < STEPS;
      const uint4 quad =
          exists ? __ldg(quads + ((m * STEPS + step) * PLANES + plane) * WARP) : uint4{};
      unsigned* const registers = weights.of[step][m].planes[plane];
      registers[0] = quad.x, registers[1] = quad.y, registers[2] = quad.z, registers[3] = quad.w;
    });
    return weights;
  }

  static __device__ __forceinline__ void take_step(To& sums, const Square (&weights)[To::HIGH],
                                                   unsigned tap, int channel, unsigned lane) {
    channel += lane / NARROW % 2 * NARROW;
    unrolled<To::WIDE>([&](int n) {
      const int column = min(To::first_column() + n * NARROW, ZEROS_ROW - NARROW) + lane % NARROW;
      const int row = Window<L>::row_of(tap / Window<L>::ACROSS, tap % Window<L>::ACROSS, column,
                                        column, ZEROS_ROW);
      const unsigned* const words = shared_words() + row * OPERAND_ROW_WORDS + channel / 2;
      unsigned inputs[PLANES][2];
      unrolled<PLANES>([&](int i) { load_matrices(inputs[i], words + i * OPERAND_PLANE_WORDS); });
      unrolled<To::HIGH>(
          [&](int m) { multiply_add(sums.values + 4 * (m * To::WIDE + n), weights[m], inputs); });
    });
  }
};

template <int L>
struct Product {
  static constexpr int TAPE_AT = LAYER<L>.tape_at, DELTA_AT = LAYER<L>.delta_at;
  static constexpr int NOTES_AT = LAYER<L>.notes_at, SUMS_AT = LAYER<L>.sums_at;

  static __device__ __forceinline__ Outputs<L> evaluate(const Inputs<L>& input, const Call& call) {
    call.keep(input, call.tape.images, TAPE_AT);
    Own<float> largest;
    const Outputs<L> output = Matrix<L, false>::multiply(input, call, largest);
    call.note(NOTES_AT + TIME, call.time);
    call.note(NOTES_AT + LARGEST_INPUT, largest);
    return output;
  }

  static __device__ __forceinline__ Inputs<L> pull_back(const Outputs<L>& delta, const Call& call) {
    call.keep(delta, call.tape.deltas, DELTA_AT);
    float bias[Outputs<L>::OWN_CHANNELS];
    Outputs<L>::sum_by_channel(bias, [&](int at) { return delta[at]; });
    call.add_to_sums<Outputs<L>>(SUMS_AT, bias);
    Own<float> largest;
    const Inputs<L> gradient = Matrix<L, true>::multiply(delta, call, largest);
    call.note(NOTES_AT + LARGEST_DELTA, largest);
    return gradient;
  }
};
