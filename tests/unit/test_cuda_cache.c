// The cache keeps to its capacity. test_cuda_faults.c has what happens when it is damaged.
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/cuda/compile/store.h"
#include "base/file.h"
#include "support/testing.h"

enum { ENTRIES = 6 };
static char folder[] = BUILD_FOLDER "/cache-XXXXXX";
static const uint8_t value[250000];  // four fit in a mebibyte

static const char *path_of(const char *name) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

static const char *entry_path(int key) {
  char name[32];
  snprintf(name, sizeof name, "%016x", key);
  return path_of(name);
}

static void put(int first, int end) {
  Store *store;
  assert_ok(store_open(&store));
  for (int key = first; key < end; key++) assert_ok(store_put(store, (uint64_t)key, (Span){value, sizeof value}));
  store_close(store);
}

static void set_time(const char *path, time_t seconds) {
  assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{seconds}, {seconds}}, 0), 0);
}

TEST(the_least_recently_used_entries_go_first) {
  assert_non_null(mkdtemp(folder));
  setenv("KILN_CACHE", folder, true);
  setenv("KILN_CACHE_MIB", "1", true);
  assert_ok(file_replace_unsynced(path_of("notes.txt"), &(Span){value, sizeof value}, 1));
  set_time(path_of("notes.txt"), 1);
  put(0, 4);
  for (int key = 0; key < 4; key++) set_time(entry_path(key), 1000 + key);

  Store *store;
  Span found;
  assert_ok(store_open(&store));
  assert_true(store_find(store, 0, &found) && found.size == sizeof value);
  store_close(store);
  put(4, ENTRIES);

  for (int key = 0; key < ENTRIES; key++) assert_int_equal(unlink(entry_path(key)) == 0, key != 1 && key != 2);
  assert_int_equal(unlink(path_of("notes.txt")), 0);
  assert_int_equal(rmdir(folder), 0);
}

TEST(a_bad_capacity_is_named) {
  Store *store;
  setenv("KILN_CACHE_MIB", "2G", true);
  assert_fails(store_open(&store), KILN_ERROR_ARGUMENT, "KILN_CACHE_MIB is 2G");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_least_recently_used_entries_go_first),
      cmocka_unit_test(a_bad_capacity_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
