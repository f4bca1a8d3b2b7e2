// What a file is, as far as its signature tells.
#ifndef KILN_BASE_FILE_KIND_H
#define KILN_BASE_FILE_KIND_H

#include "base/bytes.h"

typedef enum FileKind {
  FILE_UNKNOWN,
  FILE_EMPTY,
  FILE_LFS_POINTER,
  FILE_WEB_PAGE,
  FILE_PLAN,
  FILE_TFLITE,
  FILE_TENSORRT,
  FILE_ONNX,
  FILE_PYTORCH,
  FILE_SAFETENSORS,
  FILE_GGUF,
  FILE_PICKLE,
  FILE_GZIP,
  FILE_TAR,
  FILE_XZ,
  FILE_7ZIP,
  FILE_RAR,
  FILE_NPY,
  FILE_NPZ,
  FILE_ZIP,
  FILE_PNG,
  FILE_JPEG,
  FILE_OTHER_PICTURE,
  FILE_HDF5,
  FILE_KERAS_TEXT,
  FILE_GRAPH,
  FILE_CHECKPOINT_INDEX,
  FILE_CHECKPOINT_SHARD,
  FILE_KIND_COUNT
} FileKind;

FileKind file_kind_of_start(Span start);
// This also finds the kinds that a file's start does not show. One that cannot be read is unknown, with no error.
FileKind file_kind(const char *path);
const char *file_kind_name(FileKind kind);  // "a NumPy array"

#endif
