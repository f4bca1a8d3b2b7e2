// The CPU backend's sweep.
#include "support/cpu_sweep.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/host.h"
#include "backends/cpu/select/select.h"
#include "backends/cpu/select/tactics/variants.h"
#include "backends/cpu/select/working_graph.h"
#include "backends/reference/reference.h"
#include "base/types.h"

enum { MAX_PORTS = 16, POISON = 0xff, GUARD_BYTES = 64, MOST_LEVELS = 2, ROUNDED_ONE_IN = 20 };
#define TOLERANCE 2e-5  // of the largest expected value, or of 1

typedef struct Case {
  Graph *graph, *batched, *working;
  bool int8, one_multiplier;
  Random random;
  int32_t samples;
  void *inputs[MAX_PORTS], *expected, *result;
  uint8_t *variants;
  WeightOwner weight_owner;
  Writer *steps_seen;
  InputMaker *make_input;
} Case;

static const Node *output_of(const Case *c) { return c->batched->outputs.items[0].node; }

static kiln_status compare(const Case *c) {
  const Node *node = output_of(c);
  // An int8 value that lies between two levels may round either way, and takes a few later values with it.
  int64_t spare = c->int8 ? 2 + node_elements(node) / ROUNDED_ONE_IN : 0;
  double scale = 1, expected, result;
  for (size_t i = 0; i < (size_t)node_elements(node); i++) {
    node_load(node, c->expected, i, 1, &expected);
    if (isfinite(expected)) scale = fmax(scale, fabs(expected));
  }
  for (size_t i = 0; i < (size_t)node_elements(node); i++) {
    node_load(node, c->expected, i, 1, &expected);
    node_load(node, c->result, i, 1, &result);
    const size_t size = type_size(node->type);
    if (!memcmp((char *)c->result + i * size, (char *)c->expected + i * size, size)) continue;
    if (isnan(result) && isnan(expected)) continue;
    const double error = node_is_real(node) || c->int8 ? fabs(result - expected) : INFINITY;
    if (error <= TOLERANCE * scale || (error <= MOST_LEVELS * RANDOM_GRAPH_COARSEST_SCALE && spare-- > 0)) continue;
    return fail(KILN_ERROR_ACCURACY, "element %zu is %.9g, not %.9g", i, result, expected);
  }
  return KILN_OK;
}

static kiln_status check_poison(const void *data, size_t bytes, const char *what) {
  for (size_t i = 0; i < bytes; i++)
    if (((const uint8_t *)data)[i] != POISON) return fail(KILN_ERROR_INTERNAL, "byte %zu of %s was written", i, what);
  return KILN_OK;
}

static void poison_tensor(char *memory, const Operand *operand) {
  const size_t size = type_size(operand->node->type), row = (size_t)shape_last(&operand->node->shape) * size;
  for (size_t i = 0; i * row < node_bytes(operand->node); i++)
    memset(memory + operand->offset + i * (size_t)operand->stride * size, POISON, row);
}

// Once all that the steps may write is poisoned again, the executor's whole memory must be.
static kiln_status check_guards(const CpuProgram *program, const CpuExecutor *executor) {
  for (int32_t thread = 0; thread < program->base.threads; thread++) {
    const int32_t owner = executor->spread.data ? thread : 0;
    char *memory = executor_memory(executor, owner);
    for (const CpuSchedule *s = program->schedules; s < program->schedules + program->schedule_count; s++) {
      memset(executor_scratch(executor, owner), POISON, s->scratch_bytes);
      for (size_t i = 0; i < s->graph->inputs.count; i++) poison_tensor(memory, &s->inputs[i]);
      for (size_t i = 0; i < s->steps.count; i++) {
        const Step *step = s->steps.items[i];
        if (step->parts > 1) memset(executor_shared_scratch(executor, thread), POISON, step->scratch_bytes);
        if (!step->chain_end) poison_tensor(memory, &step->output);
        memset(memory + step->shared_offset, POISON, step->shared_bytes);
      }
    }
  }
  TRY(check_poison(executor->common.data, executor->common.bytes, "the memory between tensors"));
  return check_poison(executor->spread.data, executor->spread.bytes, "the memory between other threads' tensors");
}

static kiln_status run_program(Case *c, const CpuProgram *program) {
  CpuExecutor *executor;
  TRY(cpu_executor_open(program, &executor));
  Binding inputs[MAX_PORTS], output = {c->result};
  for (size_t i = 0; i < c->graph->inputs.count; i++) inputs[i] = (Binding){c->inputs[i]};
  const size_t bytes = node_bytes(output_of(c));
  memset(executor->common.data, POISON, executor->common.bytes);
  if (executor->spread.data) memset(executor->spread.data, POISON, executor->spread.bytes);
  memset(c->result, POISON, bytes + GUARD_BYTES);
  cpu_executor_run(executor, &(RunRequest){c->samples, inputs, &output});
  const kiln_status status = check_guards(program, executor);
  cpu_executor_close(executor);
  TRY(status);
  TRY(check_poison((char *)c->result + bytes, GUARD_BYTES, "the memory after the output"));
  return compare(c);
}

