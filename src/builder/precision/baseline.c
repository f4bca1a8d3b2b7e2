// Chooses the test samples, and records what the FP32 network gives for them.
#include <math.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "builder/comparison.h"
#include "builder/pictures.h"
#include "builder/precision/check.h"
#include "plan/ports.h"

// On 200 samples, a classifier whose true top-1 agreement is 94% reaches 97% only once in 25 times.
enum { HELD_OUT_PERIOD = 5, MOST_GENERATED = 8, FEWEST_TESTS = 200, MOST_TESTS = 1000 };
// As graph_cost counts, and in bytes.
#define GENERATED_BUDGET 2e9
#define TEST_BUDGET 5e10
#define BASELINE_BYTES_BUDGET 2.5e8

kiln_status baseline_open_samples(AccuracyCheck *check) {
  const kiln_build_options *options = &check->build->options;
  const Plan *plan = &check->build->plan;
  const SampleSource source = {options->calibrate, NULL, options->calibration_data, options->calibration_data_count};
  TRY(samples_open(plan, &source, &check->samples));
  check->cost = graph_cost(check->samples.graph);
  // The first generated sample is the self-test's noise. INT8 needs another to hold out, and FP16 a picture.
  const double fewest = check_is_int8(check) || pictures_fit_an_input(plan, check->samples.graph) ? 2 : 1;
  if (check->samples.generated)
    check->samples.count = (int64_t)fmax(fewest, fmin(GENERATED_BUDGET / check->cost, MOST_GENERATED));
  if (!check_is_int8(check) || check->samples.count > 1) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT,
              "%s: INT8 needs at least 2 samples, one of them to check the result on; a few hundred are best",
              check->samples.name);
}

// Spreads the tests evenly over the samples that are held out. Those are often too few for a verdict, so calibration
// samples make up the number.
static void choose_test_samples(AccuracyCheck *check, int64_t period, int64_t wanted) {
  const int64_t held_out = period ? check->samples.count / period : 0, others = check->samples.count - held_out;
  check->held_out_count = min64(held_out, wanted);
  for (int64_t i = 0; i < check->held_out_count; i++)
    check->tests[i].index = (i * held_out / check->held_out_count + 1) * period - 1;
  const int64_t more = wanted - check->held_out_count;
  for (int64_t i = 0; i < more; i++) {
    const int64_t position = i * others / more;  // among the samples that are not held out
    check->tests[check->held_out_count + i].index = position + (period ? position / (period - 1) : 0);
  }
}

static kiln_status create_tests(AccuracyCheck *check, int64_t held_out_period) {
  double bytes = 1;
  for (size_t i = 0; i < check->graph->outputs.count; i++) {
    const Node *output = check->samples.graph->outputs.items[i].node;
    bytes += (double)node_bytes(output) * (output_logits(output) ? 2 : 1);
  }
  const double affordable = fmin(fmax(TEST_BUDGET / check->cost, FEWEST_TESTS), fmax(BASELINE_BYTES_BUDGET / bytes, 2));
  check->test_count = min64(check->samples.count, (int64_t)fmin(affordable, MOST_TESTS));
  check->tests = ARENA_NEW(&check->arena, TestSample, check->test_count);
  if (!check->tests) return error_status();
  choose_test_samples(check, held_out_period, check->test_count);
  return KILN_OK;
}

// Keeps the simulator's results as those of a test sample.
static kiln_status record_results(void *user, const Simulator *simulator, int64_t position) {
  AccuracyCheck *check = user;
  TestSample *test = &check->tests[position];
  const size_t count = check->graph->outputs.count;
  test->outputs = arena_copy(&check->arena, simulator->outputs, count * sizeof *test->outputs);
  test->logits = ARENA_NEW(&check->arena, float *, count);
  if (!test->outputs || !test->logits) return error_status();
  for (size_t i = 0; i < count; i++) {
    kiln_buffer *output = &test->outputs[i];
    const bool has_logits = output_logits(simulator->graph->outputs.items[i].node);
    if (!(output->data = arena_copy(&check->arena, output->data, output->bytes)) ||
        (has_logits && !(test->logits[i] = arena_copy(&check->arena, simulator_logits(simulator, i), output->bytes))))
      return error_status();
  }
  return KILN_OK;
}

static kiln_status run_tests(AccuracyCheck *check, Simulator *simulator) {
  simulator_reset(simulator);
  for (int64_t i = 0; i < check->test_count; i++) {
    TRY(report_progress(check->build->options.callbacks, "baseline", i, check->test_count));
    TRY(samples_load(&check->samples, check->tests[i].index, simulator));
    TRY(simulator_run(simulator, NULL));
    TRY(record_results(check, simulator, i));
  }
  return report_progress(check->build->options.callbacks, "baseline", check->test_count, check->test_count);
}

