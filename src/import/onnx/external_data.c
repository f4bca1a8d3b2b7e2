// Tensors that are kept in other files.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/limits.h"
#include "import/beside.h"
#include "import/onnx/tensors.h"

// Leaves `*number` as it is when the key is absent.
static kiln_status read_number(Span tensor, const char *key, size_t *number) {
  enum { MOST_DIGITS = 18 };
  Span digits;
  if (!proto_map_find(tensor, ONNX_TENSOR_EXTERNAL, key, &digits)) return KILN_OK;
  *number = 0;
  for (size_t i = 0; i < digits.size; i++) {
    if (i == MOST_DIGITS || !isdigit(digits.data[i]))
      return fail(KILN_ERROR_FORMAT, "its %s is no number of bytes", key);
    *number = *number * 10 + (digits.data[i] - '0');
  }
  return KILN_OK;
}

// Tensors may share their bytes, but a small model must not fill the memory by naming the same ones over and over.
static kiln_status charge(OnnxStorage *storage, const struct stat *file, size_t size) {
  const uint64_t key[] = {file->st_dev, file->st_ino};
  if (!table_find(&storage->files, key, sizeof key)) {
    TRY(table_store(&storage->files, key, sizeof key, storage));
    storage->bytes_in_files += (double)file->st_size;
  }
  storage->bytes_read += (double)size;
  if (storage->bytes_read <= LIMIT_ONNX_REPEATED_BYTES + 2 * storage->bytes_in_files) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "the tensors that repeat its bytes are over the limit of %d MiB",
              LIMIT_ONNX_REPEATED_BYTES >> 20);
}

static kiln_status open_range(OnnxStorage *storage, Span tensor, OnnxExternal *external) {
  size_t length = 0;
  TRY(read_number(tensor, "offset", &external->offset));
  TRY(read_number(tensor, "length", &length));
  if (length && length != external->size)
    return fail(KILN_ERROR_FORMAT, "its length is %zu bytes, and the tensor's shape needs %zu", length, external->size);
  struct stat opened;
  TRY(import_open_beside(&storage->files.keys, storage->path, external->location, &external->descriptor, &opened));
  const size_t end = external->offset + external->size;
  const kiln_status status =
      end <= (size_t)opened.st_size
          ? charge(storage, &opened, external->size)
          : fail(KILN_ERROR_FORMAT, "it is cut short: it has %lld bytes, and the tensor ends at %zu",
                 (long long)opened.st_size, end);
  if (status != KILN_OK) close(external->descriptor);
  return status;
}

kiln_status onnx_external_open(OnnxStorage *storage, Span tensor, size_t size, OnnxExternal *external) {
  Span location = {0};
  if (!proto_map_find(tensor, ONNX_TENSOR_EXTERNAL, "location", &location) || !location.size)
    return fail(KILN_ERROR_FORMAT, "its data is in another file, which it does not name");
  *external = (OnnxExternal){arena_copy(&storage->files.keys, location.data, location.size), .size = size};
  if (!external->location) return error_status();
  return open_range(storage, tensor, external) == KILN_OK ? KILN_OK
                                                          : error_context("external data %s", external->location);
}

kiln_status onnx_external_read(const OnnxExternal *external, void *data) {
  const kiln_status status =
      data ? file_read_at(external->descriptor, external->offset, data, external->size) : error_status();
  close(external->descriptor);
  return status == KILN_OK ? KILN_OK : error_context("external data %s", external->location);
}
