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

// An argument after the first, by its keyword or by its place among the `parameters`, which have spaces between them
// and may be NULL. NULL if it is absent or None.
const Argument *argument_named(const KerasCall *call, const char *parameters, const char *keyword);
// The item of a dict under this key, or NULL.
const Argument *argument_item(const Argument *dict, const char *key);

#endif
