// What the two files of the interpreter share.
#ifndef KILN_BACKENDS_REFERENCE_INTERPRETER_RUN_H
#define KILN_BACKENDS_REFERENCE_INTERPRETER_RUN_H

#include "backends/reference/interpreter.h"
#include "graph/bodies.h"

typedef struct Value {
  Node node;  // bound; its inputs are those of other values
  const void *data;
  void *owned;
  int32_t readers;
  int64_t epoch;               // in which it was computed
  struct Value *results;       // of a loop or a branch
  const struct Value *source;  // of an argument, while it is a variable of a running loop
} Value;

typedef struct Run {
  const Interpreter *interpreter;
  Value *values;
  double *sizes;
  Nesting *nesting;
  int64_t epoch;  // it changes with any count
  int64_t iterations;
  Arena arena;
} Run;

// interpreter.c. Computes a node whose inputs are there, apart from those that float in a body.
kiln_status interpreter_step(Run *run, const Node *node);
// Computes the node now if it floats in a body.
kiln_status interpreter_need(Run *run, const Node *node, int depth);

// interpreter_bodies.c
kiln_status interpreter_step_control_flow(Run *run, const Node *node);

#endif
