// The discrete adjoint of solve_forward: its accepted steps in reverse, their sizes held constant.
//
// The thread layout is the forward kernel's, with the transposed weights in registers. It writes
// the gradient of the initial state, and each layer's deltas for weight_gradients to finish.
#include "field.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve_backward(
    const float4* packed,
    const float* ys_gradient,  // [interior_count + 1, batch, STATE_WIDTH]
    int batch, float direction, const float* interior, int interior_count, const int* counts,
    const float* meshes, const float* tapes, int tape_steps,
    float* all_deltas,     // [batch, rows_for(tape_steps), OUTPUT_WIDTH]
    float* y0_gradient) {  // [batch, STATE_WIDTH]
  FieldAdjoint<> field;
  field.load(packed);

  for (int sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    const auto output_gradient = [&](int output) {
      const size_t at = (size_t(output) * batch + sample) * STATE_WIDTH + State::row();
      return State::owns_row() ? ys_gradient[at] : 0.0f;
    };
    const float* const tape = tapes + first_row(sample, tape_steps) * TAPE_WIDTH;
    float* const deltas = all_deltas + first_row(sample, tape_steps) * OUTPUT_WIDTH;
    // The calls come one by one, from the last to the first.
    const auto pull_back = [&](int call, float gradient) {
      const float* const next_row = tape + size_t(max(call - 1, 0)) * TAPE_WIDTH;
      return field.pull_back(packed, direction * gradient, next_row,
                             deltas + size_t(call) * OUTPUT_WIDTH);
    };
    const float* const mesh = meshes + size_t(sample) * (tape_steps + 1);
    const int steps = taped_steps(counts, batch, sample, tape_steps);
    int last_interior = interior_count - 1;
    field.begin_at(tape + size_t(steps) * CALLS_PER_STEP * TAPE_WIDTH);

    // Gradients of the state at a step's end, and of the slope there, which the next step reused.
    float after = output_gradient(interior_count);
    float reused_slope = 0.0f;

    for (int step = steps - 1; step >= 0; --step) {
      const float start = mesh[step];
      const float size = mesh[step + 1] - start;
      float before = 0.0f;
      float slopes[STAGES] = {};
      slopes[STAGES - 1] = reused_slope;

      for (; last_interior >= 0; --last_interior) {
        if (step > 0 && interior[last_interior] <= start) break;
        const float gradient = output_gradient(last_interior);
        const float fraction = (interior[last_interior] - start) / size;
        before += gradient;
#pragma unroll
        for (int i = 0; i < STAGES; ++i) slopes[i] += size * dense_weight(i, fraction) * gradient;
      }
#pragma unroll
      for (int i = STAGES - 1; i > 0; --i) {
        float stage = pull_back(CALLS_PER_STEP * step + i, slopes[i]);
        if (i == STAGES - 1) stage += after;  // the last stage's input is the new state
        before += stage;
#pragma unroll
        for (int j = 0; j < i; ++j) slopes[j] = fmaf(COUPLING[i][j], size * stage, slopes[j]);
      }
      after = before;
      reused_slope = slopes[0];
    }

    const float gradient = after + pull_back(0, reused_slope);
    if (State::owns_row()) {
      const size_t at = size_t(sample) * STATE_WIDTH + State::row();
      y0_gradient[at] = steps > 0 ? gradient : not_a_number();
    }
  }
}
