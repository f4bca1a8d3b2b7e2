// Reading a model of any format into a graph.
#ifndef KILN_IMPORT_IMPORT_H
#define KILN_IMPORT_IMPORT_H

#include "base/file_kind.h"
#include "import/importer.h"

// Leaves a tidy, verified graph in `importer->graph`, which the caller may take. After a failure `format` and `layers`
// hold what was learnt. Either way, end with import_free. `options` is complete, and outlives the importer.
kiln_status import_model(const char *path, const kiln_build_options *options, Importer *importer);
// The same with a given format, whatever is at `path`.
kiln_status import_model_as(const ModelFormat *format, const char *path, const kiln_build_options *options,
                            Importer *importer);
void import_free(Importer *importer);
// Changes the options that gave `graph` into ones that import the same model with those values for its free sizes. The
// batch stays as it is. The new strings are in `arena`.
kiln_status import_options_at_sizes(const Graph *graph, const SymbolValues *symbols, Arena *arena,
                                    kiln_build_options *options);

// ---- The parts of an import.

// Fails, naming the kind of file and the fix, when it is plainly not a model that Kiln reads.
kiln_status import_refuse_foreign(FileKind kind);
// Fails with one message for all the layers that import_unsupported listed, if there are any.
kiln_status import_refuse_unsupported(const Importer *importer);
// Checks the ports and the names that the user gave, and puts the state last.
kiln_status import_finish_ports(Importer *importer);
// Gives every image input of the tidy graph the planar layout, whose axis i is axis planar_order[i] of channels last.
kiln_status import_make_inputs_planar(Importer *importer);
static const int planar_order[] = {0, 3, 1, 2};

#endif