// Caches far smaller than real ones make these small graphs take the paths of large ones.
static kiln_status run_settings(Case *c, const Kernels *kernels) {
  CpuSettings settings = {kernels, .cycles_per_part = 1, .variants = c->variants, .weight_owner = c->weight_owner};
  settings.threads = (int32_t)max64(1, random_between(&c->random, -1, 4));
  settings.cache_bytes = (size_t)4096 << random_between(&c->random, 0, 9);
  settings.chaining = (Chaining)random_between(&c->random, CHAIN_NEVER, CHAIN_ALWAYS);
  settings.one_multiplier = c->one_multiplier;
  settings.guarded = random_between(&c->random, 0, 1);
  CpuProgram *program;
  TRY(cpu_program_create(c->working, &settings, c->samples, 0, &program));
  for (size_t i = 0; i < program->schedules[0].steps.count; i++) {
    const char *name = program->schedules[0].steps.items[i]->name;
    if (!strstr(writer_text(c->steps_seen), name)) write_format(c->steps_seen, "%s\n", name);
  }
  const kiln_status status = run_program(c, program);
  cpu_program_free(program);
  if (status == KILN_OK) return KILN_OK;
  return error_context("%s, %d threads, %d samples, cache %zu, chaining %d", kernels->name, settings.threads,
                       c->samples, settings.cache_bytes, settings.chaining);
}

static bool use_variant(Case *c, const Kernels *kernels, int variant) {
  bool fits_any = variant == VARIANT_DIRECT;
  for (size_t i = 0; i < c->working->nodes.count; i++) {
    Convolution shape;
    if (!layer_convolution_of(c->working->nodes.items[i], &shape) || !variant_fits(kernels, &shape, variant)) continue;
    c->variants[i] = (uint8_t)variant;
    fits_any = true;
  }
  return fits_any;
}

static void spoil(void *context, const Node *constant) {
  (void)context;
  memset((void *)constant->data, POISON, node_bytes(constant));
}

// A kernel that has been dropped must not be read again. No run of the case can follow this one.
static kiln_status run_dropping_kernels(Case *c) {
  if (cpu_has_batched_schedules(c->working, c->samples)) return KILN_OK;
  const Kernels *kernels = host_kernel_set(0);
  use_variant(c, kernels, VARIANT_DIRECT);
  use_variant(c, kernels, (int)random_between(&c->random, 0, VARIANT_COUNT - 1));
  c->weight_owner = (WeightOwner){spoil};
  return run_settings(c, kernels) == KILN_OK ? KILN_OK : error_context("with kernels dropped");
}

static kiln_status run_case(Case *c) {
  c->samples = (int32_t)max64(1, random_between(&c->random, -6, 9));
  c->batched = graph_copy(c->graph, c->samples);
  c->working = cpu_working_graph(c->graph, &(const int32_t *){NULL});
  if (!c->batched || !c->working) return error_status();
  if (c->graph->inputs.count > MAX_PORTS) return fail(KILN_ERROR_LIMIT, "too many inputs");
  for (size_t i = 0; i < c->graph->inputs.count; i++)
    if (!(c->inputs[i] = c->make_input(&c->graph->inputs.items[i], c->samples, &c->random))) return error_status();
  c->expected = heap_array(1, node_bytes(output_of(c)));
  c->result = heap_array(1, node_bytes(output_of(c)) + GUARD_BYTES);
  c->variants = HEAP_NEW(uint8_t, c->working->nodes.count);
  if (!c->expected || !c->result || !c->variants) return error_status();
  TRY(reference_run(c->batched, (const void *const *)c->inputs, &c->expected, NULL));
  for (int variant = 0; variant < VARIANT_COUNT; variant++) {
    for (int set = 0; host_kernel_set(set); set++)
      if (use_variant(c, host_kernel_set(set), variant) && run_settings(c, host_kernel_set(set)) != KILN_OK)
        return error_context("variant %d", variant);
  }
  return run_dropping_kernels(c);
}

kiln_status cpu_sweep_graph(Graph *graph, bool int8, uint64_t seed, InputMaker *make_input, Writer *steps_seen) {
  Case c = {graph,
            .int8 = int8,
            .one_multiplier = seed % 2,
            .random = {seed},
            .steps_seen = steps_seen,
            .make_input = make_input};
  const kiln_status status = c.graph ? run_case(&c) : error_status();
  for (int i = 0; i < MAX_PORTS; i++) free(c.inputs[i]);
  free(c.expected);
  free(c.result);
  free(c.variants);
  graph_free(c.working);
  graph_free(c.batched);
  graph_free(c.graph);
  return status;
}

kiln_status cpu_sweep(GraphFamily family, bool int8, uint64_t first_seed, int32_t count, Writer *steps_seen) {
  for (uint64_t seed = first_seed; seed < first_seed + (uint64_t)count; seed++) {
    Graph *graph = (int8 ? random_int8_graph : random_graph)(family, seed);
    if (cpu_sweep_graph(graph, int8, seed, random_input, steps_seen) != KILN_OK)
      return error_context("%s%s, seed %llu", int8 ? "int8 " : "", graph_family_name(family), (unsigned long long)seed);
  }
  return KILN_OK;
}
