// A plan's test of itself: seeded inputs, and some of the values that the FP32 network gives for them.
// It reaches an engine through the public API alone, so that both libraries can run it.
#ifndef KILN_PLAN_SELF_TEST_H
#define KILN_PLAN_SELF_TEST_H

#include "graph/graph.h"

typedef struct ValueRange {
  float low, high;
} ValueRange;

typedef struct SelfTest {
  ValueRange *ranges;  // for each input, of which values are drawn evenly
  float *expected;
  size_t count;        // of those
  float tolerance;     // infinite if the model cannot run on generated inputs, and the test is then never run
  SymbolValues sizes;  // at which it runs, if the graph has free sizes
} SelfTest;

// self_test_explain and the functions that take an engine bind its graph at the test's sizes. The others take a graph
// that is bound already.

size_t self_test_values_of(const Node *output);
size_t self_test_value_count(const Graph *graph);
kiln_status self_test_create(const Graph *graph, Arena *arena, SelfTest *test);  // zeroes all but `sizes`

// Fills a buffer for each input with one generated sample, over and over. The test itself uses seed 0. State is zero.
void self_test_fill(const SelfTest *test, const Graph *graph, uint64_t seed, const kiln_buffer *inputs);
// Picks the test's values from one sample of the outputs. Where the data has made an output shorter than that, the rest
// are 0.
void self_test_pick(const Graph *graph, const kiln_buffer *outputs, int64_t sample, float *values);
// The worst output's error. Reduced precision may fairly flip an integer result, so there only reals count.
double self_test_error(const Graph *graph, kiln_precision precision, const float *got, const float *want);

// Runs the engine, whose graph this is, on a batch of `samples`, and gives the worst error against the expected values.
kiln_status self_test_measure(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                              double *error);
// The same, failing with KILN_ERROR_ACCURACY when the error is out of tolerance and rounding does not explain it.
kiln_status self_test_check(const SelfTest *test, const Graph *graph, kiln_engine *engine, int32_t samples,
                            const kiln_callbacks *callbacks);

// In sensitivity.c. Finds how far the test's results move when the inputs and every float32 result move by a few
// roundings, and whether that explains such an error. It is slow, and stops looking once it does.
kiln_status self_test_explain(const SelfTest *test, const Graph *graph, kiln_precision precision, double error,
                              const kiln_callbacks *callbacks, double *sensitivity, bool *explained);

// A context for generated inputs, whose indices may be anything. One outside its range then selects zeros. Nor are
// the inputs held to their limits, so that the plan's own kernels are what is tested.
KILN_API kiln_status kiln_internal_create_test_context(kiln_engine *engine, kiln_context **context);

#endif
