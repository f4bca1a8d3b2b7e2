// Cuts a graph into partitions, which a backend can compile, and the host's steps between them.
//
// Loops and branches (graph/bodies.h) are cuts on every device. So is a count, unless the backend accepts it. Each node
// goes into the earliest partition that has its inputs, so cuts that do not depend on each other are one cut. A node
// that floats is copied into every partition that reads it.
#ifndef KILN_LOWER_PARTITIONS_H
#define KILN_LOWER_PARTITIONS_H

#include "graph/bodies.h"

typedef LIST(const Node *) NodeList;

typedef struct Partition {
  int32_t number;
  // It has the whole graph's size expressions, under the same handles. It is tidy, but passes graph_verify only once it
  // is bound, since its inputs may have any sizes and its counts may be bound elsewhere.
  Graph *graph;
  NodeList inputs, outputs;  // the whole graph's node for each port
  int32_t *origins;          // and its index for each node

  uint32_t symbols;            // that its sizes depend on
  LIST(int32_t) given_counts;  // likewise, of those that are known before it runs
  LIST(int32_t) own_counts;    // that it binds, where the backend accepts them
  bool is_last;                // no other partition comes after it
  // Backends need the batch on the first axis of the ports. Where it is not, it is an ordinary size, with this symbol.
  int32_t samples_symbol;  // or 0
} Partition;

typedef enum HostStepKind {
  HOST_RUN,      // runs a partition
  HOST_SIZES,    // evaluates an OP_SIZES
  HOST_COUNT,    // reads the value of an OP_BIND_COUNT
  HOST_FORWARD,  // gives an argument or a result the tensor in another slot
  HOST_ROW,      // a gather of one row of an argument, which needs no copy of the rest
  HOST_LOOP,
  HOST_BRANCH
} HostStepKind;

typedef struct HostStep HostStep;
typedef LIST(HostStep) HostSteps;

struct HostStep {
  HostStepKind kind;
  const Node *node;
  const Partition *partition;
  int32_t source;     // the slot that is forwarded
  HostSteps *bodies;  // of a loop or a branch
};

typedef struct Partitioning {
  const Graph *graph;
  HostSteps steps;
  LIST(Partition *) partitions;
  // By a node's index, the slot that holds its tensor between the steps, or -1. A loop or a branch has one for each
  // result, from this one on.
  int32_t *slots;
  int32_t slot_count;
  LIST(HostSteps *) bodies;
  Arena arena;
} Partitioning;

// NULL accepts no count.
typedef bool (*AcceptsCount)(const Graph *graph, const Node *binder);

// `graph` is verified, and outlives the result, which is to be freed even after a failure.
kiln_status partitioning_create(const Graph *graph, AcceptsCount accepts_count, Partitioning *partitioning);
size_t partitioning_most_ports(const Partitioning *partitioning);  // inputs and outputs, of any one partition
void partitioning_free(Partitioning *partitioning);

// Whether the host has the node's tensor from the start.
static inline bool node_is_host_constant(const Node *node) {
  return node_is_constant(node) && !shape_has_free_size(&node->shape) && !node->shape.batched &&
         (!node_is_narrow_real(node) || node->type == KILN_FLOAT32);
}
// The type in which a node's tensor passes between the steps.
static inline kiln_type node_port_type(const Node *node) {
  return node_is_narrow_real(node) ? KILN_FLOAT32 : node->type;
}

// ---- partition_graph.c

// Adds a partition that computes `nodes`, which are in order, and gives `outputs`. What else they read is an input.
Partition *partition_add(Partitioning *partitioning, const NodeList *nodes, const NodeList *outputs);
// Adds one that only copies a tensor like this node's, which need not be the graph's.
Partition *partition_add_copy(Partitioning *partitioning, const Node *like);
void partition_free(Partition *partition);

#endif
