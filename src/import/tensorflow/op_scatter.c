// Scatters, and what decomposes into them: segment reductions, stitches and histograms.
#include <float.h>
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/counts.h"

static Node *scatter(Graph *graph, Node *x, Node *indices, Node *updates, MapFunction combine) {
  if (combine == MAP_SUBTRACT) updates = op_unary(graph, MAP_NEGATE, updates);
  return op_scatter_nd(graph, x, indices, updates, combine == MAP_SUBTRACT ? MAP_ADD : combine);
}

static Node *checked_scatter(const TfCall *call, Node *x, Node *indices, Node *updates, MapFunction combine) {
  return scatter(call->graph, x, tf_checked_coordinates(call, x, indices), updates, combine);
}

static Node *lower_tensor_scatter(TfCall *call) {
  return checked_scatter(call, call->in[0], call->in[1], call->in[2], (MapFunction)call->variant);
}

static Node *lower_row_scatter(TfCall *call) {
  return checked_scatter(call, call->in[0], op_expand_dims(call->graph, call->in[1], -1), call->in[2],
                         (MapFunction)call->variant);
}

static Node *lower_scatter_into_zeros(TfCall *call) {
  Shape shape;
  TRY_OR_NULL(computed_shape(call->graph, call->in[2], &shape));
  const kiln_type type = call->in[1]->type;
  return checked_scatter(call, op_full(call->graph, type, shape, 0), call->in[0], call->in[1],
                         type == KILN_BOOL ? MAP_MAXIMUM : MAP_ADD);
}

static Node *lower_sparse_to_dense(TfCall *call) {
  Graph *graph = call->graph;
  Shape shape;
  int64_t count;
  TRY_OR_NULL(computed_shape(call->graph, call->in[1], &shape));
  Node *indices = op_append_axes(graph, call->in[0], 2);
  TRY_OR_NULL(axis_size(indices, 0, &count));
  return checked_scatter(call, op_broadcast(graph, call->in[3], shape), indices,
                         op_broadcast(graph, call->in[2], SHAPE(count)), MAP_COPY);
}

// ---- Segments

// Combines the rows of `data` that have the same id, for ids below `count`.
static Node *combine_segments(Graph *graph, Node *data, Node *ids, int64_t count, MapFunction combine) {
  if (!data || !ids) return NULL;
  const double largest = node_is_narrow_real(data) ? FLT_MAX : DBL_MAX;  // which an integer saturates from
  const double start = combine == MAP_MINIMUM ? largest : combine == MAP_MAXIMUM ? -largest : combine == MAP_MULTIPLY;
  Shape shape = SHAPE(count);
  for (int axis = ids->shape.rank; axis < data->shape.rank; axis++) shape_append(&shape, shape_dim(&data->shape, axis));
  return scatter(graph, op_full(graph, data->type, shape, start), op_expand_dims(graph, ids, -1), data, combine);
}

static Node *count_segments(Graph *graph, Node *ids, int64_t count) {
  return ids ? combine_segments(graph, op_full(graph, KILN_INT32, ids->shape, 1), ids, count, MAP_ADD) : NULL;
}

// One more than the largest id.
static kiln_status segments_among(Graph *graph, Node *ids, Size *count) {
  Node *largest = op_reduce(graph, REDUCE_MAX, op_as_indices(graph, ids), (1u << ids->shape.rank) - 1, false);
  *count = op_count(graph, op_add(graph, largest, op_scalar(graph, KILN_INT32, 1)), NO_BOUND);
  return *count == SIZE_UNKNOWN ? error_status() : KILN_OK;
}

static Node *lower_unsorted_segments(TfCall *call) {
  Size count;
  TRY_OR_NULL(tf_known_sizes(call->graph, call->in[2], 1, &count));
  Node *ids = tf_checked_indices(call, call->in[1], INT32_MIN, count);  // a negative one drops its row
  return combine_segments(call->graph, call->in[0], ids, count, (MapFunction)call->variant);
}

