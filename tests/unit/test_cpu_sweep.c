// Every CPU kernel set that this processor has, against the reference, on random graphs with guard zones.
// tests/cpu/test_cpu_release.py runs many more, and the sets that this processor lacks.
#include "backends/cpu/runtime/host.h"
#include "support/cpu_op_sweep.h"
#include "support/cpu_sweep.h"
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"
#include "support/testing.h"

// `tactics` ends with NULL, and names steps that must have come up, or the sweep is not testing what it should.
static void sweep(GraphFamily family, bool int8, int32_t count, const char *const *tactics) {
  Writer seen = {0};
  assert_ok(cpu_sweep(family, int8, 0, count, &seen));
  for (; *tactics; tactics++)
    if (!strstr(writer_text(&seen), *tactics))
      fail_msg("no step was '%s'; there were:\n%s", *tactics, writer_text(&seen));
  writer_free(&seen);
}
#define SWEEP(family, int8, count, ...) sweep(family, int8, count, (const char *const[]){__VA_ARGS__, NULL})

TEST(convolutions) { SWEEP(FAMILY_CONVOLUTION, false, 50, "direct"); }
TEST(winograd_tiles) {
  SWEEP(FAMILY_UNIT_STRIDE, false, 40, "winograd 2x2", "winograd 4x4", "winograd 6x6", "winograd 1x2", "winograd 2x1",
        "winograd 1x4", "winograd 4x1", "winograd 1x6", "winograd 6x1");
}
TEST(pointwise_convolutions) { SWEEP(FAMILY_POINTWISE, false, 40, "depthwise + strassen", "strassen + depthwise"); }
TEST(dense_products) { SWEEP(FAMILY_DENSE, false, 50, "direct", "dots"); }
TEST(depthwise_convolutions) { SWEEP(FAMILY_DEPTHWISE, false, 50, "depthwise"); }
TEST(pools) { SWEEP(FAMILY_POOL, false, 40, "pool"); }
TEST(blocks) { SWEEP(FAMILY_BLOCKS, false, 25, "depthwise + direct", "+ winograd", "+ pool", "resize", "view"); }
TEST(maps) { SWEEP(FAMILY_MAPS, false, 40, "map"); }
TEST(moves) { SWEEP(FAMILY_MOVES, false, 60, "move", "gather", "view"); }
TEST(axes) { SWEEP(FAMILY_AXES, false, 50, "reduce", "rows"); }
TEST(products_of_tensors) { SWEEP(FAMILY_MATMUL, false, 25, "matmul"); }
TEST(recurrences) { SWEEP(FAMILY_RECURRENT, false, 40, "recurrent"); }

TEST(single_ops_on_awkward_values) {
  for (CpuOp op = 0; op < CPU_OP_COUNT; op++) assert_ok(cpu_op_sweep(op, 0, op == CPU_OP_MAP ? 900 : 250));
}

static void sweep_lone_op(LoneOp op, int64_t longest, uint64_t count, const char *tactic) {
  Writer seen = {0};
  for (uint64_t seed = 0; seed < count; seed++)
    if (cpu_sweep_graph(lone_op_graph(op, seed, KILN_FLOAT32, longest, false), false, seed, random_input, &seen) !=
        KILN_OK)
      fail_msg("seed %d: %s", (int)seed, kiln_error_message());
  assert_non_null(strstr(writer_text(&seen), tactic));
  writer_free(&seen);
}
TEST(attention) { sweep_lone_op(LONE_ATTENTION, 60, 60, "attention"); }
TEST(moments) { sweep_lone_op(LONE_MOMENTS, 300, 30, "moments"); }

TEST(chains_in_every_type) {
  for (uint64_t seed = 0; seed < 4 * TYPED_GRAPH_TYPES * TYPED_GRAPH_OPS; seed++) {
    Graph *graph = typed_graph(seed, 1 << 12);
    assert_non_null(graph);
    if (op_graph_check(&cpu_backend, graph, seed, NULL) != KILN_OK)
      fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    graph_free(graph);
  }
}

TEST(int8_layers) {
  SWEEP(FAMILY_CONVOLUTION, true, 40, "int8", "direct");
  SWEEP(FAMILY_DENSE, true, 30, "int8");
  SWEEP(FAMILY_DEPTHWISE, true, 40, "depthwise");
  SWEEP(FAMILY_POOL, true, 30, "pool");
}
TEST(int8_in_pairs) {
  bool has_them = false;
  for (int set = 0; host_kernel_set(set); set++) has_them |= host_kernel_set(set)->paired_integer != NULL;
  if (!has_them) skip();  // only AVX2 does
  SWEEP(FAMILY_POINTWISE, true, 30, "int8 paired");
  SWEEP(FAMILY_CONVOLUTION, true, 80, "int8 paired");
}
TEST(int8_blocks) { SWEEP(FAMILY_BLOCKS, true, 30, "int8 + depthwise", "+ int8"); }
TEST(int8_between_float_kernels) {
  SWEEP(FAMILY_MAPS, true, 20, "map");
  SWEEP(FAMILY_MOVES, true, 20, "move");
  SWEEP(FAMILY_AXES, true, 20, "reduce", "rows");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(convolutions),
      cmocka_unit_test(winograd_tiles),
      cmocka_unit_test(pointwise_convolutions),
      cmocka_unit_test(dense_products),
      cmocka_unit_test(depthwise_convolutions),
      cmocka_unit_test(pools),
      cmocka_unit_test(blocks),
      cmocka_unit_test(maps),
      cmocka_unit_test(moves),
      cmocka_unit_test(axes),
      cmocka_unit_test(products_of_tensors),
      cmocka_unit_test(recurrences),
      cmocka_unit_test(single_ops_on_awkward_values),
      cmocka_unit_test(attention),
      cmocka_unit_test(moments),
      cmocka_unit_test(chains_in_every_type),
      cmocka_unit_test(int8_layers),
      cmocka_unit_test(int8_in_pairs),
      cmocka_unit_test(int8_blocks),
      cmocka_unit_test(int8_between_float_kernels),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
