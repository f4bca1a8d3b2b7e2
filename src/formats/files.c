// Lets the tools write whole files as safely as the library does.
#include <kiln/unstable/files.h>

#include "base/file.h"

kiln_status kiln_file_check_writable(const char *path) {
  return file_check_writable(path) == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status kiln_file_write(const char *path, const void *data, size_t bytes) {
  return file_replace_unsynced(path, &(Span){data, bytes}, 1) == KILN_OK ? KILN_OK : error_context("%s", path);
}
