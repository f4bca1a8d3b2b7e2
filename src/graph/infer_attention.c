// Inference for OP_ATTENTION.
#include <math.h>

#include "graph/attention.h"
#include "graph/infer.h"

static kiln_status check_heads(const Node *node) {
  const AttentionAttributes *attention = &node->as.attention;
  if (attention->key_heads < 1 || attention->heads < 1 || attention->heads % attention->key_heads)
    return fail(KILN_ERROR_SHAPE, "%d heads cannot share %d key heads", attention->heads, attention->key_heads);
  if (!(attention->scale > 0) || isinf(attention->scale) || !(attention->masked_score < INFINITY))
    return fail(KILN_ERROR_SHAPE, "attention needs a positive scale, and a masked score below infinity");
  for (int i = 0; i < ATTENTION_MODIFIERS; i++) {
    const Node *x = node->inputs[i];
    const int64_t width = shape_last(&x->shape), heads = i ? attention->key_heads : attention->heads;
    if (!node_is_narrow_real(x) || x->shape.rank < 2 || x->shape.rank >= MAX_RANK || width < 1 || width % heads ||
        width / heads > MAX_HEAD_SIZE)
      return fail(KILN_ERROR_SHAPE, "%s %s does not divide into %d heads of up to %d real numbers", type_name(x->type),
                  shape_text(&x->shape).text, (int)heads, MAX_HEAD_SIZE);
    if (x->shape.batched >> (x->shape.rank - 2)) return fail_needs_fixed_batch("attention over the batch");
  }
  return KILN_OK;
}

static bool broadcasts_to(SizeTable *sizes, const Shape *from, const Shape *to) {
  bool fits = from->rank == to->rank;
  for (int axis = 0; fits && axis < to->rank; axis++)
    fits = dim_is_one(shape_dim(from, axis)) || dims_agree(sizes, shape_dim(from, axis), shape_dim(to, axis));
  return fits;
}

kiln_status infer_attention(SizeTable *sizes, Node *node) {
  TRY(check_heads(node));
  const AttentionSizes a = attention_sizes(node);
  node->shape = node->inputs[ATTENTION_QUERY]->shape;
  const int last = node->shape.rank - 1;
  node->shape.dims[last] = a.heads * a.value_size;
  for (int i = ATTENTION_KEY; i <= ATTENTION_VALUE; i++) {
    Shape expected = node->shape;
    expected.dims[last - 1] = a.keys;
    expected.dims[last] = a.key_heads * (i == ATTENTION_KEY ? a.head_size : a.value_size);
    if (!shapes_agree(sizes, &node->inputs[i]->shape, &expected))
      return fail_shapes(sizes, "attention has a tensor of the first shape where it needs the second",
                         &node->inputs[i]->shape, &expected);
  }
  for (int i = 0; i < node->input_count; i++)
    if (node_is_quantized(node->inputs[i]) && node->inputs[i]->quantization.scale_count > 1)
      return fail(KILN_ERROR_UNSUPPORTED, "attention takes no tensor that has a scale for each channel");
  const Shape scores = attention_scores_shape(node);
  // A backend may write the scores out.
  if (shape_check_free(sizes, &scores) != KILN_OK) return error_context("the scores of attention");
  for (int i = ATTENTION_MODIFIERS; i < node->input_count; i++) {
    const Node *modifier = node->inputs[i];
    if (modifier->type != KILN_BOOL && !node_is_narrow_real(modifier))
      return fail(KILN_ERROR_SHAPE, "attention takes real biases and bool masks, not %s", type_name(modifier->type));
    if (!broadcasts_to(sizes, &modifier->shape, &scores))
      return fail_shapes(sizes, "a bias or a mask does not broadcast to the scores", &modifier->shape, &scores);
  }
  infer_type_like(node, node->inputs[ATTENTION_QUERY]);
  return KILN_OK;
}
