// ONNX models. model.c reads a file's structure, evaluator.c walks it, and the rows of op_table.h lower each node.
#ifndef KILN_IMPORT_ONNX_ONNX_H
#define KILN_IMPORT_ONNX_ONNX_H

#include "import/importer.h"

extern const ModelFormat onnx_format;

#endif
