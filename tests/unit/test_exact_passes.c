// Models that rely on exact arithmetic or on NaN, whose results the passes must keep to the last bit.
#include <math.h>

#include "backends/reference/reference.h"
#include "ops/quantization.h"
#include "passes/passes.h"
#include "passes/precision.h"
#include "support/layers.h"
#include "support/testing.h"

enum { MOST_VALUES = 8192 };

static Graph *begin(Shape shape, Node **x) {
  Graph *graph = graph_create();
  *x = graph_add_input(graph, "x", KILN_FLOAT32, &shape);
  return graph;
}

static void assert_gives(const Graph *graph, const float *inputs, const float *want) {
  static float got[MOST_VALUES];
  assert_ok(reference_run(graph, (const void *[]){inputs}, (void *[]){got}, NULL));
  for (int i = 0; i < node_elements(graph->outputs.items[0].node); i++)
    if (got[i] != want[i]) fail_msg("result %d is %.9g, and not %.9g", i, got[i], want[i]);
}

// The graph must give `want` as it is, optimised, and in FP16. Frees it.
static void assert_always_gives(Graph *graph, Node *y, const float *inputs, const float *want) {
  assert_ok(graph_add_output(graph, "y", y));
  assert_ok(graph_tidy(graph));
  assert_gives(graph, inputs, want);
  assert_ok(passes_optimise(graph, KILN_PRECISION_FP32));
  assert_gives(graph, inputs, want);
  assert_ok(precision_lower_to_fp16(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
  assert_ok(graph_tidy(graph));
  assert_gives(graph, inputs, want);
  graph_free(graph);
}

static Node *ones(Graph *graph, int64_t rows, int64_t columns) {
  return op_full(graph, KILN_FLOAT32, SHAPE(rows, columns), 1);
}

static Node *round_by_adding(Graph *graph, Node *x, double magic) {
  return op_subtract(graph, op_add(graph, x, op_real(graph, magic)), op_real(graph, magic));
}

TEST(adding_a_large_number_still_rounds) {
  static const float inputs[] = {0.3f, 1.5f, -2.7f}, whole[] = {0, 2, -3};
  Node *x;
  Graph *graph = begin(SHAPE(3, 1), &x);
  assert_always_gives(graph, round_by_adding(graph, x, 0x1.8p23), inputs, whole);

  graph = begin(SHAPE(3, 1), &x);
  assert_always_gives(graph, round_by_adding(graph, x, 0x1.8p15), inputs, (float[]){77 / 256.f, 1.5f, -691 / 256.f});

  graph = begin(SHAPE(3, 1), &x);
  x = round_by_adding(graph, op_dense(graph, x, op_full(graph, KILN_FLOAT32, SHAPE(1, 1), 0.5), NULL), 0x1.8p23);
  assert_always_gives(graph, op_dense(graph, x, ones(graph, 1, 1), NULL), inputs, (float[]){0, 1, -1});

  graph = begin(SHAPE(3, 1), &x);
  x = op_unary(graph, MAP_SIGMOID, round_by_adding(graph, x, 0x1.8p23));
  assert_always_gives(graph, x, (float[]){0.3f, -0.4f, 0.1f}, (float[]){0.5f, 0.5f, 0.5f});
}

// As in erosion and majority filters. With 1 / count in the kernel, many a mean of ones falls just short of 1.
TEST(a_whole_sum_stays_whole_on_its_way_to_a_rounding) {
  enum { MOST = 64 };
  for (int count = 1; count <= MOST; count++) {
    float inputs[MOST];
    for (int i = 0; i < count; i++) inputs[i] = 1;
    Node *x;
    Graph *graph = begin(SHAPE(1, count), &x);
    x = op_divide(graph, op_dense(graph, x, ones(graph, count, 1), NULL), op_real(graph, count));
    assert_always_gives(graph, op_unary(graph, MAP_FLOOR, x), inputs, (float[]){1});

    graph = begin(SHAPE(1, 1), &x);
    x = op_dense(graph, op_divide(graph, x, op_real(graph, count)), ones(graph, 1, 1), NULL);
    assert_always_gives(graph, op_unary(graph, MAP_FLOOR, x), (float[]){(float)count}, (float[]){1});
  }
}

// As a detector finds the peaks of its heat map.
TEST(a_peak_still_equals_the_maximum_that_it_gave) {
  static const float inputs[] = {0.1f, 0.7f, 0.3f, 0.2f}, peak[] = {0, 1, 0, 0};
  for (int pools = 0; pools < 2; pools++) {
    Node *x;
    Graph *graph = begin(SHAPE(1, 2, 2, 1), &x);
    Node *most = x;
    for (int axis = 1; axis <= 2; axis++) {
      const Sliding line = {.size = {axis == 1 ? 3 : 1, axis == 2 ? 3 : 1}, .stride = {1, 1}, .padding = PADDING_SAME};
      most = pools ? op_pool(graph, REDUCE_MAX, most, &line) : op_reduce(graph, REDUCE_MAX, most, 1u << axis, true);
    }
    assert_always_gives(graph, op_cast(graph, op_binary(graph, MAP_EQUAL, x, most), KILN_FLOAT32), inputs, peak);
  }
}

// A depth camera marks a missing pixel with NaN, and this is how a model clears it.
TEST(a_choice_that_drops_nan_is_not_a_relu) {
  Node *x;
  Graph *graph = begin(SHAPE(3), &x);
  Node *y = op_select(graph, op_binary(graph, MAP_LESS, op_real(graph, 0), x), x, op_real(graph, 0));
  assert_always_gives(graph, y, (float[]){-1, NAN, 2}, (float[]){0, 0, 2});
}

TEST(a_wide_layer_keeps_its_scale_and_shift_when_folding_has_no_room) {
  static float inputs[MOST_VALUES], want[MOST_VALUES];
  for (int i = 0; i < MOST_VALUES; i++) inputs[i] = 0.25f, want[i] = 1.75f;
  for (int forwards = 0; forwards < 2; forwards++) {
    Node *x;
    Graph *graph = begin(SHAPE(1, forwards ? MOST_VALUES : 1), &x);
    Node *kernel =
        forwards ? op_full(graph, KILN_FLOAT32, SHAPE(MOST_VALUES, 1), 1.0 / MOST_VALUES) : ones(graph, 1, MOST_VALUES);
    graph->constant_bytes += 100e6;
    graph->folding.bytes += 100e6;
    if (!forwards) x = op_dense(graph, x, kernel, NULL);
    x = op_add(graph, op_multiply(graph, x, op_real(graph, 3)), op_real(graph, 1));
    assert_always_gives(graph, forwards ? op_dense(graph, x, kernel, NULL) : x, inputs, want);
  }
}

// The expected values are from ONNX Runtime's QuantizeLinear and DequantizeLinear.
TEST(quantising_by_channel_rounds_halves_to_even_and_saturates) {
  static const float inputs[] = {1, 1, 3, 0.75f, 5, 1.25f, 1000, -1000, -254, -1.25f, -1000, 1000};
  static const float want[] = {0, 1, 4, 1, 4, 1, 254, -5, -254, -1, -256, 122.5f};
  Node *x;
  Graph *graph = begin(SHAPE(6, 2), &x);
  Node *operands[] = {x, op_constant(graph, KILN_FLOAT32, SHAPE(2), (float[]){2, 0.5f}),
                      op_constant(graph, KILN_UINT8, SHAPE(2), (uint8_t[]){128, 10})};
  Node *y = op_quantize(graph, (QuantizeAttributes){0, 255, QUANTIZE_HALF_EVEN}, operands, 3);
  assert_int_equal(y->op, OP_QUANTIZE);
  assert_always_gives(graph, y, inputs, want);
}

// The expected values are from TensorFlow's FakeQuantWithMinMaxArgs, with a range from -2 to 125.5.
TEST(a_fake_quant_rounds_halves_up) {
  static const float inputs[] = {-9, -0.75f, -0.25f, 0.25f, 0.75f, 200}, want[] = {-2, -0.5f, 0, 0.5f, 1, 125.5f};
  Node *x;
  Graph *graph = begin(SHAPE(6, 1), &x);
  Node *operands[] = {x, op_real(graph, 0.5), op_real(graph, 4), op_real(graph, 2)};
  assert_always_gives(graph, op_quantize(graph, (QuantizeAttributes){0, 255, QUANTIZE_HALF_UP_FROM_LEAST}, operands, 4),
                      inputs, want);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(adding_a_large_number_still_rounds),
      cmocka_unit_test(a_whole_sum_stays_whole_on_its_way_to_a_rounding),
      cmocka_unit_test(a_peak_still_equals_the_maximum_that_it_gave),
      cmocka_unit_test(quantising_by_channel_rounds_halves_to_even_and_saturates),
      cmocka_unit_test(a_fake_quant_rounds_halves_up),
      cmocka_unit_test(a_choice_that_drops_nan_is_not_a_relu),
      cmocka_unit_test(a_wide_layer_keeps_its_scale_and_shift_when_folding_has_no_room),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
