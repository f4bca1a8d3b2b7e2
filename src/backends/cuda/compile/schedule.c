// Gives ports their own memory, and packs the other tensors by lifetime.
#include "backends/cuda/compile/schedule.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/types.h"
#include "lower/buffers.h"

enum {
  MAX_BRANCHING_KERNELS = 4096,   // finding dependencies takes time in the square of their number
  LONGEST_STRETCH = 16,           // kernels
  SMALL_SCRATCH_BYTES = 8 << 20,  // below this, the memory stays in a large GPU's L2 either way
  TABLE_ALIGNMENT = 128           // so that no cache line holds the sizes of two binders
};

#define ANY_EXTENT (UINT64_C(1) << 48)  // of an access whose size is free

// What is known of a node that owns a buffer.
typedef struct OwnedBuffer {
  bool is_placed;  // as a port or a table, and so not in REGION_SCRATCH
  Location location;
  int32_t number;  // one more than its index among the schedule's buffers, once it is there
} OwnedBuffer;

typedef struct Scheduler {
  const ScheduleRequest *request;
  Schedule *schedule;
  OwnedBuffer *owned;  // by node index
  BufferUses uses;     // of the arguments in REGION_SCRATCH, in order
  // These are for free sizes.
  double *values;          // of the expressions at the typical sizes, with room for every count
  const Kernel **binders;  // the kernel of each OP_BIND_COUNT, by node index,
  Access *tables;          // and its table of sizes
} Scheduler;

static const Network *network_of(const Scheduler *scheduler) { return scheduler->request->network; }
static OwnedBuffer *buffer_of(const Scheduler *scheduler, const Node *node) {
  return &scheduler->owned[placement_of(network_of(scheduler), node)->owner->index];
}

// With free sizes a buffer is never empty, since it needs a place of its own at other sizes.
static uint64_t owner_bytes(const Scheduler *scheduler, const Node *owner) {
  const size_t bytes = placement_span_bytes(*placement_of(network_of(scheduler), owner), owner, scheduler->values);
  return bytes ? bytes : scheduler->values != NULL;
}

static uint64_t scratch_bytes(const Scheduler *scheduler, const KernelArgument *argument) {
  return argument->kind != ARGUMENT_SCRATCH
             ? 0
             : (uint64_t)fmax(size_real_value(scheduler->values, argument->size), scheduler->values != NULL);
}

// Gives `*number`, which stays 0 if all sizes are fixed.
static kiln_status add_buffer(const Scheduler *scheduler, Location start, uint64_t bytes, Buffer buffer,
                              int32_t *number) {
  if (!scheduler->values || *number) return KILN_OK;
  if (buffer.bytes == SIZE_UNKNOWN) return fail(KILN_ERROR_UNSUPPORTED, "the size of a tensor is too intricate");
  buffer.region = start.region;
  TRY(LIST_PUSH(&scheduler->schedule->buffers, (PlacedBuffer){buffer, start.offset, start.offset + bytes}));
  *number = (int32_t)scheduler->schedule->buffers.count;
  return KILN_OK;
}

// The node's buffer must have its location. An access whose place is free may be anywhere in the buffer.
static kiln_status node_access(const Scheduler *scheduler, const Node *node, bool writes, Access *access) {
  const Network *network = network_of(scheduler);
  const Placement placement = *placement_of(network, node);
  const Size size = (Size)type_size(node->type), offset = size_multiply(sizes_of(network), placement.offset, size);
  OwnedBuffer *owned = buffer_of(scheduler, node);
  *access = (Access){owned->location, ANY_EXTENT, 1, 1, writes, .offset = offset};
  if (node_is_constant(node)) {
    access->location = (Location){REGION_WEIGHTS, weight_table_offset(scheduler->request->weights, node)};
    return KILN_OK;
  }
  const Node *owner = placement.owner;
  const Buffer buffer = {.bytes = placement_span_size(sizes_of(network), *placement_of(network, owner), owner),
                         .node = owner->index};
  TRY(add_buffer(scheduler, owned->location, owner_bytes(scheduler, owner), buffer, &owned->number));
  access->buffer = owned->number;
  if (size_is_free(offset)) return KILN_OK;
  access->location.offset += (uint64_t)offset;
  if (size_is_free(placement.pitch)) return KILN_OK;
  access->width = (uint64_t)(shape_last(&node->shape) * size);
  access->pitch = (uint64_t)(placement.pitch * size);
  if (shape_has_free_size(&node->shape)) return KILN_OK;
  const uint64_t rows = access->width ? node_bytes(node) / access->width : 0;
  access->bytes = rows ? (rows - 1) * access->pitch + access->width : 0;
  return KILN_OK;
}

