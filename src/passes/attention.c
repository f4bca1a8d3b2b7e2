// Finds attention: a matmul, then any scales, biases and masks, a softmax, and another matmul. It starts at the second
// matmul and follows the weights back. They may be reshaped anywhere on the way, or have their last two axes swapped,
// as an einsum leaves them. Nothing else may read them, since they will never be stored.
#include "graph/attention.h"

#include <math.h>

#include "passes/attention_operands.h"
#include "passes/rewrite.h"

enum { LONGEST_CHAIN = 24 };

// A bias or a mask, where the model applies it.
typedef struct Applied {
  Node *operand;
  const Node *scores;  // to which it broadcasts
  bool swapped;        // keys come before queries there
  bool inverted;       // a mask that is true for what it hides
  double scale;        // by which the scores are multiplied afterwards
} Applied;

typedef struct Match {
  Shape weights;  // as the second matmul takes them
  Dim queries, keys;
  bool swapped;  // as in Applied, at the node in hand
  int length;
  const Node *softmax, *product;
  double scale, masked_score;
  bool has_mask, clears_nan;
  Applied clearing;                        // a mask that zeroes the weights after the softmax, if it has an operand
  Applied modifiers[MAX_SCORE_MODIFIERS];  // the last first
  int modifier_count;
} Match;

static bool ends_in(const Shape *shape, Dim rows, Dim columns) {
  return shape->rank >= 2 && dim_equal(shape_dim(shape, shape->rank - 2), rows) &&
         dim_equal(shape_dim(shape, shape->rank - 1), columns);
}

static bool ends_in_pairs(const Match *match, const Shape *shape, bool swapped) {
  return swapped ? ends_in(shape, match->keys, match->queries) : ends_in(shape, match->queries, match->keys);
}

static bool swaps_last_axes(const Node *node) {
  const int rank = node->shape.rank;
  bool swaps = node->op == OP_TRANSPOSE;
  for (int axis = 0; swaps && axis < rank; axis++)
    swaps = node->as.transpose.order[axis] == (axis < rank - 2 ? axis : 2 * rank - 3 - axis);
  return swaps;
}

// With one query or one key a swap moves no data, and so it is written as a reshape.
static bool order_is_immaterial(const Match *match) { return dim_is_one(match->queries) || dim_is_one(match->keys); }

static bool follow(Match *match, const Node *node, int readers);

// Leaves the match as it was if this is a dead end.
static bool try_operand(Match *match, Match attempt, const Node *node, int operand, int readers) {
  if (!shape_equal(&node->inputs[operand]->shape, &node->shape) || !follow(&attempt, node->inputs[operand], readers))
    return false;
  *match = attempt;
  return true;
}

static bool is_zero(const Node *node) {
  double value;
  return is_uniform(node, &value) && value == 0;
}

static bool selects_nan(const Node *select) {
  const Node *test = select->inputs[0], *x = select->inputs[2];
  return node_is_map(test, MAP_NOT_EQUAL) && test->inputs[0] == x && test->inputs[1] == x && test->uses == 1;
}

// Keras zeroes the weights of masked keys, ONNX those of whole queries, and PyTorch those that are NaN because no key
// was left. `i` tells which of the last two operands has the weights.
static bool follow_clearing(Match *match, const Node *node, int i) {
  const bool selects = node_is_map(node, MAP_SELECT);
  if (match->clearing.operand || match->clears_nan || !(selects || node_is_map(node, MAP_MULTIPLY))) return false;
  Match attempt = *match;
  const Node *other = node->inputs[selects + 1 - i];
  if (selects ? !is_zero(other) : other->op != OP_CAST) return false;
  if (selects && i == 1 && selects_nan(node)) {
    attempt.clears_nan = true;
    return try_operand(match, attempt, node, 2, 3);
  }
  attempt.clearing = (Applied){(selects ? node : other)->inputs[0], node, match->swapped, selects && i == 1};
  return attempt.clearing.operand->type == KILN_BOOL && try_operand(match, attempt, node, selects + i, 1);
}

