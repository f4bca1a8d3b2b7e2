// The kernels for attention, moments, resident recurrence and batched matmuls against the reference, with settings
// picked at random among their proposals. KILN_SWEEP_FIRST and KILN_SWEEP_COUNT choose the seeds. A real GPU gets
// longer tensors.
#include <stdio.h>

#include "backends/cuda/driver/device.h"
#include "support/gpu.h"
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"
#include "support/testing.h"

#define NANO "tier=simt,shared=49152,registers=32768,architecture=75"
#define TURING "tier=mma,shared=65536,architecture=75"
// With few multiprocessors, persistent blocks take several tiles each.
#define SMALL_HOPPER "tier=wgmma,multiprocessors=3"

// Some kernel's name must hold `tactic`.
static void sweep(LoneOp op, const char *tactic, kiln_type type, const char *limits, int64_t longest) {
  const Seeds seeds = sweep_seeds(3);
  int failures = 0, used = 0;
  setenv("KILN_CUDA_LIMITS", limits, true);
  for (uint64_t seed = seeds.first; seed < seeds.end + (used ? 0 : 30); seed++) {
    const uint64_t own_seed = seed * 1000 + (uint64_t)type * 100 + strlen(limits);
    char shuffle[64];
    snprintf(shuffle, sizeof shuffle, "%llu,%s", (unsigned long long)own_seed + 1, tactic);
    setenv("KILN_CUDA_SHUFFLE", shuffle, true);
    Writer tactics = {0};
    Graph *graph = lone_op_graph(op, own_seed, type, longest, false);
    if (!graph || op_graph_check(&cuda_backend, graph, seed, &tactics) != KILN_OK) {
      print_error("%s, seed %llu: %s\n%s", limits, (unsigned long long)seed, kiln_error_message(),
                  writer_text(&tactics));
      failures++;
    }
    used += strstr(writer_text(&tactics), tactic) != NULL;
    writer_free(&tactics);
    graph_free(graph);
  }
  assert_int_equal(failures, 0);
  assert_true(used > 0);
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

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(attention_on_simt_cores), cmocka_unit_test(attention_on_mma),
      cmocka_unit_test(attention_on_wgmma),      cmocka_unit_test(moments_in_two_passes),
      cmocka_unit_test(recurrence_in_one_block), cmocka_unit_test(recurrence_in_a_cluster),
      cmocka_unit_test(matmuls_on_mma)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
