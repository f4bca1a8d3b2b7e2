// The kernels for attention, moments, resident recurrence and batched matmuls against the reference, with settings
// picked at random among their proposals. KILN_SWEEP_FIRST and KILN_SWEEP_COUNT choose the seeds. A real GPU gets
// longer tensors.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/driver/device.h"
#include "ops/ops.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"
#include "support/tactic_sweep.h"
#include "support/testing.h"

// With few multiprocessors, persistent blocks take several tiles each.
#define SMALL_HOPPER "tier=wgmma,multiprocessors=3"

typedef struct Recipe {
  LoneOp op;
  int64_t longest;
} Recipe;

static Graph *make_graph(const void *recipe, uint64_t seed, kiln_type type) {
  const Recipe *own = recipe;
  return lone_op_graph(own->op, seed, type, own->longest, false);
}

static void sweep(LoneOp op, const char *tactic, kiln_type type, const char *limits, int64_t longest) {
  sweep_tactic(tactic, type, limits, make_graph, &(Recipe){op, longest});
}

static int64_t longest(int64_t on_the_stand_in, int64_t on_a_gpu) {
  return test_gpu_is_real() ? on_a_gpu : on_the_stand_in;
}

static void need_hopper(void) {
  Device device;
  unsetenv("KILN_CUDA_LIMITS");
  assert_ok(device_describe(0, &device));
  if (device.target.tier >= TIER_WGMMA) return;
  print_message("skipped: it needs a Hopper GPU\n");
  skip();
}

TEST(attention_on_simt_cores) {
  sweep(LONE_ATTENTION, "attention-simt", KILN_FLOAT32, "tier=simt", longest(70, 200));
  sweep(LONE_ATTENTION, "attention-simt", KILN_FLOAT16, NANO, longest(40, 200));
  sweep(LONE_ATTENTION, "attention-simt", KILN_INT8, "tier=simt", 20);
}

TEST(attention_on_mma) {
  sweep(LONE_ATTENTION, "attention-mma", KILN_FLOAT16, "tier=mma", longest(100, 400));
  sweep(LONE_ATTENTION, "attention-mma", KILN_FLOAT16, TURING, longest(40, 200));
}

TEST(attention_on_wgmma) {
  need_hopper();
  sweep(LONE_ALIGNED_ATTENTION, "attention-wgmma", KILN_FLOAT16, "tier=wgmma", 600);
  sweep(LONE_ALIGNED_ATTENTION, "attention-wgmma", KILN_FLOAT16, SMALL_HOPPER, 600);
}

TEST(moments_in_two_passes) {
  sweep(LONE_MOMENTS, "partial_moments", KILN_FLOAT32, NANO, longest(900, 9000));
  sweep(LONE_MOMENTS, "partial_moments", KILN_FLOAT16, "tier=wgmma", longest(900, 9000));
}

TEST(recurrence_in_one_block) {
  sweep(LONE_RECURRENCE, "in blocks, two at once", KILN_FLOAT16, "tier=mma", longest(64, 128));
}

TEST(recurrence_in_a_cluster) {
  need_hopper();
  sweep(LONE_RECURRENCE, "in clusters, two at once", KILN_FLOAT16, "tier=wgmma", 320);
  sweep(LONE_RECURRENCE, "in clusters", KILN_FLOAT16, SMALL_HOPPER, 256);
}

TEST(matmuls_on_mma) {
  sweep(LONE_MATMUL, "matmul_mma", KILN_FLOAT16, "tier=mma,multiprocessors=2", longest(100, 300));
}

// ---- No keys, overflow, and the quick form of GELU

static Node *in_fp16(Node *x) {
  assert_non_null(x);
  x->type = KILN_FLOAT16;
  return x;
}

static Node *add(Graph *graph, Node description, int count, Node **inputs) {
  description.inputs = inputs;
  description.input_count = count;
  return graph_add(graph, &description);
}

static Node *scaled(Graph *graph, Node *x, double factor) {
  return in_fp16(op_multiply(graph, x, op_real(graph, factor)));
}

// Runs the graph on its first input's `values`, or on seeded ones, and frees it. Gives whether it reported an overflow.
static bool run(Graph *graph, Node *result, const float *values, float *outputs) {
  setenv("KILN_CUDA_LIMITS", "tier=mma", true);
  setenv("KILN_CUDA_SHUFFLE", "1,attention-mma", true);
  assert_ok(graph_add_output(graph, "y", add(graph, (Node){OP_CAST, KILN_FLOAT32}, 1, &result)));
  assert_ok(graph_tidy(graph));
  Rig rig;
  Samples samples;
  assert_ok(rig_open(RIG_REQUEST(graph, 1), &rig));
  assert_ok(samples_create(graph, 1, 1, &samples));
  if (values) memcpy(samples.request.inputs[0].data, values, node_bytes(graph->inputs.items[0].node));
  assert_ok(cuda_backend.run(rig.executor, &samples.request));
  if (outputs) memcpy(outputs, samples.request.outputs[0].data, node_bytes(graph->outputs.items[0].node));
  const bool overflowed = check_failed(&rig.executor->failed, CHECK_FP16_RANGE);
  samples_free(&samples);
  rig_close(&rig);
  graph_free(graph);
  return overflowed;
}

