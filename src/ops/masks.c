// Selects the elements that a mask names, and the distinct ones.
#include "ops/counts.h"
#include "ops/shared.h"

static Node *flattened(Graph *graph, Node *x) { return x ? op_merge_axes(graph, x, 0, x->shape.rank) : NULL; }

Node *op_compact(Graph *graph, Node *mask) {
  mask = op_cast(graph, mask, KILN_BOOL);
  return op_node(graph, &(Node){OP_COMPACT, .inputs = &mask, .input_count = 1});
}

Node *op_flat_nonzero(Graph *graph, Node *mask) {
  mask = flattened(graph, op_cast(graph, mask, KILN_BOOL));
  Node *positions = op_compact(graph, mask);
  return positions ? op_take_first(graph, positions, 0, op_reduce(graph, REDUCE_SUM, mask, 1, false)) : NULL;
}

Node *op_nonzero(Graph *graph, Node *mask) {
  Node *rest = op_flat_nonzero(graph, mask), *coordinates[MAX_RANK];
  if (!rest) return NULL;
  const int rank = mask->shape.rank;
  if (rank == 0) return op_full(graph, KILN_INT32, SHAPE(rest->shape.dims[0], 0), 0);
  for (int axis = rank - 1; axis > 0; axis--) {
    Node *size = op_size(graph, mask->shape.dims[axis]);
    coordinates[axis] = op_binary(graph, MAP_MODULO, rest, size);
    rest = op_binary(graph, MAP_FLOOR_DIVIDE, rest, size);
  }
  coordinates[0] = rest;
  return op_stack(graph, coordinates, rank, 1);
}

Node *op_boolean_mask(Graph *graph, Node *x, Node *mask, int64_t axis) {
  int at;
  if (!x || !mask || resolve_axis(axis, x->shape.rank, &at) != KILN_OK) return NULL;
  x = op_merge_axes(graph, x, at, at + mask->shape.rank);
  if (!x) return NULL;
  // The reshape holds those axes to the size of the mask.
  Shape covered = x->shape;
  shape_set(&covered, at, shape_count(graph->sizes, &mask->shape, 0, mask->shape.rank));
  Node *positions = op_flat_nonzero(graph, mask);
  return positions ? op_gather(graph, op_reshape(graph, x, covered), positions, at, 0) : NULL;
}

// The positions that sort a vector, with equal elements in their order.
static Node *ascending_order(Graph *graph, Node *x) {
  if (x && x->type == KILN_BOOL) x = op_cast(graph, x, KILN_INT32);
  if (!x) return NULL;
  return op_top_k(graph, node_is_real(x) ? op_unary(graph, MAP_NEGATE, x) : op_invert(graph, x), x->shape.dims[0]);
}

static Node *pick(Graph *graph, Node *x, Node *indices) { return op_gather(graph, x, indices, 0, 0); }

// A stable sort brings equal elements together in runs, each with the first occurrence at its start.
kiln_status op_unique(Graph *graph, Node *x, bool sorted, Unique *unique) {
  if (!x) return error_status();
  if (x->shape.rank != 1)
    return fail(KILN_ERROR_SHAPE, "distinct values are found in a vector, not in %s", shape_text(&x->shape).text);
  if (x->shape.batched) return fail_needs_fixed_batch("finding the distinct values of a batch");
  const Size length = x->shape.dims[0];
  Node *one = op_scalar(graph, KILN_INT32, 1), *places = op_iota(graph, length);
  Node *order = ascending_order(graph, x), *in_order = pick(graph, x, order);
  Node *differs = op_binary(graph, MAP_NOT_EQUAL, in_order, pick(graph, in_order, op_subtract(graph, places, one)));
  Node *starts_run = op_binary(graph, MAP_MAXIMUM, differs, op_binary(graph, MAP_LESS, places, one));
  Node *starts = op_flat_nonzero(graph, starts_run);
  if (!starts) return error_status();
  Node *ends = op_slice(graph, op_concat(graph, (Node *[]){starts, op_sizes(graph, &(Dim){length}, 1)}, 2, 0), 0, 1,
                        starts->shape.dims[0]);
  Node *runs = op_subtract(graph, op_scan(graph, REDUCE_SUM, starts_run, 0, false, false), one);
  *unique = (Unique){.firsts = pick(graph, order, starts),
                     .inverse = pick(graph, runs, ascending_order(graph, order)),
                     .occurrences = op_subtract(graph, ends, starts)};
  if (!sorted) {
    Node *by_first = ascending_order(graph, unique->firsts);
    unique->firsts = pick(graph, unique->firsts, by_first);
    unique->inverse = pick(graph, ascending_order(graph, by_first), unique->inverse);
    unique->occurrences = pick(graph, unique->occurrences, by_first);
  }
  unique->values = pick(graph, x, unique->firsts);
  return unique->values && unique->inverse && unique->occurrences ? KILN_OK : error_status();
}
