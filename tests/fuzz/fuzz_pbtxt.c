// Fuzzes TensorFlow's graphs in the text format, and through them every op's lowering.
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/graphs.h"
#include "fuzz/support/mutators.h"
#include "import/tensorflow/tensorflow.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz_graph(&tensorflow_format, (Span){data, size}, NULL);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  return mutate_text(data, size, capacity, seed);
}
