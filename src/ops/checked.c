// Every check is a checked gather, which all devices have. One that is not about a gather's own indices looks its
// verdict up in a table of a single zero, and adds that to the operand, so that it is computed when the operand is.
#include "ops/checked.h"

#include "graph/counts.h"
#include "ops/arithmetic.h"

kiln_status only_if_also(Graph *graph, Node **only_if, Node *condition) {
  condition = op_cast(graph, condition, KILN_BOOL);
  if (*only_if) condition = op_binary(graph, MAP_MINIMUM, *only_if, condition);
  if (!condition) return error_status();
  *only_if = condition;
  return KILN_OK;
}

static Node *checked_gather(Graph *graph, Node *x, Node *indices, GatherAttributes gather, Node *only_if) {
  if (only_if) indices = op_select(graph, only_if, indices, op_scalar(graph, KILN_INT32, 0));
  return op_node(graph, &(Node){OP_GATHER, .as.gather = gather, .inputs = (Node *[]){x, indices}, .input_count = 2});
}

// The position of the first index that may lie outside the axis, or -1.
static int64_t first_outside(Graph *graph, const Node *indices, Size size) {
  for (int64_t i = 0; i < node_elements(indices); i++) {
    const int64_t index = (int64_t)constant_at(indices, i);
    if (index < 0 || !size_is_at_least(graph->sizes, size, index + 1)) return i;
  }
  return -1;
}

