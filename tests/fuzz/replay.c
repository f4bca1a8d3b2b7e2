// Stands in for libFuzzer's main: gives a target each file in a folder, once.
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"
#include "fuzz/support/fuzzing.h"

static void replay(const char *path) {
  Span content;
  fprintf(stderr, "%s\n", path);
  FUZZ_REQUIRE(file_read(path, &content) == KILN_OK);
  uint8_t *copy = heap_array(content.size, 1);  // AddressSanitizer sees the end of this, and not of a mapping
  FUZZ_REQUIRE(copy);
  if (content.size) memcpy(copy, content.data, content.size);
  LLVMFuzzerTestOneInput(copy, content.size);
  free(copy);
  file_release(&content);
}

int main(int count, char **arguments) {
  char pattern[PATH_MAX];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/*", count == 2 ? arguments[1] : "");
  if (count != 2 || glob(pattern, 0, NULL, &found) != 0) {
    fprintf(stderr, "usage: %s FOLDER, which must hold inputs\n", arguments[0]);
    return 2;
  }
  for (size_t i = 0; i < found.gl_pathc; i++) replay(found.gl_pathv[i]);
  globfree(&found);
  return 0;
}