// Besides the functions that combine, a variant may be one of these two, for a sum divided by its count or by its root.
enum { BY_COUNT = MAP_COPY, BY_ROOT = MAP_SQRT };

// Here an empty segment is zero, or one for a product.
static Node *sorted_segments(const TfCall *call, Node *data, Node *ids, const Node *stated_count) {
  Graph *graph = call->graph;
  const MapFunction how = (MapFunction)call->variant;
  const bool is_mean = call->variant == BY_COUNT || call->variant == BY_ROOT;
  int64_t count;
  TRY_OR_NULL(stated_count ? tf_known_sizes(graph, stated_count, 1, &count) : segments_among(graph, ids, &count));
  ids = tf_checked_indices(call, ids, 0, count);
  Node *combined = combine_segments(graph, data, ids, count, is_mean ? MAP_ADD : how);
  if (!combined || how == MAP_ADD || how == MAP_MULTIPLY) return combined;
  Node *sizes = op_append_axes(graph, count_segments(graph, ids, count), combined->shape.rank);
  if (is_mean) combined = op_binary(graph, MAP_DIVIDE, combined, op_unary(graph, how, sizes));
  return op_select(graph, sizes, combined, op_zero_like(graph, combined));
}

static Node *lower_segments(TfCall *call) { return sorted_segments(call, call->in[0], call->in[1], NULL); }

static Node *lower_sparse_segments(TfCall *call) {
  return sorted_segments(call, tf_look_up(call, call->in[0], call->in[1], 0, 0), call->in[2],
                         call->count > 3 ? call->in[3] : NULL);
}

// DenseBincount counts each row of a matrix on its own, so there each row's bins follow those of the row before.
static Node *lower_bincount(TfCall *call) {
  Graph *graph = call->graph;
  Size count, rows = 1;
  TRY_OR_NULL(tf_known_sizes(graph, call->in[1], 1, &count));
  Node *bins = tf_checked_indices(call, call->in[0], 0, INT32_MAX);  // those past the last are dropped
  const bool by_row = call->variant && call->in[0]->shape.rank == 2;
  if (by_row) {
    TRY_OR_NULL(axis_size(call->in[0], 0, &rows));
    Node *size = op_size(graph, count),
         *starts = op_multiply(graph, op_expand_dims(graph, op_iota(graph, rows), 1), size);
    bins = op_select(graph, op_binary(graph, MAP_LESS, bins, size), op_add(graph, bins, starts),
                     op_scalar(graph, KILN_INT32, -1));
  }
  const Size total = size_multiply(graph->sizes, rows, count);
  const bool is_binary = tf_flag(call->node, "binary_output", false);
  Node *sums = is_binary || !node_elements(call->in[2]) ? count_segments(graph, bins, total)
                                                        : combine_segments(graph, call->in[2], bins, total, MAP_ADD);
  sums = op_cast(graph, is_binary ? op_cast(graph, sums, KILN_BOOL) : sums, call->in[2]->type);
  return by_row ? op_reshape(graph, sums, SHAPE(rows, count)) : sums;
}

static Node *lower_histogram(TfCall *call) {
  Graph *graph = call->graph;
  int64_t count;
  TRY_OR_NULL(tf_known_integer(call->in[2], &count));
  // The bin of a value on a border depends on these being TensorFlow's own steps, in float64.
  Node *ends = op_cast(graph, call->in[1], KILN_FLOAT64),
       *shares = op_divide(graph, ends, op_real(graph, (double)count));
  Node *width = op_subtract(graph, op_index(graph, shares, 0, 1), op_index(graph, shares, 0, 0));
  Node *values = tf_checked(call, call->in[0], op_binary(graph, MAP_EQUAL, call->in[0], call->in[0]), CHECKED_FINITE);
  Node *bins = op_divide(graph, op_subtract(graph, values, op_index(graph, ends, 0, 0)), width);
  return count_segments(graph, op_cast(graph, op_clamp(graph, bins, 0, (double)count - 1), KILN_INT32), count);
}

