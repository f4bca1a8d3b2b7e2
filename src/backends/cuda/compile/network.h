// A graph at one batch size, with who reads each node and where its elements lie.
#ifndef KILN_BACKENDS_CUDA_NETWORK_H
#define KILN_BACKENDS_CUDA_NETWORK_H

#include "backends/cuda/executable/target.h"
#include "graph/graph.h"

// With C as the size of the node's last axis, element i lies at offset + i / C * pitch + i % C in the owner's buffer.
// A reshape shares its input's buffer, and the parts of a join along the last axis lie inside the join's, wherever that
// is possible. Offsets, and pitches other than C, are multiples of 16 bytes. Ports are dense: their pitch is C.
typedef struct Placement {
  const Node *owner;
  int64_t offset, pitch;
  bool is_view;  // a reshape or a join whose elements are in place once its inputs' are, so it needs no kernel
} Placement;

typedef struct Readers {
  const Node **nodes;  // in the graph's order, once for each input that they read it through
  int32_t count;       // less than `uses` when the node is an output
} Readers;

typedef struct Network {
  const Target *target;
  Graph *graph;           // no axis is batched
  Placement *placements;  // these two by node index
  Readers *readers;
} Network;

kiln_status network_create(const Target *target, const Graph *graph, int32_t batch, Network *network);
void network_free(Network *network);

// Whether equal bytes stand for equal values in the two.
bool stored_alike(const Node *a, const Node *b);

static inline const Placement *placement_of(const Network *network, const Node *node) {
  return &network->placements[node->index];
}
// The memory that a node needs by itself, with its pitch.
size_t spanned_bytes(const Network *network, const Node *node);
static inline bool is_dense(const Network *network, const Node *node) {
  return placement_of(network, node)->pitch == shape_last(&node->shape);
}

#endif
