// Checks one CUDA tactic against the reference on seeded graphs, with settings picked at random among its proposals.
#ifndef KILN_TESTS_SUPPORT_TACTIC_SWEEP_H
#define KILN_TESTS_SUPPORT_TACTIC_SWEEP_H

#include "graph/graph.h"

// Values of KILN_CUDA_LIMITS. Before sm_80 copies go through registers.
#define NANO "tier=simt,shared=49152,registers=32768,architecture=75"
#define TURING "tier=mma,shared=65536,architecture=75"

// The seeds of one graph and the next are this far apart.
enum { SWEEP_SEED_STEP = 1000 };

// The sweep frees the graph. `recipe` is as given to sweep_tactic.
typedef Graph *SweptGraph(const void *recipe, uint64_t seed, kiln_type type);

// Fails the test unless every graph is right and some kernel's name holds `tactic`.
void sweep_tactic(const char *tactic, kiln_type type, const char *limits, SweptGraph *make, const void *recipe);

#endif
