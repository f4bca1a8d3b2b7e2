// Measures an engine against the unoptimised FP32 graph: its outputs on the device, and its layers in the simulator.
#include <kiln/unstable/verify.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/options.h"
#include "builder/accuracy.h"
#include "builder/array_folder.h"
#include "builder/build.h"
#include "builder/comparison.h"
#include "builder/layer_errors.h"
#include "graph/bind.h"
#include "graph/counts.h"
#include "import/import.h"
#include "plan/ports.h"

enum { MOST_GENERATED = 8, MOST_LAYER_SAMPLES = 64 };
// In floating-point operations: what the reference may take on, and what the layers' simulation may.
#define REFERENCE_BUDGET 1e9
#define LAYER_BUDGET 2e10

typedef struct Verification {
  kiln_verification shown;
  Arena arena;
} Verification;

typedef struct Verifier {
  kiln_engine *engine;
  const Plan *plan;
  const kiln_build_options *build;
  Importer importer;  // of the model, if there is one
  Samples samples;
  Simulator baseline;
  kiln_context *context;
  kiln_buffer *outputs, *expected;
  Comparison *against_baseline, *against_expected;
  Column *expected_columns;
  int64_t *expected_rows;  // that have been read, of each output whose size depends on the data
  LayerErrors layers;
  Accuracy accuracy;
  Verification *result;
  Arena arena, sample_arena;
} Verifier;

static double tolerance_of(const Verifier *verifier) {
  const Plan *plan = verifier->plan;
  if (verifier->build->tolerance > 0) return verifier->build->tolerance;
  return plan->tolerance > 0 ? plan->tolerance : default_tolerance(plan->precision);
}

static bool ports_match(const PortList *a, const PortList *b) {
  for (size_t i = 0; a->count == b->count && i < a->count; i++)
    if (a->items[i].node->type != b->items[i].node->type ||
        !shape_equal(&a->items[i].node->shape, &b->items[i].node->shape))
      return false;
  return a->count == b->count;
}

static kiln_status open_baseline(Verifier *verifier, const char *model) {
  const Graph *graph = verifier->plan->graph;
  kiln_verification *shown = &verifier->result->shown;
  shown->baseline = "the plan's own graph and weights, with FP32 activations";
  shown->build_error = !model && verifier->plan->accuracy_check.samples ? verifier->plan->accuracy_check.error : -1;
  if (model) {
    // The build has already given the import's notices.
    kiln_build_options quiet = *verifier->build;
    quiet.callbacks = NULL;
    TRY(import_model(model, &quiet, &verifier->importer));
    verifier->importer.options = NULL;
    const Graph *imported = verifier->importer.graph;
    if (!ports_match(&imported->inputs, &graph->inputs) || !ports_match(&imported->outputs, &graph->outputs))
      return fail(KILN_ERROR_SHAPE, "%s: its inputs and outputs are not the engine's", model);
    graph = imported;
    shown->baseline = "the unoptimised FP32 graph";
  }
  const bool is_small = graph_cost(verifier->samples.graph) * (double)verifier->samples.count <= REFERENCE_BUDGET;
  TRY(simulator_open(graph, is_small ? SIMULATE_FP32_ON_THE_REFERENCE : SIMULATE_FP32, &verifier->baseline));
  return layer_errors_open(verifier->plan, graph, &verifier->layers);
}

static bool depends_on_data(const Verifier *verifier, int output) {
  const Graph *graph = verifier->plan->graph;
  return shape_depends_on_data(graph->sizes, &graph->outputs.items[output].node->shape);
}

