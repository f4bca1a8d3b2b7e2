// Describes launches and variants.
#include "backends/cuda/compile/launches.h"

#include <string.h>

enum { UNTUNED_LATE_PERIOD = 2 };

kiln_status describe_launch(const Kernel *kernel, Arena *arena, Launch *launch) {
  *launch = (Launch){kernel->module,
                     (int32_t)kernel->blocks,
                     kernel->threads,
                     kernel->shared_bytes,
                     ARENA_NEW(arena, Parameter, kernel->arguments.count),
                     (int32_t)kernel->arguments.count,
                     .tactic = arena_string(arena, kernel->tactic),
                     .nodes = arena_copy(arena, kernel->nodes.items, kernel->nodes.count * sizeof(int32_t)),
                     .node_count = (int32_t)kernel->nodes.count};
  if (!launch->parameters || !launch->tactic || !launch->nodes) return error_status();
  for (size_t i = 0; i < kernel->arguments.count; i++) {
    const KernelArgument *argument = &kernel->arguments.items[i];
    if (argument->kind == ARGUMENT_TENSOR_MAP)
      launch->parameters[i] = (Parameter){PARAMETER_TENSOR_MAP, .map = argument->map};
    if (argument->kind != ARGUMENT_SCRATCH)
      launch->bytes += (double)(argument->node ? node_bytes(argument->node) : argument->bytes);
  }
  return KILN_OK;
}

static kiln_status place_launch(const Graph *graph, const ScheduledKernel *scheduled, Arena *arena, Launch *launch) {
  for (int32_t i = 0; i < launch->parameter_count; i++)
    launch->parameters[i].location = scheduled->accesses[i].location;
  for (int32_t i = 0; i < launch->node_count; i++) launch->flops += node_flops(graph->nodes.items[launch->nodes[i]]);
  launch->after = arena_copy(arena, scheduled->after, (size_t)scheduled->after_count * sizeof(int32_t));
  launch->after_count = scheduled->after_count;
  return launch->after ? KILN_OK : error_status();
}

// Only the ratios between an executable's variants matter, so round figures for any GPU will do.
static double estimate_seconds(const Variant *variant, const Target *target) {
  const double launch_seconds = 2e-6, multiprocessor_flops = 1e12, multiprocessor_bytes = 2e10;
  double work = 0;
  for (const Launch *launch = variant->launches; launch < variant->launches + variant->launch_count; launch++)
    work += launch->flops / multiprocessor_flops + launch->bytes / multiprocessor_bytes;
  return variant->launch_count * launch_seconds + work / target->multiprocessors;
}

kiln_status describe_variant(const ScheduleRequest *request, const Schedule *schedule, Arena *arena, Variant *variant) {
  const Graph *graph = request->network->graph;
  variant->in_order = schedule->in_order;
  variant->launch_count = (int32_t)schedule->count;
  variant->input_count = (int32_t)graph->inputs.count;
  variant->output_count = (int32_t)graph->outputs.count;
  variant->check_count = (int32_t)schedule->check_count;
  variant->launches = ARENA_NEW(arena, Launch, schedule->count);
  variant->inputs = arena_copy(arena, schedule->inputs, graph->inputs.count * sizeof(Location));
  variant->outputs = arena_copy(arena, schedule->outputs, graph->outputs.count * sizeof(Location));
  variant->checks = arena_copy(arena, schedule->checks, schedule->check_count * sizeof(NodeCheck));
  if (!variant->launches || !variant->inputs || !variant->outputs || !variant->checks) return error_status();
  memcpy(variant->bytes, schedule->bytes, sizeof variant->bytes);
  for (size_t i = 0; i < schedule->count; i++) {
    TRY(describe_launch(&request->kernels->items[i], arena, &variant->launches[i]));
    TRY(place_launch(graph, &schedule->kernels[i], arena, &variant->launches[i]));
    variant->launches[i].backwards = i % 2;
  }
  stagger_launches(variant, UNTUNED_LATE_PERIOD);
  variant->seconds = estimate_seconds(variant, request->network->target);
  return KILN_OK;
}

void stagger_launches(Variant *variant, int32_t late_period) {
  for (int32_t i = 0; i < variant->launch_count; i++)
    variant->launches[i].early = !late_period || (i + 1) % late_period;
}