static kiln_status place_ports(Scheduler *scheduler, const PortList *ports, MemoryRegion region, Access **accesses) {
  if (!(*accesses = ARENA_NEW(&scheduler->schedule->arena, Access, ports->count))) return error_status();
  int64_t end = 0;
  for (size_t i = 0; i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    OwnedBuffer *buffer = buffer_of(scheduler, node);
    if (!buffer->is_placed) {
      *buffer = (OwnedBuffer){true, {region, (uint64_t)round_up(end, DEVICE_ALIGNMENT)}};
      end =
          (int64_t)(buffer->location.offset + owner_bytes(scheduler, placement_of(network_of(scheduler), node)->owner));
    }
    TRY(node_access(scheduler, node, false, &(*accesses)[i]));
  }
  scheduler->schedule->bytes[region] = (size_t)round_up(end, 16);
  return KILN_OK;
}

static bool is_in_scratch(const Scheduler *scheduler, const KernelArgument *argument) {
  const Node *node = argument->node;
  return node ? !buffer_of(scheduler, node)->is_placed : argument->kind == ARGUMENT_SCRATCH;
}

static kiln_status list_uses(Scheduler *scheduler) {
  const KernelList *kernels = scheduler->request->kernels;
  for (int32_t step = 0; step < (int32_t)kernels->count; step++) {
    for (size_t i = 0; i < kernels->items[step].arguments.count; i++) {
      const KernelArgument *argument = &kernels->items[step].arguments.items[i];
      const BufferUse use = {step, argument->node, argument->kind == ARGUMENT_WRITE,
                             .resumes = kernels->items[step].is_second_pass,
                             .scratch_bytes = scratch_bytes(scheduler, argument)};
      if (is_in_scratch(scheduler, argument)) TRY(LIST_PUSH(&scheduler->uses, use));
    }
  }
  return KILN_OK;
}

// Memory that is reused at once would make a kernel wait for the last reader of an unrelated tensor. Keeping every
// buffer for a few more steps removes most such waits.
static kiln_status pack(Scheduler *scheduler, int32_t stretch, size_t *bytes) {
  const BufferPolicy policy = {DEVICE_ALIGNMENT, .linger = stretch, .size_values = scheduler->values};
  return buffers_assign(&scheduler->request->network->aliases, &policy, &scheduler->uses, bytes);
}

static kiln_status pack_scratch(Scheduler *scheduler, bool branching) {
  const uint64_t workspace = scheduler->request->workspace;
  size_t *bytes = &scheduler->schedule->bytes[REGION_SCRATCH];
  TRY(pack(scheduler, 0, bytes));
  if (!scheduler->values) TRY(workspace_check(*bytes, workspace));
  if (!branching || (scheduler->values && workspace)) return KILN_OK;
  uint64_t budget = (uint64_t)max64((int64_t)(*bytes + *bytes / 4), SMALL_SCRATCH_BYTES);
  if (workspace && workspace < budget) budget = workspace;
  for (int32_t stretch = LONGEST_STRETCH;; stretch /= 2) {
    TRY(pack(scheduler, stretch, bytes));
    if (*bytes <= budget || !stretch) return KILN_OK;
  }
}

