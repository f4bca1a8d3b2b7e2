// Cuts a graph where its tensors enter suppression or a mask, so that the part before can be lowered on its own.
//
// A rounding that moves a score across a threshold changes which rows a detector gives, so its final outputs say little
// about an error, and nothing at all on samples in which it finds no object. The accuracy check therefore measures the
// boxes and the scores themselves, as the outputs of the front, and the back stays in FP32.
#ifndef KILN_PASSES_SELECTION_CUT_H
#define KILN_PASSES_SELECTION_CUT_H

#include "graph/graph.h"

// Whether it has suppression or a mask.
bool graph_selects(const Graph *graph);
// For each node, whether it depends on what suppression or a mask selects. Release with free().
bool *find_selected_nodes(const Graph *graph);

typedef struct SelectionCut {
  PortList outputs;   // the whole graph's
  LIST(Node *) back;  // in their order
  Node **frontier;    // the nodes that the front's outputs were at first
} SelectionCut;

// Leaves the front in `graph`, tidy. If that would have no convolution or matmul, it changes nothing and `back` is
// empty.
kiln_status graph_cut_at_selection(Graph *graph, SelectionCut *cut);
// Puts the back behind the front's outputs again, whatever nodes those now are.
kiln_status graph_rejoin(Graph *graph, SelectionCut *cut);
void selection_cut_free(SelectionCut *cut);

#endif
