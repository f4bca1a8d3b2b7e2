// Runs the sweep of support/tactic_sweep.h.
#include "support/tactic_sweep.h"

#include <inttypes.h>
#include <stdio.h>

#include "support/op_graph.h"
#include "support/testing.h"

void sweep_tactic(const char *tactic, kiln_type type, const char *limits, SweptGraph *make, const void *recipe) {
  const Seeds seeds = sweep_seeds(3);
  int failures = 0, used = 0;
  setenv("KILN_CUDA_LIMITS", limits, true);
  // Not every graph suits the tactic, so a short sweep goes on until one does.
  for (uint64_t seed = seeds.first; seed < seeds.end + (used ? 0 : 30); seed++) {
    const uint64_t own_seed = seed * SWEEP_SEED_STEP + (uint64_t)type * 100 + strlen(limits);
    char shuffle[64];
    snprintf(shuffle, sizeof shuffle, "%" PRIu64 ",%s", own_seed + 1, tactic);
    setenv("KILN_CUDA_SHUFFLE", shuffle, true);
    Writer tactics = {0};
    Graph *graph = make(recipe, own_seed, type);
    if (!graph || op_graph_check(&cuda_backend, graph, seed, &tactics) != KILN_OK) {
      print_error("%s, seed %" PRIu64 ": %s\n%s", limits, seed, kiln_error_message(), writer_text(&tactics));
      failures++;
    }
    used += strstr(writer_text(&tactics), tactic) != NULL;
    writer_free(&tactics);
    graph_free(graph);
  }
  assert_int_equal(failures, 0);
  assert_true(used > 0);
}
