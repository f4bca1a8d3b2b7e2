// The steps of a build in reduced precision, from the data to the report.
#include "builder/guard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/half.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "builder/comparison.h"
#include "import/importer.h"
#include "passes/passes.h"
#include "plan/ports.h"

enum { HELD_OUT_PERIOD = 5, MOST_GENERATED = 8, FEWEST_TRIALS = 8, MOST_TRIALS = 1000, NAMES_REPORTED = 12 };
// In floating-point operations, and in bytes.
#define GENERATED_BUDGET 2e9
#define TRIAL_BUDGET 5e10
#define EXPECTED_BYTES_BUDGET 2.5e8
// Other data will give larger values than the samples did.
#define OVERFLOW_HEADROOM 4

static bool is_int8(const Guard *guard) { return guard->build->plan.precision == KILN_PRECISION_INT8; }

static kiln_status open_samples(Guard *guard) {
  const kiln_build_options *options = &guard->build->options;
  const SampleSource source = {options->calibrate, NULL, options->calibration_data, options->calibration_data_count};
  const double generated =
      fmax(is_int8(guard) ? 2 : 1, fmin(GENERATED_BUDGET / graph_cost(guard->graph), MOST_GENERATED));
  TRY(samples_open(&guard->build->plan, &source, (int64_t)generated, &guard->samples));
  if (!is_int8(guard) || guard->samples.count > 1) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT,
              "%s: INT8 needs at least 2 samples, one of them to check the result on; a few hundred are best",
              guard->samples.name);
}

// The self-test's inputs then resemble the data, and stay within the ranges that were calibrated.
static void fit_self_test_to_data(const Guard *guard, const Survey *survey) {
  for (int i = 0; !guard->samples.generated && i < ports_fed(guard->graph); i++)
    if (survey->nodes[i].extent.low <= survey->nodes[i].extent.high)
      guard->build->plan.self_test.ranges[i] = survey->nodes[i].extent;
}

// Spreads the trials evenly over the samples that are held out, or over all when none is.
static kiln_status choose_trials(Guard *guard, const Survey *survey) {
  const int64_t period = survey->held_out ? survey->held_out : 1, available = guard->samples.count / period;
  double bytes = 1;
  for (size_t i = 0; i < guard->graph->outputs.count; i++)
    bytes += (double)node_bytes(guard->graph->outputs.items[i].node);
  const double affordable =
      fmin(fmax(TRIAL_BUDGET / graph_cost(guard->graph), FEWEST_TRIALS), fmax(EXPECTED_BYTES_BUDGET / bytes, 1));
  guard->trial_count = min64(available, (int64_t)fmin(affordable, MOST_TRIALS));
  guard->trial_samples = ARENA_NEW(&guard->arena, int64_t, guard->trial_count);
  guard->expected = ARENA_NEW(&guard->arena, kiln_buffer *, guard->trial_count);
  if (!guard->trial_samples || !guard->expected) return error_status();
  for (int64_t i = 0; i < guard->trial_count; i++)
    guard->trial_samples[i] = (i * available / guard->trial_count + 1) * period - 1;
  return KILN_OK;
}

// A lone generated sample is the self-test's own, and the survey has just run it.
static kiln_status record_expected(Guard *guard, Simulator *simulator) {
  const Graph *graph = guard->graph;
  SelfTest *test = &guard->build->plan.self_test;
  const bool has_just_run = guard->samples.generated && guard->samples.count == 1;
  simulator_reset(simulator);
  for (int64_t trial = 0; trial < guard->trial_count; trial++) {
    if (!has_just_run) TRY(samples_read(&guard->samples, guard->trial_samples[trial], simulator->inputs));
    if (!has_just_run) TRY(simulator_run(simulator, NULL));
    kiln_buffer *outputs = guard->expected[trial] = ports_allocate(&graph->outputs, 1, &guard->arena);
    if (!outputs) return error_status();
    for (size_t i = 0; i < graph->outputs.count; i++)
      memcpy(outputs[i].data, simulator->outputs[i].data, outputs[i].bytes);
  }
  if (guard->build->knows_expected && guard->samples.generated) return KILN_OK;
  guard->build->knows_expected = true;
  if (!has_just_run) return build_expect_from(guard->build, simulator);
  self_test_pick(graph, simulator->outputs, 0, test->expected);
  return KILN_OK;
}

static void list_marked_layers(const Graph *graph, const bool *marks, const bool *but_not, Writer *text) {
  const char *last = "";
  int count = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const char *layer = graph->nodes.items[i]->layer;
    if (!marks[i] || (but_not && but_not[i]) || !layer || strcmp(layer, last) == 0) continue;
    if (count++ < NAMES_REPORTED) write_format(text, count > 1 ? ", %.100s" : "%.100s", layer);
    last = layer;
  }
  if (count > NAMES_REPORTED) write_format(text, " and %d more", count - NAMES_REPORTED);
}

