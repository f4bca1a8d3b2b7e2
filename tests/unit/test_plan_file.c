// An open engine does not depend on its plan's file, though it keeps only the weights that it goes on reading.
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/engine.h"
#include "plan/ports.h"
#include "support/models.h"
#include "support/op_graph.h"
#include "support/plans.h"
#include "support/random_graph.h"
#include "support/testing.h"

enum { WIDTH = 256 };
static char path[PATH_MAX];
static float input[WIDTH], want[WIDTH];

// The CPU packs the dense layer's weights, and reads the table in place.
static kiln_status dense_and_table(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {1}};
  Node *x = MODEL_INPUT(importer, "x", -1, WIDTH);
  Node *rows = op_cast(graph, op_multiply(graph, x, op_real(graph, 40000)), KILN_INT32);
  Node *looked_up = op_gather(graph, make_weights(&maker, SHAPE(40000), -1, 1), rows, 0, 0);
  return import_output(importer, "y", op_add(graph, make_dense(&maker, x, WIDTH), looked_up), KILN_FLOAT32);
}

static kiln_engine *save_and_open(const char *device) {
  kiln_engine *built, *opened;
  fill_floats(input, WIDTH, 0, 1, 1);
  assert_ok(model_build(dense_and_table, (kiln_build_options){.device = device, .tune = KILN_TUNE_NONE}, &built));
  assert_ok(model_run(built, input, 1, want));
  assert_ok(kiln_engine_save(built, path));
  kiln_engine_close(built);
  assert_ok(kiln_engine_open(path, &(kiln_open_options){sizeof(kiln_open_options), device, 1}, &opened));
  return opened;
}

static void assert_same_answer(kiln_engine *engine) {
  float got[WIDTH];
  assert_ok(model_run(engine, input, 1, got));
  assert_memory_equal(got, want, sizeof got);
}

TEST(a_file_that_is_cut_short_or_overwritten_changes_no_answer) {
  static const char *const devices[] = {"cpu", "reference"};
  for (size_t i = 0; i < COUNT_OF(devices); i++) {
    kiln_engine *engine = save_and_open(devices[i]);
    size_t bytes;
    assert_int_equal(truncate(path, 0), 0);
    assert_same_answer(engine);
    assert_int_equal(truncate(path, 1 << 20), 0);
    assert_same_answer(engine);
    if (i == 0) assert_fails(kiln_engine_save_memory(engine, NULL, 0, &bytes), KILN_ERROR_FILE, "has been overwritten");
    assert_same_answer(engine);
    kiln_engine_close(engine);
  }
}

TEST(an_open_plan_can_be_saved_over_its_own_file_and_after_that_is_gone) {
  kiln_engine *first = save_and_open("cpu"), *second, *third;
  const kiln_open_options options = {sizeof options, "cpu", 1};
  assert_fails(kiln_engine_save(first, BUILD_FOLDER), KILN_ERROR_FILE, "a folder");
  assert_ok(kiln_engine_save(first, path));
  assert_true(kiln_is_plan(path) && !kiln_is_plan(BUILD_FOLDER));
  assert_ok(kiln_engine_open(path, &options, &second));
  unlink(path);
  assert_ok(kiln_engine_save(second, path));
  assert_ok(kiln_engine_open(path, &options, &third));
  kiln_engine *engines[] = {first, second, third};
  for (size_t i = 0; i < COUNT_OF(engines); i++) {
    assert_same_answer(engines[i]);
    kiln_engine_close(engines[i]);
  }
}

static const kiln_buffer *run_seeded(kiln_engine *engine, Arena *arena) {
  const Plan *plan = &engine->plan;
  const kiln_buffer *inputs = ports_allocate(&plan->graph->inputs, 1, arena);
  kiln_buffer *outputs = ports_allocate(&plan->graph->outputs, 1, arena);
  kiln_context *context;
  self_test_fill(&plan->self_test, plan->graph, 0, inputs);
  assert_ok(kiln_context_create(engine, &context));
  assert_ok(kiln_context_run(context, inputs, engine->input_count, outputs, engine->output_count));
  kiln_context_close(context);
  return outputs;
}

// Only whole pages get dropped, so this spoils the constants of small graphs itself.
TEST(the_cpu_reads_only_the_constants_that_it_has_borrowed) {
  int spoiled = 0;
  for (uint64_t seed = 0; seed < 300; seed++) {
    const GraphFamily family = (GraphFamily)(seed / 3 % FAMILY_COUNT);
    Graph *graph =
        seed % 3 == 0 ? op_graph(seed / 3, 64) : (seed % 3 == 1 ? random_graph : random_int8_graph)(family, seed);
    Plan plan;
    kiln_engine *engine;
    Arena arena = {0};
    assert_ok(plan_around(graph, &plan));
    assert_ok(kiln_internal_create_engine(&plan, &(kiln_open_options){.device = "cpu", .threads = 1}, KILN_TUNE_NONE,
                                          &engine));
    const kiln_buffer *before = run_seeded(engine, &arena);
    for (size_t i = 0; i < graph->nodes.count; i++) {
      const Node *node = graph->nodes.items[i];
      if (node->op != OP_CONSTANT || engine->borrowed[i]) continue;
      memset((void *)node->data, 0x55, node_bytes(node));
      spoiled++;
    }
    const kiln_buffer *after = run_seeded(engine, &arena);
    for (int i = 0; i < engine->output_count; i++)
      if (memcmp(before[i].data, after[i].data, before[i].bytes) != 0) fail_msg("seed %d", (int)seed);
    kiln_engine_close(engine);
    arena_free(&arena);
  }
  assert_true(spoiled > 300);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_that_is_cut_short_or_overwritten_changes_no_answer),
      cmocka_unit_test(an_open_plan_can_be_saved_over_its_own_file_and_after_that_is_gone),
      cmocka_unit_test(the_cpu_reads_only_the_constants_that_it_has_borrowed),
  };
  snprintf(path, sizeof path, "%s/test-%d.plan", BUILD_FOLDER, (int)getpid());
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  unlink(path);
  return failures;
}
