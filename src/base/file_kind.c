// The signatures of models, arrays, pictures and archives.
#include "base/file_kind.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"

#define MAGIC(at, bytes) .offset = (at), .magic = (bytes), .size = sizeof(bytes) - 1
#define HDF5_MAGIC "\x89HDF\r\n\x1a\n"
#define TABLE_MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"  // which ends a checkpoint's index

typedef struct Signature {
  FileKind kind;
  size_t offset;  // either these bytes are there,
  const char *magic;
  size_t size;
  bool (*matches)(Span start);  // or this says so
} Signature;

static bool is_empty(Span start) { return start.size == 0; }

static Span first_word(Span text) {
  size_t at = span_starts_with(text, "\xef\xbb\xbf", 3) ? 3 : 0;
  while (at < text.size && isspace(text.data[at])) at++;
  return (Span){text.data + at, text.size - at};
}

static bool mentions(Span text, const char *words) { return memmem(text.data, text.size, words, strlen(words)); }

static bool starts_a_line(Span text, const char *words) {
  for (size_t at = 0; at < text.size; at++)
    if ((at == 0 || text.data[at - 1] == '\n') &&
        span_starts_with((Span){text.data + at, text.size - at}, words, strlen(words)))
      return true;
  return false;
}

static bool is_web_page(Span start) {
  static const char *const openings[] = {"<!doctype html", "<html", "<head", "<?xml"};
  const Span text = first_word(start);
  for (size_t i = 0; i < COUNT_OF(openings); i++) {
    const size_t length = strlen(openings[i]);
    if (text.size >= length && strncasecmp((const char *)text.data, openings[i], length) == 0) return true;
  }
  return false;
}

// ONNX opens with its IR version, 3 or later, in field 1. SavedModel and UFF have a 1 there.
static bool is_onnx(Span start) {
  static const uint8_t second_fields[] = {0x12, 0x1a, 0x22, 0x28, 0x32, 0x3a, 0x42};
  return start.size > 3 && start.data[0] == 0x08 && start.data[1] >= 3 && start.data[1] < 32 &&
         memchr(second_fields, start.data[2], sizeof second_fields);
}

static bool first_zip_entry_ends_with(Span start, const char *suffix) {
  enum { NAME_LENGTH_AT = 26, NAME_AT = 30 };
  if (!span_starts_with(start, "PK\3\4", 4) || start.size < NAME_AT) return false;
  const size_t length = start.data[NAME_LENGTH_AT] | (size_t)start.data[NAME_LENGTH_AT + 1] << 8;
  const size_t size = strlen(suffix);
  return length >= size && length <= start.size - NAME_AT &&
         memcmp(start.data + NAME_AT + length - size, suffix, size) == 0;
}

static bool is_pytorch(Span start) {
  static const char *const entries[] = {"/data.pkl", "/version", "/data/0", "/archive_format"};
  for (size_t i = 0; i < COUNT_OF(entries); i++)
    if (first_zip_entry_ends_with(start, entries[i])) return true;
  return span_starts_with(start, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", 8);
}

static bool is_npz(Span start) { return first_zip_entry_ends_with(start, ".npy"); }

static bool is_pickle(Span start) {
  return start.size > 2 && start.data[0] == 0x80 && start.data[1] >= 2 && start.data[1] <= 5;
}

static bool is_bmp(Span start) {
  enum { HEADER_SIZE_AT = 14 };  // four bytes, of which only the first is ever used
  return span_starts_with(start, "BM", 2) && start.size >= HEADER_SIZE_AT + 4 &&
         memcmp(start.data + HEADER_SIZE_AT + 1, "\0\0\0", 3) == 0;
}

static bool is_pnm(Span start) {
  return start.size > 2 && start.data[0] == 'P' && isdigit(start.data[1]) && isspace(start.data[2]);
}

// An architecture in JSON or YAML, or the metadata beside it.
static bool is_keras_text(Span start) {
  const Span text = first_word(start);
  const bool is_json = span_starts_with(text, "{", 1) || span_starts_with(text, "\"{", 2);
  return is_json ? mentions(text, "class_name") || mentions(text, "keras_version") : starts_a_line(text, "class_name:");
}

// Reads the tag and the length of a protobuf field that holds a string or a message. Zero when it is another field.
static uint64_t enter_field(Reader *reader, uint8_t tag) {
  if (!span_starts_with(reader->rest, &tag, 1)) return 0;
  read_u8(reader);
  uint64_t length = 0;
  for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 64; shift += 7) {
    byte = read_u8(reader);
    length |= (uint64_t)(byte & 0x7f) << shift;
  }
  return length;
}

