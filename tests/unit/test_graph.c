// The graph and the builder functions: what keeps the batch free, what is evaluated on the spot, and what is refused.
#include <math.h>

#include "backends/reference/reference.h"
#include "ops/ops.h"
#include "support/testing.h"

static Graph *graph;

static int make_graph(void **state) {
  (void)state;
  graph = graph_create();
  return !graph;
}

static int free_graph(void **state) {
  (void)state;
  graph_free(graph);
  return 0;
}

static Node *input(Shape shape) { return graph_add_input(graph, "x", KILN_FLOAT32, &shape); }
static Node *integer(int value) { return op_scalar(graph, KILN_INT32, value); }
#define REALS(shape, ...) op_real_literal(graph, (shape), (const double[]){__VA_ARGS__})

static void assert_shape(const Node *node, const char *text) {
  if (!node) fail_msg("no node: %s", kiln_error_message());
  assert_string_equal(shape_text(&node->shape).text, text);
}

static void assert_needs_fixed_batch(const Node *node) {
  assert_null(node);
  assert_int_equal(error_status(), STATUS_NEEDS_FIXED_BATCH);
}

static void check_values(const Node *node, const char *shape, const double *values, size_t count) {
  assert_shape(node, shape);
  assert_true(node_is_constant(node));
  assert_int_equal(node_elements(node), count);
  for (size_t i = 0; i < count; i++) assert_at_most(fabs(constant_at(node, (int64_t)i) - values[i]), 1e-6);
}
#define assert_values(node, shape, ...) \
  check_values((node), (shape), (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))

TEST(the_batch_stays_free_while_samples_stay_apart) {
  Node *x = input(BATCHED_SHAPE(1, 6, 4));
  assert_shape(op_reshape(graph, x, SHAPE(-1, 4)), "6Nx4");
  assert_shape(op_move_axis(graph, x, 0, 1), "6xNx4");
  assert_shape(op_reduce(graph, REDUCE_SUM, x, 6, false), "N");
  assert_shape(op_einsum(graph, "bik,bjk->bij", (Node *[]){x, x}, 2), "Nx6x6");
  assert_shape(op_subscript(graph, x, (Subscript[]){{SUBSCRIPT_RANGE}, {SUBSCRIPT_INDEX, .start = {-1}}}, 2), "Nx4");
}

TEST(whatever_mixes_samples_asks_for_a_fixed_batch) {
  Node *x = input(BATCHED_SHAPE(1, 6, 4)), *rows = op_index(graph, x, 1, 0);
  assert_needs_fixed_batch(op_reduce(graph, REDUCE_MEAN, x, 1, true));
  assert_needs_fixed_batch(op_softmax(graph, x, 1, false));
  assert_needs_fixed_batch(op_slice(graph, x, 0, 0, 1));
  assert_needs_fixed_batch(op_reverse(graph, x, 0));
  assert_needs_fixed_batch(op_concat(graph, (Node *[]){x, x}, 2, 0));
  assert_needs_fixed_batch(op_merge_axes(graph, op_move_axis(graph, x, 0, 1), 0, 2));
  assert_needs_fixed_batch(op_matmul(graph, rows, op_move_axis(graph, rows, 0, 1)));
  assert_needs_fixed_batch(op_add(graph, x, op_full(graph, KILN_FLOAT32, SHAPE(2, 1, 1), 3)));
}

TEST(shape_arithmetic_keeps_the_batch_as_a_symbol) {
  Node *x = input(BATCHED_SHAPE(1, 6, 4)), *sizes = op_shape_of(graph, x), *batch = op_index(graph, sizes, 0, 0);
  Shape shape;
  assert_ok(
      known_shape(graph, op_stack(graph, (Node *[]){op_multiply(graph, batch, integer(3)), integer(8)}, 2, 0), &shape));
  assert_shape(op_reshape(graph, x, shape), "3Nx8");
  assert_values(op_index(graph, sizes, 0, 1), "scalar", 6);
  assert_values(op_binary(graph, MAP_LESS, integer(0), batch), "scalar", 1);
  assert_fails(known_scalar(op_binary(graph, MAP_EQUAL, batch, integer(64)), &(double){0}), STATUS_NEEDS_FIXED_BATCH,
               "depends on the batch");
  assert_fails(known_shape(graph, op_binary(graph, MAP_MINIMUM, batch, integer(5000)), &shape),
               STATUS_NEEDS_FIXED_BATCH, "multiple of the batch");
  assert_fails(known_shape(graph, op_multiply(graph, batch, batch), &shape), STATUS_NEEDS_FIXED_BATCH,
               "multiple of the batch");
  assert_needs_fixed_batch(op_divide(graph, x, batch));
  assert_fails(known_shape(graph, op_add(graph, sizes, integer(1)), &shape), STATUS_NEEDS_FIXED_BATCH,
               "multiple of the batch");
}

