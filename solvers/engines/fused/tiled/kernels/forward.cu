// A whole adaptive solve, as in plain.py.
//
// A block solves one image or SAMPLES vectors at a time, laid out as tile.cuh describes. Each has
// its own steps, and a vector that has arrived takes steps of length zero until its neighbours have
// too.
#include "field.cuh"
#include "slots.cuh"
#include "control.cuh"

struct Solver {
  // The other slots hold a step's slopes, except for its last.
  static constexpr int STATE = STAGES - 1, LAST = STAGES - 1;

  const Request& request;
  Batch batch;
  int tape_steps;
  Call call;
  Slots slots;
  Own<Progress> progress;

  // The slope at that stage of each sample's present step, or of none if it is NOT_KEPT.
  __device__ __forceinline__ State rate(Own<float> elapsed, const State& state, int stage) {
    unrolled<OWN>([&](int own) {
      const int step = progress.of[own].accepted;
      const bool kept = stage != NOT_KEPT && is_active(own) && step < tape_steps;
      const int row = first_row(batch.sample(own), tape_steps) + CALLS_PER_STEP * step + stage;
      call.row.of[own] = kept ? row : NOT_KEPT;
      call.time.of[own] = request.time_at(elapsed.of[own]);
    });
    const State slope = evaluate(state, call.next());
    return State::of([&](int at) { return request.direction * slope[at]; });
  }

  __device__ __forceinline__ bool is_active(int own) const {
    return batch.has(own) && progress.of[own].is_active(request);
  }

  // Takes the first slope and, for adaptive steps, another that gives the first step's size. One
  // loop serves both, as each further copy of the field's code takes a second to compile.
  __device__ __forceinline__ void begin(State input) {
    slots.put(STATE, input);
    unrolled<OWN>([&](int own) { progress.of[own] = {request.fixed_size}; });
    Own<float> trial = {}, speed = {};
#pragma unroll 1
    for (int calls = 0; calls < (request.fixed_size > 0.0f ? 1 : 2); ++calls) {
      const State slope = rate(trial, input, calls == 0 ? 0 : NOT_KEPT), state = slots.get(STATE);
      const auto size_of = [&](const State& tile) {
        return rms([&](int at) { return __fdividef(tile[at], request.tolerance(state[at])); });
      };
      if (calls == 0) {
        slots.put(0, slope);
        speed = size_of(slope);
        const Own<float> magnitude = size_of(state);
        unrolled<OWN>(
            [&](int own) { trial.of[own] = request.trial_size(magnitude.of[own], speed.of[own]); });
        input = State::of([&](int at) { return state[at] + trial.of[State::own(at)] * slope[at]; });
      } else {
        const State first = slots.get(0);
        const Own<float> change = size_of(State::of([&](int at) { return slope[at] - first[at]; }));
        unrolled<OWN>([&](int own) {
          progress.of[own] = {request.first_size(trial.of[own], speed.of[own], change.of[own])};
        });
      }
    }
  }

  __device__ __forceinline__ State stage_input(int stage, Own<float> sizes) const {
    const State mix = slots.mix(0, stage, [&](int slope) { return COUPLING[stage][slope]; });
    const State state = slots.get(STATE);
    return State::of([&](int at) { return fmaf(sizes.of[State::own(at)], mix[at], state[at]); });
  }

  __device__ __forceinline__ void try_step(float* meshes) {
    Own<float> stops, sizes, times;
    unrolled<OWN>([&](int own) {
      const Progress& sample = progress.of[own];
      stops.of[own] = is_active(own) ? sample.next_stop(request) : sample.elapsed;
      sizes.of[own] = stops.of[own] - sample.elapsed;
    });
    State slope;
#pragma unroll 1
    for (int stage = 1;; ++stage) {
      unrolled<OWN>(
          [&](int own) { times.of[own] = progress.of[own].stage_time(stage, stops.of[own]); });
      slope = rate(times, stage_input(stage, sizes), stage);
      if (stage == LAST) break;
      slots.put(stage, slope);
    }

    // Four values at a time, as whole tiles of all these would not fit in the registers.
    State after, scaled;
    unrolled<Slots::QUADS>([&](int quad) {
      float before[4] = {}, mix[4] = {}, error[4] = {};
      slots.add(before, quad, STATE, STATE + 1, [](int) { return 1.0f; });
      slots.add(mix, quad, 0, LAST, [](int stage) { return COUPLING[LAST][stage]; });
      slots.add(error, quad, 0, LAST, [](int stage) { return ERROR_WEIGHTS[stage]; });
      unrolled<4>([&](int i) {
        const int at = 4 * quad + i;
        const float size = sizes.of[State::own(at)];
        error[i] = size * fmaf(ERROR_WEIGHTS[LAST], slope[at], error[i]);
        after.values[at] = fmaf(size, mix[i], before[i]);
        scaled.values[at] = request.scaled(error[i], before[i], after[at]);
      });
    });
    const Own<float> errors = rms([&](int at) { return scaled[at]; });
    Own<bool> accept;
    unrolled<OWN>([&](int own) {
      Progress& sample = progress.of[own];
      accept.of[own] = is_active(own) && sample.judge(request, stops.of[own], errors.of[own]);
      if (TAPED && accept.of[own] && sample.accepted <= tape_steps && leads_sample()) {
        meshes[size_t(batch.sample(own)) * (tape_steps + 1) + sample.accepted] = sample.elapsed;
      }
    });
    replace(STATE, after, accept);
    replace(0, slope, accept);
  }

  __device__ __forceinline__ void replace(int slot, const State& tile, Own<bool> where) {
    const State old = slots.get(slot);
    slots.put(slot,
              State::of([&](int at) { return where.of[State::own(at)] ? tile[at] : old[at]; }));
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    solve_forward(const float4* packed, Request request,
                  const float* y0,  // [count, channel, pixel]
                  int count,
                  float* y1,       // likewise
                  int* counts,     // [4, count]
                  float* reached,  // [count]
                  float* meshes,   // [count, tape_steps + 1]
                  Tape tape, int tape_steps, float4* scratch) {
  clear_operand();
  for (int first = blockIdx.x * SAMPLES; first < count; first += gridDim.x * SAMPLES) {
    const Batch batch = {first, count};
    Solver solver = {
        request, batch, tape_steps, {packed, tape, first_row(count, tape_steps)}, {scratch}};
    solver.begin(batch.read(y0));
    while (any_sample([&](int own) { return solver.is_active(own); })) solver.try_step(meshes);

    Own<bool> usable;
    unrolled<OWN>([&](int own) {
      const Progress& progress = solver.progress.of[own];
      usable.of[own] = progress.is_usable(tape_steps);
      if (batch.has(own) && leads_sample()) {
        meshes[size_t(batch.sample(own)) * (tape_steps + 1)] = 0.0f;
        progress.report(request, batch.sample(own), count, counts, reached);
      }
    });
    batch.write(solver.slots.get(Solver::STATE), usable, y1);
  }
}
