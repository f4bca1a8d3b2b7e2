// Loops and branches that run as such (graph/bodies.h). These follow the conventions of ops.h, but fold nothing: an
// importer that knows a condition builds only the branch that is taken.
//
// Make a body, bring values into it, and compute with the usual functions. Then make the loop or the branch, and ask it
// for its results one by one, at any later time. `x = x * 2 while x < 100`, with all its values stacked, is
//
//   Node *body = op_body(graph, NULL);
//   LoopVariable x;
//   TRY(op_loop_variable(graph, body, first, 0, &x));
//   Node *next = op_multiply(graph, x.value, two);
//   Node *loop = op_loop(graph, body, NO_LIMIT, less_than_100(first), less_than_100(next));
//   Node *last = op_loop_carry(graph, loop, &x, next), *all = op_loop_stack(graph, loop, next);
//
// A size that differs between branches or iterations comes out as a count (graph/sizes.h).
#ifndef KILN_OPS_CONTROL_FLOW_H
#define KILN_OPS_CONTROL_FLOW_H

#include "ops/ops.h"

// ---- Bodies

// `enclosing` is the body that the loop or the branch lies in, or NULL for the main graph.
Node *op_body(Graph *graph, Node *enclosing);
// Brings a value into the body, through the bodies around that. What is known, or is there already, stays as it is, and
// so does everything when the body is NULL. A node that reads no captured value and no variable does not lie in the
// body, and may be computed before it, whether or not the body runs.
Node *op_capture(Graph *graph, Node *body, Node *x);
// Whether the size has a count that the body binds.
kiln_status size_varies_in(const Graph *graph, Size size, const Node *body, bool *inside);

// ---- Branches

// The selector has one element, and is the number of the body that runs, so an `if` has its "else" first. A number out
// of range means the last body.
Node *op_branch(Graph *graph, Node *selector, Node *const *bodies, int count);
// Takes a value for each body, all of one rank.
Node *op_branch_result(Graph *graph, Node *branch, Node *const *values);

// ---- Loops

#define NO_LIMIT ((Size)-1)

typedef struct LoopVariable {
  Node *value;            // at the start of an iteration
  Node *sizes[MAX_RANK];  // the variable that carries each size that may change, and NULL for the other axes
} LoopVariable;

// `varying` has a bit for each axis whose size may change from one iteration to the next.
kiln_status op_loop_variable(Graph *graph, Node *body, Node *first, uint32_t varying, LoopVariable *variable);
// The axes on which `next` has another size, though they were not said to vary. If there are any, build the body again.
uint32_t loop_variable_changes(const LoopVariable *variable, const Node *next);

// The loop makes at most `limit` iterations, which may be a free size or a count. `starts` is from outside the body and
// `goes_on` from inside, and each has one element. A loop with only a limit gives constants for both.
Node *op_loop(Graph *graph, Node *body, Size limit, Node *starts, Node *goes_on);
// Gives the variable its next value, and returns its last. Every variable that the body reads needs this, once.
Node *op_loop_carry(Graph *graph, Node *loop, const LoopVariable *variable, Node *next);
// The number of the current iteration, from 0, as an int32 scalar. It is a variable whose next value is one more.
kiln_status op_loop_counter(Graph *graph, Node *body, LoopVariable *counter, Node **next);
// How many iterations it makes, or SIZE_UNKNOWN on failure.
Size op_loop_iterations(Graph *graph, Node *loop);
// The values that `x` has in all the iterations, joined along their first axis or stacked along a new one. A run fails
// if their other sizes differ.
Node *op_loop_concat(Graph *graph, Node *loop, Node *x);
Node *op_loop_stack(Graph *graph, Node *loop, Node *x);

#endif
