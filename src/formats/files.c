// Lets the tools write whole files as safely as the library does.
#include <kiln/unstable/files.h>

#include "base/destination.h"
#include "base/file.h"
#include "base/file_kind.h"

kiln_status kiln_file_check_writable(const char *path) {
  return file_check_writable(path) == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status kiln_file_write(const char *path, const void *data, size_t bytes) {
  const Span content = {data, bytes};
  const kiln_product product = file_kind_of_start(content) == FILE_PNG ? KILN_PRODUCT_PNG : KILN_PRODUCT_TEXT;
  if (destination_check(path, product, NULL) != KILN_OK || file_replace_unsynced(path, &content, 1) != KILN_OK)
    return error_context("%s", path);
  return KILN_OK;
}
