// The layout of one dense field. plan.py works it out and supplies it as constants.cuh.
#pragma once

// A matrix-vector product spread over a block. `lanes` neighbouring threads share each row, and
// each of them multiplies `quads` groups of four columns.
struct MatrixPlan {
  int rows;
  int columns;
  int lanes;
  int quads;
  int resident_quads;  // held in registers; the rest are read through the cache at each product
  int packed_at;       // in float4s, into the packed weights
};

struct LayerPlan {
  int inputs;  // time included
  int outputs;
  int activation;
  int weight_at;  // into the flat parameters: the [outputs, inputs] weight, then the bias
  int input_at;   // into a row of all layers' inputs
  int output_at;  // into a row of all layers' outputs
  int tile_at;    // the layer's first tile of the weight gradient
  MatrixPlan forward;
  MatrixPlan transposed;
};

#include "constants.cuh"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int STATE_WIDTH = PLAN[LAYERS - 1].outputs;

template <int L, bool TRANSPOSED>
constexpr MatrixPlan MATRIX = TRANSPOSED ? PLAN[L].transposed : PLAN[L].forward;

__device__ __forceinline__ float not_a_number() { return __int_as_float(0x7fc00000); }
