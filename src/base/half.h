// IEEE 754 half floats, converted in software, rounding to the nearest even.
#ifndef KILN_BASE_HALF_H
#define KILN_BASE_HALF_H

#include <stdint.h>
#include <string.h>

typedef uint16_t Half;
#define HALF_MAX 65504.0f
#define HALF_LEAST_NORMAL 0x1p-14f

static inline uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float half_to_float(Half half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffu;
  if (magnitude >= 0x7c00) return float_from_bits(sign | 0x7f800000 | magnitude << 13);
  if (magnitude < 0x400) return float_from_bits(sign | float_bits((float)magnitude * 0x1p-24f));
  return float_from_bits(sign | ((magnitude << 13) + ((127u - 15) << 23)));
}

static inline Half half_from_float(float value) {
  const uint32_t sign = float_bits(value) >> 16 & 0x8000, magnitude = float_bits(value) & 0x7fffffff;
  if (magnitude > 0x7f800000) return (Half)(sign | 0x7e00);
  if (magnitude >= float_bits(65520.0f)) return (Half)(sign | 0x7c00);
  // Beside 0.5 a float's last place is 2^-24, a subnormal half's, so this addition does the rounding.
  if (magnitude < float_bits(0x1p-14f))
    return (Half)(sign | (float_bits(float_from_bits(magnitude) + 0.5f) - float_bits(0.5f)));
  return (Half)(sign | (magnitude - ((127u - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

// The same for arrays, which need no alignment.
void fp16_from_floats(const void *floats, void *fp16, size_t count);
void fp16_to_floats(const void *fp16, void *floats, size_t count);

#endif
