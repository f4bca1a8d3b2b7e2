// Runs the partitions for a dispatcher.
#include "engine/partitions/executor.h"

#include <stdlib.h>

#include "backends/host_timing.h"
#include "base/numbers.h"
#include "engine/checked_run.h"
#include "engine/partitions/dispatcher.h"
#include "engine/partitions/profile.h"
#include "graph/counts.h"

typedef struct PartitionedProgram {
  Program base;
  const kiln_engine *engine;
  SymbolValues sizes;
} PartitionedProgram;

typedef struct PartitionedExecutor {
  Executor base;
  const kiln_engine *engine;
  Dispatcher dispatcher;
  Runner *runners;  // by number; one has no engine until it is first entered
  Binding *bindings;
  const Node *wayward_input;  // of the current run; see runner_run_partition
  bool keeps_sizes;           // while it prepares
  Profiler *profiler;         // while it profiles
  Arena arena;
} PartitionedExecutor;

static const SymbolValues *sizes_of(const Executor *executor) {
  return &((const PartitionedProgram *)executor->program)->sizes;
}

// ---- Programs

static kiln_status bind_ports(const kiln_engine *engine, const double *values, const PortList *ports, Graph *shell,
                              PortList *bound) {
  for (size_t i = 0; i < ports->count; i++) {
    Port port = ports->items[i];
    if (!(port.node = arena_copy(&shell->arena, port.node, sizeof *port.node))) return error_status();
    Shape *shape = &port.node->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      shape->dims[axis] =
          size_depends_on_data(&engine->sizes, shape->dims[axis]) ? 0 : size_value(values, shape->dims[axis]);
    if (shape_check(shape) != KILN_OK) return error_context("%s", port.name);
    TRY(LIST_PUSH(bound, port));
  }
  return KILN_OK;
}

kiln_status partitions_bind(const kiln_engine *engine, Specialization *specialization) {
  const Graph *graph = engine->plan.graph;
  Graph *shell = graph_create();
  if (!shell) return error_status();
  specialization->graph = shell;
  TRY(bind_ports(engine, specialization->values, &graph->inputs, shell, &shell->inputs));
  TRY(bind_ports(engine, specialization->values, &graph->outputs, shell, &shell->outputs));
  PartitionedProgram *program = HEAP_NEW(PartitionedProgram, 1);
  if (!program) return error_status();
  *program = (PartitionedProgram){engine->partitions->program, engine, specialization->sizes};
  specialization->program = &program->base;
  return KILN_OK;
}

static void release(Program *program) { free(program); }

// ---- One partition

static kiln_status enter(void *user, const Partition *partition, const PartitionSizes *sizes) {
  PartitionedExecutor *executor = user;
  Runner *runner = &executor->runners[partition->number];
  const int32_t *counts = partition->given_counts.count ? sizes->counts : NULL;
  if (!runner->engine && !(runner->engine = partitions_engine(executor->engine, partition, &sizes->symbols, counts)))
    return error_status();
  const kiln_engine *engine = runner->engine;
  if (!runner_is_at(runner, &sizes->symbols, counts))
    TRY(runner_move(runner, engine->has_free_sizes ? &sizes->symbols : &engine->unit_sizes, counts));
  if (!executor->keeps_sizes) return KILN_OK;
  if (engine->device.backend->reserve) TRY(engine->device.backend->reserve(runner->own, sizes->samples));
  return runner_keep(runner);
}

static void offset_bindings(const PortList *ports, const Binding *whole, int32_t first, Binding *part) {
  for (size_t i = 0; i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    part[i] = whole[i];
    if (node->shape.batched && first) part[i].data = (char *)whole[i].data + (size_t)first * node_bytes(node);
  }
}

static kiln_status run_partition(void *user, const Partition *partition, const PartitionSizes *sizes,
                                 const Binding *inputs, const Binding *outputs) {
  PartitionedExecutor *executor = user;
  Runner *runner = &executor->runners[partition->number];
  const Graph *graph = runner->current->graph;
  const bool has_frames = graph->inputs.count && inputs->source;  // which the backend splits itself
  const int32_t most = has_frames ? INT32_MAX : runner->current->program->max_samples;
  Binding *some_inputs = executor->bindings, *some_outputs = some_inputs + graph->inputs.count;
  runner->accepts_indices = executor->dispatcher.is_generated;
  for (int64_t first = 0; first < sizes->samples; first += most) {
    offset_bindings(&graph->inputs, inputs, (int32_t)first, some_inputs);
    offset_bindings(&graph->outputs, outputs, (int32_t)first, some_outputs);
    const RunRequest request = {(int32_t)min64(most, sizes->samples - first), some_inputs, some_outputs,
                                executor->dispatcher.tensors.stream,          true,        sizes->counts};
    if (executor->profiler) TRY(profiler_add(executor->profiler, partition, runner, &request));
    TRY(runner_run_partition(runner, &request, &executor->wayward_input));
  }
  return KILN_OK;
}

// ---- Executors

