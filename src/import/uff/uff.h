// UFF, the model format of TensorRT 3 to 8.
#ifndef KILN_IMPORT_UFF_UFF_H
#define KILN_IMPORT_UFF_UFF_H

#include "import/importer.h"

extern const ModelFormat uff_format;

#endif
