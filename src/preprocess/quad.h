// Four numbers at a time, in the vector instructions that every x86-64 and every 64-bit Arm processor has.
#ifndef KILN_PREPROCESS_QUAD_H
#define KILN_PREPROCESS_QUAD_H

#include <stdint.h>
#include <string.h>

typedef float Quad __attribute__((vector_size(16), may_alias));
typedef int32_t IntQuad __attribute__((vector_size(16), may_alias));

static inline int32_t load_word(const uint8_t *bytes) {
  int32_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

// A level of one byte or of two.
static inline uint32_t load_level(const uint8_t *bytes, size_t size) {
  uint16_t level = *bytes;
  if (size == sizeof level) memcpy(&level, bytes, sizeof level);
  return level;
}

static inline IntQuad load_ints(const int32_t *values) {
  IntQuad quad;
  memcpy(&quad, values, sizeof quad);
  return quad;
}

#if defined(__SSE2__)
#include <emmintrin.h>

static inline Quad quad_from_ints(IntQuad ints) { return _mm_cvtepi32_ps((__m128i)ints); }
static inline IntQuad quad_truncate(Quad quad) { return (IntQuad)_mm_cvttps_epi32(quad); }
static inline Quad quad_clamp(Quad quad) { return _mm_min_ps(_mm_max_ps(quad, _mm_setzero_ps()), _mm_set1_ps(255)); }
static inline IntQuad widen_bytes(const uint8_t *bytes) {
  const __m128i zero = _mm_setzero_si128();
  return (IntQuad)_mm_unpacklo_epi16(_mm_unpacklo_epi8(_mm_cvtsi32_si128(load_word(bytes)), zero), zero);
}
static inline int32_t narrow_to_bytes(IntQuad ints) {
  const __m128i halves = _mm_packs_epi32((__m128i)ints, (__m128i)ints);
  return _mm_cvtsi128_si32(_mm_packus_epi16(halves, halves));
}
// SSE2 multiplies only halves of words, so each byte meets both halves of its weight.
static inline IntQuad weigh_bytes(const uint8_t *bytes, IntQuad weights) {
  const __m128i halves = _mm_unpacklo_epi8(_mm_cvtsi32_si128(load_word(bytes)), _mm_setzero_si128());
  const __m128i twice = _mm_unpacklo_epi16(halves, halves);
  return (IntQuad)_mm_add_epi16(_mm_mullo_epi16(twice, (__m128i)weights),
                                _mm_slli_epi32(_mm_mulhi_epu16(twice, (__m128i)weights), 16));
}

#elif defined(__aarch64__)
#include <arm_neon.h>

static inline Quad quad_from_ints(IntQuad ints) { return (Quad)vcvtq_f32_s32((int32x4_t)ints); }
static inline IntQuad quad_truncate(Quad quad) { return (IntQuad)vcvtq_s32_f32((float32x4_t)quad); }
static inline Quad quad_clamp(Quad quad) {
  return (Quad)vminq_f32(vmaxq_f32((float32x4_t)quad, vdupq_n_f32(0)), vdupq_n_f32(255));
}
static inline IntQuad widen_bytes(const uint8_t *bytes) {
  return (IntQuad)vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_s32(vdup_n_s32(load_word(bytes))))));
}
static inline int32_t narrow_to_bytes(IntQuad ints) {
  const int16x4_t halves = vmovn_s32((int32x4_t)ints);
  return vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0);
}

#else
static inline float clamp_level(float x) { return x < 0 ? 0 : x > 255 ? 255 : x; }
static inline Quad quad_from_ints(IntQuad v) { return (Quad){(float)v[0], (float)v[1], (float)v[2], (float)v[3]}; }
static inline IntQuad quad_truncate(Quad v) {
  return (IntQuad){(int32_t)v[0], (int32_t)v[1], (int32_t)v[2], (int32_t)v[3]};
}
static inline Quad quad_clamp(Quad v) {
  return (Quad){clamp_level(v[0]), clamp_level(v[1]), clamp_level(v[2]), clamp_level(v[3])};
}
static inline IntQuad widen_bytes(const uint8_t *bytes) { return (IntQuad){bytes[0], bytes[1], bytes[2], bytes[3]}; }
static inline int32_t narrow_to_bytes(IntQuad v) {
  return (int32_t)((uint32_t)(v[0] | v[1] << 8 | v[2] << 16) | (uint32_t)v[3] << 24);
}
#endif

#if !defined(__SSE2__)
static inline IntQuad weigh_bytes(const uint8_t *bytes, IntQuad weights) { return widen_bytes(bytes) * weights; }
#endif

static inline IntQuad four_times(int32_t value) { return (IntQuad){value, value, value, value}; }
static inline Quad quad_from_bytes(const uint8_t *bytes) { return quad_from_ints(widen_bytes(bytes)); }
// The nearest whole level from 0 to 255; a half goes up.
static inline IntQuad quad_levels(Quad quad) { return quad_truncate(quad_clamp(quad) + 0.5f); }
static inline Quad quad_round(Quad quad) { return quad_from_ints(quad_levels(quad)); }

#endif
