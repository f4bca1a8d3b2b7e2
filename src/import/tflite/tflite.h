// TensorFlow Lite's models, which are also LiteRT's.
#ifndef KILN_IMPORT_TFLITE_TFLITE_H
#define KILN_IMPORT_TFLITE_TFLITE_H

#include "import/importer.h"

extern const ModelFormat tflite_format;

#endif