// A GraphDef opens with a node's name and op, and a MetaGraphDef with its list of ops, perhaps after a version.
static bool is_binary_graph(Span start) {
  enum { FIELD_1 = 0x0a, FIELD_2 = 0x12 };
  Reader reader = {start};
  enter_field(&reader, FIELD_2);  // a MetaGraphDef that has only its graph
  if (!enter_field(&reader, FIELD_1)) return false;
  read_span(&reader, enter_field(&reader, FIELD_1));
  return enter_field(&reader, FIELD_2) && !reader.failed;
}

static bool is_text_graph(Span start) {
  static const char *const fields[] = {"node {", "meta_graphs {", "meta_info_def {", "graph_def {",
                                       "model_checkpoint_path:"};
  for (size_t i = 0; i < COUNT_OF(fields); i++)
    if (starts_a_line(start, fields[i])) return true;
  return false;
}

// The first that fits counts.
static const Signature signatures[] = {
    {FILE_EMPTY, .matches = is_empty},
    {FILE_LFS_POINTER, MAGIC(0, "version https://git-lfs.")},
    {FILE_WEB_PAGE, .matches = is_web_page},
    {FILE_PLAN, MAGIC(0, "\x89KILN")},
    {FILE_HDF5, MAGIC(0, HDF5_MAGIC)},
    {FILE_TFLITE, MAGIC(4, "TFL3")},
    {FILE_TENSORRT, MAGIC(0, "ptrt")},
    {FILE_TENSORRT, MAGIC(0, "ftrt")},
    {FILE_ONNX, .matches = is_onnx},
    {FILE_PYTORCH, .matches = is_pytorch},
    {FILE_SAFETENSORS, MAGIC(5, "\0\0\0{\"")},
    {FILE_GGUF, MAGIC(0, "GGUF")},
    {FILE_PICKLE, .matches = is_pickle},
    {FILE_GZIP, MAGIC(0, "\x1f\x8b")},
    {FILE_TAR, MAGIC(257, "ustar")},
    {FILE_XZ, MAGIC(0, "\xfd\x37zXZ")},
    {FILE_7ZIP, MAGIC(0, "7z\xbc\xaf")},
    {FILE_RAR, MAGIC(0, "Rar!")},
    {FILE_NPY, MAGIC(0, "\x93NUMPY")},
    {FILE_NPZ, .matches = is_npz},
    {FILE_ZIP, MAGIC(0, "PK\3\4")},
    {FILE_PNG, MAGIC(0, "\x89PNG")},
    {FILE_JPEG, MAGIC(0, "\xff\xd8\xff")},
    {FILE_GRAPH, MAGIC(0, "\x08\x01\x12")},  // a SavedModel
    {FILE_GRAPH, MAGIC(0, "\x08\x01\x10")},  // UFF
    {FILE_GRAPH, .matches = is_binary_graph},
    {FILE_OTHER_PICTURE, .matches = is_bmp},
    {FILE_OTHER_PICTURE, .matches = is_pnm},
    {FILE_OTHER_PICTURE, MAGIC(0, "GIF8")},
    {FILE_OTHER_PICTURE, MAGIC(0, "II*\0")},  // TIFF, in both byte orders
    {FILE_OTHER_PICTURE, MAGIC(0, "MM\0*")},
    {FILE_OTHER_PICTURE, MAGIC(8, "WEBP")},
    {FILE_OTHER_PICTURE, MAGIC(4, "ftyp")},  // HEIF, AVIF and MP4
    {FILE_KERAS_TEXT, .matches = is_keras_text},
    {FILE_GRAPH, .matches = is_text_graph},
};

