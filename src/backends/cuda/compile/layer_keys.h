// Keys under which the cache keeps what is known about layers, so that equal ones are tuned once.
#ifndef KILN_BACKENDS_CUDA_COMPILE_LAYER_KEYS_H
#define KILN_BACKENDS_CUDA_COMPILE_LAYER_KEYS_H

#include "backends/cuda/compile/layers/layers.h"

// A hash of all that a layer's speed depends on.
kiln_status layer_key(const Network *network, const Layer *layer, uint64_t *key);
// Mixes in which of the tensors that these layers read and write are the same, on which a fused kernel depends.
kiln_status add_wiring_to_key(const Layer *layers, size_t count, uint64_t *key);

#endif
