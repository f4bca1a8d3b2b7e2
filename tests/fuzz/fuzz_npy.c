// Fuzzes the reader of .npy arrays.
#include "formats/npy.h"
#include "fuzz/support/fuzzing.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  kiln_buffer array;
  if (fuzz_accepted(npy_parse((Span){data, size}, &arena, &array))) {
    size_t bytes = kiln_type_size(array.type);
    for (int axis = 0; axis < array.shape.rank; axis++) bytes *= (size_t)array.shape.dims[axis];
    FUZZ_REQUIRE(bytes == array.bytes && bytes <= size);
  }
  arena_free(&arena);
  return 0;
}
