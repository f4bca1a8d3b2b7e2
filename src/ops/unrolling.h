// Recurrences and scans written out step by step, for where there is no op for them.
#ifndef KILN_OPS_UNROLLING_H
#define KILN_OPS_UNROLLING_H

#include "ops/ops.h"

// A list on the heap for that many nodes and one more, unless that is over the limit on unrolling.
Node **room_for_steps(int64_t steps);

// These take the attributes and the inputs of a node that has passed inference. An absent mask is NULL.
Node *op_recurrent_unrolled(Graph *graph, RecurrentAttributes recurrent, Node *const *inputs);
// The same for a cell of the caller's, which replaces the states as op_cell_step does.
typedef void (*CellStep)(void *context, Node *input, Node **states);
Node *op_unroll_steps(Graph *graph, RecurrentAttributes recurrent, Node *const *inputs, CellStep step, void *context);
Node *op_scan_unrolled(Graph *graph, ScanAttributes scan, Node *x);

#endif
