// On x86 these stores pass the cache by. The GPU's reads would otherwise have to pull each line out of a core, and
// the core would have to take it back for the next run, which together cost more than going to memory.
#include "backends/cuda/runtime/staging.h"

#include "graph/input_limits.h"
enum { HALF_MAGNITUDE = 0x7fff, HALF_INFINITY = 0x7c00 };

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

static bool converts_quickly(void) {
  unsigned a, b, c, d;
  return __builtin_cpu_supports("avx") && __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

void stage_bytes(void *to, const void *from, size_t bytes) {
  const size_t vectors = bytes / 16;
  for (size_t i = 0; i < vectors; i++) _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
  if (bytes % 16 == 0) return;
  __m128i rest = _mm_setzero_si128();
  memcpy(&rest, (const __m128i *)from + vectors, bytes % 16);
  _mm_stream_si128((__m128i *)to + vectors, rest);
}

void staging_publish(void) { _mm_sfence(); }

__attribute__((target("avx,f16c"))) static size_t convert_vectors(Half *to, const float *from, size_t count,
                                                                  bool *overflowed) {
  __m128i infinite = _mm_setzero_si128();
  for (size_t i = 0; i + 8 <= count; i += 8) {
    const __m128i fp16 = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_stream_si128((__m128i *)(to + i), fp16);
    infinite |= _mm_cmpeq_epi16(fp16 & _mm_set1_epi16(HALF_MAGNITUDE), _mm_set1_epi16(HALF_INFINITY));
  }
  *overflowed = _mm_movemask_epi8(infinite);
  return count / 8 * 8;
}
#else
// A Jetson's GPU shares the host's memory, so there is no bus to spare.
static bool converts_quickly(void) { return false; }
void stage_bytes(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); }
void staging_publish(void) {}

static size_t convert_vectors(Half *to, const float *from, size_t count, bool *overflowed) {
  (void)to, (void)from, (void)count;
  *overflowed = false;
  return 0;
}
#endif

bool stage_fp16(Half *to, const float *from, size_t count) {
  bool overflowed;
  for (size_t i = convert_vectors(to, from, count, &overflowed); i < count; i++) {
    to[i] = half_from_float(from[i]);
    overflowed |= (to[i] & HALF_MAGNITUDE) == HALF_INFINITY;
  }
  return !overflowed;
}

bool inputs_transfer_as_fp16(const Graph *graph) {
  int64_t other_uses = 0;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const Node *input = graph->inputs.items[i].node;
    if (input->type != KILN_FLOAT32 || input_has_least_peak(input)) return false;  // whose check needs the true values
    other_uses += input->uses;
  }
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    other_uses -= node->op == OP_CONV && node->inputs[0]->op == OP_INPUT && node->inputs[1]->type == KILN_FLOAT16;
  }
  return other_uses == 0 && converts_quickly();
}
