// Keras's order of execution, which matters where a layer erases a mask that others would read.
#ifndef KILN_IMPORT_KERAS_ORDER_H
#define KILN_IMPORT_KERAS_ORDER_H

#include "import/keras/steps.h"

// `steps` are the calls of one model's own layers, whose sources are all among them. Gives NULL on failure.
Step **steps_in_keras_order(Arena *arena, Step *steps, size_t count, const Source *outputs, size_t output_count);

#endif
