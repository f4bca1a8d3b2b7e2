// The reference loops of the composite ops against the simpler ops that they decompose into, and against the CPU's own
// kernels, in each precision.
#include "ops/composites.h"
#include "support/lone_op_graphs.h"
#include "support/op_graph.h"
#include "support/testing.h"

static Graph *decomposed;  // which the program borrows

// Each composite node becomes a copy of its decomposition's result, so that its readers need no change.
static kiln_status compile_decomposed(const CompileRequest *request, Program **program) {
  graph_free(decomposed);
  decomposed = graph_copy(request->graph, 0);
  assert_non_null(decomposed);
  for (size_t i = 0, count = decomposed->nodes.count; i < count; i++) {
    Node *node = decomposed->nodes.items[i];
    if (!op_is_composite(node->op)) continue;
    decomposed->layer = node->layer;
    Node *result = node_decomposed(decomposed, node);
    assert_non_null(result);
    node->op = OP_MAP;
    node->as = (Attributes){.map = {MAP_COPY}};
    node->inputs[0] = result;
    node->input_count = 1;
  }
  TRY(graph_tidy(decomposed));
  CompileRequest changed = *request;
  changed.graph = decomposed;
  return cpu_backend.compile(&changed, program);
}

static void sweep(LoneOp op, uint64_t usual) {
  static const kiln_type types[] = {KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT16, KILN_INT8};
  Backend decomposing = cpu_backend;
  decomposing.compile = compile_decomposed;
  const Seeds seeds = sweep_seeds(usual);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    Graph *graph = lone_op_graph(op, seed, types[seed % COUNT_OF(types)], 20, false);
    if (!graph || op_graph_check(&cpu_backend, graph, seed, NULL) != KILN_OK ||
        op_graph_check(&decomposing, graph, seed, NULL) != KILN_OK)
      fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    graph_free(decomposed);
    decomposed = NULL;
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