static bool follow_modifier(Match *match, const Node *node) {
  const bool selects = node_is_map(node, MAP_SELECT), subtracts = node_is_map(node, MAP_SUBTRACT);
  if (match->modifier_count == MAX_SCORE_MODIFIERS || !(selects || subtracts || node_is_map(node, MAP_ADD)))
    return false;
  for (int i = 0; i < (subtracts ? 1 : 2); i++) {
    Match attempt = *match;
    double fill = 0;
    if (selects &&
        (!is_uniform(node->inputs[2 - i], &fill) || !(fill < INFINITY) || node->inputs[0]->type != KILN_BOOL ||
         (match->has_mask && fill * match->scale != match->masked_score)))
      continue;
    if (selects) attempt.has_mask = true, attempt.masked_score = fill * match->scale;
    attempt.modifiers[attempt.modifier_count++] =
        (Applied){node->inputs[selects ? 0 : 1 - i], node, match->swapped, selects && i == 1,
                  subtracts ? -match->scale : match->scale};
    if (try_operand(match, attempt, node, selects + i, 1)) return true;
  }
  return false;
}

static bool follow_scale(Match *match, const Node *node) {
  const int at = constant_operand(node);
  const bool divides = node_is_map(node, MAP_DIVIDE);
  double factor;
  if (at < 0 || (divides && at == 0) || !is_uniform(node->inputs[at], &factor) || !(factor > 0)) return false;
  match->scale *= divides ? 1 / factor : factor;
  return follow(match, node->inputs[1 - at], 1);
}

static bool follow(Match *match, const Node *node, int readers) {
  if (node->uses != readers || !node_is_narrow_real(node) || ++match->length > LONGEST_CHAIN) return false;
  if (order_is_immaterial(match)) match->swapped = false;
  if (match->swapped && !ends_in_pairs(match, &node->shape, true)) return false;
  switch (node->op) {
    case OP_RESHAPE: return follow(match, node->inputs[0], 1);
    case OP_TRANSPOSE:
      if (!swaps_last_axes(node) || !ends_in_pairs(match, &node->shape, match->swapped)) return false;
      match->swapped = !match->swapped;
      return follow(match, node->inputs[0], 1);
    case OP_SOFTMAX:
      if (match->softmax || match->swapped || node->as.softmax.logarithm ||
          shape_last(&node->shape) != match->keys.size)
        return false;
      match->softmax = node;
      return follow(match, node->inputs[0], 1);
    case OP_MAP:
      if (!match->softmax) return follow_clearing(match, node, 0) || follow_clearing(match, node, 1);
      return node_is_map(node, MAP_MULTIPLY) || node_is_map(node, MAP_DIVIDE) ? follow_scale(match, node)
                                                                              : follow_modifier(match, node);
    case OP_MATMUL:
      match->product = node;
      if (order_is_immaterial(match)) match->swapped = !ends_in_pairs(match, &node->shape, false);
      return match->softmax && node->input_count == 2 && ends_in_pairs(match, &node->shape, match->swapped);
    default: return false;
  }
}

// ---- Building the op

static Shape with_last_axes(Shape shape, Dim rows, Dim columns) {
  shape_set(&shape, shape.rank - 2, rows);
  shape_set(&shape, shape.rank - 1, columns);
  return shape;
}

// A model may merge samples with heads for its matmuls, and split them again for a mask. The shape with the most axes
// keeps every operand's broadcasts.
static Shape finest_shape(const Match *match, const Node *values) {
  Shape finest = match->weights;
  const Shape *source = values->op == OP_RESHAPE ? &values->inputs[0]->shape : &values->shape;
  const int rank = values->shape.rank;
  if (source->rank > finest.rank && rank == finest.rank &&
      ends_in(source, shape_dim(&values->shape, rank - 2), shape_dim(&values->shape, rank - 1)) &&
      values->inputs[0]->op == OP_TRANSPOSE) {
    bool is_whole = true;
    for (int axis = 0; axis < rank - 2; axis++)
      is_whole &= dim_equal(shape_dim(&values->shape, axis), shape_dim(&finest, axis));
    if (is_whole) finest = *source;
  }
  for (int i = 0; i < match->modifier_count; i++) {
    const Applied *applied = &match->modifiers[i];
    const Shape *shape = &applied->scores->shape;
    if (shape->rank > finest.rank && ends_in_pairs(match, shape, applied->swapped)) finest = *shape;
  }
  return with_last_axes(finest, match->queries, match->keys);
}

