// Fuzzes TFLite files, with the FlatBuffers and the FlexBuffers in them.
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/graphs.h"
#include "import/tflite/tflite.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz_graph(&tflite_format, (Span){data, size}, NULL);
  return 0;
}
