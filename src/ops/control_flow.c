// Builds loops and branches. A size that only the run tells leaves a body as an int32 result of its own, which binds a
// count, and so no other part of Kiln needs a second way for sizes to come about.
#include "ops/control_flow.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "graph/bodies.h"
#include "graph/counts.h"
#include "ops/counts.h"
#include "ops/shared.h"

// ---- Bodies

Node *op_body(Graph *graph, Node *enclosing) {
  return graph_add(graph, &(Node){OP_BODY, .inputs = &enclosing, .input_count = enclosing != NULL});
}

static kiln_status check_passes(const Graph *graph, const Node *x) {
  if (!x) return error_status();
  return node_holds_batch_size(graph->sizes, x) ? fail_needs_fixed_batch("a loop or a branch on the batch size")
                                                : KILN_OK;
}

static Node *add_argument(Graph *graph, Node *body, Node *x, const Shape *shape) {
  return graph_add(graph, &(Node){OP_ARGUMENT, .shape = *shape, .inputs = (Node *[]){body, x}, .input_count = 2});
}

// What a builder has made for two nodes, so that it is made once.
typedef struct Pair {
  const Node *first, *second;
} Pair;

static Node *recall(const Graph *graph, Pair pair) { return table_find(&graph->folding.results, &pair, sizeof pair); }

static Node *remember(Graph *graph, Pair pair, Node *made) {
  return made && table_store(&graph->folding.results, &pair, sizeof pair, made) == KILN_OK ? made : NULL;
}

static bool has_body(const Node *node, const Node *body) {
  for (int32_t b = 0; (node->op == OP_LOOP || node->op == OP_BRANCH) && b < flow_body_count(node); b++)
    if (flow_body(node, b) == body) return true;
  return false;
}

// Whether the node depends on an argument of the body. Whatever does is younger than the body.
static kiln_status lies_in(const Graph *graph, const Node *root, const Node *body, bool *inside) {
  *inside = root->op == OP_ARGUMENT && root->inputs[0] == body;
  if (*inside || root->index < body->index) return KILN_OK;
  Node **binders = graph_find_binders(graph);
  bool *is_seen = binders ? HEAP_NEW(bool, graph->nodes.count - (size_t)body->index) : NULL;
  LIST(const Node *) stack = {0};
  kiln_status status = is_seen ? LIST_PUSH(&stack, root) : error_status();
  while (status == KILN_OK && stack.count && !*inside) {
    const Node *node = stack.items[--stack.count];
    if (node->index < body->index || is_seen[node->index - body->index] || has_body(node, body)) continue;
    is_seen[node->index - body->index] = true;
    *inside = node == body;
    for (int i = node->input_count; i-- > 0 && status == KILN_OK;) status = LIST_PUSH(&stack, node->inputs[i]);
    FOR_EACH_COUNT (count, graph->sizes, node)
      if (status == KILN_OK) status = LIST_PUSH(&stack, binders[count]);
  }
  free(stack.items);
  free(is_seen);
  free(binders);
  return status;
}

kiln_status size_varies_in(const Graph *graph, Size size, const Node *body, bool *inside) {
  const CountSet counts = size_counts(graph->sizes, size);
  *inside = false;
  if (!counts.length) return KILN_OK;
  Node **binders = graph_find_binders(graph);
  kiln_status status = binders ? KILN_OK : error_status();
  for (int32_t i = 0; i < counts.length && status == KILN_OK && !*inside; i++)
    status = lies_in(graph, binders[counts.numbers[i]], body, inside);
  free(binders);
  return status;
}

Node *op_capture(Graph *graph, Node *body, Node *x) {
  if (!body || !x || node_is_known(x) || op_is_made_by_binding(x->op)) return x;
  Node *known = recall(graph, (Pair){body, x});
  if (known) return known;
  bool inside;
  if (lies_in(graph, x, body, &inside) != KILN_OK) return NULL;
  Node *outer = inside ? x : op_capture(graph, body_enclosing(body), x);
  return remember(graph, (Pair){body, x}, inside || !outer ? outer : add_argument(graph, body, outer, &x->shape));
}

// Appends one value for each body to a loop or a branch, and gives the index of their result, or -1.
static int32_t add_yields(Graph *graph, Node *flow, Node *const *values) {
  const int32_t count = flow_body_count(flow);
  for (int32_t i = 0; i < count; i++)
    if (check_passes(graph, values[i]) != KILN_OK) return -1;
  Node longer = *flow;
  longer.input_count += count;
  if (!(longer.inputs = ARENA_NEW(&graph->arena, Node *, longer.input_count))) return -1;
  memcpy(longer.inputs, flow->inputs, (size_t)flow->input_count * sizeof(Node *));
  memcpy(longer.inputs + flow->input_count, values, (size_t)count * sizeof(Node *));
  if (node_infer(graph->sizes, &longer) != KILN_OK) return -1;
  *flow = longer;
  return flow_result_count(flow) - 1;
}

