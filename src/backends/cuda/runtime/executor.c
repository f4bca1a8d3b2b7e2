// Opens and closes executors: what a run at the sizes that were asked for needs is allocated here.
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

static kiln_status allocate_staging(CudaExecutor *executor, const size_t bytes[EXECUTOR_REGIONS], Mirror *mirror) {
  const size_t flags = DEVICE_ALIGNMENT,
               flag_bytes = bytes[REGION_CHECKS] * (size_t)executor->program->executable.variant_count,
               inputs = flags + (size_t)round_up((int64_t)flag_bytes, DEVICE_ALIGNMENT),
               outputs = inputs + mirror_bytes(executor->program, bytes, REGION_INPUTS),
               end = outputs + mirror_bytes(executor->program, bytes, REGION_OUTPUTS);
  void *memory;
  TRY(driver_check(cuda_driver.pinned_allocate(&memory, end, DRIVER_MEMHOSTALLOC_DEVICEMAP),
                   "allocate pinned host memory"));
  memset(memory, 0, outputs);
  executor->signal = memory;
  executor->staging[REGION_INPUTS] = (char *)memory + inputs;
  executor->staging[REGION_OUTPUTS] = (char *)memory + outputs;
  TRY(driver_check(cuda_driver.pinned_address(&mirror->signal, memory, 0), "map pinned host memory"));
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

static kiln_status bind_routes(CudaExecutor *executor, int32_t index) {
  const CudaProgram *program = executor->program;
  BoundVariant *bound = &executor->variants[index];
  const BindRequest request = {program, &program->executable.variants[index], &bound->regions};
  Route *routes = bound->routes;
  routes[ROUTE_HOST_TO_HOST].mirror = mirror_for(program, request.variant, executor->mirror);
  routes[ROUTE_TO_HOST].mirror = (Mirror){0, routes[ROUTE_HOST_TO_HOST].mirror.outputs, executor->mirror.signal};
  for (Route *route = routes; route < routes + ROUTE_COUNT; route++)
    if (route == routes || route->mirror.inputs || route->mirror.outputs)
      TRY(bind_variant(&request, route->mirror, &route->cuda_graph));
  if (ports_can_move(&request)) {
    bound->ports = HEAP_NEW(DevicePointer, program->graph->inputs.count + program->graph->outputs.count);
    TRY(bound->ports ? bind_variant(&request, (Mirror){0}, &bound->in_place) : error_status());
  }
  return KILN_OK;
}

static void free_routes(BoundVariant *bound) {
  for (int route = 0; route < ROUTE_COUNT; route++) cuda_graph_free(bound->routes[route].cuda_graph);
  cuda_graph_free(bound->in_place);
  free(bound->ports);
  *bound = (BoundVariant){.regions = bound->regions, .flags = bound->flags};
}

static kiln_status bind_bulk(CudaExecutor *executor, int32_t index) {
  TRY(regions_allocate(executor->program, executor->program->executable.variants[index].bytes,
                       &executor->bulk_regions));
  for (int region = 0; region < REGION_CHECKS; region++)
    executor->variants[index].regions.base[region] = executor->bulk_regions.base[region];
  return bind_routes(executor, index);
}

kiln_status cuda_executor_ready_variant(CudaExecutor *executor, int32_t *variant) {
  BoundVariant *bound = &executor->variants[*variant];
  if (bound->routes[ROUTE_ON_DEVICE].cuda_graph) return KILN_OK;
  const kiln_status status = executor->lacks_room_for_bulk ? KILN_ERROR_MEMORY : bind_bulk(executor, *variant);
  if (status == KILN_OK) return KILN_OK;
  free_routes(bound);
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

// ---- Opening and closing

static void find_most_bytes(const Executable *executable, int32_t variant_count, size_t bytes[EXECUTOR_REGIONS]) {
  for (int32_t i = 0; i < variant_count; i++)
    for (int region = 0; region < EXECUTOR_REGIONS; region++)
      bytes[region] = (size_t)max64((int64_t)bytes[region], (int64_t)executable->variants[i].bytes[region]);
}

static kiln_status prepare(CudaExecutor *executor) {
  const CudaProgram *program = executor->program;
  const Executable *executable = &program->executable;
  const int32_t count = executable->variant_count - is_bulk(program, executable->variant_count - 1);
  size_t bytes[EXECUTOR_REGIONS] = {0}, of_all[EXECUTOR_REGIONS] = {0};
  executor->variants = HEAP_NEW(BoundVariant, executable->variant_count);
  if (!executor->variants) return error_status();
  find_most_bytes(executable, count, bytes);
  find_most_bytes(executable, executable->variant_count, of_all);
  bytes[REGION_CHECKS] = of_all[REGION_CHECKS];
  TRY(regions_allocate(program, bytes, &executor->regions));
  TRY(allocate_staging(executor, of_all, &executor->mirror));
  TRY(device_create_event(&executor->last_event));
  TRY(device_create_stream(&executor->stream));
  for (int32_t i = 0; i < count; i++) TRY(bind_routes(executor, i));
  return reserve_samples(executor, executable->variants[count - 1].batch);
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
  for (int32_t i = 0; i < program->executable.variant_count && executor->variants; i++)
    free_routes(&executor->variants[i]);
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
