// Tells what Kiln wrote earlier, which it may write again, from what belongs to someone else.
#include "base/destination.h"

#include <string.h>

#include "base/file.h"
#include "base/file_kind.h"

// In the header of a .npy file NumPy closes the shape with "), }", and npy_format_header with ")}".
static bool is_own_npz(const char *path, int64_t size) {
  (void)size;
  FileStart buffer;
  const Span start = file_read_start(path, &buffer);
  const uint8_t *shape = memmem(start.data, start.size, "'shape': (", strlen("'shape': ("));
  const size_t rest = shape ? (size_t)(start.data + start.size - shape) : 0;
  const uint8_t *end = shape ? memchr(shape, '}', rest) : NULL;
  return end && end[-1] == ')' && (end[-2] == ',' || end[-2] == '(');
}

// The producer's name follows the IR version.
static bool is_own_onnx(const char *path, int64_t size) {
  (void)size;
  static const char producer[] = "\x12\x04Kiln";
  return file_has_at(path, 2, producer, strlen(producer));
}

static bool is_own_graphdef(const char *path, int64_t size) {
  return file_has_at(path, size - (int64_t)strlen(GRAPHDEF_MARK), GRAPHDEF_MARK, strlen(GRAPHDEF_MARK));
}

static const struct {
  FileKind kind;
  bool (*is_own)(const char *path, int64_t size);  // NULL where any file of the kind may be replaced
} products[] = {
    [KILN_PRODUCT_TEXT] = {FILE_UNKNOWN},
    [KILN_PRODUCT_PLAN] = {FILE_PLAN},
    [KILN_PRODUCT_NPZ] = {FILE_NPZ, is_own_npz},
    [KILN_PRODUCT_ONNX] = {FILE_ONNX, is_own_onnx},
    [KILN_PRODUCT_GRAPHDEF] = {FILE_GRAPH, is_own_graphdef},
    [KILN_PRODUCT_PNG] = {FILE_PNG},
};

// The last two are what a failed download leaves in a model's place.
static bool holds_no_data(FileKind kind) {
  return kind == FILE_UNKNOWN || kind == FILE_EMPTY || kind == FILE_WEB_PAGE || kind == FILE_LFS_POINTER;
}

kiln_status destination_check(const char *path, kiln_product product, const Sources *sources) {
  if ((size_t)product >= COUNT_OF(products)) return fail(KILN_ERROR_ARGUMENT, "unknown product %d", (int)product);
  struct stat about;
  if (stat(path, &about) != 0 || !S_ISREG(about.st_mode)) return KILN_OK;  // writing says what is wrong with those
  if (sources && sources_include(sources, &about))
    return fail(KILN_ERROR_FILE, "this would replace a file that the network was made from; choose another name");
  if (about.st_size && !file_read_start(path, &(FileStart){0}).size)
    return fail(KILN_ERROR_FILE, "this would replace a file that cannot be read; choose another name, or delete it");
  const FileKind kind = file_kind(path);
  const bool is_same_kind = kind == products[product].kind;
  if (holds_no_data(kind) ||
      (is_same_kind && (!products[product].is_own || products[product].is_own(path, about.st_size))))
    return KILN_OK;
  return fail(KILN_ERROR_FILE, "this would replace %s%s; choose another name, or delete that file first",
              file_kind_name(kind), is_same_kind ? " that Kiln did not write" : "");
}
