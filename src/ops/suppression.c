// Builds suppression, and the merge of its classes.
#include "ops/suppression.h"

#include <math.h>

#include "graph/overlap.h"
#include "ops/checked.h"
#include "ops/counts.h"
#include "ops/shared.h"

static Node *as_setting(Graph *graph, Node *x) {
  return op_reshape(graph, op_cast(graph, x, KILN_FLOAT32), SCALAR_SHAPE);
}

static Node *integer(Graph *graph, double value) { return op_scalar(graph, KILN_INT32, value); }

static Node *is_kept(Graph *graph, Node *positions) {
  return op_binary(graph, MAP_LESS, integer(graph, -1), positions);
}

// Reads [n, C, B] or [n, B, C] at positions [n, C, K], and gives 0 for -1. Neither layout needs a transpose.
static Node *scores_at(Graph *graph, const Suppression *suppression, Node *scores, Node *positions) {
  if (!suppression->classes_last) return op_gather(graph, scores, positions, 2, 2);
  const Size classes = scores->shape.dims[2];
  Node *flat = op_add(graph, op_multiply(graph, positions, op_size(graph, classes)),
                      op_expand_dims(graph, op_iota(graph, classes), -1));
  return op_gather(graph, op_merge_axes(graph, scores, 1, 3), flat, 1, 1);
}

// The product overflows before any union of two areas does.
static Node *check_finite(Graph *graph, Node *boxes, Node *positions, Node *only_if) {
  Node *corners = op_gather(graph, boxes, positions, 2, 2);
  Node *greatest_areas = op_multiply(graph, corners, op_multiply(graph, corners, op_real(graph, 8)));
  return op_checked(graph, positions, op_is_all_finite(graph, greatest_areas), CHECKED_FINITE, only_if);
}

kiln_status op_suppress(Graph *graph, const Suppression *suppression, Selected *selected) {
  if (!suppression->boxes || !suppression->scores || !suppression->most || !suppression->iou_threshold)
    return error_status();
  if (suppression->scores->shape.rank != 3)
    return fail(KILN_ERROR_SHAPE, "scores need 3 axes, unlike %s", shape_text(&suppression->scores->shape).text);
  Node *inputs[] = {
      op_cast(graph, suppression->boxes, KILN_FLOAT32), op_cast(graph, suppression->scores, KILN_FLOAT32),
      as_setting(graph, suppression->iou_threshold),
      as_setting(graph, suppression->score_threshold ? suppression->score_threshold : op_real(graph, -INFINITY)),
      suppression->sigma ? as_setting(graph, suppression->sigma) : NULL};
  double sigma;
  const bool is_soft = suppression->sigma && !(is_uniform(inputs[SUPPRESS_SIGMA], &sigma) && sigma <= 0);
  Node description = {OP_SUPPRESS, .as.suppress = {suppression->classes_last, suppression->takes_overlaps},
                      .inputs = inputs, .input_count = SUPPRESS_SIGMA + is_soft};
  if (!inputs[SUPPRESS_SCORES]) return error_status();
  const Size box_count = suppress_box_count(&description);
  const bool is_limit_known = node_is_known(suppression->most);
  const Size room = is_limit_known ? op_count(graph, suppression->most, box_count) : box_count;
  if (room == SIZE_UNKNOWN) return error_status();
  description.shape = SHAPE(room);
  selected->boxes = op_node(graph, &description);
  if (suppression->needs_finite_boxes)
    selected->boxes = check_finite(graph, inputs[SUPPRESS_BOXES], selected->boxes, suppression->only_if);
  description.as.suppress.gives_scores = true;
  selected->scores =
      is_soft ? op_node(graph, &description) : scores_at(graph, suppression, inputs[SUPPRESS_SCORES], selected->boxes);
  if (!is_limit_known) {
    Node *most = op_reshape(graph, op_as_indices(graph, suppression->most), SCALAR_SHAPE);
    Node *is_wanted = op_binary(graph, MAP_LESS, op_iota(graph, room), most);
    selected->boxes = op_select(graph, is_wanted, selected->boxes, integer(graph, -1));
    selected->scores = op_select(graph, is_wanted, selected->scores, op_real(graph, 0));
  }
  selected->counts = op_reduce(graph, REDUCE_SUM, is_kept(graph, selected->boxes), 1u << 2, false);
  return selected->scores && selected->counts ? KILN_OK : error_status();
}

// Rows of [n, q, B, 4] or [n, B, q, 4], and zeros where the position is -1.
static Node *boxes_at(Graph *graph, const Suppression *suppression, Node *classes, Node *positions) {
  Node *boxes = op_cast(graph, suppression->boxes, KILN_FLOAT32), *rows = positions;
  if (!boxes) return NULL;
  if (boxes->shape.dims[suppression->classes_last ? 2 : 1] != 1) {
    Node *outer = suppression->classes_last ? positions : classes,
         *inner = suppression->classes_last ? classes : positions;
    rows = op_add(graph, op_multiply(graph, outer, op_size(graph, boxes->shape.dims[2])), inner);
  }
  return op_gather(graph, op_merge_axes(graph, boxes, 1, 3), rows, 1, 1);
}

