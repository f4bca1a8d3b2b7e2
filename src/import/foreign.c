// Names the files that people mistake for models, or that belong to other tools.
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "import/import.h"

#define ORIGINAL "; give the Keras or TensorFlow model that it was made from"
#define UNPACK "; unpack it, and give the model inside"
#define DATA "; the model comes first, and data after it"
#define MAGIC(at, bytes) .offset = (at), .magic = (bytes), .size = sizeof(bytes) - 1

typedef struct Foreign {
  const char *description;
  size_t offset;  // either these bytes are there,
  const char *magic;
  size_t size;
  bool (*matches)(Span content);  // or this says so
} Foreign;

static bool is_empty(Span content) { return content.size == 0; }

static bool is_web_page(Span content) {
  size_t start = span_starts_with(content, "\xef\xbb\xbf", 3) ? 3 : 0;
  while (start < content.size && isspace(content.data[start])) start++;
  static const char *const openings[] = {"<!doctype html", "<html", "<head", "<?xml"};
  for (size_t i = 0; i < COUNT_OF(openings); i++) {
    const size_t length = strlen(openings[i]);
    if (content.size - start >= length && strncasecmp((const char *)content.data + start, openings[i], length) == 0)
      return true;
  }
  return false;
}

// ONNX opens with its IR version, 3 or later, in field 1. SavedModel and UFF have a 1 there.
static bool is_onnx(Span content) {
  static const uint8_t second_fields[] = {0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42};
  return content.size > 3 && content.data[0] == 0x08 && content.data[1] >= 3 && content.data[1] < 32 &&
         memchr(second_fields, content.data[2], sizeof second_fields);
}

static bool first_zip_entry_ends_with(Span content, const char *suffix) {
  enum { NAME_LENGTH_AT = 26, NAME_AT = 30 };
  if (!span_starts_with(content, "PK\3\4", 4) || content.size < NAME_AT) return false;
  const size_t length = content.data[NAME_LENGTH_AT] | (size_t)content.data[NAME_LENGTH_AT + 1] << 8;
  const size_t size = strlen(suffix);
  return length >= size && length <= content.size - NAME_AT &&
         memcmp(content.data + NAME_AT + length - size, suffix, size) == 0;
}

static bool is_pytorch(Span content) {
  static const char *const entries[] = {"/data.pkl", "/version", "/data/0", "/archive_format"};
  for (size_t i = 0; i < COUNT_OF(entries); i++)
    if (first_zip_entry_ends_with(content, entries[i])) return true;
  return span_starts_with(content, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", 8);
}

static bool is_npz(Span content) { return first_zip_entry_ends_with(content, ".npy"); }

static bool is_pickle(Span content) {
  return content.size > 2 && content.data[0] == 0x80 && content.data[1] >= 2 && content.data[1] <= 5;
}

static const Foreign foreign_files[] = {
    {"empty; the download or copy may have failed", .matches = is_empty},
    {"a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
     MAGIC(0, "version https://git-lfs.")},
    {"an HTML or XML page saved in place of a model; download the raw file", .matches = is_web_page},
    {"a Kiln plan, which is already built" ORIGINAL, MAGIC(0, "\x89KILN")},
    {"a TensorFlow Lite model" ORIGINAL, MAGIC(4, "TFL3")},
    {"a TensorRT plan, which only TensorRT can run" ORIGINAL, MAGIC(0, "ptrt")},
    {"a TensorRT plan, which only TensorRT can run" ORIGINAL, MAGIC(0, "ftrt")},
    {"an ONNX model, which Kiln does not read" ORIGINAL, .matches = is_onnx},
    {"a PyTorch file, and Kiln reads Keras and TensorFlow models", .matches = is_pytorch},
    {"a safetensors file of weights, and Kiln reads Keras and TensorFlow models", MAGIC(5, "\0\0\0{\"")},
    {"a GGUF file, and Kiln reads Keras and TensorFlow models", MAGIC(0, "GGUF")},
    {"a Python pickle, which Kiln never runs; save the model with model.save()", .matches = is_pickle},
    {"a gzip archive" UNPACK, MAGIC(0, "\x1f\x8b")},
    {"a tar archive" UNPACK, MAGIC(257, "ustar")},
    {"an xz archive" UNPACK, MAGIC(0, "\xfd\x37zXZ")},
    {"a 7-Zip archive" UNPACK, MAGIC(0, "7z\xbc\xaf")},
    {"a RAR archive" UNPACK, MAGIC(0, "Rar!")},
    {"a NumPy array" DATA, MAGIC(0, "\x93NUMPY")},
    {"a set of NumPy arrays" DATA, .matches = is_npz},
    {"a PNG image" DATA, MAGIC(0, "\x89PNG")},
    {"a JPEG image" DATA, MAGIC(0, "\xff\xd8\xff")},
};

static bool is_that_kind(const Foreign *kind, Span content) {
  if (kind->matches) return kind->matches(content);
  return content.size >= kind->offset + kind->size && memcmp(content.data + kind->offset, kind->magic, kind->size) == 0;
}

kiln_status import_refuse_foreign(Span content) {
  for (size_t i = 0; i < COUNT_OF(foreign_files); i++)
    if (is_that_kind(&foreign_files[i], content))
      return fail(KILN_ERROR_FORMAT, "this file is %s", foreign_files[i].description);
  return KILN_OK;
}