static kiln_status open_expected(Verifier *verifier, const char *path) {
  const Graph *graph = verifier->samples.graph;
  if (verifier->samples.generated)
    return fail(KILN_ERROR_ARGUMENT, "%s: give the data that these results were computed from", path);
  verifier->against_expected = comparisons_create(verifier->plan, &verifier->arena);
  verifier->expected_columns = ARENA_NEW(&verifier->arena, Column, graph->outputs.count);
  verifier->expected = ports_allocate(&graph->outputs, 1, &verifier->arena);
  verifier->expected_rows = ARENA_NEW(&verifier->arena, int64_t, graph->outputs.count);
  Port *ports = ARENA_NEW(&verifier->arena, Port, graph->outputs.count);
  if (!verifier->against_expected || !verifier->expected_columns || !verifier->expected || !verifier->expected_rows ||
      !ports)
    return error_status();
  for (int i = 0; i < ports_received(graph); i++)
    ports[i] = (depends_on_data(verifier, i) ? verifier->plan->graph : graph)->outputs.items[i];
  TRY(samples_read_columns(&verifier->samples, path, ports, ports_received(graph), verifier->expected_columns));
  for (int i = 0; i < ports_received(graph); i++) {
    if (depends_on_data(verifier, i)) continue;
    const int64_t count = verifier->expected_columns[i].count;
    if (count != verifier->samples.count && (count > 1 || graph->outputs.items[i].node->shape.batched))
      return fail(KILN_ERROR_SHAPE, "%s: it has %lld samples of %s, but the data has %lld", path, (long long)count,
                  graph->outputs.items[i].name, (long long)verifier->samples.count);
  }
  return KILN_OK;
}

// Every input has found its feed by now, so any more are for no input, or for one that has another.
static kiln_status check_feeds(const Graph *graph, const kiln_verify_options *options) {
  int count = 0;
  while (options->feeds && options->feeds[count]) count++;
  if (count && options->data) return fail(KILN_ERROR_ARGUMENT, "give the data in one way: as a path, or as feeds");
  if (count <= ports_fed(graph)) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT, "--feed is given %d times, but the model has %d input%s; feed each once", count,
              ports_fed(graph), ports_fed(graph) == 1 ? "" : "s");
}

// A verdict must not pass over some of the data.
static kiln_status check_whole_batches(const Samples *samples) {
  if (samples->folder) samples = array_folder_current(samples->folder);
  for (int i = 0; samples->columns && i < ports_fed(samples->graph); i++) {
    const Column *column = &samples->columns[i];
    const Shape *shape = &samples->graph->inputs.items[i].node->shape;
    const int64_t rows = column->array.shape.dims[0];
    if (shape->rank && column->array.shape.rank == shape->rank && rows != column->count * shape->dims[0])
      return fail(KILN_ERROR_SHAPE, "%s: it has %lld rows, but the batch is fixed at %lld; give a multiple of that",
                  column->file, (long long)rows, (long long)shape->dims[0]);
  }
  return KILN_OK;
}

static kiln_status prepare(Verifier *verifier, const char *model, const kiln_verify_options *options) {
  const Plan *plan = verifier->plan;
  const char *sizes = verifier->build->sizes && graph_has_free_sizes(plan->graph) ? *verifier->build->sizes : NULL;
  TRY(samples_open(plan, &(SampleSource){options->data, options->feeds, .sizes = sizes}, &verifier->samples));
  const double affordable = fmax(1, LAYER_BUDGET / graph_cost(verifier->samples.graph));
  if (verifier->samples.generated) verifier->samples.count = (int64_t)fmin(affordable, MOST_GENERATED);
  TRY(check_feeds(plan->graph, options));
  verifier->result->shown.layer_samples = min64(verifier->samples.count, (int64_t)fmin(affordable, MOST_LAYER_SAMPLES));
  if (options->expect) TRY(open_expected(verifier, options->expect));
  TRY(open_baseline(verifier, model));
  TRY(accuracy_open(plan, &verifier->samples, verifier->build->callbacks, &verifier->accuracy));
  verifier->against_baseline = comparisons_create(plan, &verifier->arena);
  if (!verifier->against_baseline) return error_status();
  return (verifier->samples.generated ? kiln_internal_create_test_context : kiln_context_create)(verifier->engine,
                                                                                                 &verifier->context);
}

// Makes room for the outputs at the sizes of the sample that has just been loaded.
static kiln_status follow_sizes(Verifier *verifier, int64_t sample) {
  const Graph *graph = verifier->samples.graph;
  arena_free(&verifier->sample_arena);
  verifier->outputs = ports_allocate_outputs(verifier->plan->graph, graph, 1, &verifier->sample_arena);
  if (!verifier->outputs) return error_status();
  comparisons_bind(verifier->against_baseline, graph);
  if (!verifier->expected) return KILN_OK;
  comparisons_bind(verifier->against_expected, graph);
  for (int i = 0; i < ports_received(graph); i++)
    if (!depends_on_data(verifier, i) && !buffer_shapes_equal(&verifier->outputs[i], &verifier->expected[i]))
      return fail(KILN_ERROR_SHAPE,
                  "%s: it gives %s another shape than the first sample does, and an array of expected results has only "
                  "one; verify one size at a time",
                  samples_file(&verifier->samples, sample, 0), graph->outputs.items[i].name);
  return KILN_OK;
}

