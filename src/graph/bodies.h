// Loops and branches, and the subgraphs that are their bodies.
//
// A body's nodes are in the graph's own list, and the graph has no cycle. So passes, calibration, the printer and the
// plan reach them as they reach any node. An OP_BODY names a body, values enter it through its OP_ARGUMENTs, and a node
// lies in the body when it depends on one of those. The values that the body yields are inputs of the OP_LOOP or
// OP_BRANCH, and each OP_RESULT takes one of them out.
//
// A loop runs its body if `starts` holds, and again for as long as the body's `goes_on` holds, up to its limit. Result
// k comes from yield k. An OP_CARRY makes an argument a loop variable, and its result is the variable's last value. Of
// any other yield, the result is the values of all the iterations, concatenated along the first axis.
//
// A node that depends on no input and no argument, such as a weight or a range of a free length, floats. It is computed
// wherever it is read, and so its rules hold only there. Several branches may share their bodies, and each then runs
// the nodes that it needs.
//
// The shape of an argument or a result is given, and may have counts (sizes.h) that other arguments or results bind.
// A run checks it against the tensor that really comes.
#ifndef KILN_GRAPH_BODIES_H
#define KILN_GRAPH_BODIES_H

#include "graph/graph.h"

enum { LOOP_BODY, LOOP_STARTS, LOOP_GOES_ON, LOOP_FIRST_YIELD };

bool graph_has_bodies(const Graph *graph);
// Whether it has bodies or counts, so that the data decides what a run computes.
bool graph_has_cuts(const Graph *graph);

// The body around a body, or NULL. This and the next take NULL for the main graph.
static inline Node *body_enclosing(const Node *body) { return body && body->input_count ? body->inputs[0] : NULL; }
// Whether `inner` is `outer`, or lies inside it.
bool body_is_within(const Node *inner, const Node *outer);

// These take an OP_LOOP, which has one body, or an OP_BRANCH.
static inline int32_t flow_body_count(const Node *flow) { return flow->op == OP_LOOP ? 1 : flow->as.branch.bodies; }
static inline Node *flow_body(const Node *flow, int32_t body) {
  return flow->inputs[flow->op == OP_LOOP ? 0 : 1 + body];
}
static inline Node *flow_condition(const Node *flow) { return flow->inputs[flow->op == OP_LOOP ? LOOP_STARTS : 0]; }
static inline int32_t flow_first_yield(const Node *flow) {
  return flow->op == OP_LOOP ? LOOP_FIRST_YIELD : 1 + flow->as.branch.bodies;
}
static inline int32_t flow_result_count(const Node *flow) {
  return (flow->input_count - flow_first_yield(flow)) / flow_body_count(flow);
}
static inline Node *flow_yield(const Node *flow, int32_t body, int32_t result) {
  return flow->inputs[flow_first_yield(flow) + result * flow_body_count(flow) + body];
}
// The tensor behind a yield.
static inline Node *yield_value(Node *yield) { return yield->op == OP_CARRY ? yield->inputs[1] : yield; }

// Whether it has a limit, and no condition that could end it sooner.
bool loop_runs_to_limit(const Node *loop);
// The most iterations that a loop makes, at these values of the size expressions. Generated inputs may never meet a
// loop's condition, so there a loop that has no limit, or a very high one, ends early.
int64_t loop_limit(const Node *loop, const double *values, bool is_generated);
// Counts an iteration of a run on generated inputs, and fails when all its loops together have made too many.
kiln_status count_generated_iteration(const Node *loop, int64_t *iterations);

// Where a node lies.
typedef struct Nesting {
  const Node *body;  // the innermost, or NULL. For a node that floats, it is that of the counts that it depends on
  bool floats;
  bool is_conditional;  // a run may never compute it
} Nesting;

// Gives that of each node of a tidy graph, by its index, and fails if a value leaves a body in any other way than as a
// result. Free the array.
Nesting *graph_find_nesting(const Graph *graph);

#endif
