// Holds a graph with free sizes to the same model imported at fixed ones, which involves no size arithmetic. That
// import gives the self-test its expected values, so a mistake in an expression, or in a pass, fails the build.
#include <math.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "builder/sizes.h"
#include "graph/bind.h"
#include "graph/bodies.h"
#include "graph/counts.h"
#include "import/import.h"
#include "plan/ports.h"

#define REFERENCE_BUDGET 2e7  // as graph_cost counts
#define ADVICE "This is a fault in Kiln; --shape with numbers for the sizes avoids it"

static const char *spell_test_sizes(Build *build) {
  const char *text = sizes_spell(build->plan.graph, &build->plan.self_test.sizes, &build->plan.arena);
  return text ? text : "its self-test's sizes";
}

static kiln_status import_at_sizes(Build *build, bool tiny, kiln_build_options *options, Importer *importer) {
  Plan *plan = &build->plan;
  import_free(importer);
  *options = build->options;
  options->callbacks = NULL;  // the first import has given the notices
  TRY(sizes_awkward(plan, tiny, &plan->self_test.sizes));
  TRY(import_options_at_sizes(plan->graph, &plan->self_test.sizes, &plan->arena, options));
  return import_model_as(build->format, build->path, options, importer);
}

// A size that depends on the data is checked with the values, since another size changes which of them are picked.
static kiln_status check_shapes(Build *build, const PortList *own, const PortList *bound, const Graph *graph,
                                const PortList *fixed) {
  if (bound->count != fixed->count)
    return fail(KILN_ERROR_INTERNAL, "with free sizes it has other inputs or outputs than with fixed ones. " ADVICE);
  for (size_t i = 0; i < bound->count; i++) {
    if (shape_depends_on_data(build->plan.graph->sizes, &own->items[i].node->shape) ||
        shape_depends_on_data(graph->sizes, &fixed->items[i].node->shape))
      continue;
    const Shape got = shape_with_batch(&bound->items[i].node->shape, 1);
    const Shape want = shape_with_batch(&fixed->items[i].node->shape, 1);
    if (!shape_equal(&got, &want))
      return fail(KILN_ERROR_INTERNAL, "at %s, %s would be %s where it should be %s. " ADVICE, spell_test_sizes(build),
                  bound->items[i].name, shape_text(&got).text, shape_text(&want).text);
  }
  return KILN_OK;
}

// Runs a graph at the test's sizes on the test's input. `bound` is the plan's graph at those sizes.
static kiln_status simulate(const SelfTest *test, const Graph *graph, const Graph *bound, float *values) {
  Simulator simulator;
  kiln_status status = simulator_open(
      graph, graph_cost(bound) <= REFERENCE_BUDGET ? SIMULATE_FP32_ON_THE_REFERENCE : SIMULATE_FP32, &simulator);
  if (status == KILN_OK) status = simulator_run_self_test(&simulator, test);
  if (status == KILN_OK) self_test_pick(bound, simulator.outputs, 0, values);
  simulator_close(&simulator);
  return status;
}

// A model may need the data to give it at least one box, which generated inputs do not.
static kiln_status excuse_self_test(Build *build, const Graph *graph, kiln_status status) {
  if (status != KILN_ERROR_SHAPE || !graph_has_cuts(graph)) return status;
  report(
      build->options.callbacks, KILN_LOG_WARNING,
      "the plan has no self-test, since the model cannot run on generated inputs (%.300s). Run `kiln verify` on real "
      "data",
      kiln_error_message());
  build->plan.self_test.tolerance = INFINITY;
  return KILN_OK;
}

static kiln_status expect(Build *build, const Graph *fixed) {
  const Graph *own = build->plan.graph;
  SelfTest *test = &build->plan.self_test;
  Graph *bound = sizes_bind(own, &test->sizes);
  kiln_status status =
      bound ? check_shapes(build, &own->inputs, &bound->inputs, fixed, &fixed->inputs) : error_status();
  if (status == KILN_OK) status = check_shapes(build, &own->outputs, &bound->outputs, fixed, &fixed->outputs);
  if (status == KILN_OK) status = build_create_self_test(build, bound);
  if (status == KILN_OK) status = excuse_self_test(build, fixed, simulate(test, fixed, bound, test->expected));
  build->knows_expected = true;
  graph_free(bound);
  return status;
}

kiln_status build_expect_at_fixed_sizes(Build *build) {
  if (!graph_has_free_sizes(build->plan.graph)) return expect(build, build->plan.graph);
  kiln_build_options options;
  Importer importer = {0};
  kiln_status status = import_at_sizes(build, false, &options, &importer);
  // A model may have a greatest size that is no rule, such as the rows of a table that it looks positions up in.
  if (status != KILN_OK && status != KILN_ERROR_MEMORY) status = import_at_sizes(build, true, &options, &importer);
  if (status != KILN_OK)
    error_prefix("its free sizes cannot be checked, since it fails at %s", spell_test_sizes(build));
  if (status == KILN_OK) status = expect(build, importer.graph);
  import_free(&importer);
  return status;
}

static kiln_status compare(Build *build, const Graph *bound) {
  const SelfTest *test = &build->plan.self_test;
  float *values = ARENA_NEW(&build->plan.arena, float, test->count);
  if (!values) return error_status();
  TRY(simulate(test, build->plan.graph, bound, values));
  const double error = self_test_error(bound, KILN_PRECISION_FP32, values, test->expected);
  bool is_rounding = error <= test->tolerance;
  double sensitivity;
  if (!is_rounding)
    TRY(self_test_explain(test, build->plan.graph, KILN_PRECISION_FP32, error, build->options.callbacks, &sensitivity,
                          &is_rounding));
  if (is_rounding) return KILN_OK;
  return fail(KILN_ERROR_INTERNAL,
              "at %s, its results with free sizes differ by %.2g from those with fixed ones. " ADVICE,
              spell_test_sizes(build), error);
}

kiln_status build_check_size_arithmetic(Build *build) {
  if (!graph_has_free_sizes(build->plan.graph) || isinf(build->plan.self_test.tolerance)) return KILN_OK;
  Graph *bound = sizes_bind(build->plan.graph, &build->plan.self_test.sizes);
  const kiln_status status = bound ? compare(build, bound) : error_status();
  graph_free(bound);
  return status;
}
