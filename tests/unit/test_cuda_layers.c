// Networks on the border of what a CUDA layer may take in, and of when two runs of layers are the same.
#include "passes/passes.h"
#include "passes/precision.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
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

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_maximum_over_an_image_keeps_a_nan)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
