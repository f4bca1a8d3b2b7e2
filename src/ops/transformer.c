// Heads, attention and rotary embeddings.
#include "ops/transformer.h"

#include <math.h>

#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checked.h"
#include "ops/fourier.h"

Node *op_split_heads(Graph *graph, Node *x, int64_t heads) {
  TRY_OR_NULL(require_rank(x, 3, 3));
  return op_move_axis(graph, op_split_axis(graph, x, 2, heads, true), 2, 1);
}

Node *op_merge_heads(Graph *graph, Node *x) { return op_merge_axes(graph, op_move_axis(graph, x, 1, 2), 2, 4); }

Node *op_share_heads(Graph *graph, Node *x, const Node *like) {
  Size own, wanted;
  TRY_OR_NULL(axis_size(x, 1, &own));
  TRY_OR_NULL(axis_size(like, 1, &wanted));
  if (own == wanted || size_is_free(own) || size_is_free(wanted)) return x;
  if (own == 0 || wanted % own)
    return fail_null(KILN_ERROR_SHAPE, "%lld heads cannot share %lld", (long long)wanted, (long long)own);
  return op_repeat(graph, x, 1, wanted / own);
}

Node *op_key_distances(Graph *graph, Size queries, Size keys, Node *offset) {
  Node *rows = op_add(graph, op_append_axes(graph, op_iota(graph, queries), 2), op_as_indices(graph, offset));
  return op_subtract(graph, op_iota(graph, keys), rows);
}

kiln_status attending_also_only(Graph *graph, Attending *attending, Node *condition) {
  return only_if_also(graph, &attending->mask, condition);
}

static Node *apply_mask(Graph *graph, Node *scores, const Attending *attending) {
  if (attending->bias) scores = op_add(graph, scores, attending->bias);
  return attending->mask ? op_select(graph, attending->mask, scores, op_real(graph, attending->masked_score)) : scores;
}

static Node *zero_empty_rows(Graph *graph, Node *weights, const Attending *attending) {
  Node *zero = op_real(graph, 0);
  Node *best = op_reduce_axis(graph, REDUCE_MAX, apply_mask(graph, zero, attending), -1, true);
  return op_select(graph, op_compare(graph, best, MAP_NOT_EQUAL, -INFINITY), weights, zero);
}

Node *op_attend(Graph *graph, Node *query, Node *key, Node *value, const Attending *attending, Node **stages) {
  Node *own[STAGE_COUNT];
  if (!stages) stages = own;
  Node *operands[] = {query, key, value};
  for (size_t i = 0; i < COUNT_OF(operands); i++) TRY_OR_NULL(require_rank(operands[i], 4, 4));
  int64_t size = 1;
  if (attending->scale == 0) TRY_OR_NULL(fixed_axis_size(query, 3, &size));
  Node *scores = op_matmul(graph, query, op_move_axis(graph, op_share_heads(graph, key, query), 3, 2));
  scores = stages[STAGE_SCALED] =
      op_scale(graph, scores, attending->scale != 0 ? attending->scale : 1 / sqrt((double)size));
  const double cap = attending->softcap;
  if (cap != 0) scores = op_scale(graph, op_unary(graph, MAP_TANH, op_scale(graph, scores, 1 / cap)), cap);
  stages[STAGE_CAPPED] = scores;
  stages[STAGE_MASKED] = apply_mask(graph, scores, attending);
  Node *weights = op_softmax(graph, stages[STAGE_MASKED], 1u << 3, false);
  if (attending->zeroes_empty_rows && (attending->bias || attending->mask))
    weights = zero_empty_rows(graph, weights, attending);
  stages[STAGE_WEIGHTS] = weights;
  return op_matmul(graph, weights, op_share_heads(graph, value, query));
}

// Each place in the cache looks up the step that is written there, if there is one.
Node *op_write_cache(Graph *graph, Node *cache, Node *update, Node *first, int axis) {
  Size room, steps;
  TRY_OR_NULL(axis_size(cache, axis, &room));
  TRY_OR_NULL(axis_size(update, axis, &steps));
  Node *step = op_subtract(graph, op_iota(graph, room), op_expand_dims(graph, first, 1));
  step = op_binary(graph, MAP_MODULO, step, op_size(graph, room));
  Node *written = op_gather(graph, op_move_axis(graph, update, axis, 1), step, 1, 1);
  Node *is_written = op_append_axes(graph, op_binary(graph, MAP_LESS, step, op_size(graph, steps)), cache->shape.rank);
  return op_select(graph, op_move_axis(graph, is_written, 1, axis), op_move_axis(graph, written, 1, axis), cache);
}

Node *op_rotate_pairs(Graph *graph, Node *x, Node *cosines, Node *sines, bool interleaved) {
  int64_t pairs, size;
  TRY_OR_NULL(fixed_axis_size(cosines, -1, &pairs));
  TRY_OR_NULL(fixed_axis_size(x, -1, &size));
  const int last = x->shape.rank - 1, pair_axis = last + interleaved;
  Node *turned = op_split_axis(graph, op_slice(graph, x, last, 0, 2 * pairs), last, 2, !interleaved);
  Node *real = op_index(graph, turned, pair_axis, 0), *imaginary = op_index(graph, turned, pair_axis, 1);
  const Complex product = op_multiply_complex(graph, (Complex){real, imaginary}, (Complex){cosines, sines});
  turned =
      op_merge_axes(graph, op_stack(graph, (Node *[]){product.real, product.imaginary}, 2, pair_axis), last, last + 2);
  return op_concat(graph, (Node *[]){turned, op_slice(graph, x, last, 2 * pairs, size - 2 * pairs)}, 2, last);
}
