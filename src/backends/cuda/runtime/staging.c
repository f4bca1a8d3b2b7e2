// On x86 the stores into pinned memory pass the cache by. The GPU's reads would otherwise have to pull each line out of
// a core, and the core would have to take it back for the next run, which together cost more than going to memory.
#include "backends/cuda/runtime/staging.h"

#include "base/half.h"
#include "base/numbers.h"
#include "base/types.h"
#include "graph/input_limits.h"
#include "graph/op_table.h"

enum { HALF_MAGNITUDE = 0x7fff, HALF_INFINITY = 0x7c00 };

// The processor's own prefetcher stops at the end of each page. A small input is likely to be in the cache already.
enum { PREFETCH_BYTES = 2048, FEWEST_PREFETCHED_BYTES = 1 << 20, FEWEST_STREAMED_RESULT_BYTES = 4 << 20 };

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

static bool converts_quickly(void) {
  unsigned a, b, c, d;
  return __builtin_cpu_supports("avx") && __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

// `to` is aligned to 16 bytes. Gives the number of bytes that it has copied.
static size_t stream_vectors(char *to, const char *from, size_t bytes) {
  for (size_t i = 0; i + 16 <= bytes; i += 16)
    _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
  return bytes / 16 * 16;
}

void staging_publish(void) { _mm_sfence(); }

// The conversion raises the processor's overflow flag by itself. Testing each vector would cost a tenth more.
__attribute__((target("avx,f16c"))) static size_t narrow_vectors(Half *to, const char *from, size_t count,
                                                                 bool prefetches, bool *overflowed) {
  const unsigned callers_state = _mm_getcsr();
  _mm_setcsr(callers_state & ~(unsigned)_MM_EXCEPT_OVERFLOW);
  for (size_t line = 0; line + 16 <= count; line += 16) {
    if (prefetches) _mm_prefetch(from + line * sizeof(float) + PREFETCH_BYTES, _MM_HINT_T1);
#pragma GCC unroll 2
    for (size_t i = 0; i < 16; i += 8)
      _mm_stream_si128((__m128i *)(to + line + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps((const float *)from + line + i), _MM_FROUND_TO_NEAREST_INT));
  }
  *overflowed = _mm_getcsr() & _MM_EXCEPT_OVERFLOW;
  _mm_setcsr(callers_state);
  return count / 16 * 16;
}

// `to` is aligned to 32 bytes.
__attribute__((target("avx,f16c"))) static size_t widen_vectors(float *to, const Half *from, size_t count,
                                                                bool streams) {
  for (size_t i = 0; i + 8 <= count; i += 8) {
    _mm_prefetch((const char *)(from + i) + PREFETCH_BYTES, _MM_HINT_T1);
    const __m256 floats = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i)));
    if (streams)
      _mm256_stream_ps(to + i, floats);
    else
      _mm256_store_ps(to + i, floats);
  }
  return count / 8 * 8;
}
#else
// A Jetson's GPU shares the host's memory, so there is no link to spare.
static bool converts_quickly(void) { return false; }
void staging_publish(void) {}

static size_t stream_vectors(char *to, const char *from, size_t bytes) {
  (void)to, (void)from, (void)bytes;
  return 0;
}

static size_t narrow_vectors(Half *to, const char *from, size_t count, bool prefetches, bool *overflowed) {
  (void)to, (void)from, (void)count, (void)prefetches;
  *overflowed = false;
  return 0;
}

static size_t widen_vectors(float *to, const Half *from, size_t count, bool streams) {
  (void)to, (void)from, (void)count, (void)streams;
  return 0;
}
#endif

// ---- To pinned memory

static void stream_bytes(char *to, const char *from, size_t bytes) {
  const size_t done = stream_vectors(to, from, bytes);
  memcpy(to + done, from + done, bytes - done);
}

static bool stage_fp16(Half *to, const char *floats, size_t count, bool prefetches) {
  bool overflowed;
  const size_t done = narrow_vectors(to, floats, count, prefetches, &overflowed);
  fp16_from_floats(floats + done * sizeof(float), to + done, count - done);
  for (size_t i = done; i < count; i++) overflowed |= (to[i] & HALF_MAGNITUDE) == HALF_INFINITY;
  return !overflowed;
}

