// Reads how layers are wired: their calls, and a model's inputs and outputs.
#ifndef KILN_IMPORT_KERAS_ARGUMENTS_H
#define KILN_IMPORT_KERAS_ARGUMENTS_H

#include "import/keras/model.h"

// For a functional model whose parts have been read.
kiln_status keras_wire_functional(Arena *arena, KerasLayer *model);

// Gives a layer its one call, on these tensors, as a Sequential model does.
kiln_status keras_wire_call(Arena *arena, KerasLayer *layer, const Reference *references, size_t count);
// Names each port after its layer, unless `keys`, which may be NULL, has a name for it.
kiln_status keras_name_ports(Arena *arena, const Reference *references, const char *const *keys, size_t count,
                             KerasPorts *ports);

#endif
