// Makes the self-test's inputs, and judges its results. Plans depend on which values are drawn and picked here.
#include "plan/self_test.h"

#include <math.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/types.h"
#include "graph/bind.h"
#include "plan/discrepancy.h"
#include "plan/ports.h"

enum { VALUES_PER_OUTPUT = 1024 };

size_t self_test_values_of(const Node *output) { return (size_t)min64(node_elements(output), VALUES_PER_OUTPUT); }

size_t self_test_value_count(const Graph *graph) {
  size_t count = 0;
  for (int i = 0; i < ports_received(graph); i++) count += self_test_values_of(graph->outputs.items[i].node);
  return count;
}

kiln_status self_test_create(const Graph *graph, Arena *arena, SelfTest *test) {
  test->ranges = ARENA_NEW(arena, ValueRange, graph->inputs.count);
  test->count = self_test_value_count(graph);
  test->expected = ARENA_NEW(arena, float, test->count);
  test->tolerance = 0;
  return test->ranges && test->expected ? KILN_OK : error_status();
}

static void fill_sample(const Node *input, ValueRange range, Random *random, uint8_t *data) {
  const size_t count = (size_t)node_elements(input), size = type_size(input->type);
  for (size_t i = 0; i < count; i++) {
    const double value = node_is_real(input)
                             ? random_uniform(random, range.low, range.high)
                             : fmin(floorf(random_uniform(random, range.low, range.high + 1)), range.high);
    elements_from_doubles(input->type, &value, 1, data + i * size);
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

// The buffers may be those of the same model at fixed sizes, where an int64 output may have been narrowed.
void self_test_pick(const Graph *graph, const kiln_buffer *outputs, int64_t sample, float *values) {
  for (int i = 0; i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    const int64_t rows = output->shape.batched ? output->shape.dims[0] : 0;
    const int64_t samples = rows && outputs[i].shape.dims[0] ? max64(outputs[i].shape.dims[0] / rows, 1) : 1;
    const size_t elements = (size_t)(buffer_elements(&outputs[i]) / samples), size = type_size(outputs[i].type);
    const size_t count = self_test_values_of(output), stride = count && elements > count ? elements / count : 1;
    const size_t first = samples > 1 ? (size_t)sample * elements : 0;
    memset(values, 0, count * sizeof *values);
    // The place within each stride moves along, so that the picks do not all fall on one channel.
    for (size_t j = 0; j < count && j < elements; j++)
      elements_convert(outputs[i].type, (const uint8_t *)outputs[i].data + (first + j * stride + j % stride) * size,
                       KILN_FLOAT32, &values[j], 1);
    values += count;
  }
}

double self_test_error(const Graph *graph, kiln_precision precision, const float *got, const float *want) {
  double worst = 0;
  for (int i = 0; i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    Discrepancy discrepancy = {0};
    discrepancy_add(&discrepancy, got, want, self_test_values_of(output));
    if (node_is_real(output) || precision == KILN_PRECISION_FP32)
      worst = fmax(worst, discrepancy_error(&discrepancy, node_is_real(output)));
    got += self_test_values_of(output);
    want += self_test_values_of(output);
  }
  return worst;
}

static kiln_status run_test(const SelfTest *test, const Graph *source, const Graph *graph, kiln_context *context,
                            kiln_precision precision, int32_t samples, Arena *arena, double *error) {
  kiln_buffer *inputs = ports_allocate(&graph->inputs, samples, arena),
              *outputs = ports_allocate_outputs(source, graph, samples, arena);
  float *values = ARENA_NEW(arena, float, self_test_value_count(graph));
  if (!inputs || !outputs || !values) return error_status();
  self_test_fill(test, graph, 0, inputs);
  TRY(kiln_context_run(context, inputs, ports_fed(graph), outputs, ports_received(graph)));
  for (int32_t sample = 0; sample < samples; sample++) {
    self_test_pick(graph, outputs, sample, values);
    *error = fmax(*error, self_test_error(graph, precision, values, test->expected));
  }
  return KILN_OK;
}

kiln_status self_test_measure(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                              double *error) {
  *error = 0;
  if (isinf(test->tolerance)) return KILN_OK;
  Graph *bound = NULL;
  if (graph_needs_binding(graph) && !(bound = graph_bind_symbols(graph, &test->sizes, 0))) return error_status();
  kiln_context *context = NULL;
  Arena arena = {0};
  kiln_status status = kiln_internal_create_test_context(engine, &context);
  if (status == KILN_OK)
    status =
        run_test(test, graph, bound ? bound : graph, context, kiln_engine_precision(engine), samples, &arena, error);
  arena_free(&arena);
  kiln_context_close(context);
  graph_free(bound);
  return status;
}

kiln_status self_test_check(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                            const kiln_callbacks *callbacks) {
  double error = 0, sensitivity = 0;
  TRY(self_test_measure(test, graph, engine, samples, &error));
  if (error <= test->tolerance) return KILN_OK;
  bool explained;
  TRY(self_test_explain(test, graph, kiln_engine_precision(engine), error, callbacks, &sensitivity, &explained));
  if (!explained)
    return fail(
        KILN_ERROR_ACCURACY,
        "the self-test failed on %s at batch %d: the error is %.2g where %.2g is allowed. This is a fault in Kiln or "
        "in the device; another --device may work",
        kiln_engine_device(engine), samples, error, test->tolerance);
  report(callbacks, KILN_LOG_WARNING,
         "the self-test proves nothing for this network: its error is %.2g, but a few roundings move the results by "
         "%.2g. Run `kiln verify` on real data",
         error, sensitivity);
  return KILN_OK;
}