// The expected values are NumPy's.
TEST(what_is_known_is_evaluated) {
  Node *x = REALS(SHAPE(2, 3), 1, -2, 3, -4, 5, -6), *whole = op_cast(graph, x, KILN_INT32);
  assert_values(op_einsum(graph, "ij,kj", (Node *[]){x, x}, 2), "2x2", 14, -32, -32, 77);
  assert_values(op_binary(graph, MAP_FLOOR_DIVIDE, whole, integer(4)), "2x3", 0, -1, 0, -1, 1, -2);
  assert_values(op_binary(graph, MAP_MODULO, whole, integer(4)), "2x3", 1, 2, 3, 0, 1, 2);
  assert_values(op_pad(graph, x, (int64_t[]){0, 2}, (int64_t[]){-1, 1}, PAD_REFLECT, 0), "1x6", 3, -2, 1, -2, 3, -2);
  assert_values(op_subscript(graph, x, (Subscript[]){{SUBSCRIPT_ELLIPSIS}, {SUBSCRIPT_RANGE, .step = -2}}, 2), "2x2", 3,
                1, -6, -4);
  assert_values(op_scan(graph, REDUCE_SUM, x, 1, false, false), "2x3", 1, -1, 2, -4, 1, -5);
  assert_values(op_top_k(graph, x, 2), "2x2", 2, 0, 1, 0);
  // np.convolve([1, 0, 2, 0, 3], [1, 10, 100])
  Node *spread = op_conv_transpose(graph, REALS(SHAPE(1, 3, 1), 1, 2, 3), REALS(SHAPE(3, 1, 1), 1, 10, 100),
                                   &(Sliding){.stride = {2}}, (int64_t[]){7});
  assert_values(spread, "1x7x1", 1, 10, 102, 20, 203, 30, 300);
}

TEST(powers_of_integers_are_exact) {
  Node *bases = op_integers(graph, (int64_t[]){4097, 3, -7, 2, 0, 0, -1, -1, -1, 5}, 10);
  Node *exponents = op_integers(graph, (int64_t[]){2, 19, 11, 30, 0, 64, 64, 1001, -3, -1}, 10);
  assert_values(op_binary(graph, MAP_POWER, bases, exponents), "10", 16785409, 1162261467, -1977326743, 1073741824, 1,
                0, 1, -1, -1, 0);
  Node *x = graph_add_input(graph, "x", KILN_INT32, &BATCHED_SHAPE(1, 3));
  assert_shape(op_binary(graph, MAP_POWER, x, integer(0)), "Nx3");
}

TEST(a_node_rounds_to_its_own_type) {
  static const float scale = 0.5f;
  Node *x = REALS(SHAPE(4), 0.25, 0.75, 2049, -100);
  assert_values(op_node(graph, &(Node){OP_MAP, KILN_FLOAT16, .inputs = &x, .input_count = 1}), "4", 0.25, 0.75, 2048,
                -100);
  assert_values(
      op_node(graph, &(Node){OP_MAP, KILN_INT8, .inputs = &x, .input_count = 1, .quantization = {&scale, 1, -28}}), "4",
      0, 1, 77.5, -50);
}

TEST(mistakes_are_named_and_the_first_is_kept) {
  Node *image = input(BATCHED_SHAPE(1, 8, 8, 4));
  Node *kernel = op_full(graph, KILN_FLOAT32, SHAPE(3, 3, 3, 2), 1);
  assert_null(op_relu(graph, op_add(graph, op_conv(graph, image, kernel, &(Sliding){0}), image)));
  assert_string_equal(kiln_error_message(), "the kernel 3x3x3x2 does not fit the input Nx8x8x4");
  assert_null(op_full(graph, KILN_FLOAT32, SHAPE(1 << 20, 1 << 20), 0));
  assert_int_equal(error_status(), KILN_ERROR_LIMIT);
}

TEST(tidying_prunes_and_sorts_and_the_verifier_notices_damage) {
  Node *x = input(BATCHED_SHAPE(1, 2)), *sum = op_add(graph, x, x);
  assert_non_null(op_unary(graph, MAP_EXP, x));
  assert_ok(graph_add_output(graph, "y", sum));
  sum->inputs[1] = op_relu(graph, x);
  assert_fails(graph_verify(graph), KILN_ERROR_FORMAT, "does not come before");
  assert_ok(graph_tidy(graph));
  assert_ok(graph_verify(graph));

  Writer text = {0};
  graph_print(graph, &text);
  assert_string_equal(writer_text(&text),
                      "%0 = input() : float32 Nx2  # x\n"
                      "%1 = map(%0) function=clamp a=0 b=inf : float32 Nx2\n"
                      "%2 = map(%0, %1) function=add a=0 b=0 : float32 Nx2\n"
                      "output y = %2\n");
  writer_free(&text);

  float result[4];
  Graph *pair = graph_copy(graph, 2);
  assert_ok(reference_run(pair, (const void *[]){(float[]){1, -2, -3, 4}}, (void *[]){result}, NULL));
  assert_memory_equal(result, ((float[]){2, -2, -3, 8}), sizeof result);
  graph_free(pair);

  sum->as.map.function = MAP_BIT_AND;
  assert_fails(graph_verify(graph), KILN_ERROR_SHAPE, "cannot take real numbers");
  sum->as.map.function = MAP_ADD;

  sum->shape.dims[1] = 3;
  assert_fails(graph_verify(graph), KILN_ERROR_FORMAT, "not what its inputs give");
}

int main(void) {
#define WITH_GRAPH(test) cmocka_unit_test_setup_teardown(test, make_graph, free_graph)
  const struct CMUnitTest tests[] = {WITH_GRAPH(the_batch_stays_free_while_samples_stay_apart),
                                     WITH_GRAPH(whatever_mixes_samples_asks_for_a_fixed_batch),
                                     WITH_GRAPH(shape_arithmetic_keeps_the_batch_as_a_symbol),
                                     WITH_GRAPH(what_is_known_is_evaluated),
                                     WITH_GRAPH(powers_of_integers_are_exact),
                                     WITH_GRAPH(a_node_rounds_to_its_own_type),
                                     WITH_GRAPH(mistakes_are_named_and_the_first_is_kept),
                                     WITH_GRAPH(tidying_prunes_and_sorts_and_the_verifier_notices_damage)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
