// Attention and moments as simpler ops. Like graph_add, each function here gives NULL for a NULL operand.
#include "ops/composites.h"

#include <math.h>

#include "graph/attention.h"

#define OPERANDS(...) .inputs = (Node *[]){__VA_ARGS__}, .input_count = COUNT_OF(((Node *[]){__VA_ARGS__}))

static kiln_type moved_type(const Node *x) { return x->type == KILN_FLOAT16 ? KILN_FLOAT16 : KILN_FLOAT32; }
static bool is_plain_view(const Node *x, Op op) {
  return x->op == op && x->type == x->inputs[0]->type && !node_is_quantized(x);
}

static Node *reshaped(Graph *graph, Node *x, Shape shape) {
  while (x && is_plain_view(x, OP_RESHAPE)) x = x->inputs[0];
  if (!x || shape_equal(&x->shape, &shape)) return x;
  return graph_add(graph, &(Node){OP_RESHAPE, moved_type(x), shape, OPERANDS(x)});
}

// Permutes the last three axes. A transpose that made `x` is undone rather than repeated.
static Node *transposed(Graph *graph, Node *x, int first, int second, int third) {
  if (!x) return NULL;
  const int leading = x->shape.rank - 3, last[] = {first, second, third};
  const bool merges = is_plain_view(x, OP_TRANSPOSE);
  Node *source = merges ? x->inputs[0] : x;
  Node description = {OP_TRANSPOSE, moved_type(x), x->shape, OPERANDS(source)};
  bool moves_data = false;
  for (int axis = 0, latest = -1; axis < x->shape.rank; axis++) {
    const int own = axis < leading ? axis : leading + last[axis - leading];
    const int from = description.as.transpose.order[axis] = merges ? x->as.transpose.order[own] : own;
    shape_set(&description.shape, axis, shape_dim(&source->shape, from));
    if (dim_is_one(shape_dim(&source->shape, from))) continue;
    moves_data |= from < latest;
    latest = from;
  }
  return moves_data ? graph_add(graph, &description) : reshaped(graph, source, description.shape);
}

static Node *scalar(Graph *graph, int rank, float value) {
  Shape shape = SCALAR_SHAPE;
  while (shape.rank < rank) shape_append(&shape, (Dim){1, false});
  void *data;
  Node *constant = graph_add_constant(graph, KILN_FLOAT32, &shape, &data);
  if (constant) *(float *)data = value;
  return constant;
}

static Node *combined(Graph *graph, MapFunction function, Node *x, Node *y) {
  return graph_add(graph, &(Node){OP_MAP, .as.map = {function}, OPERANDS(x, y)});
}

static Node *selected(Graph *graph, Node *condition, Node *x, Node *y) {
  return graph_add(graph, &(Node){OP_MAP, .as.map = {MAP_SELECT}, OPERANDS(condition, x, y)});
}

static Node *reduced(Graph *graph, Reduction reduction, Node *x, int axis) {
  return graph_add(graph, &(Node){OP_REDUCE, .as.reduce = {reduction, axis, 1}, OPERANDS(x)});
}

// ---- Attention

static Shape pairs_shape(const Node *attention) {
  const AttentionSizes a = attention_sizes(attention);
  Shape pairs = SCALAR_SHAPE;
  while (pairs.rank < attention->shape.rank - 1) shape_append(&pairs, (Dim){1, false});
  shape_append(&pairs, (Dim){a.queries, false});
  shape_append(&pairs, (Dim){a.keys, false});
  return pairs;
}

// Every layer of a network gets the same constant, since it grows as the square of the length.
static Node *triangle(Graph *graph, kiln_type type, const Shape *pairs, double seen, double hidden) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *known = graph->nodes.items[i];
    if (node_is_constant(known) && known->type == type && shape_equal(&known->shape, pairs) &&
        constant_is_triangle(known, seen, hidden))
      return known;
  }
  void *data;
  Node *constant = graph_add_constant(graph, type, pairs, &data);
  const int64_t keys = shape_last(pairs);
  for (int64_t i = 0; constant && i < shape_elements(pairs); i++)
    node_store(constant, i % keys <= i / keys ? &seen : &hidden, (size_t)i, 1, data);
  return constant;
}

// 0, 1, 2... along one axis, as int32.
static Node *positions(Graph *graph, Shape shape, int axis) {
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == axis ? shape.dims[i] : 1;
  if (size_is_free(shape.dims[axis]))
    return reshaped(graph, graph_add(graph, &(Node){OP_IOTA, KILN_INT32, SHAPE(shape.dims[axis])}), shape);
  void *data;
  Node *constant = graph_add_constant(graph, KILN_INT32, &shape, &data);
  for (int32_t i = 0; constant && i < shape.dims[axis]; i++) ((int32_t *)data)[i] = i;
  return constant;
}

static Node *causal_mask(Graph *graph, const Shape *pairs) {
  if (!shape_has_free_size(pairs)) return triangle(graph, KILN_BOOL, pairs, true, false);
  return combined(graph, MAP_LESS_EQUAL, positions(graph, *pairs, pairs->rank - 1),
                  positions(graph, *pairs, pairs->rank - 2));
}

