// TensorFlow.js's models: a JSON file beside its weights. A layers model holds a Keras architecture and a graph model a
// GraphDef, so each is handed to the importer for that.
#ifndef KILN_IMPORT_TFJS_TFJS_H
#define KILN_IMPORT_TFJS_TFJS_H

#include "import/importer.h"

extern const ModelFormat tfjs_format;

bool tfjs_is_model(Span content);  // of a JSON file

#endif
