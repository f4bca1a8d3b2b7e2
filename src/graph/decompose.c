// Attention and moments as simpler ops. Like graph_add, each function here gives NULL for a NULL operand.
#include "graph/decompose.h"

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

// 0, 1, 2... along one axis of the scores.
static Node *positions(Graph *graph, const Shape *scores, int axis) {
  Shape shape = {scores->rank};
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == axis ? scores->dims[axis] : 1;
  if (size_is_free(shape.dims[axis]))
    return reshaped(graph, graph_add(graph, &(Node){OP_IOTA, KILN_INT32, SHAPE(shape.dims[axis])}), shape);
  void *data;
  Node *constant = graph_add_constant(graph, KILN_FLOAT32, &shape, &data);
  for (int64_t i = 0; constant && i < shape.dims[axis]; i++) ((float *)data)[i] = (float)i;
  return constant;
}

// With fixed lengths the mask is a constant. It is a bias where that gives the same weights, since sums are quicker.
static Node *with_causal_mask(Graph *graph, const Node *attention, Node *scores) {
  const Shape shape = attention_scores_shape(attention);
  const int last = shape.rank - 1;
  const float masked = attention->as.attention.masked_score;
  Shape pairs = {shape.rank};
  for (int i = 0; i < shape.rank; i++) pairs.dims[i] = i < last - 1 ? 1 : shape.dims[i];
  if (shape_has_free_size(&pairs)) {
    Node *ends[2];
    for (int i = 0; i < 2; i++)
      ends[i] = graph_add(graph, &(Node){OP_CAST, KILN_FLOAT32, OPERANDS(positions(graph, &shape, last - i))});
    return selected(graph, combined(graph, MAP_LESS_EQUAL, ends[0], ends[1]), scores,
                    scalar(graph, shape.rank, masked));
  }
  const bool adds = attention_can_skip_hidden_keys(attention);
  const int64_t keys = shape.dims[last];
  void *data;
  Node *mask = graph_add_constant(graph, adds ? KILN_FLOAT32 : KILN_BOOL, &pairs, &data);
  for (int64_t i = 0; mask && i < shape_elements(&pairs); i++) {
    const bool is_seen = i % keys <= i / keys;
    if (adds)
      ((float *)data)[i] = is_seen ? 0 : masked;
    else
      ((uint8_t *)data)[i] = is_seen;
  }
  return adds ? combined(graph, MAP_ADD, scores, mask)
              : selected(graph, mask, scores, scalar(graph, shape.rank, masked));
}

// Masks that follow each other are combined first, while they are smaller than the scores.
static Node *with_modifiers(Graph *graph, const Node *attention, Node *scores) {
  const int rank = attention->shape.rank + 1;
  for (int i = ATTENTION_MODIFIERS; i < attention->input_count; i++) {
    Node *modifier = attention->inputs[i];
    if (modifier->type != KILN_BOOL) {
      scores = combined(graph, MAP_ADD, scores, modifier);
      continue;
    }
    while (i + 1 < attention->input_count && attention->inputs[i + 1]->type == KILN_BOOL)
      modifier = combined(graph, MAP_MINIMUM, modifier, attention->inputs[++i]);
    scores = selected(graph, modifier, scores, scalar(graph, rank, attention->as.attention.masked_score));
  }
  return attention->as.attention.causal ? with_causal_mask(graph, attention, scores) : scores;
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
