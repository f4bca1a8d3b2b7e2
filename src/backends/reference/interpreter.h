// Runs a graph whose sizes depend on its data, by binding each node just before it is computed. It shares nothing with
// the engine's partitions, so it serves as their oracle.
#ifndef KILN_BACKENDS_REFERENCE_INTERPRETER_H
#define KILN_BACKENDS_REFERENCE_INTERPRETER_H

#include "backends/reference/reference.h"

typedef struct Interpreter {
  const Graph *graph;  // tidy, with its free sizes and counts. It is run for one sample
  const SymbolValues *symbols;
  // Optional, in place of the reference. It is given the bound node, which keeps its index, and room for a result that
  // is at least as wide as float32.
  kiln_status (*compute)(void *user, const Node *node, const void *const *inputs, void *result);
  void *user;
  const Observer *observer;  // optional
  bool has_real_data;        // or else a loop that might never end is cut short (loop_limit)
} Interpreter;

// Gives each output its true shape, and its elements in memory from `arena`.
kiln_status interpreter_run(const Interpreter *interpreter, const kiln_buffer *inputs, kiln_buffer *outputs,
                            Arena *arena);

#endif
