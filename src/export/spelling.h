// Spells the nodes that a format lacks with simpler ones.
#ifndef KILN_EXPORT_SPELLING_H
#define KILN_EXPORT_SPELLING_H

#include "graph/convolution.h"
#include "graph/graph.h"

typedef struct Vocabulary {
  bool (*has)(const Node *node, int version);  // whether the format can say the node as it is
  int version;
} Vocabulary;

// Afterwards the format has every node of the graph, which is tidy.
kiln_status spell_graph(Graph *graph, Vocabulary vocabulary);

// Whether a window's padding is that of TensorFlow's "SAME" on this input.
bool window_is_same(const Window *window, const Shape *input);
bool window_is_dilated(const Window *window);

// A list on the heap for that many nodes and one more, unless that is over the limit on unrolling.
Node **room_for_steps(int64_t steps);

// ---- spelling_windows.c and spelling_steps.c. These take the node's inputs, with the reals among them as floats.

Node *spell_convolution(Graph *graph, const Node *node, Node **inputs);
Node *spell_pool(Graph *graph, const Node *node, Node **inputs);
Node *spell_resize(Graph *graph, const Node *node, Node **inputs);
Node *spell_pad(Graph *graph, const Node *node, Node **inputs);
Node *spell_recurrence(Graph *graph, const Node *node, Node **inputs);
Node *spell_scan(Graph *graph, const Node *node, Node **inputs);

#endif
