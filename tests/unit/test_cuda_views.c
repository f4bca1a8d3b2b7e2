// Slices and concats that src/lower makes views of: both backends must compute them rightly, and with no kernel.
#include "passes/passes.h"
#include "passes/precision.h"
#include "support/backend_check.h"
#include "support/gpu.h"
#include "support/layers.h"
#include "support/testing.h"

static Node *image(Maker *maker, int64_t channels) {
  Node *x = graph_add_input(maker->graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 8, 6, 8));
  return op_relu(maker->graph, make_conv(maker, x, 3, 1, channels));
}

static Node *split_channels_at(Maker *maker, int64_t start) {
  Graph *graph = maker->graph;
  Node *x = image(maker, 128);
  return op_add(graph, make_conv(maker, op_slice(graph, x, 3, start, 64), 3, 1, 16),
                make_conv(maker, op_slice(graph, x, 3, 64, 64), 1, 1, 16));
}

static Node *split_channels(Maker *maker) { return split_channels_at(maker, 0); }
static Node *split_channels_unaligned(Maker *maker) { return split_channels_at(maker, 3); }

// With one sample, the rows are the outermost axis.
static Node *stack_and_split_rows(Maker *maker) {
  Graph *graph = maker->graph;
  Node *x = image(maker, 16);
  Node *stacked = op_concat(graph, (Node *[]){make_conv(maker, x, 3, 1, 64), make_conv(maker, x, 1, 1, 64)}, 2, 1);
  return op_add(graph, make_conv(maker, op_slice(graph, stacked, 1, 1, 9), 3, 1, 16),
                make_conv(maker, op_slice(graph, stacked, 1, 7, 9), 1, 1, 16));
}

// One time step of every sample is a matrix whose pitch is a whole sequence.
static Node *pick_and_stack_time_steps(Maker *maker) {
  Graph *graph = maker->graph;
  Node *x = make_dense(maker, graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 5, 8)), 64), *steps[2];
  for (int i = 0; i < 2; i++) steps[i] = make_dense(maker, op_slice(graph, x, 1, 4 - 3 * i, 1), 32);
  return make_dense(maker, op_concat(graph, steps, 2, 1), 8);
}

static Graph *make_graph(Node *(*make)(Maker *), kiln_precision precision) {
  Maker maker = {graph_create(), {1}};
  Graph *graph = maker.graph;
  assert_ok(graph_add_output(graph, "y", make(&maker)));
  assert_ok(graph_tidy(graph));
  assert_ok(passes_optimise(graph, precision));
  if (precision == KILN_PRECISION_FP16)
    assert_ok(precision_lower_to_fp16(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
  assert_ok(graph_tidy(graph));
  size_t slices = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) slices += graph->nodes.items[i]->op == OP_SLICE;
  assert_int_equal(slices, 2);
  return graph;
}

// Checks the results against the reference, and says whether some kernel only moves data.
static bool copies(const Backend *backend, Node *(*make)(Maker *), kiln_precision precision, int32_t samples) {
  Graph *graph = make_graph(make, precision);
  Writer tactics = {0};
  const double tolerance = precision == KILN_PRECISION_FP16 ? 4e-3 : 2e-5;
  assert_ok(backend_check(&(BackendCheck){backend, graph, samples, 1, tolerance, KILN_TUNE_NONE, &tactics}));
  const bool found = strstr(writer_text(&tactics), backend == &cpu_backend ? "move" : "general");
  writer_free(&tactics);
  graph_free(graph);
  return found;
}

static void check_views(const Backend *backend, kiln_precision precision) {
  assert_false(copies(backend, split_channels, precision, 3));
  assert_false(copies(backend, stack_and_split_rows, precision, 1));
  assert_false(copies(backend, pick_and_stack_time_steps, precision, 3));
}

TEST(the_cpu_copies_nothing) {
  check_views(&cpu_backend, KILN_PRECISION_FP32);
  assert_false(copies(&cpu_backend, split_channels_unaligned, KILN_PRECISION_FP32, 3));
}

TEST(the_gpu_copies_nothing) {
  check_views(&cuda_backend, KILN_PRECISION_FP32);
  check_views(&cuda_backend, KILN_PRECISION_FP16);
}

// Only a real GPU runs wgmma, whose loads go through TMA. The stand-in compiles slowly, and takes one tactic.
TEST(each_tactic_of_the_gpu_reads_and_writes_views) {
  static const char *const shuffles[] = {"1,tile", "1,wgmma", "2,wgmma", "3,wgmma", "1,mma", "1,direct", "1,matvec"};
  for (size_t i = 0; i < (test_gpu_is_real() ? COUNT_OF(shuffles) : 1); i++) {
    setenv("KILN_CUDA_SHUFFLE", shuffles[i], true);
    check_views(&cuda_backend, KILN_PRECISION_FP16);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
}

TEST(the_gpu_copies_what_has_no_pitch_or_is_not_aligned) {
  assert_true(copies(&cuda_backend, stack_and_split_rows, KILN_PRECISION_FP16, 2));
  assert_true(copies(&cuda_backend, split_channels_unaligned, KILN_PRECISION_FP16, 3));
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_cpu_copies_nothing),
      cmocka_unit_test(the_gpu_copies_nothing),
      cmocka_unit_test(each_tactic_of_the_gpu_reads_and_writes_views),
      cmocka_unit_test(the_gpu_copies_what_has_no_pitch_or_is_not_aligned),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