static Access flat_access(MemoryRegion region, uint64_t offset, uint64_t bytes, bool writes) {
  return (Access){{region, offset}, bytes, bytes, bytes, writes};
}

// ---- Counts

// The tables live for the whole run, so they lie above all the other scratch memory.
static kiln_status place_size_tables(const Scheduler *scheduler) {
  const KernelList *kernels = scheduler->request->kernels;
  uint64_t top = (uint64_t)round_up((int64_t)scheduler->schedule->bytes[REGION_SCRATCH], DEVICE_ALIGNMENT);
  for (const Kernel *kernel = kernels->items; kernel < kernels->items + kernels->count; kernel++) {
    if (!kernel->binds) continue;
    const int64_t bytes = round_up(max64((int64_t)(kernel->slots.count * sizeof(uint64_t)), 1), TABLE_ALIGNMENT);
    Access *table = &scheduler->tables[kernel->binds->index];
    *table = flat_access(REGION_SCRATCH, top, (uint64_t)bytes, true);
    scheduler->binders[kernel->binds->index] = kernel;
    TRY(add_buffer(scheduler, table->location, table->bytes, (Buffer){.bytes = bytes}, &table->buffer));
    top += table->bytes;
  }
  return KILN_OK;
}

static Access slot_access(const Scheduler *scheduler, const KernelArgument *argument) {
  if (!argument->binder) return (Access){0};
  Access access = scheduler->tables[argument->binder->index];
  access.writes = false;
  access.offset = (Size)(kernel_find_slot(scheduler->binders[argument->binder->index], argument) * sizeof(uint64_t));
  return access;
}

// ---- Accesses

// REGION_CHECKS is laid out before the flags and the counts are numbered.
static kiln_status lay_out_checks(const Scheduler *scheduler, size_t *counts_offset) {
  const KernelList *kernels = scheduler->request->kernels;
  Schedule *schedule = scheduler->schedule;
  size_t checks = 0, counts = 0;
  for (const Kernel *kernel = kernels->items; kernel < kernels->items + kernels->count; kernel++) {
    for (size_t i = 0; i < kernel->arguments.count; i++) checks += kernel->arguments.items[i].kind == ARGUMENT_CHECK;
    counts += kernel->binds != NULL;
  }
  *counts_offset = variant_counts_offset(&(Variant){.check_count = (int32_t)checks});
  schedule->bytes[REGION_CHECKS] = *counts_offset + (size_t)round_up((int64_t)(counts * sizeof(int32_t)), 16);
  schedule->checks = ARENA_NEW(&schedule->arena, NodeCheck, checks);
  schedule->counts = ARENA_NEW(&schedule->arena, int32_t, counts);
  return schedule->checks && schedule->counts ? KILN_OK : error_status();
}

typedef struct AccessCursor {
  const BufferUse *use;  // the next one
  size_t counts_offset;
} AccessCursor;

