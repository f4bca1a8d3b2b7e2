// Unrolls recurrences and scans, one step after another.
#include "ops/unrolling.h"

#include <stdlib.h>

#include "base/limits.h"
#include "ops/cells.h"

Node **room_for_steps(int64_t steps) {
  if (size_is_free(steps)) return (void)fail_needs_fixed_size("an op that has to be written out step by step"), NULL;
  if (steps <= LIMIT_UNROLLED_STEPS) return HEAP_NEW(Node *, steps + 1);
  return fail_null(KILN_ERROR_LIMIT, "it would have to be written out as %lld steps, and the limit is %d",
                   (long long)steps, LIMIT_UNROLLED_STEPS);
}

typedef struct Unrolling {
  Graph *graph;
  RecurrentAttributes recurrent;
  int64_t units;
  Node *kernel, *bias;
  Node *h, *product;  // the last state that was multiplied by the whole kernel, and the result
} Unrolling;

// One product serves all the gates, except in a GRU that resets first, whose last gate multiplies another state.
static Node *recur(void *context, Node *h, int64_t first_gate, int64_t gates) {
  Unrolling *u = context;
  Graph *g = u->graph;
  const int64_t first = first_gate * u->units, count = gates * u->units;
  if (u->recurrent.cell == CELL_GRU)
    return op_dense(g, h, op_slice(g, u->kernel, 1, first, count), op_slice(g, u->bias, 0, first, count));
  if (u->h != h) u->product = op_dense(g, h, u->kernel, u->bias);
  u->h = h;
  return op_slice(g, u->product, 1, first, count);
}

static Node *activate(void *context, Node *x, bool is_gate) {
  const Unrolling *u = context;
  return op_activate(u->graph, is_gate ? u->recurrent.gate : u->recurrent.activation, x);
}

Node *op_unroll_steps(Graph *graph, RecurrentAttributes recurrent, Node *const *inputs, CellStep step, void *context) {
  const int64_t steps = inputs[RECURRENT_PROJECTED]->shape.dims[1];
  const int state_count = cell_states(recurrent.cell);
  Node **rows = room_for_steps(steps), *states[2] = {NULL};
  if (!rows) return NULL;
  for (int s = 0; s < state_count; s++) states[s] = op_index(graph, inputs[RECURRENT_STATE], 1, s);
  for (int64_t i = 0; i < steps && states[0]; i++) {
    const int64_t t = recurrent.reverse ? steps - 1 - i : i;
    Node *before[] = {states[0], states[1]};
    step(context, op_index(graph, inputs[RECURRENT_PROJECTED], 1, t), states);
    if (inputs[RECURRENT_MASK]) {
      Node *kept = op_slice(graph, inputs[RECURRENT_MASK], 1, t, 1);
      for (int s = 0; s < state_count; s++) states[s] = op_select(graph, kept, states[s], before[s]);
    }
    rows[t] = states[0];
  }
  rows[steps] = states[1];
  Node *result = op_stack(graph, rows, (int)steps + state_count - 1, 1);
  free(rows);
  return result;
}

static void step_cell(void *cell, Node *input, Node **states) { op_cell_step(cell, input, states); }

Node *op_recurrent_unrolled(Graph *graph, RecurrentAttributes recurrent, Node *const *inputs) {
  const int64_t units = shape_last(&inputs[RECURRENT_STATE]->shape);
  Unrolling unrolling = {graph, recurrent, units, inputs[RECURRENT_KERNEL], inputs[RECURRENT_BIAS]};
  CellSteps cell = {graph, recurrent.cell, units, recur, activate, &unrolling};
  return op_unroll_steps(graph, recurrent, inputs, step_cell, &cell);
}

Node *op_scan_unrolled(Graph *graph, ScanAttributes scan, Node *x) {
  const int64_t steps = x->shape.dims[scan.axis];
  const bool multiplies = scan.reduction == REDUCE_PRODUCT;
  Node **rows = room_for_steps(steps);
  if (!rows) return NULL;
  Shape row = x->shape;
  row.dims[scan.axis] = 1;
  Node *total = op_full(graph, x->type, row, multiplies);
  for (int64_t i = 0; i < steps; i++) {
    const int64_t t = scan.reverse ? steps - 1 - i : i;
    Node *next = op_binary(graph, multiplies ? MAP_MULTIPLY : MAP_ADD, total, op_slice(graph, x, scan.axis, t, 1));
    rows[t] = scan.exclusive ? total : next;
    total = next;
  }
  Node *result = op_concat(graph, rows, (int)steps, scan.axis);
  free(rows);
  return result;
}
