// The memory planner: buffers that are live together never overlap, and the others share.
#include "base/arena.h"
#include "base/numbers.h"
#include "base/random.h"
#include "lower/memory_planner.h"
#include "support/testing.h"

enum { ALIGNMENT = 64 };

static size_t plan_and_check(Lifetime *buffers, size_t count) {
  size_t total;
  assert_ok(plan_memory(buffers, count, ALIGNMENT, &total));
  for (const Lifetime *a = buffers; a < buffers + count; a++) {
    assert_true(a->offset % ALIGNMENT == 0 && a->offset + a->bytes <= total);
    for (const Lifetime *b = buffers; b < a && a->bytes; b++)
      if (b->bytes && a->first_step <= b->last_step && b->first_step <= a->last_step)
        assert_true(a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
  }
  return total;
}

static int64_t most_live_bytes(const Lifetime *buffers, size_t count) {
  int64_t most = 0;
  for (size_t i = 0; i < count; i++) {
    int64_t live = 0;
    for (const Lifetime *b = buffers; b < buffers + count; b++)
      if (b->first_step <= buffers[i].first_step && buffers[i].first_step <= b->last_step)
        live += round_up((int64_t)b->bytes, ALIGNMENT);
    most = max64(most, live);
  }
  return most;
}

// The long lifetimes make crowds, which are placed in another way.
TEST(random_lifetimes_never_overlap_and_pack_well) {
  for (uint64_t seed = 0; seed < 60; seed++) {
    Random random = {seed};
    const bool crowded = seed % 6 == 0;
    const size_t count = (size_t)random_between(&random, 0, crowded ? 1500 : 300);
    Lifetime *buffers = HEAP_NEW(Lifetime, count);
    for (size_t i = 0; i < count; i++) {
      const int32_t first = (int32_t)random_between(&random, -1, 200);
      buffers[i] = (Lifetime){(size_t)max64(random_between(&random, -500, 9000), 0), first,
                              first + (int32_t)random_between(&random, 0, crowded ? 150 : 6)};
    }
    assert_at_most((double)plan_and_check(buffers, count),
                   (crowded ? 3 : 1.5) * (double)most_live_bytes(buffers, count));
    free(buffers);
  }
}

TEST(a_long_chain_takes_two_buffers_and_a_great_crowd_takes_all) {
  enum { COUNT = 100000, BYTES = 1024 };
  Lifetime *buffers = HEAP_NEW(Lifetime, COUNT);
  for (int crowded = 0; crowded < 2; crowded++) {
    for (int32_t i = 0; i < COUNT; i++) buffers[i] = (Lifetime){BYTES, i, crowded ? COUNT : i + 1};
    size_t total;
    assert_ok(plan_memory(buffers, COUNT, ALIGNMENT, &total));
    assert_int_equal(total, (size_t)(crowded ? COUNT : 2) * BYTES);
  }
  free(buffers);
}

TEST(sizes_that_overflow_are_refused) {
  Lifetime buffers[] = {{SIZE_MAX / 2, 0, 1}, {SIZE_MAX / 2, 1, 2}};
  size_t total;
  assert_fails(plan_memory(buffers, 2, ALIGNMENT, &total), KILN_ERROR_MEMORY, "addressed");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_lifetimes_never_overlap_and_pack_well),
      cmocka_unit_test(a_long_chain_takes_two_buffers_and_a_great_crowd_takes_all),
      cmocka_unit_test(sizes_that_overflow_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
