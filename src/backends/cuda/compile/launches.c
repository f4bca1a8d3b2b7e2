// Describes launches and variants.
#include "backends/cuda/compile/launches.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/executable/binding.h"

enum { UNTUNED_LATE_PERIOD = 2 };

static Parameter describe_parameter(const Kernel *kernel, const KernelArgument *argument) {
  if (argument_is_number(argument) && !argument->binder)
    return (Parameter){number_parameter_kind(argument->kind), .size = argument->size};
  const Size bytes = argument->node ? byte_count(kernel->network, argument->node) : (Size)argument->bytes;
  return (Parameter){argument->kind == ARGUMENT_TENSOR_MAP ? PARAMETER_TENSOR_MAP : PARAMETER_POINTER,
                     .map = argument->map, .size = bytes == SIZE_UNKNOWN ? 0 : bytes};
}

kiln_status describe_launch(const Kernel *kernel, Arena *arena, Launch *launch) {
  *launch = (Launch){kernel->module,
                     (int32_t)kernel->blocks,
                     kernel->threads,
                     kernel->shared_bytes,
                     kernel->cluster_blocks,
                     ARENA_NEW(arena, Parameter, kernel->arguments.count),
                     (int32_t)kernel->arguments.count,
                     .writes_sizes = kernel->binds,
                     .tactic = arena_string(arena, kernel->tactic),
                     .nodes = arena_copy(arena, kernel->nodes.items, kernel->nodes.count * sizeof(int32_t)),
                     .node_count = (int32_t)kernel->nodes.count};
  if (!launch->parameters || !launch->tactic || !launch->nodes) return error_status();
  for (size_t i = 0; i < kernel->arguments.count; i++)
    launch->parameters[i] = describe_parameter(kernel, &kernel->arguments.items[i]);
  return KILN_OK;
}

// ---- Variants

typedef struct VariantWriter {
  const Network *network;
  const Schedule *schedule;
  Arena *arena;
  int32_t *numbers;  // for each of the schedule's buffers, one more than its index among the variant's
} VariantWriter;

static int by_start(const void *left, const void *right) {
  const PlacedBuffer *a = *(const PlacedBuffer *const *)left, *b = *(const PlacedBuffer *const *)right;
  if (a->buffer.region != b->buffer.region) return (int)a->buffer.region - (int)b->buffer.region;
  return a->start != b->start ? (a->start > b->start) - (a->start < b->start) : (a > b) - (a < b);
}

static kiln_status describe_buffers(VariantWriter *writer, Arena *spare, Variant *variant) {
  const PlacedBuffer *placed = writer->schedule->buffers.items;
  const int32_t count = (int32_t)writer->schedule->buffers.count;
  const PlacedBuffer **sorted = ARENA_NEW(spare, const PlacedBuffer *, count);
  writer->numbers = ARENA_NEW(spare, int32_t, count);
  variant->buffers = ARENA_NEW(writer->arena, Buffer, count);
  variant->buffer_count = count;
  if (!sorted || !writer->numbers || !variant->buffers) return error_status();
  for (int32_t i = 0; i < count; i++) sorted[i] = &placed[i];
  qsort(sorted, (size_t)count, sizeof(PlacedBuffer *), by_start);
  for (int32_t i = 0; i < count; i++) {
    int32_t above = i + 1;
    while (above < count && sorted[above]->buffer.region == sorted[i]->buffer.region &&
           sorted[above]->start < sorted[i]->end)
      above++;
    variant->buffers[i] = sorted[i]->buffer;
    variant->buffers[i].first_above = above;
    writer->numbers[sorted[i] - placed] = i + 1;
  }
  return KILN_OK;
}

static Location location_of(const VariantWriter *writer, const Access *access) {
  if (!access->buffer) return access->location;
  return (Location){access->location.region, (uint64_t)access->offset, writer->numbers[access->buffer - 1]};
}

static Location *locations_of(const VariantWriter *writer, const Access *accesses, size_t count) {
  Location *locations = ARENA_NEW(writer->arena, Location, count);
  for (size_t i = 0; locations && i < count; i++) locations[i] = location_of(writer, &accesses[i]);
  return locations;
}

