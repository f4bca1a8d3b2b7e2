// Makes the self-test's inputs, and judges its results. Plans depend on which values are drawn and picked here.
#include "plan/self_test.h"

#include <math.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/types.h"
#include "plan/discrepancy.h"
#include "plan/ports.h"

enum { VALUES_PER_OUTPUT = 1024 };

static size_t values_of(const Node *output) { return (size_t)min64(node_elements(output), VALUES_PER_OUTPUT); }

size_t self_test_value_count(const Graph *graph) {
  size_t count = 0;
  for (int i = 0; i < ports_received(graph); i++) count += values_of(graph->outputs.items[i].node);
  return count;
}

kiln_status self_test_create(const Graph *graph, Arena *arena, SelfTest *test) {
  test->ranges = ARENA_NEW(arena, ValueRange, graph->inputs.count);
  test->expected = ARENA_NEW(arena, float, self_test_value_count(graph));
  test->tolerance = 0;
  return test->ranges && test->expected ? KILN_OK : error_status();
}

static void fill_sample(const Node *input, ValueRange range, Random *random, uint8_t *data) {
  const size_t count = (size_t)node_elements(input), size = type_size(input->type);
  for (size_t i = 0; i < count; i++) {
    if (input->type == KILN_FLOAT32) {
      const float value = random_uniform(random, range.low, range.high);
      memcpy(data + i * size, &value, size);
    } else {
      const double value = fmin(floorf(random_uniform(random, range.low, range.high + 1)), range.high);
      elements_from_doubles(input->type, &value, 1, data + i * size);
    }
  }
}

void self_test_fill(const SelfTest *test, const Graph *graph, uint64_t seed, const kiln_buffer *inputs) {
  Random random = {seed};
  for (int i = 0; i < ports_fed(graph); i++) {
    const Node *input = graph->inputs.items[i].node;
    const size_t bytes = node_bytes(input);
    uint8_t *data = inputs[i].data;
    fill_sample(input, test->ranges[i], &random, data);
    for (size_t offset = bytes; offset < inputs[i].bytes; offset += bytes) memcpy(data + offset, data, bytes);
  }
}

void self_test_pick(const Graph *graph, const kiln_buffer *outputs, int64_t sample, float *values) {
  for (int i = 0; i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    const uint8_t *data =
        (const uint8_t *)outputs[i].data + (output->shape.batched ? (size_t)sample * node_bytes(output) : 0);
    const size_t count = values_of(output), stride = count ? (size_t)node_elements(output) / count : 0;
    // The place within each stride moves along, so that the picks do not all fall on one channel.
    for (size_t j = 0; j < count; j++)
      elements_convert(output->type, data + (j * stride + j % stride) * type_size(output->type), KILN_FLOAT32, values++,
                       1);
  }
}

double self_test_error(const Graph *graph, kiln_precision precision, const float *got, const float *want) {
  double worst = 0;
  for (int i = 0; i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    Discrepancy discrepancy = {0};
    discrepancy_add(&discrepancy, got, want, values_of(output));
    if (node_is_real(output) || precision == KILN_PRECISION_FP32)
      worst = fmax(worst, discrepancy_error(&discrepancy, node_is_real(output)));
    got += values_of(output);
    want += values_of(output);
  }
  return worst;
}

typedef struct Trial {
  const Graph *graph;
  kiln_precision precision;
  int32_t samples;
  kiln_context *context;
  kiln_buffer *inputs, *outputs;
  float *values, *first_values;
  Arena arena;
} Trial;

static kiln_status trial_open(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                              Trial *trial) {
  *trial = (Trial){graph, kiln_engine_precision(engine), samples};
  trial->inputs = ports_allocate(&graph->inputs, samples, &trial->arena);
  trial->outputs = ports_allocate(&graph->outputs, samples, &trial->arena);
  trial->values = ARENA_NEW(&trial->arena, float, self_test_value_count(graph));
  trial->first_values = ARENA_NEW(&trial->arena, float, self_test_value_count(graph));
  if (!trial->inputs || !trial->outputs || !trial->values || !trial->first_values) return error_status();
  self_test_fill(test, graph, 0, trial->inputs);
  return kiln_context_create(engine, &trial->context);
}

static kiln_status trial_run(Trial *trial, const float *want, double *error) {
  const Graph *graph = trial->graph;
  TRY(kiln_context_reset(trial->context));
  TRY(kiln_context_run(trial->context, trial->inputs, ports_fed(graph), trial->outputs, ports_received(graph)));
  *error = 0;
  for (int32_t sample = 0; sample < trial->samples; sample++) {
    self_test_pick(graph, trial->outputs, sample, trial->values);
    *error = fmax(*error, self_test_error(graph, trial->precision, trial->values, want));
  }
  return KILN_OK;
}

static void trial_close(Trial *trial) {
  kiln_context_close(trial->context);
  arena_free(&trial->arena);
}

kiln_status self_test_measure(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                              double *error) {
  Trial trial;
  kiln_status status = trial_open(test, graph, engine, samples, &trial);
  if (status == KILN_OK) status = trial_run(&trial, test->expected, error);
  trial_close(&trial);
  return status;
}

// How far the results move when the inputs move by a few roundings. A network that magnifies those, as a long
// recurrence or a difference of equal sums does, cannot be held to the tolerance.
static kiln_status measure_sensitivity(Trial *trial, double *sensitivity) {
  static const float nudges[] = {
      [KILN_PRECISION_FP32] = 0x1p-21f, [KILN_PRECISION_FP16] = 0x1p-10f, [KILN_PRECISION_INT8] = 0x1p-7f};
  const float nudge = nudges[trial->precision];
  memcpy(trial->first_values, trial->values, self_test_value_count(trial->graph) * sizeof(float));
  for (int i = 0; i < ports_fed(trial->graph); i++) {
    if (trial->inputs[i].type != KILN_FLOAT32) continue;
    Random random = {(uint64_t)i};
    float *values = trial->inputs[i].data;
    for (size_t j = 0; j < trial->inputs[i].bytes / sizeof(float); j++)
      values[j] *= 1 + random_uniform(&random, -nudge, nudge);
  }
  return trial_run(trial, trial->first_values, sensitivity);
}

kiln_status self_test_check(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                            const kiln_callbacks *callbacks) {
  enum { SENSITIVITY_MARGIN = 8 };
  Trial trial;
  double error = 0, sensitivity = 0;
  kiln_status status = trial_open(test, graph, engine, samples, &trial);
  if (status == KILN_OK) status = trial_run(&trial, test->expected, &error);
  const bool passed = error <= test->tolerance;
  if (status == KILN_OK && !passed) status = measure_sensitivity(&trial, &sensitivity);
  trial_close(&trial);
  if (status != KILN_OK || passed) return status;
  if (!isfinite(error) || error > SENSITIVITY_MARGIN * sensitivity)
    return fail(
        KILN_ERROR_ACCURACY,
        "the self-test failed on %s at batch %d: the error is %.2g where %.2g is allowed. This is a fault in Kiln or "
        "in the device; another --device may work",
        kiln_engine_device(engine), samples, error, test->tolerance);
  report(
      callbacks, KILN_LOG_WARNING,
      "the self-test proves nothing for this network: its error is %.2g, but rounding its inputs moves the results by "
      "%.2g. Run `kiln verify` on real data",
      error, sensitivity);
  return KILN_OK;
}
