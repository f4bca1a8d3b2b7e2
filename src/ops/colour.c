// Conversions between RGB and HSV, and adjustments of colour.
#include "ops/colour.h"

#include "ops/arithmetic.h"

Node *op_adjust_contrast(Graph *graph, Node *x, Node *factor) {
  if (!x) return NULL;
  if (x->shape.rank < 3)
    return fail_null(KILN_ERROR_SHAPE, "%s is not an image, which has at least 3 axes", shape_text(&x->shape).text);
  Node *mean = op_reduce(graph, REDUCE_MEAN, x, 3u << (x->shape.rank - 3), true);
  return op_add(graph, op_multiply(graph, op_subtract(graph, x, mean), factor), mean);
}

// Each has a last axis of size 1.
typedef struct Hsv {
  Node *hue, *saturation, *value;
} Hsv;

static Node *channel(Graph *graph, Node *x, int index) { return op_slice(graph, x, -1, index, 1); }

static Hsv hsv_of(Graph *graph, Node *rgb) {
  Node *value = op_reduce_axis(graph, REDUCE_MAX, rgb, -1, true), *zero = op_real(graph, 0);
  Node *range = op_subtract(graph, value, op_reduce_axis(graph, REDUCE_MIN, rgb, -1, true));
  Node *sixths = NULL;
  for (int top = 2; top >= 0; top--) {
    Node *lean = op_subtract(graph, channel(graph, rgb, (top + 1) % 3), channel(graph, rgb, (top + 2) % 3));
    Node *own = op_offset(graph, op_divide(graph, lean, range), 2 * top);
    sixths =
        top == 2 ? own : op_select(graph, op_binary(graph, MAP_EQUAL, channel(graph, rgb, top), value), own, sixths);
  }
  Node *hue = op_binary(graph, MAP_MODULO, op_scale(graph, sixths, 1.0 / 6), op_real(graph, 1));
  return (Hsv){op_select(graph, op_not(graph, range), zero, hue),
               op_select(graph, op_compare(graph, value, MAP_LESS_EQUAL, 0), zero, op_divide(graph, range, value)),
               value};
}

// How much of red, green and blue a hue has at full saturation.
static Node *pure_colour(Graph *graph, Node *hue) {
  Node *centres = op_constant(graph, KILN_FLOAT32, SHAPE(3), (const float[]){3, 2, 4});
  Node *gradients = op_constant(graph, KILN_FLOAT32, SHAPE(3), (const float[]){1, -1, -1});
  Node *heights = op_constant(graph, KILN_FLOAT32, SHAPE(3), (const float[]){-1, 2, 2});
  Node *distance = op_unary(graph, MAP_ABS, op_subtract(graph, op_scale(graph, hue, 6), centres));
  return op_clamp(graph, op_add(graph, op_multiply(graph, distance, gradients), heights), 0, 1);
}

static Node *rgb_of(Graph *graph, Hsv hsv) {
  Node *lack = op_multiply(graph, hsv.saturation, op_offset(graph, pure_colour(graph, hsv.hue), -1));
  return op_multiply(graph, op_offset(graph, lack, 1), hsv.value);
}

static bool has_three_channels(const Node *x) {
  if (x && size_is_free(shape_last(&x->shape)))
    fail_needs_fixed_size("the axis of the colours");
  else if (x && shape_last(&x->shape) != 3)
    error_record(KILN_ERROR_SHAPE, "%s does not have 3 channels", shape_text(&x->shape).text);
  return x && shape_last(&x->shape) == 3;
}

Node *op_rgb_to_hsv(Graph *graph, Node *x) {
  if (!has_three_channels(x)) return NULL;
  const Hsv hsv = hsv_of(graph, x);
  return op_concat(graph, (Node *[]){hsv.hue, hsv.saturation, hsv.value}, 3, -1);
}

Node *op_hsv_to_rgb(Graph *graph, Node *x) {
  if (!has_three_channels(x)) return NULL;
  return rgb_of(graph, (Hsv){channel(graph, x, 0), channel(graph, x, 1), channel(graph, x, 2)});
}

// The least and greatest channel keep their values, whatever their signs.
Node *op_adjust_hue(Graph *graph, Node *x, Node *turn) {
  if (!has_three_channels(x)) return NULL;
  const Hsv hsv = hsv_of(graph, x);
  Node *hue = op_binary(graph, MAP_MODULO, op_add(graph, hsv.hue, turn), op_real(graph, 1));
  Node *least = op_reduce_axis(graph, REDUCE_MIN, x, -1, true);
  return op_add(graph, least, op_multiply(graph, op_subtract(graph, hsv.value, least), pure_colour(graph, hue)));
}

Node *op_adjust_saturation(Graph *graph, Node *x, Node *factor) {
  if (!has_three_channels(x)) return NULL;
  Hsv hsv = hsv_of(graph, x);
  hsv.saturation = op_clamp(graph, op_multiply(graph, hsv.saturation, factor), 0, 1);
  return rgb_of(graph, hsv);
}
