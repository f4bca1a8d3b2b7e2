// LoRA. Keras merges a layer's low-rank update into its kernel when it writes a .keras or .weights.h5 file, but an .h5
// file holds the two factors as arrays of their own.
#ifndef KILN_IMPORT_KERAS_LORA_H
#define KILN_IMPORT_KERAS_LORA_H

#include "import/keras/layer.h"

// How the arrays of a layer with `count` weights of its own are listed in an .h5 file.
WeightCount lora_count_listed(const KerasLayer *layer, WeightCount count);
// Moves the factors of the model's layers from their `weights` to their `lora_factors`, and puts each kernel first.
void lora_take_factors(KerasLayer *model);
// The kernel with the update added.
Node *lora_merge(LayerCall *call, Node *kernel, Node *a, Node *b);

#endif
