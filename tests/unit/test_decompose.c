// The reference loops of the composite ops against the simpler ops that the CPU decomposes them into.
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"
#include "support/testing.h"

static void sweep(LoneOp op, uint64_t usual) {
  static const kiln_type types[] = {KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT16, KILN_INT8};
  const Seeds seeds = sweep_seeds(usual);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    Graph *graph = lone_op_graph(op, seed, types[seed % COUNT_OF(types)], 20, false);
    if (!graph || op_graph_check(&cpu_backend, graph, seed, NULL) != KILN_OK)
      fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    graph_free(graph);
  }
}

TEST(attention_agrees_with_the_reference) { sweep(LONE_ATTENTION, 200); }
TEST(moments_agree_with_the_reference) { sweep(LONE_MOMENTS, 40); }

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(attention_agrees_with_the_reference),
                                     cmocka_unit_test(moments_agree_with_the_reference)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
