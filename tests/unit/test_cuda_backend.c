// The CUDA backend as a whole, on the stand-in or a real GPU.
#include "support/backend_check.h"
#include "support/gpu.h"
#include "support/random_graph.h"
#include "support/testing.h"

TEST(runs_a_graph_of_each_family) {
  for (int family = 0; family < FAMILY_COUNT; family++) {
    Graph *graph = random_graph((GraphFamily)family, 1);
    assert_non_null(graph);
    if (backend_check(&(BackendCheck){&cuda_backend, graph, 2, 1, 2e-5, KILN_TUNE_NONE}) != KILN_OK)
      fail_msg("%s: %s", graph_family_name((GraphFamily)family), kiln_error_message());
    graph_free(graph);
  }
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(runs_a_graph_of_each_family)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
