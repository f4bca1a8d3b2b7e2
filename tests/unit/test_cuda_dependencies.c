// The order among kernels, held to a byte-by-byte account of the memory that they touch.
#include "backends/cuda/compile/schedule.h"
#include "base/random.h"
#include "support/testing.h"

enum { KERNELS = 70, ACCESSES = 2, BYTES = 512 };  // more kernels than a word has bits

// Rows of the same pitch, as in a concat, or of another.
static Access random_access(Random *random, bool writes, bool mixed_pitches) {
  const uint64_t pitch = mixed_pitches ? (uint64_t)random_between(random, 1, 12) : 12;
  const uint64_t width = (uint64_t)random_between(random, 1, pitch < 4 ? (int64_t)pitch : 4),
                 rows = (uint64_t)random_between(random, 0, 4);
  const Location location = {(MemoryRegion)random_between(random, REGION_OUTPUTS, REGION_SCRATCH),
                             (uint64_t)random_between(random, 0, BYTES - 48)};
  return (Access){location, rows ? (rows - 1) * pitch + width : 0, width, pitch, writes};
}

static bool touches(const Access *access, MemoryRegion region, uint64_t offset) {
  const uint64_t inside = offset - access->location.offset;
  return access->location.region == region && inside < access->bytes && inside % access->pitch < access->width;
}

static bool share_a_written_byte(const Access *first, const Access *second) {
  for (const Access *a = first; a < first + ACCESSES; a++)
    for (const Access *b = second; b < second + ACCESSES; b++)
      for (uint64_t offset = a->location.offset; offset < a->location.offset + a->bytes; offset++)
        if ((a->writes || b->writes) && touches(a, a->location.region, offset) &&
            touches(b, a->location.region, offset))
          return true;
  return false;
}

static void check_seed(uint64_t seed, bool mixed_pitches) {
  Random random = {seed};
  Access accesses[KERNELS][ACCESSES];
  ScheduledKernel kernels[KERNELS];
  bool follows[KERNELS][KERNELS] = {0};
  for (int i = 0; i < KERNELS; i++) {
    for (int j = 0; j < ACCESSES; j++) accesses[i][j] = random_access(&random, j == 0, mixed_pitches);
    kernels[i] = (ScheduledKernel){accesses[i], ACCESSES};
  }
  Schedule schedule = {.kernels = kernels, .count = KERNELS};
  assert_ok(schedule_find_dependencies(&schedule));
  assert_false(schedule.in_order);
  for (int i = 0; i < KERNELS; i++) {
    const int32_t *after = kernels[i].after;
    for (int edge = 0; edge < kernels[i].after_count; edge++)
      for (int j = 0; j < i; j++) follows[i][j] |= follows[after[edge]][j];
    for (int edge = 0; edge < kernels[i].after_count; edge++) {
      assert_false(follows[i][after[edge]]);  // no edge is implied by the others
      assert_true(mixed_pitches || share_a_written_byte(accesses[i], accesses[after[edge]]));
      follows[i][after[edge]] = true;
    }
    for (int j = 0; j < i; j++) assert_true(follows[i][j] || !share_a_written_byte(accesses[i], accesses[j]));
  }
  schedule_free(&schedule);
}

TEST(every_conflict_is_ordered) {
  for (uint64_t seed = 0; seed < 100; seed++) check_seed(seed, true);
}

TEST(with_one_pitch_nothing_else_is_ordered) {
  for (uint64_t seed = 0; seed < 100; seed++) check_seed(seed, false);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_conflict_is_ordered),
      cmocka_unit_test(with_one_pitch_nothing_else_is_ordered),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
