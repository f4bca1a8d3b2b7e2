// Takes attention's masks apart. A padding mask and a causal one are far smaller than their conjunction, and the causal
// one needs no memory at all.
#include "graph/attention.h"
#include "passes/attention_operands.h"
#include "passes/rewrite.h"

enum { DEEPEST = 12 };

// The axes of the two shapes fall into runs that hold the same elements. Within a run, x either is constant or becomes
// whole.
Node *follow_reshape(Graph *graph, Node *x, const Shape *from, const Shape *to) {
  if (!x) return NULL;
  Shape whole = x->shape, result = *to;
  for (int first = 0, start = 0; first < from->rank;) {
    int end = first + 1, stop;
    for (;; end++) {
      const Dim count = shape_count(graph->sizes, from, 0, end);
      for (stop = start; stop <= to->rank && !dim_equal(shape_count(graph->sizes, to, 0, stop), count);) stop++;
      if (stop <= to->rank || end == from->rank) break;
    }
    const bool is_constant = dim_is_one(shape_count(graph->sizes, &x->shape, first, end));
    for (int axis = first; axis < end && !is_constant; axis++) shape_set(&whole, axis, shape_dim(from, axis));
    for (int axis = start; axis < stop && axis < to->rank && is_constant; axis++)
      shape_set(&result, axis, (Dim){1, false});
    first = end;
    start = stop;
  }
  return op_reshape(graph, op_broadcast(graph, x, whole), result);
}

static bool is_conjunction(const Node *x) {
  return x->type == KILN_BOOL && (node_is_map(x, MAP_MINIMUM) || node_is_map(x, MAP_BIT_AND));
}

static kiln_status append_parts(Graph *graph, Node *x, int reserved, int depth, Modifiers *modifiers) {
  const int first = modifiers->count, rank = x->shape.rank;
  int axes[MAX_RANK];
  if (depth < DEEPEST && x->op == OP_BROADCAST)
    return append_parts(graph, x->inputs[0], reserved, depth + 1, modifiers);
  if (depth < DEEPEST && only_changes_unit_axes(x, axes)) {
    TRY(append_parts(graph, x->inputs[0], reserved, depth + 1, modifiers));
    for (Node **part = modifiers->items + first; part < modifiers->items + modifiers->count; part++)
      if (!(*part = follow_reshape(graph, *part, &x->inputs[0]->shape, &x->shape))) return error_status();
    return KILN_OK;
  }
  const bool covers_pairs =
      rank > 1 && !dim_is_one(shape_dim(&x->shape, rank - 1)) && !dim_is_one(shape_dim(&x->shape, rank - 2));
  if (depth < DEEPEST && is_conjunction(x) && covers_pairs && first + reserved + 2 <= MAX_SCORE_MODIFIERS) {
    TRY(append_parts(graph, x->inputs[0], reserved + 1, depth + 1, modifiers));
    return append_parts(graph, x->inputs[1], reserved, depth + 1, modifiers);
  }
  modifiers->items[modifiers->count++] = x;
  return KILN_OK;
}

kiln_status append_modifier(Graph *graph, Node *x, int reserved, Modifiers *modifiers) {
  return x ? append_parts(graph, x, reserved, 0, modifiers) : error_status();
}

// ---- The causal mask

// An integer tensor whose element is `constant` plus the sum of its coordinates times `slopes`. A comparison is true
// where that is not negative.
typedef struct Ramp {
  double constant, slopes[MAX_RANK];
} Ramp;

static Ramp ramp_sum(Ramp a, double sign, const Ramp *b) {
  a.constant += sign * b->constant;
  for (int axis = 0; axis < MAX_RANK; axis++) a.slopes[axis] += sign * b->slopes[axis];
  return a;
}

static bool ramp_of(const Node *x, int depth, Ramp *ramp) {
  Ramp a, b;
  int axes[MAX_RANK];
  *ramp = (Ramp){0, {x->op == OP_IOTA}};
  if (x->type != KILN_INT32 && x->type != KILN_INT64 && x->type != KILN_BOOL) return false;
  if (!x->input_count) return x->op == OP_IOTA || (x->type != KILN_BOOL && is_uniform(x, &ramp->constant));
  if (depth == DEEPEST || !ramp_of(x->inputs[0], depth + 1, &a)) return false;
  const bool takes_bools = x->inputs[0]->type == KILN_BOOL;
  if (x->op == OP_BROADCAST || (x->op == OP_CAST && !takes_bools && x->type != KILN_BOOL)) return *ramp = a, true;
  if (only_changes_unit_axes(x, axes)) {
    ramp->constant = a.constant;
    for (int axis = 0; axis < x->shape.rank; axis++) ramp->slopes[axis] = axes[axis] < 0 ? 0 : a.slopes[axes[axis]];
    return true;
  }
  if (x->op != OP_MAP || x->input_count != 2) return false;
  double zero;
  if (takes_bools) {
    *ramp = ramp_sum((Ramp){-1}, -1, &a);
    return node_is_map(x, MAP_EQUAL) && is_uniform(x->inputs[1], &zero) && zero == 0;
  }
  if (!ramp_of(x->inputs[1], depth + 1, &b)) return false;
  const MapFunction function = x->as.map.function;
  const bool compares = function == MAP_LESS || function == MAP_LESS_EQUAL;
  *ramp = compares ? ramp_sum(b, -1, &a) : ramp_sum(a, function == MAP_ADD ? 1 : -1, &b);
  ramp->constant -= function == MAP_LESS;
  return compares || function == MAP_ADD || function == MAP_SUBTRACT;
}

bool is_causal(const Node *modifier, const Shape *scores, double *hidden) {
  const int last = scores->rank - 1;
  const Size keys = scores->dims[last];
  for (int axis = 0; axis <= last; axis++)
    if (!dim_equal(shape_dim(&modifier->shape, axis), axis < last - 1 ? (Dim){1, false} : shape_dim(scores, axis)))
      return false;
  const bool is_mask = modifier->type == KILN_BOOL;
  if (!node_is_constant(modifier)) {
    Ramp ramp;
    return is_mask && ramp_of(modifier, 0, &ramp) && ramp.constant == 0 && ramp.slopes[last - 1] == 1 &&
           ramp.slopes[last] == -1;
  }
  if (keys < 2) return false;
  *hidden = is_mask ? 0 : constant_at(modifier, 1);
  return constant_is_triangle(modifier, is_mask, *hidden);
}
