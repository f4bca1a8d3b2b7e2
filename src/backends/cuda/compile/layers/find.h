// Partitions a network into fusion groups, and describes those of the tuned kernels as layers.
#ifndef KILN_BACKENDS_CUDA_LAYERS_FIND_H
#define KILN_BACKENDS_CUDA_LAYERS_FIND_H

#include "backends/cuda/compile/layers/layers.h"
#include "lower/fusion.h"

// The layers are in an order in which they can run. They borrow from `fusion`, whose other groups are for the general
// kernels, and their parts live in the graph's arena. Free both after a failure too.
kiln_status find_layers(const Network *network, Fusion *fusion, LayerList *layers);

#endif
