// Gathers the kernels of the instruction set that this folder is being compiled for.
#include "backends/cpu/kernels/vector.h"

const Kernels IN_DOT_SET(cpu_kernels) = {
#ifdef DOT_PRODUCTS
    .name = DOT_SET_NAME,
#else
    .name = SET_NAME,
#endif
    .lanes = LANES,
    .gemm = &IN_SET(cpu_gemm_kernels),
#ifdef HAS_PAIRED_PRODUCTS
    .paired = &IN_SET(cpu_paired_kernels),
#endif
    .strassen = &IN_SET(cpu_strassen_kernels),
    .equilibrate = IN_SET(cpu_equilibrate),
    .integer = &IN_DOT_SET(cpu_integer_kernels),
#ifdef HAS_PAIRED_INTEGERS
    .paired_integer = &IN_SET(cpu_paired_integer_kernels),
#endif
    .conversion = &IN_SET(cpu_conversion_kernels),
    .window = &IN_SET(cpu_window_kernels),
    .map = &IN_SET(cpu_map_kernels),
    .axis = &IN_SET(cpu_axis_kernels),
    .short_rows = &IN_SET(cpu_short_row_kernels),
    .positions = &IN_SET(cpu_position_kernels),
    .attention = &IN_SET(cpu_attention_kernels),
    .transpose = IN_SET(cpu_transpose),
    .winograd = &IN_SET(cpu_winograd_kernels),
};
