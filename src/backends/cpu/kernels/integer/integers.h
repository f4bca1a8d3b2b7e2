// The vector layer's integer operations, and the end of a tile whose operands may be int8.
//
// A product's operands are 32-bit words of WORD_ELEMENTS elements: four bytes where the processor multiplies those
// without saturating, and otherwise two 16-bit numbers. Inputs have INPUT_OFFSET added, where they must be unsigned.
//
// Each instruction set's header defines those two, and:
//   integers_dot(&sum, input, weights)   adds the products of each lane's elements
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

INLINE Vector vector_load_levels(const int8_t *from) { return integers_to_floats(integers_load_bytes(from)); }

#if !CHEAP_PARTIAL_STORES || defined(THROUGH_SIMDE)
OUTLINE void bytes_store_first(int8_t *to, Bytes bytes, int count) {
  for (int i = 0; i < count; i++) to[i] = bytes[i];
}
#endif

// The rounded levels must fit 32 bits, except in the lanes that are not stored.
INLINE void vector_store_levels(int8_t *to, Vector levels, int32_t zero_point, int64_t remaining) {
  const Bytes bytes = integers_to_bytes((Integers)((Bits)integers_nearest(levels) + (uint32_t)zero_point));
  if (__builtin_expect(remaining >= LANES, 1))
    memcpy(to, &bytes, LANES);
  else
    bytes_store_first(to, bytes, (int)remaining);
}

// As finish_tile, but it first scales the sums and adds the bias, and the residual and the output may be int8.
INLINE void finish_levels(const Finish *finish, const Levels *levels, ptrdiff_t pixel, ptrdiff_t column,
                          int64_t remaining, Sums sums, const int pixels, const int vectors) {
  UNROLL for (int v = 0; v < vectors; v++) {
    const Vector scale = vector_load(levels->scales + column + v * LANES);
    const Vector bias = vector_load(finish->bias + column + v * LANES);
    UNROLL for (int i = 0; i < pixels; i++) sums[i][v] = vector_fma(sums[i][v], scale, bias);
  }
  if (finish->residual) {
    const ptrdiff_t size = levels->byte_residual ? 1 : sizeof(float), stride = finish->residual_stride * size;
    const int8_t *residual = (const int8_t *)finish->residual + pixel * stride + column * size;
    const Vector scale = vector_splat(levels->residual_scale);
    UNROLL for (int i = 0; i < pixels; i++, residual += stride) {
      OPAQUE(residual);
      if (levels->byte_residual) {
        UNROLL for (int v = 0; v < vectors; v++)
            vector_accumulate(&sums[i][v], vector_load_levels(residual + v * LANES), scale);
      } else {
        UNROLL for (int v = 0; v < vectors; v++)
            vector_accumulate(&sums[i][v], vector_load((const float *)residual + v * LANES), scale);
      }
    }
  }
  clamp_tile(finish, sums, pixels, vectors);
  if (!levels->byte_out) {
    store_tile(finish, pixel, column, remaining, sums, pixels, vectors);
    return;
  }
  const ptrdiff_t stride = finish->out_stride;
  const int32_t zero_point = levels->zero_point;
  int8_t *out = (int8_t *)finish->out + pixel * stride + column;
  UNROLL for (int i = 0; i < pixels; i++, out += stride) {
    OPAQUE(out);
    UNROLL for (int v = 0; v < vectors; v++) {
      vector_store_levels(out + v * LANES, sums[i][v], zero_point, v < vectors - 1 ? LANES : remaining - v * LANES);
    }
  }
}

typedef Integers Totals[MAX_TILE_PIXELS][MAX_TILE_VECTORS];

INLINE void finish_totals(const Product *product, ptrdiff_t pixel, Totals totals, const int pixels, const int vectors) {
  Sums sums;
  UNROLL for (int i = 0; i < pixels; i++) {
    UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = integers_to_floats(totals[i][v]);
  }
  finish_levels(&product->finish, &product->levels, pixel, 0, product->columns, sums, pixels, vectors);
}

#endif
