// Compiles, checks and times candidates.
#include "backends/cuda/tuner/trial.h"

#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/launches.h"
#include "backends/cuda/driver/cuda_graph.h"
#include "backends/cuda/executable/binding.h"
#include "backends/cuda/executable/weights.h"
#include "backends/cuda/tuner/chain.h"
#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/types.h"

enum { WAVE_KERNELS = 256, JOB_THREADS = 256 };

#define FARTHEST_STRAY 0.125  // 16 steps of int8
#define MOST_STRAYS 1e-3      // as a share of a result

typedef struct TrialComparison {
  double difference, magnitude, strays;
} TrialComparison;

// As in kernels/trial.cuh.
typedef struct TrialJob {
  DevicePointer data, expected;
  uint64_t count;
  uint32_t element_bytes, seed;
  float allowed;
} TrialJob;

// A kernel on its way to being launched. One with no trial is a plain kernel for one layer of the next trial's problem.
typedef struct TrialEntry {
  Problem problem;
  KernelTrial *trial;
  Kernel kernel;
  Module module;
} TrialEntry;

// Memory for a node, or for a kernel's own data when the node is NULL.
typedef struct Tensor {
  const Node *node;
  DevicePointer expected, got;
} Tensor;

typedef struct TrialBench {
  const DeviceTuner *tuner;
  const Network *network;
  const Device *device;
  Arena arena;  // for launches
  LIST(TrialEntry) entries;
  LIST(Tensor) tensors;  // of the problem in hand

  Kernel job_kernel;
  CudaFunction job_function;
  CudaGraph *job_graph;
  DevicePointer job_pointers[2];  // the job, and the maxima
  float *maxima;
  BoundLaunch job_launch;
  DevicePointer evicting_memory;  // for cold weights: twice the L2 cache, whose halves a job compares
} TrialBench;

uint64_t trial_bytes(const Problem *problem) {
  uint64_t bytes = 0;
  for (const Layer *layer = problem->layers; layer < problem->layers + problem->layer_count; layer++) {
    for (int i = 0; i < layer->segment_count; i++) bytes += spanned_bytes(problem->network, layer->segments[i].input);
    for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
      for (int i = 0; i < part->operand_count; i++) bytes += spanned_bytes(problem->network, part->operands[i].source);
      for (int i = 0; i < part->value_count; i++)
        bytes += part->escapes[i] ? 2 * spanned_bytes(problem->network, part->values[i]) : 0;
    }
  }
  return bytes;
}

static size_t maxima_count(const TrialBench *bench) { return (size_t)bench->job_kernel.blocks * JOB_THREADS / 32 * 4; }

static kiln_status open_jobs(TrialBench *bench) {
  Kernel *kernel = &bench->job_kernel;
  *kernel = (Kernel){"trial", .blocks = 8 * bench->device->target.multiprocessors, .threads = JOB_THREADS};
  const int job = kernel_scratch(kernel, sizeof(TrialJob)),
            maxima = kernel_scratch(kernel, (Size)(maxima_count(bench) * sizeof(float)));
  emit(kernel, "#include \"trial.cuh\"\nKERNEL(%d, 1) { run_trial_job(*(const TrialJob *)a.p%d, (float *)a.p%d); }\n",
       JOB_THREADS, job, maxima);
  Module module;
  bench->job_launch = (BoundLaunch){.function = &bench->job_function, .pointers = bench->job_pointers};
  TRY(kernel_finish(kernel));
  TRY(compile_kernel(bench->tuner->compiler, kernel, &module));
  TRY(function_load(bench->device, &module, &bench->job_function));
  for (int i = 0; i < 2; i++) TRY(device_allocate((size_t)kernel->arguments.items[i].size, &bench->job_pointers[i]));
  if (!(bench->maxima = HEAP_NEW(float, maxima_count(bench)))) return error_status();
  if (weights_are_cold(bench->tuner, bench->network))
    TRY(device_allocate(2 * (size_t)bench->device->cache_bytes, &bench->evicting_memory));
  TRY(describe_launch(kernel, &bench->arena, &bench->job_launch.launch));
  return cuda_graph_create(&bench->job_launch, 1, true, &bench->job_graph);
}

