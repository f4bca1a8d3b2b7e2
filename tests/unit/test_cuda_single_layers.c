// Single layers against the reference: gemm, mma, preload, matvec and patch in every type, and the other tactics in
// int8, with settings picked at random among their proposals. KILN_SWEEP_FIRST and KILN_SWEEP_COUNT choose the seeds.
#include <stdio.h>

#include "backends/cuda/compile/tactics/borders.h"
#include "backends/cuda/driver/device.h"
#include "support/gpu.h"
#include "support/op_graph.h"
#include "support/tactic_sweep.h"
#include "support/testing.h"

// On a real GPU, every other layer is large.
static Graph *make_graph(const void *recipe, uint64_t seed, kiln_type type) {
  const LayerForm form = *(const LayerForm *)recipe;
  const bool is_large = test_gpu_is_real() && seed / SWEEP_SEED_STEP % 2;
  return single_layer_graph(seed, form, type, form == FORM_DENSE ? 6 : is_large ? 5000 : 200);
}

static void sweep(const char *tactic, kiln_type type, const char *limits, LayerForm form) {
  sweep_tactic(tactic, type, limits, make_graph, &form);
}

TEST(gemm_in_float32) {
  sweep("gemm", KILN_FLOAT32, "tier=simt", FORM_CONVOLUTION);
  sweep("gemm", KILN_FLOAT32, NANO, FORM_CONVOLUTION);
}

TEST(gemm_in_float16) { sweep("gemm", KILN_FLOAT16, NANO, FORM_CONVOLUTION); }
TEST(gemm_in_int8) { sweep("gemm", KILN_INT8, "tier=simt", FORM_CONVOLUTION); }

TEST(mma_in_float16) {
  sweep("mma", KILN_FLOAT16, "tier=mma", FORM_CONVOLUTION);
  sweep("mma", KILN_FLOAT16, TURING, FORM_CONVOLUTION);
}

TEST(mma_in_int8) {
  sweep("mma", KILN_INT8, "tier=mma", FORM_CONVOLUTION);
  sweep("mma", KILN_INT8, TURING, FORM_CONVOLUTION);
}

TEST(preload_in_every_type) {
  sweep("preload", KILN_FLOAT16, "tier=wgmma", FORM_CONVOLUTION);
  sweep("preload", KILN_FLOAT16, TURING, FORM_DENSE);
  sweep("preload", KILN_INT8, "tier=wgmma", FORM_CONVOLUTION);
}

TEST(matvec_in_every_type) {
  sweep("matvec", KILN_FLOAT32, NANO, FORM_DENSE);
  sweep("matvec", KILN_FLOAT16, "tier=simt", FORM_DENSE);
  sweep("matvec", KILN_INT8, "tier=simt", FORM_DENSE);
}

TEST(patch_in_every_type) {
  sweep("patch", KILN_FLOAT32, "tier=simt", FORM_BY_CHANNEL);
  sweep("patch", KILN_FLOAT16, NANO, FORM_BY_CHANNEL);
  sweep("patch", KILN_INT8, "tier=simt", FORM_BY_CHANNEL);
}

TEST(tile_in_int8) {
  sweep("tile", KILN_INT8, "tier=mma", FORM_CONVOLUTION);
  sweep("tile", KILN_INT8, "tier=mma", FORM_BY_CHANNEL);
}

TEST(wgmma_in_int8) {
  Device device;
  unsetenv("KILN_CUDA_LIMITS");
  assert_ok(device_describe(0, &device));
  if (device.target.tier < TIER_WGMMA) {
    print_message("skipped: it needs a Hopper GPU\n");
    skip();
  }
  sweep("wgmma", KILN_INT8, "tier=wgmma", FORM_CONVOLUTION);
}

// Five positions with a window of 3 at stride 2, padded by 1: the first lacks tap 0, and the last lacks tap 2.
TEST(border_corrections_hold_the_weights_that_meet_the_padding) {
  static const int8_t levels[] = {1, 2, 10, 20, -100, 7};
  static const float scale = 1;
  Node x = {.type = KILN_INT8, .quantization = {&scale, 1, -3}}, weights = {.type = KILN_INT8, .data = levels};
  const Node convolution = {OP_CONV, .inputs = (Node *[]){&x, &weights}, .input_count = 2};
  const Layer layer = {LAYER_GEMM,
                       .result = {1, 1, 5, 1},
                       .is_int8 = true,
                       .segments = {{&x, {1, 1, 9, 2}, {{1, 3}, {1, 2}, {1, 1}, {0, 1}, {0, 1}}, 1}},
                       .parts = &(LayerPart){{&convolution}, 0, 1},
                       1,
                       1};
  const int32_t expected[] = {-3 * (1 + 2), 0, 0, 0, -3 * (-100 + 7), 0};
  Writer table = {0};
  assert_int_equal(border_kinds(&layer), 3);
  border_corrections(&layer, 2, &table);
  assert_int_equal(table.size, sizeof expected);
  assert_memory_equal(table.data, expected, sizeof expected);
  writer_free(&table);
}

