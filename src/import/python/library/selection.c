// Functions whose results have sizes that depend on the data: masks, distinct values, suppression and CTC decoding.
#include "import/python/library/library.h"
#include "ops/categories.h"
#include "ops/checked.h"
#include "ops/counts.h"
#include "ops/crops.h"
#include "ops/ctc.h"
#include "ops/suppression.h"

static PyValue *tuple_of_tensors(Python *python, Node *const *nodes, size_t count) {
  PyValue *tuple = py_new(python, PY_TUPLE);
  for (size_t i = 0; tuple && i < count; i++) tuple = py_append(python, tuple, py_tensor(python, nodes[i]));
  return tuple;
}
#define TENSORS(python, ...) tuple_of_tensors(python, (Node *[]){__VA_ARGS__}, COUNT_OF(((Node *[]){__VA_ARGS__})))

LIBRARY_OP(nonzero, in[0]->tensor)
LIBRARY_OP(unravel_index, in[0]->tensor, in[1]->tensor, NULL)
LIBRARY_OP(boolean_mask, in[0]->tensor, in[1]->tensor, in[2]->integer)

static PyValue *unique(Python *python, PyValue **in) {
  Unique found;
  TRY_OR_NULL(op_unique(python->graph, in[0]->tensor, false, &found));
  return TENSORS(python, found.values, found.inverse, found.occurrences);
}

static PyValue *suppress(Python *python, PyValue **in) {
  const Suppression suppression = {in[0]->tensor,
                                   in[1]->tensor,
                                   in[2]->tensor,
                                   in[3]->tensor,
                                   in[4]->tensor,
                                   in[5]->tensor,
                                   .takes_overlaps = in[6]->integer};
  Selected selected;
  TRY_OR_NULL(op_suppress_one_class(python->graph, &suppression, false, &selected));
  return TENSORS(python, selected.boxes, selected.scores);
}

static PyValue *suppress_classes(Python *python, PyValue **in) {
  const Suppression suppression = {in[0]->tensor, in[1]->tensor, in[2]->tensor,
                                   in[4]->tensor, in[5]->tensor, .classes_last = true};
  Node *results[4];
  TRY_OR_NULL(
      op_combined_suppression(python->graph, &suppression, in[3]->tensor, in[6]->integer, in[7]->integer, results));
  return tuple_of_tensors(python, results, COUNT_OF(results));
}

static PyValue *crop_and_resize(Python *python, PyValue **in) {
  Graph *graph = python->graph;
  Node *x = in[0]->tensor;
  Size size[2];
  int is_nearest;
  double outside;
  TRY_OR_NULL(library_sizes(python, in[3], size, 2));
  TRY_OR_NULL(library_choice(in[4], "bilinear nearest", &is_nearest));
  TRY_OR_NULL(py_to_real(in[5], &outside));
  if (x->shape.batched) TRY_OR_NULL(fail_needs_fixed_batch("cropping from any image of the batch"));
  Node *images = op_checked_indices(graph, in[2]->tensor, 0, op_size(graph, x->shape.dims[0]), NULL);
  const Crops crops = {in[1]->tensor, images, size[0], size[1], is_nearest ? RESIZE_NEAREST : RESIZE_LINEAR, outside};
  return py_tensor(python, op_crop_and_resize(graph, x, &crops));
}

static PyValue *ctc_greedy(Python *python, PyValue **in) {
  Graph *graph = python->graph;
  CtcPath path;
  TRY_OR_NULL(op_ctc_best_path(graph, in[0]->tensor, in[1]->tensor, in[2]->integer, in[3]->integer, &path));
  return TENSORS(python, op_ctc_labels(graph, &path, op_scalar(graph, KILN_INT32, -1)), path.cost);
}

#define THRESHOLDS "iou_threshold=0.5, score_threshold=-np.inf"

// clang-format off
const LibraryRow library_selection[] = {
    {"_nonzero", "x: tensor", .native = nonzero},
    {"{ops,np}.nonzero", "x|a: tensor", "found = _nonzero(x); tuple(found[:, axis] for axis in range(x.ndim))"},
    {"tf.unravel_index", "indices: tensor, dims: tensor", .native = unravel_index},
    {"_mask", "x: tensor, mask: tensor, axis: int", .native = boolean_mask},
    {"tf.boolean_mask", "tensor, mask, axis=None", "_mask(tensor, mask, _or(axis, 0))"},
    {"_unique", "x: tensor", .native = unique},
    {"tf.unique", "x, out_idx='int32'", "y, idx, _ = _unique(x); _record('y idx', y, tf.cast(idx, out_idx))"},
    {"tf.unique_with_counts", "x, out_idx='int32'",
     "y, idx, count = _unique(x); _record('y idx count', y, tf.cast(idx, out_idx), tf.cast(count, out_idx))"},

    {"_suppress", "boxes: tensor, scores: tensor, most: tensor, iou: tensor, least: tensor, sigma: tensor, overlaps: bool",
     .native = suppress},
    {"tf.image.non_max_suppression", "boxes, scores, max_output_size, " THRESHOLDS,
     "_suppress(boxes, scores, max_output_size, iou_threshold, score_threshold, 0.0, False)[0]"},
    {"tf.image.non_max_suppression_with_scores", "boxes, scores, max_output_size, " THRESHOLDS ", soft_nms_sigma=0.0",
     "_suppress(boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma, False)"},
    {"tf.image.non_max_suppression_overlaps",
     "overlaps, scores, max_output_size, overlap_threshold=0.5, score_threshold=-np.inf",
     "_suppress(overlaps, scores, max_output_size, overlap_threshold, score_threshold, 0.0, True)[0]"},
    {"_suppress_classes",
     "boxes: tensor, scores: tensor, most: tensor, total: tensor, iou: tensor, least: tensor, pads: bool, clips: bool",
     .native = suppress_classes},
    {"tf.image.combined_non_max_suppression",
     "boxes, scores, max_output_size_per_class, max_total_size, " THRESHOLDS ", pad_per_class=False, clip_boxes=True",
     "_record('nmsed_boxes nmsed_scores nmsed_classes valid_detections', *_suppress_classes(boxes, scores,"
     " max_output_size_per_class, max_total_size, iou_threshold, score_threshold, pad_per_class, clip_boxes))"},
    {"tf.image.crop_and_resize",
     "image: tensor, boxes: tensor, box_indices|box_ind: tensor, crop_size: each, method: str='bilinear',"
     "extrapolation_value=0.0", .native = crop_and_resize},

    {"_ctc_greedy", "scores: tensor, lengths: tensor, blank: int, merges: bool", .native = ctc_greedy},
    {"ops.ctc_decode", "inputs, sequence_lengths, !strategy='greedy', beam_width=100, top_paths=1, merge_repeated=True, mask_index=0",
     "labels, cost = _ctc_greedy(inputs, sequence_lengths, _or(mask_index, -1), merge_repeated); labels[None], cost"},
    {0}};
// clang-format on
