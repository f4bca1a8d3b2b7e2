// What the reference computes for a graph on seeded inputs, kept by name, for comparing two graphs.
#ifndef KILN_TESTS_SUPPORT_TRACE_H
#define KILN_TESTS_SUPPORT_TRACE_H

#include "graph/graph.h"

typedef struct TracedValue {
  const char *name;  // a layer's, or an output's after "output "
  float *values;
  size_t count;
} TracedValue;

typedef struct Trace {
  LIST(TracedValue) values;
  kiln_buffer *inputs;  // from -2 to 2
  Arena arena;
} Trace;

// Fails the running test if the graph cannot run.
Trace trace_graph(const Graph *graph, int64_t samples);
const TracedValue *trace_find(const Trace *trace, const char *name);
// The worst relative error among the values of `got`, each of which `want` must have.
double trace_error(const Trace *got, const Trace *want);
double floats_error(const float *got, const float *want, size_t count);
void trace_free(Trace *trace);

int count_ops(const Graph *graph, Op op);

#endif
