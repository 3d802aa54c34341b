// A whole adaptive solve, as in plain.py.
//
// A block of THREADS threads solves one sample at a time, taking every gridDim.x-th. Each thread
// keeps its share of the weights in registers throughout; the owner of a component of the state
// also keeps that component and its slopes there. Activations pass through shared memory.
#include "field.cuh"
#include "control.cuh"

// The root mean square of a vector shaped like the state.
__device__ __forceinline__ float rms(float component) {
  __shared__ float warp_sums[THREADS / WARP];
  float sum = sum_over_lanes(State::owns_row() ? component * component : 0.0f);
  __syncthreads();
  if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = sum;
  __syncthreads();
  sum = 0.0f;
#pragma unroll
  for (int warp = 0; warp < THREADS / WARP; ++warp) sum += warp_sums[warp];
  return sqrtf(sum / STATE_WIDTH);
}

template <typename Rate>
__device__ __forceinline__ float first_size(const Request& request, Rate rate, float state,
                                            float slope) {
  if (request.fixed_size > 0.0f) return request.fixed_size;
  const float scale = request.tolerance(state), speed = rms(slope / scale);
  const float trial = request.trial_size(rms(state / scale), speed);
  const float trial_slope = rate(trial, state + trial * slope, {});
  return request.first_size(trial, speed, rms((trial_slope - slope) / scale));
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) solve_forward(
    Parameters parameters, const float4* packed, Request request,
    const float* y0,  // [batch, STATE_WIDTH]
    int batch,
    const float* interior,  // the time elapsed at each output between the first and the last
    int interior_count,
    float* ys,       // [interior_count + 1, batch, STATE_WIDTH], which leaves out the start
    int* counts,     // [4, batch]
    float* reached,  // [batch]
    float* meshes,   // [batch, tape_steps + 1]
    float* tapes,    // [batch, rows_for(tape_steps), TAPE_WIDTH]
    int tape_steps) {
  Field<> field;
  field.load(parameters, packed);
  const auto rate = [&](float elapsed, float state, Row row) {
    return request.direction * field.evaluate(packed, request.time_at(elapsed), state, row);
  };

  for (int sample = blockIdx.x; sample < batch; sample += gridDim.x) {
    const auto write_output = [&](int output, float value) {
      const size_t at = (size_t(output) * batch + sample) * STATE_WIDTH + State::row();
      if (State::owns_row()) ys[at] = value;
    };
    float* const tape = tapes + first_row(sample, tape_steps) * TAPE_WIDTH;
    float* const mesh = meshes + size_t(sample) * (tape_steps + 1);
    int next_interior = 0;
    float state = State::owns_row() ? y0[size_t(sample) * STATE_WIDTH + State::row()] : 0.0f;
    float slopes[STAGES];

    if (threadIdx.x == 0) mesh[0] = 0.0f;
    slopes[0] = rate(0.0f, state, {tape, TAPED});
    Progress progress = {first_size(request, rate, state, slopes[0])};

    while (progress.is_active(request)) {
      const float start = progress.elapsed, stop = progress.next_stop(request), size = stop - start;
      const bool taped = TAPED && progress.accepted < tape_steps;
      float* const rows = tape + size_t(progress.accepted) * CALLS_PER_STEP * TAPE_WIDTH;

      float after;
#pragma unroll
      for (int i = 1; i < STAGES; ++i) {
        float mix = 0.0f;
#pragma unroll
        for (int j = 0; j < i; ++j) mix = fmaf(COUPLING[i][j], slopes[j], mix);
        after = fmaf(size, mix, state);
        slopes[i] = rate(progress.stage_time(i, stop), after, {rows + i * TAPE_WIDTH, taped});
      }
      float mix = 0.0f;
#pragma unroll
      for (int i = 0; i < STAGES; ++i) mix = fmaf(ERROR_WEIGHTS[i], slopes[i], mix);
      if (!progress.judge(request, stop, rms(request.scaled(size * mix, state, after)))) continue;

      for (; next_interior < interior_count && interior[next_interior] <= stop; ++next_interior) {
        const float fraction = (interior[next_interior] - start) / size;
        mix = 0.0f;
#pragma unroll
        for (int i = 0; i < STAGES; ++i) mix = fmaf(dense_weight(i, fraction), slopes[i], mix);
        write_output(next_interior, fmaf(size, mix, state));
      }
      if (taped && threadIdx.x == 0) mesh[progress.accepted] = stop;
      state = after;
      slopes[0] = slopes[STAGES - 1];
    }

    while (next_interior < interior_count) write_output(next_interior++, not_a_number());
    write_output(interior_count, progress.is_usable(tape_steps) ? state : not_a_number());
    if (threadIdx.x == 0) progress.report(request, sample, batch, counts, reached);
  }
}
