// Fuzzes the reader of class names.
#include <string.h>

#include "formats/labels.h"
#include "fuzz/support/fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  Labels labels;
  if (fuzz_accepted(labels_parse((Span){data, size}, &arena, &labels))) {
    FUZZ_REQUIRE(labels.count > 0 && (size_t)labels.count <= 2 * size);
    for (int32_t i = 0; i < labels.count; i++) FUZZ_REQUIRE(labels.names[i] && strlen(labels.names[i]) <= 3 * size);
  }
  arena_free(&arena);
  return 0;
}
