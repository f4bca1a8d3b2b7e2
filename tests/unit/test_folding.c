// Evaluating during a build: its budget, and weights that every turn of an unrolled loop shares.
#include "backends/cpu/runtime/program.h"
#include "builder/build.h"
#include "passes/passes.h"
#include "support/models.h"
#include "support/testing.h"
#include "support/trace.h"

enum { TURNS = 40, UNITS = 64, SAMPLES = 50 };

// As TensorFlow traces Keras's LSTM with recurrent dropout: each turn slices the kernel again.
static kiln_status model_unrolled(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {5}};
  Node *x = MODEL_INPUT(importer, "x", -1, UNITS), *state = x;
  Node *both = make_weights(&maker, SHAPE(UNITS, 2 * UNITS), -0.1f, 0.1f);
  for (int turn = 0; turn < TURNS; turn++) {
    Node *kernel = op_multiply(graph, op_slice(graph, both, 1, UNITS, UNITS), op_real(graph, 1.5));
    Node *product = op_multiply(graph, op_dense(graph, state, kernel, NULL), op_real(graph, 0.5));
    state = op_unary(graph, MAP_TANH, op_add(graph, product, x));
  }
  return import_output(importer, "y", state, KILN_FLOAT32);
}

TEST(the_turns_of_a_loop_share_their_weights) {
  static float data[SAMPLES * UNITS], got[SAMPLES * UNITS], want[SAMPLES * UNITS];
  static const double tolerances[] = {
      [KILN_PRECISION_FP32] = 1e-5, [KILN_PRECISION_FP16] = 2e-3, [KILN_PRECISION_INT8] = 3e-2};
  fill_floats(data, COUNT_OF(data), -1, 1, 1);
  model_reference(model_unrolled, data, SAMPLES, want);
  const kiln_buffer samples = host_floats(data, (kiln_shape){2, {SAMPLES, UNITS}});
  for (kiln_precision precision = 0; precision < COUNT_OF(tolerances); precision++) {
    const kiln_build_options options = {
        .precision = precision, .tune = KILN_TUNE_NONE, .calibration_data = &samples, .calibration_data_count = 1};
    kiln_engine *engine;
    assert_ok(model_build(model_unrolled, options, &engine));
    assert_at_most((double)graph_weight_bytes(engine->plan.graph), 1.1 * UNITS * UNITS * sizeof(float));
    const CpuProgram *program = (const CpuProgram *)engine->program;
    // The kernel, and one constant as plain floats. In int8 a packed kernel also holds its input's zero point.
    if (precision != KILN_PRECISION_INT8) assert_int_equal(program->packings.count, 2);
    assert_ok(model_run(engine, data, SAMPLES, got));
    assert_at_most(floats_error(got, want, COUNT_OF(got)), tolerances[precision]);
    kiln_engine_close(engine);
  }
}

TEST(the_turns_of_a_loop_share_a_folded_bias) {
  enum { WIDE = 128 };  // small constants are merged by their values anyway
  Graph *graph = graph_create();
  Maker maker = {graph, {1}};
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, WIDE));
  Node *kernel = make_weights(&maker, SHAPE(WIDE, WIDE), -1, 1), *bias = make_weights(&maker, SHAPE(WIDE), -1, 1);
  for (int turn = 0; turn < TURNS; turn++)
    x = op_unary(graph, MAP_TANH, op_add(graph, op_dense(graph, x, kernel, NULL), bias));
  assert_ok(graph_add_output(graph, "y", x));
  assert_ok(graph_tidy(graph));
  assert_ok(passes_optimise(graph, KILN_PRECISION_FP32));
  assert_int_equal(count_ops(graph, OP_MAP), TURNS);
  assert_int_equal(count_ops(graph, OP_CONSTANT), 2);
  graph_free(graph);
}

TEST(results_are_remembered_by_all_that_they_depend_on) {
  Graph *graph = graph_create();
  Maker maker = {graph, {1}};
  Node *a = make_weights(&maker, SHAPE(16, 16), 1, 2), *b = make_weights(&maker, SHAPE(16, 16), 3, 4);
  const Node *doubled = op_multiply(graph, a, op_real(graph, 2));
  assert_ptr_equal(op_multiply(graph, a, op_real(graph, 2)), doubled);
  assert_true(constant_at(op_multiply(graph, a, op_real(graph, 3)), 7) == (float)(3 * constant_at(a, 7)));
  assert_true(constant_at(op_multiply(graph, b, op_real(graph, 2)), 7) == 2 * constant_at(b, 7));
  assert_true(constant_at(op_slice(graph, a, 0, 0, 8), 0) == constant_at(a, 0));
  assert_true(constant_at(op_slice(graph, a, 0, 1, 8), 0) == constant_at(a, 16));
  Node *wide = op_reshape(graph, a, SHAPE(8, 32)), *tall = op_reshape(graph, a, SHAPE(32, 8));
  assert_ptr_equal(wide->data, a->data);
  assert_true(constant_at(op_transpose(graph, wide, (int[]){1, 0}), 1) == constant_at(a, 32));
  assert_true(constant_at(op_transpose(graph, tall, (int[]){1, 0}), 1) == constant_at(a, 8));
  graph_free(graph);
}

static kiln_status status_of(const Node *node) { return node ? KILN_OK : error_status(); }

TEST(costly_folding_is_refused) {
  Graph *graph = graph_create();
  Node *square = op_full(graph, KILN_FLOAT32, SHAPE(2000, 2000), 1);
  assert_fails(status_of(op_matmul(graph, square, square)), KILN_ERROR_LIMIT, "limit of 200000000 steps");
  graph_free(graph);

  graph = graph_create();
  Node *image = op_full(graph, KILN_FLOAT32, SHAPE(1, 1000, 1000, 1), 1);
  const Sliding huge = {.size = {500, 500}, .padding = PADDING_SAME};
  assert_fails(status_of(op_pool(graph, REDUCE_MAX, image, &huge)), KILN_ERROR_LIMIT, "steps");
  graph_free(graph);

  graph = graph_create();
  Node *grown = op_full(graph, KILN_FLOAT32, SHAPE(1 << 22), 1);
  for (int i = 0; i < 8 && grown; i++) grown = op_concat(graph, (Node *[]){grown, grown}, 2, 0);
  assert_fails(status_of(grown), KILN_ERROR_LIMIT, "limit of 256 MiB");
  graph_free(graph);
}

TEST(many_grown_constants_are_left_to_run_time) {
  Graph *graph = graph_create();
  int folded = 0;
  for (int i = 0; i < 40; i++) {
    const Node *mask = op_full(graph, KILN_FLOAT32, SHAPE(2048, 2048), i);
    assert_ok(status_of(mask));
    folded += mask->op == OP_CONSTANT;
  }
  assert_in_range(folded, 1, 8);
  graph_free(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_turns_of_a_loop_share_their_weights),
      cmocka_unit_test(the_turns_of_a_loop_share_a_folded_bias),
      cmocka_unit_test(results_are_remembered_by_all_that_they_depend_on),
      cmocka_unit_test(costly_folding_is_refused),
      cmocka_unit_test(many_grown_constants_are_left_to_run_time),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
