// Where OP_RESIZE reads, defined once for every backend.
#ifndef KILN_GRAPH_RESIZE_H
#define KILN_GRAPH_RESIZE_H

#include "graph/node.h"

// The result is x[low] + (x[high] - x[low]) * weight. For the nearest pixel, low equals high.
typedef struct ResizeTaps {
  int32_t low, high;
  float weight;
} ResizeTaps;

// For position `index` of an axis that goes from `from` pixels to `to`, in TensorFlow's own float arithmetic.
ResizeTaps resize_taps(const ResizeAttributes *resize, int64_t from, int64_t to, int64_t index);

#endif
