// Compiles a graph: kernels, weights and launches for each batch size, and then all the distinct code at once.
#include "backends/cuda/compile/compile.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/compile/extra_batch.h"
#include "backends/cuda/compile/helper_kernels.h"
#include "backends/cuda/compile/launches.h"
#include "backends/cuda/compile/typical_sizes.h"
#include "base/callbacks.h"
#include "base/library.h"
#include "base/parallel.h"
#include "graph/unknowns.h"

typedef struct ExecutableBuild {
  const CompileRequest *request;
  const Compiler *compiler;
  const Tuner *tuner;
  Executable *executable;
  bool in_order, branching;  // the schedules to offer
  int32_t extra_batch;
  WeightTable weights;
  KernelList distinct;  // one for each module, with nothing but its source and its launch
  Table module_numbers;
} ExecutableBuild;

static kiln_status choose_schedules(ExecutableBuild *build) {
  const char *setting = environment_setting("KILN_CUDA_SCHEDULE");
  build->in_order = !setting || strcmp(setting, "in-order") == 0;
  build->branching = setting ? strcmp(setting, "branching") == 0 : build->tuner != NULL;
  if (build->in_order || build->branching) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT, "KILN_CUDA_SCHEDULE is %s; it may be in-order or branching", setting);
}

// A function is checked and set up for one size of block, so that is part of a module's identity. A new module takes
// the kernel's source over.
static kiln_status assign_module(ExecutableBuild *build, Kernel *kernel) {
  const uint64_t identity[] = {code_key(build->compiler, kernel), (uint64_t)kernel->threads,
                               (uint64_t)kernel->shared_bytes};
  const uintptr_t known = (uintptr_t)table_find(&build->module_numbers, identity, sizeof identity);
  kernel->module = (int32_t)(known ? known - 1 : build->distinct.count);
  if (known) return KILN_OK;
  Kernel own = {.source = kernel->source,
                .blocks = size_is_free(kernel->blocks) ? typical_size(kernel->network, kernel->blocks) : kernel->blocks,
                .threads = kernel->threads,
                .shared_bytes = kernel->shared_bytes};
  memcpy(own.tactic, kernel->tactic, sizeof own.tactic);
  TRY(LIST_PUSH(&build->distinct, own));
  kernel->source = (Writer){0};
  return table_store(&build->module_numbers, identity, sizeof identity, (void *)(uintptr_t)build->distinct.count);
}

static kiln_status add_variant(ExecutableBuild *build, const ScheduleRequest *request, int32_t batch) {
  Executable *executable = build->executable;
  Schedule schedule;
  kiln_status status = schedule_create(request, &schedule);
  const bool is_repeat = request->branching && build->in_order && schedule.in_order;
  if (status == KILN_OK && !is_repeat) {
    Variant *variant = &executable->variants[executable->variant_count++];
    variant->batch = batch;
    status = describe_variant(request, &schedule, &executable->arena, variant);
  }
  schedule_free(&schedule);
  return status == KILN_OK ? KILN_OK : error_context("batch %d", batch);
}

static kiln_status add_network(ExecutableBuild *build, const Network *network, int32_t batch, KernelList *kernels) {
  const CompileRequest *request = build->request;
  const bool is_tuned = batch != build->extra_batch && (!network->has_free_sizes || network->keeps_rules);
  const Tuner *tuner = is_tuned ? build->tuner : NULL;
  TRY(select_kernels(&(SelectRequest){network, build->compiler->store, tuner, request->callbacks}, kernels));
  TRY(weight_table_add(&build->weights, network, kernels));
  for (size_t i = 0; i < kernels->count; i++) TRY(assign_module(build, &kernels->items[i]));
  for (int branching = !build->in_order; branching <= build->branching; branching++)
    TRY(add_variant(build, &(ScheduleRequest){network, kernels, &build->weights, request->workspace, branching},
                    batch));
  return KILN_OK;
}

static kiln_status add_sizes(ExecutableBuild *build, int32_t batch, const SymbolValues *typical) {
  Network network;
  KernelList kernels = {0};
  TRY(network_create(&build->compiler->target, build->request->graph, batch, typical, &network));
  const kiln_status status = add_network(build, &network, batch, &kernels);
  kernel_list_free(&kernels);
  network_free(&network);
  return status;
}

