// Every check is a checked gather, which all devices have. One that is not about a gather's own indices looks its
// verdict up in a table of a single zero, and adds that to the operand, so that it is computed when the operand is.
#include "ops/checked.h"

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
  // A check would keep a model's shape arithmetic from being worked out.
  const bool is_shape_arithmetic = y->op == OP_SIZES && (node_is_known(x) || node_holds_batch_size(graph->sizes, y));
  if (!divides || node_is_real(x) || !node_is_integer(y) || is_shape_arithmetic) return y;
  return checked_operand(graph, y, op_compare(graph, y, MAP_EQUAL, 0), CHECKED_DIVISOR, only_if);
}
