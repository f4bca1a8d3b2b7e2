// Measures how far a network magnifies rounding, as a long recurrence or a difference of equal sums does. It asks the
// reference, so that a faulty device cannot speak for itself.
#include <math.h>

#include "backends/reference/interpreter.h"
#include "base/callbacks.h"
#include "base/random.h"
#include "graph/bind.h"
#include "plan/ports.h"
#include "plan/self_test.h"

// A rounding or two in reduced precision, and in FP32 what a long sum gathers.
static const float nudges[] = {
    [KILN_PRECISION_FP32] = 0x1p-18f, [KILN_PRECISION_FP16] = 0x1p-10f, [KILN_PRECISION_INT8] = 0x1p-7f};

typedef struct Probe {
  const SelfTest *test;
  const Graph *source, *graph;  // the second is bound
  kiln_precision precision;
  const kiln_callbacks *callbacks;
  Random random;
  Arena arena;
} Probe;

// Whole numbers are left alone: they are mostly exact on every device, and may be indices.
static void nudge(Probe *probe, const Node *node, float *values, float share) {
  for (int64_t i = 0; node->type == KILN_FLOAT32 && i < node_elements(node); i++)
    if (values[i] != floorf(values[i])) values[i] *= 1 + random_uniform(&probe->random, -share, share);
}

// In int8 such roundings show only in the few values that lie next to the middle between two steps.
static void tip_over(Probe *probe, int8_t *values, int64_t count) {
  const float share = nudges[KILN_PRECISION_FP32] * INT8_MAX;
  for (int64_t i = 0; i < count; i++)
    if (values[i] > INT8_MIN && random_uniform(&probe->random, 0, 1) < share) values[i]--;
}

static void nudge_result(void *probe, const Node *node, void *data) {
  if (node_is_quantized(node)) tip_over(probe, data, node_elements(node));
  nudge(probe, node, data, nudges[KILN_PRECISION_FP32]);
}

static kiln_status tell_progress(void *user, const Node *node, const void *data) {
  (void)data;
  const Probe *probe = user;
  return report_progress(probe->callbacks, "self-test", node->index + 1, (int64_t)probe->graph->nodes.count);
}

static kiln_status run(Probe *probe, bool nudged, float **values) {
  const Graph *graph = probe->graph;
  Arena *arena = &probe->arena;
  kiln_buffer *inputs = ports_allocate(&graph->inputs, 1, arena),
              *outputs = ARENA_NEW(arena, kiln_buffer, graph->outputs.count);
  *values = ARENA_NEW(arena, float, self_test_value_count(graph));
  if (!inputs || !outputs || !*values) return error_status();
  self_test_fill(probe->test, graph, 0, inputs);
  for (int i = 0; nudged && i < ports_fed(graph); i++)
    nudge(probe, graph->inputs.items[i].node, inputs[i].data, nudges[probe->precision]);
  const Observer observer = {tell_progress, probe, nudged ? nudge_result : NULL};
  TRY(interpreter_run(&(Interpreter){probe->source, &probe->test->sizes, .observer = &observer}, inputs, outputs,
                      arena));
  self_test_pick(graph, outputs, 0, *values);
  return KILN_OK;
}

// One draw may by chance move the results very little, so a near miss gets more.
static kiln_status measure(Probe *probe, double wanted, double *sensitivity) {
  enum { MOST_DRAWS = 4, NEAR_MISS = 64 };
  float *plain, *moved;
  TRY(run(probe, false, &plain));
  *sensitivity = 0;
  for (int draw = 0; draw < MOST_DRAWS; draw++) {
    TRY(run(probe, true, &moved));
    *sensitivity = fmax(*sensitivity, self_test_error(probe->graph, probe->precision, moved, plain));
    if (*sensitivity >= wanted || *sensitivity * NEAR_MISS < wanted) break;
  }
  return KILN_OK;
}

kiln_status self_test_explain(const SelfTest *test, const Graph *graph, kiln_precision precision, double error,
                              const kiln_callbacks *callbacks, double *sensitivity, bool *explained) {
  enum { MARGIN = 8 };
  *explained = false;
  if (!isfinite(error)) return KILN_OK;
  Graph *bound = graph_bind_symbols(graph, &test->sizes, 0);
  Probe probe = {test, graph, bound, precision, callbacks};
  const kiln_status status = bound ? measure(&probe, error / MARGIN, sensitivity) : error_status();
  *explained = status == KILN_OK && *sensitivity >= error / MARGIN;
  graph_free(bound);
  arena_free(&probe.arena);
  return status;
}
