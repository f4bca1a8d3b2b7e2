// TensorFlow's models: frozen graphs, SavedModels and checkpoints.
#ifndef KILN_IMPORT_TENSORFLOW_TENSORFLOW_H
#define KILN_IMPORT_TENSORFLOW_TENSORFLOW_H

#include "import/importer.h"

extern const ModelFormat tensorflow_format;

#endif
