// Questions about an OP_ATTENTION, and its decomposition. That is here and not in ops/, since a backend with no kernel
// for the op needs it when it opens a plan.
#ifndef KILN_GRAPH_ATTENTION_H
#define KILN_GRAPH_ATTENTION_H

#include "graph/graph.h"

// A masked score this low has no weight beside a real one, and swallows one that it is added to.
#define NEGLIGIBLE_SCORE (-1e9f)

typedef struct AttentionSizes {
  Size queries, keys;
  int64_t heads, key_heads, head_size, value_size;
} AttentionSizes;

AttentionSizes attention_sizes(const Node *attention);
Shape attention_scores_shape(const Node *attention);  // [..., heads, queries, keys]
// Whether keys that the causal mask hides may be left out altogether. They may not where a query can have all its keys
// masked by a finite score, since it then weighs them all alike.
bool attention_can_skip_hidden_keys(const Node *attention);

// Appends matmuls, maps and a softmax that compute the node, and gives the last. That is float16 if the node is, and
// otherwise float32.
Node *attention_decomposed(Graph *graph, const Node *attention);

#endif