static void report_sizes(const CompileRequest *request, int32_t batch, const SymbolValues *typical) {
  const SizeTable *sizes = request->graph->sizes;
  Writer text = {0};
  for (int32_t s = 0; s < sizes->symbol_count; s++)
    if (typical->of[s]) write_format(&text, ", %s=%lld", sizes->names[s], (long long)typical->of[s]);
  report(request->callbacks, KILN_LOG_DEBUG, "choosing kernels for any size at batch %d%s", batch, writer_text(&text));
  writer_free(&text);
}

static kiln_status add_batch(ExecutableBuild *build, int32_t batch) {
  const Graph *graph = build->request->graph;
  if (graph_is_bound(graph)) return add_sizes(build, batch, NULL);
  // Counts keep the kernels of a tuned size dynamic.
  if (build->request->sizes && build->request->is_built_for) return add_sizes(build, batch, build->request->sizes);
  TypicalSizes typical;
  TRY(typical_sizes_find(&build->compiler->target, graph, batch, &typical));
  for (int32_t i = 0; i < typical.count; i++) {
    report_sizes(build->request, batch, &typical.items[i]);
    TRY(add_sizes(build, batch, &typical.items[i]));
  }
  return KILN_OK;
}

static kiln_status add_helper(ExecutableBuild *build, kiln_status (*make)(const Target *, Kernel *), Launch *launch) {
  Kernel kernel = {0};
  kiln_status status = make(&build->compiler->target, &kernel);
  if (status == KILN_OK) status = assign_module(build, &kernel);
  if (status == KILN_OK) status = describe_launch(&kernel, &build->executable->arena, launch);
  kernel_free(&kernel);
  return status;
}

static kiln_status compile_module(void *user, size_t index) {
  const ExecutableBuild *build = user;
  return compile_kernel(build->compiler, &build->distinct.items[index], &build->executable->modules[index]);
}

static kiln_status compile_modules(ExecutableBuild *build) {
  Executable *executable = build->executable;
  const size_t count = build->distinct.count;
  if (!(executable->modules = ARENA_NEW(&executable->arena, Module, count))) return error_status();
  executable->module_count = (int32_t)count;
  TRY(run_in_parallel(&(ParallelWork){compile_module, build, count, build->request->callbacks, "compiling"}));
  for (Module *module = executable->modules; module < executable->modules + count; module++)
    if (!(module->name = arena_string(&executable->arena, module->name))) return error_status();
  return KILN_OK;
}

static kiln_status build_executable(ExecutableBuild *build) {
  const CompileRequest *request = build->request;
  Executable *executable = build->executable;
  TRY(choose_schedules(build));
  executable->variants = ARENA_NEW(&executable->arena, Variant, 2 * MOST_TYPICAL_SIZES * (request->batch_count + 1));
  if (!executable->variants) return error_status();
  const int32_t extra = build->extra_batch = choose_extra_batch(request, &build->compiler->target);
  for (int32_t i = 0; i < request->batch_count; i++) {
    if (extra > (i ? request->batches[i - 1] : 0) && extra < request->batches[i]) TRY(add_batch(build, extra));
    TRY(add_batch(build, request->batches[i]));
  }
  if (extra > request->batches[request->batch_count - 1]) TRY(add_batch(build, extra));
  TRY(weight_table_finish(&build->weights, executable));
  if (request->takes_frames) TRY(add_helper(build, frame_kernel_make, &executable->frame));
  TRY(add_helper(build, convert_kernel_make, &executable->convert));
  TRY(add_helper(build, transfer_kernel_make, &executable->transfer));
  return compile_modules(build);
}

kiln_status compile_executable(const CompileRequest *request, const Compiler *compiler, const Tuner *tuner,
                               Executable *executable) {
  *executable = (Executable){compiler->target, .takes_frames = request->takes_frames};
  ExecutableBuild build = {request, compiler, tuner, executable, .weights = {&executable->arena}};
  const kiln_status status = build_executable(&build);
  weight_table_free(&build.weights);
  kernel_list_free(&build.distinct);
  table_free(&build.module_numbers);
  return status;
}
