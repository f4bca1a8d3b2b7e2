// The CUDA backend's entry points. A program always comes from an executable in bytes: the plan's if that fits the GPU,
// and else one that is compiled now.
#include <stdlib.h>

#include "backends/cuda/compile/accepted_counts.h"
#include "backends/cuda/compile/compile.h"
#include "backends/cuda/compile/extra_batch.h"
#include "backends/cuda/compile/named_targets.h"
#include "backends/cuda/compile/nvrtc_search.h"
#include "backends/cuda/driver/driver.h"
#include "backends/cuda/executable/binding.h"
#include "backends/cuda/runtime/device_memory.h"
#include "backends/cuda/runtime/executor.h"
#include "backends/cuda/tuner/tuner.h"
#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/processors.h"
#include "graph/unknowns.h"

// ---- Compiling

// The tuner is NULL for a build with no trials.
static kiln_status compile_with(const CompileRequest *request, const Compiler *compiler, const DeviceTuner *tuner,
                                uint64_t device_kind, CudaProgram **program) {
  Executable executable;
  kiln_status status = compile_executable(request, compiler, tuner ? &tuner->base : NULL, &executable);
  executable.device_kind = device_kind;
  if (status == KILN_OK && tuner) status = tune_schedules(tuner, request->graph, &executable);
  Writer bytes = {0};
  if (status == KILN_OK) status = executable_write(&executable, &bytes);
  executable_free(&executable);
  if (status == KILN_OK) status = cuda_program_read(request->graph, &bytes, program);
  writer_free(&bytes);
  return status;
}

static kiln_status compile_for_target(const CompileRequest *request, CudaProgram **program) {
  Target target;
  Compiler compiler;
  TRY(target_from_name(request->target, &target));
  TRY(compiler_open(&target, &compiler));
  const kiln_status status = compile_with(request, &compiler, NULL, 0, program);
  compiler_close(&compiler);
  TRY(status);
  const int32_t nvrtc = compiler.target.nvrtc_version;
  const int32_t oldest =
      (int32_t)max64(target_oldest_driver(&compiler.target), architecture_first_cuda(target.architecture));
  report(request->callbacks, KILN_LOG_NOTICE,
         "compiled untuned for %s with NVRTC %d.%d; the plan needs a driver for CUDA %d.%d or later",
         (*program)->base.description, cuda_major(nvrtc), cuda_minor(nvrtc), cuda_major(oldest), cuda_minor(oldest));
  return KILN_OK;
}

static kiln_status compile_for_device(const CompileRequest *request, const Device *device, CudaProgram **program) {
  Compiler compiler;
  TRY(compiler_open(&device->target, &compiler));
  // No typical value is known for a count that another program binds.
  const bool is_tuned = request->tune != KILN_TUNE_NONE && !graph_unknowns(request->graph).given_counts;
  const DeviceTuner tuner = tuner_for(device, &compiler, request);
  kiln_status status = device_enter(device);
  if (status == KILN_OK) {
    status = compile_with(request, &compiler, is_tuned ? &tuner : NULL, target_kind(&device->target), program);
    device_leave(device);
  }
  compiler_close(&compiler);
  return status;
}

// ---- Loading

static kiln_status check_request(const Executable *executable, const CompileRequest *request) {
  bool same = executable->takes_frames >= request->takes_frames;
  const int32_t extra = choose_extra_batch(request, &executable->target);
  int32_t batches = 0;
  for (const Variant *variant = executable->variants;
       same && variant < executable->variants + executable->variant_count; variant++)
    if (variant->batch != extra && (!batches || !variant_is_dynamic(variant) || variant->batch != variant[-1].batch))
      same = batches < request->batch_count && variant->batch == request->batches[batches++];
  return same && batches == request->batch_count ? KILN_OK
                                                 : fail(KILN_ERROR_FORMAT, "they were built with other settings");
}

static kiln_status read_saved(const CompileRequest *request, const Device *device, CudaProgram **program) {
  Writer copy = {0};
  write_bytes(&copy, request->saved.data, request->saved.size);
  TRY(cuda_program_read(request->graph, &copy, program));
  TRY(check_request(&(*program)->executable, request));
  return executable_check_fit(&(*program)->executable, &device->target);
}

// A template's weights are in one block, as binding needs them.
static kiln_status load(const CompileRequest *request, const Device *device, CudaProgram *program) {
  const CudaProgram *donor = cuda_program_is_template(program) ? NULL : (const CudaProgram *)request->donor;
  return cuda_program_load(program, device->index, donor, request->callbacks);
}

// Leaves the program NULL, with a notice, when the saved kernels are of no use here.
static kiln_status restore(const CompileRequest *request, const Device *device, CudaProgram **program) {
  kiln_status status = read_saved(request, device, program);
  bool is_misfit = status != KILN_OK && status != KILN_ERROR_MEMORY;
  if (status == KILN_OK) {
    status = load(request, device, *program);
    is_misfit = status == KILN_ERROR_UNSUPPORTED || status == KILN_ERROR_FORMAT;
    (*program)->base.restored = true;
  }
  if (!is_misfit) return status;
  report(request->callbacks, KILN_LOG_NOTICE, "the plan's GPU kernels cannot be used: %s", kiln_error_message());
  if (*program) cuda_program_release(&(*program)->base);
  *program = NULL;
  return KILN_OK;
}

