// Tensors that are kept in other files. A model names those itself, so it is held to its own folder: otherwise a
// downloaded model could copy any file of the user's into its outputs.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/limits.h"
#include "import/onnx/tensors.h"

static size_t folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash + 1 - path) : 0;
}

static bool climbs(const char *location) {
  for (const char *part = location; *part; part += strcspn(part, "/"), part += *part == '/')
    if (strcspn(part, "/") == 2 && strncmp(part, "..", 2) == 0) return true;
  return false;
}

// Whether a real path lies below the place that `anchor` really is, or with `is_file`, below that file's folder.
static bool lies_below(const char *real, const char *anchor, bool is_file) {
  char *base = realpath(anchor, NULL);
  if (!base) return false;
  size_t length = is_file ? folder_length(base) : strlen(base);
  length -= base[length - 1] == '/';
  const bool is_below = strncmp(real, base, length) == 0 && real[length] == '/';
  free(base);
  return is_below;
}

// A link may lead into the folder where the model itself really is, as in caches that hold every file as a link.
static kiln_status open_inside(OnnxStorage *storage, OnnxExternal *external, struct stat *opened) {
  const char *model = storage->path, *location = external->location;
  const char *folder = arena_printf(&storage->files.keys, "%.*s.", (int)folder_length(model), model);
  const char *path =
      folder ? arena_printf(&storage->files.keys, "%.*s%s", (int)folder_length(model), model, location) : NULL;
  if (!path) return error_status();
  const bool names_inside = *location != '/' && !climbs(location);
  char *real = names_inside ? realpath(path, NULL) : NULL;
  kiln_status status;
  if (names_inside && !real)
    status = fail(KILN_ERROR_FILE, "it is not there; keep it beside the model, under that name");
  else if (!real || !(lies_below(real, folder, false) || lies_below(real, model, true)))
    status =
        fail(KILN_ERROR_FORMAT, "it lies outside the model's folder, and Kiln reads a model's data only from there");
  else
    status = file_open_status(real, &external->descriptor, opened);
  free(real);
  return status;
}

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
  TRY(open_inside(storage, external, &opened));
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
