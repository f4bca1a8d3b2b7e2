// Quantises floats to int8, and dequantises them.
#include "backends/cpu/kernels/integer/integers.h"

static void dequantize(const Conversion *given) {
  const Conversion c = *given;
  for (ptrdiff_t row = 0; row < c.rows; row++) {
    for (ptrdiff_t i = 0; i < c.columns; i += LANES) {
      const Vector value =
          (vector_load_int8(c.quantized + row * c.quantized_stride + i) - (float)c.zero_point) * c.scale;
      vector_store_within(c.floats + row * c.float_stride + i, value, c.columns - i);
    }
  }
}

// NaN is quantised to 0, as in the reference.
static void quantize(const Conversion *given) {
  const Conversion c = *given;
  const Vector most = vector_splat(UINT8_MAX), for_nan = vector_splat((float)-c.zero_point);
  for (ptrdiff_t row = 0; row < c.rows; row++) {
    for (ptrdiff_t i = 0; i < c.columns; i += LANES) {
      const Vector x = vector_clamp(vector_load(c.floats + row * c.float_stride + i) / c.scale, -most, most);
      vector_store_int8(c.quantized + row * c.quantized_stride + i, vector_select(vector_is_nan(x), for_nan, x),
                        c.zero_point, c.columns - i);
    }
  }
}

const ConversionKernels IN_SET(cpu_conversion_kernels) = {dequantize, quantize};
