// Fuzzes the Keras importer, and the passes after it. An input is an architecture in JSON or YAML, a zero byte, and the
// records that the HDF5 helper would list for the weights. The weights' elements are made up.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "formats/hdf5_helper.h"
#include "formats/hdf5_listing.h"
#include "fuzz/support/architecture_mutation.h"
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/mutation.h"
#include "import/import.h"
#include "passes/passes.h"

enum { WEIGHT_COUNT = 1 << 16, SMALL_GRAPH = 300 };

typedef struct MemoryFile {
  int descriptor;
  char path[32];
} MemoryFile;

static Span records;

static MemoryFile memory_file(Span content) {
  MemoryFile file = {memfd_create("fuzzed", 0)};
  FUZZ_REQUIRE(file.descriptor >= 0 && write(file.descriptor, content.data, content.size) == (ssize_t)content.size);
  snprintf(file.path, sizeof file.path, "/proc/self/fd/%d", file.descriptor);
  return file;
}

// The linker takes this for the function that starts the helper.
kiln_status hdf5_run_helper(int input, int64_t packed_bytes, int *output) {
  (void)input, (void)packed_bytes;
  const Hdf5Trailer trailer = {records.size, HDF5_LISTING_MAGIC};
  *output = memory_file(records).descriptor;
  FUZZ_REQUIRE(write(*output, &trailer, sizeof trailer) == sizeof trailer);
  return KILN_OK;
}

static const char *weights_path(void) {
  static MemoryFile file;
  static float elements[WEIGHT_COUNT];
  if (*file.path) return file.path;
  for (size_t i = 0; i < WEIGHT_COUNT; i++) elements[i] = (float)(i % 7) / 4;
  memcpy(elements, "\x89HDF\r\n\x1a\n", 8);
  file = memory_file((Span){(const uint8_t *)elements, sizeof elements});
  return file.path;
}

static size_t architecture_size(const uint8_t *data, size_t size) { return strnlen((const char *)data, size); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const size_t text_size = architecture_size(data, size);
  if (text_size == size) return 0;
  records = (Span){data + text_size + 1, size - text_size - 1};
  const MemoryFile model = memory_file((Span){data, text_size});
  kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
  options.weights = weights_path();
  Importer importer;
  if (fuzz_accepted(import_model(model.path, &options, &importer)) && importer.graph->nodes.count < SMALL_GRAPH)
    fuzz_accepted(passes_optimise(importer.graph, KILN_PRECISION_FP32));
  import_free(&importer);
  close(model.descriptor);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  const size_t text_size = architecture_size(data, size);
  Json *root;
  if (seed % 8 == 0 && text_size + 1 < size)
    return text_size + 1 + LLVMFuzzerMutate(data + text_size + 1, size - text_size - 1, size - text_size - 1);
  if (seed % 8 == 1 || json_parse((Span){data, text_size}, &root) != KILN_OK)
    return LLVMFuzzerMutate(data, size, capacity);
  mutate_architecture(root, &(Random){seed});
  const char *text = json_describe(root);
  size = fuzz_splice(data, size, capacity, 0, text_size, (Span){(const uint8_t *)text, strlen(text)});
  json_free(root);
  return size;
}
