// The whole adaptive Tsit5 solve, as in plain.py.
//
// A block of THREADS threads solves one sample at a time, taking every gridDim.x-th. Each thread
// keeps its share of the weights in registers throughout; the owner of a component of the state
// also keeps that component and its seven slopes there. Activations pass through shared memory.
//
// A sample that outgrows the tape still runs to its end, so that its count of accepted steps says
// how long the tape must be. Its final state is NaN, as is that of a sample that failed.
#include "control.cuh"
#include "field.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve_forward(
    Parameters parameters, const float4* packed,
    const float* y0,  // [batch, STATE_WIDTH]
    int batch, float start, float end, float length, float direction,
    const float* interior,  // the time elapsed at each output between the first and the last
    int interior_count, float rtol, float atol, int max_steps, float fixed_size,
    float* ys,       // [interior_count + 1, batch, STATE_WIDTH], which leaves out the start
    int* counts,     // [4, batch]
    float* reached,  // [batch]
    float* meshes,   // [batch, tape_steps + 1]
    float* tapes,    // [batch, rows_for(tape_steps), TAPE_WIDTH]
    int tape_steps) {
  Field<> field;
  field.load(parameters, packed);
  const auto rate = [&](float elapsed, float state, Row row) {
    const float time = start + direction * elapsed;
    const float clamped = fminf(fmaxf(time, fminf(start, end)), fmaxf(start, end));
    return direction * field.evaluate(packed, clamped, state, row);
  };

  for (int sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    const auto write_output = [&](int output, float value) {
      const size_t at = (size_t(output) * batch + sample) * STATE_WIDTH + State::row();
      if (State::owns_row()) ys[at] = value;
    };
    float* const tape = tapes + first_row(sample, tape_steps) * TAPE_WIDTH;
    float* const mesh = meshes + size_t(sample) * (tape_steps + 1);
    Controller controller = {length, rtol, atol, fixed_size};
    int accepted = 0, attempts = 0, next_interior = 0, status = SOLVED;
    float elapsed = 0.0f;
    float state = State::owns_row() ? y0[size_t(sample) * STATE_WIDTH + State::row()] : 0.0f;
    float slopes[STAGES];

    if (threadIdx.x == 0) mesh[0] = 0.0f;
    slopes[0] = rate(0.0f, state, {tape, TAPED});
    float next_size = controller.first_size(rate, state, slopes[0]);

    while (elapsed < length && status == SOLVED) {
      const float stop = elapsed + STRETCH * next_size < length ? elapsed + next_size : length;
      const float size = stop - elapsed;
      const bool taped = TAPED && accepted < tape_steps;
      float* const rows = tape + size_t(accepted) * CALLS_PER_STEP * TAPE_WIDTH;

      float after;
#pragma unroll
      for (int i = 1; i < STAGES; ++i) {
        float mix = 0.0f;
#pragma unroll
        for (int j = 0; j < i; ++j) mix = fmaf(COUPLING[i][j], slopes[j], mix);
        after = fmaf(size, mix, state);
        const float time = NODES[i] == 1.0f ? stop : elapsed + NODES[i] * size;
        slopes[i] = rate(time, after, {rows + i * TAPE_WIDTH, taped});
      }
      float mix = 0.0f;
#pragma unroll
      for (int i = 0; i < STAGES; ++i) mix = fmaf(ERROR_WEIGHTS[i], slopes[i], mix);
      const float error = controller.error_norm(size * mix, state, after);

      if (controller.judge(elapsed, stop, error, ++attempts, next_size)) {
        for (; next_interior < interior_count && interior[next_interior] <= stop; ++next_interior) {
          const float fraction = (interior[next_interior] - elapsed) / size;
          mix = 0.0f;
#pragma unroll
          for (int i = 0; i < STAGES; ++i) mix = fmaf(dense_weight(i, fraction), slopes[i], mix);
          write_output(next_interior, fmaf(size, mix, state));
        }
        ++accepted;
        if (taped && threadIdx.x == 0) mesh[accepted] = stop;
        elapsed = stop;
        state = after;
        slopes[0] = slopes[STAGES - 1];
      }
      if (elapsed < length && next_size < controller.min_step(elapsed)) {
        status = isnan(error) ? NON_FINITE : STEP_UNDERFLOW;
      } else if (elapsed < length && attempts == max_steps) {
        status = STEP_LIMIT;
      }
    }

    const bool usable = status == SOLVED && (!TAPED || accepted <= tape_steps);
    while (next_interior < interior_count) write_output(next_interior++, not_a_number());
    write_output(interior_count, usable ? state : not_a_number());
    if (threadIdx.x == 0) {
      counts[CALLS * batch + sample] = (fixed_size > 0.0f ? 1 : 2) + CALLS_PER_STEP * attempts;
      counts[ACCEPTED * batch + sample] = accepted;
      counts[REJECTED * batch + sample] = attempts - accepted;
      counts[STATUS * batch + sample] = status;
      reached[sample] = elapsed;
    }
  }
}
