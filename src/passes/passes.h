// The passes, which turn a tidy FP32 graph into a cheaper one with the same ports and the same results, rounding aside.
#ifndef KILN_PASSES_PASSES_H
#define KILN_PASSES_PASSES_H

#include "graph/graph.h"

typedef struct Optimiser {
  Graph *graph;
  kiln_precision precision;  // what the graph will be lowered to afterwards
  bool is_optional;          // the graph would run without these rewrites, so one that a free size foils is left out
  bool changed;              // set by a pass that did anything
} Optimiser;

// Narrows the wide types of a graph that has just been imported, and so settles the types of its ports.
kiln_status passes_narrow_types(Graph *graph);
// Turns each OP_QUANTIZE that is left into arithmetic.
kiln_status passes_decompose_quantization(Graph *graph);
// Runs the passes below until nothing changes, and verifies the graph after each. When the environment variable
// KILN_DUMP_GRAPHS names a folder, the graph is printed there after each pass that changed it.
kiln_status passes_optimise(Graph *graph, kiln_precision precision);
// What only Kiln's own kernels gain from, so that a model's export goes without.
kiln_status passes_prepare_for_engine(Graph *graph, kiln_precision precision);
// For a stage outside these.
enum { PASSES_LAST_DUMP = 999 };
kiln_status passes_dump(const Graph *graph, int number, const char *name);

// Each leaves the graph tidy, and so pruned.
// In an INT8 build it leaves the nodes that precision_lift_fake_quantization will take ranges from.
kiln_status pass_decompose_quantization(Optimiser *optimiser);
kiln_status pass_merge_duplicates(Optimiser *optimiser);
kiln_status pass_simplify(Optimiser *optimiser);
kiln_status pass_remove_needless_counts(Optimiser *optimiser);
kiln_status pass_find_activations(Optimiser *optimiser);
kiln_status pass_find_layer_norms(Optimiser *optimiser);
kiln_status pass_sink_views(Optimiser *optimiser);
kiln_status pass_find_group_norms(Optimiser *optimiser);
kiln_status pass_merge_affine_chains(Optimiser *optimiser);
kiln_status pass_fold_into_products(Optimiser *optimiser);
kiln_status pass_fold_padding(Optimiser *optimiser);
kiln_status pass_hoist_subsampling(Optimiser *optimiser);
kiln_status pass_find_attention(Optimiser *optimiser);
kiln_status pass_split_means(Optimiser *optimiser);
// Gives each output a computed node of its own, so that no backend meets an output that is an input, a constant or
// another output.
kiln_status pass_separate_outputs(Optimiser *optimiser);

#endif
