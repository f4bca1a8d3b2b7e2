// Fuzzes plans behind their checksums: it reads one, and if it is small, opens it on the CPU, runs it and saves it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/executable/executable.h"
#include "backends/cuda/executable/weights.h"
#include "engine/engine.h"
#include "fuzz/support/fuzzing.h"
#include "fuzz/support/plan_mutator.h"
#include "plan/ports.h"

enum { MOST_WORK = 100000, MOST_SAMPLES = 8 };

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);   // NOLINT
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {  // NOLINT
  return mutate_plan(data, size, capacity, seed);
}

static double padded_size(const Node *image, const Window *window) {
  double size = fmax((double)image->shape.dims[3], 1);
  for (int i = 0; i < 2; i++) size *= (double)image->shape.dims[1 + i] + window->before[i] + window->after[i];
  return size;
}

static bool is_small(const Plan *plan) {
  double work = 0;
  for (size_t i = 0; i < plan->graph->nodes.count; i++) {
    const Node *node = plan->graph->nodes.items[i];
    double size = node->op == OP_POOL ? (double)node->as.pool.window.size[0] * node->as.pool.window.size[1] : 1;
    for (int axis = 0; axis < node->shape.rank; axis++) size *= fmax((double)node->shape.dims[axis], 1);
    work += size + node_flops(node) / 8;
    if (node->op == OP_CONV) work += padded_size(node->inputs[0], &node->as.conv.window);
    if (node->op == OP_POOL) work += padded_size(node->inputs[0], &node->as.pool.window);
  }
  return work <= MOST_WORK && plan->batches[plan->batch_count - 1] <= MOST_SAMPLES;
}

static void read_cuda_section(Span section, const Graph *graph) {
  enum { MOST_BYTES = 1 << 16 };
  static uint8_t packed[MOST_BYTES];
  Executable executable;
  if (fuzz_accepted(executable_read(section, &executable)) && fuzz_accepted(executable_check(&executable, graph))) {
    for (const WeightBuffer *buffer = executable.weights; buffer < executable.weights + executable.weight_count;
         buffer++)
      if (buffer->bytes <= MOST_BYTES)
        fuzz_accepted(recipe_follow(buffer->recipe, graph, packed + MOST_BYTES - buffer->bytes, buffer->bytes));
  }
  executable_free(&executable);
}

static void run(kiln_engine *engine, Arena *arena) {
  static const uint8_t pixels[5 * 7 * 3];
  const Plan *plan = &engine->plan;
  const kiln_buffer *inputs = ports_allocate(&plan->graph->inputs, plan->batches[plan->batch_count - 1], arena);
  kiln_buffer *outputs = ARENA_NEW(arena, kiln_buffer, engine->output_count);
  kiln_context *context;
  if (!inputs || !outputs || !fuzz_accepted(kiln_context_create(engine, &context))) return;
  self_test_fill(&plan->self_test, plan->graph, 1, inputs);
  fuzz_accepted(kiln_context_run(context, inputs, engine->input_count, outputs, engine->output_count));
  const kiln_frame frame = {sizeof frame, pixels, 5, 7, .pixels = KILN_RGB};
  fuzz_accepted(kiln_context_run_frame(context, &frame, NULL, 1, outputs, engine->output_count));
  kiln_context_close(context);
}

static void save_and_read(const kiln_engine *engine, Arena *arena) {
  size_t bytes;
  Plan again;
  if (!fuzz_accepted(kiln_engine_save_memory(engine, NULL, 0, &bytes))) return;
  uint8_t *saved = arena_array(arena, bytes, 1);
  FUZZ_REQUIRE(saved && kiln_engine_save_memory(engine, saved, bytes, &bytes) == KILN_OK);
  FUZZ_REQUIRE(plan_open_memory((Span){saved, bytes}, &again) == KILN_OK);
  plan_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  uint8_t *content = arena_copy(&arena, data, size);
  FUZZ_REQUIRE(content);
  mend_plan(content, size);
  Plan plan;
  if (fuzz_accepted(plan_open_memory((Span){content, size}, &plan))) {
    for (size_t i = 0; i < plan.kernels.count; i++)
      if (strcmp(plan.kernels.items[i].backend, "cuda") == 0)
        read_cuda_section(plan.kernels.items[i].bytes, plan.graph);
    kiln_engine *engine;
    const kiln_open_options options = {sizeof options, "cpu", 1};
    if (is_small(&plan) && fuzz_accepted(kiln_engine_open_memory(content, size, &options, &engine))) {
      run(engine, &arena);
      save_and_read(engine, &arena);
      kiln_engine_close(engine);
    }
    plan_free(&plan);
  }
  arena_free(&arena);
  return 0;
}
