// Turns a schedule's locations into addresses, and its kernels into launches.
#include "backends/cuda/runtime/bind.h"

#include <string.h>

#include "base/numbers.h"

kiln_status regions_allocate(const size_t bytes[EXECUTOR_REGIONS], Regions *regions) {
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
  Launch *launches;
  bool *awaited;  // whether a later launch waits for this one
  int32_t count;
} Binder;

static kiln_status binder_start(Binder *binder, size_t capacity) {
  binder->launches = ARENA_NEW(&binder->arena, Launch, capacity);
  binder->awaited = ARENA_NEW(&binder->arena, bool, capacity);
  return binder->launches && binder->awaited ? KILN_OK : error_status();
}

static kiln_status binder_finish(Binder *binder, kiln_status status, bool in_order, Replay **replay) {
  if (status == KILN_OK)
    status =
        replay_create(&binder->request->program->device, binder->launches, (size_t)binder->count, in_order, replay);
  arena_free(&binder->arena);
  return status;
}

static Launch launch_of(const Variant *variant, size_t index, const DevicePointer *pointers) {
  const bool eager = !variant->patient_period || (index + 1) % (size_t)variant->patient_period;
  return (Launch){&variant->kernels.items[index], variant->functions[index], pointers, .eager = eager,
                  .backwards = index % 2};
}

static kiln_status add_kernel(Binder *binder, size_t index) {
  const Variant *variant = binder->request->variant;
  const ScheduledKernel *scheduled = &variant->schedule.kernels[index];
  DevicePointer *pointers = ARENA_NEW(&binder->arena, DevicePointer, scheduled->access_count);
  if (!pointers) return error_status();
  for (size_t i = 0; i < scheduled->access_count; i++)
    pointers[i] = regions_address(binder->request->regions, scheduled->accesses[i].location);
  binder->launches[binder->count++] = launch_of(variant, index, pointers);
  return KILN_OK;
}

// Links the newest launch, which is that of this kernel. With `fetching`, launch 0 is the transfer of the inputs.
static kiln_status link_kernel(Binder *binder, const ScheduledKernel *scheduled, bool fetching) {
  Launch *launch = &binder->launches[binder->count - 1];
  int32_t *after = ARENA_NEW(&binder->arena, int32_t, scheduled->after_count + 1);
  if (!after) return error_status();
  for (int32_t i = 0; i < scheduled->after_count; i++) after[launch->after_count++] = scheduled->after[i] + fetching;
  if (fetching && !scheduled->after_count) after[launch->after_count++] = 0;
  for (int32_t i = 0; i < launch->after_count; i++) binder->awaited[after[i]] = true;
  launch->after = after;
  return KILN_OK;
}

// It waits for all that came before it.
static kiln_status add_transfer(Binder *binder, DevicePointer from, size_t bytes, DevicePointer to,
                                DevicePointer signal, bool widens) {
  enum { FETCHING_THREADS = 128 };  // small blocks spread the slow reads over many multiprocessors
  const CudaProgram *program = binder->request->program;
  const DevicePointer arguments[] = {from, to, to + bytes, signal, widens};
  const DevicePointer *pointers = arena_copy(&binder->arena, arguments, sizeof arguments);
  Kernel *kernel = arena_copy(&binder->arena, &program->transfer, sizeof(Kernel));
  int32_t *after = ARENA_NEW(&binder->arena, int32_t, binder->count);
  if (!pointers || !kernel || !after) return error_status();
  const int64_t pieces = max64(1, (int64_t)bytes / 16);
  kernel->threads = signal ? (int32_t)min64(TRANSFER_THREADS, round_up(pieces, 32)) : FETCHING_THREADS;
  kernel->blocks = signal ? 1 : (int32_t)divide_up(pieces, FETCHING_THREADS);
  Launch launch = {kernel, program->transfer_function, pointers, after, .eager = true};
  for (int32_t i = 0; i < binder->count; i++)
    if (!binder->awaited[i]) after[launch.after_count++] = i;
  binder->launches[binder->count++] = launch;
  return KILN_OK;
}

static kiln_status add_schedule(Binder *binder, Mirror mirror) {
  const Schedule *schedule = &binder->request->variant->schedule;
  const DevicePointer *base = binder->request->regions->base;
  TRY(binder_start(binder, schedule->count + 2));
  if (mirror.inputs)
    TRY(add_transfer(binder, mirror.inputs, schedule->bytes[REGION_INPUTS], base[REGION_INPUTS], 0, mirror.halves));
  for (size_t i = 0; i < schedule->count; i++) {
    TRY(add_kernel(binder, i));
    TRY(link_kernel(binder, &schedule->kernels[i], mirror.inputs));
  }
  if (!mirror.outputs) return KILN_OK;
  return add_transfer(binder, base[REGION_OUTPUTS], schedule->bytes[REGION_OUTPUTS], mirror.outputs, mirror.signal,
                      false);
}

kiln_status bind_variant(const BindRequest *request, Mirror mirror, Replay **replay) {
  Binder binder = {request};
  return binder_finish(&binder, add_schedule(&binder, mirror), request->variant->schedule.in_order, replay);
}

kiln_status bind_kernels(const BindRequest *request, size_t first, size_t count, Replay **replay) {
  Binder binder = {request};
  kiln_status status = binder_start(&binder, count);
  for (size_t i = first; i < first + count && status == KILN_OK; i++) status = add_kernel(&binder, i);
  return binder_finish(&binder, status, true, replay);
}

static bool lie_apart(const PortList *ports, const Location *locations, Region region) {
  for (size_t i = 0; i < ports->count; i++)
    if (locations[i].region != region || !node_bytes(ports->items[i].node) ||
        (i && locations[i].offset <= locations[i - 1].offset))
      return false;
  return true;
}

bool ports_can_move(const Variant *variant) {
  const Graph *graph = variant->network.graph;
  return lie_apart(&graph->inputs, variant->schedule.inputs, REGION_INPUTS) &&
         lie_apart(&graph->outputs, variant->schedule.outputs, REGION_OUTPUTS);
}

static DevicePointer moved_address(const Variant *variant, const DevicePointer *ports, Location location) {
  const Graph *graph = variant->network.graph;
  const bool is_input = location.region == REGION_INPUTS;
  const Location *starts = is_input ? variant->schedule.inputs : variant->schedule.outputs;
  size_t port = (is_input ? graph->inputs.count : graph->outputs.count) - 1;
  while (starts[port].offset > location.offset) port--;
  return ports[(is_input ? 0 : graph->inputs.count) + port] + location.offset - starts[port].offset;
}

kiln_status move_ports(const BindRequest *request, const DevicePointer *ports, Replay *replay) {
  const Variant *variant = request->variant;
  for (size_t index = 0; index < variant->schedule.count; index++) {
    const ScheduledKernel *scheduled = &variant->schedule.kernels[index];
    DevicePointer pointers[MAX_ARGUMENTS];
    bool any = false;
    for (size_t i = 0; i < scheduled->access_count; i++) {
      const Location location = scheduled->accesses[i].location;
      const bool is_port = location.region == REGION_INPUTS || location.region == REGION_OUTPUTS;
      pointers[i] = is_port ? moved_address(variant, ports, location) : regions_address(request->regions, location);
      any |= is_port;
    }
    const Launch launch = launch_of(variant, index, pointers);
    if (any) TRY(replay_update(replay, index, &launch));
  }
  return KILN_OK;
}
