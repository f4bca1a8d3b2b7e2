// Inference for loops and branches. Sizes may differ from one iteration or body to another, so a run checks those.
#include "base/limits.h"
#include "graph/bodies.h"
#include "graph/infer.h"

// A body, a loop or a branch is no tensor, but has a type and a shape as every node does.
static kiln_status make_token(Node *node) {
  node->type = KILN_BOOL;
  node->shape = SCALAR_SHAPE;
  return KILN_OK;
}

static kiln_status check_alike(const SizeTable *sizes, const char *problem, const Node *a, const Node *b) {
  if (!types_agree(a, b))
    return fail(KILN_ERROR_SHAPE, "%s: %s and %s", problem, type_name(a->type), type_name(b->type));
  if (a->shape.rank != b->shape.rank) return fail_shapes(sizes, problem, &a->shape, &b->shape);
  return a->shape.batched == b->shape.batched ? KILN_OK
                                              : fail_needs_fixed_batch("a value that has the batch only at times");
}

// Values pass in and out of bodies at full precision, as they do through ports.
static void take_type(Node *node, const Node *like) {
  node->type = node_is_narrow_real(like) ? KILN_FLOAT32 : like->type;
  node->quantization = (Quantization){0};
}

static kiln_status check_condition(const Node *condition, bool may_be_number) {
  if (condition->shape.batched) return fail_needs_fixed_batch("a loop or a branch on the data");
  const bool has_type = condition->type == KILN_BOOL || (may_be_number && condition->type == KILN_INT32);
  return has_type && !condition->shape.rank ? KILN_OK : fail(KILN_ERROR_SHAPE, "a condition must be a bool scalar");
}

static kiln_status fail_structure(void) {
  return fail(KILN_ERROR_FORMAT, "the parts of a loop or a branch do not fit");
}

kiln_status infer_body(SizeTable *sizes, Node *node) {
  (void)sizes;
  int depth = 1;
  for (const Node *outer = body_enclosing(node); outer; outer = body_enclosing(outer), depth++)
    if (outer->op != OP_BODY) return fail_structure();
  if (depth > LIMIT_BODY_DEPTH)
    return fail(KILN_ERROR_LIMIT, "loops and branches nest deeper than the limit of %d", LIMIT_BODY_DEPTH);
  return make_token(node);
}

kiln_status infer_argument(SizeTable *sizes, Node *node) {
  if (node->inputs[0]->op != OP_BODY) return fail_structure();
  take_type(node, node->inputs[1]);
  return check_alike(sizes, "an argument differs from its value", node, node->inputs[1]);
}

kiln_status infer_carry(SizeTable *sizes, Node *node) {
  if (node->inputs[0]->op != OP_ARGUMENT) return fail_structure();
  TRY(check_alike(sizes, "a loop's variable must keep its type and its rank", node->inputs[0], node->inputs[1]));
  return make_token(node);
}

kiln_status infer_loop(SizeTable *sizes, Node *node) {
  (void)sizes;
  if (node->inputs[LOOP_BODY]->op != OP_BODY) return fail_structure();
  TRY(check_condition(node->inputs[LOOP_STARTS], false));
  TRY(check_condition(node->inputs[LOOP_GOES_ON], false));
  for (int i = LOOP_FIRST_YIELD; i < node->input_count; i++)
    if (node->inputs[i]->op != OP_CARRY)
      TRY(check_axis(&node->inputs[i]->shape, 0, "joining a loop's results along the batch"));
  return make_token(node);
}

kiln_status infer_branch(SizeTable *sizes, Node *node) {
  const int32_t bodies = node->as.branch.bodies;
  if (bodies < 1 || bodies >= node->input_count || (node->input_count - 1) % bodies) return fail_structure();
  TRY(check_condition(flow_condition(node), true));
  for (int32_t b = 0; b < bodies; b++) {
    if (flow_body(node, b)->op != OP_BODY) return fail_structure();
    for (int32_t k = 0; k < flow_result_count(node); k++)
      TRY(check_alike(sizes, "the branches must give one type and one rank", flow_yield(node, 0, k),
                      flow_yield(node, b, k)));
  }
  return make_token(node);
}

kiln_status infer_result(SizeTable *sizes, Node *node) {
  const Node *flow = node->inputs[0];
  const int32_t index = node->as.result.index;
  if ((flow->op != OP_LOOP && flow->op != OP_BRANCH) || index < 0 || index >= flow_result_count(flow))
    return fail_structure();
  const Node *value = yield_value(flow_yield(flow, 0, index));
  take_type(node, value);
  return check_alike(sizes, "a result differs from its value", node, value);
}
