// Turns a kernel's source into machine code, or into PTX where NVRTC cannot make that for the target.
#include "backends/cuda/compile/compiler.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "backends/cuda/kernels/embedded.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/library.h"

enum { MAX_OPTIONS = 32 };

static const char *extra_options(void) {
  const char *options = environment_setting("KILN_CUDA_OPTIONS");
  return options ? options : "";
}

kiln_status compiler_open(const Target *target, Compiler *compiler) {
  *compiler = (Compiler){*target};
  TRY(nvrtc_open(&compiler->target, &compiler->nvrtc));
  return store_open(&compiler->store);
}

void compiler_close(Compiler *compiler) { store_close(compiler->store); }

// The generators count only through the source that they print, so code outlives most changes to them.
uint64_t code_key(const Compiler *compiler, const Kernel *kernel) {
  const Target *target = &compiler->target;
  const int64_t traits[] = {target->architecture, target->tier == TIER_WGMMA, target->dependent_launch,
                            target->needs_ptx,    target->nvrtc_version,      compiler->nvrtc.file_bytes};
  const char *options = extra_options();
  uint64_t key = hash_bytes(traits, sizeof traits, embedded_texts_hash);
  key = hash_bytes(options, strlen(options), key);
  return hash_bytes(kernel->source.data, kernel->source.size, key);
}

// ---- One compilation

typedef struct Compilation {
  const Nvrtc *nvrtc;
  const Target *target;
  void *program;
  char arch_option[32];
  const char *options[MAX_OPTIONS];
  int option_count;
} Compilation;

