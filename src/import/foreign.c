// Names the files that people mistake for models, or that belong to other tools.
#include "base/file_kind.h"
#include "import/import.h"

#define ORIGINAL "; give the model that it was made from"
#define OTHER_FRAMEWORK "; export the model to ONNX, which Kiln reads"
#define UNPACK "; unpack it, and give the model inside"
#define DATA "; the model comes first, and data after it"

// Each follows the name of the kind.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): some strings end in shared advice
static const char *const advice[FILE_KIND_COUNT] = {
    [FILE_EMPTY] = "; the download or copy may have failed",
    [FILE_LFS_POINTER] = ", not the file itself; run `git lfs pull` in its repository",
    [FILE_WEB_PAGE] = " saved in place of a model; download the raw file",
    [FILE_PLAN] = ", which is already built" ORIGINAL,
    [FILE_TENSORRT] = ", which only TensorRT can run" ORIGINAL,
    [FILE_PYTORCH] = OTHER_FRAMEWORK,
    [FILE_SAFETENSORS] = OTHER_FRAMEWORK,
    [FILE_GGUF] = OTHER_FRAMEWORK,
    [FILE_PICKLE] = ", which Kiln never runs; save the model with model.save()",
    [FILE_GZIP] = UNPACK,
    [FILE_TAR] = UNPACK,
    [FILE_XZ] = UNPACK,
    [FILE_7ZIP] = UNPACK,
    [FILE_RAR] = UNPACK,
    [FILE_NPY] = DATA,
    [FILE_NPZ] = DATA,
    [FILE_PNG] = DATA,
    [FILE_JPEG] = DATA,
    [FILE_OTHER_PICTURE] = DATA,
};
// NOLINTEND(bugprone-suspicious-missing-comma)

kiln_status import_refuse_foreign(FileKind kind) {
  return advice[kind] ? fail(KILN_ERROR_FORMAT, "this file is %s%s", file_kind_name(kind), advice[kind]) : KILN_OK;
}