// The self-test's inputs resemble the data, and stay within the ranges that were calibrated.
static kiln_status prepare_self_test(AccuracyCheck *check, const Statistics *statistics) {
  Build *build = check->build;
  for (int i = 0; !check->samples.generated && i < ports_fed(check->graph); i++)
    if (statistics->nodes[i].extent.low <= statistics->nodes[i].extent.high)
      build->plan.self_test.ranges[i] = statistics->nodes[i].extent;
  if (build->knows_expected && check->samples.generated) return KILN_OK;
  if (!check_starts_with_self_test(check)) return build_expect_from(build, statistics->simulator);
  self_test_pick(check->graph, check->tests[0].outputs, 0, build->plan.self_test.expected);
  build->knows_expected = true;
  return KILN_OK;
}

// How many elements of an output vary about a mean of their own: those of a sample, and the rows of a fixed batch are
// samples too. Where the samples' sizes differ, only a channel has a counterpart in all of them.
static int64_t elements_with_own_mean(const AccuracyCheck *check, int port) {
  const Graph *graph = check->samples.graph;
  const Node *output = graph->outputs.items[port].node;
  const Size channels = shape_last(&check->graph->outputs.items[port].node->shape);
  for (int64_t i = 0; i < check->test_count; i++)
    if (check->tests[i].outputs[port].bytes != node_bytes(output)) return size_is_free(channels) ? 1 : channels;
  const int64_t batch = graph_has_free_batch(graph) ? 1 : graph_fixed_batch(graph);
  return node_elements(output) / (output->shape.rank && output->shape.dims[0] == batch ? batch : 1);
}

// Values that are not finite take no part, as in a comparison. It is -1 when no value is finite.
static double target_variance(const AccuracyCheck *check, int port, int target, int targets) {
  const Node *output = check->graph->outputs.items[port].node;
  const int64_t elements = elements_with_own_mean(check, port);
  double variance = 0, all_rows = 0;
  bool any_finite = !elements;
  for (int64_t element = target; element < elements; element += targets) {
    double count = 0, mean = 0, squares = 0;  // Welford's method, which a large offset does not disturb
    for (int64_t i = 0; i < check->test_count; i++) {
      const int64_t rows = (int64_t)(check->tests[i].outputs[port].bytes / type_size(output->type)) / elements;
      if (element == target) all_rows += (double)rows;
      for (int64_t row = 0; row < rows; row++) {
        double value;
        node_load(output, check->tests[i].outputs[port].data, (size_t)(row * elements + element), 1, &value);
        if (!isfinite(value)) continue;
        const double step = value - mean;
        mean += step / ++count;
        squares += step * (value - mean);
      }
    }
    any_finite |= count > 0;
    if (count > 1) variance += squares / (count - 1);
  }
  return any_finite ? variance * all_rows / (double)check->test_count : -1;
}

// An output that is never finite would pass every comparison unchecked.
static kiln_status find_variances(AccuracyCheck *check) {
  check->variances = ARENA_NEW(&check->arena, Variances, check->graph->outputs.count);
  if (!check->variances) return error_status();
  for (int i = 0; i < ports_received(check->graph); i++) {
    const Port *port = &check->graph->outputs.items[i];
    const int targets = node_is_real(port->node) ? output_targets(&check->build->plan, i) : 0;
    int unchecked = 0;
    for (int target = 0; target < targets; target++)
      unchecked += (check->variances[i].by_target[target] = target_variance(check, i, target, targets)) < 0;
    if (targets && unchecked == targets && !check_is_for_timing_only(check))
      return fail(KILN_ERROR_ACCURACY,
                  "%s: in fp32 the output %s is NaN or infinite on all of %s, so there is nothing to check %s against. "
                  "Give --calibrate inputs that the model is meant for, or use --precision fp32",
                  check->build->path, port->name, check->samples.name, precision_name(check->build->plan.precision));
  }
  return KILN_OK;
}

kiln_status baseline_run(AccuracyCheck *check, Statistics *statistics) {
  statistics->held_out = check_is_int8(check) ? min64(HELD_OUT_PERIOD, check->samples.count) : 0;
  TRY(create_tests(check, statistics->held_out));
  // Where the tests are all the samples in their order, the sweep for the statistics gives their results too.
  const bool one_sweep = !statistics->held_out && check->test_count == check->samples.count;
  if (one_sweep) statistics->results = (ResultObserver){record_results, check};
  TRY(statistics_collect(statistics));
  if (!one_sweep) TRY(run_tests(check, statistics->simulator));
  TRY(find_variances(check));
  return prepare_self_test(check, statistics);
}
