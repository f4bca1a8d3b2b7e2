// Opens executors, moves them between sizes, and closes them: what a run at the sizes that were asked for needs is
// allocated here.
#include "backends/cuda/runtime/executor.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "base/numbers.h"

// Up to this many times the mapped bytes, one thread converts to fp16 sooner than several could be woken.
enum { MAPPED_FP16_FACTOR = 5 };

// A single block moves the outputs, so that it can signal their arrival, and it is the quicker way only for fewer
// bytes.
static size_t most_mapped_bytes(const CudaProgram *program, MemoryRegion side) {
  const size_t most = (size_t)program->device.mapped_bytes;
  return side == REGION_OUTPUTS ? most / 4 : program->inputs_cross_as_fp16 ? most * MAPPED_FP16_FACTOR : most;
}

static Mirror mirror_for(const CudaProgram *program, const Variant *variant, Mirror mirror) {
  mirror.fp16 = program->inputs_cross_as_fp16;
  if (variant->bytes[REGION_INPUTS] > most_mapped_bytes(program, REGION_INPUTS)) mirror.inputs = 0;
  if (variant->bytes[REGION_OUTPUTS] > most_mapped_bytes(program, REGION_OUTPUTS)) mirror.outputs = 0;
  for (size_t i = 0; i < program->graph->outputs.count; i++)
    if (variant->outputs[i].region != REGION_OUTPUTS) mirror.outputs = 0;
  return mirror;
}

static size_t mirror_bytes(const CudaProgram *program, const size_t bytes[EXECUTOR_REGIONS], MemoryRegion side) {
  return (size_t)round_up(min64((int64_t)bytes[side], (int64_t)most_mapped_bytes(program, side)), DEVICE_ALIGNMENT);
}

static kiln_status reserve_pinned(CudaExecutor *executor, size_t bytes) {
  if (bytes <= executor->pinned_bytes) return KILN_OK;
  // Pinning is slow, and these blocks are small.
  bytes = (size_t)max64((int64_t)bytes, 2 * (int64_t)executor->pinned_bytes);
  void *memory;
  DevicePointer address;
  TRY(driver_check(cuda_driver.pinned_allocate(&memory, bytes, DRIVER_MEMHOSTALLOC_DEVICEMAP),
                   "allocate pinned host memory"));
  if (driver_check(cuda_driver.pinned_address(&address, memory, 0), "map pinned host memory") != KILN_OK)
    return cuda_driver.pinned_release(memory), error_status();
  if (executor->signal) cuda_driver.pinned_release(executor->signal);
  executor->signal = memory;
  executor->pinned_address = address;
  executor->pinned_bytes = bytes;
  return KILN_OK;
}

static kiln_status lay_out_staging(CudaExecutor *executor, const size_t bytes[EXECUTOR_REGIONS], Mirror *mirror) {
  const size_t flags = DEVICE_ALIGNMENT,
               flag_bytes = bytes[REGION_CHECKS] * (size_t)executor->program->executable.variant_count,
               inputs = flags + (size_t)round_up((int64_t)flag_bytes, DEVICE_ALIGNMENT),
               outputs = inputs + mirror_bytes(executor->program, bytes, REGION_INPUTS),
               end = outputs + mirror_bytes(executor->program, bytes, REGION_OUTPUTS);
  TRY(reserve_pinned(executor, end));
  void *memory = memset(executor->signal, 0, outputs);
  executor->staging[REGION_INPUTS] = (char *)memory + inputs;
  executor->staging[REGION_OUTPUTS] = (char *)memory + outputs;
  mirror->signal = executor->pinned_address;
  executor->overflow = executor->signal + 1;
  executor->overflow_address = mirror->signal + sizeof *executor->signal;
  mirror->inputs = mirror->signal + inputs;
  mirror->outputs = mirror->signal + outputs;
  for (int32_t i = 0; i < executor->program->executable.variant_count; i++) {
    BoundVariant *bound = &executor->variants[i];
    const size_t own = flags + bytes[REGION_CHECKS] * (size_t)i;
    bound->regions = executor->regions;
    bound->regions.base[REGION_CHECKS] = mirror->signal + own;
    bound->flags = (char *)memory + own;
  }
  return KILN_OK;
}

// ---- Variants

static bool is_bulk(const CudaProgram *program, int32_t variant) {
  return variant > 0 && variant == program->executable.variant_count - 1 &&
         program->base.extra_batch == program->base.max_samples;
}

