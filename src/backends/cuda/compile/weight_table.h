// Lays out an executable's constants and packed weights. Equal recipes share one buffer, across batch sizes too.
#ifndef KILN_BACKENDS_CUDA_COMPILE_WEIGHT_TABLE_H
#define KILN_BACKENDS_CUDA_COMPILE_WEIGHT_TABLE_H

#include "backends/cuda/compile/kernel.h"
#include "base/hash.h"

// It starts as zeros, but for the arena.
typedef struct WeightTable {
  Arena *arena;  // the executable's
  Table by_recipe, by_user;
  LIST(WeightBuffer *) buffers;
  uint64_t bytes;
} WeightTable;

// Adds what the kernels and the outputs need.
kiln_status weight_table_add(WeightTable *table, const Network *network, const KernelList *kernels);
// Of a constant Node, or of an Argument of the kind ARGUMENT_DATA, of the network that was added last.
uint64_t weight_table_offset(const WeightTable *table, const void *user);
kiln_status weight_table_finish(const WeightTable *table, Executable *executable);
void weight_table_free(WeightTable *table);

#endif
