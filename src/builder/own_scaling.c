// One op proves nothing: a model may divide by 127.5 because it has just multiplied by 255. So the pixels are followed
// through every op that only moves, scales or shifts them, and what is judged is the whole map up to each op that does
// anything else. Constants differ from channel to channel, so the map's two numbers are kept as intervals.
#include "builder/own_scaling.h"

#include <math.h>
#include <stdlib.h>

#include "graph/op_table.h"
#include "passes/affine.h"
#include "passes/ranges.h"

// A tensor whose elements are gain * (level - zero).
typedef struct Scaled {
  bool is_pixels;
  Bounds gain, zero;
  bool named_white;  // on the way here, the gain was just that of x / 255 or x / 127.5
} Scaled;

static Bounds point(double value) { return (Bounds){value, value}; }
static bool within(Bounds a, double low, double high) { return bounds_within(a, (Bounds){low, high}); }

static Bounds product(Bounds a, Bounds b) {
  return bounds_hull(bounds_hull(point(a.low * b.low), point(a.low * b.high)),
                     bounds_hull(point(a.high * b.low), point(a.high * b.high)));
}

static Bounds reciprocal(Bounds a) {
  return a.low > 0 || a.high < 0 ? (Bounds){1 / a.high, 1 / a.low} : (Bounds){-INFINITY, INFINITY};
}

static Bounds extent_of(const Node *constant) {
  Bounds extent = {INFINITY, -INFINITY};
  for (int64_t i = 0; i < node_elements(constant); i++) extent = bounds_hull(extent, point(constant_at(constant, i)));
  return extent;
}

// What the levels have been divided by. A negative gain, as in 1 - x / 255, only inverts the picture.
static Bounds divisor_of(const Scaled *x) { return reciprocal(product(x->gain, point(x->gain.high < 0 ? -1 : 1))); }

static Scaled apply_affine(Scaled x, const Node *node, const Node *constant) {
  const MapFunction function = node->as.map.function;
  const Bounds operand = constant ? extent_of(constant) : point(-1);
  if (function == MAP_ADD || function == MAP_SUBTRACT) {
    const Bounds levels = product(product(operand, point(function == MAP_ADD ? -1 : 1)), reciprocal(x.gain));
    x.zero = (Bounds){x.zero.low + levels.low, x.zero.high + levels.high};
    if (function == MAP_SUBTRACT && node->inputs[0] == constant) x.gain = product(x.gain, point(-1));
  } else {
    x.gain = product(x.gain, function == MAP_DIVIDE ? reciprocal(operand) : operand);
  }
  x.named_white |= within(divisor_of(&x), 254.5, 256.5) || within(divisor_of(&x), 126.5, 128.5);
  return x;
}

static Scaled follow(const Node *node, const Scaled *scaled) {
  const Node *constant, *operand = affine_operand(node, &constant);
  if (operand)
    return scaled[operand->index].is_pixels ? apply_affine(scaled[operand->index], node, constant) : (Scaled){0};
  if (!op_info(node->op)->only_moves && node->op != OP_RESIZE && !(node->op == OP_CAST && node->type != KILN_BOOL))
    return (Scaled){0};
  Scaled x = scaled[node->inputs[0]->index];
  for (int i = 1; node->op == OP_CONCAT && i < node->input_count; i++) {
    const Scaled *part = &scaled[node->inputs[i]->index];
    x = (Scaled){x.is_pixels && part->is_pixels, bounds_hull(x.gain, part->gain), bounds_hull(x.zero, part->zero),
                 x.named_white && part->named_white};
  }
  return x;
}

static bool is_for_8_bits(const Scaled *x) {
  const Bounds divisor = divisor_of(x);
  // Once white has been named, a standardisation of dark or flat pictures may follow, but not one that undoes it.
  if (x->named_white && within(divisor, 4, 512)) return true;
  // A mean and a deviation that only such levels have, or the mean of photographs alone.
  return (within(divisor, 32, 256.5) && within(x->zero, 16, 240)) ||
         (within(divisor, 0.99, 256.5) && within(x->zero, 64, 192));
}

static bool is_for_deep_levels(const Scaled *x) {
  return !x->named_white && (within(divisor_of(x), 512, 65536.5) || within(x->zero, 256, 65535));
}

typedef struct Votes {
  int for_8_bits, for_deep_levels, against;
} Votes;

// The untouched pixels say nothing where they only bypass the network, as in a denoiser's last subtraction.
static void vote(const Scaled *x, bool is_weighed, Votes *votes) {
  if (!x->is_pixels) return;
  if (is_for_8_bits(x))
    votes->for_8_bits++;
  else if (is_for_deep_levels(x))
    votes->for_deep_levels++;
  else if (is_weighed || !within(x->gain, 1, 1) || !within(x->zero, 0, 0))
    votes->against++;
}

kiln_status own_scaling_of(const Graph *graph, OwnScaling *scaling) {
  Scaled *scaled = HEAP_NEW(Scaled, graph->nodes.count);
  if (!scaled) return error_status();
  const Node *input = graph->inputs.items[0].node;
  Votes votes = {0};
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    scaled[i] = node == input ? (Scaled){true, point(1), point(0)} : follow(node, scaled);
    for (int j = 0; !scaled[i].is_pixels && j < node->input_count; j++)
      vote(&scaled[node->inputs[j]->index], node->op == OP_CONV || node->op == OP_MATMUL, &votes);
  }
  for (size_t i = 0; i < graph->outputs.count; i++) vote(&scaled[graph->outputs.items[i].node->index], false, &votes);
  free(scaled);
  const bool agree = !votes.against && (votes.for_8_bits > 0) != (votes.for_deep_levels > 0);
  *scaling = !agree ? OWN_SCALING_UNCLEAR : votes.for_8_bits ? OWN_SCALING_8_BIT : OWN_SCALING_DEEP;
  return KILN_OK;
}
