// Fuzzes binary GraphDefs, MetaGraphs and SavedModels. A checkpoint may ride along, in fields that no schema has.
#include "formats/protobuf.h"
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/graphs.h"
#include "fuzz/support/mutators.h"
#include "import/tensorflow/tensorflow.h"

enum { INDEX = 100, SHARD = 101 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const Span content = {data, size}, index = proto_bytes(content, INDEX);
  fuzz_graph(&tensorflow_format, content,
             index.size ? fuzz_write_checkpoint(index, proto_bytes(content, SHARD)) : NULL);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  return mutate_wire(data, size, capacity, seed);
}