// An output whose size depends on the data is expected to give the next rows of its array, as `kiln run --save` joins
// them, and the last sample must give all that are left.
static kiln_status read_expected(Verifier *verifier, int64_t sample, int output) {
  const Column *column = &verifier->expected_columns[output];
  kiln_buffer *expected = &verifier->expected[output];
  if (!depends_on_data(verifier, output))
    return column_read(column, verifier->samples.graph->outputs.items[output].node, sample, expected->type,
                       expected->data);
  expected->shape = column->array.shape;
  if (!expected->shape.rank) return KILN_OK;
  const int64_t first = verifier->expected_rows[output], left = expected->shape.dims[0] - first;
  expected->shape.dims[0] =
      sample + 1 < verifier->samples.count ? min64(verifier->outputs[output].shape.dims[0], left) : left;
  verifier->expected_rows[output] += expected->shape.dims[0];
  expected->data = arena_array(&verifier->sample_arena, (size_t)buffer_elements(expected), type_size(expected->type));
  return expected->data ? column_read_rows(column, first, expected) : error_status();
}

static kiln_status run_sample(Verifier *verifier, int64_t sample) {
  Simulator *baseline = &verifier->baseline;
  TRY(samples_load(&verifier->samples, sample, baseline));
  TRY(check_whole_batches(&verifier->samples));
  TRY(follow_sizes(verifier, sample));
  const Graph *graph = verifier->samples.graph;
  TRY(kiln_context_run(verifier->context, baseline->inputs, ports_fed(graph), verifier->outputs,
                       ports_received(graph)));
  TRY(sample < verifier->result->shown.layer_samples ? layer_errors_run(&verifier->layers, baseline)
                                                     : simulator_run(baseline, NULL));
  accuracy_add(&verifier->accuracy, sample, verifier->outputs, baseline->outputs);
  for (int i = 0; i < ports_received(graph); i++) {
    comparison_add(&verifier->against_baseline[i], &verifier->outputs[i], &baseline->outputs[i]);
    if (!verifier->expected) continue;
    TRY(read_expected(verifier, sample, i));
    comparison_add(&verifier->against_expected[i], &verifier->outputs[i], &verifier->expected[i]);
  }
  return KILN_OK;
}

// A number where NaN or infinity was expected is as wrong as the reverse.
static double error_of(const Comparison *comparison) {
  return comparison->discrepancy.wrongly_finite ? INFINITY : comparison_error(comparison);
}

static kiln_status show_outputs(const Verifier *verifier) {
  const Graph *graph = verifier->plan->graph;
  kiln_verification *shown = &verifier->result->shown;
  kiln_output_error *outputs = ARENA_NEW(&verifier->result->arena, kiln_output_error, ports_received(graph));
  if (!outputs) return error_status();
  shown->outputs = outputs;
  shown->output_count = ports_received(graph);
  // Expected results show the rounding of the weights themselves, and on the user's own data.
  shown->passed = verifier->expected || (float)shown->build_error <= (float)shown->tolerance;
  for (int i = 0; i < shown->output_count; i++) {
    const Comparison *comparison = &verifier->against_baseline[i];
    outputs[i] = (kiln_output_error){
        .name = arena_string(&verifier->result->arena, graph->outputs.items[i].name),
        .error = error_of(comparison),
        .largest_difference = comparison->discrepancy.largest_difference,
        .top1_agreement = comparison_agreement(comparison),
        .expect_error = verifier->expected ? error_of(&verifier->against_expected[i]) : -1,
    };
    if (!outputs[i].name) return error_status();
    outputs[i].passed = outputs[i].error <= shown->tolerance && outputs[i].expect_error <= shown->tolerance;
    shown->passed &= outputs[i].passed;
  }
  return KILN_OK;
}

