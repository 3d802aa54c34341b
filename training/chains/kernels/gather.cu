// A step's batch, from the copy of the data on the device. Block b takes its example b.
#include "constants.cuh"

using Real = decltype(Input() + float());  // Bytes become floats, and doubles stay doubles.

extern "C" __global__ void __launch_bounds__(THREADS) gather_batch(
    const Input* __restrict__ inputs,      // [examples, INPUT_VALUES]
    const unsigned* __restrict__ labels,   // [examples, LABEL_WORDS]: their bits, of whatever type
    const long long* indices,              // [steps, gridDim.x]
    const long long* row, Real* batch_inputs, unsigned* batch_labels) {
  const size_t place = blockIdx.x, example = indices[*row * gridDim.x + place];
#pragma unroll 4
  for (int i = threadIdx.x; i < INPUT_VALUES; i += THREADS) {
    batch_inputs[place * INPUT_VALUES + i] = inputs[example * INPUT_VALUES + i];
  }
  for (int i = threadIdx.x; i < LABEL_WORDS; i += THREADS) {
    batch_labels[place * LABEL_WORDS + i] = labels[example * LABEL_WORDS + i];
  }
}