static void close_executor(Executor *base) {
  PartitionedExecutor *executor = (PartitionedExecutor *)base;
  dispatcher_close(&executor->dispatcher);
  for (size_t i = 0; executor->runners && i < executor->engine->partitions->partitioning.partitions.count; i++)
    if (executor->runners[i].engine) runner_close(&executor->runners[i]);
  arena_free(&executor->arena);
  free(executor);
}

static kiln_status set_up(PartitionedExecutor *executor) {
  const Partitions *partitions = executor->engine->partitions;
  const Partitioning *partitioning = &partitions->partitioning;
  executor->dispatcher = (Dispatcher){partitioning, &executor->engine->sizes, {executor, enter, run_partition}};
  executor->runners = ARENA_NEW(&executor->arena, Runner, partitioning->partitions.count);
  executor->bindings = ARENA_NEW(&executor->arena, Binding, partitioning_most_ports(partitioning));
  if (!executor->runners || !executor->bindings) return error_status();
  TRY(enter(executor, partitions->anchor, &(PartitionSizes){0}));
  Executor *anchor = executor->runners[partitions->anchor->number].executor;
  for (size_t i = 0; i < partitioning->partitions.count; i++) executor->runners[i].sibling = anchor;
  executor->dispatcher.tensors = (TensorStore){.memory = partitions->device.backend->memory, .executor = anchor};
  return dispatcher_open(&executor->dispatcher);
}

static kiln_status open_executor(const Program *program, Executor **result) {
  PartitionedExecutor *executor = HEAP_NEW(PartitionedExecutor, 1);
  if (!executor) return error_status();
  *executor = (PartitionedExecutor){{program}, ((const PartitionedProgram *)program)->engine};
  if (set_up(executor) != KILN_OK) return close_executor(&executor->base), error_status();
  *result = &executor->base;
  return KILN_OK;
}

static kiln_status rebind(Executor *executor, const Program *program) {
  executor->program = program;
  return KILN_OK;
}

static kiln_status reserve(Executor *base, int32_t samples) {
  PartitionedExecutor *executor = (PartitionedExecutor *)base;
  executor->keeps_sizes = true;
  const kiln_status status = dispatcher_prepare(&executor->dispatcher, sizes_of(base), (int32_t)max64(samples, 1));
  executor->keeps_sizes = false;
  return status;
}

// ---- Runs

Shape partitions_output_shape(Executor *base, int32_t output) {
  PartitionedExecutor *executor = (PartitionedExecutor *)base;
  return dispatcher_shape(&executor->dispatcher, executor->engine->plan.graph->outputs.items[output].node);
}

kiln_status partitions_fetch(Executor *base, int32_t output, Binding to) {
  const Dispatcher *dispatcher = &((PartitionedExecutor *)base)->dispatcher;
  const Tensor *tensor = dispatcher_output(dispatcher, (size_t)output);
  return tensors_copy(&dispatcher->tensors, to, tensor->at, tensor_bytes(tensor));
}

void partitions_expect_generated(Executor *executor, bool is_generated) {
  ((PartitionedExecutor *)executor)->dispatcher.is_generated = is_generated;
}

static kiln_status run(Executor *base, const RunRequest *request) {
  PartitionedExecutor *executor = (PartitionedExecutor *)base;
  const kiln_engine *engine = executor->engine;
  const PortList *outputs = &engine->plan.graph->outputs;
  const bool has_frames = engine->input_count && request->inputs->source;
  executor->wayward_input = NULL;
  executor->dispatcher.delivers_to_host = true;
  for (size_t i = 0; i < outputs->count; i++)
    executor->dispatcher.delivers_to_host &= request->outputs[i].place == KILN_HOST;
  executor->dispatcher.tensors.stream = request->stream;
  TRY(dispatcher_run(&executor->dispatcher, sizes_of(base), request->samples, request->inputs,
                     has_frames ? engine->partitions->intake : NULL));
  for (size_t i = 0; i < outputs->count; i++)
    if (!shape_depends_on_data(&engine->sizes, &outputs->items[i].node->shape))
      TRY(partitions_fetch(base, (int32_t)i, request->outputs[i]));
  return KILN_OK;
}

// The host takes part in every run, so its time counts, and with it that of moving the inputs.
static kiln_status time_runs(Executor *executor, const RunRequest *request, int32_t repeats, double *seconds) {
  return time_on_host(run, executor, request, repeats, seconds);
}

// Backends profile from host memory, so this run keeps its tensors there.
static kiln_status profile(Executor *base, const RunRequest *request, StepProfiles *steps) {
  PartitionedExecutor *executor = (PartitionedExecutor *)base;
  Profiler profiler = {steps, &executor->arena};
  executor->profiler = &profiler;
  executor->dispatcher.stays_on_host = true;
  const kiln_status status = run(base, request);
  executor->dispatcher.stays_on_host = false;
  executor->profiler = NULL;
  profiler_free(&profiler);
  return status;
}

const Backend partitioned_backend = {
    .release = release,
    .open = open_executor,
    .close = close_executor,
    .rebind = rebind,
    .reserve = reserve,
    .run = run,
    .time = time_runs,
    .profile = profile,
};
