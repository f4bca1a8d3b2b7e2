// What passes share: a sweep that replaces nodes by equal ones, and questions about nodes.
#ifndef KILN_PASSES_REWRITE_H
#define KILN_PASSES_REWRITE_H

#include "graph/convolution.h"
#include "ops/ops.h"
#include "passes/passes.h"

// Gives `node` itself when it does not apply, NULL on failure, and else a node with the same value, shape and type.
// It changes no node that exists. `uses` is up to date, and new nodes belong to `node`'s layer unless they say
// otherwise.
typedef Node *(*Rule)(Graph *graph, Node *node, void *context);

// Offers each node, inputs first, to the rules, a list that ends with NULL, and does the same with what replaces it.
// Then tidies the graph.
kiln_status rewrite_graph(Optimiser *optimiser, const Rule *rules, void *context);

// A new node with the op, attributes and layer of `like`, and other inputs.
Node *rewrite_like(Graph *graph, const Node *like, Node **inputs, int input_count);
// Appends a copy, without the simplifications of ops/ops.h.
Node *rewrite_add_copy(Graph *graph, Node *x);

// A rounding, a comparison, a cast to integers or a sum with a huge constant, where an operand's last bit can change
// the result by a whole step.
bool node_jumps(const Node *node);
// For each node, whether its value reaches such a node through nothing but maps, data movement and extremes. Release
// with free().
bool *find_brittle_nodes(const Graph *graph);

// The context of rules that change how values are rounded.
typedef struct Care {
  kiln_precision precision;
  const bool *brittle;
  size_t count;  // of marks: the nodes that the sweep makes have none
} Care;
// As rewrite_graph, with a Care as the context. A node may be offered more than once.
kiln_status rewrite_with_care(Optimiser *optimiser, const Rule *rules);
static inline bool is_brittle(const Care *care, const Node *node) {
  return (size_t)node->index < care->count && care->brittle[node->index];
}

// Whether it is an OP_MOMENTS or a part of one, whose values need all the range and the digits of FP32.
bool holds_moments(const Node *node);
bool is_never_negative(const Node *node);  // as far as the last few nodes show
// For a map of two operands of which one is a constant, and the other has the map's own shape: the constant's position.
// Else -1.
int constant_operand(const Node *node);
bool constant_is_finite(const Node *constant);  // of float32
double constant_peak(const Node *constant);     // the greatest finite magnitude

#endif
