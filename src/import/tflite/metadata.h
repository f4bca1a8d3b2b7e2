// What TFLite Metadata says of a model: how pixels become its input, and the names of its classes.
#ifndef KILN_IMPORT_TFLITE_METADATA_H
#define KILN_IMPORT_TFLITE_METADATA_H

#include "import/tflite/ports.h"

// Fills in `importer->metadata` for the ports that the graph has.
kiln_status lite_read_metadata(Importer *importer, LiteModel *model, const LiteInterface *interface);

#endif
