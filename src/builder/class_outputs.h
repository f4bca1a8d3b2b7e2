// Which outputs hold the scores of classes.
#ifndef KILN_BUILDER_CLASS_OUTPUTS_H
#define KILN_BUILDER_CLASS_OUTPUTS_H

#include "graph/graph.h"

// The node that computes an output, behind any reshapes and copies.
const Node *output_source(const Node *output);
// The size of the last axis, or zero for an output that has no axis but the batch.
int64_t output_last_size(const Node *output);
// Whether the output is one probability for each sample, which is that of the second of two classes.
bool is_lone_sigmoid(const Node *output);
// Given whether each output `fits` a number of classes, finds the one that can be meant; -1 if there is no such one.
int choose_class_output(const Graph *graph, const bool *fits);

#endif
