// A graph at one batch size, with who reads each node and where its elements lie.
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
} Network;

kiln_status network_create(const Target *target, const Graph *graph, int32_t batch, Network *network);
void network_free(Network *network);

static inline const Placement *placement_of(const Network *network, const Node *node) {
  return &network->aliases.nodes[node->index].placement;
}
// The memory that a node needs by itself, with its pitch.
static inline size_t spanned_bytes(const Network *network, const Node *node) {
  return placement_span_bytes(*placement_of(network, node), node);
}
static inline bool is_dense(const Network *network, const Node *node) {
  return placement_is_dense(*placement_of(network, node), node);
}

#endif
