// Which products and which activations of a graph are INT8, and with what quantisation.
#ifndef KILN_PASSES_INT8_CHOICE_H
#define KILN_PASSES_INT8_CHOICE_H

#include "passes/precision.h"

typedef struct Int8Choice {
  bool multiplies;  // a product with an int8 kernel
  bool stored;      // the node itself is int8
  bool equalised;
  // Another product that this one is added to, as a shortcut is. Their sums get the same scales, so that a device can
  // keep one sum for both.
  const Node *partner;
  ValueRange range;  // of a stored node, shared with those that keep its quantisation
} Int8Choice;

// One for each node; release with free().
Int8Choice *choose_int8(const Graph *graph, const bool *keep_float, const Calibration *calibration);

// It gives its input's values, or means of them, and so keeps its input's quantisation.
bool node_carries_levels(const Node *node);
ValueRange range_hull(ValueRange a, ValueRange b);

#endif