static bool overflows(const Survey *survey, const Node *node) {
  const ValueRange extent = survey->nodes[node->index].extent;
  return fmaxf(-extent.low, extent.high) > HALF_MAX / OVERFLOW_HEADROOM;
}

// A product rounds its operands too, so it is kept when one of them overflows.
static void keep_what_overflows(const Guard *guard, const Survey *survey) {
  const Graph *graph = guard->graph;
  const bool *asked = arena_copy(survey->arena, guard->keep_float, graph->nodes.count * sizeof(bool));
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    const bool is_product = node->op == OP_CONV || node->op == OP_MATMUL;
    guard->keep_float[i] |= (node->input_count && overflows(survey, node)) ||
                            (is_product && (overflows(survey, node->inputs[0]) || overflows(survey, node->inputs[1])));
  }
  Writer names = {0};
  list_marked_layers(graph, guard->keep_float, asked, &names);
  if (names.size)
    report(guard->build->options.callbacks, KILN_NOTICE,
           "these layers overflow in fp16, or come close, and stay in fp32: %s", writer_text(&names));
  writer_free(&names);
}

// Without data, only the tensors that the model itself gives a range can be INT8.
static kiln_status calibrate(Guard *guard, const Survey *survey) {
  if (guard->samples.generated && guard->has_own_ranges)
    guard->calibration =
        (Calibration){ARENA_NEW(&guard->arena, Calibrated, guard->graph->nodes.count), guard->build->options.symmetric};
  else
    TRY(survey_calibrate(survey, &guard->calibration));
  if (!guard->calibration.nodes) return error_status();
  if (guard->has_own_ranges) precision_adopt_ranges(guard->graph, &guard->calibration);
  return KILN_OK;
}

// Whether most products peak at values of the size that training leads to.
static bool is_ordinary(const Survey *survey) {
  enum { ORDINARY_PEAK = 50 };
  const Graph *graph = survey->simulator->graph;
  int balance = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const ValueRange extent = survey->nodes[i].extent;
    if (node_flops(graph->nodes.items[i]) > 0) balance += fmaxf(-extent.low, extent.high) <= ORDINARY_PEAK ? 1 : -1;
  }
  return balance >= 0;
}

// A model that rescales its input suggests pixels from 0 to 255, yet many were trained on inputs that had been scaled
// already. Those show it: most of their layers are ordinary only for the small inputs.
static kiln_status survey_likeliest_range(Guard *guard, Survey *survey) {
  const kiln_build_options *options = &guard->build->options;
  Plan *plan = &guard->build->plan;
  TRY(survey_run(survey));
  const bool is_a_guess = guard->samples.generated && plan->preprocess.scaling_known &&
                          node_is_real(guard->graph->inputs.items[0].node) && !options->preprocess && !options->scale &&
                          !options->mean && !options->std;
  if (!is_a_guess || is_ordinary(survey)) return KILN_OK;
  const ValueRange pixels = plan->self_test.ranges[0];
  plan->self_test.ranges[0] = (ValueRange){-1, 1};
  TRY(survey_run(survey));
  if (is_ordinary(survey)) {
    guard->build->knows_expected = false;
    report(options->callbacks, KILN_WARNING,
           "the model rescales its input, but behaves as if it was trained on inputs that were scaled already; for "
           "images, say "
           "how with --preprocess");
    return KILN_OK;
  }
  plan->self_test.ranges[0] = pixels;
  return survey_run(survey);
}

static kiln_status study_with(Guard *guard, Simulator *simulator) {
  const int64_t held_out = is_int8(guard) ? min64(HELD_OUT_PERIOD, guard->samples.count) : 0;
  Survey survey = {simulator, &guard->samples, held_out, &guard->build->options, .arena = &guard->arena};
  TRY(simulator_open(guard->graph, SIMULATE_ROUNDING, simulator));
  TRY(survey_likeliest_range(guard, &survey));
  fit_self_test_to_data(guard, &survey);
  TRY(choose_trials(guard, &survey));
  TRY(record_expected(guard, simulator));
  if (is_int8(guard)) return calibrate(guard, &survey);
  keep_what_overflows(guard, &survey);
  return KILN_OK;
}

