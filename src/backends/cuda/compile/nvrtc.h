// The part of NVRTC's interface that Kiln uses. A test holds it to the toolkit's nvrtc.h.
#ifndef KILN_BACKENDS_CUDA_NVRTC_H
#define KILN_BACKENDS_CUDA_NVRTC_H

#include "backends/cuda/executable/target.h"

// Each is the toolkit's name with COMPILER in place of NVRTC.
enum {
  COMPILER_SUCCESS = 0,
  COMPILER_ERROR_INVALID_OPTION = 5,
  COMPILER_ERROR_COMPILATION = 6,
  COMPILER_ERROR_BUILTIN_OPERATION_FAILURE = 7,
};

// X(member, symbol, need, parameters). Every function returns a result code.
// clang-format off
#define NVRTC_FUNCTIONS(X)                                                                                             \
  X(version,    nvrtcVersion,           REQUIRED, (int *major, int *minor))                                            \
  X(arch_count, nvrtcGetNumSupportedArchs, OPTIONAL, (int *count))                                                     \
  X(archs,      nvrtcGetSupportedArchs, OPTIONAL, (int *architectures))                                                \
  X(create,     nvrtcCreateProgram,     REQUIRED, (void **program, const char *source, const char *name, int count,    \
                                                   const char *const *headers, const char *const *header_names))       \
  X(destroy,    nvrtcDestroyProgram,    REQUIRED, (void **program))                                                    \
  X(compile,    nvrtcCompileProgram,    REQUIRED, (void *program, int count, const char *const *options))              \
  X(log_size,   nvrtcGetProgramLogSize, REQUIRED, (void *program, size_t *size))                                       \
  X(log,        nvrtcGetProgramLog,     REQUIRED, (void *program, char *text))                                         \
  X(ptx_size,   nvrtcGetPTXSize,        REQUIRED, (void *program, size_t *size))                                       \
  X(ptx,        nvrtcGetPTX,            REQUIRED, (void *program, char *text))                                         \
  X(cubin_size, nvrtcGetCUBINSize,      OPTIONAL, (void *program, size_t *size))                                       \
  X(cubin,      nvrtcGetCUBIN,          OPTIONAL, (void *program, char *code))
// clang-format on

typedef struct Nvrtc {
#define NVRTC_MEMBER(member, symbol, need, parameters) int(*member) parameters;  // NOLINT(bugprone-macro-parentheses)
  NVRTC_FUNCTIONS(NVRTC_MEMBER)
#undef NVRTC_MEMBER
  int32_t architecture;  // the newest that it knows, up to the target's
  int64_t file_bytes;    // tells apart libraries that give the same version, as patch releases do
} Nvrtc;

// Loads the library that the setting KILN_CUDA_NVRTC names, or else the one that suits the target best, and narrows the
// target to what that can emit. When none suits, the error names the one to install. Any thread may call it.
kiln_status nvrtc_open(Target *target, Nvrtc *nvrtc);

#endif