// A pointwise shortcut meets no padding, so the table is that of the second K segment alone.
TEST(border_corrections_cover_every_k_segment) {
  static const int8_t shortcut_levels[] = {50, 60}, levels[] = {1, 2, 10, 20, -100, 7};
  static const float scale = 1;
  Node other = {.type = KILN_INT8, .quantization = {&scale, 1, 9}},
       x = {.type = KILN_INT8, .quantization = {&scale, 1, -3}};
  Node kernels[] = {{.type = KILN_INT8, .data = shortcut_levels}, {.type = KILN_INT8, .data = levels}};
  const Node shortcut = {OP_CONV, .inputs = (Node *[]){&other, &kernels[0]}, .input_count = 2};
  const Node convolution = {OP_CONV, .inputs = (Node *[]){&x, &kernels[1]}, .input_count = 2};
  const Layer layer = {LAYER_GEMM,
                       .result = {1, 1, 5, 1},
                       .is_int8 = true,
                       .segments = {{&other, {1, 1, 5, 2}, {{1, 1}, {1, 1}, {1, 1}}, 1},
                                    {&x, {1, 1, 9, 2}, {{1, 3}, {1, 2}, {1, 1}, {0, 1}, {0, 1}}, 1}},
                       .parts = &(LayerPart){{&shortcut, &convolution}, 0, 1},
                       2,
                       1};
  const int32_t expected[] = {-3 * (1 + 2), 0, -3 * (-100 + 7)};
  Writer table = {0};
  border_corrections(&layer, 1, &table);
  assert_int_equal(table.size, sizeof expected);
  assert_memory_equal(table.data, expected, sizeof expected);
  writer_free(&table);
}

TEST(direct_in_int8) {
  sweep("direct", KILN_INT8, "tier=simt", FORM_CONVOLUTION);
  sweep("direct", KILN_INT8, "tier=simt", FORM_BY_CHANNEL);
}

// A GPU with no dp4a multiplies int8 tensors as floats.
TEST(gemm_on_int8_in_floats) {
  if (test_gpu_is_real()) {
    print_message("skipped: today's NVRTC has no target without dp4a\n");
    skip();
  }
  sweep("gemm", KILN_INT8, "architecture=53", FORM_CONVOLUTION);
}

static void count_warning(void *warnings, kiln_level level, const char *message) {
  if (level != KILN_LOG_WARNING) return;
  print_error("%s\n", message);
  ++*(int *)warnings;
}

// The tuner warns of a kernel that it finds wrong.
TEST(the_tuner_accepts_int8_kernels) {
  unsetenv("KILN_CUDA_SHUFFLE");
  setenv("KILN_CUDA_LIMITS", "tier=mma", true);
  int warnings = 0;
  const int32_t batch = 1;
  const kiln_callbacks callbacks = {sizeof callbacks, &warnings, count_warning};
  Graph *graph = single_layer_graph(2, FORM_CONVOLUTION, KILN_INT8, 20);
  Program *program = NULL;
  assert_non_null(graph);
  assert_ok(cuda_backend.compile(&(CompileRequest){graph, &batch, 1, .tune = KILN_TUNE_QUICK, .callbacks = &callbacks},
                                 &program));
  assert_int_equal(program->arithmetic, KILN_PRECISION_INT8);
  assert_int_equal(warnings, 0);
  cuda_backend.release(program);
  graph_free(graph);
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(gemm_in_float32),
                                     cmocka_unit_test(gemm_in_float16),
                                     cmocka_unit_test(gemm_in_int8),
                                     cmocka_unit_test(mma_in_float16),
                                     cmocka_unit_test(mma_in_int8),
                                     cmocka_unit_test(preload_in_every_type),
                                     cmocka_unit_test(matvec_in_every_type),
                                     cmocka_unit_test(patch_in_every_type),
                                     cmocka_unit_test(tile_in_int8),
                                     cmocka_unit_test(wgmma_in_int8),
                                     cmocka_unit_test(border_corrections_hold_the_weights_that_meet_the_padding),
                                     cmocka_unit_test(border_corrections_cover_every_k_segment),
                                     cmocka_unit_test(direct_in_int8),
                                     cmocka_unit_test(gemm_on_int8_in_floats),
                                     cmocka_unit_test(the_tuner_accepts_int8_kernels)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
