// Orders kernels by the memory that they really touch.
#include "backends/cuda/compile/schedule.h"

// Whether two sets of rows with one pitch interleave without meeting, as the parts of a concat do.
static bool interleave(const Access *low, const Access *high) {
  const uint64_t column = (high->location.offset - low->location.offset) % low->pitch;
  return low->pitch == high->pitch && column >= low->width && column + high->width <= low->pitch;
}

// Two buffers of free sizes that overlap may shift against each other, so any parts of them may meet.
static bool accesses_conflict(const Schedule *schedule, const Access *a, const Access *b) {
  if (!(a->writes || b->writes) || a->location.region != b->location.region || !a->bytes || !b->bytes) return false;
  if (a->buffer != b->buffer) {
    if (!a->buffer || !b->buffer) return false;
    const PlacedBuffer *x = &schedule->buffers.items[a->buffer - 1], *y = &schedule->buffers.items[b->buffer - 1];
    return x->start < y->end && y->start < x->end;
  }
  const Access *low = a->location.offset <= b->location.offset ? a : b, *high = low == a ? b : a;
  return high->location.offset < low->location.offset + low->bytes && !interleave(low, high);
}

static bool kernels_conflict(const Schedule *schedule, const ScheduledKernel *a, const ScheduledKernel *b) {
  for (size_t i = 0; i < a->access_count; i++)
    for (size_t j = 0; j < b->access_count; j++)
      if (accesses_conflict(schedule, &a->accesses[i], &b->accesses[j])) return true;
  return false;
}

// Row i of `ancestors` has a bit for each kernel that ends before kernel i starts. Going from the nearest kernel
// backwards, a conflict with one that is an ancestor already needs no edge.
static int32_t find_edges(const Schedule *schedule, size_t index, uint64_t *ancestors, size_t words, int32_t *after) {
  uint64_t *own = ancestors + index * words;
  int32_t count = 0;
  for (size_t earlier = index; earlier-- > 0;) {
    if (own[earlier / 64] >> earlier % 64 & 1) continue;
    if (!kernels_conflict(schedule, &schedule->kernels[earlier], &schedule->kernels[index])) continue;
    after[count++] = (int32_t)earlier;
    own[earlier / 64] |= UINT64_C(1) << earlier % 64;
    for (size_t word = 0; word < words; word++) own[word] |= ancestors[earlier * words + word];
  }
  return count;
}

static kiln_status link_kernels(Schedule *schedule, Arena *arena) {
  const size_t words = (schedule->count + 63) / 64;
  uint64_t *ancestors = ARENA_NEW(arena, uint64_t, schedule->count * words);
  int32_t *after = ARENA_NEW(arena, int32_t, schedule->count);
  if (!ancestors || !after) return error_status();
  schedule->in_order = true;
  for (size_t i = 1; i < schedule->count; i++) {
    ScheduledKernel *kernel = &schedule->kernels[i];
    kernel->after_count = find_edges(schedule, i, ancestors, words, after);
    kernel->after = arena_copy(&schedule->arena, after, (size_t)kernel->after_count * sizeof *after);
    if (!kernel->after) return error_status();
    schedule->in_order &= kernel->after_count && (size_t)after[0] == i - 1;
  }
  return KILN_OK;
}

kiln_status schedule_find_dependencies(Schedule *schedule) {
  Arena arena = {0};
  const kiln_status status = link_kernels(schedule, &arena);
  arena_free(&arena);
  return status;
}
