// The steps of a build in reduced precision.
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "builder/comparison.h"
#include "builder/precision/check.h"
#include "graph/convolution.h"
#include "import/importer.h"
#include "passes/growth.h"
#include "passes/passes.h"

// Other data will give larger values than the samples did.
#define OVERFLOW_HEADROOM 4

static bool belongs_to(const Node *node, const char *layer) {
  return (node->layer && strcmp(node->layer, layer) == 0) || (node->result_of && strcmp(node->result_of, layer) == 0);
}

static kiln_status fail_unknown_layer(AccuracyCheck *check, const char *layer) {
  const Graph *graph = check->graph;
  const char **names = ARENA_NEW(&check->arena, const char *, graph->nodes.count);
  if (!names) return error_status();
  size_t count = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->input_count && node->layer && (!count || strcmp(names[count - 1], node->layer) != 0))
      names[count++] = node->layer;
  }
  (void)import_unknown_name("layer that is left after folding", layer, names, count);
  return error_context("--keep-float");
}

static kiln_status keep_what_was_asked(AccuracyCheck *check) {
  const Graph *graph = check->graph;
  for (const char *const *layer = check->build->options.keep_float; layer && *layer; layer++) {
    bool found = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
      if (graph->nodes.items[i]->input_count && belongs_to(graph->nodes.items[i], *layer))
        found = check->keep_float[i] = true;
    if (!found) return fail_unknown_layer(check, *layer);
  }
  return KILN_OK;
}

static kiln_status keep_what_grows(AccuracyCheck *check) {
  if (!graph_has_free_sizes(check->graph)) return KILN_OK;
  const bool *asked = arena_copy(&check->arena, check->keep_float, check->graph->nodes.count * sizeof(bool));
  if (!asked) return error_status();
  TRY(keep_what_grows_with_sizes(check->graph, check->keep_float));
  report_fallback(check, asked, "the range of these layers depends on the free sizes, so they stay in fp32");
  return KILN_OK;
}

static bool overflows(const Statistics *statistics, const Node *node) {
  const ValueRange extent = statistics->nodes[node->index].extent;
  return fmaxf(-extent.low, extent.high) > HALF_MAX / OVERFLOW_HEADROOM;
}

// A GEMM rounds its operands too, so it is kept when one of them overflows.
static kiln_status keep_what_overflows(const AccuracyCheck *check, const Statistics *statistics) {
  const Graph *graph = check->graph;
  const bool *asked = arena_copy(statistics->arena, check->keep_float, graph->nodes.count * sizeof(bool));
  if (!asked) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    check->keep_float[i] |=
        (node->input_count && overflows(statistics, node)) ||
        (node_is_product(node) && (overflows(statistics, node->inputs[0]) || overflows(statistics, node->inputs[1])));
  }
  report_fallback(check, asked, "these layers overflow in fp16, or come close, and stay in fp32");
  return KILN_OK;
}

static kiln_status calibrate(AccuracyCheck *check, const Statistics *statistics) {
  Calibration *calibration = &check->calibration;
  *calibration =
      (Calibration){ARENA_NEW(&check->arena, Calibrated, check->graph->nodes.count), check->build->options.symmetric};
  if (!calibration->nodes) return error_status();
  // Without data, only the tensors that the model itself gives a range can be INT8.
  if (!check->samples.generated || !check->has_own_ranges) {
    TRY(statistics_take_means(statistics, calibration));
    if (check_is_int8(check)) TRY(statistics_calibrate(statistics, calibration));
  }
  if (check->has_own_ranges) precision_adopt_ranges(check->graph, calibration);
  return KILN_OK;
}

static kiln_status run_fp32_network(AccuracyCheck *check) {
  Simulator simulator;
  Statistics statistics = {&simulator, &check->samples, .options = &check->build->options, .arena = &check->arena};
  kiln_status status = simulator_open(check->graph, SIMULATE_ROUNDING, &simulator);
  if (status == KILN_OK) status = baseline_run(check, &statistics);
  if (status == KILN_OK) status = calibrate(check, &statistics);
  if (status == KILN_OK && !check_is_int8(check)) status = keep_what_overflows(check, &statistics);
  if (status == KILN_OK) status = input_limits_find(check, &statistics);
  simulator_close(&simulator);
  return status;
}

