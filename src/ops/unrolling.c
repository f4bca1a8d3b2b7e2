// Unrolls recurrences and scans, one step after another.
#include "ops/unrolling.h"

#include <stdlib.h>

#include "base/limits.h"

Node **room_for_steps(int64_t steps) {
  if (steps <= LIMIT_UNROLLED_STEPS) return HEAP_NEW(Node *, steps + 1);
  return fail_null(KILN_ERROR_LIMIT, "it would have to be written out as %lld steps, and the limit is %d",
                   (long long)steps, LIMIT_UNROLLED_STEPS);
}

typedef struct Unrolling {
  Graph *graph;
  const RecurrentAttributes *recurrent;
  int64_t units;
  Node *kernel, *bias;
  Node *last_kernel, *last_bias;  // a GRU that resets first multiplies for its last gate apart
  Node *h, *c;
} Unrolling;

static Node *gate(const Unrolling *u, Node *all, int which) {
  return op_slice(u->graph, all, 1, which * u->units, u->units);
}

static void step_gru(Unrolling *u, Node *p, Node *q) {
  Graph *g = u->graph;
  Node *z = op_activate(g, u->recurrent->gate, op_add(g, gate(u, p, 0), gate(u, q, 0)));
  Node *t = op_activate(g, u->recurrent->gate, op_add(g, gate(u, p, 1), gate(u, q, 1)));
  Node *reset = u->last_kernel ? op_dense(g, op_multiply(g, t, u->h), u->last_kernel, u->last_bias)
                               : op_multiply(g, t, gate(u, q, 2));
  Node *candidate = op_activate(g, u->recurrent->activation, op_add(g, gate(u, p, 2), reset));
  u->h = op_add(g, op_multiply(g, z, u->h), op_multiply(g, op_subtract(g, op_real(g, 1), z), candidate));
}

static void step(Unrolling *u, Node *p) {
  Graph *g = u->graph;
  const Map s = u->recurrent->gate, f = u->recurrent->activation;
  Node *q = op_dense(g, u->h, u->kernel, u->bias);
  if (u->recurrent->cell == CELL_SIMPLE) {
    u->h = op_activate(g, f, op_add(g, p, q));
  } else if (u->recurrent->cell == CELL_LSTM) {
    Node *sum = op_add(g, p, q);
    Node *kept = op_multiply(g, op_activate(g, s, gate(u, sum, 1)), u->c);
    u->c = op_add(g, kept, op_multiply(g, op_activate(g, s, gate(u, sum, 0)), op_activate(g, f, gate(u, sum, 2))));
    u->h = op_multiply(g, op_activate(g, s, gate(u, sum, 3)), op_activate(g, f, u->c));
  } else {
    step_gru(u, p, q);
  }
}

Node *op_recurrent_unrolled(Graph *graph, RecurrentAttributes recurrent, Node *const *inputs) {
  const int64_t steps = inputs[RECURRENT_PROJECTED]->shape.dims[1], units = shape_last(&inputs[RECURRENT_STATE]->shape);
  const bool has_cell = recurrent.cell == CELL_LSTM;
  Unrolling u = {graph, &recurrent, units, inputs[RECURRENT_KERNEL], inputs[RECURRENT_BIAS]};
  u.h = op_index(graph, inputs[RECURRENT_STATE], 1, 0);
  u.c = op_index(graph, inputs[RECURRENT_STATE], 1, -1);
  if (recurrent.cell == CELL_GRU) {
    if (!(u.last_kernel = gate(&u, u.kernel, 2)) || !(u.last_bias = op_slice(graph, u.bias, 0, 2 * units, units)))
      return NULL;
    u.kernel = op_slice(graph, u.kernel, 1, 0, 2 * units);
    u.bias = op_slice(graph, u.bias, 0, 0, 2 * units);
  }
  Node **rows = u.bias ? room_for_steps(steps) : NULL;
  if (!rows) return NULL;
  for (int64_t i = 0; i < steps && u.h; i++) {
    const int64_t t = recurrent.reverse ? steps - 1 - i : i;
    Node *h = u.h, *c = u.c;
    step(&u, op_index(graph, inputs[RECURRENT_PROJECTED], 1, t));
    if (inputs[RECURRENT_MASK]) {
      Node *kept = op_slice(graph, inputs[RECURRENT_MASK], 1, t, 1);
      u.h = op_select(graph, kept, u.h, h);
      if (has_cell) u.c = op_select(graph, kept, u.c, c);
    }
    rows[t] = u.h;
  }
  rows[steps] = u.c;
  Node *result = op_stack(graph, rows, (int)steps + has_cell, 1);
  free(rows);
  return result;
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
