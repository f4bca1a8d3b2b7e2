// Recognises one step of a simple, LSTM or GRU cell in the nodes that compute it.
#ifndef KILN_IMPORT_TENSORFLOW_CELL_MATCH_H
#define KILN_IMPORT_TENSORFLOW_CELL_MATCH_H

#include "ops/ops.h"

// A state before the step and after it.
typedef struct StateStep {
  const Node *before, *after;
} StateStep;

// The weights are laid out as OP_RECURRENT takes them, and `input` times `kernel` plus `bias` is its projected input.
typedef struct MatchedCell {
  RecurrentAttributes attributes;
  const Node *input;
  Node *kernel, *bias, *recurrent_kernel, *recurrent_bias;
} MatchedCell;

// `c` is NULL to look for a cell with one state, and else for an LSTM.
bool tf_match_cell(Graph *graph, StateStep h, const StateStep *c, MatchedCell *cell);

// Whether it is one number throughout, also where it is broadcast along the batch.
bool tf_is_filled_with(const Node *node, double *value);

#endif
