// Turns numbers that a graph computes into sizes.
#include "ops/counts.h"

#include "graph/key.h"
#include "ops/checked.h"
#include "ops/shared.h"

// A model that masks two tensors alike computes the mask's sum twice, some ten nodes deep, and must get one count. So
// a count is known by the first nodes of a walk up from its value, and by the identity of those where the walk stops.
static void write_computation(const Node *node, int *nodes_left, Writer *key) {
  const bool is_described = node->op != OP_INPUT && node->input_count <= 3 && (*nodes_left)-- > 0;
  write_u64(key, is_described ? 0 : (uintptr_t)node);
  if (!is_described) return;
  node_write_key(node, key);
  write_u32(key, (uint32_t)node->input_count);
  for (int i = 0; i < node->input_count; i++) write_computation(node->inputs[i], nodes_left, key);
}

static Node *add_binder(Graph *graph, Node *value, Size bound) {
  const Size count = size_new_count(graph->sizes, bound);
  if (count == SIZE_UNKNOWN) return NULL;
  return graph_add(graph,
                   &(Node){OP_BIND_COUNT, .as.bind_count = {(int32_t)count}, .inputs = &value, .input_count = 1});
}

static Node *binder_of(Graph *graph, Node *value, Size bound) {
  enum { MOST_DESCRIBED_NODES = 32 };
  Table *known = &graph->folding.counts;
  Writer key = {0};
  int nodes_left = MOST_DESCRIBED_NODES;
  write_u64(&key, (uint64_t)bound);
  write_computation(value, &nodes_left, &key);
  Node *binder = NULL;
  if (writer_status(&key) == KILN_OK && !(binder = table_find(known, key.data, key.size))) {
    binder = add_binder(graph, value, bound);
    if (binder && table_store(known, key.data, key.size, binder) != KILN_OK) binder = NULL;
  }
  writer_free(&key);
  return binder;
}

Size op_count(Graph *graph, Node *value, Size bound) {
  SizeTable *sizes = graph->sizes;
  value = op_reshape(graph, op_as_indices(graph, value), SCALAR_SHAPE);
  if (!value) return SIZE_UNKNOWN;
  if (bound == 0) return 0;
  if (!node_is_known(value)) {
    const Size greatest = value_upper_bound(sizes, value);
    if (greatest != NO_BOUND) bound = bound == NO_BOUND ? greatest : size_minimum(sizes, bound, greatest);
    const Node *binder = binder_of(graph, value, size_maximum(sizes, bound, 0));
    return binder ? binder->as.bind_count.count : SIZE_UNKNOWN;
  }
  Dim known;
  int count;
  if (known_sizes(graph, value, &known, 1, &count) != KILN_OK) return SIZE_UNKNOWN;
  if (known.batched) return (void)fail_needs_fixed_batch("a count that depends on the batch size"), SIZE_UNKNOWN;
  return size_maximum(sizes, bound == NO_BOUND ? known.size : size_minimum(sizes, known.size, bound), 0);
}

Node *op_take_first(Graph *graph, Node *x, int64_t axis, Node *count) {
  int at;
  if (!x || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  const Size size = op_count(graph, count, x->shape.dims[at]);
  return size == SIZE_UNKNOWN ? NULL : op_slice(graph, x, at, 0, size);
}

// Clipping it before it becomes a count gives that a bound.
kiln_status computed_slice_bound(Graph *graph, Node *value, Size size, int64_t step, Dim *bound) {
  if (!value || node_is_known(value) || step < 0) return computed_sizes(graph, value, bound, 1, &(int){0});
  *bound = (Dim){op_count(graph, op_from_start(graph, value, size), size), false};
  return bound->size == SIZE_UNKNOWN ? error_status() : KILN_OK;
}

static Size unless_one(SizeTable *sizes, Size size, Size otherwise) {
  return size_apply(sizes, SIZE_SELECT, KILN_INT64, size_apply(sizes, SIZE_EQUAL, KILN_INT64, size, 1, 0), otherwise,
                    size);
}

static bool may_count_one(const SizeTable *sizes, Size size) {
  return size_depends_on_data(sizes, size) && size_least(sizes, size) <= 1;
}

Node *op_broadcast_counts(Graph *graph, Node *x, const Shape *to) {
  SizeTable *sizes = graph->sizes;
  for (int axis = 0; x && x->shape.rank == to->rank && axis < to->rank; axis++) {
    const Size own = x->shape.dims[axis], wanted = to->dims[axis];
    if (own == wanted || wanted == 1 || !may_count_one(sizes, own) || shape_is_batched(to, axis) ||
        shape_is_batched(&x->shape, axis))
      continue;
    Node *rows = op_binary(graph, MAP_MINIMUM, op_iota(graph, unless_one(sizes, own, wanted)),
                           op_size(graph, size_subtract(sizes, own, 1)));
    x = op_gather(graph, x, op_reshape(graph, rows, SHAPE(wanted)), axis, 0);  // the reshape holds it to that size
  }
  return x;
}

kiln_status broadcast_counts_together(Graph *graph, Node **operands, int count) {
  SizeTable *sizes = graph->sizes;
  if (!sizes->counts.count) return KILN_OK;
  Shape common = operands[0]->shape;
  for (int i = 1; i < count; i++)
    for (int axis = 0; axis < common.rank; axis++) {
      const Dim so_far = shape_dim(&common, axis), next = shape_dim(&operands[i]->shape, axis);
      if (dim_is_one(next)) continue;
      if (dim_is_one(so_far) || !may_count_one(sizes, next.size))
        shape_set(&common, axis, next);
      else if (so_far.size != next.size && may_count_one(sizes, so_far.size))
        common.dims[axis] = unless_one(sizes, so_far.size, next.size);
    }
  for (int i = 0; i < count; i++)
    if (!(operands[i] = op_broadcast_counts(graph, operands[i], &common))) return error_status();
  return KILN_OK;
}
