// The attention ops of ONNX Runtime's transformer optimiser.
#include <math.h>

#include "import/onnx/ops/lowering.h"
#include "ops/transformer.h"

// Queries, keys and values with their heads apart, and what else the ops have in common. The last four may be NULL.
typedef struct Operands {
  Node *parts[3];
  Node *past[2], *mask, *bias;
} Operands;

// A mask is each sequence's length, or is not zero for the keys that count.
static Node *visible_keys(Graph *graph, Node *mask, const Node *key) {
  TRY_OR_NULL(require_rank(mask, 1, 3));
  if (mask->shape.rank > 1) {
    Node *is_set = op_binary(graph, MAP_LESS, op_zero_like(graph, mask), mask);
    return op_expand_dims(graph, mask->shape.rank == 2 ? op_expand_dims(graph, is_set, 1) : is_set, 1);
  }
  const Size lengths = mask->shape.dims[0], sequences = key->shape.dims[0];
  if (!size_is_free(lengths) && !size_is_free(sequences) && lengths != sequences)
    return fail_null(KILN_ERROR_UNSUPPORTED, "a mask of starts and ends is not supported");
  return op_binary(graph, MAP_LESS, op_iota(graph, key->shape.dims[2]), op_append_axes(graph, mask, 4));
}

// Leaves the keys and values, with their past, in `parts`. A padding mask is added to the scores, and so is not
// absolute.
static Node *attend(OnnxCall *call, Operands *operands) {
  Graph *graph = call->graph;
  Node **parts = operands->parts;
  for (int i = 0; i < 3; i++) {
    if (i && operands->past[i - 1]) parts[i] = op_concat(graph, (Node *[]){operands->past[i - 1], parts[i]}, 2, 2);
    TRY_OR_NULL(require_rank(parts[i], 4, 4));
  }
  Attending attending = {attr_real(call, "scale", 0), .bias = operands->bias, .masked_score = -INFINITY};
  if (operands->mask) {
    Node *visible = visible_keys(graph, operands->mask, parts[1]);
    Node *padding =
        op_select(graph, visible, op_real(graph, 0), op_real(graph, attr_real(call, "mask_filter_value", -10000)));
    if (!(attending.bias = operands->bias ? op_add(graph, operands->bias, padding) : padding)) return NULL;
  }
  if (attr_int(call, "unidirectional", 0)) {
    Node *past = op_size(graph, operands->past[0] ? operands->past[0]->shape.dims[2] : 0);
    Node *distances = op_key_distances(graph, parts[0]->shape.dims[2], parts[1]->shape.dims[2], past);
    TRY_OR_NULL(attending_also_only(graph, &attending, op_compare(graph, distances, MAP_LESS_EQUAL, 0)));
  }
  return op_merge_heads(graph, op_attend(graph, parts[0], parts[1], parts[2], &attending, NULL));
}

// One matrix projects x to the queries, keys and values, and one tensor holds the past of the last two.
static Node *attend_to_projections(OnnxCall *call, Node *x, Node *weights, Node *past, Operands *operands) {
  Graph *graph = call->graph;
  int64_t widths[3], total;
  if (attr_int(call, "do_rotary", 0) || attr_int(call, "past_present_share_buffer", 0))
    return fail_null(KILN_ERROR_UNSUPPORTED, "rotary embeddings and a shared cache are not supported in this op");
  TRY_OR_NULL(fixed_axis_size(weights, 1, &total));
  attr_int_list(call, "qkv_hidden_sizes", 3, total / 3, widths);
  for (int64_t i = 0, start = 0; i < 3; start += widths[i++]) {
    Node *part = op_matmul(graph, x, op_slice(graph, weights, 1, start, widths[i]));
    if (call->in[2]) part = op_add(graph, part, op_slice(graph, call->in[2], 0, start, widths[i]));
    operands->parts[i] = op_split_heads(graph, part, attr_required_int(call, "num_heads"));
    if (i && past && !(operands->past[i - 1] = op_index(graph, past, 0, i - 1))) return NULL;
  }
  Node *y = attend(call, operands);
  if (y && onnx_wants(call, 1)) TRY_OR_NULL(onnx_give(call, 1, op_stack(graph, operands->parts + 1, 2, 0)));
  return y;
}

static Node *lower_attention(OnnxCall *call) {
  return attend_to_projections(call, call->in[0], call->in[1], call->in[4],
                               &(Operands){.mask = call->in[3], .bias = call->in[5]});
}

static Node *lower_quantized_attention(OnnxCall *call) {
  Graph *graph = call->graph;
  return attend_to_projections(call, onnx_dequantize(graph, call->in[0], call->in[3], call->in[6], -1, 0),
                               onnx_dequantize(graph, call->in[1], call->in[4], call->in[7], -1, 0), call->in[8],
                               &(Operands){.mask = call->in[5]});
}

// Keys and values whose heads are apart already have had their bias too.
static Node *lower_multi_head_attention(OnnxCall *call) {
  Graph *graph = call->graph;
  Operands operands = {.past = {call->in[6], call->in[7]}, .mask = call->in[4], .bias = call->in[5]};
  if (!call->in[1] || !call->in[2])
    return fail_null(KILN_ERROR_UNSUPPORTED, "packed queries, keys and values are not supported");
  Size start = 0;
  for (int i = 0; i < 3; i++) {
    Node *part = call->in[i];
    const Size width = shape_last(&part->shape);
    const bool is_apart = part->shape.rank == 4;
    if (call->in[3] && !is_apart) part = op_add(graph, part, op_slice(graph, call->in[3], 0, start, width));
    operands.parts[i] = is_apart ? part : op_split_heads(graph, part, attr_required_int(call, "num_heads"));
    start = size_add(graph->sizes, start, shape_last(&call->in[0]->shape));
  }
  Node *y = attend(call, &operands);
  for (int i = 1; y && i < 3; i++) TRY_OR_NULL(onnx_give(call, i, operands.parts[i]));
  return y;
}