static Node *add_result(Graph *graph, Node *flow, int32_t index, const Shape *shape) {
  if (index < 0) return NULL;
  return graph_add(graph, &(Node){OP_RESULT, .shape = *shape, .as.result = {index}, .inputs = &flow, .input_count = 1});
}

// ---- Sizes

static bool set_count(Shape *shape, int axis, Size count) {
  shape->dims[axis] = count;
  return count != SIZE_UNKNOWN;
}

static Size numeric_bound(const SizeTable *sizes, Size size) {
  return (Size)fmin(size_greatest(sizes, size), NO_BOUND);
}

// A bound on the size that has no counts in it, since those of a body mean nothing outside.
static Size bound_of(SizeTable *sizes, Size size, int depth) {
  enum { DEEPEST = 8 };
  if (!size_depends_on_data(sizes, size)) return size;
  const SizeExpression e = *size_expression(sizes, size);
  const bool rises =
      e.op == SIZE_ADD || e.op == SIZE_MINIMUM || e.op == SIZE_MAXIMUM ||
      (e.op == SIZE_MULTIPLY && size_least(sizes, e.operands[0]) >= 0 && size_least(sizes, e.operands[1]) >= 0);
  if (depth == DEEPEST || e.type != KILN_INT64 || !(rises || e.op == SIZE_COUNT)) return numeric_bound(sizes, size);
  const Size a = bound_of(sizes, e.operands[0], depth + 1);
  if (e.op == SIZE_COUNT) return a;
  const Size b = bound_of(sizes, e.operands[1], depth + 1);
  const Size bound = a == NO_BOUND || b == NO_BOUND ? SIZE_UNKNOWN : size_apply(sizes, e.op, KILN_INT64, a, b, 0);
  return bound == SIZE_UNKNOWN || bound > NO_BOUND ? numeric_bound(sizes, size) : bound;
}

static Size greater_bound(SizeTable *sizes, Size a, Size b) {
  return a == NO_BOUND || b == NO_BOUND ? NO_BOUND : size_maximum(sizes, a, b);
}

// ---- Branches

static Node *as_scalar(Graph *graph, Node *x, kiln_type type) {
  if (check_passes(graph, x) != KILN_OK) return NULL;
  if (x->shape.batched) return (void)fail_needs_fixed_batch("a loop or a branch on the data"), NULL;
  return op_saturating_cast(graph, op_reshape(graph, x, SCALAR_SHAPE), x->type == KILN_BOOL ? KILN_BOOL : type);
}

Node *op_branch(Graph *graph, Node *selector, Node *const *bodies, int count) {
  Node **inputs = ARENA_NEW(&graph->arena, Node *, count + 1);
  if (!inputs) return NULL;
  inputs[0] = as_scalar(graph, selector, KILN_INT32);
  memcpy(inputs + 1, bodies, (size_t)count * sizeof(Node *));
  return graph_add(graph, &(Node){OP_BRANCH, .as.branch = {count}, .inputs = inputs, .input_count = count + 1});
}

// A branch on sizes between sizes needs no count, and so no wait for one: its size is an expression too.
static Size select_size(Graph *graph, const Node *branch, Node *const *values, int axis) {
  SizeTable *sizes = graph->sizes;
  const int32_t last = branch->as.branch.bodies - 1;
  Size chosen = values[last]->shape.dims[axis];
  for (int32_t b = last - 1; b >= 0; b--) {
    const Size taken = size_apply(sizes, SIZE_EQUAL, KILN_INT64, flow_condition(branch)->sizes[0], b, 0);
    chosen = size_apply(sizes, SIZE_SELECT, KILN_INT64, taken, values[b]->shape.dims[axis], chosen);
  }
  return chosen;
}

