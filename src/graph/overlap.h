// The arithmetic and the layout of OP_SUPPRESS, for the reference and the CPU.
//
// An IoU often equals its threshold but for rounding, as 7 / 10 does 0.7. So it is computed in float32, one operation
// to a statement, in the order that TensorFlow and ONNX Runtime use.
#ifndef KILN_GRAPH_OVERLAP_H
#define KILN_GRAPH_OVERLAP_H

#include <math.h>

#include "graph/node.h"

typedef struct Rectangle {
  float top, left, bottom, right, area;
} Rectangle;

// As C++'s, whose answer for a NaN depends on the order.
static inline float lesser(float a, float b) { return b < a ? b : a; }
static inline float greater(float a, float b) { return a < b ? b : a; }

static inline Rectangle rectangle_of(float y0, float x0, float y1, float x1) {
  Rectangle r = {lesser(y0, y1), lesser(x0, x1), greater(y0, y1), greater(x0, x1), 0};
  r.area = (r.bottom - r.top) * (r.right - r.left);
  return r;
}

static inline bool both_have_area(Rectangle a, Rectangle b) { return !((a.area <= 0) | (b.area <= 0)); }

static inline float shared_over_union(Rectangle a, Rectangle b) {
  const float height = greater(lesser(a.bottom, b.bottom) - greater(a.top, b.top), 0);
  const float width = greater(lesser(a.right, b.right) - greater(a.left, b.left), 0);
  const float shared = height * width, both = a.area + b.area;
  return shared / (both - shared);
}

static inline float rectangle_iou(Rectangle a, Rectangle b) {
  return both_have_area(a, b) ? shared_over_union(a, b) : 0;
}

// Whether the IoU is above the threshold. It has no branch, so that a loop over it becomes vector code.
static inline int32_t rectangles_overlap(Rectangle a, Rectangle b, float threshold) {
  const int32_t have_area = both_have_area(a, b), is_above = shared_over_union(a, b) > threshold;
  return (have_area & is_above) | ((have_area ^ 1) & (int32_t)(threshold < 0));
}

static inline float soft_decay(float iou, float sigma) { return expf(-0.5f / sigma * iou * iou); }

// Of the scores and the boxes alike. The other of axes 1 and 2 runs over the boxes.
static inline int suppress_class_axis(const Node *node) { return node->as.suppress.classes_last ? 2 : 1; }

// How many elements apart the images, the classes and the boxes lie in an input of fixed shape.
typedef struct SuppressStrides {
  int64_t image, class, box;
} SuppressStrides;

static inline SuppressStrides suppress_strides(const Node *node, SuppressInput input) {
  int64_t strides[MAX_RANK];
  const int class_axis = suppress_class_axis(node);
  shape_strides(&node->inputs[input]->shape, strides);
  return (SuppressStrides){strides[0], strides[class_axis], strides[3 - class_axis]};
}

static inline Size suppress_box_count(const Node *node) {
  return node->inputs[SUPPRESS_SCORES]->shape.dims[3 - suppress_class_axis(node)];
}

#endif
