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

#define SHARED_ATTRIBUTES "mask_filter_value num_heads scale unidirectional"

const OnnxOp onnx_fused_attention_ops[] = {
    {"com.microsoft.Attention", 1, 2, 6, lower_attention,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"},
    {"com.microsoft.QAttention", 1, 5, 9, lower_quantized_attention,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer"},
    {"com.microsoft.MultiHeadAttention", 1, 1, 8, lower_multi_head_attention, SHARED_ATTRIBUTES},
    {0}};
