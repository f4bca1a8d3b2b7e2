// Reduced precision for a graph that selects rows by their values. passes/selection_cut.h says why it is special.
#include <math.h>
#include <stdlib.h>

#include "base/callbacks.h"
#include "builder/precision/check.h"
#include "passes/passes.h"
#include "passes/selection_cut.h"
#include "plan/ports.h"

// The check sees the front as the whole plan, so what the plan says of its outputs is set aside meanwhile.
static kiln_status check_front(Build *build) {
  Plan *plan = &build->plan;
  const Plan whole = *plan;
  plan->labels = NULL;
  plan->output_channels = NULL;
  build->knows_expected = false;
  Graph *bound = graph_bind_symbols(plan->graph, &plan->self_test.sizes, 0);
  kiln_status status = bound ? self_test_create(bound, &plan->arena, &plan->self_test) : error_status();
  graph_free(bound);
  for (size_t i = 0; status == KILN_OK && i < plan->graph->inputs.count; i++)
    plan->self_test.ranges[i] = whole.self_test.ranges[i];
  if (status == KILN_OK) status = check_and_lower(build);
  plan->labels = whole.labels;
  plan->output_channels = whole.output_channels;
  plan->self_test = whole.self_test;
  build->knows_expected = true;
  return status;
}

static kiln_status measure_self_test_on_simulator(const Plan *plan, double *error) {
  Simulator simulator;
  kiln_status status = simulator_open(plan->graph, SIMULATE_ROUNDING, &simulator);
  if (status == KILN_OK) status = simulator_run_self_test(&simulator, &plan->self_test);
  if (status == KILN_OK) status = measure_self_test(plan, &simulator, error);
  simulator_close(&simulator);
  return status;
}

// Rounding may fairly change what is selected, so the self-test keeps only the other outputs.
kiln_status build_exempt_selected_outputs(Build *build) {
  Plan *plan = &build->plan;
  SelfTest *test = &plan->self_test;
  bool *selected = find_selected_nodes(plan->graph), tests_any = false;
  Graph *bound = selected ? graph_bind_symbols(plan->graph, &test->sizes, 0) : NULL;
  float *expected = test->expected;
  for (int i = 0; bound && i < ports_received(bound); i++) {
    const Node *output = bound->outputs.items[i].node;
    tests_any |= !selected[output->index];
    for (size_t j = 0; j < self_test_values_of(output); j++, expected++)
      if (selected[output->index]) *expected = NAN;
  }
  const kiln_status status = bound ? KILN_OK : error_status();
  free(selected);
  graph_free(bound);
  if (!tests_any) test->tolerance = INFINITY;
  return status;
}

static kiln_status lower_front(Build *build, SelectionCut *cut) {
  Plan *plan = &build->plan;
  TRY(check_front(build));
  TRY(graph_rejoin(plan->graph, cut));
  TRY(passes_decompose_quantization(plan->graph));
  TRY(build_exempt_selected_outputs(build));
  report(build->options.callbacks, KILN_LOG_NOTICE,
         "that error is of the tensors that enter suppression or a mask. All that follows stays in fp32");
  if (isinf(plan->self_test.tolerance)) return KILN_OK;
  double error = 0;
  TRY(measure_self_test_on_simulator(plan, &error));
  plan->self_test.tolerance = self_test_tolerance(plan->precision, error);
  return KILN_OK;
}

static kiln_status stay_in_fp32(Build *build) {
  report(build->options.callbacks, KILN_LOG_NOTICE,
         "the model stays in fp32, since none of its convolutions and matmuls comes before all suppression and masks");
  build->plan.precision = build->options.precision = KILN_PRECISION_FP32;
  return passes_decompose_quantization(build->plan.graph);
}

kiln_status build_reduce_precision(Build *build) {
  if (build->plan.precision == KILN_PRECISION_FP32 || build->is_quantized) return KILN_OK;
  if (!graph_selects(build->plan.graph)) return check_and_lower(build);
  SelectionCut cut;
  kiln_status status = graph_cut_at_selection(build->plan.graph, &cut);
  if (status == KILN_OK) status = cut.back.count ? lower_front(build, &cut) : stay_in_fp32(build);
  selection_cut_free(&cut);
  return status;
}
