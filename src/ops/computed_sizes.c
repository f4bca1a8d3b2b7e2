// Reads a tensor of sizes of which some depend on the data, and finds bounds for the counts that those become.
//
// The bounds matter because a GPU sets memory aside, and sizes its grids, by them. Unlike those of passes/ranges.h they
// are expressions, so that the number of boxes under a mask is known to be at most the number of anchors.
#include "ops/counts.h"
#include "ops/shared.h"

enum { NO_LOWER_BOUND = -(1 << 29), MOST_VISITS = 64 };

typedef struct SizeBounds {
  Size least, greatest;
} SizeBounds;
static const SizeBounds unbounded = {NO_LOWER_BOUND, NO_BOUND};

static bool is_bounded(SizeBounds a) { return a.least != NO_LOWER_BOUND && a.greatest != NO_BOUND; }

static SizeBounds checked(SizeTable *sizes, SizeBounds a) {
  if (!size_is_whole(sizes, a.least) || (!size_is_free(a.least) && a.least < NO_LOWER_BOUND)) a.least = NO_LOWER_BOUND;
  if (!size_is_whole(sizes, a.greatest) || a.greatest > NO_BOUND) a.greatest = NO_BOUND;
  return a;
}

// The bounds of min(a, b), or of max(a, b).
static SizeBounds extreme(SizeTable *sizes, bool is_maximum, SizeBounds a, SizeBounds b) {
  const Size lower = a.least == NO_LOWER_BOUND ? b.least : a.least;
  const Size upper = a.greatest == NO_BOUND ? b.greatest : a.greatest;
  const bool has_both_lower = a.least != NO_LOWER_BOUND && b.least != NO_LOWER_BOUND;
  const bool has_both_upper = a.greatest != NO_BOUND && b.greatest != NO_BOUND;
  if (is_maximum)
    return (SizeBounds){has_both_lower ? size_maximum(sizes, a.least, b.least) : lower,
                        has_both_upper ? size_maximum(sizes, a.greatest, b.greatest) : NO_BOUND};
  return (SizeBounds){has_both_lower ? size_minimum(sizes, a.least, b.least) : NO_LOWER_BOUND,
                      has_both_upper ? size_minimum(sizes, a.greatest, b.greatest) : upper};
}

static SizeBounds either(SizeTable *sizes, SizeBounds a, SizeBounds b) {
  return (SizeBounds){extreme(sizes, false, a, b).least, extreme(sizes, true, a, b).greatest};
}

static SizeBounds map_bounds(SizeTable *sizes, MapFunction function, SizeBounds a, SizeBounds b) {
  if (function == MAP_MINIMUM || function == MAP_MAXIMUM) return extreme(sizes, function == MAP_MAXIMUM, a, b);
  if (function == MAP_SELECT || function == MAP_COPY) return either(sizes, a, b);
  if (!is_bounded(a) || !is_bounded(b)) return unbounded;
  const bool is_natural = size_is_at_least(sizes, a.least, 0) && size_is_at_least(sizes, b.least, 0);
  switch (function) {
    case MAP_ADD: return (SizeBounds){size_add(sizes, a.least, b.least), size_add(sizes, a.greatest, b.greatest)};
    case MAP_SUBTRACT:
      return (SizeBounds){size_subtract(sizes, a.least, b.greatest), size_subtract(sizes, a.greatest, b.least)};
    case MAP_MULTIPLY: return is_natural ? (SizeBounds){0, size_multiply(sizes, a.greatest, b.greatest)} : unbounded;
    case MAP_DIVIDE:
    case MAP_FLOOR_DIVIDE:
    case MAP_MODULO: return is_natural ? (SizeBounds){0, (function == MAP_MODULO ? b : a).greatest} : unbounded;
    default: return unbounded;
  }
}

static SizeBounds known_bounds(SizeTable *sizes, const Node *node) {
  SizeBounds bounds = {0, 0};
  for (int64_t i = 0; i < node_elements(node); i++) {
    const double number = node->op == OP_SIZES ? 0 : constant_at(node, i);
    if (number <= NO_LOWER_BOUND || number >= NO_BOUND) return unbounded;
    const Size size = node->op == OP_SIZES ? node->sizes[i] : (Size)number;
    bounds = i ? either(sizes, bounds, (SizeBounds){size, size}) : (SizeBounds){size, size};
  }
  return bounds;
}

