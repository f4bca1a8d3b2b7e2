// What the guard learns from the FP32 network: its results on the samples, where it overflows FP16, and its INT8
// ranges.
#include <math.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/half.h"
#include "base/numbers.h"
#include "builder/guard/guard.h"
#include "graph/convolution.h"
#include "plan/ports.h"

enum { HELD_OUT_PERIOD = 5, MOST_GENERATED = 8, FEWEST_TRIALS = 8, MOST_TRIALS = 1000 };
// As graph_cost counts, and in bytes.
#define GENERATED_BUDGET 2e9
#define TRIAL_BUDGET 5e10
#define EXPECTED_BYTES_BUDGET 2.5e8
// Other data will give larger values than the samples did.
#define OVERFLOW_HEADROOM 4

kiln_status guard_open_samples(Guard *guard) {
  const kiln_build_options *options = &guard->build->options;
  const SampleSource source = {options->calibrate, NULL, options->calibration_data, options->calibration_data_count};
  const double generated =
      fmax(guard_is_int8(guard) ? 2 : 1, fmin(GENERATED_BUDGET / graph_cost(guard->graph), MOST_GENERATED));
  TRY(samples_open(&guard->build->plan, &source, (int64_t)generated, &guard->samples));
  if (!guard_is_int8(guard) || guard->samples.count > 1) return KILN_OK;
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

static bool overflows(const Survey *survey, const Node *node) {
  const ValueRange extent = survey->nodes[node->index].extent;
  return fmaxf(-extent.low, extent.high) > HALF_MAX / OVERFLOW_HEADROOM;
}

// A product rounds its operands too, so it is kept when one of them overflows.
static kiln_status keep_what_overflows(const Guard *guard, const Survey *survey) {
  const Graph *graph = guard->graph;
  const bool *asked = arena_copy(survey->arena, guard->keep_float, graph->nodes.count * sizeof(bool));
  if (!asked) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    guard->keep_float[i] |=
        (node->input_count && overflows(survey, node)) ||
        (node_is_product(node) && (overflows(survey, node->inputs[0]) || overflows(survey, node->inputs[1])));
  }
  guard_tell_kept(guard, asked, "these layers overflow in fp16, or come close, and stay in fp32");
  return KILN_OK;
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
    report(options->callbacks, KILN_LOG_WARNING,
           "the model rescales its input, but behaves as if it was trained on inputs that were scaled already; for "
           "images, say how with --preprocess");
    return KILN_OK;
  }
  plan->self_test.ranges[0] = pixels;
  return survey_run(survey);
}

static kiln_status study_with(Guard *guard, Simulator *simulator) {
  const int64_t held_out = guard_is_int8(guard) ? min64(HELD_OUT_PERIOD, guard->samples.count) : 0;
  Survey survey = {simulator, &guard->samples, held_out, &guard->build->options, .arena = &guard->arena};
  TRY(simulator_open(guard->graph, SIMULATE_ROUNDING, simulator));
  TRY(survey_likeliest_range(guard, &survey));
  fit_self_test_to_data(guard, &survey);
  TRY(choose_trials(guard, &survey));
  TRY(record_expected(guard, simulator));
  return guard_is_int8(guard) ? calibrate(guard, &survey) : keep_what_overflows(guard, &survey);
}

kiln_status guard_study(Guard *guard) {
  Simulator simulator = {0};
  const kiln_status status = study_with(guard, &simulator);
  simulator_close(&simulator);
  return status;
}
