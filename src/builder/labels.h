// Which outputs hold the scores of classes, and which file of labels is meant for which.
#ifndef KILN_BUILDER_LABELS_H
#define KILN_BUILDER_LABELS_H

#include "plan/plan.h"

// Whether the output is one probability for each sample, which is that of the second of two classes.
bool is_lone_sigmoid(const Node *output);
// Given whether each output `fits` a number of classes, finds the one that can be meant; -1 if there is no such one.
int choose_class_output(const Graph *graph, const bool *fits);

// Reads the files that the options name, and gives the names for each output. They live in `arena`, and are NULL when
// the options name none.
kiln_status labels_assign(const Graph *graph, const kiln_build_options *options, Arena *arena, ClassNames **labels);
// Takes "FILE" or "OUTPUT=FILE" apart. Without an output, `*output` is empty.
const char *labels_path(const char *assignment, Span *output);
// TensorFlow's "x" and "x:0" are the same tensor.
bool names_output(Span name, const char *output);

#endif