// Giving up FP16 accumulators costs nothing on the CPU or with tensor cores, but slows every GEMM on other GPUs. So it
// is done only where it saves all the layers.
static kiln_status try_fp32_accumulators(AccuracyCheck *check, const Limits *limits, Measurement *measurement) {
  check->graph->needs_fp32_accumulators = true;
  TRY(check_measure(check, check->keep_float, check->test_count, NULL, measurement));
  check->graph->needs_fp32_accumulators = limits_find_excess(limits, measurement) == METRIC_COUNT;
  return KILN_OK;
}

static kiln_status meet_limits(AccuracyCheck *check, Measurement *measurement) {
  const Limits limits = limits_of(check);
  TRY(check_measure(check, check->keep_float, check->test_count, NULL, measurement));
  if (limits_find_excess(&limits, measurement) == METRIC_COUNT) return KILN_OK;
  const Measurement first = *measurement;
  if (!check_is_int8(check)) TRY(try_fp32_accumulators(check, &limits, measurement));
  if (check->graph->needs_fp32_accumulators) return KILN_OK;
  const bool *before = arena_copy(&check->arena, check->keep_float, check->graph->nodes.count * sizeof(bool));
  if (!before) return error_status();
  TRY(sensitivity_search(check, &limits, measurement));
  report_excess(check, before, &limits, &first);
  return KILN_OK;
}

// Equalised layers lose their names in the graph, but `kiln verify` and the fallback need to know them.
static kiln_status lower_the_plan(AccuracyCheck *check) {
  Graph *graph = check->graph;
  Plan *plan = &check->build->plan;
  const size_t count = graph->nodes.count;
  const char **names = ARENA_NEW(&check->arena, const char *, count);
  if (!names) return error_status();
  for (size_t i = 0; i < count; i++) names[i] = graph->nodes.items[i]->result_of;
  TRY(check_lower(check, graph, check->keep_float));
  for (size_t i = 0; check_is_int8(check) && i < count; i++) {
    const Node *node = graph->nodes.items[i];
    const float *factors = check->calibration.nodes[i].factors;
    if (!factors || !node_is_quantized(node)) continue;
    factors = arena_copy(&plan->arena, factors, (size_t)shape_last(&node->shape) * sizeof(float));
    TRY(factors ? LIST_PUSH(&plan->equalised, (EqualisedLayer){names[i], node, factors}) : error_status());
  }
  TRY(graph_tidy(graph));
  TRY(input_limits_attach(check));
  TRY(passes_dump(graph, PASSES_LAST_DUMP, precision_name(plan->precision)));
  return graph_verify(graph);
}

static double reduced_share(const Graph *graph) {
  double reduced = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node_flops(node) > 0 && node->inputs[1]->type != KILN_FLOAT32) reduced += node_flops(node);
  }
  return graph_flops(graph) > 0 ? reduced / graph_flops(graph) : 0;
}

static kiln_status reduce_precision(AccuracyCheck *check) {
  Plan *plan = &check->build->plan;
  const kiln_build_options *options = &check->build->options;
  if (check_is_int8(check)) TRY(precision_lift_fake_quantization(check->graph, &check->has_own_ranges));
  TRY(baseline_open_samples(check));
  if (check_is_for_timing_only(check) && !options->generate_calibration)
    return fail(KILN_ERROR_ARGUMENT,
                "%s: INT8 takes its ranges from sample data. Give --calibrate a folder of a few hundred typical "
                "images, or a .npy or .npz file of inputs; or use --precision fp16, which needs none",
                check->build->path);
  check->keep_float = ARENA_NEW(&check->arena, bool, check->graph->nodes.count);
  if (!check->keep_float) return error_status();
  TRY(keep_what_was_asked(check));
  TRY(keep_what_grows(check));
  TRY(run_fp32_network(check));
  Measurement measurement;
  TRY(meet_limits(check, &measurement));
  TRY(report_record(check, &measurement));
  TRY(lower_the_plan(check));
  Graph *bound = graph_bind_symbols(check->graph, &check->build->sizes, 0);
  if (!bound) return error_status();
  plan->accuracy_check.reduced_share = reduced_share(bound);
  graph_free(bound);
  plan->self_test.tolerance = self_test_tolerance(plan->precision, measurement.self_test_error);
  report_summary(check);
  return KILN_OK;
}

kiln_status check_and_lower(Build *build) {
  AccuracyCheck check = {build, build->plan.graph};
  const kiln_status status = reduce_precision(&check);
  samples_close(&check.samples);
  arena_free(&check.arena);
  return status;
}
