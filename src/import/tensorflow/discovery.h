// Finds the outputs of a graph that has no signature.
#ifndef KILN_IMPORT_TENSORFLOW_DISCOVERY_H
#define KILN_IMPORT_TENSORFLOW_DISCOVERY_H

#include "import/tensorflow/graph_def.h"

typedef enum TfRole { TF_ROLE_NONE, TF_ROLE_INPUT, TF_ROLE_PINNED } TfRole;

typedef struct TfCandidates {
  LIST(const TfNode *) nodes;  // release with free()
  bool is_ambiguous;           // then the likeliest comes first; else they are all outputs, in the graph's order
} TfCandidates;

// `roles` has, for each node, what the user made of it. If none is an input, the placeholders are.
kiln_status tf_discover_outputs(const TfBody *graph, const TfRole *roles, TfCandidates *candidates);

#endif