static kiln_status run_job(TrialBench *bench, const Node *node, DevicePointer data, DevicePointer expected,
                           double allowed) {
  const TrialJob job = {data,
                        expected,
                        spanned_bytes(bench->network, node) / type_size(node->type),
                        (uint32_t)type_size(node->type),
                        (uint32_t)bench->tensors.count << 26,
                        (float)allowed};
  double seconds;
  TRY(device_upload(bench->job_pointers[0], &job, sizeof job));
  return cuda_graph_time(bench->job_graph, 1, &seconds);
}

static void drop_tensors(TrialBench *bench, size_t keep) {
  while (bench->tensors.count > keep) {
    const Tensor *tensor = &bench->tensors.items[--bench->tensors.count];
    device_free(tensor->expected);
    device_free(tensor->got);
  }
}

static Tensor *find_tensor(const TrialBench *bench, const Node *node) {
  for (size_t i = 0; node && i < bench->tensors.count; i++)
    if (bench->tensors.items[i].node == node) return &bench->tensors.items[i];
  return NULL;
}

static kiln_status upload_weights(const TrialBench *bench, const KernelArgument *argument, DevicePointer to) {
  void *packed = heap_array(argument->bytes, 1);
  if (!packed) return error_status();
  kiln_status status = recipe_follow(writer_span(&argument->recipe), bench->network->graph, packed, argument->bytes);
  if (status == KILN_OK) status = device_upload(to, packed, argument->bytes);
  free(packed);
  return status;
}

// Finds or makes an argument's memory. Results start as NaN, and a candidate writes its own beside the expected ones.
static kiln_status bind(TrialBench *bench, const KernelArgument *argument, bool is_candidate, DevicePointer *pointer) {
  const Node *node = argument->node;
  const size_t bytes = node ? spanned_bytes(bench->network, node)
                       : argument_is_number(argument)
                           ? sizeof(uint64_t)
                           : argument->bytes + (size_t)typical_size(bench->network, argument->size);
  const uint64_t number =
      size_argument(number_parameter_kind(argument->kind), typical_real(bench->network, argument->size));
  *pointer = number;
  if (argument_is_number(argument) && !argument->binder) return KILN_OK;
  Tensor *tensor = find_tensor(bench, node);
  if (!tensor) {
    TRY(LIST_PUSH(&bench->tensors, (Tensor){node}));
    tensor = &bench->tensors.items[bench->tensors.count - 1];
    TRY(device_allocate(bytes, &tensor->expected));
    if (argument->kind == ARGUMENT_DATA) TRY(upload_weights(bench, argument, tensor->expected));
    if (argument->binder) TRY(device_upload(tensor->expected, &number, sizeof number));
    if (node && argument->kind != ARGUMENT_WRITE)
      TRY(node_is_constant(node) ? device_upload(tensor->expected, node->data, bytes)
                                 : run_job(bench, node, tensor->expected, 0, 0));
  }
  *pointer = tensor->expected;
  if (argument->kind != ARGUMENT_WRITE) return KILN_OK;
  if (is_candidate && !tensor->got) TRY(device_allocate(bytes, &tensor->got));
  if (is_candidate) *pointer = tensor->got;
  return device_fill(*pointer, 0xff, bytes);
}

static kiln_status run_once(const BoundLaunch *launch, double *seconds) {
  CudaGraph *graph;
  TRY(cuda_graph_create(launch, 1, true, &graph));
  const kiln_status status = cuda_graph_time(graph, 1, seconds);
  cuda_graph_free(graph);
  return status;
}

static kiln_status time_kernel(TrialBench *bench, const Kernel *kernel, const BoundLaunch *launch, int length,
                               double *seconds) {
  if (!bench->evicting_memory) return time_chain(launch, length, seconds);
  const uint64_t half = (uint64_t)bench->device->cache_bytes;
  const TrialJob job = {bench->evicting_memory, bench->evicting_memory + half, half / sizeof(float), sizeof(float)};
  TRY(device_upload(bench->job_pointers[0], &job, sizeof job));
  return time_cold_chain(&bench->job_launch, kernel, launch, length, seconds);
}

