// Runs a graph that has been cut (lower/partitions.h): it takes the host's steps, and has its owner run the partitions.
#ifndef KILN_ENGINE_PARTITIONS_DISPATCHER_H
#define KILN_ENGINE_PARTITIONS_DISPATCHER_H

#include "engine/partitions/tensors.h"
#include "lower/partitions.h"

// The sizes of one run of a partition. The symbols that it does not depend on are 1, and such counts are 0.
typedef struct PartitionSizes {
  SymbolValues symbols;
  int32_t *counts;  // a backend that accepts counts writes its own here
  int32_t samples;
} PartitionSizes;

typedef struct PartitionRunner {
  void *user;
  // Gets ready for those sizes, and fails if they break one of the partition's rules.
  kiln_status (*enter)(void *user, const Partition *partition, const PartitionSizes *sizes);
  // Runs it at the sizes that it last entered, and is complete on return.
  kiln_status (*run)(void *user, const Partition *partition, const PartitionSizes *sizes, const Binding *inputs,
                     const Binding *outputs);
} PartitionRunner;

typedef struct Dispatcher {
  const Partitioning *partitioning;
  const SizeTable *sizes;  // the graph's, or a copy
  PartitionRunner runner;
  TensorStore tensors;
  bool is_generated;      // the inputs are, so an index may be anything and a loop may be endless
  bool delivers_to_host;  // so the last partition may as well write there, which saves a wait
  bool stays_on_host;     // although there is device memory

  // Of the current run.
  SymbolValues symbols;
  int32_t samples;
  int32_t *counts;
  double *values;
  double *bounds;  // the least and then the greatest values, for a partition that binds counts
  bool values_are_stale;
  int64_t iterations;

  PartitionSizes given;
  Binding *bindings;
  int32_t *rule_counts;  // for each rule that the model states, the count after which it is checked
} Dispatcher;

// The first three members must be set, and the rest zero. For tensors in device memory, set up `tensors` for that too.
// Close it even after a failure.
kiln_status dispatcher_open(Dispatcher *dispatcher);
void dispatcher_close(Dispatcher *dispatcher);

// Takes a binding for each input. The outputs' tensors last until the next run, if the inputs do.
// `intake` is NULL, or a partition to run first, which replaces an input by its own result.
kiln_status dispatcher_run(Dispatcher *dispatcher, const SymbolValues *symbols, int32_t samples, const Binding *inputs,
                           const Partition *intake);
const Tensor *dispatcher_output(const Dispatcher *dispatcher, size_t output);
// A node's shape at the counts of the last run, for one sample.
Shape dispatcher_shape(Dispatcher *dispatcher, const Node *node);

// Enters each partition of the main graph that depends on no count, and makes room for its results.
kiln_status dispatcher_prepare(Dispatcher *dispatcher, const SymbolValues *symbols, int32_t samples);

#endif
