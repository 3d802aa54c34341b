// The discrete adjoint of solve_forward: its accepted steps in reverse, their sizes held constant.
//
// The thread layout is the forward kernel's. It writes the gradient of the initial state, those of
// biases and gains, and the deltas for weight_gradients to finish. A vector with fewer steps than
// its neighbours waits for them with steps of length zero, which pass its gradient on unchanged.
#include "field.cuh"
#include "slots.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve_backward(
    const float4* packed,
    const float* y1_gradient,  // [count, channel, pixel]
    int count, float direction, const int* counts, const float* meshes, Tape tape, int tape_steps,
    float* y0_gradient,  // likewise
    float* sums,         // [ceil_div(count, SAMPLES), SUMS_ROWS, SUMS_WIDTH], which starts as zeros
    float4* scratch) {
  // Slot 0 has the gradient of the state at the step's end, and slot i that of stage i's input.
  constexpr int AFTER = 0;
  Slots slots = {scratch};
  clear_operand();

  for (int first = blockIdx.x * SAMPLES; first < count; first += gridDim.x * SAMPLES) {
    const Batch batch = {first, count};
    Call call = {packed, tape, first_row(count, tape_steps)};
    call.sums = sums + size_t(first / SAMPLES) * SUMS_ROWS * SUMS_WIDTH;
    Own<int> steps;
    Own<bool> usable;
    unrolled<OWN>([&](int own) {
      steps.of[own] =
          batch.has(own) ? taped_steps(counts, count, batch.sample(own), tape_steps) : 0;
      usable.of[own] = steps.of[own] > 0;
    });
    int most_steps = 0;
    while (any_sample([&](int own) { return steps.of[own] > most_steps; })) ++most_steps;

    slots.put(AFTER, batch.read(y1_gradient));
    State slope = {};  // the gradient of the next call's result
    Own<float> sizes = {};
#pragma unroll 1
    for (int row = CALLS_PER_STEP * most_steps;; --row) {
      // The first slope is in row 0, as the last stage of a step before the first.
      const int step = (row + CALLS_PER_STEP - 1) / CALLS_PER_STEP - 1;
      const int stage = row - CALLS_PER_STEP * step;
      unrolled<OWN>([&](int own) {
        const bool taken = usable.of[own] && step < steps.of[own];
        call.row.of[own] = taken ? int(first_row(batch.sample(own), tape_steps)) + row : NOT_KEPT;
        const float* const mesh = meshes + size_t(batch.sample(own)) * (tape_steps + 1) + step;
        sizes.of[own] = taken && row > 0 ? mesh[1] - mesh[0] : 0.0f;
      });
      State input =
          pull_back(State::of([&](int at) { return direction * slope[at]; }), call.next());
      if (stage == STAGES - 1) {  // whose input is the new state
        const State after = slots.get(AFTER);
        input = State::of([&](int at) { return input[at] + after[at]; });
      }
      if (row == 0) {
        batch.write(input, usable, y0_gradient);
        break;
      }
      slots.put(stage, input);
      if (stage == 1) slots.put(AFTER, slots.mix(1, STAGES, [](int) { return 1.0f; }));
      const State mix =
          slots.mix(stage, STAGES, [&](int later) { return COUPLING[later][stage - 1]; });
      slope = State::of([&](int at) { return sizes.of[State::own(at)] * mix[at]; });
    }
  }
}
