// Which file of labels is meant for which output.
#ifndef KILN_BUILDER_LABELS_H
#define KILN_BUILDER_LABELS_H

#include "import/metadata.h"
#include "plan/plan.h"

// Reads the files that the options name, and gives the names for each output. They live in `arena`, and are NULL when
// the options name none.
kiln_status labels_assign(const Graph *graph, const kiln_build_options *options, Arena *arena, ClassNames **labels);
// Gives the model's own labels to those of its outputs that have none yet. They are copied into `arena`.
kiln_status labels_assign_own(const Graph *graph, const ModelMetadata *metadata, const kiln_callbacks *callbacks,
                              Arena *arena, ClassNames **labels);
// Takes "FILE" or "OUTPUT=FILE" apart. Without an output, `*output` is empty.
const char *labels_path(const char *assignment, Span *output);
// TensorFlow's "x" and "x:0" are the same tensor.
bool names_output(Span name, const char *output);

#endif
