// Layers: convolutions and pools. Each can compute any band of its output's rows for any of its panels of filters,
// which is all that is needed to share one among threads, and to chain several so that the tensors between them live
// only as a few rows in the cache.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_LAYER_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_LAYER_H

#include "backends/cpu/select/tactics/panels.h"
#include "graph/convolution.h"

enum { MAX_POST_OPS = 4, MAX_CHAIN = 12, MAX_WINDOW_ROWS = 256 };
enum { LEAST_PIXELS = 48 };  // for a GEMM to run at full speed

// One sample of a tensor, or a ring that holds its latest `ring` rows. Strides count elements.
typedef struct FeatureMap {
  char *data;
  ptrdiff_t pixel_stride, row_stride;
  int32_t element_size;
  int32_t origin, ring;  // row `origin` is first in the ring; a whole image has a ring of 0
} FeatureMap;

static inline void *feature_map_at(const FeatureMap *image, int64_t y, int64_t x, int64_t channel) {
  const int64_t row = image->ring ? (int32_t)(y - image->origin) % image->ring : y;
  return image->data + (row * image->row_stride + x * image->pixel_stride + channel) * image->element_size;
}

// How many of the `count` rows from y on follow each other in memory.
static inline int64_t feature_map_run(const FeatureMap *image, int64_t y, int64_t count) {
  return image->ring ? min64(count, image->ring - (int32_t)(y - image->origin) % image->ring) : count;
}

// A piece of a layer's work. The output's rows follow each other in memory.
typedef struct Strip {
  FeatureMap input, residual, output;
  IndexRange rows, panels;
  void *scratch;
  FailedChecks *failed;
} Strip;

// An element-wise node of the epilogue that the GEMM kernel does not apply. It is applied to each strip while it is in
// the cache.
typedef struct PostOp {
  Map map;
  int32_t input;  // which of the step's inputs is the other operand, one value or one for each filter; 0 for none
  bool other_is_first;
} PostOp;

typedef struct CpuLayer {
  const Kernels *kernels;
  Convolution shape;  // a pool's has no kernel

  // The epilogue: the residual, which is the step's second input, then the clamp, then the post-ops.
  const float *bias;
  Requantization requantization;  // for an int8 input
  bool has_residual;
  float low, high;
  PostOp post_ops[MAX_POST_OPS];
  int32_t post_op_count;
  bool staged;  // the output is int8 but each strip is computed as floats, in the scratch, and then quantised
  size_t stage_offset;

  // The tactic sets these when it claims the step,
  void (*compute)(const Step *step, const Strip *strip);
  double cycles, input_cycles;  // the second is the part that does not depend on how many filters are computed
  size_t weight_bytes;
  int32_t row_multiple, least_rows;  // of a strip that is computed at full speed
  bool mixes_pixels;  // one's rounding errors and NaNs reach its neighbour, so no strip may span two samples
  // and these when it prepares it.
  Panels panels;
  Packed *packed;

  // How the layer is run.
  Step *producer;  // the layer before it in a chain
  int32_t filter_parts, strip_rows;
  int32_t ring_rows;  // of its output, when it is a producer
  size_t ring_offset;
} CpuLayer;

// ---- layer.c

// The shape of a convolution or matmul that float kernels can compute.
bool layer_convolution_of(const Node *node, Convolution *shape);
// The same for the integer kernels.
bool layer_integer_convolution_of(const Node *node, Convolution *shape);
// Gives the step its CpuLayer, with the rest of its group as the epilogue.
kiln_status layer_claim(Planner *planner, Step *step, const Convolution *shape);
// Chooses how threads share the layer, and packs its bias. A tactic calls it first when it prepares.
kiln_status layer_prepare(Planner *planner, Step *step);
// Computes a strip, post-ops included.
void layer_compute(const Step *step, const Job *job, const Strip *strip);
// The epilogue for the strip's output from row y and filter `first` on.
Epilogue layer_epilogue(const CpuLayer *layer, const Strip *strip, int64_t y, int32_t first);
// The same, that many pixels further on.
Epilogue epilogue_from(Epilogue epilogue, int64_t pixel);
// For a GEMM that is cut along K, whose accumulators wait in the output from one block to the next.
Epilogue epilogue_of_k_block(Epilogue whole, bool first, bool last);
// The input rows that those output rows read, without padding.
IndexRange layer_input_rows(const CpuLayer *layer, IndexRange rows);
// The filters of a range of panels.
IndexRange layer_filters(const CpuLayer *layer, IndexRange panels);

// ---- epilogue.c

// Whether a layer's epilogue can apply the node. Copies cost it nothing, so there may be more nodes than post-ops.
enum { MAX_LAYER_CONSUMERS = 16 };
bool layer_accepts_consumer(const Fusion *fusion, const Group *group, const Node *node);
// Makes the consumers of an accepted group the epilogue of the step's layer.
kiln_status layer_take_epilogue(Step *step, const Group *group);

// ---- division.c

// Chooses how threads share a layer that is in no chain, and its strips.
void layer_divide(const Planner *planner, Step *step);

// ---- requantization.c

bool convolution_is_integer(const Convolution *shape);
// Sets the bias, the requantisation and the clamp of a layer with an int8 input.
kiln_status layer_prepare_requantization(Planner *planner, Step *step);

// ---- chain.c

// Links the layers that are better run together.
void cpu_chain_layers(const Planner *planner);
// Places the rings and names the chain, after the step's own tactic has prepared it.
kiln_status cpu_chain_prepare(Planner *planner, Step *step);
// The `run` of every layer's tactic.
void cpu_chain_run(const Step *step, const Job *job);

#endif
