// OP_ATTENTION's reference loop against the matmuls and the softmax that the CPU decomposes it into.
#include "support/attention_graph.h"
#include "support/op_graph.h"
#include "support/testing.h"

TEST(the_decomposition_agrees_with_the_reference) {
  static const kiln_type types[] = {KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT16, KILN_INT8};
  const Seeds seeds = sweep_seeds(200);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    Graph *graph = attention_graph(seed, types[seed % COUNT_OF(types)], 20, false);
    if (!graph || op_graph_check(&cpu_backend, graph, seed, NULL) != KILN_OK)
      fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    graph_free(graph);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_decomposition_agrees_with_the_reference)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
