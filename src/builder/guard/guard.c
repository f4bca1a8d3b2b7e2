// The steps of a build in reduced precision.
#include "builder/guard/guard.h"

#include <stdio.h>
#include <string.h>

#include "builder/comparison.h"
#include "import/importer.h"
#include "passes/passes.h"

enum { LAST_DUMP = 999 };

static bool belongs_to(const Node *node, const char *layer) {
  return (node->layer && strcmp(node->layer, layer) == 0) || (node->result_of && strcmp(node->result_of, layer) == 0);
}

static kiln_status fail_unknown_layer(Guard *guard, const char *layer) {
  const Graph *graph = guard->graph;
  const char **names = ARENA_NEW(&guard->arena, const char *, graph->nodes.count);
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

static kiln_status keep_what_was_asked(Guard *guard) {
  const Graph *graph = guard->graph;
  for (const char *const *layer = guard->build->options.keep_float; layer && *layer; layer++) {
    bool found = false;
    for (size_t i = 0; i < graph->nodes.count; i++)
      if (graph->nodes.items[i]->input_count && belongs_to(graph->nodes.items[i], *layer))
        found = guard->keep_float[i] = true;
    if (!found) return fail_unknown_layer(guard, *layer);
  }
  return KILN_OK;
}

static kiln_status measure_and_mend(Guard *guard, Measurement *measurement) {
  const kiln_build_options *options = &guard->build->options;
  const double tolerance = options->tolerance > 0 ? options->tolerance : default_tolerance(options->precision);
  TRY(guard_measure(guard, guard->keep_float, guard->trial_count, measurement));
  // Noise says nothing of how INT8 will do on real data.
  if (measurement->error <= tolerance || (guard_is_int8(guard) && guard->samples.generated)) return KILN_OK;
  const Measurement first = *measurement;
  const bool *before = arena_copy(&guard->arena, guard->keep_float, guard->graph->nodes.count * sizeof(bool));
  if (!before) return error_status();
  TRY(guard_mend(guard, tolerance, measurement));
  char reason[512];
  snprintf(reason, sizeof reason,
           "in %s the error of %.200s would be %.2g, above the tolerance of %g, so these layers stay in fp32",
           precision_name(options->precision), first.output, first.error, tolerance);
  guard_tell_kept(guard, before, reason);
  return KILN_OK;
}

// Equalised layers lose their names in the graph, but `kiln verify` can still show them.
static kiln_status lower_for_good(Guard *guard) {
  Graph *graph = guard->graph;
  Plan *plan = &guard->build->plan;
  const size_t count = graph->nodes.count;
  const char **names = ARENA_NEW(&guard->arena, const char *, count);
  if (!names) return error_status();
  for (size_t i = 0; i < count; i++) names[i] = graph->nodes.items[i]->result_of;
  TRY(guard_lower(guard, graph, guard->keep_float));
  for (size_t i = 0; guard_is_int8(guard) && i < count; i++) {
    const Node *node = graph->nodes.items[i];
    const float *factors = guard->calibration.nodes[i].factors;
    if (!names[i] || node->result_of || !factors) continue;
    factors = arena_copy(&plan->arena, factors, (size_t)shape_last(&node->shape) * sizeof(float));
    TRY(factors ? LIST_PUSH(&plan->equalised, (EqualisedLayer){names[i], node, factors}) : error_status());
  }
  TRY(graph_tidy(graph));
  TRY(passes_dump(graph, LAST_DUMP, precision_name(plan->precision)));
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

static kiln_status run_guard(Guard *guard) {
  Plan *plan = &guard->build->plan;
  const kiln_build_options *options = &guard->build->options;
  if (guard_is_int8(guard)) TRY(precision_lift_fake_quantization(guard->graph, &guard->has_own_ranges));
  TRY(guard_open_samples(guard));
  if (guard_is_int8(guard) && guard->samples.generated && !guard->has_own_ranges && !options->generate_calibration)
    return fail(KILN_ERROR_ARGUMENT,
                "%s: INT8 takes its ranges from sample data. Give --calibrate a folder of a few hundred typical "
                "images, or a .npy or .npz file of inputs; or use --precision fp16, which needs none",
                guard->build->path);
  guard->keep_float = ARENA_NEW(&guard->arena, bool, guard->graph->nodes.count);
  if (!guard->keep_float) return error_status();
  TRY(keep_what_was_asked(guard));
  TRY(guard_study(guard));
  Measurement measurement;
  TRY(measure_and_mend(guard, &measurement));
  TRY(guard_record(guard, &measurement));
  TRY(lower_for_good(guard));
  plan->guard.reduced_share = reduced_share(guard->graph);
  // A device rounds at other places than the simulator, so its error is only of the same order.
  plan->self_test.tolerance = (float)(2 * default_tolerance(plan->precision) + 4 * measurement.self_test_error);
  guard_tell(guard);
  return KILN_OK;
}

kiln_status build_reduce_precision(Build *build) {
  if (build->plan.precision == KILN_PRECISION_FP32) return KILN_OK;
  Guard guard = {build, build->plan.graph};
  const kiln_status status = run_guard(&guard);
  samples_close(&guard.samples);
  arena_free(&guard.arena);
  return status;
}
