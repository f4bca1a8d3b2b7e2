// Python's values and functions, from the JSON in which each Keras stores them.
#ifndef KILN_IMPORT_KERAS_PYTHON_VALUES_H
#define KILN_IMPORT_KERAS_PYTHON_VALUES_H

#include "import/keras/layer.h"
#include "import/python/python.h"

// An evaluation in which functions mean what they meant to the Keras that saved the layer.
Python keras_python(const KerasLayer *layer, Graph *graph, const kiln_callbacks *callbacks);

PyValue *keras_python_value(Python *python, const Json *json);
PyValue *keras_python_argument(Python *python, const LayerCall *call, const Argument *argument);

// The function that a layer keeps under `key`, with Keras 2's `key`_type and module beside it.
PyValue *keras_python_function(Python *python, const Json *config, const char *key);

#endif
