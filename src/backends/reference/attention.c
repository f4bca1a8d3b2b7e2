// OP_ATTENTION, one query of one head at a time.
#include "graph/attention.h"

#include <math.h>

#include "backends/reference/loops.h"

typedef struct Query {
  const Operands *operands;
  AttentionSizes sizes;
  int64_t position;
  const double *q, *k, *v;  // k and v are those of the first key
  int64_t modifier_starts[MAX_SCORE_MODIFIERS], modifier_steps[MAX_SCORE_MODIFIERS];
} Query;

static float score_of(const Query *query, int64_t key) {
  const Node *node = query->operands->node;
  const AttentionAttributes *attention = &node->as.attention;
  const double *k = query->k + key * query->sizes.key_heads * query->sizes.head_size;
  double product = 0;
  for (int64_t i = 0; i < query->sizes.head_size; i++) product += query->q[i] * k[i];
  float score = (float)(product * attention->scale);
  for (int i = 0; ATTENTION_MODIFIERS + i < node->input_count; i++) {
    const int64_t at = query->modifier_starts[i] + key * query->modifier_steps[i];
    if (node->inputs[ATTENTION_MODIFIERS + i]->type != KILN_BOOL)
      score += (float)query->operands->inputs[ATTENTION_MODIFIERS + i][at];
    else if (!integer_input(query->operands, ATTENTION_MODIFIERS + i)[at])
      score = attention->masked_score;
  }
  return attention->causal && key > query->position ? attention->masked_score : score;
}

static void attend(const Query *query, double *result) {
  const AttentionSizes *a = &query->sizes;
  double peak = -INFINITY, total = 0;
  for (int64_t key = 0; key < a->keys; key++) {
    const float score = score_of(query, key);
    if (score > peak || isnan(score)) peak = score;
  }
  if (!a->keys || (peak == -INFINITY && query->operands->node->as.attention.zeroes_empty_rows)) return;
  for (int64_t key = 0; key < a->keys; key++) {
    const double weight = exp(score_of(query, key) - peak), *v = query->v + key * a->key_heads * a->value_size;
    for (int64_t i = 0; i < a->value_size; i++) result[i] += weight * v[i];
    total += weight;
  }
  for (int64_t i = 0; i < a->value_size; i++) result[i] /= total;
}

void loop_attention(const Operands *operands) {
  const Node *node = operands->node;
  const AttentionSizes a = attention_sizes(node);
  const Shape scores = attention_scores_shape(node);
  for (int64_t row = 0, rows = node_elements(node) / a.value_size; row < rows; row++) {
    const int64_t head = row % a.heads, position = row / a.heads % a.queries, sample = row / a.heads / a.queries;
    const int64_t key_row = sample * a.keys * a.key_heads + head / (a.heads / a.key_heads);
    Query query = {operands,
                   a,
                   position,
                   operands->inputs[ATTENTION_QUERY] + row * a.head_size,
                   operands->inputs[ATTENTION_KEY] + key_row * a.head_size,
                   operands->inputs[ATTENTION_VALUE] + key_row * a.value_size};
    for (int i = 0; ATTENTION_MODIFIERS + i < node->input_count; i++) {
      int64_t strides[MAX_RANK];
      shape_strides(&node->inputs[ATTENTION_MODIFIERS + i]->shape, strides);
      query.modifier_starts[i] =
          offset_of(&scores, scores.rank - 1, strides, (sample * a.heads + head) * a.queries + position);
      query.modifier_steps[i] = strides[scores.rank - 1];
    }
    attend(&query, operands->result + row * a.value_size);
  }
}