Node *op_look_up(Graph *graph, Node *x, Node *indices, int64_t axis, int64_t batch_axes, Node *only_if) {
  int at;
  indices = op_as_indices(graph, indices);
  if (!x || !indices || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  if (batch_axes < 0) batch_axes += indices->shape.rank;
  const Size size = x->shape.dims[at];
  // op_gather refuses a look-up along the batch, and batch axes that make no sense.
  if (shape_is_batched(&x->shape, at) || batch_axes < 0 || batch_axes > at ||
      node_holds_batch_size(graph->sizes, indices))
    return op_gather(graph, x, indices, at, batch_axes);
  if (node_is_constant(indices)) {
    const int64_t outside = first_outside(graph, indices, size);
    if (outside < 0) return op_gather(graph, x, indices, at, batch_axes);
    if (!only_if && !size_is_free(size))
      return fail_null(KILN_ERROR_SHAPE, "the index %.0f is out of range for an axis of size %lld",
                       constant_at(indices, outside), (long long)size);
  }
  return checked_gather(graph, x, indices, (GatherAttributes){at, (int32_t)batch_axes, CHECKED_LOOK_UP}, only_if);
}

Node *op_from_start(Graph *graph, Node *indices, Size size) {
  indices = op_as_indices(graph, indices);
  return op_select(graph, op_compare(graph, indices, MAP_LESS, 0), op_add(graph, indices, op_size(graph, size)),
                   indices);
}

static Node *checked_operand(Graph *graph, Node *operand, Node *is_bad, Checked kind, Node *only_if) {
  double verdict;
  if (!is_bad) return NULL;
  if (!node_elements(is_bad) || (is_uniform(is_bad, &verdict) && verdict == 0)) return operand;
  if (node_is_constant(is_bad) && !only_if) return fail_null(KILN_ERROR_SHAPE, "it has %s", checked_fault(kind));
  Node *zeros = checked_gather(graph, op_integers(graph, (const int64_t[]){0}, 1), op_cast(graph, is_bad, KILN_INT32),
                               (GatherAttributes){.checked = kind}, only_if);
  return op_add(graph, operand, op_cast(graph, zeros, operand->type));
}

// ---- Conditions

static Node *reduce_each_sample(Graph *graph, Reduction reduction, Node *x) {
  return x ? op_reduce(graph, reduction, x, ((1u << x->shape.rank) - 1) & ~x->shape.batched, false) : NULL;
}

// Reals are faster to sum than truths, and x - x is NaN just where x is not finite.
Node *op_is_all_finite(Graph *graph, Node *x) {
  return op_compare(graph, reduce_each_sample(graph, REDUCE_SUM, op_subtract(graph, x, x)), MAP_EQUAL, 0);
}

static kiln_status require_of_sizes(Graph *graph, const Node *holds, Checked kind) {
  if (node_holds_batch_size(graph->sizes, holds)) return fail_needs_fixed_batch("a condition on the batch size");
  for (int64_t i = 0; i < node_elements(holds); i++) {
    const Size truth = node_is_constant(holds) ? constant_at(holds, i) != 0 : holds->sizes[i];
    if (truth == 0) return fail(KILN_ERROR_SHAPE, "it has %s", checked_fault(kind));
    if (truth != 1) TRY(size_state_truth(graph->sizes, truth, graph->layer));
  }
  return KILN_OK;
}

static bool can_carry(const Node *x, const Node *zeros) {
  return !zeros->shape.batched ||
         (zeros->shape.rank == 1 && x->shape.batched == 1 && x->shape.dims[0] == zeros->shape.dims[0]);
}

// Makes x wait for the zeros. A last softmax or sigmoid stays the last op, since that is how a classifier is known.
static Node *after_zeros(Graph *graph, Node *x, Node *zeros) {
  if (!can_carry(x, zeros)) zeros = op_reduce(graph, REDUCE_MAX, zeros, (1u << zeros->shape.rank) - 1, false);
  if (x->op == OP_SOFTMAX || node_is_map(x, MAP_SIGMOID)) {
    Node *logits = zeros ? after_zeros(graph, x->inputs[0], zeros) : NULL;
    return op_node(graph, &(Node){x->op, .as = x->as, .inputs = &logits, .input_count = 1});
  }
  zeros = op_cast(graph, op_append_axes(graph, zeros, x->shape.rank), x->type);
  return op_binary(graph, x->type == KILN_BOOL ? MAP_MAXIMUM : MAP_SUBTRACT, x, zeros);
}

Node *op_checked(Graph *graph, Node *operand, Node *holds, Checked kind, Node *only_if) {
  holds = op_cast(graph, holds, KILN_BOOL);
  if (!operand || !holds) return NULL;
  double verdict;
  if (!node_elements(holds) || (is_uniform(holds, &verdict) && verdict != 0)) return operand;
  if (only_if && !(holds = op_binary(graph, MAP_MAXIMUM, holds, op_not(graph, only_if)))) return NULL;
  // A rule would not keep the nodes that bind its counts, so a condition on those is checked as data.
  if (node_is_known(holds) && !node_depends_on_counts(graph->sizes, holds))
    return require_of_sizes(graph, holds, kind) == KILN_OK ? operand : NULL;
  Node *is_bad = op_cast(graph, op_not(graph, reduce_each_sample(graph, REDUCE_MIN, holds)), KILN_INT32);
  Node *zeros = checked_gather(graph, op_integers(graph, (const int64_t[]){0}, 1), is_bad,
                               (GatherAttributes){.checked = kind}, NULL);
  return zeros ? after_zeros(graph, operand, zeros) : NULL;
}

// ---- Indices and divisors

Node *op_checked_indices(Graph *graph, Node *indices, int32_t least, Node *end, Node *only_if) {
  indices = op_as_indices(graph, indices);
  Node *is_bad = op_binary(graph, MAP_MAXIMUM, op_compare(graph, indices, MAP_LESS, least),
                           op_binary(graph, MAP_LESS_EQUAL, end, indices));
  return checked_operand(graph, indices, is_bad, CHECKED_INDICES, only_if);
}

Node *op_checked_coordinates(Graph *graph, const Node *x, Node *coordinates, Node *only_if) {
  if (!x || !coordinates) return NULL;
  const Size depth = shape_last(&coordinates->shape);
  // The op that takes them refuses coordinates that do not fit, and those along the batch.
  if (size_is_free(depth) || depth > x->shape.rank || x->shape.batched & ((1u << depth) - 1)) return coordinates;
  Dim sizes[MAX_RANK] = {{0}};
  for (int axis = 0; axis < depth; axis++) sizes[axis] = shape_dim(&x->shape, axis);
  return op_checked_indices(graph, coordinates, 0, op_sizes(graph, sizes, (int)depth), only_if);
}

Node *op_checked_divisor(Graph *graph, MapFunction function, Node *x, Node *y, Node *only_if) {
  if (!x || !y) return NULL;
  const bool divides =
      function == MAP_DIVIDE || function == MAP_FLOOR_DIVIDE || function == MAP_MODULO || function == MAP_REMAINDER;
  if (node_is_real(x) || !node_is_integer(y)) return y;
  if (function == MAP_POWER)
    return op_checked(graph, y, op_not(graph, op_compare(graph, y, MAP_LESS, 0)), CHECKED_EXPONENT, only_if);
  if (!divides) return y;
  // A check on the data would keep a model's shape arithmetic from being worked out, so a size gets a rule instead.
  if (y->op == OP_SIZES && (node_is_known(x) || node_holds_batch_size(graph->sizes, y)))
    return op_checked(graph, y, op_compare(graph, y, MAP_NOT_EQUAL, 0), CHECKED_DIVISOR,
                      only_if && node_is_known(only_if) ? only_if : NULL);
  return checked_operand(graph, y, op_compare(graph, y, MAP_EQUAL, 0), CHECKED_DIVISOR, only_if);
}
