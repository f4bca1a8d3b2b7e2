// Builds a described model between the inputs and outputs that the user chose, or else its own.
#ifndef KILN_IMPORT_KERAS_PORTS_H
#define KILN_IMPORT_KERAS_PORTS_H

#include "import/importer.h"
#include "import/keras/model.h"

kiln_status keras_build_model(Importer *importer, const KerasLayer *model);

#endif