kiln_status op_detect(Graph *graph, const Suppression *suppression, Size total, Detections *detections) {
  Selected selected;
  TRY(op_suppress(graph, suppression, &selected));
  SizeTable *sizes = graph->sizes;
  Node *positions = op_merge_axes(graph, selected.boxes, 1, 3), *scores = op_merge_axes(graph, selected.scores, 1, 3);
  if (!positions) return error_status();
  // A candidate's score is above its threshold, and so above minus infinity, which therefore sorts the padding last.
  const Size ranked = size_minimum(sizes, total, positions->shape.dims[1]);
  Node *best = op_top_k(graph, op_select(graph, is_kept(graph, positions), scores, op_real(graph, -INFINITY)), ranked);
  const int64_t before[2] = {0}, after[2] = {0, size_subtract(sizes, total, ranked)};
  Node *chosen = op_pad(graph, op_gather(graph, positions, best, 1, 1), before, after, PAD_CONSTANT, -1);
  Node *is_found = is_kept(graph, chosen);
  best = op_pad(graph, best, before, after, PAD_CONSTANT, -1);
  Node *room = op_size(graph, size_maximum(sizes, selected.boxes->shape.dims[2], 1));
  detections->classes = op_select(graph, is_found, op_binary(graph, MAP_FLOOR_DIVIDE, best, room), integer(graph, 0));
  detections->boxes = boxes_at(graph, suppression, detections->classes, chosen);
  detections->scores = op_gather(graph, scores, best, 1, 1);
  detections->positions = op_binary(graph, MAP_MAXIMUM, chosen, integer(graph, 0));
  detections->counts = op_reduce(graph, REDUCE_SUM, is_found, 1u << 1, false);
  return detections->boxes && detections->scores && detections->positions && detections->counts ? KILN_OK
                                                                                                : error_status();
}

// ---- TensorFlow's forms

kiln_status op_suppress_one_class(Graph *graph, const Suppression *suppression, bool pads, Selected *selected) {
  Suppression batch = *suppression;
  if (!batch.boxes || !batch.scores) return error_status();
  if (batch.boxes->shape.rank != 2 || batch.scores->shape.rank != 1)
    return fail(KILN_ERROR_SHAPE, "the boxes need 2 axes and the scores 1, but they are %s and %s",
                shape_text(&batch.boxes->shape).text, shape_text(&batch.scores->shape).text);
  batch.boxes = with_rank(graph, batch.boxes, 4);
  batch.scores = with_rank(graph, batch.scores, 3);
  // These ops take an IoU of NaN for an overlap, and OP_SUPPRESS does not. That matters only if it selects both boxes.
  batch.needs_finite_boxes = !batch.takes_overlaps;
  if (batch.sigma)
    batch.iou_threshold = op_select(graph, op_binary(graph, MAP_LESS, op_real(graph, 0), batch.sigma),
                                    op_real(graph, INFINITY), batch.iou_threshold);
  TRY(op_suppress(graph, &batch, selected));
  Node *boxes = op_merge_axes(graph, selected->boxes, 0, 3), *scores = op_merge_axes(graph, selected->scores, 0, 3);
  if (!boxes) return error_status();
  const Size room = boxes->shape.dims[0];
  const Size length = pads ? op_count(graph, batch.most, NO_BOUND) : op_count(graph, selected->counts, room);
  if (length == SIZE_UNKNOWN) return error_status();
  if (pads) {
    const Size padding = size_subtract(graph->sizes, length, room);
    *selected = (Selected){pad_axis(graph, op_binary(graph, MAP_MAXIMUM, boxes, integer(graph, 0)), 0, 0, padding),
                           pad_axis(graph, scores, 0, 0, padding), op_reshape(graph, selected->counts, SCALAR_SHAPE)};
  } else {
    *selected =
        (Selected){op_slice(graph, boxes, 0, 0, length), op_slice(graph, scores, 0, 0, length), op_size(graph, length)};
  }
  return selected->boxes && selected->scores && selected->counts ? KILN_OK : error_status();
}

kiln_status op_combined_suppression(Graph *graph, const Suppression *suppression, Node *total, bool pads_per_class,
                                    bool clips_boxes, Node **results) {
  if (!suppression->scores) return error_status();
  if (pads_per_class) {
    Node *classes = op_size(graph, shape_last(&suppression->scores->shape));
    total = op_binary(graph, MAP_MINIMUM, total,
                      op_multiply(graph, op_cast(graph, suppression->most, KILN_INT64), classes));
  }
  const Size rows = op_count(graph, total, NO_BOUND);
  Detections found;
  TRY(rows == SIZE_UNKNOWN ? error_status() : op_detect(graph, suppression, rows, &found));
  results[0] = clips_boxes ? op_clamp(graph, found.boxes, 0, 1) : found.boxes;
  results[1] = found.scores;
  results[2] = op_cast(graph, found.classes, KILN_FLOAT32);
  results[3] = found.counts;
  return results[0] && results[2] ? KILN_OK : error_status();
}

Node *op_box_corners(Graph *graph, Node *boxes) {
  Node *centres = op_slice(graph, boxes, -1, 0, 2);
  Node *halves = op_multiply(graph, op_slice(graph, boxes, -1, 2, 2), op_real(graph, 0.5));
  return op_concat(graph, (Node *[]){op_subtract(graph, centres, halves), op_add(graph, centres, halves)}, 2, -1);
}
