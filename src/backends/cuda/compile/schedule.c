// Gives ports their own memory, and packs the other tensors by lifetime.
#include "backends/cuda/compile/schedule.h"

#include <stdlib.h>
#include "lower/buffers.h"

#include "base/numbers.h"
#include "base/types.h"

enum {
  MAX_BRANCHING_KERNELS = 4096,  // finding dependencies takes time in the square of their number
  LONGEST_STRETCH = 16,          // kernels
  SMALL_SCRATCH_BYTES = 8 << 20  // below this, the memory stays in a large GPU's L2 either way
};

// The buffer of a port.
typedef struct PortBuffer {
  bool placed;
  Location location;
} PortBuffer;

typedef struct Scheduler {
  const ScheduleRequest *request;
  Schedule *schedule;
  PortBuffer *buffers;  // by the index of the owner
  BufferUses uses;      // of the arguments in REGION_SCRATCH, in order
} Scheduler;

static PortBuffer *buffer_of(const Scheduler *scheduler, const Node *node) {
  return &scheduler->buffers[placement_of(scheduler->request->network, node)->owner->index];
}

// Of a constant, or of a tensor in the buffer of a port.
static Location location_of(const Scheduler *scheduler, const Node *node) {
  if (node->op == OP_CONSTANT)
    return (Location){REGION_WEIGHTS, weight_table_offset(scheduler->request->weights, node)};
  Location location = buffer_of(scheduler, node)->location;
  location.offset += placement_offset_bytes(*placement_of(scheduler->request->network, node), NULL);
  return location;
}

static Location *place_ports(Scheduler *scheduler, const PortList *ports, MemoryRegion region) {
  Location *locations = ARENA_NEW(&scheduler->schedule->arena, Location, ports->count);
  int64_t end = 0;
  for (size_t i = 0; i < ports->count && locations; i++) {
    const Node *node = ports->items[i].node, *owner = placement_of(scheduler->request->network, node)->owner;
    PortBuffer *buffer = buffer_of(scheduler, node);
    if (!buffer->placed && node->op != OP_CONSTANT) {
      *buffer = (PortBuffer){true, {region, (uint64_t)round_up(end, DEVICE_ALIGNMENT)}};
      end = (int64_t)(buffer->location.offset + node_bytes(owner));
    }
    locations[i] = location_of(scheduler, node);
  }
  scheduler->schedule->bytes[region] = (size_t)round_up(end, 16);
  return locations;
}

static bool is_in_scratch(const Scheduler *scheduler, const KernelArgument *argument) {
  const Node *node = argument->node;
  return node ? node->op != OP_CONSTANT && !buffer_of(scheduler, node)->placed : argument->kind == ARGUMENT_SCRATCH;
}

static kiln_status list_uses(Scheduler *scheduler) {
  const KernelList *kernels = scheduler->request->kernels;
  for (int32_t step = 0; step < (int32_t)kernels->count; step++) {
    for (size_t i = 0; i < kernels->items[step].arguments.count; i++) {
      const KernelArgument *argument = &kernels->items[step].arguments.items[i];
      const BufferUse use = {step, argument->node, argument->kind == ARGUMENT_WRITE,
                             .scratch_bytes = (size_t)argument->size};
      if (is_in_scratch(scheduler, argument)) TRY(LIST_PUSH(&scheduler->uses, use));
    }
  }
  return KILN_OK;
}

// Memory that is reused at once would make a kernel wait for the last reader of an unrelated tensor. Keeping every
// buffer for a few more steps removes most such waits.
static kiln_status pack(Scheduler *scheduler, int32_t stretch, size_t *bytes) {
  const BufferPolicy policy = {DEVICE_ALIGNMENT, .linger = stretch};
  return buffers_assign(&scheduler->request->network->aliases, &policy, &scheduler->uses, bytes);
}

static kiln_status pack_scratch(Scheduler *scheduler, bool branching) {
  const uint64_t workspace = scheduler->request->workspace;
  size_t *bytes = &scheduler->schedule->bytes[REGION_SCRATCH];
  TRY(pack(scheduler, 0, bytes));
  if (workspace && *bytes > workspace)
    return fail(
        KILN_ERROR_LIMIT,
        "it needs %zu bytes of scratch memory, and the workspace is %llu; raise --workspace, or use a smaller --batch",
        *bytes, (unsigned long long)workspace);
  if (!branching) return KILN_OK;
  uint64_t budget = (uint64_t)max64((int64_t)(*bytes + *bytes / 4), SMALL_SCRATCH_BYTES);
  if (workspace && workspace < budget) budget = workspace;
  for (int32_t stretch = LONGEST_STRETCH;; stretch /= 2) {
    TRY(pack(scheduler, stretch, bytes));
    if (*bytes <= budget || !stretch) return KILN_OK;
  }
}

