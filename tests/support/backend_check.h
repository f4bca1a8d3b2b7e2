// Runs a graph on a backend, and compares every output with the reference's.
#ifndef KILN_TESTS_SUPPORT_BACKEND_CHECK_H
#define KILN_TESTS_SUPPORT_BACKEND_CHECK_H

#include "backends/backend.h"

// Seeded inputs for a number of samples, the reference's outputs for them, and room for a backend's.
typedef struct Samples {
  Graph *graph;  // at that batch size
  Arena arena;
  RunRequest request;  // from host to host
  void **expected;
  double stray_tolerance;  // as in BackendCheck
} Samples;

// Free the samples after a failure too.
kiln_status samples_create(const Graph *graph, int32_t count, uint64_t seed, Samples *samples);
void samples_free(Samples *samples);
// Checks the request's outputs, and poisons them for the next run. Integers and bools must be equal. Reals may differ
// by `tolerance` times the largest finite expected value, or times 1 if that is more; NaN matches only NaN.
kiln_status samples_compare(const Samples *samples, double tolerance);
// One run, and its comparison.
kiln_status samples_check(const Samples *samples, const Backend *backend, Executor *executor, double tolerance);

typedef struct BackendCheck {
  const Backend *backend;
  const Graph *graph;  // tidy
  int32_t samples;     // also the size that it is compiled for
  uint64_t seed;
  double tolerance;
  kiln_tune tune;
  Writer *tactics;         // if not NULL, receives a line for each step's tactic, at the cost of a profile
  float grain;             // if not 0, real inputs are multiples of it
  double stray_tolerance;  // a wider one for up to 2% of an output, where int8 rounding went the other way
} BackendCheck;

// Compiles, runs once, compares, and releases.
kiln_status backend_check(const BackendCheck *check);

#endif
