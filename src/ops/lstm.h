// The LSTM with all that has been added to it over the years. It follows the conventions of ops.h.
#ifndef KILN_OPS_LSTM_H
#define KILN_OPS_LSTM_H

#include "ops/ops.h"

enum { LSTM_INPUT_GATE, LSTM_FORGET_GATE, LSTM_CANDIDATE, LSTM_OUTPUT_GATE, LSTM_GATES };

// It has U units, and h has P elements, where P is U unless there is a projection. Only the first two are needed.
typedef struct Lstm {
  Node *recurrent_kernel;              // [P, 4 * U]
  Node *bias;                          // [4 * U], added after the layer norm if there is one
  Node *peepholes[LSTM_GATES];         // [U] each: the output gate sees the new cell, and the others the old
  Node *norm_scales[LSTM_GATES];       // [U] each, for a layer norm of the gate
  Node *projection, *projection_bias;  // [U, P] and [P]
  double norm_epsilon;
  double cell_clip, projection_clip;  // bounds on the magnitudes, or 0 for none
  Map activation;                     // the gates are sigmoids
  bool couples_gates;                 // the input gate is one less the forget gate
  bool reverse;
  // If set, it is applied to h (state 0) and to c (state 1) in each step, as where they are held in integers.
  Node *(*round_state)(void *context, Node *x, int state);
  void *context;
} Lstm;

// From the projected input [n, T, 4 * U] to the h of each step, [n, T, P]. `states` has h and c, and gets their last
// values. A plain LSTM becomes an OP_RECURRENT, and any other is unrolled.
Node *op_lstm(Graph *graph, const Lstm *lstm, Node *projected, Node **states);

#endif