// The work of a dynamic launch is counted when it is bound.
static kiln_status place_launch(const VariantWriter *writer, const ScheduledKernel *scheduled, Launch *launch) {
  const bool is_fixed = !writer->network->has_free_sizes;
  for (int32_t i = 0; i < launch->parameter_count; i++) {
    launch->parameters[i].location = location_of(writer, &scheduled->accesses[i]);
    launch->bytes += is_fixed ? (double)launch->parameters[i].size : 0;
  }
  for (int32_t i = 0; is_fixed && i < launch->node_count; i++)
    launch->flops += node_flops(writer->network->graph->nodes.items[launch->nodes[i]]);
  launch->after = arena_copy(writer->arena, scheduled->after, (size_t)scheduled->after_count * sizeof(int32_t));
  launch->after_count = scheduled->after_count;
  return launch->after ? KILN_OK : error_status();
}

// Going backwards numbers the blocks from the end of the grid, where a count leaves them without work.
static bool can_go_backwards(const Network *network, const Kernel *kernel) {
  return !is_counted(network, kernel->blocks);
}

static kiln_status describe_launches(const VariantWriter *writer, const KernelList *kernels, Variant *variant) {
  variant->launch_count = (int32_t)kernels->count;
  if (!(variant->launches = ARENA_NEW(writer->arena, Launch, kernels->count))) return error_status();
  for (size_t i = 0; i < kernels->count; i++) {
    TRY(describe_launch(&kernels->items[i], writer->arena, &variant->launches[i]));
    TRY(place_launch(writer, &writer->schedule->kernels[i], &variant->launches[i]));
    variant->launches[i].backwards = i % 2 && can_go_backwards(writer->network, &kernels->items[i]);
  }
  stagger_launches(variant, UNTUNED_LATE_PERIOD);
  return KILN_OK;
}

// This comes last, since all the rest may add to the table.
static kiln_status describe_sizes(const VariantWriter *writer, Variant *variant) {
  const SizeTable *sizes = sizes_of(writer->network);
  variant->typical = writer->network->typical;
  variant->expression_count = (int32_t)sizes->expressions.count;
  variant->expressions =
      arena_copy(writer->arena, sizes->expressions.items, sizes->expressions.count * sizeof(SizeExpression));
  for (int region = 0; region < REGION_CHECKS; region++) variant->bytes[region] = 0;
  return variant->expressions ? KILN_OK : error_status();
}

static kiln_status write_variant(VariantWriter *writer, const KernelList *kernels, Arena *spare, Variant *variant) {
  const Graph *graph = writer->network->graph;
  const Schedule *schedule = writer->schedule;
  TRY(describe_buffers(writer, spare, variant));
  variant->in_order = schedule->in_order;
  variant->input_count = (int32_t)graph->inputs.count;
  variant->output_count = (int32_t)graph->outputs.count;
  variant->check_count = (int32_t)schedule->check_count;
  variant->count_count = (int32_t)schedule->count_count;
  variant->inputs = locations_of(writer, schedule->inputs, graph->inputs.count);
  variant->outputs = locations_of(writer, schedule->outputs, graph->outputs.count);
  variant->checks = arena_copy(writer->arena, schedule->checks, schedule->check_count * sizeof(NodeCheck));
  variant->counts = arena_copy(writer->arena, schedule->counts, schedule->count_count * sizeof(int32_t));
  if (!variant->inputs || !variant->outputs || !variant->checks || !variant->counts) return error_status();
  memcpy(variant->bytes, schedule->bytes, sizeof variant->bytes);
  TRY(describe_launches(writer, kernels, variant));
  variant->seconds = variant_estimate_seconds(variant, writer->network->target);
  return writer->network->has_free_sizes ? describe_sizes(writer, variant) : KILN_OK;
}

kiln_status describe_variant(const ScheduleRequest *request, const Schedule *schedule, Arena *arena, Variant *variant) {
  Arena spare = {0};
  const kiln_status status =
      write_variant(&(VariantWriter){request->network, schedule, arena}, request->kernels, &spare, variant);
  arena_free(&spare);
  return status;
}

void stagger_launches(Variant *variant, int32_t late_period) {
  for (int32_t i = 0; i < variant->launch_count; i++)
    variant->launches[i].early = !late_period || (i + 1) % late_period;
}
