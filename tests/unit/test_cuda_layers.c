// Networks on the border of what a CUDA layer may take in, and of when two runs of layers are the same.
#include "backends/cuda/layers.h"
#include "passes/passes.h"
#include "passes/precision.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
#include "support/layers.h"
#include "support/testing.h"

TEST(a_maximum_over_an_image_keeps_a_nan) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 3, 3, 8));
  Node *roots = op_unary(graph, MAP_SQRT, x);  // NaN wherever x is negative
  assert_ok(graph_add_output(graph, "y", op_reduce(graph, REDUCE_MAX, roots, 1 << 1 | 1 << 2, false)));
  assert_ok(graph_tidy(graph));
  assert_ok(rig_try(RIG_REQUEST(graph, 1)));
  graph_free(graph);
}

// One tile can hold `other` for the convolution and `x` for the pool, but not one tensor for both, since they want
// different values in its padding.
static Node *pool_plus_convolution(Maker *maker, Node *x, Node *other) {
  Node *pooled = op_pool(maker->graph, REDUCE_MAX, x, &(Sliding){.size = {3, 3}, .padding = PADDING_SAME});
  return op_add(maker->graph, pooled, make_conv(maker, other, 3, 1, 8));
}

static void lower_to_half(Graph *graph) {
  assert_ok(graph_tidy(graph));
  assert_ok(passes_optimise(graph, KILN_PRECISION_FP16));
  assert_ok(precision_lower_to_half(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
  assert_ok(graph_tidy(graph));
}

TEST(equal_layers_that_are_wired_differently_are_tuned_apart) {
  Maker maker = {graph_create(), {1}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 4, 4, 8));
  Node *y = pool_plus_convolution(&maker, op_softmax(graph, x, 1 << 3, false), op_softmax(graph, x, 1 << 3, true));
  y = op_softmax(graph, y, 1 << 3, false);
  y = op_softmax(graph, pool_plus_convolution(&maker, y, y), 1 << 3, false);
  assert_ok(graph_add_output(graph, "y", op_unary(graph, MAP_EXP, y)));
  lower_to_half(graph);
  assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 1, 1, 1e-2, KILN_TUNE_NONE}));
  graph_free(graph);
}

// A stem, a depthwise convolution whose results lie below `most`, and a pointwise one.
static Graph *int8_block(float most) {
  Maker maker = {graph_create(), {2}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 7, 6, 3));
  Node *middle = op_relu(graph, make_conv(&maker, op_relu(graph, make_conv(&maker, x, 3, 1, 16)), 3, 1, 0));
  assert_ok(graph_add_output(graph, "y", make_conv(&maker, middle, 1, 1, 8)));
  assert_ok(graph_tidy(graph));
  assert_ok(passes_optimise(graph, KILN_PRECISION_INT8));
  Calibrated *ranges = ARENA_NEW(&graph->arena, Calibrated, graph->nodes.count);
  for (size_t i = 0; i < graph->nodes.count; i++) ranges[i] = (Calibrated){true, {i ? 0 : -1, 2}};
  ranges[middle->index].range.high = most;
  assert_ok(precision_lower_to_int8(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count), &(Calibration){ranges}));
  assert_ok(graph_tidy(graph));
  return graph;
}

TEST(one_tile_rounds_the_image_and_sums_in_halves_only_where_levels_are_coarse) {
  setenv("KILN_CUDA_SHUFFLE", "1,tile", true);
  for (int coarse = 0; coarse < 2; coarse++) {
    Graph *graph = int8_block(coarse ? 2 : 0.02f);
    Rig rig;
    assert_ok(rig_open(RIG_REQUEST(graph, 1), &rig));
    const KernelList *kernels = &rig.program->variants[0].kernels;
    for (size_t i = 0; i < kernels->count; i++) assert_memory_equal(kernels->items[i].tactic, "tile", 4);
    Network network;
    LayerList layers = {0};
    assert_ok(network_create(&rig.program->device, graph, 1, &network));
    assert_ok(find_layers(&network, &layers, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
    assert_int_equal(layers.count, 4);
    assert_true(layer_only_rounds(&layers.items[0]));
    assert_int_equal(layers.items[2].sums_in_halves, coarse);
    free(layers.items);
    network_free(&network);
    rig_close(&rig);
    assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 1e-2, KILN_TUNE_NONE}));
    graph_free(graph);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_maximum_over_an_image_keeps_a_nan),
      cmocka_unit_test(equal_layers_that_are_wired_differently_are_tuned_apart),
      cmocka_unit_test(one_tile_rounds_the_image_and_sums_in_halves_only_where_levels_are_coarse)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
