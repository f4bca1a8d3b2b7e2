// Ops that select by value, so that the size of their results depends on the data: masks, sets and CTC decoding.
#include "import/tensorflow/op_table.h"
#include "ops/categories.h"
#include "ops/counts.h"
#include "ops/ctc.h"

static Node *lower_where(TfCall *call) { return op_nonzero(call->graph, call->in[0]); }

// The second versions have an axis, which Kiln takes only of a vector.
static Node *lower_unique(TfCall *call) {
  if (call->shared[0]) return call->shared[call->result];
  if (call->variant && call->in[0]->shape.rank != 1)
    return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln finds distinct values in a vector, but not distinct slices");
  Unique unique;
  TRY_OR_NULL(op_unique(call->graph, call->in[0], false, &unique));
  call->shared[0] = unique.values;
  call->shared[1] = unique.inverse;
  call->shared[2] = unique.occurrences;
  return call->shared[call->result];
}

// With the second operand put first, a value is in it when that is where the value first occurs.
static Node *lower_list_difference(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *removed = call->in[1];
  if (!call->shared[1]) {
    Unique unique;
    TRY_OR_NULL(op_unique(graph, op_concat(graph, (Node *[]){removed, x}, 2, 0), true, &unique));
    const Size start = removed->shape.dims[0];
    Node *firsts = op_gather(graph, unique.firsts, op_slice(graph, unique.inverse, 0, start, x->shape.dims[0]), 0, 0);
    call->shared[1] = op_flat_nonzero(graph, op_binary(graph, MAP_LESS_EQUAL, op_size(graph, start), firsts));
  }
  return call->result ? call->shared[1] : op_gather(graph, x, call->shared[1], 0, 0);
}

static Node *both(Graph *graph, Node *a, Node *b) { return op_binary(graph, MAP_MINIMUM, a, b); }

// The sets lie along the last axis. A stable sort of both brings equal values together in runs, with the first set's
// at the start, and one element of each run stands for it. The result is a sparse tensor.
static Node *lower_set_operation(TfCall *call) {
  enum { INDICES, VALUES, DENSE_SHAPE };
  enum { A_MINUS_B, B_MINUS_A, INTERSECTION, UNION };
  if (call->shared[call->result]) return call->shared[call->result];
  Graph *graph = call->graph;
  int operation;
  TRY_OR_NULL(tf_choice(call->node, "set_operation", "a-b b-a intersection union", &operation));
  Node *sets[] = {call->in[operation == B_MINUS_A], call->in[operation != B_MINUS_A]};
  Node *all = op_concat(graph, sets, 2, -1);
  if (!all) return NULL;
  const int last = all->shape.rank - 1;
  Size length;
  TRY_OR_NULL(axis_size(all, last, &length));
  Node *order = op_top_k(graph, op_invert(graph, all), length), *sorted = op_gather(graph, all, order, last, last);
  Node *of_first = op_binary(graph, MAP_LESS, order, op_size(graph, sets[0]->shape.dims[last]));
  Node *next = op_add(graph, op_iota(graph, length), op_scalar(graph, KILN_INT32, 1));
  Node *run_goes_on = both(graph, op_binary(graph, MAP_EQUAL, sorted, op_gather(graph, sorted, next, last, 0)),
                           op_binary(graph, MAP_LESS, next, op_size(graph, length)));
  Node *kept = operation == INTERSECTION
                   ? both(graph, run_goes_on, op_not(graph, op_gather(graph, of_first, next, last, 0)))
                   : op_not(graph, run_goes_on);
  if (operation != UNION) kept = both(graph, kept, of_first);

  Node *places = op_nonzero(graph, kept);
  Node *columns = op_gather_nd(graph, op_scan(graph, REDUCE_SUM, kept, last, true, false), places);
  Node *indices[] = {op_slice(graph, places, 1, 0, last), op_expand_dims(graph, columns, 1)};
  Node *widest =
      op_reduce(graph, REDUCE_MAX, op_reduce_axis(graph, REDUCE_SUM, kept, last, false), (1u << last) - 1, false);
  Node *sizes[] = {op_slice(graph, op_shape_of(graph, all), 0, 0, last),
                   op_expand_dims(graph, op_relu(graph, widest), 0)};
  call->shared[INDICES] = op_concat(graph, indices, 2, 1);
  call->shared[VALUES] = op_gather_nd(graph, sorted, places);
  call->shared[DENSE_SHAPE] = op_concat(graph, sizes, 2, 0);
  return call->shared[call->result];
}

static Node *lower_unravel_index(TfCall *call) {
  Node *only_if;
  TRY_OR_NULL(tf_only_if(call, &only_if));
  return op_unravel_index(call->graph, call->in[0], call->in[1], only_if);
}

static Node *lower_partition(TfCall *call) {
  Graph *graph = call->graph;
  Node *ids = tf_checked_indices(call, call->in[1], 0, tf_integer(call->node, "num_partitions", 1));
  return op_boolean_mask(graph, call->in[0], op_compare(graph, ids, MAP_EQUAL, call->result), 0);
}

// The labels are a sparse tensor: their coordinates, their values, and the shape that holds the longest sequence.
static Node *lower_ctc_greedy(TfCall *call) {
  enum { INDICES, VALUES, DENSE_SHAPE, COST };
  Graph *graph = call->graph;
  Size steps;
  CtcPath path;
  TRY_OR_NULL(axis_size(call->in[0], 0, &steps));
  Node *lengths = tf_checked_indices(call, call->in[1], INT32_MIN, size_add(graph->sizes, steps, 1));
  TRY_OR_NULL(op_ctc_best_path(graph, op_move_axis(graph, call->in[0], 0, 1), lengths,
                               tf_integer(call->node, "blank_index", -1), tf_flag(call->node, "merge_repeated", false),
                               &path));
  if (call->result == COST) return path.cost;
  Node *kept = op_reduce_axis(graph, REDUCE_SUM, path.is_kept, 1, true);
  if (call->result == DENSE_SHAPE) {
    Node *sizes[] = {op_size(graph, path.labels->shape.dims[0]), op_reduce(graph, REDUCE_MAX, kept, 3, false)};
    return op_stack(graph, sizes, 2, 0);
  }
  if (!call->shared[INDICES])
    call->shared[INDICES] = op_nonzero(graph, op_binary(graph, MAP_LESS, op_iota(graph, steps), kept));
  if (call->result == INDICES) return call->shared[INDICES];
  return op_gather_nd(graph, op_ctc_labels(graph, &path, op_scalar(graph, KILN_INT32, 0)), call->shared[INDICES]);
}

const TfOp tf_selection_ops[] = {
    {"Where", 1, lower_where},
    {"UnravelIndex", 2, lower_unravel_index},
    {"Unique", 1, lower_unique, .results = "y idx"},
    {"UniqueV2", 2, lower_unique, true, "y idx"},
    {"UniqueWithCounts", 1, lower_unique, .results = "y idx count"},
    {"UniqueWithCountsV2", 2, lower_unique, true, "y idx count"},
    {"ListDiff", 2, lower_list_difference, .results = "out idx"},
    {"DenseToDenseSetOperation", 2, lower_set_operation, .results = "result_indices result_values result_shape"},
    {"DynamicPartition", 2, lower_partition, .results = TF_LIST_OF_RESULTS},
    {"CTCGreedyDecoder", 2, lower_ctc_greedy,
     .results = "decoded_indices decoded_values decoded_shape log_probability"},
    {0},
};