// The scores' shape as the op has it, [..., heads, queries, keys]. Unless heads were moved apart for the matmuls, they
// count as further samples, which leaves the operands as they lie.
static Shape scores_shape(const Match *match, const Node *values) {
  Shape shape = finest_shape(match, values);
  const int heads = shape.rank - 3;
  if (heads >= 0 && !shape_is_batched(&shape, heads) && !size_is_free(shape.dims[heads]) && has_heads_apart(values))
    return shape;
  shape = with_last_axes(shape, (Dim){1, false}, match->queries);
  shape_append(&shape, match->keys);
  return shape;
}

// A shape with the heads third from the end. It is the matmul's own if that has them there, so that a transpose beside
// the matmul can be undone.
static Shape heads_apart(const Node *product, const Shape *scores) {
  const int heads = product->shape.rank - 3;
  const bool has_them = heads >= 0 && dim_equal(shape_dim(&product->shape, heads), shape_dim(scores, scores->rank - 3));
  return has_them ? product->shape : *scores;
}

// From a matmul's operand [..., tokens, size], which may broadcast to `product`, to [..., heads, tokens, size].
static Node *by_head(Graph *graph, Node *x, const Node *product, const Shape *scores) {
  if (!x) return NULL;
  const Dim tokens = shape_dim(&x->shape, x->shape.rank - 2), size = shape_dim(&x->shape, x->shape.rank - 1);
  return op_reshape(graph, op_broadcast(graph, x, with_last_axes(product->shape, tokens, size)),
                    with_last_axes(heads_apart(product, scores), tokens, size));
}

// From [..., tokens, heads, size] to what the op takes.
static Node *as_operand(Graph *graph, Node *x, Shape scores) {
  if (!(x = merge_heads(graph, x))) return NULL;
  scores.dims[--scores.rank] = 0;
  const int last = x->shape.rank - 1;
  return op_reshape(graph, x, with_last_axes(scores, shape_dim(&x->shape, last - 1), shape_dim(&x->shape, last)));
}

static int32_t heads_of(const Node *x) { return (int32_t)x->shape.dims[x->shape.rank - 2]; }

static Node *queries_first(Graph *graph, const Applied *applied) {
  return applied->swapped ? swap_last_axes(graph, applied->operand) : applied->operand;
}

static kiln_status append_applied(Graph *graph, const Applied *applied, const Shape *scores, int reserved,
                                  Modifiers *modifiers) {
  Node *x = queries_first(graph, applied);
  if (applied->inverted) x = op_not(graph, x);
  if (x && x->type != KILN_BOOL && applied->scale != 1) x = op_multiply(graph, x, op_real(graph, applied->scale));
  Shape from = applied->scores->shape;
  if (applied->swapped)
    from = with_last_axes(from, shape_dim(scores, scores->rank - 2), shape_dim(scores, scores->rank - 1));
  const int first = modifiers->count;
  TRY(append_modifier(graph, x, reserved, modifiers));
  for (Node **part = modifiers->items + first; part < modifiers->items + modifiers->count; part++)
    if (!(*part = follow_reshape(graph, *part, &from, scores))) return error_status();
  return KILN_OK;
}

