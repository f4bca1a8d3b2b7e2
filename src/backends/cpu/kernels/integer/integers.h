// The vector layer's integer operations, and the end of a tile whose operands may be int8.
//
// A GEMM's operands are 32-bit words of WORD_ELEMENTS elements: four bytes where the processor multiplies those
// without saturating, and otherwise two 16-bit numbers. Inputs have INPUT_OFFSET added, where they must be unsigned.
//
// Each instruction set's header defines those two, and:
//   integers_dot(&acc, input, weights)   adds the products of each lane's elements
//   integers_to_floats(x), integers_nearest(x)
//   integers_load_bytes(from)            LANES of them
//   integers_load_shorts(from)           twice as many, as 16-bit numbers, where a word has two
//   bytes_store_first(to, bytes, count)  with CHEAP_PARTIAL_STORES, for a count below LANES
//   integers_to_bytes(x)                 saturated, in the first LANES bytes
#ifndef KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_H
#define KILN_BACKENDS_CPU_KERNELS_INTEGER_INTEGERS_H

#include "backends/cpu/kernels/tile.h"

typedef int8_t Bytes __attribute__((vector_size(16)));

#if defined(VECTOR_AVX2) || (defined(VECTOR_AVX512) && !defined(THROUGH_SIMDE))
#include "backends/cpu/kernels/integer/integers_x86.h"
#elif defined(VECTOR_NEON)
#include "backends/cpu/kernels/integer/integers_neon.h"
#else
#include "backends/cpu/kernels/integer/integers_portable.h"
#endif

INLINE Integers integers_load(const void *from) {
  Integers value;
  memcpy(&value, from, sizeof value);
  return value;
}

INLINE Integers word_splat(const void *from) {
  int32_t word;
  memcpy(&word, from, sizeof word);
  return (Integers){0} + word;
}

INLINE Vector vector_load_int8(const int8_t *from) { return integers_to_floats(integers_load_bytes(from)); }

#if !CHEAP_PARTIAL_STORES || defined(THROUGH_SIMDE)
OUTLINE void bytes_store_first(int8_t *to, Bytes bytes, int count) {
  for (int i = 0; i < count; i++) to[i] = bytes[i];
}
#endif

// The quantised values must fit 32 bits, except in the lanes that are not stored.
INLINE void vector_store_int8(int8_t *to, Vector quantized, int32_t zero_point, int64_t remaining) {
  const Bytes bytes = integers_to_bytes((Integers)((Bits)integers_nearest(quantized) + (uint32_t)zero_point));
  if (__builtin_expect(remaining >= LANES, 1))
    memcpy(to, &bytes, LANES);
  else
    bytes_store_first(to, bytes, (int)remaining);
}

// As apply_epilogue, but it first scales the accumulators and adds the bias, and the residual and the output may be
// int8.
INLINE void requantize_tile(const Epilogue *epilogue, const Requantization *requantization, ptrdiff_t pixel,
                            ptrdiff_t column, int64_t remaining, Accumulators accumulators, const int pixels,
                            const int vectors) {
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vector scale = vector_load(requantization->scales + column + v * LANES);
    const Vector bias = vector_load(epilogue->bias + column + v * LANES);
    UNROLL for (int i = 0; i < pixels; i++) accumulators[i][v] = vector_fma(accumulators[i][v], scale, bias);
  }
  if (epilogue->residual) {
    const ptrdiff_t size = requantization->int8_residual ? 1 : sizeof(float), stride = epilogue->residual_stride * size;
    const int8_t *residual = (const int8_t *)epilogue->residual + pixel * stride + column * size;
    const Vector scale = vector_splat(requantization->residual_scale);
    UNROLL for (int i = 0; i < pixels; i++, residual += stride) {
      OPAQUE(residual);
      if (requantization->int8_residual) {
        UNROLL for (int v = 0; v < vectors; v++)
            vector_accumulate(&accumulators[i][v], vector_load_int8(residual + v * LANES), scale);
      } else {
        UNROLL for (int v = 0; v < vectors; v++)
            vector_accumulate(&accumulators[i][v], vector_load((const float *)residual + v * LANES), scale);
      }
    }
  }
  clamp_tile(epilogue, accumulators, pixels, vectors);
  if (!requantization->int8_out) {
    store_tile(epilogue, pixel, column, remaining, accumulators, pixels, vectors);
    return;
  }
  const ptrdiff_t stride = epilogue->out_stride;
  const int32_t zero_point = requantization->zero_point;
  int8_t *out = (int8_t *)epilogue->out + pixel * stride + column;
  UNROLL for (int i = 0; i < pixels; i++, out += stride) {
    OPAQUE(out);
    UNROLL for (int v = 0; v < vectors; v++) {
      vector_store_int8(out + v * LANES, accumulators[i][v], zero_point,
                        v < vectors - 1 ? LANES : remaining - v * LANES);
    }
  }
}

typedef Integers IntegerAccumulators[MAX_TILE_PIXELS][MAX_TILE_VECTORS];

INLINE void apply_integer_epilogue(const Gemm *gemm, ptrdiff_t pixel, IntegerAccumulators integers, const int pixels,
                                   const int vectors) {
  Accumulators accumulators;
  UNROLL for (int i = 0; i < pixels; i++) {
    UNROLL for (int v = 0; v < vectors; v++) accumulators[i][v] = integers_to_floats(integers[i][v]);
  }
  requantize_tile(&gemm->epilogue, &gemm->requantization, pixel, 0, gemm->columns, accumulators, pixels, vectors);
}

#endif
