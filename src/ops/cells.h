// One step of a recurrent cell, as RecurrentAttributes defines it, for where OP_RECURRENT cannot be used.
#ifndef KILN_OPS_CELLS_H
#define KILN_OPS_CELLS_H

#include "ops/ops.h"

// The callbacks let a cell be convolutional, or have activations that are more than one function.
typedef struct CellSteps {
  Graph *graph;
  Cell cell;
  int64_t units;
  // The recurrent product of h, with its bias, for that many gates from the first.
  Node *(*recur)(void *context, Node *h, int64_t first_gate, int64_t gates);
  Node *(*activate)(void *context, Node *x, bool is_gate);
  void *context;
} CellSteps;

// `input` is the step's projected input, with the gates along its last axis. `states` has h, and then an LSTM's c; they
// are replaced, by NULL after a failure.
void op_cell_step(const CellSteps *steps, Node *input, Node **states);

#endif
