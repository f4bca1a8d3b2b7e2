// What the targets for TensorFlow's files and UFF share.
#ifndef KILN_TESTS_FUZZ_SUPPORT_GRAPHS_H
#define KILN_TESTS_FUZZ_SUPPORT_GRAPHS_H

#include "import/importer.h"

// Imports the content if the format recognises it, then runs the passes and one of the exporters. `weights` may be
// NULL.
void fuzz_graph(const ModelFormat *format, Span content, const char *weights);
// Writes a checkpoint of one or two shards that are alike, to a folder that is removed at exit. Returns its prefix.
const char *fuzz_write_checkpoint(Span index, Span shard);

#endif
