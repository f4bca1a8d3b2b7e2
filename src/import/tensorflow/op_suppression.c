// Non-maximum suppression. Each version adds an operand or a result to the one before.
#include "import/tensorflow/op_table.h"
#include "ops/suppression.h"

enum { BOXES, SCORES, MOST, IOU_THRESHOLD, SCORE_THRESHOLD, SIGMA };
enum { WITH_OVERLAPS = 0 };  // the other variants are the versions

static Node *lower_suppression(TfCall *call) {
  Graph *graph = call->graph;
  const int version = call->variant;
  if (call->shared[0]) return call->shared[call->result];
  Suppression suppression = {.boxes = call->in[BOXES],
                             .scores = call->in[SCORES],
                             .most = call->in[MOST],
                             .iou_threshold = version == 1 ? op_real(graph, tf_real(call->node, "iou_threshold", 0.5))
                                                           : call->in[IOU_THRESHOLD],
                             .score_threshold = version == 1 || version == 2 ? NULL : call->in[SCORE_THRESHOLD],
                             .sigma = version == 5 ? call->in[SIGMA] : NULL,
                             .takes_overlaps = version == WITH_OVERLAPS};
  TRY_OR_NULL(tf_only_if(call, &suppression.only_if));
  Selected selected;
  TRY_OR_NULL(
      op_suppress_one_class(graph, &suppression, tf_flag(call->node, "pad_to_max_output_size", false), &selected));
  call->shared[0] = selected.boxes;
  call->shared[1] = version == 5 ? selected.scores : selected.counts;
  call->shared[2] = selected.counts;
  return call->shared[call->result];
}

static Node *lower_combined(TfCall *call) {
  enum { TOTAL = MOST + 1 };
  Graph *graph = call->graph;
  if (call->shared[0]) return call->shared[call->result];
  const Suppression suppression = {.boxes = call->in[BOXES],
                                   .scores = call->in[SCORES],
                                   .most = call->in[MOST],
                                   .iou_threshold = call->in[IOU_THRESHOLD + 1],
                                   .score_threshold = call->in[SCORE_THRESHOLD + 1],
                                   .classes_last = true};
  TRY_OR_NULL(op_combined_suppression(graph, &suppression, call->in[TOTAL], tf_flag(call->node, "pad_per_class", false),
                                      tf_flag(call->node, "clip_boxes", true), call->shared));
  return call->shared[call->result];
}

const TfOp tf_suppression_ops[] = {
    {"NonMaxSuppression", 3, lower_suppression, 1, "selected_indices"},
    {"NonMaxSuppressionV2", 4, lower_suppression, 2, "selected_indices"},
    {"NonMaxSuppressionV3", 5, lower_suppression, 3, "selected_indices"},
    {"NonMaxSuppressionV4", 5, lower_suppression, 4, "selected_indices valid_outputs"},
    {"NonMaxSuppressionV5", 6, lower_suppression, 5, "selected_indices selected_scores valid_outputs"},
    {"NonMaxSuppressionWithOverlaps", 5, lower_suppression, WITH_OVERLAPS, "selected_indices"},
    {"CombinedNonMaxSuppression", 6, lower_combined,
     .results = "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
    {0},
};
