// Sweeps the CUDA kernels that take their sizes as they run. Each graph is compiled once, and is then held to the
// reference at several sizes and counts. KILN_SWEEP_FIRST and KILN_SWEEP_COUNT choose the seeds.
#include <stdio.h>

#include "backends/cuda/runtime/program.h"
#include "base/random.h"
#include "graph/bind.h"
#include "graph/counts.h"
#include "graph/size_rules.h"
#include "ops/counts.h"
#include "support/backend_check.h"
#include "support/free_graph.h"
#include "support/gpu.h"
#include "support/layer_graph.h"
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"
#include "support/testing.h"

enum { MOST_EXPRESSIONS = 8192, MOST_COUNTS = 8 };

// A template, and the one executor that goes from size to size.
typedef struct Sweep {
  Graph *graph;
  SizeRules rules;
  int32_t batch;
  double tolerance;
  Program *dynamic, *bound;
  Executor *executor;
  int runs;
  int64_t long_side;  // of one more size to check, unless it is 0
} Sweep;

static kiln_status sweep_open(Sweep *sweep, kiln_tune tune) {
  if (!sweep->graph) return error_status();
  TRY(graph_find_rules(sweep->graph, &sweep->rules));
  assert_true(sweep->graph->sizes->expressions.count <= MOST_EXPRESSIONS);
  return cuda_backend.compile(&(CompileRequest){sweep->graph, &sweep->batch, 1, .tune = tune}, &sweep->dynamic);
}

static void sweep_close(Sweep *sweep) {
  if (sweep->executor) cuda_backend.close(sweep->executor);
  if (sweep->bound) cuda_backend.release(sweep->bound);
  if (sweep->dynamic) cuda_backend.release(sweep->dynamic);
  free(sweep->rules.items);
  graph_free(sweep->graph);
}

static kiln_status move_to(Sweep *sweep, const SymbolValues *sizes) {
  Program *next, *last = sweep->bound;
  TRY(cuda_backend.compile(&(CompileRequest){sweep->graph, &sweep->batch, 1, .donor = sweep->dynamic, .sizes = sizes},
                           &next));
  assert_ptr_equal(((CudaProgram *)next)->source, sweep->dynamic);
  sweep->bound = next;
  const kiln_status status =
      sweep->executor ? cuda_backend.rebind(sweep->executor, next) : cuda_backend.open(next, &sweep->executor);
  if (last) cuda_backend.release(last);
  return status;
}

// An output has room for the bound, and only its true elements are compared.
static kiln_status run_counted(const Sweep *sweep, const Samples *samples, int32_t count) {
  const size_t room = node_bytes(((CudaProgram *)sweep->bound)->graph->outputs.items[0].node);
  const Binding output = {heap_array(room, 1)};
  int32_t counts[MOST_COUNTS] = {0};
  RunRequest request = samples->request;
  request.outputs = &output;
  request.counts = counts;
  memcpy(request.inputs[1].data, &count, sizeof count);
  const kiln_status status = cuda_backend.run(sweep->executor, &request);
  memcpy(samples->request.outputs[0].data, output.data, node_bytes(samples->graph->outputs.items[0].node));
  free(output.data);
  TRY(status);
  if (counts[0] != count || any_check_failed(&sweep->executor->failed))
    return fail(KILN_ERROR_INTERNAL, "the count is %d, or a check failed", counts[0]);
  return samples_compare(samples, sweep->tolerance);
}

// It passes over sizes that the graph's rules forbid. The count is cut to its bound.
static kiln_status check_at(Sweep *sweep, int64_t height, int64_t width, int32_t count) {
  static double values[MOST_EXPRESSIONS];
  const SizeTable *table = sweep->graph->sizes;
  const SymbolValues sizes = {{1, height, width}};
  if (size_rules_check(table, &sweep->rules, &sizes, values) != KILN_OK) return KILN_OK;
  sizes_evaluate_with(table, &sizes, &count, values);
  if (size_rules_check_counts(table, &sweep->rules, NULL, values) != KILN_OK) return KILN_OK;
  Graph *expected = graph_bind(sweep->graph, values, 0);
  Samples samples = {0};
  kiln_status status =
      expected ? samples_create(expected, sweep->batch, (uint64_t)++sweep->runs, &samples) : error_status();
  if (status == KILN_OK) status = move_to(sweep, &sizes);
  if (status == KILN_OK)
    status = graph_has_counts(sweep->graph)
                 ? run_counted(sweep, &samples, (int32_t)size_value(values, table->counts.items[0]))
                 : samples_check(&samples, &cuda_backend, sweep->executor, sweep->tolerance);
  samples_free(&samples);
  graph_free(expected);
  return status == KILN_OK ? KILN_OK : error_context("at %dx%d with a count of %d", (int)height, (int)width, count);
}