static kiln_status find_access(const Scheduler *scheduler, const Kernel *kernel, const KernelArgument *argument,
                               AccessCursor *cursor, Access *access) {
  Schedule *schedule = scheduler->schedule;
  const Node *node = argument->node;
  switch (argument->kind) {
    case ARGUMENT_SCRATCH:
      *access = flat_access(REGION_SCRATCH, cursor->use++->offset, scratch_bytes(scheduler, argument), true);
      return add_buffer(scheduler, access->location, access->bytes, (Buffer){.bytes = argument->size}, &access->buffer);
    case ARGUMENT_CHECK:
      *access = flat_access(REGION_CHECKS, schedule->check_count, 1, true);
      schedule->checks[schedule->check_count++] = argument->check;
      return KILN_OK;
    case ARGUMENT_COUNT:
      *access = flat_access(REGION_CHECKS, cursor->counts_offset + schedule->count_count * sizeof(int32_t),
                            sizeof(int32_t), true);
      schedule->counts[schedule->count_count++] = (int32_t)argument->size;
      return KILN_OK;
    case ARGUMENT_DATA:
      *access = flat_access(REGION_WEIGHTS, weight_table_offset(scheduler->request->weights, argument), argument->bytes,
                            false);
      return KILN_OK;
    case ARGUMENT_SIZE_TABLE: *access = scheduler->tables[kernel->binds->index]; return KILN_OK;
    case ARGUMENT_BLOCKS:
    case ARGUMENT_SIZE:
    case ARGUMENT_REAL: *access = slot_access(scheduler, argument); return KILN_OK;
    default: break;
  }
  if (is_in_scratch(scheduler, argument)) {
    const size_t inside = placement_offset_bytes(*placement_of(network_of(scheduler), node), scheduler->values);
    buffer_of(scheduler, node)->location = (Location){REGION_SCRATCH, cursor->use++->offset - inside};
  }
  return node_access(scheduler, node, argument->kind == ARGUMENT_WRITE, access);
}

static kiln_status list_accesses(const Scheduler *scheduler) {
  const KernelList *kernels = scheduler->request->kernels;
  Schedule *schedule = scheduler->schedule;
  AccessCursor cursor = {scheduler->uses.items};
  TRY(lay_out_checks(scheduler, &cursor.counts_offset));
  TRY(place_size_tables(scheduler));
  for (size_t step = 0; step < kernels->count; step++) {
    const Kernel *kernel = &kernels->items[step];
    Access *accesses = ARENA_NEW(&schedule->arena, Access, kernel->arguments.count);
    if (!accesses) return error_status();
    schedule->kernels[step] = (ScheduledKernel){accesses, kernel->arguments.count};
    for (size_t i = 0; i < kernel->arguments.count; i++)
      TRY(find_access(scheduler, kernel, &kernel->arguments.items[i], &cursor, &accesses[i]));
  }
  return KILN_OK;
}

static kiln_status measure_sizes(Scheduler *scheduler) {
  const Network *network = network_of(scheduler);
  Arena *arena = &scheduler->schedule->arena;
  const size_t count = sizes_of(network)->expressions.count, nodes = network->graph->nodes.count;
  double *least = ARENA_NEW(arena, double, count);
  scheduler->values = ARENA_NEW(arena, double, count);
  scheduler->binders = ARENA_NEW(arena, const Kernel *, nodes);
  scheduler->tables = ARENA_NEW(arena, Access, nodes);
  if (!least || !scheduler->values || !scheduler->binders || !scheduler->tables) return error_status();
  sizes_evaluate_bounds_with(sizes_of(network), &network->typical, network->given_counts, least, scheduler->values);
  return KILN_OK;
}

static kiln_status make_schedule(Scheduler *scheduler) {
  const Graph *graph = network_of(scheduler)->graph;
  const KernelList *kernels = scheduler->request->kernels;
  Schedule *schedule = scheduler->schedule;
  scheduler->owned = ARENA_NEW(&schedule->arena, OwnedBuffer, graph->nodes.count);
  schedule->kernels = ARENA_NEW(&schedule->arena, ScheduledKernel, kernels->count);
  if (!scheduler->owned || !schedule->kernels) return error_status();
  if (network_of(scheduler)->has_free_sizes) TRY(measure_sizes(scheduler));
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (node_is_table(graph->nodes.items[i])) scheduler->owned[i] = (OwnedBuffer){true, {REGION_WEIGHTS}};
  TRY(place_ports(scheduler, &graph->inputs, REGION_INPUTS, &schedule->inputs));
  TRY(place_ports(scheduler, &graph->outputs, REGION_OUTPUTS, &schedule->outputs));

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

  free(scheduler.uses.items);
  return status;
}

void schedule_free(Schedule *schedule) {
  free(schedule->buffers.items);
  arena_free(&schedule->arena);
  *schedule = (Schedule){0};
}
