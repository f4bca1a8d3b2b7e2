// Fuzzes ONNX files.
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/graphs.h"
#include "fuzz/support/mutators.h"
#include "import/onnx/onnx.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz_graph(&onnx_format, (Span){data, size}, NULL);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  return mutate_wire(data, size, capacity, seed);
}