static SizeBounds bounds_of(SizeTable *sizes, const Node *node, int *visits_left);

static SizeBounds reduction_bounds(SizeTable *sizes, const Node *node, int *visits_left) {
  const ReduceAttributes *reduce = &node->as.reduce;
  const Size count =
      shape_count(sizes, &node->inputs[0]->shape, reduce->first_axis, reduce->first_axis + reduce->axis_count).size;
  if (reduce->reduction == REDUCE_ARG_MIN || reduce->reduction == REDUCE_ARG_MAX) return (SizeBounds){0, count};
  const SizeBounds each = bounds_of(sizes, node->inputs[0], visits_left);
  if (reduce->reduction == REDUCE_SUM) return map_bounds(sizes, MAP_MULTIPLY, each, (SizeBounds){0, count});
  if (reduce->reduction == REDUCE_PRODUCT) return unbounded;
  if (size_is_at_least(sizes, count, 1)) return each;
  return reduce->reduction == REDUCE_MAX ? (SizeBounds){NO_LOWER_BOUND, each.greatest} : unbounded;
}

static SizeBounds op_bounds(SizeTable *sizes, const Node *node, int *visits_left) {
  if (node_is_known(node)) return known_bounds(sizes, node);
  if (node->op == OP_IOTA) return (SizeBounds){0, node->shape.dims[0]};
  if (node->op == OP_REDUCE) return reduction_bounds(sizes, node, visits_left);
  if (node->op == OP_TOP_K || node->op == OP_COMPACT)
    return (SizeBounds){node->op == OP_TOP_K ? 0 : -1, shape_last(&node->inputs[0]->shape)};
  if (node->op == OP_MAP) {
    const SizeBounds a = bounds_of(sizes, node->inputs[node->as.map.function == MAP_SELECT], visits_left);
    return map_bounds(sizes, node->as.map.function, a,
                      bounds_of(sizes, node->inputs[node->input_count - 1], visits_left));
  }
  if (node->op != OP_CAST && (!op_info(node->op)->only_moves || node->op == OP_PAD)) return unbounded;
  SizeBounds bounds = bounds_of(sizes, node->inputs[0], visits_left);
  for (int i = 1; node->op == OP_CONCAT && i < node->input_count; i++)
    bounds = either(sizes, bounds, bounds_of(sizes, node->inputs[i], visits_left));
  if (node->op == OP_CAST && node->as.cast.wraps && !is_bounded(bounds)) return unbounded;
  return node->op == OP_GATHER ? either(sizes, bounds, (SizeBounds){0, 0}) : bounds;
}

// Only signed integers of 32 bits or more are followed, since sizes do not make those wrap round.
static SizeBounds bounds_of(SizeTable *sizes, const Node *node, int *visits_left) {
  if (node->type == KILN_BOOL) return (SizeBounds){0, 1};
  if ((node->type != KILN_INT32 && node->type != KILN_INT64) || node_holds_batch_size(sizes, node) ||
      (*visits_left)-- <= 0)
    return unbounded;
  return checked(sizes, op_bounds(sizes, node, visits_left));
}

Size value_upper_bound(SizeTable *sizes, const Node *value) {
  return bounds_of(sizes, value, &(int){MOST_VISITS}).greatest;
}

// ---- Elements

static Node *element(Graph *graph, Node *x, int64_t index, int *visits_left);

static Node *element_of_concat(Graph *graph, Node *x, int64_t index, int *visits_left) {
  const int64_t row = shape_product(&x->shape, x->as.concat.axis, x->shape.rank).size;
  int64_t offset = index % row;
  for (Node **part = x->inputs;; part++) {
    const int64_t length = shape_product(&(*part)->shape, x->as.concat.axis, x->shape.rank).size;
    if (offset < length) return element(graph, *part, index / row * length + offset, visits_left);
    offset -= length;
  }
}

