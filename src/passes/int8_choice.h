// Which products and which activations of a graph are INT8, and with what quantisation.
#ifndef KILN_PASSES_INT8_CHOICE_H
#define KILN_PASSES_INT8_CHOICE_H

#include "passes/precision.h"

typedef struct Int8Choice {
  bool is_int8_gemm;  // a GEMM with an int8 kernel
  bool is_int8;       // the node itself is int8
  bool equalised;
  // Another GEMM that this one is added to, as a shortcut is. Their accumulators get the same scales, so that a device
  // can keep one set for both.
  const Node *shares_accumulators_with;
  ValueRange range;  // of an int8 node, shared with those that keep its quantisation
} Int8Choice;

// One for each node; release with free().
Int8Choice *choose_int8(const Graph *graph, const bool *keep_float, const Calibration *calibration);

// It gives its input's values, or means of them, and so keeps its input's quantisation.
bool node_keeps_quantisation(const Node *node);
ValueRange range_hull(ValueRange a, ValueRange b);

#endif