// Splits `extra` at its spaces, in place.
static kiln_status set_options(Compilation *compilation, char *extra) {
  const char *const fixed[] = {compilation->arch_option, "-std=c++14", "-default-device",
                               compilation->target->dependent_launch ? "-DDEPENDENT_LAUNCH=1" : "-DDEPENDENT_LAUNCH=0"};
  memcpy(compilation->options, fixed, sizeof fixed);
  compilation->option_count = COUNT_OF(fixed);
  char *rest;
  for (const char *word = strtok_r(extra, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
    if (compilation->option_count == MAX_OPTIONS)
      return fail(KILN_ERROR_ARGUMENT, "KILN_CUDA_OPTIONS has too many options");
    compilation->options[compilation->option_count++] = word;
  }
  return KILN_OK;
}

static int compile_for(Compilation *compilation, const char *family, int32_t architecture, const char *suffix) {
  snprintf(compilation->arch_option, sizeof compilation->arch_option, "-arch=%s_%d%s", family, architecture, suffix);
  return compilation->nvrtc->compile(compilation->program, compilation->option_count, compilation->options);
}

static kiln_status fetch(void *program, int (*size_of)(void *, size_t *), int (*get)(void *, char *), Writer *into) {
  size_t size = 0;
  const bool sized = size_of(program, &size) == COMPILER_SUCCESS && size;
  char *space = sized ? write_space(into, size) : NULL;
  TRY(writer_status(into));
  return space && get(program, space) == COMPILER_SUCCESS ? KILN_OK : fail(KILN_ERROR_DEVICE, "NVRTC gave no result");
}

// Warnings come first in a log, and may be long enough to crowd the errors out of a message.
static const char *from_first_error(const char *log) {
  for (const char *line = log; *line; line += strspn(line, "\n")) {
    const size_t length = strcspn(line, "\n");
    if (memmem(line, length, "error", 5) && !memmem(line, length, "warning", 7)) return line;
    line += length;
  }
  return log;
}

static kiln_status fail_compilation(const Compilation *compilation, int result) {
  const Nvrtc *nvrtc = compilation->nvrtc;
  const Target *target = compilation->target;
  const int major = cuda_major(target->nvrtc_version), minor = cuda_minor(target->nvrtc_version);
  Writer log = {0};
  (void)fetch(compilation->program, nvrtc->log_size, nvrtc->log, &log);
  const char *reason = from_first_error(writer_text(&log));
  if (result == COMPILER_ERROR_INVALID_OPTION)
    error_record(KILN_ERROR_DEVICE, "NVRTC %d.%d refuses sm_%d%s: %s", major, minor, target->architecture,
                 *extra_options() ? " or KILN_CUDA_OPTIONS" : "", reason);
  else
    error_record(result == COMPILER_ERROR_COMPILATION ? KILN_ERROR_INTERNAL : KILN_ERROR_DEVICE,
                 "NVRTC %d.%d failed with error %d: %s", major, minor, result, reason);
  writer_free(&log);
  return error_status();
}

// NVRTC passes inline PTX through unread, so what it made for compute_50 lacks only the right label to have the
// half-precision arithmetic of sm_53.
static void relabel_for_half_arithmetic(Writer *ptx) {
  static const char label[] = ".target sm_50";
  char *found = strstr((char *)ptx->data, label);
  if (found) found[sizeof label - 2] = '3';
}

static kiln_status compile_to_machine_code(Compilation *compilation, Writer *code) {
  const Target *target = compilation->target;
  const int result = compile_for(compilation, "sm", target->architecture, target->tier == TIER_WGMMA ? "a" : "");
  if (result != COMPILER_SUCCESS) return fail_compilation(compilation, result);
  return fetch(compilation->program, compilation->nvrtc->cubin_size, compilation->nvrtc->cubin, code);
}

// Outside a Jetson, NVRTC 10.2 has no built-ins for the Jetsons' architectures, so it gets the one before each.
static kiln_status compile_to_ptx(Compilation *compilation, Writer *code) {
  const Nvrtc *nvrtc = compilation->nvrtc;
  const int32_t nearest = nvrtc->architecture;
  const int32_t fallback = nearest == 53 ? 50 : nearest == 62 ? 61 : nearest == 72 ? 70 : 0;
  int result = compile_for(compilation, "compute", nearest, "");
  if (result == COMPILER_ERROR_BUILTIN_OPERATION_FAILURE && fallback)
    result = compile_for(compilation, "compute", fallback, "");
  if (result != COMPILER_SUCCESS) return fail_compilation(compilation, result);
  TRY(fetch(compilation->program, nvrtc->ptx_size, nvrtc->ptx, code));
  relabel_for_half_arithmetic(code);
  return KILN_OK;
}

static kiln_status compile_source(const Compiler *compiler, const char *source, const char *name, Writer *code) {
  Compilation compilation = {&compiler->nvrtc, &compiler->target};
  char extra[1024];
  if (snprintf(extra, sizeof extra, "%s", extra_options()) >= (int)sizeof extra)
    return fail(KILN_ERROR_ARGUMENT, "KILN_CUDA_OPTIONS is too long");
  TRY(set_options(&compilation, extra));
  const int result =
      compilation.nvrtc->create(&compilation.program, source, name, embedded_count, embedded_texts, embedded_names);
  if (result != COMPILER_SUCCESS) return fail(KILN_ERROR_DEVICE, "NVRTC failed to start, with error %d", result);
  const kiln_status status =
      (compiler->target.needs_ptx ? compile_to_ptx : compile_to_machine_code)(&compilation, code);
  compilation.nvrtc->destroy(&compilation.program);
  return status;
}

// ---- Through the store

typedef struct SourceName {
  char text[24];
} SourceName;

static SourceName source_name(uint64_t key) {
  SourceName name;
  snprintf(name.text, sizeof name.text, "%016" PRIx64 ".cu", key);
  return name;
}

static kiln_status dump_source(const Kernel *kernel, uint64_t key) {
  const char *folder = environment_setting("KILN_CUDA_DUMP");
  if (!folder) return KILN_OK;
  char path[PATH_MAX], launch[192];
  snprintf(path, sizeof path, "%s/%s", folder, source_name(key).text);
  snprintf(launch, sizeof launch, "// %s: %d blocks of %d threads, with %d bytes of shared memory\n", kernel->tactic,
           size_is_free(kernel->blocks) ? 0 : (int)kernel->blocks, kernel->threads, kernel->shared_bytes);
  const Span parts[] = {writer_span(&kernel->source), {(const uint8_t *)launch, strlen(launch)}};
  if (folder_create(folder) != KILN_OK || file_replace_unsynced(path, parts, COUNT_OF(parts)) != KILN_OK)
    return error_context("KILN_CUDA_DUMP: %s", path);
  return KILN_OK;
}

static kiln_status compile_afresh(const Compiler *compiler, const Kernel *kernel, uint64_t key, Span *code) {
  Store *store = compiler->store;
  Writer compiled = {0};
  kiln_status status = compile_source(compiler, writer_text(&kernel->source), source_name(key).text, &compiled);
  if (status == KILN_ERROR_INTERNAL) error_prefix("kernel %s", kernel->tactic);
  if (status == KILN_OK) status = store_put(store, key, writer_span(&compiled));
  writer_free(&compiled);
  if (status == KILN_OK && !store_find(store, key, code)) return fail(KILN_ERROR_INTERNAL, "the store lost a kernel");
  return status;
}

// A key that some thread is working on. Others who want it wait, and then find the code in the store.
typedef struct Claim {
  uint64_t key;
  struct Claim *next;
} Claim;

static struct {
  pthread_mutex_t lock;
  pthread_cond_t released;
  Claim *first;
} claims = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL};

static Claim **link_to(uint64_t key) {
  Claim **link = &claims.first;
  while (*link && (*link)->key != key) link = &(*link)->next;
  return link;
}

kiln_status compile_kernel(const Compiler *compiler, const Kernel *kernel, Module *module) {
  Claim claim = {code_key(compiler, kernel), NULL};
  *module = (Module){kernel->tactic, claim.key, .threads = kernel->threads, .shared_bytes = kernel->shared_bytes,
                     .dependent_launch = compiler->target.dependent_launch};
  pthread_mutex_lock(&claims.lock);
  while (*link_to(claim.key)) pthread_cond_wait(&claims.released, &claims.lock);
  *link_to(claim.key) = &claim;
  pthread_mutex_unlock(&claims.lock);

  kiln_status status = dump_source(kernel, claim.key);
  if (status == KILN_OK && !store_find(compiler->store, claim.key, &module->code))
    status = compile_afresh(compiler, kernel, claim.key, &module->code);

  pthread_mutex_lock(&claims.lock);
  *link_to(claim.key) = claim.next;
  pthread_cond_broadcast(&claims.released);
  pthread_mutex_unlock(&claims.lock);
  return status;
}