// A mask with one row or one column is swapped by a reshape, which may be of the other's source.
static bool are_swapped(const Node *a, const Node *b) {
  const int rank = a->shape.rank;
  if (!dim_is_one(shape_dim(&a->shape, rank - 1)) && !dim_is_one(shape_dim(&a->shape, rank - 2)))
    return (swaps_last_axes(a) && a->inputs[0] == b) || (swaps_last_axes(b) && b->inputs[0] == a);
  const Shape swapped = with_last_axes(a->shape, shape_dim(&a->shape, rank - 1), shape_dim(&a->shape, rank - 2));
  return shape_equal(&swapped, &b->shape) &&
         (a->op == OP_RESHAPE ? a->inputs[0] : a) == (b->op == OP_RESHAPE ? b->inputs[0] : b);
}

// Zeroing the masked weights changes only the rows that have no other, provided that the same mask was the last word
// on the scores. Those rows are then the ones that a score of -infinity leaves empty.
static bool clearing_only_empties_rows(const Match *match) {
  const Applied *mask = &match->modifiers[0], *clearing = &match->clearing;
  if (match->modifier_count != 1 || match->masked_score > NEGLIGIBLE_SCORE || mask->inverted != clearing->inverted)
    return false;
  if (isinf(match->masked_score) && !node_is_map(clearing->scores, MAP_SELECT)) return false;  // zero times NaN
  const Shape *own = &mask->scores->shape, *other = &clearing->scores->shape;
  if (mask->swapped == clearing->swapped) return mask->operand == clearing->operand && shape_equal(own, other);
  const Shape swapped = with_last_axes(*own, shape_dim(own, own->rank - 1), shape_dim(own, own->rank - 2));
  return shape_equal(&swapped, other) && are_swapped(mask->operand, clearing->operand);
}

// Such a mask can as well choose among the rows of the result.
static bool clears_whole_queries(const Match *match) {
  const Applied *clearing = &match->clearing;
  return node_is_map(clearing->scores, MAP_SELECT) && !clearing->swapped &&
         shape_last(&clearing->operand->shape) == 1 && shape_last(&clearing->scores->shape) == match->keys.size;
}

static Node *without_cleared_queries(Graph *graph, const Applied *clearing, Node *result) {
  if (!result) return NULL;
  Shape from = clearing->scores->shape, to = result->shape;
  from.dims[from.rank - 1] = to.dims[to.rank - 1] = 1;
  Node *mask = follow_reshape(graph, clearing->operand, &from, &to), *zero = op_real(graph, 0);
  return op_select(graph, mask, clearing->inverted ? zero : result, clearing->inverted ? result : zero);
}

// The causal mask comes last in the op, so it may be moved only past other masks. A causal bias is the same as a mask
// while each query is sure to keep a real score.
static void take_causal_mask(const Shape *scores, Modifiers *modifiers, AttentionAttributes *attributes) {
  for (int i = modifiers->count - 1; i >= 0; i--) {
    const bool is_mask = modifiers->items[i]->type == KILN_BOOL;
    double hidden = 0;
    if (is_causal(modifiers->items[i], scores, &hidden) &&
        (is_mask || (modifiers->count == 1 && !attributes->causal && hidden <= NEGLIGIBLE_SCORE))) {
      attributes->causal = true;
      if (!is_mask) attributes->masked_score = (float)hidden;
      modifiers->count--;
      for (int j = i; j < modifiers->count; j++) modifiers->items[j] = modifiers->items[j + 1];
    }
    if (!is_mask) return;
  }
}

static bool is_head_size(const Node *x) {
  const Dim size = shape_dim(&x->shape, x->shape.rank - 1);
  return !size.batched && size.size >= 1 && size.size <= MAX_HEAD_SIZE;
}

