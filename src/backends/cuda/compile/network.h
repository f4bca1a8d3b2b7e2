// A graph at one batch size, with who reads each node and where its elements lie.
//
// Its other sizes may be free. Whatever decides that a kernel is right must then hold at every size, and so works on
// the expressions. What only decides how fast it is uses their values at the network's typical sizes. Arithmetic on
// free sizes adds to the graph's table, so only one thread at a time may do it.
#ifndef KILN_BACKENDS_CUDA_NETWORK_H
#define KILN_BACKENDS_CUDA_NETWORK_H

#include "backends/cuda/executable/target.h"
#include "lower/aliases.h"

typedef struct Network {
  const Target *target;
  Graph *graph;  // no axis is batched
  // These live in the graph's arena. Offsets, and the pitches and rows of tensors that have gaps, are multiples of 16
  // bytes, as vector accesses and TMA need.
  const Uses *uses;
  Aliases aliases;
  const float *magnitudes;  // see magnitudes.h

  bool has_free_sizes;

  SymbolValues typical;  // the sizes that kernels are chosen for
  const double *values;  // there, of the first `value_count` expressions, among which are all that the nodes hold
  size_t value_count;
  bool keeps_rules;  // at those values, so that kernels can be tried there

  // Only the device knows the counts that the graph binds. The host gives it any others, as it gives the symbols.
  Node **binders;         // of each count, by its number, or NULL
  int32_t *given_counts;  // their typical values, and -1 for those that the graph binds
  SizeRules rules;
} Network;

// `typical` may be NULL for a graph with fixed sizes.
kiln_status network_create(const Target *target, const Graph *graph, int32_t batch, const SymbolValues *typical,
                           Network *network);
void network_free(Network *network);

static inline const Placement *placement_of(const Network *network, const Node *node) {
  return &network->aliases.nodes[node->index].placement;
}
static inline bool is_dense(const Network *network, const Node *node) {
  return placement_is_dense(*placement_of(network, node), node);
}

// ---- Sizes

static inline SizeTable *sizes_of(const Network *network) { return network->graph->sizes; }
static inline Size element_count(const Network *network, const Node *node) {
  return shape_count(sizes_of(network), &node->shape, 0, node->shape.rank).size;
}
Size byte_count(const Network *network, const Node *node);
// Whether that holds at every size.
static inline bool is_multiple(const Network *network, Size size, int64_t of) {
  return size_divide_exactly(sizes_of(network), size, of, &(Size){0});
}

// Whether the algebra shows it, or a rule that the host checks, such as a U-Net's for even sides, says that they are
// equal.
bool is_always_at_least(const Network *network, Size a, Size b);
// The last node to bind a count that the size or the node depends on, or NULL if there is none.
const Node *size_last_binder(const Network *network, Size size);
const Node *node_last_binder(const Network *network, const Node *node);
static inline bool is_counted(const Network *network, Size size) { return size_last_binder(network, size); }
static inline const Node *later_binder(const Node *a, const Node *b) {
  return !a || (b && b->index > a->index) ? b : a;
}

// These only read the table, and are for estimates and trials.
double typical_real(const Network *network, Size size);
int64_t typical_size(const Network *network, Size size);  // at least 1 where it is free
int64_t typical_elements(const Network *network, const Node *node);
size_t typical_bytes(const Network *network, const Node *node);
// The memory that a node needs by itself, with its pitch.
size_t spanned_bytes(const Network *network, const Node *node);

#endif