static kiln_status restore_or_compile(const CompileRequest *request, const Device *device, CudaProgram **program) {
  if (request->saved.size) TRY(restore(request, device, program));
  if (*program) return KILN_OK;
  TRY(compile_for_device(request, device, program));
  return load(request, device, *program);
}

// The device stays open throughout, since starting its context again would take longer than most of the work.
static kiln_status prepare_on_device(const CompileRequest *request, CudaProgram **program) {
  Device device;
  TRY(device_open(request->device_index, &device));
  const kiln_status status = restore_or_compile(request, &device, program);
  device_close(&device);
  return status;
}

// ---- Binding

// The template among the donors, if it has all the batch sizes that are asked for.
static const CudaProgram *find_template(const CompileRequest *request) {
  const CudaProgram *donor = request->sizes && !request->is_built_for ? (const CudaProgram *)request->donor : NULL;
  while (donor && !cuda_program_is_template(donor)) donor = donor->source ? donor->source : donor->donor;
  for (int32_t i = 0; donor && i < request->batch_count; i++)
    if (!executable_nearest_variant(&donor->executable, request->batches[i], request->sizes)) return NULL;
  return donor;
}

static kiln_status bind_template(const CompileRequest *request, const CudaProgram *source, CudaProgram **program) {
  const SymbolValues *sizes = request->sizes ? request->sizes : &(SymbolValues){0};
  const Variant **variants = HEAP_NEW(const Variant *, request->batch_count);
  if (!variants) return error_status();
  for (int32_t i = 0; i < request->batch_count; i++)
    variants[i] = executable_nearest_variant(&source->executable, request->batches[i], sizes);
  const kiln_status status =
      cuda_program_bind_variants(source, sizes, request->counts, variants, request->batch_count, program);
  free(variants);
  TRY(status);
  for (int32_t i = 0; i < request->batch_count; i++)
    if (workspace_check((*program)->executable.variants[i].bytes[REGION_SCRATCH], request->workspace) != KILN_OK)
      return error_context("batch %d", request->batches[i]);
  return KILN_OK;
}

// A template whose sizes are known already, or whose only free sizes are counts, is bound at once.
static kiln_status make_program(const CompileRequest *request, CudaProgram **program) {
  const CudaProgram *donor = find_template(request);
  if (donor) return bind_template(request, donor, program);
  TRY((request->target ? compile_for_target : prepare_on_device)(request, program));
  const Unknowns unknowns = graph_unknowns(request->graph);
  if (!cuda_program_is_template(*program) || ((unknowns.symbols || unknowns.given_counts) && !request->sizes))
    return KILN_OK;
  CudaProgram *source = *program;
  const kiln_status status = bind_template(request, source, program);
  if (*program != source) (*program)->owns_source = true;
  return status;
}

// ---- The interface

// A size that was named runs on its own kernels, whatever the estimates say of the extra size's.
static void note_request(const CompileRequest *request, CudaProgram *program) {
  const Executable *executable = &program->executable;
  const int32_t extra = program->base.extra_batch = choose_extra_batch(request, &executable->target);
  program->has_lasting_kernels = request->is_built_for || (program->source && !program->owns_source);
  program->host_threads = request->threads > 0 ? request->threads : processor_count();
  for (int32_t i = 0; extra && program->first_variant && i < executable->variant_count; i++) {
    int32_t *first = &program->first_variant[executable->variants[i].batch];
    if (executable->variants[*first].batch == extra) *first = i;
  }
}

static kiln_status compile(const CompileRequest *request, Program **result) {
  CudaProgram *program = NULL;
  const kiln_status status = make_program(request, &program);
  if (status == KILN_OK) note_request(request, program);
  if (status == KILN_OK)
    *result = &program->base;
  else if (program)
    cuda_program_release(&program->base);
  return status;
}

static kiln_status probe(int32_t device_index) {
  Device device;
  return device_describe(device_index, &device);
}

static kiln_status probe_target(const char *name, bool only_spelling) {
  Target target;
  Nvrtc nvrtc;
  TRY(target_from_name(name, &target));
  return only_spelling || nvrtc_open(&target, &nvrtc) == KILN_OK ? KILN_OK : error_context("--target %s", name);
}

static kiln_status find_capture(const Program *program, void *stream, uint64_t *capture) {
  const Device *device = &((const CudaProgram *)program)->device;
  TRY(device_enter(device));
  const kiln_status status = device_find_capture(stream, capture);
  device_leave(device);
  return status;
}

static kiln_status save(const Program *program, Writer *saved) {
  const CudaProgram *own = (const CudaProgram *)program;
  const Writer *section = own->owns_source ? &own->source->saved : &own->saved;
  write_bytes(saved, section->data, section->size);
  return writer_status(saved);
}

const Backend cuda_backend = {
    .name = "cuda",
    .takes_free_sizes = true,
    .pipelines = true,
    .memory = &cuda_device_memory,
    .accepts_count = cuda_accepts_count,
    .probe = probe,
    .is_absent = driver_is_absent,
    .probe_target = probe_target,
    .set_python_path = nvrtc_set_python_path,
    .compile = compile,
    .save = save,
    .release = cuda_program_release,
    .open = cuda_executor_open,
    .close = cuda_executor_close,
    .rebind = cuda_executor_rebind,
    .reserve = cuda_executor_reserve,
    .run = cuda_executor_run,
    .collect = cuda_executor_collect,
    .find_capture = find_capture,
    .is_busy = cuda_executor_is_busy,
    .time = cuda_executor_time,
    .profile = cuda_executor_profile,
};
