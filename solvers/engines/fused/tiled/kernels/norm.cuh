// Group norm and its activation, on one image.
#pragma once
#include "product.cuh"
#include "activation.cuh"

template <int L>
struct Norm {
  using Image = Outputs<L>;
  using ByChannel = float[Image::OWN_CHANNELS];
  static constexpr int GROUPS = LAYER<L>.groups, GROUP_CHANNELS = Image::CHANNELS / GROUPS;
  static constexpr int ACTIVATION = LAYER<L>.activation, AFFINE_AT = LAYER<L>.forward.affine_at;
  static constexpr int TAPE_AT = LAYER<L>.tape_at, NOTES_AT = LAYER<L>.notes_at;
  static constexpr int SUMS_AT = LAYER<L>.sums_at;

  static __device__ __forceinline__ Image evaluate(const Image& input, const Call& call) {
    ByChannel means[1], inverse_deviations[1];
    Image::sum_by_channel(means[0], [&](int at) { return input[at]; });
    average_groups(means);
    const Image centred = Image::of([&](int at) { return input[at] - means[0][Image::slot(at)]; });
    Image::sum_by_channel(inverse_deviations[0], [&](int at) { return centred[at] * centred[at]; });
    average_groups(inverse_deviations);
    ByChannel& factors = inverse_deviations[0];
    unrolled<Image::OWN_CHANNELS>([&](int slot) {
      factors[slot] = rsqrtf(factors[slot] + NORM_EPSILON);
      const bool leads = Image::column(0) == 0 && Image::channel(slot) % GROUP_CHANNELS == 0;
      if (call.is_kept(0) && leads && Image::has_channel(slot)) {
        call.notes(0)[NOTES_AT + group(slot)] = factors[slot];
      }
    });
    const Image normal = Image::of([&](int at) { return centred[at] * factors[Image::slot(at)]; });
    call.keep(normal, call.tape.images, TAPE_AT);
    return Image::of([&](int at) { return activated(normal, call, at).value; });
  }

  static __device__ __forceinline__ Image pull_back(const Image& gradient, const Call& call) {
    const Image normal = call.recall<Image>(TAPE_AT);
    ByChannel factors, sums[2];
    unrolled<Image::OWN_CHANNELS>([&](int slot) {
      factors[slot] = call.is_kept(0) ? call.notes(0)[NOTES_AT + group(slot)] : 0.0f;
    });
    const Image delta =
        Image::of([&](int at) { return gradient[at] * activated(normal, call, at).derivative; });
    Image::sum_by_channel(sums[0], [&](int at) { return delta[at] * normal[at]; });
    Image::sum_by_channel(sums[1], [&](int at) { return delta[at]; });
    unrolled<2>([&](int i) {
      call.add_to_sums<Image>(SUMS_AT + i * Image::CHANNELS, sums[i]);
      unrolled<Image::OWN_CHANNELS>([&](int slot) { sums[i][slot] *= gain(call, slot); });
    });
    average_groups(sums);
    return Image::of([&](int at) {
      const int slot = Image::slot(at);
      const float shared = fmaf(normal[at], sums[0][slot], sums[1][slot]);
      return factors[slot] * (delta[at] * gain(call, slot) - shared);
    });
  }

  static __device__ __forceinline__ int group(int slot) {
    return min(Image::channel(slot) / GROUP_CHANNELS, GROUPS - 1);
  }

  static __device__ __forceinline__ float gain(const Call& call, int slot) {
    return call.affine<Image>(AFFINE_AT, slot).x;
  }

  static __device__ __forceinline__ Activated activated(const Image& normal, const Call& call,
                                                        int at) {
    const float2 affine = call.affine<Image>(AFFINE_AT, Image::slot(at));
    return activate<ACTIVATION>(fmaf(normal[at], affine.x, affine.y));
  }

  // Turns the sums of each warp's columns into the means of whole groups.
  template <int COUNT>
  static __device__ __forceinline__ void average_groups(ByChannel (&sums)[COUNT]) {
    // A team of lanes adds up each group's parts.
    constexpr int PARTS = GROUP_CHANNELS * Image::ACROSS, TEAM = PARTS > 32  ? WARP
                                                                 : PARTS > 8 ? 8
                                                                             : 1;
    float* const parts = reinterpret_cast<float*>(shared_words()) + PLANES * OPERAND_PLANE_WORDS;
    float* const means = parts + 2 * NORM_PARTS;
    unrolled<COUNT * Image::OWN_CHANNELS>([&](int index) {
      const int i = index % COUNT, slot = index / COUNT;
      if (lane() % 4 == 0 && Image::has_channel(slot)) {
        const int part = Image::channel(slot) * Image::ACROSS + Image::place_across();
        parts[i * GROUPS * PARTS + part] = sums[i][slot];
      }
    });
    __syncthreads();
    unrolled<ceil_div(COUNT * GROUPS * TEAM, THREADS)>([&](int pass) {
      const int team = (pass * THREADS + threadIdx.x) / TEAM;
      float sum = 0.0f;
      unrolled<ceil_div(PARTS, TEAM)>([&](int i) {
        const int part = i * TEAM + threadIdx.x % TEAM;
        if (team < COUNT * GROUPS && part < PARTS) sum += parts[team * PARTS + part];
      });
      sum = sum_over_lanes<TEAM>(sum) * (1.0f / (GROUP_CHANNELS * PIXELS));
      if (team < COUNT * GROUPS && threadIdx.x % TEAM == 0) means[team] = sum;
    });
    __syncthreads();
    unrolled<COUNT * Image::OWN_CHANNELS>([&](int index) {
      const int i = index % COUNT, slot = index / COUNT;
      sums[i][slot] = means[i * GROUPS + group(slot)];
    });
  }
};
