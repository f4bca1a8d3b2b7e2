// Binding: from a graph with free sizes to the graph at given sizes, which any backend can run.
#ifndef KILN_GRAPH_BIND_H
#define KILN_GRAPH_BIND_H

#include "graph/graph.h"

// Whether any size of an input but the batch is free. For sizes that depend on the data, see counts.h.
bool graph_has_free_sizes(const Graph *graph);

// Whether it has free sizes or counts.
bool graph_needs_binding(const Graph *graph);

// `values` are from size_rules_check, or from sizes_evaluate. The batch stays as it is.
Shape shape_bind(const Shape *shape, const double *values);

// Binds the shape and the attributes of a copy of a node. An OP_SIZES, OP_IOTA or OP_TAPS becomes a constant, whose
// elements are in `arena`, and an OP_BIND_COUNT becomes a reshape that does nothing.
kiln_status node_bind(Node *node, const double *values, Arena *arena);

// A verified copy with no free sizes, in which each OP_SIZES, OP_IOTA and OP_TAPS is a constant. As with graph_copy,
// nodes keep their indices, `graph` must outlive the copy, and a positive `batch` replaces N.
Graph *graph_bind(const Graph *graph, const double *values, int64_t batch);
// The same from the symbols, for callers that keep no rules. It checks them, so it may add to the graph's expressions.
Graph *graph_at_sizes(Graph *graph, const SymbolValues *symbols, int64_t batch);
// The same without looking for rules, so sizes that break one fail as a bad graph would. It copies a fixed graph.
//
// A graph with counts cannot be bound before it runs. For one, these two give an estimate, whose shapes have each count
// at its bound or at 100, whichever is less. That serves to describe its inputs and to count its work, and must not be
// run: backends/reference/interpreter.h runs the graph itself.
Graph *graph_bind_symbols(const Graph *graph, const SymbolValues *symbols, int64_t batch);

#endif
