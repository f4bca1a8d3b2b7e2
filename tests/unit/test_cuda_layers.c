// Networks on the border of what a CUDA layer may take in, and of when two runs of layers are the same.
#include <stdio.h>

#include "backends/cuda/compile/layers/find.h"
#include "passes/passes.h"
#include "passes/precision.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
#include "support/layer_graph.h"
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
  assert_ok(precision_lower_to_fp16(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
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

static void lower_to_int8(Graph *graph) {
  assert_ok(graph_tidy(graph));
  assert_ok(passes_optimise(graph, KILN_PRECISION_INT8));
  Calibrated *ranges = ARENA_NEW(&graph->arena, Calibrated, graph->nodes.count);
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const bool rectified = node_is_map(graph->nodes.items[i], MAP_CLAMP);
    ranges[i] = (Calibrated){true, {rectified ? 0 : -1, i ? 3 : 1.1f}};
  }
  assert_ok(precision_lower_to_int8(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count), &(Calibration){ranges}));
  assert_ok(graph_tidy(graph));
}

// Depthwise layers of each width that fills its words differently, on values that start at zero and that do not.
TEST(tiles_quantise_the_image_and_multiply_int8_exactly) {
  setenv("KILN_CUDA_SHUFFLE", "1,tile", true);
  for (int size = 2; size <= 5; size++) {
    Maker maker = {graph_create(), {2}};
    Graph *graph = maker.graph;
    Node *x = make_conv(&maker, graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 7, 6, 3)), 3, 1, 16);
    x = make_conv(&maker, op_relu(graph, make_conv(&maker, x, size, 1, 0)), size, 1, 0);
    assert_ok(graph_add_output(graph, "y", x));
    lower_to_int8(graph);
    Writer tactics = {0};
    assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 1e-5, KILN_TUNE_NONE, .tactics = &tactics,
                                            .stray_tolerance = 2e-2}));
    assert_null(strstr(writer_text(&tactics), "general"));
    assert_null(strstr(writer_text(&tactics), "direct"));
    writer_free(&tactics);
    graph_free(graph);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
}

// A block whose shortcut's weights are `shortcut_gain` times as large as is usual.
static Graph *int8_shortcut(float shortcut_gain) {
  Maker maker = {graph_create(), {4}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 5, 6, 16));
  Node *shortcut = op_multiply(graph, make_conv(&maker, x, 1, 2, 32), op_real(graph, shortcut_gain));
  Node *sum = op_add(graph, shortcut, make_conv(&maker, op_relu(graph, make_conv(&maker, x, 1, 1, 16)), 3, 2, 32));
  assert_ok(graph_add_output(graph, "y", make_conv(&maker, op_relu(graph, sum), 1, 1, 8)));
  lower_to_int8(graph);
  return graph;
}

static int32_t most_segments(const Graph *graph) {
  Device device;
  Network network;
  LayerList layers = {0};
  int32_t most = 0;
  assert_ok(device_describe(0, &device));
  assert_ok(network_create(&device.target, graph, 1, NULL, &network));
  Fusion fusion = {0};
  assert_ok(find_layers(&network, &fusion, &layers));
  fusion_free(&fusion);
  for (size_t i = 0; i < layers.count; i++)
    most = layers.items[i].segment_count > most ? layers.items[i].segment_count : most;
  free(layers.items);
  network_free(&network);
  return most;
}

TEST(an_int8_shortcut_shares_the_accumulators_unless_its_scale_is_far_off) {
  static const char *const shuffles[] = {"1,direct", "1,tile", "1,mma", "1,wgmma"};
  Graph *graph = int8_shortcut(0.7f);
  assert_int_equal(most_segments(graph), 2);
  for (size_t i = 0; i < COUNT_OF(shuffles); i++) {
    setenv("KILN_CUDA_SHUFFLE", shuffles[i], true);
    assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 5e-3, KILN_TUNE_NONE}));
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  graph_free(graph);
  graph = int8_shortcut(20);
  assert_int_equal(most_segments(graph), 1);
  graph_free(graph);
}

// Checks the graph with a tactic favoured, frees it, and gives the number of its kernels.
static int count_kernels(Graph *graph, kiln_precision precision, const char *tactic, int seed) {
  if (precision == KILN_PRECISION_FP16) lower_to_half(graph);
  if (precision == KILN_PRECISION_INT8) lower_to_int8(graph);
  char shuffle[32];
  snprintf(shuffle, sizeof shuffle, "%d,%s", seed, tactic);
  setenv("KILN_CUDA_SHUFFLE", shuffle, true);
  Writer tactics = {0};
  assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 4e-3, KILN_TUNE_NONE, .tactics = &tactics,
                                          .stray_tolerance = precision == KILN_PRECISION_INT8 ? 2e-2 : 0}));
  unsetenv("KILN_CUDA_SHUFFLE");
  int count = 0;
  for (const char *letter = writer_text(&tactics); *letter; letter++) count += *letter == '\n';
  writer_free(&tactics);
  graph_free(graph);
  return count;
}