static kiln_status check_sizes(Sweep *sweep, uint64_t seed, kiln_tune tune) {
  Random random = {seed};
  const int64_t side = test_gpu_is_real() ? 70 : 11;
  TRY(sweep_open(sweep, tune));
  TRY(check_at(sweep, 1, 1, 1));
  TRY(check_at(sweep, 8, 4, 0));
  TRY(check_at(sweep, random_between(&random, 5, side), random_between(&random, 5, side), INT32_MAX));
  TRY(check_at(sweep, 3, 17, 2));
  if (sweep->long_side) TRY(check_at(sweep, sweep->long_side, sweep->long_side * 2 / 3, 0));
  return sweep->runs > 1 ? KILN_OK : fail(KILN_ERROR_INTERNAL, "the rules forbid nearly every size");
}

static bool passes(Sweep sweep, uint64_t seed, kiln_tune tune) {
  const bool passed = check_sizes(&sweep, seed, tune) == KILN_OK;
  if (!passed) print_error("seed %d: %s\n", (int)seed, kiln_error_message());
  const Variant *variant = !passed && sweep.bound ? ((CudaProgram *)sweep.bound)->executable.variants : &(Variant){0};
  for (int32_t i = 0; i < variant->launch_count; i++) print_error("  %s\n", variant->launches[i].tactic);
  sweep_close(&sweep);
  return passed;
}

// Only a GPU can run wgmma, so there it gets every other turn.
static void sweep_layers(kiln_precision precision, double tolerance, uint64_t count) {
  const Seeds seeds = sweep_seeds(count);
  int failures = 0;
  for (uint64_t seed = seeds.first + 1; seed <= seeds.end; seed++) {
    char text[32];
    const char *favourite = test_gpu_is_real() && seed % 2 ? ",wgmma"
                            : seed % 3 == 0                ? ",tile"
                            : seed % 4 == 2                ? ",preload"
                                                           : "";
    snprintf(text, sizeof text, "%d%s", (int)seed, favourite);
    setenv("KILN_CUDA_SHUFFLE", text, true);
    failures += !passes((Sweep){layer_graph(seed, precision, 0), .batch = seed % 5 % 2 ? 1 : 3, tolerance}, seed,
                        KILN_TUNE_NONE);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  assert_int_equal(failures, 0);
}

TEST(fp32_layers_take_any_size) { sweep_layers(KILN_PRECISION_FP32, 2e-5, 2); }
TEST(fp16_layers_take_any_size) { sweep_layers(KILN_PRECISION_FP16, 1e-2, 6); }
TEST(int8_layers_take_any_size) { sweep_layers(KILN_PRECISION_INT8, 2e-2, 3); }

// Odd seeds run their branches side by side, which the stand-in does in an order that shows a missing edge.
static void sweep_ops(bool counted) {
  const Seeds seeds = sweep_seeds(FREE_GRAPH_STEPS);
  int failures = 0;
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    setenv("KILN_CUDA_SCHEDULE", seed % 2 ? "branching" : "in-order", true);
    failures +=
        !passes((Sweep){free_graph(seed, counted), .batch = counted || seed % 3 ? 1 : 2, 1e-4}, seed, KILN_TUNE_NONE);
  }
  unsetenv("KILN_CUDA_SCHEDULE");
  assert_int_equal(failures, 0);
}

TEST(every_op_takes_any_size) { sweep_ops(false); }
TEST(every_op_takes_a_count_from_the_device) { sweep_ops(true); }

