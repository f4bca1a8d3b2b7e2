// Turns a variant's locations into addresses, and its launches into a CUDA graph.
#include "backends/cuda/runtime/bind.h"

#include <string.h>

#include "base/numbers.h"

kiln_status regions_reserve(const CudaProgram *program, const size_t bytes[EXECUTOR_REGIONS], Regions *regions) {
  regions->base[REGION_WEIGHTS] = program->weights;
  for (int region = 0; region < EXECUTOR_REGIONS; region++) {
    if (regions->base[region] && bytes[region] <= regions->capacity[region]) continue;
    DevicePointer larger = 0;
    TRY(device_allocate(bytes[region], &larger));
    device_free(regions->base[region]);
    regions->base[region] = larger;
    regions->capacity[region] = bytes[region];
    if (region == REGION_INPUTS) TRY(device_fill(larger, 0, bytes[region]));
  }
  return KILN_OK;
}

void regions_free(Regions *regions) {
  for (int region = 0; region < EXECUTOR_REGIONS; region++) device_free(regions->base[region]);
  *regions = (Regions){0};
}

// ---- Launches, by their place in the graph: the transfer of the inputs, the kernels, and that of the outputs

static BoundLaunch bind_launch(const CudaProgram *program, const Launch *launch, const DevicePointer *pointers) {
  return (BoundLaunch){*launch, &program->functions[launch->module], pointers};
}

static BoundLaunch bind_transfer(const CudaProgram *program, const DevicePointer arguments[TRANSFER_PARAMETERS],
                                 DevicePointer *pointers) {
  enum { TO = 1, END, SIGNAL };
  enum { FETCHING_THREADS = 128 };  // small blocks spread the slow reads over many multiprocessors
  Launch launch = program->executable.transfer;
  const int64_t pieces = max64(1, (int64_t)(arguments[END] - arguments[TO]) / 16);
  launch.threads = arguments[SIGNAL] ? (int32_t)min64(launch.threads, round_up(pieces, 32)) : FETCHING_THREADS;
  launch.blocks = arguments[SIGNAL] ? 1 : (int32_t)divide_up(pieces, FETCHING_THREADS);
  launch.early = true;
  return bind_launch(program, &launch, memcpy(pointers, arguments, TRANSFER_PARAMETERS * sizeof *pointers));
}

static int32_t count_launches(const BindRequest *request, Mirror mirror) {
  return !!mirror.inputs + request->variant->launch_count + !!mirror.outputs;
}

static BoundLaunch bind_launch_at(const BindRequest *request, Mirror mirror, int32_t place,
                                  DevicePointer pointers[MAX_ARGUMENTS]) {
  const Variant *variant = request->variant;
  const DevicePointer *base = request->regions->base;
  const int32_t index = place - !!mirror.inputs;
  if (index < 0)
    return bind_transfer(
        request->program,
        (DevicePointer[TRANSFER_PARAMETERS]){mirror.inputs, base[REGION_INPUTS],
                                             base[REGION_INPUTS] + variant->bytes[REGION_INPUTS], 0, mirror.fp16},
        pointers);
  if (index == variant->launch_count)
    return bind_transfer(
        request->program,
        (DevicePointer[TRANSFER_PARAMETERS]){base[REGION_OUTPUTS], mirror.outputs,
                                             mirror.outputs + variant->bytes[REGION_OUTPUTS], mirror.signal},
        pointers);
  const Launch *launch = &variant->launches[index];
  for (int32_t i = 0; i < launch->parameter_count; i++)
    pointers[i] = regions_address(request->regions, launch->parameters[i].location);
  return bind_launch(request->program, launch, pointers);
}

// ---- Graphs

typedef struct Binder {
  const BindRequest *request;
  Mirror mirror;
  Arena arena;
  BoundLaunch *launches;
  size_t count;
} Binder;

static kiln_status add_launches(Binder *binder, int32_t first, int32_t count) {
  if (!(binder->launches = ARENA_NEW(&binder->arena, BoundLaunch, count))) return error_status();
  for (int32_t place = first; place < first + count; place++) {
    DevicePointer pointers[MAX_ARGUMENTS];
    BoundLaunch *bound = &binder->launches[binder->count++];
    *bound = bind_launch_at(binder->request, binder->mirror, place, pointers);
    bound->pointers = arena_copy(&binder->arena, pointers, (size_t)bound->launch.parameter_count * sizeof *pointers);
    if (!bound->pointers) return error_status();
  }
  return KILN_OK;
}

// The first kernels wait for the transfer of the inputs, and that of the outputs waits for all that nothing else does.
static kiln_status link_launches(Binder *binder) {
  const int32_t fetches = !!binder->mirror.inputs, end = fetches + binder->request->variant->launch_count;
  bool *awaited = ARENA_NEW(&binder->arena, bool, binder->count);
  if (!awaited) return error_status();
  for (int32_t place = fetches; place < (int32_t)binder->count; place++) {
    Launch *launch = &binder->launches[place].launch;
    int32_t *after = ARENA_NEW(&binder->arena, int32_t, place == end ? end : launch->after_count + 1), count = 0;
    if (!after) return error_status();
    for (; place < end && count < launch->after_count; count++) after[count] = launch->after[count] + fetches;
    if (place < end && fetches && !count) after[count++] = 0;
    for (int32_t earlier = 0; place == end && earlier < end; earlier++)
      if (!awaited[earlier]) after[count++] = earlier;
    for (int32_t i = 0; i < count; i++) awaited[after[i]] = true;
    launch->after = after;
    launch->after_count = count;
  }
  return KILN_OK;
}

static kiln_status add_variant(Binder *binder) {
  TRY(add_launches(binder, 0, count_launches(binder->request, binder->mirror)));
  return link_launches(binder);
}

kiln_status bind_variant(const BindRequest *request, Mirror mirror, CudaGraph **cuda_graph) {
  Binder binder = {request, mirror};
  kiln_status status = add_variant(&binder);
  if (status == KILN_OK)
    status = cuda_graph_create(binder.launches, binder.count, request->variant->in_order, cuda_graph);
  arena_free(&binder.arena);
  return status;
}

kiln_status rebind_variant(const BindRequest *request, Mirror mirror, CudaGraph *cuda_graph) {
  for (int32_t place = 0; place < count_launches(request, mirror); place++) {
    DevicePointer pointers[MAX_ARGUMENTS];
    const BoundLaunch bound = bind_launch_at(request, mirror, place, pointers);
    TRY(cuda_graph_update(cuda_graph, (size_t)place, &bound));
  }
  return KILN_OK;
}

kiln_status capture_variant(const BindRequest *request, void *stream) {
  Binder binder = {request};
  kiln_status status = add_variant(&binder);
  if (status == KILN_OK) status = cuda_graph_capture(binder.launches, binder.count, request->variant->in_order, stream);
  arena_free(&binder.arena);
  return status;
}

kiln_status bind_kernels(const BindRequest *request, size_t first, size_t count, CudaGraph **cuda_graph) {
  Binder binder = {request};
  kiln_status status = add_launches(&binder, (int32_t)first, (int32_t)count);
  if (status == KILN_OK) status = cuda_graph_create(binder.launches, binder.count, true, cuda_graph);
  arena_free(&binder.arena);
  return status;
}

// ---- The caller's own buffers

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