// A slice of a free length can leave no keys. The matmuls that attention stands for then give zeros.
TEST(attention_over_no_keys_gives_zeros) {
  for (int in_floats = 0; in_floats < 2; in_floats++) {
    Graph *graph = graph_create();
    Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(1, 3, 8)), *q = in_floats ? x : scaled(graph, x, 2);
    Node *none = add(graph, (Node){OP_SLICE, q->type, SHAPE(1, 0, 8), .as.slice.step = {1, 1, 1}}, 1, &q);
    Node *y = add(graph, (Node){OP_ATTENTION, q->type, .as.attention = {2, 2, 1}}, 3, (Node *[]){q, none, none});
    float got[3 * 8];
    assert_false(run(graph, y, NULL, got));
    for (size_t i = 0; i < COUNT_OF(got); i++) assert_true(got[i] == 0);
  }
}

// With `huge`, something inside the op's kernel leaves the range of FP16, though its stored operands and its result
// fit.
static bool overflows(Op op, bool huge) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(1, 8, 8));
  if (op == OP_ATTENTION) {
    Node *q = scaled(graph, x, huge ? 20000 : 500);
    return run(graph, in_fp16(add(graph, (Node){op, .as.attention = {1, 1, 1}}, 3, (Node *[]){q, q, q})), NULL, NULL);
  }
  if (op == OP_MATMUL) {
    Node *left = scaled(graph, op_unary(graph, MAP_TANH, x), huge ? 1e6 : 1e4), *right = scaled(graph, x, 1e-4);
    return run(graph, add(graph, (Node){op}, 2, (Node *[]){left, right}), NULL, NULL);
  }
  void *zeros;
  Node *inputs[] = {scaled(graph, x, 2), graph_add_constant(graph, KILN_FLOAT16, &SHAPE(8, 8), &zeros),
                    graph_add_constant(graph, KILN_FLOAT32, &SHAPE(8), &zeros),
                    op_full(graph, KILN_FLOAT32, SHAPE(1, 1, 8), huge ? 1e5 : 1e4)};
  const Node cell = {op, .as.recurrent = {CELL_SIMPLE, {MAP_TANH}, {MAP_SIGMOID}}};
  return run(graph, in_fp16(add(graph, cell, COUNT_OF(inputs), inputs)), NULL, NULL);
}

TEST(what_is_rounded_inside_a_kernel_is_checked) {
  static const Op ops[] = {OP_ATTENTION, OP_MATMUL, OP_RECURRENT};
  for (size_t i = 0; i < COUNT_OF(ops); i++) {
    assert_false(overflows(ops[i], false));
    assert_true(overflows(ops[i], true));
  }
}

TEST(gelu_in_an_epilogue_is_right_to_the_last_place_of_fp16) {
  enum { COUNT = 1024 };
  static float values[COUNT], got[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = (float)(i - 512) / 64;
  values[0] = -60000, values[1] = 60000, values[2] = 0x1p-12f;
  for (int in_tanh = 0; in_tanh < 2; in_tanh++) {
    Graph *graph = graph_create();
    void *one;
    Node *inputs[] = {graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(COUNT, 1)),
                      graph_add_constant(graph, KILN_FLOAT16, &SHAPE(1, 1), &one)};
    node_store(inputs[1], &(double){1}, 0, 1, one);
    Node *same = in_fp16(add(graph, (Node){OP_MATMUL}, 2, inputs));
    Node *y = in_fp16(add(graph, (Node){OP_MAP, .as.map = {in_tanh ? MAP_GELU_TANH : MAP_GELU}}, 1, &same));
    assert_false(run(graph, y, values, got));
    for (int i = 0; i < COUNT; i++) {
      const double x = values[i];
      const double wanted =
          x / 2 * (1 + (in_tanh ? tanh(sqrt(2 / acos(-1)) * (x + 0.044715 * x * x * x)) : erf(x / sqrt(2))));
      assert_at_most(fabs(got[i] - wanted), 1.05 * 0x1p-11 * fmax(fabs(wanted), 0x1p-14));
    }
  }
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(attention_on_simt_cores),
                                     cmocka_unit_test(attention_on_mma),
                                     cmocka_unit_test(attention_on_wgmma),
                                     cmocka_unit_test(moments_in_two_passes),
                                     cmocka_unit_test(recurrence_in_one_block),
                                     cmocka_unit_test(recurrence_in_a_cluster),
                                     cmocka_unit_test(matmuls_on_mma),
                                     cmocka_unit_test(attention_over_no_keys_gives_zeros),
                                     cmocka_unit_test(what_is_rounded_inside_a_kernel_is_checked),
                                     cmocka_unit_test(gelu_in_an_epilogue_is_right_to_the_last_place_of_fp16)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