static Access node_access(const Scheduler *scheduler, const Node *node, bool writes) {
  const uint64_t size = type_size(node->type), width = (uint64_t)shape_last(&node->shape) * size;
  const uint64_t pitch = (uint64_t)placement_of(scheduler->request->network, node)->pitch * size;
  const uint64_t rows = width ? node_bytes(node) / width : 0;
  return (Access){location_of(scheduler, node), rows ? (rows - 1) * pitch + width : 0, width, pitch, writes};
}

static Access add_check(Schedule *schedule, NodeCheck check) {
  const size_t flag = schedule->check_count++;
  schedule->checks[flag] = check;
  schedule->bytes[REGION_CHECKS] = (size_t)round_up((int64_t)schedule->check_count, 16);
  return (Access){{REGION_CHECKS, flag}, 1, 1, 1, true};
}

static kiln_status list_accesses(const Scheduler *scheduler) {
  const KernelList *kernels = scheduler->request->kernels;
  Schedule *schedule = scheduler->schedule;
  const BufferUse *use = scheduler->uses.items;
  for (size_t step = 0; step < kernels->count; step++) {
    const size_t count = kernels->items[step].arguments.count;
    Access *accesses = ARENA_NEW(&schedule->arena, Access, count);
    if (!accesses) return error_status();
    schedule->kernels[step] = (ScheduledKernel){accesses, count};
    for (size_t i = 0; i < count; i++) {
      const KernelArgument *argument = &kernels->items[step].arguments.items[i];
      const uint64_t bytes = argument->kind == ARGUMENT_SCRATCH ? (uint64_t)argument->size : argument->bytes;
      if (argument->kind == ARGUMENT_SCRATCH)
        accesses[i] = (Access){.bytes = bytes, bytes, bytes, true};
      else if (argument->kind == ARGUMENT_CHECK)
        accesses[i] = add_check(schedule, argument->check);
      else if (argument->kind == ARGUMENT_DATA)
        accesses[i] =
            (Access){{REGION_WEIGHTS, weight_table_offset(scheduler->request->weights, argument)}, bytes, bytes, bytes};
      else
        accesses[i] = node_access(scheduler, argument->node, argument->kind == ARGUMENT_WRITE);
      if (is_in_scratch(scheduler, argument)) accesses[i].location = (Location){REGION_SCRATCH, use++->offset};
    }
  }
  return KILN_OK;
}

static kiln_status make_schedule(Scheduler *scheduler) {
  const Graph *graph = scheduler->request->network->graph;
  const KernelList *kernels = scheduler->request->kernels;
  Schedule *schedule = scheduler->schedule;
  scheduler->buffers = HEAP_NEW(PortBuffer, graph->nodes.count);
  schedule->kernels = ARENA_NEW(&schedule->arena, ScheduledKernel, kernels->count);
  if (!scheduler->buffers || !schedule->kernels) return error_status();
  size_t arguments = 0;
  for (size_t i = 0; i < kernels->count; i++) arguments += kernels->items[i].arguments.count;
  schedule->checks = ARENA_NEW(&schedule->arena, NodeCheck, arguments);
  schedule->inputs = place_ports(scheduler, &graph->inputs, REGION_INPUTS);
  schedule->outputs = place_ports(scheduler, &graph->outputs, REGION_OUTPUTS);
  if (!schedule->checks || !schedule->inputs || !schedule->outputs) return error_status();

  const bool branching = scheduler->request->branching && kernels->count <= MAX_BRANCHING_KERNELS;
  TRY(list_uses(scheduler));
  TRY(pack_scratch(scheduler, branching));
  TRY(list_accesses(scheduler));
  return branching ? schedule_find_dependencies(schedule) : KILN_OK;
}

kiln_status schedule_create(const ScheduleRequest *request, Schedule *schedule) {
  *schedule = (Schedule){.count = request->kernels->count, .in_order = true};
  Scheduler scheduler = {request, schedule};
  const kiln_status status = make_schedule(&scheduler);
  free(scheduler.buffers);
  free(scheduler.uses.items);
  return status;
}

void schedule_free(Schedule *schedule) {
  arena_free(&schedule->arena);
  *schedule = (Schedule){0};
}