static kiln_status compare(TrialBench *bench, const Node *node, double allowed, TrialComparison *comparison) {
  const Tensor *tensor = find_tensor(bench, node);
  TRY(run_job(bench, node, tensor->got, tensor->expected, allowed));
  TRY(device_download(bench->maxima, bench->job_pointers[1], maxima_count(bench) * sizeof(float)));
  *comparison = (TrialComparison){.magnitude = 1e-30};
  for (size_t i = 0; i < maxima_count(bench); i += 4) {
    comparison->difference = fmax(comparison->difference, bench->maxima[i]);
    comparison->magnitude = fmax(comparison->magnitude, bench->maxima[i + 1]);
    comparison->strays += bench->maxima[i + 2] / (double)typical_elements(bench->network, node);
  }
  return KILN_OK;
}

// In a chain of int8 layers, a value that rounds the other way early moves a few results by several steps. A fault
// moves many results, or moves some far.
static bool may_stray(const Problem *problem, double error) {
  bool is_quantised = false;
  for (int i = 1; i < problem->layer_count; i++) is_quantised |= problem->layers[i].is_int8;
  return is_quantised && error <= FARTHEST_STRAY;
}

// The largest difference from the plain kernels' results, as a share of the largest of those, or 0 if it is tolerable.
static kiln_status measure_error(TrialBench *bench, const TrialEntry *entry, double tolerance, double *error) {
  *error = 0;
  for (size_t i = 0; i < entry->kernel.arguments.count; i++) {
    const KernelArgument *argument = &entry->kernel.arguments.items[i];
    if (argument->kind != ARGUMENT_WRITE) continue;
    TrialComparison found;
    TRY(compare(bench, argument->node, INFINITY, &found));
    const double own = found.difference / found.magnitude;
    if (own <= tolerance) continue;
    TRY(compare(bench, argument->node, tolerance * found.magnitude, &found));
    if (!may_stray(&entry->problem, own) || found.strays > MOST_STRAYS) *error = fmax(*error, own);
  }
  return KILN_OK;
}

static bool rounds_coarsely(const Layer *layer) {
  bool coarse = layer->is_fp16;
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++)
    for (int i = 0; i < part->value_count; i++) coarse |= part->values[i]->type != KILN_FLOAT32;
  return coarse;
}

static kiln_status judge(TrialBench *bench, const TrialEntry *entry, const BoundLaunch *launch, double first_seconds) {
  const Layer *layer = entry->problem.layers;
  const char *name = layer->parts->anchors[0]->layer ? layer->parts->anchors[0]->layer : "a layer";
  double error;
  TRY(measure_error(bench, entry, rounds_coarsely(layer) ? 2e-2 : 1e-3, &error));
  if (error > 0) {
    report(bench->tuner->callbacks, KILN_LOG_WARNING,
           "%s: the kernel \"%s\" is off by %.1e on random data, so it is not used", name, entry->kernel.tactic, error);
    return KILN_OK;
  }
  const int length = (int)fmax(2, fmin(LONGEST_CHAIN, 400e-6 / fmax(first_seconds, 1e-9)));
  TRY(time_kernel(bench, &entry->kernel, launch, length, &entry->trial->seconds));
  report(bench->tuner->callbacks, KILN_LOG_DEBUG, "trial %s +%d batch %d: %.2f us, estimate %.0f cycles, %s", name,
         entry->problem.layer_count - 1, layer->result.batch, entry->trial->seconds * 1e6,
         entry->trial->candidate.cycles, entry->kernel.tactic);
  return KILN_OK;
}

static kiln_status bind_typical_sizes(const Network *network, Launch *launch) {
  const size_t count = sizes_of(network)->expressions.count;
  double *values = HEAP_NEW(double, count);
  if (!values) return error_status();
  for (size_t i = 0; i < count; i++) values[i] = typical_real(network, size_handle(i));
  launch_bind_sizes(launch, values);
  free(values);
  return KILN_OK;
}

static kiln_status run_loaded(TrialBench *bench, const TrialEntry *entry, const CudaFunction *function) {
  const Kernel *kernel = &entry->kernel;
  DevicePointer pointers[MAX_ARGUMENTS];
  for (size_t i = 0; i < kernel->arguments.count; i++)
    TRY(bind(bench, &kernel->arguments.items[i], entry->trial != NULL, &pointers[i]));
  BoundLaunch launch = {.function = function, .pointers = pointers};
  TRY(describe_launch(kernel, &bench->arena, &launch.launch));
  if (bench->network->has_free_sizes) TRY(bind_typical_sizes(bench->network, &launch.launch));
  double seconds;
  TRY(run_once(&launch, &seconds));
  return entry->trial ? judge(bench, entry, &launch, seconds) : KILN_OK;
}

