// Non-maximum suppression. These follow the conventions of ops.h, and SuppressAttributes defines the op.
#ifndef KILN_OPS_SUPPRESSION_H
#define KILN_OPS_SUPPRESSION_H

#include "ops/ops.h"

// The settings are tensors of one element, which may depend on the data. Both thresholds are strict. For a format
// whose test includes equality, give the float32 just below its threshold.
typedef struct Suppression {
  Node *boxes, *scores;  // [n, q, B, 4] and [n, C, B], unless `classes_last`
  Node *most;            // boxes that each class may keep
  Node *iou_threshold;
  Node *score_threshold;  // NULL for none
  Node *sigma;            // NULL for hard suppression. The IoU threshold applies either way
  bool classes_last, takes_overlaps;
  bool needs_finite_boxes;  // among those that it selects, or the run fails. It is for one class
  Node *only_if;            // for that check, as in checked.h
} Suppression;

// What each class keeps, best first. K is the lesser of B and `most`, or B if `most` depends on the data.
typedef struct Selected {
  Node *boxes;   // int32 [n, C, K]: positions among the B boxes, and then -1
  Node *scores;  // [n, C, K], with their decay if the suppression is soft, and then 0
  Node *counts;  // int32 [n, C]. With op_take_first (counts.h) it cuts the others to their true size
} Selected;
kiln_status op_suppress(Graph *graph, const Suppression *suppression, Selected *selected);

// The best of all classes, best first, and the earlier class first among equals. Rows past the count are 0.
typedef struct Detections {
  Node *boxes;      // [n, total, 4]
  Node *scores;     // [n, total]
  Node *classes;    // int32 [n, total]
  Node *positions;  // int32 [n, total], among the B boxes
  Node *counts;     // int32 [n]
} Detections;
kiln_status op_detect(Graph *graph, const Suppression *suppression, Size total, Detections *detections);

// ---- TensorFlow's forms, which its graphs and Keras's models share

// Of boxes [B, 4] or overlaps [B, B], and scores [B]. The boxes and the scores that it selects have one axis, which is
// as long as the count, a scalar, or else is padded with zeros to `most`. A sigma above 0 overrides the IoU threshold.
kiln_status op_suppress_one_class(Graph *graph, const Suppression *suppression, bool pads, Selected *selected);
// The four results of tf.image.combined_non_max_suppression.
kiln_status op_combined_suppression(Graph *graph, const Suppression *suppression, Node *total, bool pads_per_class,
                                    bool clips_boxes, Node **results);

// From a centre and two sides along the last axis, to two corners.
Node *op_box_corners(Graph *graph, Node *boxes);

#endif