static BindRequest request_for(const CudaExecutor *executor, const BoundVariant *bound) {
  return (BindRequest){executor->program, &executor->program->executable.variants[bound - executor->variants],
                       &bound->regions};
}

kiln_status cuda_executor_graph(CudaExecutor *executor, const BoundVariant *bound, GraphKind kind, Mirror mirror,
                                CudaGraph **cuda_graph) {
  const BindRequest request = request_for(executor, bound);
  *cuda_graph = bound->graphs->of[kind];
  return variant_graphs_refresh(bound->graphs, &request, kind, mirror);
}

static kiln_status provide_graphs(CudaExecutor *executor, int32_t variant) {
  BoundVariant *bound = &executor->variants[variant];
  const BindRequest request = request_for(executor, bound);
  if (!(bound->graphs = variant_graphs_take(&executor->graphs, executor->program, variant))) return error_status();
  Mirror *routes = bound->routes;
  routes[ROUTE_HOST_TO_HOST] = mirror_for(executor->program, request.variant, executor->mirror);
  routes[ROUTE_TO_HOST] = (Mirror){0, routes[ROUTE_HOST_TO_HOST].outputs, executor->mirror.signal};
  for (const Mirror *route = routes; route < routes + ROUTE_COUNT; route++)
    TRY(variant_graphs_provide(bound->graphs, &request, graph_kind_of(*route), *route));
  bound->ports_can_move = ports_can_move(&request);
  return bound->ports_can_move ? variant_graphs_provide(bound->graphs, &request, GRAPH_IN_PLACE, (Mirror){0}) : KILN_OK;
}

static kiln_status bind_bulk(CudaExecutor *executor, int32_t index) {
  TRY(regions_reserve(executor->program, executor->program->executable.variants[index].bytes, &executor->bulk_regions));
  for (int region = 0; region < REGION_CHECKS; region++)
    executor->variants[index].regions.base[region] = executor->bulk_regions.base[region];
  return provide_graphs(executor, index);
}

kiln_status cuda_executor_ready_variant(CudaExecutor *executor, int32_t *variant) {
  BoundVariant *bound = &executor->variants[*variant];
  if (bound->graphs) return KILN_OK;
  const kiln_status status = executor->lacks_room_for_bulk ? KILN_ERROR_MEMORY : bind_bulk(executor, *variant);
  if (status == KILN_OK) return KILN_OK;
  variant_graphs_drop(&executor->graphs, executor->program, *variant);
  bound->graphs = NULL;
  regions_free(&executor->bulk_regions);
  if (!(executor->lacks_room_for_bulk = status == KILN_ERROR_MEMORY)) return status;
  --*variant;
  return KILN_OK;
}

// ---- The pipeline

// The most bytes that one side of a sub-batch stages when its buffers have the ports' own types.
static size_t staged_bytes(const CudaProgram *program, MemoryRegion side, int64_t samples) {
  const PortList *ports = side == REGION_INPUTS ? &program->graph->inputs : &program->graph->outputs;
  int64_t total = 0;
  for (size_t i = 0; i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    total += round_up((int64_t)node_bytes(node) * (node->shape.batched ? samples : 1), DEVICE_ALIGNMENT);
  }
  return (size_t)total;
}

// A run of up to the largest batch is one sub-batch, or several of a smaller variant.
static kiln_status reserve_samples(CudaExecutor *executor, int32_t samples) {
  const CudaProgram *program = executor->program;
  int64_t batches[SLOT_COUNT] = {min64(samples, program->base.max_samples)};
  for (int32_t i = 0; i < program->executable.variant_count; i++)
    if (program->executable.variants[i].batch < samples) batches[1] = program->executable.variants[i].batch;
  if (samples > 1) TRY(cuda_executor_ready_variant(executor, &(int32_t){program->executable.variant_count - 1}));
  for (int i = 0; i < SLOT_COUNT && batches[i]; i++) {
    const size_t up = staged_bytes(program, REGION_INPUTS, batches[i]),
                 down = staged_bytes(program, REGION_OUTPUTS, batches[i]);
    TRY(pipeline_reserve(&executor->pipeline, program, &executor->pipeline.slots[i], up, down, up > down ? up : down));
  }
  return KILN_OK;
}

