// The reference behind the backend interface. Unlike a real backend, it allocates as it runs.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/host_timing.h"
#include "backends/reference/reference.h"
#include "base/clock.h"
#include "base/half.h"
#include "engine/engine.h"
#include "graph/input_limits.h"

typedef struct ReferenceProgram {
  Program base;
  Graph *graph;  // for one sample
} ReferenceProgram;

typedef struct ReferenceExecutor {
  Executor base;
  void *ports[];  // the inputs, then the outputs
} ReferenceExecutor;

static const Graph *graph_of(const Program *program) { return ((const ReferenceProgram *)program)->graph; }

static kiln_status probe(int32_t device_index) {
  (void)device_index;
  return KILN_OK;
}

static void release(Program *program) {
  graph_free(((ReferenceProgram *)program)->graph);
  free(program);
}

static kiln_status compile(const CompileRequest *request, Program **result) {
  ReferenceProgram *program = HEAP_NEW(ReferenceProgram, 1);
  if (!program) return error_status();
  program->base =
      (Program){.max_samples = 1, .threads = 1, .description = "plain loops", .arithmetic = KILN_PRECISION_INT8};
  program->graph = graph_copy(request->graph, 1);
  if (!program->graph) {
    release(&program->base);
    return error_status();
  }
  for (size_t i = 0; request->borrowed && i < request->graph->nodes.count; i++) request->borrowed[i] = true;
  *result = &program->base;
  return KILN_OK;
}

static kiln_status save(const Program *program, Writer *saved) {
  (void)program, (void)saved;
  return KILN_OK;
}

static kiln_status open_executor(const Program *program, Executor **result) {
  const Graph *graph = graph_of(program);
  ReferenceExecutor *executor =
      heap_array(1, sizeof *executor + (graph->inputs.count + graph->outputs.count) * sizeof(void *));
  if (!executor) return error_status();
  executor->base.program = program;
  *result = &executor->base;
  return KILN_OK;
}

static void close_executor(Executor *executor) { free(executor); }

static kiln_status run_observed(Executor *executor, const RunRequest *request, const Observer *observer) {
  const Graph *graph = graph_of(executor->program);
  void **inputs = ((ReferenceExecutor *)executor)->ports, **outputs = inputs + graph->inputs.count;
  for (size_t i = 0; i < graph->inputs.count; i++) inputs[i] = request->inputs[i].data;
  for (size_t i = 0; i < graph->outputs.count; i++) outputs[i] = request->outputs[i].data;
  return reference_run(graph, (const void *const *)inputs, outputs, observer);
}

static bool has_infinite_half(const Half *values, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    if (isinf(half_to_float(values[i]))) return true;
  return false;
}

// The indices are at hand only when they are computed, so their readers are checked then.
static void check_indices(Executor *executor, const Node *indices, const int32_t *values) {
  const Graph *graph = graph_of(executor->program);
  for (size_t k = (size_t)indices->index + 1; k < graph->nodes.count; k++) {
    const Node *reader = graph->nodes.items[k];
    if (reader->op != OP_GATHER || !reader->as.gather.checked || reader->inputs[1] != indices) continue;
    for (int64_t i = 0; i < node_elements(indices); i++)
      if (values[i] < 0 || values[i] >= reader->inputs[0]->shape.dims[reader->as.gather.axis])
        checks_record(&executor->failed, CHECK_INDEX, reader->index);
  }
}

static kiln_status check_node(void *user, const Node *node, const void *data) {
  Executor *executor = user;
  if (node->type == KILN_FLOAT16 && has_infinite_half(data, node_elements(node)))
    checks_record(&executor->failed, CHECK_FP16_RANGE, node->index);
  if (input_leaves_range(node, data, 0, (size_t)node_elements(node)) || input_underflows(node, data))
    checks_record(&executor->failed, CHECK_INPUT_RANGE, node->index);
  if (node->type == KILN_INT32) check_indices(executor, node, data);
  return KILN_OK;
}

static kiln_status run(Executor *executor, const RunRequest *request) {
  return run_observed(executor, request, &(Observer){check_node, executor});
}

static kiln_status time_runs(Executor *executor, const RunRequest *request, int32_t repeats, double *seconds) {
  return time_on_host(run, executor, request, repeats, seconds);
}

typedef struct Stopwatch {
  StepProfiles *steps;
  double last;
} Stopwatch;

static kiln_status note_step(void *user, const Node *node, const void *data) {
  (void)data;
  Stopwatch *watch = user;
  const double now = clock_seconds(), seconds = now - watch->last;
  watch->last = now;
  if (!node->input_count) return KILN_OK;
  return LIST_PUSH(watch->steps,
                   (StepProfile){"reference", &node->index, 1, seconds, node_flops(node), (double)node_bytes(node)});
}

static kiln_status profile(Executor *executor, const RunRequest *request, StepProfiles *steps) {
  Stopwatch watch = {steps, clock_seconds()};
  return run_observed(executor, request, &(Observer){note_step, &watch});
}

const Backend reference_backend = {
    .name = "reference",
    .probe = probe,
    .compile = compile,
    .save = save,
    .release = release,
    .open = open_executor,
    .close = close_executor,
    .run = run,
    .time = time_runs,
    .profile = profile,
};
