// Questions about an OP_ATTENTION.
#ifndef KILN_GRAPH_ATTENTION_H
#define KILN_GRAPH_ATTENTION_H

#include "graph/node.h"

// A masked score this low has no weight beside a real one, and swallows one that it is added to.
#define NEGLIGIBLE_SCORE (-1e9f)

typedef struct AttentionSizes {
  Size queries, keys;
  int64_t heads, key_heads, head_size, value_size;
} AttentionSizes;

AttentionSizes attention_sizes(const Node *attention);
// The node's own leading axes, and then these three.
Shape attention_shape_after_batch(const Node *attention, Size first, Size second, Size third);
Shape attention_scores_shape(const Node *attention);  // [..., heads, queries, keys]
// Whether q, k and v are all float16, so that tensor cores may take them, and the weights too.
bool attention_rounds_weights(const Node *attention);
// Whether keys that the causal mask hides may be left out altogether. They may not where a query can have all its keys
// masked by a finite score, since it then weighs them all alike.
bool attention_can_skip_hidden_keys(const Node *attention);
// Whether a constant [..., queries, keys] of one matrix has one value where the key is not after the query, and another
// elsewhere.
bool constant_is_triangle(const Node *constant, double seen, double hidden);

#endif
