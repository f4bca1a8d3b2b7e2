// Transposing, concatenating, splitting, padding and reversing.
#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "import/tensorflow/op_table.h"
#include "ops/counts.h"

static Node *lower_transpose(TfCall *call) {
  const int rank = call->in[0]->shape.rank;
  int64_t values[MAX_RANK];
  int order[MAX_RANK] = {0};
  TRY_OR_NULL(tf_known_vector(call->in[1], rank, values));
  for (int axis = 0; axis < rank; axis++) TRY_OR_NULL(resolve_axis(values[axis], rank, &order[axis]));
  return op_transpose(call->graph, call->in[0], order);
}

// The first version has its axis first, and the second last.
static Node *lower_concat(TfCall *call) {
  int64_t axis;
  TRY_OR_NULL(tf_known_integer(call->in[call->variant ? call->count - 1 : 0], &axis));
  Node **parts = call->in + !call->variant;
  if (parts[0]->shape.rank == 0) return op_stack(call->graph, parts, call->count - 1, 0);
  return op_concat(call->graph, parts, call->count - 1, axis);
}

static Node *lower_parallel_concat(TfCall *call) { return op_concat(call->graph, call->in, call->count, 0); }
static Node *lower_pack(TfCall *call) {
  return op_stack(call->graph, call->in, call->count, tf_integer(call->node, "axis", 0));
}

// TensorFlow holds a free axis to the number of results, and so does the reshape.
static Node *lower_unpack(TfCall *call) {
  Shape shape = call->in[0]->shape;
  int axis;
  TRY_OR_NULL(resolve_axis(tf_integer(call->node, "axis", 0), shape.rank, &axis));
  if (size_is_free(shape.dims[axis])) shape.dims[axis] = tf_integer(call->node, "num", 0);
  return op_index(call->graph, op_reshape(call->graph, call->in[0], shape), axis, call->result);
}

static Node *lower_split(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[1];
  const int64_t parts = tf_integer(call->node, "num_split", 1);
  int axis;
  Size size;
  if (parts == 1) return x;
  TRY_OR_NULL(tf_known_axis(call->in[0], x->shape.rank, &axis));
  TRY_OR_NULL(axis_size(x, axis, &size));
  if (parts > 1 && size_is_free(size))
    return op_index(graph, op_split_axis(graph, x, axis, parts, true), axis, call->result);
  if (parts < 1 || size % parts)
    return fail_null(KILN_ERROR_SHAPE, "%s does not split into %lld equal parts", shape_text(&x->shape).text,
                     (long long)parts);
  return op_slice(graph, x, axis, call->result * (size / parts), size / parts);
}

// A size of -1 takes what the others leave.
static Node *split_by_sizes(TfCall *call, const Dim *parts, int count) {
  SizeTable *sizes = call->graph->sizes;
  int64_t axis;
  Size rest, start = 0;
  TRY_OR_NULL(tf_known_integer(call->in[2], &axis));
  TRY_OR_NULL(axis_size(call->in[0], axis, &rest));
  if (call->result >= count) return fail_null(KILN_ERROR_FORMAT, "it has no result number %d", call->result);
  for (int i = 0; i < count; i++) {
    if (parts[i].batched) TRY_OR_NULL(fail_needs_fixed_batch("slicing by the batch size"));
    if (parts[i].size != -1) rest = size_subtract(sizes, rest, parts[i].size);
  }
  for (int i = 0; i < call->result; i++) start = size_add(sizes, start, parts[i].size == -1 ? rest : parts[i].size);
  const Size own = parts[call->result].size;
  return op_slice(call->graph, call->in[0], axis, start, own == -1 ? rest : own);
}

static Node *lower_split_sizes(TfCall *call) {
  int count = (int)min64(node_elements(call->in[1]), LIMIT_NODES);
  if (count == 1) return call->in[0];
  Dim *parts = HEAP_NEW(Dim, count);
  const bool is_known = parts && computed_sizes(call->graph, call->in[1], parts, count, &count) == KILN_OK;
  Node *part = is_known ? split_by_sizes(call, parts, count) : NULL;
  free(parts);
  return part;
}

static Node *lower_tile(TfCall *call) {
  Dim multiples[MAX_RANK];
  int count;
  TRY_OR_NULL(computed_sizes(call->graph, call->in[1], multiples, MAX_RANK, &count));
  TRY_OR_NULL(require_rank(call->in[0], count, count));
  return op_tile(call->graph, call->in[0], multiples);
}