static Node *lower_stitch(TfCall *call) {
  Graph *graph = call->graph;
  const int parts = call->count / 2;
  int64_t count = 0;
  for (int i = 0; i < parts; i++) {
    int64_t own;
    TRY_OR_NULL(segments_among(graph, call->in[i], &own));
    count = size_maximum(graph->sizes, count, own);
  }
  Node *whole = combine_segments(graph, call->in[parts], call->in[0], count, MAP_COPY);
  for (int i = 1; i < parts; i++)
    whole = scatter(graph, whole, op_expand_dims(graph, call->in[i], -1), call->in[parts + i], MAP_COPY);
  return whole;
}

const TfOp tf_scatter_ops[] = {
    {"ScatterNd", 3, lower_scatter_into_zeros},
    {"ScatterNdNonAliasingAdd", 3, lower_tensor_scatter, MAP_ADD},
    {"TensorScatterUpdate", 3, lower_tensor_scatter, MAP_COPY},
    {"TensorScatterAdd", 3, lower_tensor_scatter, MAP_ADD},
    {"TensorScatterSub", 3, lower_tensor_scatter, MAP_SUBTRACT},
    {"TensorScatterMin", 3, lower_tensor_scatter, MAP_MINIMUM},
    {"TensorScatterMax", 3, lower_tensor_scatter, MAP_MAXIMUM},
    {"InplaceUpdate", 3, lower_row_scatter, MAP_COPY},
    {"InplaceAdd", 3, lower_row_scatter, MAP_ADD},
    {"InplaceSub", 3, lower_row_scatter, MAP_SUBTRACT},
    {"SparseToDense", 4, lower_sparse_to_dense},
    {"UnsortedSegmentSum", 3, lower_unsorted_segments, MAP_ADD},
    {"UnsortedSegmentProd", 3, lower_unsorted_segments, MAP_MULTIPLY},
    {"UnsortedSegmentMin", 3, lower_unsorted_segments, MAP_MINIMUM},
    {"UnsortedSegmentMax", 3, lower_unsorted_segments, MAP_MAXIMUM},
    {"SegmentSum", 2, lower_segments, MAP_ADD},
    {"SegmentMean", 2, lower_segments, BY_COUNT},
    {"SegmentProd", 2, lower_segments, MAP_MULTIPLY},
    {"SegmentMin", 2, lower_segments, MAP_MINIMUM},
    {"SegmentMax", 2, lower_segments, MAP_MAXIMUM},
    {"SegmentSumV2", 3, lower_unsorted_segments, MAP_ADD},
    {"SegmentProdV2", 3, lower_unsorted_segments, MAP_MULTIPLY},
    {"SegmentMinV2", 3, lower_unsorted_segments, MAP_MINIMUM},
    {"SegmentMaxV2", 3, lower_unsorted_segments, MAP_MAXIMUM},
    {"SparseSegmentSum", 3, lower_sparse_segments, MAP_ADD},
    {"SparseSegmentMean", 3, lower_sparse_segments, BY_COUNT},
    {"SparseSegmentSqrtN", 3, lower_sparse_segments, BY_ROOT},
    {"SparseSegmentSumWithNumSegments", 4, lower_sparse_segments, MAP_ADD},
    {"SparseSegmentMeanWithNumSegments", 4, lower_sparse_segments, BY_COUNT},
    {"SparseSegmentSqrtNWithNumSegments", 4, lower_sparse_segments, BY_ROOT},
    {"Bincount", 3, lower_bincount},
    {"DenseBincount", 3, lower_bincount, true},
    {"HistogramFixedWidth", 3, lower_histogram},
    {"DynamicStitch", 2, lower_stitch},
    {"ParallelDynamicStitch", 2, lower_stitch},
    {0},
};