// The moments stay in FP32, since these inputs have no grain that would survive a large mean in FP16.
TEST(attention_norms_and_recurrence_take_any_length) {
  const Seeds seeds = sweep_seeds(2L * LONE_OPS);
  const bool real = test_gpu_is_real();
  int failures = 0;
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    const LoneOp op = seed % LONE_OPS;
    const bool in_fp32 = op == LONE_MOMENTS || (op == LONE_ATTENTION && seed % 2);
    char text[48];
    snprintf(text, sizeof text, "%d,attention-%s", (int)seed + 1,
             real && op == LONE_ALIGNED_ATTENTION ? "wgmma" : "mma");
    setenv("KILN_CUDA_SHUFFLE", text, true);
    Graph *graph = lone_op_graph(op, seed, in_fp32 ? KILN_FLOAT32 : KILN_FLOAT16, real ? 256 : 32, true);
    failures +=
        !passes((Sweep){graph, .batch = 1, in_fp32 ? 1e-4 : 1e-2, .long_side = real ? 401 : 37}, seed, KILN_TUNE_NONE);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  assert_int_equal(failures, 0);
}

TEST(kernels_are_tuned_at_their_typical_sizes) {
  enum { CONVOLUTION_SEED = 15 };
  assert_true(passes((Sweep){free_graph(CONVOLUTION_SEED, false), .batch = 1, 1e-4}, 1, KILN_TUNE_QUICK));
  assert_true(passes((Sweep){free_graph(CONVOLUTION_SEED, true), .batch = 1, 1e-4}, 1, KILN_TUNE_QUICK));
}

// The first rows of a long table are added to those of a short one, which takes as many of each.
static Graph *two_counts_graph(void) {
  Graph *graph = graph_create();
  Node *parts[2];
  for (int i = 0; i < 2; i++) {
    Node *table = graph_add_input(graph, i ? "short" : "long", KILN_FLOAT32, &SHAPE(i ? 2 : 4096, 4));
    Node *count = graph_add_input(graph, i ? "second" : "first", KILN_INT32, &SCALAR_SHAPE);
    parts[i] = op_take_first(graph, op_unary(graph, MAP_NEGATE, table), 0, count);
  }
  assert_ok(graph_add_output(graph, "sum", op_add(graph, parts[0], parts[1])));
  assert_ok(graph_tidy(graph));
  return graph;
}

TEST(counts_that_break_a_rule_fail_a_check_and_stop_the_kernels) {
  static float rows[4096][4] = {{1}, {2}}, sums[4096][4];
  Sweep sweep = {two_counts_graph(), .batch = 1};
  assert_ok(sweep_open(&sweep, KILN_TUNE_NONE));
  assert_ok(cuda_backend.open(sweep.dynamic, &sweep.executor));
  int32_t given[2] = {2, 7}, counts[2];
  const Binding inputs[] = {{rows}, {&given[0]}, {rows}, {&given[1]}}, output = {sums};
  const RunRequest request = {1, inputs, &output, .counts = counts};
  assert_ok(cuda_backend.run(sweep.executor, &request));
  assert_false(any_check_failed(&sweep.executor->failed));
  assert_true(counts[0] == 2 && counts[1] == 2 && sums[0][0] == -2 && sums[1][0] == -4);
  given[0] = 4096;
  rows[0][0] = 5;
  assert_ok(cuda_backend.run(sweep.executor, &request));
  assert_true(check_failed(&sweep.executor->failed, CHECK_SIZE_RULE));
  assert_true(counts[0] == 4096 && counts[1] == 2 && sums[0][0] == -2);
  sweep_close(&sweep);
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(fp32_layers_take_any_size),
                                     cmocka_unit_test(fp16_layers_take_any_size),
                                     cmocka_unit_test(int8_layers_take_any_size),
                                     cmocka_unit_test(every_op_takes_any_size),
                                     cmocka_unit_test(every_op_takes_a_count_from_the_device),
                                     cmocka_unit_test(attention_norms_and_recurrence_take_any_length),
                                     cmocka_unit_test(kernels_are_tuned_at_their_typical_sizes),
                                     cmocka_unit_test(counts_that_break_a_rule_fail_a_check_and_stop_the_kernels)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
