// Lowering an optimised FP32 graph to FP16 or INT8.
//
// Both passes take a mark for each node, which keeps it and its weights in FP32. They leave each node at its position,
// add theirs at the end, and do not tidy the graph, so that the caller can still tell which node is which.
#ifndef KILN_PASSES_PRECISION_H
#define KILN_PASSES_PRECISION_H

#include "plan/self_test.h"

// What calibration learnt of one real node. Only the range is needed.
typedef struct Calibrated {
  bool has_range;  // false where values were not finite, or not seen
  ValueRange range;
  const float *means;  // of each channel, for correcting the bias of a GEMM that reads the node
  // Where find_equalisers allows: a factor for each channel that makes better use of the 8 bits, and the range then.
  const float *factors;
  ValueRange equalised_range;
} Calibrated;

typedef struct Calibration {
  Calibrated *nodes;
  bool symmetric;
} Calibration;

// Every real node becomes float16, and so do kernels and large constants. Ports, a classifier's logits, biases, small
// constants, constants beyond float16's range, and values on their way to a rounding or a comparison stay float32.
kiln_status precision_lower_to_fp16(Graph *graph, const bool *keep_float);
// The same, and biases make up for the rounding of the weights, given the means in `calibration`.
kiln_status precision_lower_to_fp16_calibrated(Graph *graph, const bool *keep_float, const Calibration *calibration);

// Convolutions and dense layers get int8 kernels with a scale for each filter, and int8 inputs. An activation between
// two of them is int8 at the end of each chain of maps, and float32 inside it. Data movement and pools keep their
// input's quantisation. An equalised node loses its `result_of`, since its channels are scaled.
kiln_status precision_lower_to_int8(Graph *graph, const bool *keep_float, const Calibration *calibration);

// For each node, whether a map that reads it takes it straight from its producer, so that it is never stored.
// Release with free().
bool *find_chain_interiors(const Graph *graph);
// For each node whose channels can be scaled at no cost: the GEMM that computes it, through at most a rectifier.
// Only depthwise convolutions read such a node, and their kernels' own scales undo the scaling. Release with free().
Node **find_equalisers(const Graph *graph);

// Replaces each OP_QUANTIZE that the passes have left by the clamp that it implies, which then has the range in
// its `quantization`. The graph is tidy afterwards.
kiln_status precision_lift_fake_quantization(Graph *graph, bool *found);
// Puts those ranges into the calibration, and hands them on to the data movement and pools that have none.
void precision_adopt_ranges(const Graph *graph, Calibration *calibration);

#endif
