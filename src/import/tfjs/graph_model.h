// A graph model: a frozen GraphDef in protobuf's JSON form, whose constants have their values among the weights.
#ifndef KILN_IMPORT_TFJS_GRAPH_MODEL_H
#define KILN_IMPORT_TFJS_GRAPH_MODEL_H

#include "import/importer.h"
#include "import/tfjs/weights.h"

// It frees the weights' elements once they are in the GraphDef.
kiln_status tfjs_import_graph(Importer *importer, const Json *root, TfjsWeights *weights);

#endif