// Two results that have the same size in each body share their count.
static Size count_size(Graph *graph, Node *branch, Node *const *values, int axis) {
  const int32_t count = branch->as.branch.bodies;
  Node **scalars = ARENA_NEW(&graph->arena, Node *, count);
  Writer key = {0};
  Size bound = 0;
  write_u64(&key, (uintptr_t)branch);
  write_string(&key, "size");
  for (int32_t b = 0; scalars && b < count; b++) {
    const Size size = values[b]->shape.dims[axis];
    write_u64(&key, (uint64_t)size);
    scalars[b] = op_size(graph, size);
    bound = greater_bound(graph->sizes, bound, bound_of(graph->sizes, size, 0));
  }
  Node *result = NULL;
  if (scalars && writer_status(&key) == KILN_OK &&
      !(result = table_find(&graph->folding.results, key.data, key.size))) {
    result = add_result(graph, branch, add_yields(graph, branch, scalars), &SCALAR_SHAPE);
    if (result && table_store(&graph->folding.results, key.data, key.size, result) != KILN_OK) result = NULL;
  }
  writer_free(&key);
  return op_count(graph, result, bound);
}

static Size size_after_branch(Graph *graph, Node *branch, Node *const *values, int axis) {
  bool differs = false, is_counted = false;
  for (int32_t b = 0; b < branch->as.branch.bodies; b++) {
    bool inside;
    if (size_varies_in(graph, values[b]->shape.dims[axis], flow_body(branch, b), &inside) != KILN_OK)
      return SIZE_UNKNOWN;
    differs |= values[b]->shape.dims[axis] != values[0]->shape.dims[axis];
    is_counted |= inside;
  }
  if (!differs && !is_counted) return values[0]->shape.dims[axis];
  if (shape_is_batched(&values[0]->shape, axis))
    return (void)fail_needs_fixed_batch("a branch that changes the batch"), SIZE_UNKNOWN;
  const bool is_on_sizes = flow_condition(branch)->op == OP_SIZES && !is_counted;
  const Size selected = is_on_sizes ? select_size(graph, branch, values, axis) : SIZE_UNKNOWN;
  return selected != SIZE_UNKNOWN ? selected : count_size(graph, branch, values, axis);
}

// The value that every body hands on as it is, or NULL.
static Node *handed_on(const Node *branch, Node *const *values) {
  Node *common = NULL;
  for (int32_t b = 0; b < flow_body_count(branch); b++) {
    if (!values[b]) return NULL;
    const bool is_captured = values[b]->op == OP_ARGUMENT && values[b]->inputs[0] == flow_body(branch, b);
    Node *outer = is_captured ? values[b]->inputs[1] : node_is_constant(values[b]) ? values[b] : NULL;
    if (!outer || (b && outer != common)) return NULL;
    common = outer;
  }
  return common;
}

Node *op_branch_result(Graph *graph, Node *branch, Node *const *values) {
  Node *unchanged = branch ? handed_on(branch, values) : NULL;
  if (unchanged) return unchanged;
  const int32_t index = branch ? add_yields(graph, branch, values) : -1;
  if (index < 0) return NULL;
  Shape shape = values[0]->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    if (!set_count(&shape, axis, size_after_branch(graph, branch, values, axis))) return NULL;
  return add_result(graph, branch, index, &shape);
}

// ---- Loops

kiln_status op_loop_variable(Graph *graph, Node *body, Node *first, uint32_t varying, LoopVariable *variable) {
  TRY(check_passes(graph, first));
  Shape shape = first->shape;
  *variable = (LoopVariable){0};
  if (varying & shape.batched) return fail_needs_fixed_batch("a loop that changes the batch");
  for (int axis = 0; axis < shape.rank; axis++) {
    if (!(varying >> axis & 1)) continue;
    variable->sizes[axis] = add_argument(graph, body, op_size(graph, shape.dims[axis]), &SCALAR_SHAPE);
    if (!set_count(&shape, axis, op_count(graph, variable->sizes[axis], NO_BOUND))) return error_status();
  }
  variable->value = add_argument(graph, body, first, &shape);
  return variable->value ? KILN_OK : error_status();
}

uint32_t loop_variable_changes(const LoopVariable *variable, const Node *next) {
  const Shape *shape = &variable->value->shape;
  uint32_t axes = 0;
  for (int axis = 0; shape->rank == next->shape.rank && axis < shape->rank; axis++)
    if (!variable->sizes[axis] && shape->dims[axis] != next->shape.dims[axis]) axes |= 1u << axis;
  return axes;
}

kiln_status op_loop_counter(Graph *graph, Node *body, LoopVariable *counter, Node **next) {
  TRY(op_loop_variable(graph, body, op_scalar(graph, KILN_INT32, 0), 0, counter));
  *next = op_add(graph, counter->value, op_scalar(graph, KILN_INT32, 1));
  return *next ? KILN_OK : error_status();
}