// A value that is not finite in the baseline says little, and that must not look like agreement.
static kiln_status check_coverage(const Verifier *verifier, const Comparison *comparisons, const char *baseline) {
  const Graph *graph = verifier->plan->graph;
  double all = 0, compared = 0;
  for (int i = 0; i < ports_received(graph); i++) {
    const double own = (double)comparisons[i].elements;
    if (comparisons[i].other_shapes)
      report(verifier->build->callbacks, KILN_LOG_WARNING, "%s: on %lld of the samples its size is not that of the %s",
             graph->outputs.items[i].name, (long long)comparisons[i].other_shapes, baseline);
    const double finite = (double)comparisons[i].discrepancy.count;
    if (finite < own)
      report(verifier->build->callbacks, KILN_LOG_WARNING,
             "%s: %.0f of the %.0f %s are NaN or infinite, so the engine's need only be so too",
             graph->outputs.items[i].name, own - finite, own, baseline);
    all += own;
    compared += finite;
  }
  if (all == 0 && graph_has_counts(graph))
    report(verifier->build->callbacks, KILN_LOG_WARNING,
           "no values were compared with the %s; use data in which the model finds something", baseline);
  if (compared > 0 || all == 0) return KILN_OK;
  return fail(KILN_ERROR_ACCURACY, "none of the %s is finite, so there is nothing to check against", baseline);
}

static kiln_status measure(Verifier *verifier, const char *model, const kiln_verify_options *options) {
  TRY(prepare(verifier, model, options));
  const Samples *samples = &verifier->samples;
  for (int64_t sample = 0; sample < samples->count; sample++) {
    TRY(report_progress(verifier->build->callbacks, "verify", sample, samples->count));
    TRY(run_sample(verifier, sample));
  }
  TRY(report_progress(verifier->build->callbacks, "verify", samples->count, samples->count));
  TRY(check_coverage(verifier, verifier->against_baseline, "FP32 results"));
  if (verifier->expected) TRY(check_coverage(verifier, verifier->against_expected, "expected results"));

  kiln_verification *shown = &verifier->result->shown;
  shown->tolerance = tolerance_of(verifier);
  shown->precision = verifier->plan->precision;
  shown->samples = samples->count;
  shown->generated = samples->generated;
  shown->device = arena_string(&verifier->result->arena, verifier->engine->device.name);
  if (!shown->device) return error_status();
  accuracy_show(&verifier->accuracy, shown);
  TRY(show_outputs(verifier));
  return layer_errors_show(&verifier->layers, &verifier->result->arena, shown);
}

kiln_status kiln_verify_engine(kiln_engine *engine, const char *model, const kiln_build_options *build,
                               const kiln_verify_options *options, kiln_verification **result) {
  if (!engine || !result)
    return fail(KILN_ERROR_ARGUMENT, "kiln_verify_engine needs an engine, and a place for the result");
  kiln_build_options complete_build;
  kiln_verify_options complete;
  TRY(options_complete(build, &complete_build, sizeof complete_build));
  TRY(options_complete(options, &complete, sizeof complete));
  TRY(plan_file_restore(engine->plan.file));
  Verifier verifier = {engine, &engine->plan, &complete_build, .result = HEAP_NEW(Verification, 1)};
  if (!verifier.result) return error_status();
  const kiln_status status = measure(&verifier, model, &complete);
  kiln_context_close(verifier.context);
  accuracy_close(&verifier.accuracy);
  layer_errors_close(&verifier.layers);
  simulator_close(&verifier.baseline);
  samples_close(&verifier.samples);
  import_free(&verifier.importer);
  arena_free(&verifier.arena);
  arena_free(&verifier.sample_arena);
  if (status == KILN_OK)
    *result = &verifier.result->shown;
  else
    kiln_verification_free(&verifier.result->shown);
  return status;
}

kiln_status kiln_verify(const char *path, const kiln_build_options *build, const kiln_verify_options *options,
                        kiln_verification **result) {
  if (!path || !result) return fail(KILN_ERROR_ARGUMENT, "kiln_verify needs a path, and a place for the result");
  kiln_build_options complete;
  TRY(options_complete(build, &complete, sizeof complete));
  const kiln_open_options open = {sizeof open, complete.device, complete.threads, complete.callbacks};
  const bool is_plan = kiln_is_plan(path);
  kiln_engine *engine;
  TRY(is_plan ? kiln_engine_open(path, &open, &engine) : kiln_build(path, &complete, &engine));
  const kiln_status status = kiln_verify_engine(engine, is_plan ? NULL : path, &complete, options, result);
  kiln_engine_close(engine);
  return status;
}

void kiln_verification_free(kiln_verification *verification) {
  if (!verification) return;
  arena_free(&((Verification *)verification)->arena);
  free(verification);
}
