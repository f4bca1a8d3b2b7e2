// Fuzzes archives, and the models in them. A plain tar archive has no checksum over its files, so this is also how the
// files of a TensorFlow.js model are changed.
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/support/fuzzing.h"
#include "import/archives.h"
#include "import/import.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const int descriptor = memfd_create("fuzzed", 0);
  FUZZ_REQUIRE(descriptor >= 0 && write(descriptor, data, size) == (ssize_t)size);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  if (is_archive_of_files(path)) {
    const kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
    Importer importer;
    fuzz_accepted(import_model(path, &options, &importer));
    import_free(&importer);
  }
  close(descriptor);
  return 0;
}