static Node *begin_with_image(Maker *maker, int64_t height, int64_t width, int64_t channels) {
  *maker = (Maker){graph_create(), {8}};
  return graph_add_input(maker->graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, height, width, channels));
}

TEST(a_transposed_convolution_stores_its_pixels_in_place) {
  static const char *const tactics[] = {"direct", "tile", "mma", "gemm", "wgmma"};
  for (int i = 0; i < 10; i++) {
    Maker maker;
    Node *x = begin_with_image(&maker, 4, 5, 16);
    Graph *graph = maker.graph;
    x = op_softmax(graph, x, 1 << 3, false);
    const int64_t size = 2 + i % 3, columns = 2 + i % 2;  // a size of 4 needs a crop
    Node *y =
        op_conv_transpose(graph, x, make_weights(&maker, SHAPE(size, size, 8 + i % 2 * 16, 16), -1, 1),
                          &(Sliding){.stride = {2, columns}, .padding = PADDING_SAME}, (int64_t[]){8, 5 * columns});
    assert_ok(graph_add_output(graph, "y", i < 5 ? y : make_conv(&maker, y, 1, 1, 8)));
    const int kernels = count_kernels(graph, i < 5 ? KILN_PRECISION_FP16 : KILN_PRECISION_INT8, tactics[i % 5], 1);
    assert_int_equal(kernels, i < 5 ? 2 : 3);  // the softmax and the convolutions
  }
}

// Up to the pool is one kernel, unless that leaves out a column.
TEST(a_tile_stores_what_its_pool_reads_for_later_kernels) {
  static const struct {
    int64_t width, window;
    Reduction reduction;
    int kernels;
  } cases[] = {{8, 2, REDUCE_MAX, 3}, {12, 4, REDUCE_MEAN, 3}, {10, 5, REDUCE_MEAN, 3}, {9, 2, REDUCE_MAX, 4}};
  for (int i = 0; i < 2 * (int)COUNT_OF(cases); i++) {
    const int64_t width = cases[i / 2].width, window = cases[i / 2].window;
    Maker maker;
    Node *x = begin_with_image(&maker, 2 * window, width, 3);
    Graph *graph = maker.graph;
    Node *skip = op_relu(graph, make_conv(&maker, x, 3, 1, 24));
    Node *pooled = op_pool(graph, cases[i / 2].reduction, skip, &(Sliding){{window, window}, {window, window}});
    assert_ok(graph_add_output(graph, "pooled", op_softmax(graph, pooled, 1 << 3, false)));
    assert_ok(graph_add_output(graph, "skip", make_conv(&maker, skip, 1, 1, 8)));
    assert_int_equal(count_kernels(graph, i % 2 ? KILN_PRECISION_INT8 : KILN_PRECISION_FP16, "tile", 1 + i),
                     cases[i / 2].kernels);
  }
}

// A convolution's result goes to a pool, and to a maximum that comes before or after that. The layers are the same.
static Graph *pool_beside_maximum(bool maximum_first) {
  Maker maker;
  Node *x = begin_with_image(&maker, 8, 8, 3);
  Graph *graph = maker.graph;
  x = make_conv(&maker, x, 3, 1, 16);
  Node *pooled = op_pool(graph, REDUCE_MAX, x, &(Sliding){{2, 2}, {2, 2}});
  Node *results[] = {op_softmax(graph, pooled, 1 << 3, false), op_reduce(graph, REDUCE_MAX, x, 1 << 3, true)};
  for (int i = 0; i < 2; i++) assert_ok(graph_add_output(graph, i ? "b" : "a", results[i ^ maximum_first]));
  lower_to_half(graph);
  return graph;
}

TEST(stored_choices_do_not_fuse_past_a_reader_that_comes_earlier) {
  Graph *fused = pool_beside_maximum(false), *apart = pool_beside_maximum(true);
  Rig first, second;
  Samples samples;
  setenv("KILN_CUDA_SHUFFLE", "1,tile", true);
  setenv("KILN_CACHE", BUILD_FOLDER "/choices-cache", true);
  assert_ok(rig_open(RIG_REQUEST(fused, 1), &first));
  assert_ok(rig_open(RIG_REQUEST(apart, 1), &second));
  setenv("KILN_CACHE", "off", true);
  unsetenv("KILN_CUDA_SHUFFLE");
  assert_ok(samples_create(apart, 1, 1, &samples));
  assert_ok(samples_check(&samples, &cuda_backend, second.executor, 4e-3));
  samples_free(&samples);
  rig_close(&first);
  rig_close(&second);
  graph_free(fused);
  graph_free(apart);
}

TEST(an_int8_block_with_a_pool_and_a_shortcut_is_one_kernel) {
  Maker maker;
  Node *x = begin_with_image(&maker, 6, 7, 3);
  Graph *graph = maker.graph;
  x = op_relu(graph, make_conv(&maker, x, 3, 1, 8));
  Node *pooled =
      op_pool(graph, REDUCE_MAX, make_conv(&maker, x, 3, 1, 16), &(Sliding){{3, 3}, {2, 2}, .padding = PADDING_SAME});
  Node *sum = op_add(graph, pooled, make_conv(&maker, x, 1, 2, 16));
  assert_ok(graph_add_output(graph, "y", make_conv(&maker, sum, 1, 1, 8)));
  assert_int_equal(count_kernels(graph, KILN_PRECISION_INT8, "tile", 1), 1);
}