// Masks that follow each other are combined first, while they are smaller than the scores. A causal one by itself is a
// bias where that gives the same weights, since a sum is quicker than a choice.
static Node *with_modifiers(Graph *graph, const Node *attention, Node *scores) {
  const AttentionAttributes *a = &attention->as.attention;
  const Shape pairs = pairs_shape(attention);
  Node *modifiers[MAX_SCORE_MODIFIERS + 1];
  int count = 0;
  for (int i = ATTENTION_MODIFIERS; i < attention->input_count; i++) modifiers[count++] = attention->inputs[i];
  if (a->causal) {
    const bool adds = !count && attention_can_skip_hidden_keys(attention) && !shape_has_free_size(&pairs);
    modifiers[count] = adds ? triangle(graph, KILN_FLOAT32, &pairs, 0, a->masked_score) : causal_mask(graph, &pairs);
    if (!modifiers[count++]) return NULL;
  }
  for (int i = 0; i < count; i++) {
    Node *modifier = modifiers[i];
    if (modifier->type != KILN_BOOL) {
      scores = combined(graph, MAP_ADD, scores, modifier);
      continue;
    }
    while (i + 1 < count && modifiers[i + 1]->type == KILN_BOOL)
      modifier = combined(graph, MAP_MINIMUM, modifier, modifiers[++i]);
    scores = selected(graph, modifier, scores, scalar(graph, pairs.rank, a->masked_score));
  }
  return scores;
}

static Node *without_empty_rows(Graph *graph, Node *scores, Node *result) {
  if (!scores) return NULL;
  const int rank = scores->shape.rank;
  Node *peaks = reduced(graph, REDUCE_MAX, scores, rank - 1);
  Node *is_empty = combined(graph, MAP_EQUAL, peaks, scalar(graph, rank, -INFINITY));
  return selected(graph, is_empty, scalar(graph, rank, 0), result);
}

// The query heads that share a key head are rows of one matrix, so that keys and values are not repeated.
static Node *attention_decomposed(Graph *graph, const Node *attention) {
  const AttentionAttributes *attributes = &attention->as.attention;
  const AttentionSizes a = attention_sizes(attention);
  const kiln_type type = moved_type(attention);
  const Size rows = size_multiply(graph->sizes, a.queries, a.heads / a.key_heads);
  Node *const *inputs = attention->inputs;
  Node *q =
      reshaped(graph, inputs[ATTENTION_QUERY], attention_shape_after_batch(attention, a.queries, a.heads, a.head_size));
  Node *k =
      reshaped(graph, inputs[ATTENTION_KEY], attention_shape_after_batch(attention, a.keys, a.key_heads, a.head_size));
  Node *v = reshaped(graph, inputs[ATTENTION_VALUE],
                     attention_shape_after_batch(attention, a.keys, a.key_heads, a.value_size));
  q = reshaped(graph, transposed(graph, q, 1, 0, 2),
               attention_shape_after_batch(attention, a.key_heads, rows, a.head_size));
  if (attributes->scale != 1) {
    Node *scale = scalar(graph, attention->shape.rank + 1, attributes->scale);
    q = graph_add(graph, &(Node){OP_MAP, type, .as.map = {MAP_MULTIPLY}, OPERANDS(q, scale)});
  }
  Node *scores = graph_add(graph, &(Node){OP_MATMUL, type, OPERANDS(q, transposed(graph, k, 1, 2, 0))});
  scores = with_modifiers(graph, attention, reshaped(graph, scores, attention_scores_shape(attention)));
  Node *weights = reshaped(graph, graph_add(graph, &(Node){OP_SOFTMAX, type, OPERANDS(scores)}),
                           attention_shape_after_batch(attention, a.key_heads, rows, a.keys));
  Node *result = graph_add(graph, &(Node){OP_MATMUL, type, OPERANDS(weights, transposed(graph, v, 1, 0, 2))});
  result = reshaped(graph, result, attention_shape_after_batch(attention, a.heads, a.queries, a.value_size));
  if (attributes->zeroes_empty_rows && (result = without_empty_rows(graph, scores, result))) result->type = type;
  return reshaped(graph, transposed(graph, result, 1, 0, 2), attention->shape);
}

// ---- Moments

// From [n, pixels, c] to [n, 1, c].
static Node *group_means(Graph *graph, Node *x, int64_t groups) {
  Node *means = reduced(graph, REDUCE_MEAN, x, 1);
  if (!means || groups == shape_last(&means->shape)) return means;
  Shape grouped = means->shape;
  grouped.dims[1] = groups;
  grouped.dims[2] /= groups;
  Node *merged = reduced(graph, REDUCE_MEAN, reshaped(graph, means, grouped), 2);
  return reshaped(graph, graph_add(graph, &(Node){OP_BROADCAST, .shape = grouped, OPERANDS(merged)}), means->shape);
}

static Node *moments_decomposed(Graph *graph, const Node *node) {
  const MomentsAttributes *moments = &node->as.moments;
  Node *means = group_means(graph, node->inputs[0], moments->groups);
  Node *centred = combined(graph, MAP_SUBTRACT, node->inputs[0], means);
  Node *variances = group_means(graph, combined(graph, MAP_MULTIPLY, centred, centred), moments->groups);
  Node *sums = combined(graph, MAP_ADD, variances, scalar(graph, 3, moments->epsilon));
  Node *factors = graph_add(graph, &(Node){OP_MAP, .as.map = {MAP_RSQRT}, OPERANDS(sums)});
  return graph_add(graph, &(Node){OP_CONCAT, moved_type(node), .as.concat = {1}, OPERANDS(means, factors)});
}

Node *node_decomposed(Graph *graph, const Node *node) {
  return node->op == OP_ATTENTION ? attention_decomposed(graph, node) : moments_decomposed(graph, node);
}
