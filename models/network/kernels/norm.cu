// Group norm and its activation, forward and backward, for images with small groups.
//
// One warp takes one group of one example, which is a contiguous run of values, and its lanes take
// every 32nd of them. Sums go by shuffle, so there is no shared memory and no barrier. The later
// passes over a group find it in the cache.
#include "constants.cuh"
#include "activation.cuh"
#include "warp.cuh"

// The calling warp's group.
struct Group {
  int index;  // among those of the whole batch
  int lane;
  size_t first_value;
  int first_channel;

  __device__ __forceinline__ Group() {
    index = blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    lane = threadIdx.x % WARP;
    first_value = size_t(index) * GROUP_CHANNELS * PIXELS;
    first_channel = index % GROUPS * GROUP_CHANNELS;
  }
};

constexpr int GROUP_VALUES = GROUP_CHANNELS * PIXELS;

extern "C" __global__ void __launch_bounds__(THREADS) norm_forward(
    const float* inputs,  // [batch, GROUPS * GROUP_CHANNELS, PIXELS]
    const float* extra_gain, const float* bias, int batch,
    float* outputs,    // like the inputs
    float* moments) {  // [batch, GROUPS, 2]: the mean, and one over the deviation
  const Group group;
  if (group.index >= batch * GROUPS) return;
  const float* const x = inputs + group.first_value;

  float sum = 0.0f, squares = 0.0f;
  for (int i = group.lane; i < GROUP_VALUES; i += WARP) sum += x[i];
  const float mean = sum_over_lanes(sum) / GROUP_VALUES;
  for (int i = group.lane; i < GROUP_VALUES; i += WARP) squares += (x[i] - mean) * (x[i] - mean);
  const float sharpness = 1.0f / sqrtf(sum_over_lanes(squares) / GROUP_VALUES + EPSILON);

  for (int i = group.lane; i < GROUP_VALUES; i += WARP) {
    const int channel = group.first_channel + i / PIXELS;
    const float z = fmaf((x[i] - mean) * sharpness, 1.0f + extra_gain[channel], bias[channel]);
    outputs[group.first_value + i] = activate<NORM_ACTIVATION>(z).value;
  }
  if (group.lane < 2) moments[2 * group.index + group.lane] = group.lane ? sharpness : mean;
}

extern "C" __global__ void __launch_bounds__(THREADS) norm_backward(
    const float* inputs, const float* extra_gain, const float* bias, const float* moments,
    const float* outputs_gradient, int batch, float* inputs_gradient,
    float* partial_sums) {  // [batch, channels, 2]: each example's part of the gain's and bias's
  const Group group;
  if (group.index >= batch * GROUPS) return;
  const float mean = moments[2 * group.index], sharpness = moments[2 * group.index + 1];
  const float* const x = inputs + group.first_value;
  const auto standardised = [&](int i) { return (x[i] - mean) * sharpness; };
  // The gradient before the activation.
  const auto delta = [&](int i, int channel) {
    const float z = fmaf(standardised(i), 1.0f + extra_gain[channel], bias[channel]);
    return outputs_gradient[group.first_value + i] * activate<NORM_ACTIVATION>(z).derivative;
  };

  // Standardising removes from a gradient its parts along the values and along a constant.
  float along_values = 0.0f, along_constant = 0.0f;
  for (int within = 0; within < GROUP_CHANNELS; ++within) {
    const int channel = group.first_channel + within;
    float gain_sum = 0.0f, bias_sum = 0.0f;
    for (int i = within * PIXELS + group.lane; i < (within + 1) * PIXELS; i += WARP) {
      const float gradient = delta(i, channel);
      gain_sum = fmaf(gradient, standardised(i), gain_sum);
      bias_sum += gradient;
    }
    gain_sum = sum_over_lanes(gain_sum);
    bias_sum = sum_over_lanes(bias_sum);
    const size_t at = 2 * (size_t(group.index) * GROUP_CHANNELS + within) + group.lane;
    if (group.lane < 2) partial_sums[at] = group.lane ? bias_sum : gain_sum;
    along_values += (1.0f + extra_gain[channel]) * gain_sum / GROUP_VALUES;
    along_constant += (1.0f + extra_gain[channel]) * bias_sum / GROUP_VALUES;
  }

  for (int i = group.lane; i < GROUP_VALUES; i += WARP) {
    const int channel = group.first_channel + i / PIXELS;
    const float gradient = (1.0f + extra_gain[channel]) * delta(i, channel);
    inputs_gradient[group.first_value + i] =
        sharpness * (gradient - along_constant - standardised(i) * along_values);
  }
}
