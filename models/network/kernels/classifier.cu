// A last dense layer with the softmax's loss behind it, forward and backward.
//
// A block has one warp for each class, whose lanes take every 32nd feature.
#include "constants.cuh"
#include "warp.cuh"

constexpr int THREADS = CLASSES * WARP;

// Block b takes example b.
extern "C" __global__ void __launch_bounds__(THREADS) classifier_forward(
    const float* features,  // [batch, FEATURES]
    const float* weight,    // [CLASSES, FEATURES]
    const float* bias, const long long* labels,
    float* losses,    // [batch]
    float* deltas) {  // [batch, CLASSES]: the gradient of each loss by its logits
  __shared__ float logits[CLASSES];
  const int lane = threadIdx.x % WARP, unit = threadIdx.x / WARP;
  const size_t example = blockIdx.x;
  const int label = labels[example];

  float sum = lane == 0 ? bias[unit] : 0.0f;
#pragma unroll 16
  for (int feature = lane; feature < FEATURES; feature += WARP) {
    sum = fmaf(weight[unit * FEATURES + feature], features[example * FEATURES + feature], sum);
  }
  sum = sum_over_lanes(sum);
  if (lane == 0) logits[unit] = sum;
  __syncthreads();
  if (unit > 0) return;

  float largest = logits[0];
  for (int other = 1; other < CLASSES; ++other) largest = fmaxf(largest, logits[other]);
  const float odds = lane < CLASSES ? expf(logits[lane] - largest) : 0.0f;
  const float total = sum_over_lanes(odds);
  if (lane < CLASSES) deltas[example * CLASSES + lane] = odds / total - (lane == label);
  if (lane == label) losses[example] = logf(total) - (logits[lane] - largest);
}

// The first blocks take 32 columns of the weight each, with the bias as one more column. The rest
// take the features of one example each.
extern "C" __global__ void __launch_bounds__(THREADS) classifier_backward(
    const float* features, const float* weight, const float* deltas,
    const float* loss_gradient,  // of the mean loss
    int batch, float* features_gradient, float* weight_gradient, float* bias_gradient) {
  const float scale = *loss_gradient / batch;
  if (blockIdx.x < WEIGHT_BLOCKS) {
    const int unit = threadIdx.x / WARP, feature = blockIdx.x * WARP + threadIdx.x % WARP;
    float sum = 0.0f;
#pragma unroll 32
    for (size_t example = 0; example < batch; ++example) {
      const float input = feature < FEATURES ? features[example * FEATURES + feature] : 1.0f;
      sum = fmaf(deltas[example * CLASSES + unit], input, sum);
    }
    if (feature < FEATURES) weight_gradient[unit * FEATURES + feature] = scale * sum;
    if (feature == FEATURES) bias_gradient[unit] = scale * sum;
    return;
  }
  const size_t example = blockIdx.x - WEIGHT_BLOCKS;
  for (int feature = threadIdx.x; feature < FEATURES; feature += THREADS) {
    float sum = 0.0f;
#pragma unroll
    for (int unit = 0; unit < CLASSES; ++unit) {
      sum = fmaf(deltas[example * CLASSES + unit], weight[unit * FEATURES + feature], sum);
    }
    features_gradient[example * FEATURES + feature] = scale * sum;
  }
}
