// Prints all that a backend decides about a graph, as text that tools/compare-builds compares.
//
//     trace cpu|simt|mma|wgmma BATCH PLAN     the graph of a plan
//     trace cpu|simt|mma|wgmma BATCH COUNT    so many of each family of the tests' seeded graphs
//
// Each graph's trace starts with "== TITLE", and has a line that starts with "step" for each kernel and lines that
// start with "memory" for its bytes. For a tier of CUDA, the driver in this folder prints most of it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/runtime/program.h"
#include "plan/plan.h"
#include "plan/ports.h"
#include "support/layer_graph.h"
#include "support/op_graph.h"
#include "support/random_graph.h"

enum { CPU_THREADS = 4 };  // fixed, so that a trace does not depend on how busy the machine is

static void print_step(const char *tactic, const int32_t *nodes, size_t count) {
  printf("step %s: nodes", tactic);
  for (size_t i = 0; i < count; i++) printf(" %d", nodes[i]);
  printf("\n");
}

static void print_operand(const char *role, const Operand *operand) {
  if (operand->constant) return;
  printf("  %s %d at %zu, stride %" PRId64 "\n", role, operand->node->index, operand->offset, operand->stride);
}

static void print_cpu_program(const CpuProgram *program) {
  for (const CpuSchedule *s = program->schedules; s < program->schedules + program->schedule_count; s++) {
    printf("samples %d\nmemory %zu\nmemory %zu\n", s->samples, s->memory_bytes, s->scratch_bytes);
    for (size_t i = 0; i < s->steps.count; i++) {
      const Step *step = s->steps.items[i];
      if (!step->phases) continue;
      print_step(step->name, step->nodes.items, step->nodes.count);
      printf("  %d phases of %d parts\n", step->phases, step->parts);
      for (size_t j = 0; j < step->inputs.count; j++) print_operand("reads", &step->inputs.items[j]);
      print_operand("writes", &step->output);
    }
  }
}

static Binding *bind_ports(const PortList *ports, int32_t samples, Arena *arena) {
  const kiln_buffer *buffers = ports_allocate(ports, samples, arena);
  Binding *bindings = buffers ? ARENA_NEW(arena, Binding, ports->count) : NULL;
  for (size_t i = 0; bindings && i < ports->count; i++) bindings[i] = (Binding){buffers[i].data, KILN_HOST};
  return bindings;
}

// Opening an executor builds the CUDA graph, and a profile names the tactics.
static kiln_status print_cuda_program(const Graph *graph, const Program *program) {
  Executor *executor;
  TRY(cuda_backend.open(program, &executor));
  Arena arena = {0};
  StepProfiles steps = {0};
  const int32_t samples = program->max_samples;
  const RunRequest request = {samples, bind_ports(&graph->inputs, samples, &arena),
                              bind_ports(&graph->outputs, samples, &arena)};
  const kiln_status status =
      request.inputs && request.outputs ? cuda_backend.profile(executor, &request, &steps) : error_status();
  for (size_t i = 0; i < steps.count; i++)
    print_step(steps.items[i].tactic, steps.items[i].nodes, (size_t)steps.items[i].node_count);
  free(steps.items);
  arena_free(&arena);
  cuda_backend.close(executor);
  return status;
}

static kiln_status trace(const Backend *backend, const Graph *graph, int32_t batch) {
  if (!graph_has_free_batch(graph)) batch = 1;
  Program *program;
  TRY(backend->compile(&(CompileRequest){graph, &batch, 1, .threads = CPU_THREADS, .tune = KILN_TUNE_NONE}, &program));
  kiln_status status = KILN_OK;
  if (backend == &cpu_backend)
    print_cpu_program((const CpuProgram *)program);
  else
    status = print_cuda_program(graph, program);
  backend->release(program);
  return status;
}

static kiln_status trace_plan(const Backend *backend, const char *path, int32_t batch) {
  Plan plan;
  TRY(plan_open(path, &plan));
  printf("== plan\n");
  const kiln_status status = trace(backend, plan.graph, batch);
  plan_free(&plan);
  return status;
}

// Frees the graph.
static kiln_status trace_seeded(const Backend *backend, const char *family, uint64_t seed, Graph *graph,
                                int32_t batch) {
  printf("== %s %" PRIu64 "\n", family, seed);
  const kiln_status status = graph ? trace(backend, graph, batch) : error_status();
  graph_free(graph);
  return status;
}

static kiln_status trace_seed(const Backend *backend, uint64_t seed, int32_t batch) {
  static const kiln_precision precisions[] = {KILN_PRECISION_FP32, KILN_PRECISION_FP16, KILN_PRECISION_INT8};
  static const kiln_type types[] = {KILN_FLOAT32, KILN_FLOAT16, KILN_INT8};
  TRY(trace_seeded(backend, "ops", seed, op_graph(seed, 1 << 12), batch));
  TRY(trace_seeded(backend, "layers", seed, layer_graph(seed, precisions[seed % 3], 24), batch));
  TRY(trace_seeded(backend, "one layer", seed,
                   single_layer_graph(seed, (LayerForm)(seed / 3 % 3), types[seed % 3], 200), batch));
  for (GraphFamily family = 0; family < FAMILY_COUNT; family++) {
    Graph *graph = (seed % 2 ? random_graph : random_int8_graph)(family, seed);
    TRY(trace_seeded(backend, graph_family_name(family), seed, graph, batch));
  }
  return KILN_OK;
}

int main(int count, char **words) {
  if (count != 4) {
    fprintf(stderr, "usage: trace cpu|simt|mma|wgmma BATCH PLAN|COUNT\n");
    return 2;
  }
  const Backend *backend = strcmp(words[1], "cpu") == 0 ? &cpu_backend : &cuda_backend;
  char limits[64], *end;
  snprintf(limits, sizeof limits, "tier=%s", words[1]);
  setenv("KILN_CUDA_LIMITS", limits, true);
  setenv("KILN_CACHE", "off", true);
  const int32_t batch = (int32_t)strtol(words[2], NULL, 10);
  const uint64_t seeds = strtoull(words[3], &end, 10);
  kiln_status status = *end ? trace_plan(backend, words[3], batch) : KILN_OK;
  for (uint64_t seed = 1; !*end && seed <= seeds && status == KILN_OK; seed++)
    status = trace_seed(backend, seed, batch);
  if (status != KILN_OK) fprintf(stderr, "%s\n", kiln_error_message());
  return status != KILN_OK;
}