static Node *element_of_map(Graph *graph, Node *x, int64_t index, int *visits_left) {
  Node *operands[3] = {NULL};
  for (int i = 0; i < x->input_count; i++)
    operands[i] = element(graph, x->inputs[i], broadcast_offset(&x->inputs[i]->shape, &x->shape, index), visits_left);
  return op_node(graph, &(Node){x->op, x->type, .as = x->as, .inputs = operands, .input_count = x->input_count});
}

// One element as a scalar. It is looked for further up, since a shape such as [n, 4] is known in part.
static Node *element(Graph *graph, Node *x, int64_t index, int *visits_left) {
  bool is_open = node_elements(x) > 1 && (*visits_left)-- > 0;
  for (int i = 0; i < x->input_count; i++) is_open &= !shape_has_free_size(&x->inputs[i]->shape);
  if (is_open && x->op == OP_RESHAPE) return element(graph, x->inputs[0], index, visits_left);
  if (is_open && x->op == OP_CONCAT) return element_of_concat(graph, x, index, visits_left);
  if (is_open && (x->op == OP_MAP || x->op == OP_CAST)) return element_of_map(graph, x, index, visits_left);
  return op_index(graph, op_merge_axes(graph, x, 0, x->shape.rank), 0, index);
}

Node *op_element(Graph *graph, Node *x, int64_t index) {
  if (!x) return NULL;
  if (x->shape.batched || shape_has_free_size(&x->shape) || index < 0 || index >= node_elements(x))
    return op_index(graph, op_merge_axes(graph, x, 0, x->shape.rank), 0, index);
  return element(graph, x, index, &(int){MOST_VISITS});
}

// ---- Sizes

// A number that may be negative is the difference of two counts, of which one at least is 0.
static kiln_status computed_size(Graph *graph, Node *value, Dim *size) {
  if (!value) return error_status();
  if (node_is_known(value)) return known_sizes(graph, value, size, 1, &(int){0});
  value = op_as_indices(graph, value);
  if (!value) return error_status();
  SizeTable *sizes = graph->sizes;
  const Size least = bounds_of(sizes, value, &(int){MOST_VISITS}).least;
  *size = (Dim){op_count(graph, value, NO_BOUND), false};
  if (size->size != SIZE_UNKNOWN && !size_is_at_least(sizes, least, 0)) {
    Node *opposite = op_unary(graph, MAP_NEGATE, op_binary(graph, MAP_MAXIMUM, value, op_size(graph, NO_LOWER_BOUND)));
    const Size negative = op_count(graph, opposite, size_subtract(sizes, 0, least));
    size->size = negative == SIZE_UNKNOWN ? negative : size_subtract(sizes, size->size, negative);
  }
  return size->size == SIZE_UNKNOWN ? error_status() : KILN_OK;
}

kiln_status computed_sizes(Graph *graph, Node *node, Dim *sizes, int capacity, int *count) {
  if (!node || node_is_known(node) || node->shape.batched || node_elements(node) > capacity)
    return known_sizes(graph, node, sizes, capacity, count);
  *count = (int)node_elements(node);
  for (int i = 0; i < *count; i++) TRY(computed_size(graph, op_element(graph, node, i), &sizes[i]));
  return KILN_OK;
}

kiln_status computed_shape(Graph *graph, Node *node, Shape *shape) {
  Dim sizes[MAX_RANK];
  int count;
  TRY(computed_sizes(graph, node, sizes, MAX_RANK, &count));
  *shape = SCALAR_SHAPE;
  for (int i = 0; i < count; i++) shape_append(shape, sizes[i]);
  return KILN_OK;
}

Size size_or_rest(SizeTable *sizes, Size size, Size rest) {
  const SizeExpression *found = size_expression(sizes, size);
  if (!found || size_is_at_least(sizes, size, 0)) return size == -1 ? rest : size;
  const SizeExpression e = *found;
  if (e.op == SIZE_SELECT && !size_is_free(e.operands[2]))
    return size_apply(sizes, SIZE_SELECT, KILN_INT64, e.operands[0], size_or_rest(sizes, e.operands[1], rest),
                      size_or_rest(sizes, e.operands[2], rest));
  return size_apply(sizes, SIZE_SELECT, KILN_INT64, size_apply(sizes, SIZE_EQUAL, KILN_INT64, size, -1, 0), rest, size);
}