static Node *lower_pad(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  TRY_OR_NULL(tf_known_pairs(graph, call->in[1], x->shape.rank, before, after));
  if (!(x = tf_checked_pairs(call, x, call->in[1]))) return NULL;
  return op_pad_with(graph, x, before, after, call->count < 3 ? op_zero_like(graph, x) : call->in[2]);
}

Node *tf_mirror_pad(const TfCall *call, Node *x, Node *amounts) {
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  int mode;
  if (!x) return NULL;
  TRY_OR_NULL(tf_known_pairs(call->graph, amounts, x->shape.rank, before, after));
  TRY_OR_NULL(tf_choice(call->node, "mode", "REFLECT SYMMETRIC", &mode));
  return op_pad(call->graph, tf_checked_pairs(call, x, amounts), before, after, mode ? PAD_SYMMETRIC : PAD_REFLECT, 0);
}

static Node *lower_mirror_pad(TfCall *call) { return tf_mirror_pad(call, call->in[0], call->in[1]); }

// The first version has a bool for each axis, and the second a list of axes.
static Node *lower_reverse(TfCall *call) {
  Node *x = call->in[0];
  int64_t values[MAX_RANK];
  int count;
  TRY_OR_NULL(known_integers(call->in[1], values, MAX_RANK, &count));
  for (int i = 0; i < count; i++)
    if (call->variant || values[i]) x = op_reverse(call->graph, x, call->variant ? values[i] : i);
  return x;
}

static Node *lower_reverse_sequence(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0];
  const int rank = x->shape.rank;
  int batch, time;
  Size steps;
  TRY_OR_NULL(resolve_axis(tf_integer(call->node, "batch_dim", 0), rank, &batch));
  TRY_OR_NULL(resolve_axis(tf_integer(call->node, "seq_dim", 0), rank, &time));
  TRY_OR_NULL(axis_size(x, time, &steps));
  Node *lengths = tf_checked_indices(call, call->in[1], 0, size_add(graph->sizes, steps, 1));
  return op_reverse_sequences(graph, x, lengths, batch, time);
}

static Node *roll(Graph *graph, Node *x, int64_t axis, Node *shift) {
  int64_t size, known;
  TRY_OR_NULL(axis_size(x, axis, &size));
  if (!shift || size == 0) return shift ? x : NULL;
  if (!node_is_constant(shift) || size_is_free(size)) {
    Node *sources = op_subtract(graph, op_iota(graph, size), shift);
    return op_gather(graph, x, op_binary(graph, MAP_MODULO, sources, op_size(graph, size)), axis, 0);
  }
  TRY_OR_NULL(tf_known_integer(shift, &known));
  const int64_t tail = (known % size + size) % size;
  return op_concat(graph,
                   (Node *[]){op_slice(graph, x, axis, size - tail, tail), op_slice(graph, x, axis, 0, size - tail)}, 2,
                   axis);
}

static Node *lower_roll(TfCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *shifts = op_reshape(graph, call->in[1], SHAPE(-1));
  int64_t axes[2 * MAX_RANK];
  int count;
  TRY_OR_NULL(known_integers(call->in[2], axes, (int)COUNT_OF(axes), &count));
  for (int i = 0; i < count; i++) x = roll(graph, x, axes[i], op_index(graph, shifts, 0, i));
  return x;
}

const TfOp tf_movement_ops[] = {
    {"Transpose", 2, lower_transpose},
    {"ConjugateTranspose", 2, lower_transpose},
    {"Concat", 2, lower_concat},
    {"ConcatV2", 2, lower_concat, true},
    {"ParallelConcat", 1, lower_parallel_concat},
    {"Pack", 1, lower_pack},
    {"Unpack", 1, lower_unpack, .results = TF_LIST_OF_RESULTS},
    {"Split", 2, lower_split, .results = TF_LIST_OF_RESULTS},
    {"SplitV", 3, lower_split_sizes, .results = TF_LIST_OF_RESULTS},
    {"Tile", 2, lower_tile},
    {"Pad", 2, lower_pad},
    {"PadV2", 3, lower_pad},
    {"MirrorPad", 2, lower_mirror_pad},
    {"Reverse", 2, lower_reverse},
    {"ReverseV2", 2, lower_reverse, true},
    {"ReverseSequence", 2, lower_reverse_sequence},
    {"Roll", 3, lower_roll},
    {0},
};