Node *op_loop(Graph *graph, Node *body, Size limit, Node *starts, Node *goes_on) {
  if (limit > INT32_MAX) limit = NO_LIMIT;
  const LoopAttributes attributes = {limit != NO_LIMIT,
                                     limit == NO_LIMIT ? 0 : (int32_t)size_maximum(graph->sizes, limit, 0)};
  Node *inputs[] = {body, as_scalar(graph, starts, KILN_BOOL), as_scalar(graph, goes_on, KILN_BOOL)};
  return graph_add(graph, &(Node){OP_LOOP, .as.loop = attributes, .inputs = inputs, .input_count = COUNT_OF(inputs)});
}

static int32_t add_carry(Graph *graph, Node *loop, Node *argument, Node *next) {
  if (check_passes(graph, next) != KILN_OK) return -1;
  Node *carry = graph_add(graph, &(Node){OP_CARRY, .inputs = (Node *[]){argument, next}, .input_count = 2});
  return add_yields(graph, loop, &carry);
}

// The last value of an int32 variable, as a count.
static Size last_size(Graph *graph, Node *loop, Node *argument, Node *next, Size bound) {
  return op_count(graph, add_result(graph, loop, add_carry(graph, loop, argument, next), &SCALAR_SHAPE), bound);
}

Node *op_loop_carry(Graph *graph, Node *loop, const LoopVariable *variable, Node *next) {
  const int32_t index = loop ? add_carry(graph, loop, variable->value, next) : -1;
  if (index < 0) return NULL;
  SizeTable *sizes = graph->sizes;
  Shape shape = variable->value->shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (!variable->sizes[axis]) continue;
    const Size first = variable->value->inputs[1]->shape.dims[axis], later = next->shape.dims[axis];
    const Size bound = greater_bound(sizes, bound_of(sizes, first, 0), bound_of(sizes, later, 0));
    if (!set_count(&shape, axis, last_size(graph, loop, variable->sizes[axis], op_size(graph, later), bound)))
      return NULL;
  }
  return add_result(graph, loop, index, &shape);
}

static Node *add_size_variable(Graph *graph, const Node *loop) {
  return add_argument(graph, flow_body(loop, 0), op_scalar(graph, KILN_INT32, 0), &SCALAR_SHAPE);
}

static Size times_limit(Graph *graph, const Node *loop, Size each) {
  SizeTable *sizes = graph->sizes;
  const Size limit = loop->as.loop.has_limit ? bound_of(sizes, loop->as.loop.limit, 0) : NO_BOUND;
  const Size most = bound_of(sizes, each, 0);
  const Size bound = limit == NO_BOUND || most == NO_BOUND ? NO_BOUND : size_multiply(sizes, limit, most);
  return bound > NO_BOUND || bound == SIZE_UNKNOWN ? NO_BOUND : bound;
}

// The sum of a size over the iterations.
static Size summed_size(Graph *graph, Node *loop, Size each) {
  Node *total = add_size_variable(graph, loop);
  return last_size(graph, loop, total, op_add(graph, total, op_size(graph, each)), times_limit(graph, loop, each));
}

Size op_loop_iterations(Graph *graph, Node *loop) {
  if (loop_runs_to_limit(loop)) return loop->as.loop.limit;
  const Node *known = recall(graph, (Pair){loop, NULL});
  if (known) return node_is_constant(known) ? 0 : known->sizes[0];
  const Size count = summed_size(graph, loop, 1);
  return count != SIZE_UNKNOWN && remember(graph, (Pair){loop, NULL}, op_size(graph, count)) ? count : SIZE_UNKNOWN;
}

static Size size_after_loop(Graph *graph, Node *loop, Size each, bool is_joined) {
  bool varies;
  if (size_varies_in(graph, each, flow_body(loop, 0), &varies) != KILN_OK) return SIZE_UNKNOWN;
  if (is_joined)
    return varies ? summed_size(graph, loop, each) : size_multiply(graph->sizes, op_loop_iterations(graph, loop), each);
  if (!varies) return each;
  return last_size(graph, loop, add_size_variable(graph, loop), op_size(graph, each), bound_of(graph->sizes, each, 0));
}

Node *op_loop_concat(Graph *graph, Node *loop, Node *x) {
  const int32_t index = loop ? add_yields(graph, loop, &x) : -1;
  if (index < 0) return NULL;
  Shape shape = x->shape;
  for (int axis = 0; axis < shape.rank; axis++)
    if (!set_count(&shape, axis, size_after_loop(graph, loop, shape.dims[axis], axis == 0))) return NULL;
  return add_result(graph, loop, index, &shape);
}

Node *op_loop_stack(Graph *graph, Node *loop, Node *x) {
  return op_loop_concat(graph, loop, op_expand_dims(graph, x, 0));
}
