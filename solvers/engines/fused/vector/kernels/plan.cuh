// The layout of one dense field. plan.py works it out and supplies it as constants.cuh.
#pragma once
#include "warp.cuh"

// A matrix-vector product spread over a block, as matrix.cuh describes.
struct MatrixPlan {
  int rows;
  int columns;
  int lanes;
  int shared_rows;
  int quads;           // of weights, for each thread
  int resident_quads;  // held in registers
  int nearby_quads;    // held in shared memory; the rest are read through the cache at each product
  int nearby_at;       // in quads, into that memory
  int packed_at;       // in float4s, into the packed weights
};

struct LayerPlan {
  int inputs;  // time included
  int outputs;
  int activation;
  int weight_at;  // into the flat gradient: the weight's, then the bias's
  int input_at;   // into a row of all layers' inputs
  int output_at;  // into a row of all layers' outputs
  int tile_at;    // the layer's first tile of the weight gradient
  MatrixPlan forward;
  MatrixPlan transposed;
};

#include "constants.cuh"

constexpr int STATE_WIDTH = PLAN[LAYERS - 1].outputs;

struct Parameters {
  struct {
    const float* weight;  // [outputs, inputs]
    const float* bias;
  } layers[LAYERS];
};

template <int L, bool TRANSPOSED>
constexpr MatrixPlan MATRIX = TRANSPOSED ? PLAN[L].transposed : PLAN[L].forward;
