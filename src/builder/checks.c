// Gives a plan its self-test, and holds the new engine to it.
//
// The expected values come from the most independent source that the model's size allows: the reference on the graph as
// it was imported, or else the simulator, or, for an untuned FP32 engine on the CPU, the engine itself. With
// free sizes they come from size_check.c.
#include <math.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "graph/bind.h"
#include "passes/selection_cut.h"
#include "plan/ports.h"

// As graph_cost counts.
#define REFERENCE_BUDGET 1e8
#define HURRIED_REFERENCE_BUDGET 4e6
#define HOST_BATCH_BUDGET 2e9
#define FP32_TOLERANCE 1e-3f

static ValueRange likely_range(const Plan *plan, const Node *input) {
  const Preprocess *preprocess = &plan->preprocess;
  if (input->type == KILN_UINT8) return (ValueRange){0, UINT8_MAX};
  if (!preprocess->scaling_known || !node_is_real(input)) return (ValueRange){0, 1};
  const PixelRange pixels = preprocess_range(preprocess, UINT8_MAX);
  const ValueRange range = {(float)pixels.low, (float)pixels.high};
  return isfinite(range.high - range.low) ? range : (ValueRange){0, 1};
}

// Runs the graph on the test's input, through the engine if there is one, and records the results.
static kiln_status record_expected(Plan *plan, kiln_context *context, Arena *arena) {
  const Graph *graph = plan->graph;
  kiln_buffer *inputs = ports_allocate(&graph->inputs, 1, arena), *outputs = ports_allocate(&graph->outputs, 1, arena);
  void **from = ports_pointers(inputs, graph->inputs.count, arena),
       **to = ports_pointers(outputs, graph->outputs.count, arena);
  if (!from || !to) return error_status();
  self_test_fill(&plan->self_test, graph, 0, inputs);
  TRY(context ? kiln_context_run(context, inputs, ports_fed(graph), outputs, ports_received(graph))
              : reference_run(graph, (const void *const *)from, to, NULL));
  self_test_pick(graph, outputs, 0, plan->self_test.expected);
  return KILN_OK;
}

kiln_status build_create_self_test(Build *build, const Graph *graph) {
  Plan *plan = &build->plan;
  TRY(self_test_create(graph, &plan->arena, &plan->self_test));
  plan->self_test.tolerance = FP32_TOLERANCE;
  for (int i = 0; i < ports_fed(graph); i++)
    plan->self_test.ranges[i] = likely_range(plan, graph->inputs.items[i].node);
  return KILN_OK;
}

kiln_status build_prepare_self_test(Build *build) {
  Plan *plan = &build->plan;
  const Graph *graph = plan->graph;
  if (graph_needs_binding(graph) || graph_selects(graph)) return build_expect_at_fixed_sizes(build);
  TRY(build_create_self_test(build, graph));
  if (graph_cost(graph) > (build->options.tune == KILN_TUNE_NONE ? HURRIED_REFERENCE_BUDGET : REFERENCE_BUDGET))
    return KILN_OK;
  Arena arena = {0};
  const kiln_status status = record_expected(plan, NULL, &arena);
  arena_free(&arena);
  build->knows_expected = true;
  return status;
}

kiln_status build_expect_from(Build *build, Simulator *simulator) {
  Plan *plan = &build->plan;
  TRY(simulator_run_self_test(simulator, &plan->self_test));
  self_test_pick(simulator->graph, simulator->outputs, 0, plan->self_test.expected);
  build->knows_expected = true;
  return KILN_OK;
}

// In reduced precision the accuracy check does this, with the simulator that it has anyway.
kiln_status build_simulate_self_test(Build *build) {
  const bool hurried = build->options.tune == KILN_TUNE_NONE && !build->device.has_own_memory &&
                       !graph_has_free_sizes(build->plan.graph);
  if (build->knows_expected || hurried || build->plan.precision != KILN_PRECISION_FP32) return KILN_OK;
  Simulator simulator;
  kiln_status status = simulator_open(build->plan.graph, SIMULATE_FP32, &simulator);
  if (status == KILN_OK) status = build_expect_from(build, &simulator);
  simulator_close(&simulator);
  return status;
}

static kiln_status expect_what_the_engine_gives(kiln_engine *engine) {
  kiln_context *context;
  TRY(kiln_internal_create_test_context(engine, &context));
  Arena arena = {0};
  const kiln_status status = record_expected(&engine->plan, context, &arena);
  arena_free(&arena);
  kiln_context_close(context);
  return status;
}

// Values that are not finite take no part in a comparison.
static void warn_if_nothing_is_finite(const Build *build, const Plan *plan) {
  const size_t count = plan->self_test.count;
  for (size_t i = 0; i < count; i++)
    if (isfinite(plan->self_test.expected[i])) return;
  if (count)
    report(build->options.callbacks, KILN_LOG_WARNING,
           "every result is NaN or infinite on generated inputs, so those check nothing. The weights may be damaged; "
           "run `kiln verify` on real data");
}

// Each batch size may have kernels of its own.
kiln_status build_run_self_test(Build *build) {
  kiln_engine *engine = build->engine;
  const Plan *plan = &engine->plan;
  if (!build->knows_expected) TRY(expect_what_the_engine_gives(engine));
  if (isinf(plan->self_test.tolerance) && engine->device.is_target)
    report(build->options.callbacks, KILN_LOG_WARNING,
           "this plan has no self-test, so nothing will check its kernels when it is opened. Run `kiln verify` on that "
           "GPU, on real data");
  if (isinf(plan->self_test.tolerance)) return KILN_OK;
  warn_if_nothing_is_finite(build, plan);
  if (engine->device.is_target) return KILN_OK;  // whoever opens the plan runs it
  Graph *bound = graph_bind_symbols(plan->graph, &plan->self_test.sizes, 0);
  if (!bound) return error_status();
  const double flops = graph_flops(bound);
  graph_free(bound);
  for (int i = 0; build->knows_expected && i < plan->batch_count; i++) {
    const bool affordable = engine->device.has_own_memory || plan->batches[i] * flops <= HOST_BATCH_BUDGET;
    if (affordable || i == 0)
      TRY(self_test_check(&plan->self_test, plan->graph, engine, affordable ? plan->batches[i] : 1,
                          build->options.callbacks));
  }
  return kiln_internal_test_extra_batch(engine, build->options.callbacks);
}
