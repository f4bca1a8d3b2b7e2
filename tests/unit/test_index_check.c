// An index outside an embedding's table is an error on every device, and costs the next run nothing.
#include "engine/engine.h"
#include "ops/checked.h"
#include "support/gpu.h"
#include "support/models.h"
#include "support/plans.h"
#include "support/testing.h"

enum { ROWS = 5, MOST_SAMPLES = 4 };

// Row i of the table holds i + 1. The indices are computed, so that no check of the input could stand in.
static Graph *network(void) {
  Graph *g = graph_create();
  Node *table = op_add(g, op_expand_dims(g, op_iota(g, ROWS), 1), op_real(g, 1));
  Node *x = graph_add_input(g, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 1));
  assert_ok(graph_begin_layer(g, "words"));
  assert_ok(graph_add_output(g, "y", op_look_up(g, table, op_subtract(g, x, op_real(g, 1)), 0, 0, NULL)));
  assert_ok(graph_tidy(g));
  return g;
}

static kiln_status run(kiln_context *context, float *x, float *y, int count) {
  const kiln_buffer input = host_floats(x, (kiln_shape){2, {count, 1}});
  kiln_buffer output = host_floats(y, (kiln_shape){3, {count, 1, 1}});
  return kiln_context_run(context, &input, 1, &output, 1);
}

TEST(an_index_out_of_range_fails_only_its_own_run) {
  static const char *const devices[] = {"cpu", "cuda", "reference"};
  for (size_t i = 0; i < COUNT_OF(devices); i++) {
    Plan plan;
    kiln_engine *engine;
    kiln_context *context;
    assert_ok(plan_around(network(), &plan));
    plan.batches[0] = MOST_SAMPLES;
    assert_ok(kiln_internal_create_engine(&plan, &(kiln_open_options){.device = devices[i]}, KILN_TUNE_NONE, &engine));
    assert_ok(kiln_context_create(engine, &context));
    for (int outside = 0; outside <= ROWS + 1; outside += ROWS + 1) {
      float x[MOST_SAMPLES] = {1, ROWS, 2, (float)outside}, y[MOST_SAMPLES];
      assert_fails(run(context, x, y, MOST_SAMPLES), KILN_ERROR_ARGUMENT, "words got an index out of range");
      assert_ok(run(context, x, y, MOST_SAMPLES - 1));
      assert_memory_equal(y, x, (MOST_SAMPLES - 1) * sizeof *y);
    }
    kiln_context_close(context);
    kiln_engine_close(engine);
  }
}

TEST(a_known_index_out_of_range_fails_the_build) {
  Graph *g = graph_create();
  assert_null(op_look_up(g, op_full(g, KILN_FLOAT32, SHAPE(ROWS, 2), 1), op_iota(g, ROWS + 1), 0, 0, NULL));
  assert_fails(error_status(), KILN_ERROR_SHAPE, "the index 5 is out of range");
  graph_free(g);
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(an_index_out_of_range_fails_only_its_own_run),
                                     cmocka_unit_test(a_known_index_out_of_range_fails_the_build)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
