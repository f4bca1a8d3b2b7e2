// Attention's sizes and masks.
#include "graph/attention.h"

#include <math.h>

AttentionSizes attention_sizes(const Node *attention) {
  const AttentionAttributes *a = &attention->as.attention;
  const Shape *q = &attention->inputs[ATTENTION_QUERY]->shape, *v = &attention->inputs[ATTENTION_VALUE]->shape;
  return (AttentionSizes){q->dims[q->rank - 2], v->dims[v->rank - 2],     a->heads,
                          a->key_heads,         shape_last(q) / a->heads, shape_last(v) / a->key_heads};
}

Shape attention_shape_after_batch(const Node *attention, Size first, Size second, Size third) {
  Shape shape = attention->inputs[ATTENTION_QUERY]->shape;
  shape.dims[shape.rank - 2] = first;
  shape.dims[shape.rank - 1] = second;
  shape_append(&shape, (Dim){third, false});
  return shape;
}

Shape attention_scores_shape(const Node *attention) {
  const AttentionSizes a = attention_sizes(attention);
  return attention_shape_after_batch(attention, a.heads, a.queries, a.keys);
}

bool attention_rounds_weights(const Node *attention) {
  for (int i = 0; i < ATTENTION_MODIFIERS; i++)
    if (attention->inputs[i]->type != KILN_FLOAT16) return false;
  return true;
}

bool attention_can_skip_hidden_keys(const Node *attention) {
  const AttentionAttributes *a = &attention->as.attention;
  const bool is_alone = attention->input_count == ATTENTION_MODIFIERS;
  return a->causal && (isinf(a->masked_score) || (is_alone && a->masked_score <= NEGLIGIBLE_SCORE));
}

bool constant_is_triangle(const Node *constant, double seen, double hidden) {
  const int64_t keys = shape_last(&constant->shape);
  for (int64_t i = 0, count = node_elements(constant); i < count; i++)
    if (constant_at(constant, i) != (i % keys <= i / keys ? seen : hidden)) return false;
  return true;
}
