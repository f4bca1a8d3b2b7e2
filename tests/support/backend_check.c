// Holds backends to the reference.
#include "support/backend_check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/reference/reference.h"
#include "support/random_graph.h"

enum { POISON = 0xff, GUARD_BYTES = 64 };

static kiln_status make_inputs(const Graph *graph, Random *random, Samples *samples, void **data) {
  Binding *inputs = ARENA_NEW(&samples->arena, Binding, graph->inputs.count);
  if (!inputs) return error_status();
  samples->request.inputs = inputs;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    void *elements = random_input(&graph->inputs.items[i], samples->request.samples, random);
    if (elements) data[i] = arena_copy(&samples->arena, elements, node_bytes(samples->graph->inputs.items[i].node));
    free(elements);
    if (!data[i]) return error_status();
    inputs[i].data = data[i];
  }
  return KILN_OK;
}

kiln_status samples_create(const Graph *graph, int32_t count, uint64_t seed, Samples *samples) {
  *samples = (Samples){graph_copy(graph, count), .request = {count}};
  void **inputs = ARENA_NEW(&samples->arena, void *, graph->inputs.count);
  Binding *outputs = ARENA_NEW(&samples->arena, Binding, graph->outputs.count);
  samples->expected = ARENA_NEW(&samples->arena, void *, graph->outputs.count);
  if (!samples->graph || !inputs || !outputs || !samples->expected) return error_status();
  samples->request.outputs = outputs;
  TRY(make_inputs(graph, &(Random){seed}, samples, inputs));
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const size_t bytes = node_bytes(samples->graph->outputs.items[i].node);
    samples->expected[i] = arena_array(&samples->arena, 1, bytes);
    outputs[i].data = arena_array(&samples->arena, 1, bytes + GUARD_BYTES);
    if (!samples->expected[i] || !outputs[i].data) return error_status();
    memset(outputs[i].data, POISON, bytes + GUARD_BYTES);
  }
  return reference_run(samples->graph, (const void *const *)inputs, samples->expected, NULL);
}

void samples_free(Samples *samples) {
  graph_free(samples->graph);
  arena_free(&samples->arena);
  *samples = (Samples){0};
}

static double element_at(const Node *node, const void *data, size_t index) {
  double value;
  node_load(node, data, index, 1, &value);
  return value;
}

static kiln_status compare(const Node *node, const uint8_t *result, const void *expected, double tolerance,
                           double stray_tolerance) {
  const size_t count = (size_t)node_elements(node);
  double scale = 1;
  for (size_t i = 0; i < count; i++)
    if (isfinite(element_at(node, expected, i))) scale = fmax(scale, fabs(element_at(node, expected, i)));
  const double allowed = (node->type == KILN_FLOAT64 ? 1e-12 : tolerance) * scale;
  size_t strays_left = count / 50;
  for (size_t i = 0; i < count; i++) {
    const double got = element_at(node, result, i), wanted = element_at(node, expected, i);
    const size_t size = type_size(node->type);
    if (node_is_real(node) ? got == wanted || fabs(got - wanted) <= allowed || (isnan(got) && isnan(wanted))
                           : memcmp(result + i * size, (const uint8_t *)expected + i * size, size) == 0)
      continue;
    if (stray_tolerance == 0 || !(fabs(got - wanted) <= stray_tolerance * scale) || strays_left-- == 0)
      return fail(KILN_ERROR_ACCURACY, "element %zu of %s is %.9g, not %.9g", i, shape_text(&node->shape).text, got,
                  wanted);
  }
  for (size_t i = 0; i < GUARD_BYTES; i++)
    if (result[node_bytes(node) + i] != POISON) return fail(KILN_ERROR_INTERNAL, "the memory after it was written");
  return KILN_OK;
}

kiln_status samples_compare(const Samples *samples, double tolerance) {
  for (size_t i = 0; i < samples->graph->outputs.count; i++) {
    const Port *port = &samples->graph->outputs.items[i];
    if (compare(port->node, samples->request.outputs[i].data, samples->expected[i], tolerance,
                samples->stray_tolerance) != KILN_OK)
      return error_context("output %s", port->name);
    memset(samples->request.outputs[i].data, POISON, node_bytes(port->node));
  }
  return KILN_OK;
}

kiln_status samples_check(const Samples *samples, const Backend *backend, Executor *executor, double tolerance) {
  TRY(backend->run(executor, &samples->request));
  if (check_failed(&executor->failed, CHECK_FP16_RANGE)) return fail(KILN_ERROR_ACCURACY, "it reports an overflow");
  return samples_compare(samples, tolerance);
}

static kiln_status list_tactics(const BackendCheck *check, Executor *executor, const RunRequest *request) {
  StepProfiles steps = {0};
  const kiln_status status = check->backend->profile(executor, request, &steps);
  for (size_t i = 0; i < steps.count; i++) write_format(check->tactics, "%s\n", steps.items[i].tactic);
  free(steps.items);
  return status;
}

static kiln_status round_inputs(Samples *samples, float grain) {
  const PortList *ports = &samples->graph->inputs;
  const void **inputs = ARENA_NEW(&samples->arena, const void *, ports->count);
  if (!inputs) return error_status();
  for (size_t i = 0; i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    void *values = samples->request.inputs[i].data;
    for (size_t j = 0; j < (size_t)node_elements(node) && node_is_real(node); j++)
      node_store(node, &(double){rint(element_at(node, values, j) / grain) * grain}, j, 1, values);
    inputs[i] = values;
  }
  return reference_run(samples->graph, inputs, samples->expected, NULL);
}

kiln_status backend_check(const BackendCheck *check) {
  const Backend *backend = check->backend;
  const CompileRequest request = {check->graph, &check->samples, 1, .tune = check->tune};
  Samples samples;
  Program *program = NULL;
  Executor *executor = NULL;
  kiln_status status = samples_create(check->graph, check->samples, check->seed, &samples);
  samples.stray_tolerance = check->stray_tolerance;
  if (status == KILN_OK && check->grain != 0) status = round_inputs(&samples, check->grain);
  if (status == KILN_OK) status = backend->compile(&request, &program);
  if (status == KILN_OK) status = backend->open(program, &executor);
  if (status == KILN_OK) status = samples_check(&samples, backend, executor, check->tolerance);
  if (status == KILN_OK && check->tactics) status = list_tactics(check, executor, &samples.request);
  if (executor) backend->close(executor);
  if (program) backend->release(program);
  samples_free(&samples);
  return status;
}
