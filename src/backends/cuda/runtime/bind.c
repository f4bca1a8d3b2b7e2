// Turns a variant's locations into addresses, and its launches into a CUDA graph.
#include "backends/cuda/runtime/bind.h"

#include <string.h>

#include "base/numbers.h"

kiln_status regions_allocate(const CudaProgram *program, const size_t bytes[EXECUTOR_REGIONS], Regions *regions) {
  regions->base[REGION_WEIGHTS] = program->weights;
  for (int region = 0; region < EXECUTOR_REGIONS; region++) TRY(device_allocate(bytes[region], &regions->base[region]));
  return device_fill(regions->base[REGION_INPUTS], 0, bytes[REGION_INPUTS]);
}

void regions_free(Regions *regions) {
  for (int region = 0; region < EXECUTOR_REGIONS; region++) device_free(regions->base[region]);
  *regions = (Regions){0};
}

typedef struct Binder {
  const BindRequest *request;
  Arena arena;
  BoundLaunch *launches;
  bool *awaited;  // whether a later launch waits for this one
  int32_t count;
} Binder;

static kiln_status binder_start(Binder *binder, size_t capacity) {
  binder->launches = ARENA_NEW(&binder->arena, BoundLaunch, capacity);
  binder->awaited = ARENA_NEW(&binder->arena, bool, capacity);
  return binder->launches && binder->awaited ? KILN_OK : error_status();
}

static kiln_status binder_finish(Binder *binder, kiln_status status, bool in_order, CudaGraph **cuda_graph) {
  if (status == KILN_OK) status = cuda_graph_create(binder->launches, (size_t)binder->count, in_order, cuda_graph);
  arena_free(&binder->arena);
  return status;
}

static BoundLaunch bind_launch(const CudaProgram *program, const Launch *launch, const DevicePointer *pointers) {
  return (BoundLaunch){*launch, &program->functions[launch->module], pointers};
}

static kiln_status add_kernel(Binder *binder, size_t index) {
  const BindRequest *request = binder->request;
  const Launch *launch = &request->variant->launches[index];
  DevicePointer *pointers = ARENA_NEW(&binder->arena, DevicePointer, launch->parameter_count);
  if (!pointers) return error_status();
  for (int32_t i = 0; i < launch->parameter_count; i++)
    pointers[i] = regions_address(request->regions, launch->parameters[i].location);
  binder->launches[binder->count++] = bind_launch(request->program, launch, pointers);
  return KILN_OK;
}

// Links the newest launch. With `fetching`, launch 0 is the transfer of the inputs.
static kiln_status link_kernel(Binder *binder, bool fetching) {
  Launch *launch = &binder->launches[binder->count - 1].launch;
  int32_t *after = ARENA_NEW(&binder->arena, int32_t, launch->after_count + 1);
  if (!after) return error_status();
  for (int32_t i = 0; i < launch->after_count; i++) after[i] = launch->after[i] + fetching;
  if (fetching && !launch->after_count) after[launch->after_count++] = 0;
  for (int32_t i = 0; i < launch->after_count; i++) binder->awaited[after[i]] = true;
  launch->after = after;
  return KILN_OK;
}

// It waits for all that came before it.
static kiln_status add_transfer(Binder *binder, DevicePointer from, size_t bytes, DevicePointer to,
                                DevicePointer signal, bool widens) {
  enum { FETCHING_THREADS = 128 };  // small blocks spread the slow reads over many multiprocessors
  const CudaProgram *program = binder->request->program;
  const DevicePointer arguments[TRANSFER_PARAMETERS] = {from, to, to + bytes, signal, widens};
  const DevicePointer *pointers = arena_copy(&binder->arena, arguments, sizeof arguments);
  Launch launch = program->executable.transfer;
  launch.after = ARENA_NEW(&binder->arena, int32_t, binder->count);
  if (!pointers || !launch.after) return error_status();
  const int64_t pieces = max64(1, (int64_t)bytes / 16);
  launch.threads = signal ? (int32_t)min64(launch.threads, round_up(pieces, 32)) : FETCHING_THREADS;
  launch.blocks = signal ? 1 : (int32_t)divide_up(pieces, FETCHING_THREADS);
  launch.early = true;
  for (int32_t i = 0; i < binder->count; i++)
    if (!binder->awaited[i]) launch.after[launch.after_count++] = i;
  binder->launches[binder->count++] = bind_launch(program, &launch, pointers);
  return KILN_OK;
}