static kiln_status run_entry(TrialBench *bench, const TrialEntry *entry) {
  const size_t shared_tensors = bench->tensors.count;
  CudaFunction function = {0};
  if (entry->trial) entry->trial->seconds = INFINITY;
  kiln_status status = function_load(bench->device, &entry->module, &function);
  if (status == KILN_OK) status = run_loaded(bench, entry, &function);
  function_unload(&function);
  if (status != KILN_OK && !(entry->trial && status == KILN_ERROR_LIMIT))
    return error_context("trying the kernel \"%s\"", entry->kernel.tactic);
  if (!entry->trial) return KILN_OK;
  drop_tensors(bench, shared_tensors);
  return store_put(bench->tuner->compiler->store, entry->trial->key,
                   (Span){(const uint8_t *)&entry->trial->seconds, sizeof(double)});
}

static kiln_status generate_entry(void *user, size_t index) {
  const TrialBench *bench = user;
  TrialEntry *entry = &bench->entries.items[index];
  const KernelCandidate candidate = entry->trial ? entry->trial->candidate : plain_candidate(entry->problem.layers);
  return generate_kernel(&entry->problem, &candidate, &entry->kernel);
}

static kiln_status compile_entry(void *user, size_t index) {
  const TrialBench *bench = user;
  TrialEntry *entry = &bench->entries.items[index];
  return compile_kernel(bench->tuner->compiler, &entry->kernel, &entry->module);
}

static bool same_problem(const KernelTrial *a, const KernelTrial *b) {
  return a->problem.layers == b->problem.layers && a->problem.layer_count == b->problem.layer_count;
}

// Lists the trials from `*next` on, and their plain kernels, until the wave is large enough to keep every core busy.
static kiln_status fill_wave(TrialBench *bench, KernelTrial *trials, size_t count, size_t *next) {
  for (const size_t first = *next; *next < count && bench->entries.count < WAVE_KERNELS; ++*next) {
    KernelTrial *trial = &trials[*next];
    for (const Layer *layer = trial->problem.layers; layer < trial->problem.layers + trial->problem.layer_count;
         layer++) {
      if (*next == first || !same_problem(trial, trial - 1))
        TRY(LIST_PUSH(&bench->entries, (TrialEntry){{trial->problem.network, layer, 1}}));
    }
    TRY(LIST_PUSH(&bench->entries, (TrialEntry){trial->problem, trial}));
  }
  return KILN_OK;
}

static kiln_status run_wave(TrialBench *bench) {
  TRY(run_in_parallel(
      &(ParallelWork){generate_entry, bench, bench->entries.count, .threads = bench->network->has_free_sizes}));
  TRY(run_in_parallel(
      &(ParallelWork){compile_entry, bench, bench->entries.count, bench->tuner->callbacks, "compiling candidates"}));
  for (size_t i = 0; i < bench->entries.count; i++) {
    const TrialEntry *entry = &bench->entries.items[i];
    if (!entry->trial && (i == 0 || entry[-1].trial)) drop_tensors(bench, 0);
    TRY(run_entry(bench, entry));
    TRY(report_progress(bench->tuner->callbacks, "timing candidates", (int64_t)i + 1, (int64_t)bench->entries.count));
  }
  return KILN_OK;
}

kiln_status run_trials(const DeviceTuner *tuner, KernelTrial *trials, size_t count) {
  TrialBench bench = {tuner, count ? trials->problem.network : NULL, tuner->device};
  kiln_status status = count ? open_jobs(&bench) : KILN_OK;
  for (size_t next = 0; next < count && status == KILN_OK;) {
    status = fill_wave(&bench, trials, count, &next);
    if (status == KILN_OK) status = run_wave(&bench);
    while (bench.entries.count) kernel_free(&bench.entries.items[--bench.entries.count].kernel);
  }
  drop_tensors(&bench, 0);
  cuda_graph_free(bench.job_graph);
  function_unload(&bench.job_function);
  kernel_free(&bench.job_kernel);
  for (int i = 0; i < 2; i++) device_free(bench.job_pointers[i]);
  device_free(bench.evicting_memory);
  arena_free(&bench.arena);
  free(bench.maxima);
  free(bench.entries.items);
  free(bench.tensors.items);
  return status;
}
