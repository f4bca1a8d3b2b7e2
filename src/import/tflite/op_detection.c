// TFLite_Detection_PostProcess, which ends an SSD: it decodes the boxes, suppresses them, and lists the best. All four
// of its results are floats, and the rows past the count are zeros.
#include <math.h>

#include "import/tflite/op_table.h"
#include "ops/suppression.h"

enum { ENCODED_BOXES, CLASS_SCORES, ANCHORS };
enum { BOXES, CLASSES, SCORES, COUNT };
enum { COORDINATES = 4 };

typedef struct Options {
  int64_t detections, classes_per_box, detections_per_class, classes;
  double is_regular, score_threshold, iou_threshold, scales[COORDINATES];
} Options;

static kiln_status read_options(const LiteCall *call, Options *options) {
  static const char *const scales[] = {"y_scale", "x_scale", "h_scale", "w_scale"};
  *options = (Options){.detections_per_class = 100};
  TRY(lite_custom_integer(call, "max_detections", &options->detections));
  TRY(lite_custom_integer(call, "max_classes_per_detection", &options->classes_per_box));
  TRY(lite_custom_integer(call, "num_classes", &options->classes));
  TRY(lite_custom_number(call, "nms_score_threshold", &options->score_threshold));
  TRY(lite_custom_number(call, "nms_iou_threshold", &options->iou_threshold));
  for (int i = 0; i < COORDINATES; i++) TRY(lite_custom_number(call, scales[i], &options->scales[i]));
  flex_to_number(lite_custom_option(call, "use_regular_nms"), &options->is_regular);
  if (lite_custom_option(call, "detections_per_class").type)
    TRY(lite_custom_integer(call, "detections_per_class", &options->detections_per_class));
  return KILN_OK;
}

// Anchors and encodings are both y, x, height and width. An encoding may go on with key points.
static Node *decode_boxes(const LiteCall *call, const Options *options) {
  Graph *graph = call->graph;
  Node *steps = op_divide(graph, op_slice(graph, call->in[ENCODED_BOXES], -1, 0, COORDINATES),
                          op_real_literal(graph, SHAPE(COORDINATES), options->scales));
  Node *centres = op_slice(graph, call->in[ANCHORS], -1, 0, 2), *sides = op_slice(graph, call->in[ANCHORS], -1, 2, 2);
  Node *parts[] = {op_add(graph, op_multiply(graph, op_slice(graph, steps, -1, 0, 2), sides), centres),
                   op_multiply(graph, op_unary(graph, MAP_EXP, op_slice(graph, steps, -1, 2, 2)), sides)};
  return op_box_corners(graph, op_concat(graph, parts, 2, -1));
}

// A score that equals the threshold is kept.
static kiln_status detect(Graph *graph, const Options *options, Node *boxes, Node *scores, int64_t per_class,
                          Detections *found) {
  const Suppression suppression = {
      .boxes = op_expand_dims(graph, boxes, 2),
      .scores = scores,
      .most = op_scalar(graph, KILN_INT32, (double)per_class),
      .iou_threshold = op_real(graph, options->iou_threshold),
      .score_threshold = op_real(graph, nextafterf((float)options->score_threshold, -INFINITY)),
      .classes_last = true,
  };
  return suppression.score_threshold ? op_detect(graph, &suppression, options->detections, found) : error_status();
}

// The fast way suppresses each box by its best score, whatever its class. A box then takes a row for each of its best
// classes.
static kiln_status detect_across_classes(Graph *graph, const Options *options, Node *boxes, Node *scores,
                                         Detections *found) {
  const int64_t rows = options->classes_per_box;
  if (rows > options->classes)
    return fail(KILN_ERROR_UNSUPPORTED, "it asks for more classes for each box than there are");
  TRY(detect(graph, options, boxes, op_reduce_axis(graph, REDUCE_MAX, scores, -1, true), options->detections, found));
  Node *own = op_gather(graph, scores, found->positions, 1, 1), *classes = op_top_k(graph, own, rows);
  Node *is_found = op_binary(graph, MAP_LESS, op_expand_dims(graph, op_iota(graph, options->detections), 1),
                             op_append_axes(graph, found->counts, 3));
  Node *best = op_gather(graph, own, classes, 2, 2);
  if (!best) return error_status();
  found->scores = op_merge_axes(graph, op_select(graph, is_found, best, op_zero_like(graph, best)), 1, 3);
  found->classes = op_merge_axes(graph, op_select(graph, is_found, classes, op_zero_like(graph, classes)), 1, 3);
  found->boxes = op_repeat(graph, found->boxes, 1, rows);
  return found->scores && found->classes && found->boxes ? KILN_OK : error_status();
}

// There is room for that many rows in either way, though the regular one fills only the first of them.
static Node *pad_rows(Graph *graph, Node *x, const Options *options) {
  if (!x) return NULL;
  const int64_t after[MAX_RANK] = {0, options->detections * options->classes_per_box - x->shape.dims[1]};
  return op_pad(graph, x, (int64_t[MAX_RANK]){0}, after, PAD_CONSTANT, 0);
}

static Node *lower_post_process(LiteCall *call) {
  Graph *graph = call->graph;
  Options options;
  Detections found;
  TRY_OR_NULL(read_options(call, &options));
  TRY_OR_NULL(lite_check_rank(call->in[ENCODED_BOXES], 3));
  TRY_OR_NULL(lite_check_rank(call->in[CLASS_SCORES], 3));
  const int64_t background = shape_last(&call->in[CLASS_SCORES]->shape) - options.classes;
  if (background != 0 && background != 1)
    return fail_null(KILN_ERROR_SHAPE, "its scores are %s, but it has %lld classes",
                     shape_text(&call->in[CLASS_SCORES]->shape).text, (long long)options.classes);
  Node *boxes = decode_boxes(call, &options),
       *scores = op_slice(graph, call->in[CLASS_SCORES], 2, background, options.classes);
  TRY_OR_NULL(options.is_regular != 0 ? detect(graph, &options, boxes, scores, options.detections_per_class, &found)
                                      : detect_across_classes(graph, &options, boxes, scores, &found));
  call->out[CLASSES] = pad_rows(graph, found.classes, &options);
  call->out[SCORES] = pad_rows(graph, found.scores, &options);
  call->out[COUNT] = found.counts;
  return call->out[CLASSES] && call->out[SCORES] ? pad_rows(graph, found.boxes, &options) : NULL;
}

const LiteOp lite_detection_ops[] = {
    {"TFLite_Detection_PostProcess", 3, lower_post_process},
    {0},
};
