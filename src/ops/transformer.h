// The parts of a transformer, from plain ops, in which the passes find attention again. These follow the conventions
// of ops.h. A tensor with its heads apart is [n, heads, length, size].
#ifndef KILN_OPS_TRANSFORMER_H
#define KILN_OPS_TRANSFORMER_H

#include "ops/ops.h"

// From and to [n, length, heads * size].
Node *op_split_heads(Graph *graph, Node *x, int64_t heads);
Node *op_merge_heads(Graph *graph, Node *x);
// Repeats each head of x, so that it has as many as `like`.
Node *op_share_heads(Graph *graph, Node *x, const Node *like);

// How far each key lies after each query, as int32 [queries, keys]. Query i is at key i + offset.
Node *op_key_distances(Graph *graph, Size queries, Size keys, Node *offset);

typedef struct Attending {
  double scale;    // 0 for 1 / sqrt(size)
  double softcap;  // unless it is 0, the scores become softcap * tanh(scores / softcap) before the bias
  // Both broadcast to [n, heads, queries, keys], and may be NULL. Where `mask` is false the score is `masked_score`.
  Node *bias, *mask;
  double masked_score;
  bool zeroes_empty_rows;  // a query for which the bias and the mask leave no key gives zeros, and not NaN
} Attending;

// Narrows the mask to where the condition holds too. A NULL condition is a failure.
kiln_status attending_also_only(Graph *graph, Attending *attending, Node *condition);

typedef enum AttentionStage { STAGE_SCALED, STAGE_CAPPED, STAGE_MASKED, STAGE_WEIGHTS, STAGE_COUNT } AttentionStage;

// Keys and values may have fewer heads than the queries. `stages`, if it is not NULL, gets the scores at each stage.
Node *op_attend(Graph *graph, Node *query, Node *key, Node *value, const Attending *attending, Node **stages);

// Writes each sample's update into its cache along the axis, from its own position `first[n]` on and round the end.
Node *op_write_cache(Graph *graph, Node *cache, Node *update, Node *first, int axis);

// Rotary position embedding. It turns pairs from the first 2 * k elements of the last axis, where the cosines and sines
// broadcast to [..., k]. A pair is two neighbours if `interleaved`, and otherwise lies k apart.
Node *op_rotate_pairs(Graph *graph, Node *x, Node *cosines, Node *sines, bool interleaved);

#endif
