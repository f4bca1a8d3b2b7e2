// Holds a graph with free sizes to the same model imported at fixed ones, which involves no size arithmetic. That
// import gives the self-test its expected values, so a mistake in an expression, or in a pass, fails the build.
#include <math.h>

#include "builder/build.h"
#include "builder/sizes.h"
#include "graph/bind.h"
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

static kiln_status check_shapes(Build *build, const PortList *bound, const PortList *fixed) {
  if (bound->count != fixed->count)
    return fail(KILN_ERROR_INTERNAL, "with free sizes it has other inputs or outputs than with fixed ones. " ADVICE);
  for (size_t i = 0; i < bound->count; i++) {
    const Shape got = shape_with_batch(&bound->items[i].node->shape, 1);
    const Shape want = shape_with_batch(&fixed->items[i].node->shape, 1);
    if (!shape_equal(&got, &want))
      return fail(KILN_ERROR_INTERNAL, "at %s, %s would be %s where it should be %s. " ADVICE, spell_test_sizes(build),
                  bound->items[i].name, shape_text(&got).text, shape_text(&want).text);
  }
  return KILN_OK;
}

// Runs a graph at the test's sizes on the test's input.
static kiln_status simulate(const SelfTest *test, const Graph *graph, float *values) {
  Simulator simulator;
  kiln_status status = simulator_open(
      graph, graph_cost(graph) <= REFERENCE_BUDGET ? SIMULATE_FP32_ON_THE_REFERENCE : SIMULATE_FP32, &simulator);
  if (status == KILN_OK) status = simulator_run_self_test(&simulator, test);
  if (status == KILN_OK) self_test_pick(graph, simulator.outputs, 0, values);
  simulator_close(&simulator);
  return status;
}

static kiln_status expect(Build *build, const Graph *bound, const Graph *fixed) {
  SelfTest *test = &build->plan.self_test;
  TRY(check_shapes(build, &bound->inputs, &fixed->inputs));
  TRY(check_shapes(build, &bound->outputs, &fixed->outputs));
  TRY(build_create_self_test(build, bound));
  build->knows_expected = true;
  return simulate(test, fixed, test->expected);
}

kiln_status build_expect_at_fixed_sizes(Build *build) {
  kiln_build_options options;
  Importer importer = {0};
  kiln_status status = import_at_sizes(build, false, &options, &importer);
  // A model may have a greatest size that is no rule, such as the rows of a table that it looks positions up in.
  if (status != KILN_OK && status != KILN_ERROR_MEMORY) status = import_at_sizes(build, true, &options, &importer);
  if (status != KILN_OK)
    error_prefix("its free sizes cannot be checked, since it fails at %s", spell_test_sizes(build));
  Graph *bound = status == KILN_OK ? sizes_bind(build->plan.graph, &build->plan.self_test.sizes) : NULL;
  status = bound ? expect(build, bound, importer.graph) : error_status();
  graph_free(bound);
  import_free(&importer);
  return status;
}

static kiln_status compare(Build *build, const Graph *bound) {
  const SelfTest *test = &build->plan.self_test;
  float *values = ARENA_NEW(&build->plan.arena, float, test->count);
  if (!values) return error_status();
  TRY(simulate(test, bound, values));
  const double error = self_test_error(bound, KILN_PRECISION_FP32, values, test->expected);
  bool is_rounding = error <= test->tolerance;
  double sensitivity;
  if (!is_rounding)
    TRY(self_test_explain(test, bound, KILN_PRECISION_FP32, error, build->options.callbacks, &sensitivity,
                          &is_rounding));
  if (is_rounding) return KILN_OK;
  return fail(KILN_ERROR_INTERNAL,
              "at %s, its results with free sizes differ by %.2g from those with fixed ones. " ADVICE,
              spell_test_sizes(build), error);
}

kiln_status build_check_size_arithmetic(Build *build) {
  if (!graph_has_free_sizes(build->plan.graph)) return KILN_OK;
  Graph *bound = sizes_bind(build->plan.graph, &build->plan.self_test.sizes);
  const kiln_status status = bound ? compare(build, bound) : error_status();
  graph_free(bound);
  return status;
}