// ---- Grouped queries

enum { IN_PAST = 3, IN_LAST = 5, IN_TOTAL, IN_COSINES, IN_SINES, IN_POSITIONS, IN_BIAS };

// Without keys and values, the queries are followed by them.
static kiln_status read_grouped(OnnxCall *call, Node *parts[3]) {
  Graph *graph = call->graph;
  const int64_t shared = attr_required_int(call, "kv_num_heads");
  const int64_t heads[] = {attr_required_int(call, "num_heads"), shared, shared};
  if (!call->in[1] != !call->in[2] || !call->in[IN_LAST] || !call->in[IN_TOTAL])
    return fail(KILN_ERROR_FORMAT, "one of its inputs is missing");
  Node *packed = call->in[1] ? NULL : op_split_heads(graph, call->in[0], heads[0] + 2 * shared);
  for (int64_t i = 0, start = 0; i < 3; start += heads[i++]) {
    parts[i] = call->in[1] ? op_split_heads(graph, call->in[i], heads[i]) : op_slice(graph, packed, 1, start, heads[i]);
    if (!parts[i]) return error_status();
  }
  return KILN_OK;
}

static kiln_status rotate_grouped(OnnxCall *call, Node *first, Node *parts[2]) {
  Graph *graph = call->graph;
  if (!call->in[IN_COSINES] || !call->in[IN_SINES]) return fail(KILN_ERROR_FORMAT, "it has no cosines or no sines");
  Node *positions = call->in[IN_POSITIONS], *angles[2];
  if (!positions) positions = op_add(graph, op_expand_dims(graph, first, 1), op_iota(graph, parts[0]->shape.dims[2]));
  for (int i = 0; i < 2; i++)
    angles[i] =
        op_expand_dims(graph, op_look_up(graph, call->in[IN_COSINES + i], positions, 0, 0, call->scope->only_if), 1);
  for (int i = 0; i < 2; i++)
    parts[i] = op_rotate_pairs(graph, parts[i], angles[0], angles[1], attr_int(call, "rotary_interleaved", 0));
  return parts[0] && parts[1] ? KILN_OK : error_status();
}

// The cache grows to the total length, unless it has the room already.
static Node *grown_cache(Graph *graph, Node *past, Node *update, Size total, Node *first) {
  SizeTable *sizes = graph->sizes;
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  if (!past) return update;
  TRY_OR_NULL(require_rank(past, 4, 4));
  after[2] = size_maximum(sizes, size_subtract(sizes, total, past->shape.dims[2]), 0);
  return op_write_cache(graph, op_pad(graph, past, before, after, PAD_CONSTANT, 0), update, first, 2);
}

// Each sequence has its own length, and its new tokens are its last. A first prompt may be padded at its end instead.
static Node *lower_grouped_attention(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *parts[3];
  Size total;
  TRY_OR_NULL(read_grouped(call, parts));
  TRY_OR_NULL(onnx_computed_size(graph, call->in[IN_TOTAL], &total));
  if (!attr_int(call, "causal", 1) || attr_int(call, "smooth_softmax", 0) == 1)
    return fail_null(KILN_ERROR_UNSUPPORTED, "it must be causal, with a plain softmax");
  const Size steps = parts[0]->shape.dims[2];
  Node *last = op_merge_axes(graph, op_as_indices(graph, call->in[IN_LAST]), 0, call->in[IN_LAST]->shape.rank);
  last = op_checked_indices(graph, last, 0, op_size(graph, total), call->scope->only_if);
  Node *first = op_relu(graph, op_subtract(graph, last, op_size(graph, size_subtract(graph->sizes, steps, 1))));
  if (attr_int(call, "do_rotary", 0)) TRY_OR_NULL(rotate_grouped(call, first, parts));
  for (int i = 1; i < 3; i++) {
    parts[i] = grown_cache(graph, call->in[IN_PAST + i - 1], parts[i], total, first);
    TRY_OR_NULL(onnx_give(call, i, parts[i]));
    parts[i] = op_slice(graph, parts[i], 2, 0, total);
  }
  Attending attending = {attr_real(call, "scale", 0), attr_real(call, "softcap", 0), call->in[IN_BIAS],
                         .masked_score = -INFINITY};
  Node *distances = op_key_distances(graph, steps, total, op_append_axes(graph, first, 4));
  const int64_t window = attr_int(call, "local_window_size", -1);
  TRY_OR_NULL(attending_also_only(graph, &attending, op_compare(graph, distances, MAP_LESS_EQUAL, 0)));
  if (window > 0)
    TRY_OR_NULL(attending_also_only(graph, &attending, op_binary(graph, MAP_LESS, op_size(graph, -window), distances)));
  return op_merge_heads(graph, op_attend(graph, parts[0], parts[1], parts[2], &attending, NULL));
}

#define SHARED_ATTRIBUTES "mask_filter_value num_heads scale unidirectional"

const OnnxOp onnx_fused_attention_ops[] = {
    {"com.microsoft.Attention", 1, 2, 6, lower_attention,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"},
    {"com.microsoft.QAttention", 1, 5, 9, lower_quantized_attention,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer"},
    {"com.microsoft.MultiHeadAttention", 1, 1, 8, lower_multi_head_attention, SHARED_ATTRIBUTES},
    {"com.microsoft.GroupQueryAttention", 1, 1, 11, lower_grouped_attention,
     "causal do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax softcap"},
    {0}};
