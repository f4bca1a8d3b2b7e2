// The stand-in's NVRTC: the host's C++ compiler makes each kernel a shared library, kept in a folder by its content.
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/sources.h"
#include "standin/standin.h"

enum { MAX_FILES = 64, MAX_WORDS = 64, NAME_BYTES = PATH_MAX + 64 };

typedef struct SourceFile {
  const char *name, *text;
} SourceFile;

typedef struct HostProgram {
  Arena arena;
  SourceFile files[MAX_FILES];  // the source, and then the headers that it reaches
  int file_count;
  const char *words[MAX_WORDS];  // the compiler's command line
  int word_count;
  int architecture;
  bool is_ptx;
  Writer log, code;
} HostProgram;

static const char *const own_headers[] = {"ptx.cuh", "builtins.cuh", "machine.h"};

static const char *const fixed_words[] = {"c++",
                                          "-xc++",
                                          "-std=c++14",
                                          "-Og",
                                          "-w",
                                          "-Wno-narrowing",
                                          "-pipe",
                                          "-shared",
                                          "-fPIC",
                                          "-nostdlib",
                                          "-nostdinc",
                                          "-fvisibility=hidden",
                                          "-fno-exceptions",
                                          "-fno-rtti",
                                          "-fno-threadsafe-statics",
                                          "-fno-stack-protector",
                                          "-fno-asynchronous-unwind-tables",
                                          "-fno-strict-aliasing",
                                          "-fwrapv",
                                          "-fno-math-errno",
                                          "-ffp-contract=off",
                                          "-fsanitize=alignment",
                                          "-fno-sanitize-recover=all",
                                          "-fmax-errors=5"};

int nvrtcVersion(int *major, int *minor) {
  *major = pose.version / 1000;
  *minor = pose.version % 1000 / 10;
  return COMPILER_SUCCESS;
}

int nvrtcGetNumSupportedArchs(int *count) {
  for (*count = 0; pose.ptx_architectures[*count];) ++*count;
  return COMPILER_SUCCESS;
}

int nvrtcGetSupportedArchs(int *architectures) {
  for (const int *known = pose.ptx_architectures; *known; known++) *architectures++ = *known;
  return COMPILER_SUCCESS;
}

// ---- Sources

static const char *read_own_header(HostProgram *program, const char *name) {
  Span content;
  const char *path = arena_printf(&program->arena, "%s/%s", STANDIN_KERNELS, name);
  if (!path || file_read(path, &content) != KILN_OK) return NULL;
  const char *text = arena_copy(&program->arena, content.data, content.size);
  file_release(&content);
  return text;
}

static bool wants(const HostProgram *program, const char *name) {
  char directive[NAME_BYTES];
  bool included = false;
  snprintf(directive, sizeof directive, "#include \"%s\"", name);
  for (int i = 0; i < program->file_count; i++) {
    if (strcmp(program->files[i].name, name) == 0) return false;
    included |= strstr(program->files[i].text, directive) != NULL;
  }
  return included;
}

static bool add_file(HostProgram *program, const char *name, const char *text) {
  if (!text || program->file_count == MAX_FILES) return false;
  const SourceFile file = {arena_string(&program->arena, name), arena_string(&program->arena, text)};
  program->files[program->file_count++] = file;
  return file.name && file.text;
}

// Only the headers that are reached count, so that a change to one recompiles few kernels.
int nvrtcCreateProgram(void **handle, const char *source, const char *name, int count, const char *const *headers,
                       const char *const *header_names) {
  (void)name;
  HostProgram *program = *handle = HEAP_NEW(HostProgram, 1);
  bool sound = program && add_file(program, "kernel.cu", source);
  for (size_t i = 0; i < COUNT_OF(own_headers) && sound; i++)
    sound = add_file(program, own_headers[i], read_own_header(program, own_headers[i]));
  for (int i = 0; i < count && sound; i++) {
    if (!wants(program, header_names[i])) continue;
    sound = add_file(program, header_names[i], headers[i]);
    i = -1;
  }
  if (!sound) nvrtcDestroyProgram(handle);
  return sound ? COMPILER_SUCCESS : COMPILER_ERROR_COMPILATION;
}

int nvrtcDestroyProgram(void **handle) {
  HostProgram *program = *handle;
  if (!program) return COMPILER_SUCCESS;
  arena_free(&program->arena);
  writer_free(&program->log);
  writer_free(&program->code);
  free(program);
  *handle = NULL;
  return COMPILER_SUCCESS;
}

// ---- Options

static bool takes_architecture(HostProgram *program, const char *target) {
  program->is_ptx = strncmp(target, "compute_", 8) == 0;
  if (!program->is_ptx && (strncmp(target, "sm_", 3) != 0 || pose.version < 11010)) return false;
  program->architecture = (int)strtol(strchr(target, '_') + 1, NULL, 10);
  for (const int *known = pose.ptx_architectures; *known; known++)
    if (*known == program->architecture) return true;
  return false;
}

static bool takes_option(HostProgram *program, const char *option) {
  if (strncmp(option, "-arch=", 6) == 0) return takes_architecture(program, option + 6);
  if (strncmp(option, "-D", 2) == 0) return (program->words[program->word_count++] = option);
  return strcmp(option, "-std=c++14") == 0 || strcmp(option, "-default-device") == 0 ||
         strcmp(option, "-lineinfo") == 0;
}

static uint64_t content_key(const HostProgram *program) {
  uint64_t key = 0;
  for (int i = 0; i < program->file_count; i++)
    key = hash_bytes(program->files[i].text, strlen(program->files[i].text), key);
  for (int i = 0; i < program->word_count; i++) key = hash_bytes(program->words[i], strlen(program->words[i]), key);
  return key;
}

