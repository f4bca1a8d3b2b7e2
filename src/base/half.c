// Converts whole arrays of FP16. The arithmetic is that of half.h, with masks for branches, so that it vectorises.
#include "base/half.h"

enum { BLOCK = 8 };

static inline uint32_t choose(int condition, uint32_t yes, uint32_t no) {
  return no ^ ((yes ^ no) & -(uint32_t)condition);
}

void fp16_from_floats(const void *floats, void *fp16, size_t count) {
  size_t done = 0;
  for (; done + BLOCK <= count; done += BLOCK) {
    uint32_t from[BLOCK];
    Half to[BLOCK];
    memcpy(from, (const char *)floats + done * sizeof(float), sizeof from);
    for (int i = 0; i < BLOCK; i++) {
      const int32_t magnitude = (int32_t)(from[i] & 0x7fffffff);
      const uint32_t subnormal = float_bits(float_from_bits((uint32_t)magnitude) + 0.5f) - float_bits(0.5f);
      uint32_t half = ((uint32_t)magnitude - ((127u - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
      half = choose(magnitude < (int32_t)float_bits(0x1p-14f), subnormal, half);
      half = choose(magnitude >= (int32_t)float_bits(65520.0f), 0x7c00, half);
      to[i] = (Half)((from[i] >> 16 & 0x8000) | choose(magnitude > 0x7f800000, 0x7e00, half));
    }
    memcpy((char *)fp16 + done * sizeof(Half), to, sizeof to);
  }
  for (; done < count; done++) {
    float value;
    memcpy(&value, (const char *)floats + done * sizeof value, sizeof value);
    memcpy((char *)fp16 + done * sizeof(Half), &(Half){half_from_float(value)}, sizeof(Half));
  }
}

void fp16_to_floats(const void *fp16, void *floats, size_t count) {
  size_t done = 0;
  for (; done + BLOCK <= count; done += BLOCK) {
    Half from[BLOCK];
    uint32_t to[BLOCK];
    memcpy(from, (const char *)fp16 + done * sizeof(Half), sizeof from);
    for (int i = 0; i < BLOCK; i++) {
      const int32_t magnitude = from[i] & 0x7fff;
      const uint32_t shifted = (uint32_t)magnitude << 13;
      const uint32_t finite =
          choose(magnitude < 0x400, float_bits((float)magnitude * 0x1p-24f), shifted + ((127u - 15) << 23));
      to[i] = (uint32_t)(from[i] & 0x8000) << 16 | choose(magnitude >= 0x7c00, 0x7f800000 | shifted, finite);
    }
    memcpy((char *)floats + done * sizeof(float), to, sizeof to);
  }
  for (; done < count; done++) {
    Half half;
    memcpy(&half, (const char *)fp16 + done * sizeof half, sizeof half);
    memcpy((char *)floats + done * sizeof(float), &(float){half_to_float(half)}, sizeof(float));
  }
}