static void stage_rows(const Segment *segment, char *staged, size_t first, size_t end) {
  const size_t pitch = (size_t)round_up((int64_t)segment->row_bytes, STAGING_UNIT);
  for (size_t row = first / pitch; row * pitch < end; row++) {
    const size_t start = row * pitch, left = first > start ? first - start : 0;
    const size_t right = (size_t)min64((int64_t)segment->row_bytes, (int64_t)(end - start));
    stream_bytes(staged + start + left, segment->caller + row * segment->stride + left, right - left);
  }
}

// Through a buffer that stays in the cache. What becomes fp16 is first made float32, which is the port's own type.
static bool stage_converted(const Segment *segment, char *to, const char *from, size_t count) {
  enum { RUN = 1024 };
  const bool narrows = segment->staged_type == KILN_FLOAT16;
  const size_t from_size = type_size(segment->caller_type), to_size = type_size(segment->staged_type);
  bool fits = true;
  for (size_t done = 0; done < count; done += RUN) {
    uint64_t buffer[RUN];
    const size_t run = (size_t)min64(RUN, (int64_t)(count - done));
    elements_convert(segment->caller_type, from + done * from_size, narrows ? KILN_FLOAT32 : segment->staged_type,
                     buffer, run);
    if (narrows)
      fits &= stage_fp16((Half *)to + done, (const char *)buffer, run, false);
    else
      stream_bytes(to + done * to_size, (const char *)buffer, run * to_size);
  }
  return fits;
}

bool segment_stage(const Segment *segment, char *block, size_t first, size_t end) {
  char *staged = block + segment->offset;
  const size_t size = type_size(segment->staged_type), count = (end - first) / size;
  const char *from = segment->caller + first / size * type_size(segment->caller_type);
  if (segment->stride)
    stage_rows(segment, staged, first, end);
  else if (segment->caller_type == segment->staged_type)
    stream_bytes(staged + first, from, end - first);
  else if (segment->caller_type == KILN_FLOAT32 && segment->staged_type == KILN_FLOAT16)
    return stage_fp16((Half *)(staged + first), from, count, segment->bytes >= FEWEST_PREFETCHED_BYTES);
  else
    return stage_converted(segment, staged + first, from, count);
  return true;
}

// ---- From pinned memory

// A result that is small enough stays in the cache, where its reader will look for it.
void segment_deliver(const Segment *segment, const char *block, size_t first, size_t end) {
  const size_t from_size = type_size(segment->staged_type), to_size = type_size(segment->caller_type);
  const size_t count = (end - first) / from_size;
  const bool streams = segment->bytes >= FEWEST_STREAMED_RESULT_BYTES;
  const char *from = block + segment->offset + first;
  char *to = segment->caller + first / from_size * to_size;
  const size_t head = (size_t)min64((int64_t)count, (int64_t)(-(uintptr_t)to % 32 / to_size));
  size_t done = head;
  if (from_size != to_size)
    done += widen_vectors((float *)to + head, (const Half *)from + head, count - head, streams);
  else if (streams && head < count)
    done += stream_vectors(to + head * to_size, from + head * to_size, (count - head) * to_size) / to_size;
  elements_convert(segment->staged_type, from, segment->caller_type, to, head);
  elements_convert(segment->staged_type, from + done * from_size, segment->caller_type, to + done * to_size,
                   count - done);
}

// ---- Which ports may cross as fp16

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

// The pass that lowers a graph leaves in float32 only an output's last step and the reshapes after it.
bool output_transfers_as_fp16(const Node *output) {
  const Node *node = output;
  while (node->op == OP_RESHAPE) node = node->inputs[0];
  const bool picks_maxima = node->op == OP_POOL && node->as.pool.reduction == REDUCE_MAX;
  if (output->type != KILN_FLOAT32 || node->op == OP_PAD || !(op_info(node->op)->only_moves || picks_maxima))
    return false;
  for (int32_t i = 0; i < (node->op == OP_CONCAT ? node->input_count : 1); i++)
    if (node->inputs[i]->type != KILN_FLOAT16) return false;
  return converts_quickly();
}