// ---- The host's compiler

typedef struct Path {
  char text[NAME_BYTES];
} Path;

static Path path_in(const char *folder, const char *name) {
  Path path;
  snprintf(path.text, sizeof path.text, "%.*s/%s", PATH_MAX, folder, name);
  return path;
}

static bool run_compiler(HostProgram *program, const char *folder) {
  const Path source = path_in(folder, "kernel.cu"), output = path_in(folder, "output"), log = path_in(folder, "log");
  const char *const tail[] = {source.text, "-o", output.text, NULL};
  char *words[MAX_WORDS + COUNT_OF(tail)];
  memcpy(words, program->words, sizeof program->words);
  memcpy(words + program->word_count, tail, sizeof tail);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.text, O_WRONLY | O_CREAT, 0666);
  pid_t child;
  int status = -1;
  if (posix_spawnp(&child, words[0], &actions, NULL, words, environ) == 0)
    waitpid(child, &status, 0);
  else
    write_string(&program->log, "the stand-in needs a C++ compiler named c++");
  posix_spawn_file_actions_destroy(&actions);
  Span text = {0};
  if (file_read(log.text, &text) == KILN_OK) write_bytes(&program->log, text.data, text.size);
  file_release(&text);
  unlink(log.text);
  return status == 0;
}

static bool write_sources(const HostProgram *program, const char *folder) {
  for (int i = 0; i < program->file_count; i++) {
    const SourceFile file = program->files[i];
    const Span text = {(const uint8_t *)file.text, strlen(file.text)};
    if (file_replace_unsynced(path_in(folder, file.name).text, &text, 1) != KILN_OK) return false;
  }
  return true;
}

// The source stays beside the library, for whoever follows a message about it.
static bool build_library(HostProgram *program, const char *cache, const char *library) {
  Path folder = path_in(cache, "work-XXXXXX");
  const char *source = arena_printf(&program->arena, "%s.cu", library);
  if (!source || folder_create(cache) != KILN_OK || !mkdtemp(folder.text)) {
    write_format(&program->log, "the stand-in cannot write in %s", cache);
    return false;
  }
  const bool built = write_sources(program, folder.text) && run_compiler(program, folder.text) &&
                     rename(path_in(folder.text, "output").text, library) == 0;
  write_format(&program->log, "kernel.cu is kept as %s\n", source);
  rename(path_in(folder.text, "kernel.cu").text, source);
  for (int i = 0; i < program->file_count; i++) unlink(path_in(folder.text, program->files[i].name).text);
  rmdir(folder.text);
  return built;
}

int nvrtcCompileProgram(void *handle, int count, const char *const *options) {
  HostProgram *program = handle;
  writer_free(&program->log);
  memcpy(program->words, fixed_words, sizeof fixed_words);
  program->word_count = COUNT_OF(fixed_words);
  for (int i = 0; i < count; i++) {
    if (program->word_count < MAX_WORDS - 1 && takes_option(program, options[i])) continue;
    write_format(&program->log, "invalid option %s", options[i]);
    return COMPILER_ERROR_INVALID_OPTION;
  }
  if (pose.version == 10020 && (program->architecture == 53 || program->architecture == 72))
    return COMPILER_ERROR_BUILTIN_OPERATION_FAILURE;  // as on x86-64
  __atomic_fetch_add(&standin_controls.compilations, 1, __ATOMIC_RELAXED);
  const char *architecture = arena_printf(&program->arena, "-D__CUDA_ARCH__=%d0", program->architecture);
  if (!architecture) return COMPILER_ERROR_COMPILATION;
  program->words[program->word_count++] = architecture;
  const char *named = getenv("STANDIN_CACHE"), *cache = named ? named : STANDIN_DEFAULT_CACHE;
  const char *library = arena_printf(&program->arena, "%s/%016" PRIx64, cache, content_key(program));
  if (!library || !(file_exists(library) || build_library(program, cache, library))) return COMPILER_ERROR_COMPILATION;
  write_format(&program->code, CODE_LABEL "%s\n.target sm_%d\n" VERSION_LABEL "%d\n", library, program->architecture,
               program->is_ptx ? pose.version : pose.version / 1000 * 1000);
  return COMPILER_SUCCESS;
}

// ---- Results

static int size_of(const Writer *writer, size_t *size) {
  *size = writer->size + 1;
  return COMPILER_SUCCESS;
}

static int copy_of(const Writer *writer, char *text) {
  memcpy(text, writer_text(writer), writer->size + 1);
  return COMPILER_SUCCESS;
}

int nvrtcGetProgramLogSize(void *program, size_t *size) { return size_of(&((HostProgram *)program)->log, size); }
int nvrtcGetProgramLog(void *program, char *text) { return copy_of(&((HostProgram *)program)->log, text); }
int nvrtcGetPTXSize(void *program, size_t *size) { return size_of(&((HostProgram *)program)->code, size); }
int nvrtcGetPTX(void *program, char *text) { return copy_of(&((HostProgram *)program)->code, text); }
int nvrtcGetCUBINSize(void *program, size_t *size) { return nvrtcGetPTXSize(program, size); }
int nvrtcGetCUBIN(void *program, char *code) { return nvrtcGetPTX(program, code); }

// The base's sources and errors need a home in this library too.
Sources **kiln_internal_sources(void) {
  static Sources *none;
  return &none;
}

ErrorState *kiln_internal_error(void) {
  static _Thread_local ErrorState state;
  return &state;
}
