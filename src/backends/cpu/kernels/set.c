// Gathers the kernels of the instruction set that this folder is being compiled for.
#include "backends/cpu/kernels/vector.h"

const Kernels IN_SET(cpu_kernels) = {
    .name = SET_NAME,
    .lanes = LANES,
    .product = &IN_SET(cpu_product_kernels),
#ifdef HAS_PAIRED_PRODUCTS
    .paired = &IN_SET(cpu_paired_kernels),
#endif
    .window = &IN_SET(cpu_window_kernels),
    .map = &IN_SET(cpu_map_kernels),
    .axis = &IN_SET(cpu_axis_kernels),
    .winograd = &IN_SET(cpu_winograd_kernels),
};
