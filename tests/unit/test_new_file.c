// Replacing a file where the disk fills late, and on a file system that has no unnamed files. The linker sends Kiln's
// calls of open and fsync here. tests/cli/test_write_faults.py has the faults that can be caused from outside.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "support/testing.h"

static bool has_unnamed_files, is_full;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses these names
int __real_open(const char *path, int flags, ...), __wrap_open(const char *path, int flags, ...);
int __real_fsync(int descriptor), __wrap_fsync(int descriptor);

int __wrap_open(const char *path, int flags, ...) {
  if (has_unnamed_files || (flags & O_TMPFILE) != O_TMPFILE) return __real_open(path, flags, 0666);
  errno = EOPNOTSUPP;
  return -1;
}

int __wrap_fsync(int descriptor) {
  if (!is_full) return __real_fsync(descriptor);
  errno = ENOSPC;
  return -1;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

static void assert_holds(const char *path, const char *text) {
  FileStart start;
  assert_true(span_equals(file_read_start(path, &start), text));
}

TEST(a_file_is_replaced_whole_or_not_at_all_and_nothing_is_left_beside_it) {
  for (int unnamed = 0; unnamed < 2; unnamed++) {
    char folder[] = BUILD_FOLDER "/files-XXXXXX", path[sizeof folder + 8];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/file", folder);
    const Span parts[] = {{(const uint8_t *)"old", 3}, {(const uint8_t *)" and new", 8}};
    has_unnamed_files = unnamed;
    is_full = false;
    assert_ok(file_check_writable(path));
    assert_false(file_exists(path));
    assert_ok(file_replace(path, parts, 1));

    is_full = true;
    assert_fails(file_replace(path, parts, 2), KILN_ERROR_FILE, "No space left on device; free some space");
    assert_holds(path, "old");
    is_full = false;
    assert_ok(file_replace(path, parts, 2));
    assert_holds(path, "old and new");
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(folder), 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_is_replaced_whole_or_not_at_all_and_nothing_is_left_beside_it)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
