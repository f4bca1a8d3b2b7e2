// Records and compares the reference's values.
#include "support/trace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/reference/reference.h"
#include "base/random.h"
#include "plan/discrepancy.h"
#include "plan/ports.h"
#include "support/testing.h"

static void keep(Trace *trace, const char *name, const Node *node, const void *data) {
  const TracedValue value = {name, ARENA_NEW(&trace->arena, float, node_elements(node)), (size_t)node_elements(node)};
  Node view = *node;
  view.data = data;
  constant_to_floats(&view, value.values);
  assert_ok(LIST_PUSH(&trace->values, value));
}

static kiln_status keep_layer(void *user, const Node *node, const void *data) {
  Trace *trace = user;
  if (node->result_of) keep(trace, arena_string(&trace->arena, node->result_of), node, data);
  return KILN_OK;
}

Trace trace_graph(const Graph *graph, int64_t samples) {
  Trace trace = {0};
  Graph *fixed = graph_copy(graph, samples);
  assert_non_null(fixed);
  trace.inputs = ports_allocate(&fixed->inputs, 1, &trace.arena);
  kiln_buffer *outputs = ports_allocate(&fixed->outputs, 1, &trace.arena);
  Random random = {7};
  for (size_t i = 0; i < fixed->inputs.count; i++) {
    const Node *input = fixed->inputs.items[i].node;
    for (int64_t j = 0; j < node_elements(input); j++)
      node_store(input, &(double){random_uniform(&random, -2, 2)}, (size_t)j, 1, trace.inputs[i].data);
  }
  assert_ok(reference_run(fixed, (const void *const *)ports_pointers(trace.inputs, fixed->inputs.count, &trace.arena),
                          ports_pointers(outputs, fixed->outputs.count, &trace.arena),
                          &(Observer){keep_layer, &trace}));
  for (size_t i = 0; i < fixed->outputs.count; i++) {
    const Port *port = &fixed->outputs.items[i];
    keep(&trace, arena_printf(&trace.arena, "output %s", port->name), port->node, outputs[i].data);
  }
  graph_free(fixed);
  return trace;
}

const TracedValue *trace_find(const Trace *trace, const char *name) {
  for (size_t i = 0; i < trace->values.count; i++)
    if (strcmp(trace->values.items[i].name, name) == 0) return &trace->values.items[i];
  fail_msg("nothing is named %s", name);
  return NULL;
}

double floats_error(const float *got, const float *want, size_t count) {
  Discrepancy discrepancy = {0};
  discrepancy_add(&discrepancy, got, want, count);
  assert_int_equal(discrepancy.count, count);
  return discrepancy_error(&discrepancy, true);
}

double trace_error(const Trace *got, const Trace *want) {
  double worst = 0;
  for (size_t i = 0; i < got->values.count; i++) {
    const TracedValue *a = &got->values.items[i], *b = trace_find(want, a->name);
    assert_int_equal(a->count, b->count);
    worst = fmax(worst, floats_error(a->values, b->values, a->count));
  }
  return worst;
}

void trace_free(Trace *trace) {
  free(trace->values.items);
  arena_free(&trace->arena);
}

int count_ops(const Graph *graph, Op op) {
  int count = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) count += graph->nodes.items[i]->op == op;
  return count;
}
