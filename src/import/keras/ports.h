// Builds a described model between the inputs and outputs that the user chose, or else its own.
#ifndef KILN_IMPORT_KERAS_PORTS_H
#define KILN_IMPORT_KERAS_PORTS_H

#include "import/keras/layer.h"

kiln_status keras_build_model(Importer *importer, const KerasLayer *model);
// The same as a trial of one image format.
kiln_status keras_try_model(Importer *importer, const KerasLayer *model, FormatTrial *trial);

#endif