// Windows of four and of six pixels, at the corners and the edges, often give a tie.
TEST(a_quantised_mean_rounds_its_ties_to_even) {
  static const char *const shuffles[] = {"1,direct", "1,patch", "1,tile"};
  Maker maker;
  Node *x = begin_with_image(&maker, 3, 5, 16);
  Graph *graph = maker.graph;
  x = op_pool(graph, REDUCE_MEAN, op_unary(graph, MAP_ABS, x), &(Sliding){{3, 3}, .padding = PADDING_SAME});
  assert_ok(graph_add_output(graph, "y", make_conv(&maker, x, 1, 1, 8)));
  lower_to_int8(graph);
  assert_int_equal(graph->outputs.items[0].node->inputs[0]->inputs[0]->type, KILN_INT8);
  for (size_t i = 0; i < COUNT_OF(shuffles); i++) {
    setenv("KILN_CUDA_SHUFFLE", shuffles[i], true);
    assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 1e-5, KILN_TUNE_NONE}));
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  graph_free(graph);
}

TEST(the_turns_of_a_loop_share_their_packed_weights) {
  Maker maker = {graph_create(), {6}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 16)),
       *kernel = make_weights(&maker, SHAPE(16, 16), -0.4f, 0.4f);
  for (int turn = 0; turn < 4; turn++) x = op_unary(graph, MAP_TANH, op_matmul(graph, x, kernel));
  assert_ok(graph_add_output(graph, "y", x));
  assert_ok(graph_tidy(graph));
  Rig rig;
  assert_ok(rig_open(RIG_REQUEST(graph, 1), &rig));
  assert_int_equal(rig.program->executable.weight_count, 2);  // the weights and the zero bias
  assert_ok(rig_check(&rig, 1));
  rig_close(&rig);
  graph_free(graph);
}

TEST(narrow_heads_share_a_kernel) {
  for (int seed = 1; seed <= 4; seed++) {
    char shuffle[32];
    snprintf(shuffle, sizeof shuffle, "%d,%s", seed, seed == 1 ? "direct" : "matvec");
    setenv("KILN_CUDA_SHUFFLE", shuffle, true);
    Maker maker = {graph_create(), {5}};
    Graph *graph = maker.graph;
    Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 1, 1, 40));
    assert_ok(graph_add_output(graph, "plain", make_conv(&maker, x, 1, 1, 1)));
    assert_ok(graph_add_output(graph, "squashed", op_unary(graph, MAP_SIGMOID, make_conv(&maker, x, 1, 1, 4))));
    assert_ok(graph_add_output(graph, "rectified", op_relu(graph, make_conv(&maker, x, 1, 1, 2))));
    lower_to_half(graph);
    Writer tactics = {0};
    assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 1e-2, KILN_TUNE_NONE, .tactics = &tactics}));
    const char *first = strstr(writer_text(&tactics), shuffle + 2);
    assert_non_null(first);
    assert_null(strstr(first + 1, shuffle + 2));
    writer_free(&tactics);
    graph_free(graph);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
}

// They outgrow the stand-in's cache.
TEST(a_layer_with_cold_weights_is_tuned) {
  Maker maker = {graph_create(), {7}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 256));
  assert_ok(graph_add_output(graph, "y", op_matmul(graph, x, make_weights(&maker, SHAPE(256, 272), -0.1f, 0.1f))));
  assert_ok(graph_tidy(graph));
  assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 1, 1, 1e-5, KILN_TUNE_QUICK}));
  graph_free(graph);
}

TEST(a_tuned_engine_agrees_with_the_reference) {
  Graph *graph = layer_graph(5, KILN_PRECISION_FP16, 4);
  assert_non_null(graph);
  assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 1, 1, 1e-2, KILN_TUNE_QUICK}));
  graph_free(graph);
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_maximum_over_an_image_keeps_a_nan),
      cmocka_unit_test(equal_layers_that_are_wired_differently_are_tuned_apart),
      cmocka_unit_test(tiles_quantise_the_image_and_multiply_int8_exactly),
      cmocka_unit_test(an_int8_shortcut_shares_the_accumulators_unless_its_scale_is_far_off),
      cmocka_unit_test(a_transposed_convolution_stores_its_pixels_in_place),
      cmocka_unit_test(a_tile_stores_what_its_pool_reads_for_later_kernels),
      cmocka_unit_test(stored_choices_do_not_fuse_past_a_reader_that_comes_earlier),
      cmocka_unit_test(an_int8_block_with_a_pool_and_a_shortcut_is_one_kernel),
      cmocka_unit_test(a_quantised_mean_rounds_its_ties_to_even),
      cmocka_unit_test(the_turns_of_a_loop_share_their_packed_weights),
      cmocka_unit_test(narrow_heads_share_a_kernel),
      cmocka_unit_test(a_layer_with_cold_weights_is_tuned),
      cmocka_unit_test(a_tuned_engine_agrees_with_the_reference)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
