// Ops that select by value, so that the size of their results depends on the data: masks, sets and CTC decoding.
#include "import/tensorflow/op_table.h"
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
    {"Unique", 1, lower_unique, .results = "y idx"},
    {"UniqueV2", 2, lower_unique, true, "y idx"},
    {"UniqueWithCounts", 1, lower_unique, .results = "y idx count"},
    {"UniqueWithCountsV2", 2, lower_unique, true, "y idx count"},
    {"ListDiff", 2, lower_list_difference, .results = "out idx"},
    {"DynamicPartition", 2, lower_partition, .results = TF_LIST_OF_RESULTS},
    {"CTCGreedyDecoder", 2, lower_ctc_greedy,
     .results = "decoded_indices decoded_values decoded_shape log_probability"},
    {0},
};