kiln_status cuda_executor_reserve(Executor *base, int32_t samples) {
  CudaExecutor *executor = (CudaExecutor *)base;
  TRY(device_enter(&executor->program->device));
  const kiln_status status = reserve_samples(executor, samples);
  device_leave(&executor->program->device);
  return status;
}

// ---- Opening, moving and closing

static void find_most_bytes(const Executable *executable, int32_t variant_count, size_t bytes[EXECUTOR_REGIONS]) {
  for (int32_t i = 0; i < variant_count; i++)
    for (int region = 0; region < EXECUTOR_REGIONS; region++)
      bytes[region] = (size_t)max64((int64_t)bytes[region], (int64_t)executable->variants[i].bytes[region]);
}

static int32_t count_usual_variants(const CudaProgram *program) {
  return program->executable.variant_count - is_bulk(program, program->executable.variant_count - 1);
}

// It cannot fail for a program that the executor has had before. One with a bulk variant has fixed sizes, and is never
// left.
static kiln_status move_to(CudaExecutor *executor, const CudaProgram *program) {
  const int32_t count = program->executable.variant_count;
  executor->base.program = &program->base;
  executor->program = program;
  if (count > executor->variant_capacity) {
    BoundVariant *variants = HEAP_NEW(BoundVariant, count);
    if (!variants) return error_status();
    free(executor->variants);
    executor->variants = variants;
    executor->variant_capacity = count;
  }
  size_t bytes[EXECUTOR_REGIONS] = {0}, of_all[EXECUTOR_REGIONS] = {0};
  find_most_bytes(&program->executable, count_usual_variants(program), bytes);
  find_most_bytes(&program->executable, count, of_all);
  bytes[REGION_CHECKS] = of_all[REGION_CHECKS];
  TRY(regions_reserve(program, bytes, &executor->regions));
  TRY(lay_out_staging(executor, of_all, &executor->mirror));
  for (int32_t i = 0; i < count_usual_variants(program); i++) TRY(provide_graphs(executor, i));
  return KILN_OK;
}

static kiln_status prepare(CudaExecutor *executor) {
  const CudaProgram *program = executor->program;
  TRY(move_to(executor, program));
  TRY(device_create_event(&executor->last_event));
  TRY(device_create_stream(&executor->stream));
  return reserve_samples(executor, program->executable.variants[count_usual_variants(program) - 1].batch);
}

kiln_status cuda_executor_rebind(Executor *base, const Program *program) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *last = executor->program, *next = (const CudaProgram *)program;
  if (next == last) return KILN_OK;
  TRY(cuda_executor_collect(base, true));
  TRY(device_enter(&last->device));
  const kiln_status status = move_to(executor, next);
  if (status != KILN_OK) move_to(executor, last);
  const CudaProgram *left = status == KILN_OK ? last : next;
  for (int32_t i = 0; !left->has_lasting_kernels && i < left->executable.variant_count; i++)
    variant_graphs_drop(&executor->graphs, left, i);
  device_leave(&last->device);
  return status;
}

kiln_status cuda_executor_open(const Program *base, Executor **result) {
  const CudaProgram *program = (const CudaProgram *)base;
  if (!program->device.context)
    return fail(KILN_ERROR_DEVICE,
                "this engine was built for the target %s and is on no device; save it, and open the plan to run it",
                program->executable.target.name);
  CudaExecutor *executor = HEAP_NEW(CudaExecutor, 1);
  if (!executor) return error_status();
  executor->base.program = base;
  executor->program = program;
  kiln_status status = device_enter(&program->device);
  if (status == KILN_OK) {
    status = prepare(executor);
    device_leave(&program->device);
  }
  if (status == KILN_OK)
    *result = &executor->base;
  else
    cuda_executor_close(&executor->base);
  return status;
}

void cuda_executor_close(Executor *base) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  const bool entered = device_enter(&program->device) == KILN_OK;
  if (executor->unfinished) cuda_driver.event_synchronize(executor->last_event);
  if (executor->stream) cuda_driver.stream_synchronize(executor->stream);
  variant_graphs_free(&executor->graphs);
  if (executor->last_event) cuda_driver.event_destroy(executor->last_event);
  if (executor->stream) cuda_driver.stream_destroy(executor->stream);
  if (executor->signal) cuda_driver.pinned_release(executor->signal);
  pipeline_free(&executor->pipeline);
  regions_free(&executor->regions);
  regions_free(&executor->bulk_regions);
  if (entered) device_leave(&program->device);
  free(executor->variants);
  free(executor);
}
