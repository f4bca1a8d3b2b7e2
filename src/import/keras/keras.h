// The importer for Keras 1, 2 and 3.
//
// container.c finds the architecture and the weights in whatever file holds them; model.c turns the architecture of
// any version into one description; weights_*.c give each layer its arrays; steps.c lays the nested models out flat;
// and evaluate.c builds the steps that the outputs need, each by its row in the table of layers/.
#ifndef KILN_IMPORT_KERAS_KERAS_H
#define KILN_IMPORT_KERAS_KERAS_H

#include "import/importer.h"
#include "import/keras/model.h"

extern const ModelFormat keras_format;

// For another format that holds a Keras architecture, and arrays whose paths name their layers.
kiln_status keras_import_named(Importer *importer, const Json *architecture, Dialect dialect, const Hdf5Object *arrays,
                               size_t count);

#endif