static kiln_status study(Guard *guard) {
  Simulator simulator = {0};
  const kiln_status status = study_with(guard, &simulator);
  simulator_close(&simulator);
  return status;
}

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
  if (measurement->error <= tolerance || (is_int8(guard) && guard->samples.generated)) return KILN_OK;
  const Measurement first = *measurement;
  const bool *before = arena_copy(&guard->arena, guard->keep_float, guard->graph->nodes.count * sizeof(bool));
  if (!before) return error_status();
  TRY(guard_mend(guard, tolerance, measurement));
  Writer names = {0};
  list_marked_layers(guard->graph, guard->keep_float, before, &names);
  report(options->callbacks, KILN_NOTICE,
         "in %s the error of %s would be %.2g, above the tolerance of %g, so these layers stay in fp32: %s",
         precision_name(options->precision), first.output, first.error, tolerance, writer_text(&names));
  writer_free(&names);
  return KILN_OK;
}

static kiln_status list_kept_layers(const Guard *guard, Table *listed) {
  Plan *plan = &guard->build->plan;
  const char **names = ARENA_NEW(&plan->arena, const char *, guard->graph->nodes.count);
  if (!names) return error_status();
  plan->guard.kept = names;
  for (size_t i = 0; i < guard->graph->nodes.count; i++) {
    const char *layer = guard->graph->nodes.items[i]->layer;
    if (!guard->keep_float[i] || !layer || table_get(listed, layer)) continue;
    names[plan->guard.kept_count++] = layer;
    TRY(table_set(listed, layer, names));
  }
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
  for (size_t i = 0; is_int8(guard) && i < count; i++) {
    const Node *node = graph->nodes.items[i];
    const float *factors = guard->calibration.nodes[i].factors;
    if (!names[i] || node->result_of || !factors) continue;
    factors = arena_copy(&plan->arena, factors, (size_t)shape_last(&node->shape) * sizeof(float));
    TRY(factors ? LIST_PUSH(&plan->equalised, (EqualisedLayer){names[i], node, factors}) : error_status());
  }
  TRY(graph_tidy(graph));
  TRY(passes_dump(graph, 999, precision_name(plan->precision)));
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

static void tell(const Guard *guard) {
  const Plan *plan = &guard->build->plan;
  const kiln_guard_info *info = &plan->guard;
  Writer text = {0};
  write_format(&text, "%s: the error against fp32 is %.2g", precision_name(plan->precision), info->error);
  if (info->top1_agreement >= 0 && !info->generated)
    write_format(&text, ", and top-1 agreement %.1f%%,", info->top1_agreement * 100);
  const char *kind = info->generated ? "generated" : is_int8(guard) ? "held-out" : "given";
  write_format(&text, " on %lld %s sample%s", (long long)info->samples, kind, info->samples == 1 ? "" : "s");
  if (info->generated && ports_fed(plan->graph) == 1)
    write_format(&text, " from %g to %g", plan->self_test.ranges[0].low, plan->self_test.ranges[0].high);
  write_format(&text, "; %.1f%% of the multiply-adds are in %s", info->reduced_share * 100,
               precision_name(plan->precision));
  if (info->generated)
    write_string(&text, is_int8(guard) && !guard->has_own_ranges
                            ? ". With no --calibrate data, this engine is good for timing only"
                            : ". --calibrate checks it on real data");
  report(guard->build->options.callbacks, KILN_NOTICE, "%s", writer_text(&text));
  writer_free(&text);
}

static kiln_status run_guard(Guard *guard) {
  Plan *plan = &guard->build->plan;
  const kiln_build_options *options = &guard->build->options;
  if (is_int8(guard)) TRY(precision_lift_fake_quantization(guard->graph, &guard->has_own_ranges));
  TRY(open_samples(guard));
  if (is_int8(guard) && guard->samples.generated && !guard->has_own_ranges && !options->generate_calibration)
    return fail(KILN_ERROR_ARGUMENT,
                "%s: INT8 takes its ranges from sample data. Give --calibrate a folder of a few hundred typical "
                "images, or a .npy "
                "or .npz file of inputs; or use --precision fp16, which needs none",
                guard->build->path);
  guard->keep_float = ARENA_NEW(&guard->arena, bool, guard->graph->nodes.count);
  if (!guard->keep_float) return error_status();
  TRY(keep_what_was_asked(guard));
  TRY(study(guard));
  Measurement measurement;
  TRY(measure_and_mend(guard, &measurement));

  plan->guard = (kiln_guard_info){guard->trial_count, guard->samples.generated, guard->has_own_ranges,
                                  measurement.error, measurement.top1_agreement};
  Table listed = {0};
  const kiln_status status = list_kept_layers(guard, &listed);
  table_free(&listed);
  TRY(status);
  TRY(lower_for_good(guard));
  plan->guard.reduced_share = reduced_share(guard->graph);
  // A device rounds at other places than the simulator, so its error is only of the same order.
  plan->self_test.tolerance = (float)(2 * default_tolerance(plan->precision) + 4 * measurement.self_test_error);
  tell(guard);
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