// Gives the result as [..., heads, queries, size], or `second` if the op cannot take these tensors.
static Node *build(Graph *graph, const Match *match, Node *second, Node *v) {
  const Node *first = match->product;
  double scale = match->scale;
  Node *left = without_factor(graph, first->inputs[0], &scale);
  Node *right = without_factor(graph, swap_last_axes(graph, first->inputs[1]), &scale);
  if (!left || !right || !v) return NULL;
  const Shape scores = scores_shape(match, v);
  if (!is_head_size(left) || !is_head_size(v) || scores.rank > MAX_RANK || scores.batched >> (scores.rank - 2) ||
      !isnormal((float)scale))
    return second;
  Node *q = heads_by_token(graph, by_head(graph, match->swapped ? right : left, first, &scores), false);
  Node *pair[] = {by_head(graph, match->swapped ? left : right, first, &scores), by_head(graph, v, second, &scores)};
  Node *k = heads_by_token(graph, pair[0], true);
  if (!q || !k || !(v = heads_by_token(graph, pair[1], true))) return NULL;
  if (heads_of(k) != heads_of(v)) {
    k = heads_by_token(graph, pair[0], false);
    if (!k || !(v = heads_by_token(graph, pair[1], false))) return NULL;
  }

  AttentionAttributes attributes = {heads_of(q), heads_of(k), (float)scale,
                                    .masked_score = match->clearing.operand ? -INFINITY : (float)match->masked_score,
                                    .zeroes_empty_rows = match->clears_nan || match->clearing.operand};
  Modifiers modifiers = {0};
  for (int i = match->modifier_count - 1; i >= 0; i--)
    if (append_applied(graph, &match->modifiers[i], &scores, i, &modifiers) != KILN_OK) return NULL;
  take_causal_mask(&scores, &modifiers, &attributes);
  Node *inputs[ATTENTION_MODIFIERS + MAX_SCORE_MODIFIERS] = {as_operand(graph, q, scores), as_operand(graph, k, scores),
                                                             as_operand(graph, v, scores)};
  for (int i = 0; i < modifiers.count; i++) inputs[ATTENTION_MODIFIERS + i] = modifiers.items[i];
  Node *result = graph_add(graph, &(Node){OP_ATTENTION, .as.attention = attributes, .inputs = inputs,
                                          .input_count = ATTENTION_MODIFIERS + modifiers.count});
  Shape split = with_last_axes(heads_apart(second, &scores), (Dim){attributes.heads}, (Dim){shape_last(&v->shape)});
  shape_set(&split, split.rank - 3, shape_dim(&scores, scores.rank - 2));
  return op_move_axis(graph, op_reshape(graph, result, split), -2, -3);
}

// A matmul with one constant matrix is a dense layer, whose own kernels are the better ones.
static bool is_dense_layer(const Node *matmul) {
  return node_is_constant(matmul->inputs[1]) && matmul->inputs[1]->shape.rank == 2;
}

static Node *find_attention(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_MATMUL || node->input_count != 2 || is_dense_layer(node) || !node_elements(node)) return node;
  const int rank = node->shape.rank;
  for (int at = 0; at < 2; at++) {
    Match match = {node->inputs[at]->shape, .swapped = at == 1, .scale = 1};
    bool is_whole = match.weights.rank == rank && node_elements(node->inputs[at]) > 0;
    for (int axis = 0; is_whole && axis < rank - 2; axis++)
      is_whole = dim_equal(shape_dim(&match.weights, axis), shape_dim(&node->shape, axis));
    if (!is_whole) continue;
    match.queries = shape_dim(&match.weights, rank - 2 + at);
    match.keys = shape_dim(&match.weights, rank - 1 - at);
    if (!follow(&match, node->inputs[at], 1) || is_dense_layer(match.product)) continue;
    Applied afterwards = {0};
    if (match.clearing.operand && !clearing_only_empties_rows(&match)) {
      if (!clears_whole_queries(&match)) continue;
      afterwards = match.clearing;
      match.clearing = (Applied){0};
    }
    Node *result = build(graph, &match, node, at ? swap_last_axes(graph, node->inputs[0]) : node->inputs[1]);
    if (result == node) return node;
    if (afterwards.operand) result = without_cleared_queries(graph, &afterwards, result);
    return op_reshape(graph, at ? swap_last_axes(graph, result) : result, node->shape);
  }
  return node;
}

kiln_status pass_find_attention(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){find_attention, NULL}, NULL);
}