static kiln_status add_variant(Binder *binder, Mirror mirror) {
  const Variant *variant = binder->request->variant;
  const DevicePointer *base = binder->request->regions->base;
  TRY(binder_start(binder, (size_t)variant->launch_count + 2));
  if (mirror.inputs)
    TRY(add_transfer(binder, mirror.inputs, variant->bytes[REGION_INPUTS], base[REGION_INPUTS], 0, mirror.fp16));
  for (size_t i = 0; i < (size_t)variant->launch_count; i++) {
    TRY(add_kernel(binder, i));
    TRY(link_kernel(binder, mirror.inputs));
  }
  if (!mirror.outputs) return KILN_OK;
  return add_transfer(binder, base[REGION_OUTPUTS], variant->bytes[REGION_OUTPUTS], mirror.outputs, mirror.signal,
                      false);
}

kiln_status bind_variant(const BindRequest *request, Mirror mirror, CudaGraph **cuda_graph) {
  Binder binder = {request};
  return binder_finish(&binder, add_variant(&binder, mirror), request->variant->in_order, cuda_graph);
}

kiln_status bind_kernels(const BindRequest *request, size_t first, size_t count, CudaGraph **cuda_graph) {
  Binder binder = {request};
  kiln_status status = binder_start(&binder, count);
  for (size_t i = first; i < first + count && status == KILN_OK; i++) status = add_kernel(&binder, i);
  return binder_finish(&binder, status, true, cuda_graph);
}

static bool lie_apart(const PortList *ports, const Location *locations, MemoryRegion region) {
  for (size_t i = 0; i < ports->count; i++)
    if (locations[i].region != region || !node_bytes(ports->items[i].node) ||
        (i && locations[i].offset <= locations[i - 1].offset))
      return false;
  return true;
}

bool ports_can_move(const BindRequest *request) {
  const Variant *variant = request->variant;
  const Graph *graph = request->program->graph;
  return lie_apart(&graph->inputs, variant->inputs, REGION_INPUTS) &&
         lie_apart(&graph->outputs, variant->outputs, REGION_OUTPUTS);
}

static DevicePointer moved_address(const BindRequest *request, const DevicePointer *ports, Location location) {
  const Variant *variant = request->variant;
  const Graph *graph = request->program->graph;
  const bool is_input = location.region == REGION_INPUTS;
  const Location *starts = is_input ? variant->inputs : variant->outputs;
  size_t port = (is_input ? graph->inputs.count : graph->outputs.count) - 1;
  while (starts[port].offset > location.offset) port--;
  return ports[(is_input ? 0 : graph->inputs.count) + port] + location.offset - starts[port].offset;
}

kiln_status move_ports(const BindRequest *request, const DevicePointer *ports, CudaGraph *cuda_graph) {
  const Variant *variant = request->variant;
  for (size_t index = 0; index < (size_t)variant->launch_count; index++) {
    const Launch *launch = &variant->launches[index];
    DevicePointer pointers[MAX_ARGUMENTS];
    bool any = false;
    for (int32_t i = 0; i < launch->parameter_count; i++) {
      const Location location = launch->parameters[i].location;
      const bool is_port = location.region == REGION_INPUTS || location.region == REGION_OUTPUTS;
      pointers[i] = is_port ? moved_address(request, ports, location) : regions_address(request->regions, location);
      any |= is_port;
    }
    const BoundLaunch bound = bind_launch(request->program, launch, pointers);
    if (any) TRY(cuda_graph_update(cuda_graph, index, &bound));
  }
  return KILN_OK;
}