static bool fits(const Signature *signature, Span start) {
  if (signature->matches) return signature->matches(start);
  return start.size >= signature->offset + signature->size &&
         memcmp(start.data + signature->offset, signature->magic, signature->size) == 0;
}

FileKind file_kind_of_start(Span start) {
  for (size_t i = 0; i < COUNT_OF(signatures); i++)
    if (fits(&signatures[i], start)) return signatures[i].kind;
  return FILE_UNKNOWN;
}

// An HDF5 file may open with a user block that holds anything, and whose size is a power of two.
static bool has_user_block(const char *path, int64_t size) {
  enum { SMALLEST_USER_BLOCK = 512 };
  for (int64_t offset = SMALLEST_USER_BLOCK; offset < size; offset *= 2)
    if (file_has_at(path, offset, HDF5_MAGIC, strlen(HDF5_MAGIC))) return true;
  return false;
}

FileKind file_kind(const char *path) {
  struct stat about;
  if (stat(path, &about) != 0 || !S_ISREG(about.st_mode)) return FILE_UNKNOWN;
  if (about.st_size == 0) return FILE_EMPTY;
  if (fnmatch("*.data-[0-9]*-of-[0-9]????", path, 0) == 0) return FILE_CHECKPOINT_SHARD;  // which has no signature
  FileStart buffer;
  const Span start = file_read_start(path, &buffer);
  const FileKind kind = start.size ? file_kind_of_start(start) : FILE_UNKNOWN;
  if (kind == FILE_HDF5 || kind == FILE_TAR || kind == FILE_ZIP) return kind;  // an archive may hold an HDF5 file
  if (has_user_block(path, about.st_size)) return FILE_HDF5;
  const size_t size = strlen(TABLE_MAGIC);
  return file_has_at(path, about.st_size - (int64_t)size, TABLE_MAGIC, size) ? FILE_CHECKPOINT_INDEX : kind;
}

const char *file_kind_name(FileKind kind) {
  static const char *const names[FILE_KIND_COUNT] = {
      [FILE_UNKNOWN] = "of no known kind",
      [FILE_EMPTY] = "empty",
      [FILE_LFS_POINTER] = "a Git LFS pointer",
      [FILE_WEB_PAGE] = "an HTML or XML page",
      [FILE_PLAN] = "a Kiln plan",
      [FILE_TFLITE] = "a TensorFlow Lite model",
      [FILE_TENSORRT] = "a TensorRT plan",
      [FILE_ONNX] = "an ONNX model",
      [FILE_PYTORCH] = "a PyTorch file",
      [FILE_SAFETENSORS] = "a safetensors file of weights",
      [FILE_GGUF] = "a GGUF file",
      [FILE_PICKLE] = "a Python pickle",
      [FILE_GZIP] = "a gzip archive",
      [FILE_TAR] = "a tar archive",
      [FILE_XZ] = "an xz archive",
      [FILE_7ZIP] = "a 7-Zip archive",
      [FILE_RAR] = "a RAR archive",
      [FILE_NPY] = "a NumPy array",
      [FILE_NPZ] = "a set of NumPy arrays",
      [FILE_ZIP] = "a Keras model or another zip archive",
      [FILE_PNG] = "a PNG image",
      [FILE_JPEG] = "a JPEG image",
      [FILE_OTHER_PICTURE] = "a picture or a video",
      [FILE_HDF5] = "a Keras model or another HDF5 file",
      [FILE_KERAS_TEXT] = "part of a Keras model",
      [FILE_GRAPH] = "a TensorFlow model",
      [FILE_CHECKPOINT_INDEX] = "part of a checkpoint",
      [FILE_CHECKPOINT_SHARD] = "part of a checkpoint",
  };
  return names[kind];
}
