// Conditions of both kinds. A known one picks its branch; one on data or sizes becomes a branch of the graph.
#include <string.h>

#include "base/limits.h"
#include "graph/bodies.h"
#include "import/tensorflow/lists.h"
#include "import/tensorflow/recurrence.h"
#include "import/tensorflow/regions.h"
#include "ops/checked.h"
#include "ops/control_flow.h"

bool tf_is_side_of_switch(const TfNode *node) {
  int hops = 0;
  for (; hops < LIMIT_NESTING && tf_is_identity(node); hops++) node = node->inputs[0].node;
  return hops > 0 && tf_is_one_of(node->op, "Switch RefSwitch") && node->input_count == 2 &&
         strcmp(node->inputs[1].node->op, "LoopCond") != 0;
}

// Where TensorFlow has turned an If into Switch and Merge, a NoOp for each inlined call stands in between.
bool tf_is_pivot(TfEvaluator *evaluator, const TfNode *node) {
  if (tf_spend(evaluator, 1) != KILN_OK) return false;
  for (int hops = 0; hops < LIMIT_NESTING && strcmp(node->op, "NoOp") == 0 && node->control_count; hops++) {
    if (tf_spend(evaluator, node->control_count) != KILN_OK) return false;
    const TfNode *outer = node->controls[0];
    for (int i = 0; i < node->control_count; i++) {
      if (tf_is_side_of_switch(node->controls[i])) return true;
      if (strcmp(node->controls[i]->op, "NoOp") == 0) outer = node->controls[i];
    }
    node = outer;
  }
  return tf_is_side_of_switch(node);
}

int tf_known_truth(const Node *condition) { return node_is_constant(condition) ? constant_at(condition, 0) != 0 : -1; }

// A body runs only when it should, so what lies around the innermost loop is of no account. Branches count all the
// same, since a check on constants or sizes is not made inside the body.
kiln_status tf_only_if(const TfCall *call, Node **only_if) {
  Graph *graph = call->graph;
  const TfRegion *region = tf_region_under(call->scope, tf_deepest_guard(call)), *loop = region;
  while (loop && loop->branching) loop = loop->outer;
  *only_if = NULL;
  for (const TfScope *scope = call->scope; scope && body_is_within(tf_region_body(scope->region), tf_region_body(loop));
       scope = scope->parent)
    if (scope->only_if) TRY(only_if_also(graph, only_if, scope->only_if));
  for (const TfGuard *guard = tf_deepest_guard(call);
       guard && body_is_within(guard->region->body, tf_region_body(loop)); guard = guard->outer)
    TRY(only_if_also(graph, only_if, guard->branch ? guard->condition : op_not(graph, guard->condition)));
  return !*only_if || (*only_if = op_capture(graph, tf_region_body(region), *only_if)) ? KILN_OK : error_status();
}

kiln_status tf_choose(TfCall *call, Node *condition, const TfValue *x, const TfValue *y, TfValue *chosen) {
  TfValue value = *y;
  if (x->kind == TF_FAILED || y->kind == TF_FAILED) {
    value.kind = TF_FAILED;
  } else if (x->kind == TF_LIST && y->kind == TF_LIST) {
    TRY(tf_list_update_if(call, condition, x->list, y->list, &value.list));
  } else if (x->kind != TF_DEAD || y->kind != TF_DEAD) {
    TRY(tf_check_tensor(x));
    TRY(tf_check_tensor(y));
    if (!shape_equal(&x->tensor->shape, &y->tensor->shape))
      return fail(KILN_ERROR_UNSUPPORTED, "the size of its result depends on the data");
    if (x->tensor != y->tensor) value.tensor = op_select(call->graph, condition, x->tensor, y->tensor);
    if (!value.tensor) return error_status();
  }
  *chosen = value;
  return KILN_OK;
}

// Leaves `*selector` as a scalar, or as NULL if it has failed.
static kiln_status read_selector(TfCall *call, const TfValue *value, TfEdge edge, Node **selector) {
  const char *placeholder = tf_placeholder_behind(call->scope, edge);
  if (placeholder) call->evaluator->last_condition = placeholder;
  *selector = NULL;
  if (value->kind == TF_FAILED) return KILN_OK;
  TRY(tf_check_tensor(value));
  if (!node_is_constant(value->tensor) && tf_is_symbolic(call->scope))
    return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer has no branches");
  if (value->tensor->shape.batched || node_holds_batch_size(call->graph->sizes, value->tensor))
    return fail_needs_fixed_batch("a branch on the data");
  *selector = op_reshape(call->graph, value->tensor, SCALAR_SHAPE);
  return *selector ? KILN_OK : error_status();
}

// ---- Switch and Merge

// Nothing says which Switches belong to one tf.cond, so all those on one condition share their bodies.
static TfBranching *branching_on(TfCall *call, const TfRegion *outer, const Node *predicate, Node *condition) {
  TfEvaluator *evaluator = call->evaluator;
  const void *const key[] = {outer, predicate};
  TfBranching *branching = table_find(&evaluator->branchings, key, sizeof key);
  if (branching) return branching;
  condition = op_cast(call->graph, condition, KILN_BOOL);
  if (!condition || !(branching = tf_new_branching(evaluator, outer, condition, 2))) return NULL;
  branching->may_repeat = true;
  return table_store(&evaluator->branchings, key, sizeof key, branching) == KILN_OK ? branching : NULL;
}

static kiln_status enter_branch(TfCall *call, const TfValue *predicate, Node *condition) {
  const TfGuard *outer = predicate->guard;
  if (call->value->guard && (!outer || call->value->guard->depth > outer->depth)) outer = call->value->guard;
  const TfBranching *branching = branching_on(call, tf_region_under(call->scope, outer), predicate->tensor, condition);
  if (!branching) return error_status();
  const bool side = call->result == 1;
  const TfGuard guard = {&branching->regions[side], branching->selector, side, outer, outer ? outer->depth + 1 : 1};
  call->value->guard = arena_copy(&call->evaluator->arena, &guard, sizeof guard);
  return call->value->guard ? tf_capture(call->graph, guard.region, call->value) : error_status();
}

static kiln_status step_switch(TfCall *call) {
  const TfEdge *inputs = call->node->inputs;
  if (strcmp(inputs[1].node->op, "LoopCond") == 0) return tf_forward(call, call->scope, inputs[0]);
  const TfValue *predicate = tf_need(call, call->scope, inputs[1]);
  if (!predicate) return KILN_OK;
  Node *condition = NULL;
  if (predicate->kind != TF_DEAD) TRY(read_selector(call, predicate, inputs[1], &condition));
  if (predicate->kind == TF_DEAD || (condition && tf_known_truth(condition) == !call->result)) {
    call->value->kind = TF_DEAD;
    return KILN_OK;
  }
  TRY(tf_forward(call, call->scope, inputs[0]));
  if (call->value->kind == TF_PENDING || call->value->kind == TF_DEAD) return KILN_OK;
  if (!condition) call->value->kind = TF_FAILED;
  return condition && tf_known_truth(condition) < 0 ? enter_branch(call, predicate, condition) : KILN_OK;
}

// At the head of a loop, a Merge takes what entered the loop in the first turn, and later what the last turn left.
static kiln_status merge_turns(TfCall *call, int carried) {
  const TfNode *node = call->node;
  if (!call->scope->is_turn) return fail(KILN_ERROR_ARGUMENT, "it is inside a loop, so it has no single value");
  if (call->scope->previous) return tf_forward(call, call->scope->previous, node->inputs[carried]);
  const TfEdge entering = node->inputs[carried == 0 && node->input_count > 1];
  const TfSymbolicTurn *turn = call->scope->symbolic;
  if (turn)
    return tf_step_loop_variable(call, (TfPlace){turn->entry ? turn->entry : call->scope, entering},
                                 node->inputs[carried]);
  return tf_forward(call, call->scope, entering);
}

static int depth_of(const TfValue *value) { return value->guard ? value->guard->depth : 0; }

// Joins the two sides of the innermost branch among the live values, and leaves one value fewer.
static kiln_status merge_innermost(TfCall *call, TfValue *live, int count) {
  int inner = 0, other = -1;
  for (int i = 1; i < count; i++)
    if (depth_of(&live[i]) > depth_of(&live[inner])) inner = i;
  const TfGuard *guard = live[inner].guard;
  for (int i = 0; guard && i < count; i++)
    if (live[i].guard && live[i].guard->region == &guard->region->branching->regions[!guard->branch]) other = i;
  if (other < 0) return fail(KILN_ERROR_UNSUPPORTED, "several of its inputs are live at once");
  const TfValue sides[] = {live[guard->branch ? other : inner], live[guard->branch ? inner : other]};
  TRY(tf_join(call, guard->region->branching, sides, &live[inner]));
  live[inner].guard = guard->outer;
  live[other] = live[count - 1];
  return KILN_OK;
}

static kiln_status merge_live_inputs(TfCall *call) {
  TfValue *live = ARENA_NEW(&call->evaluator->arena, TfValue, call->count);
  int count = 0;
  if (!live) return error_status();
  for (int i = 0; i < call->count; i++) {
    TfValue value = *call->operands[i];
    if (value.kind == TF_FAILED) return *call->value = value, KILN_OK;
    if (value.kind == TF_DEAD) continue;
    if (call->result == 1)
      value = (TfValue){TF_TENSOR, KILN_INT32, op_scalar(call->graph, KILN_INT32, i), .guard = value.guard};
    if (value.kind == TF_TENSOR && !value.tensor) return error_status();
    live[count++] = value;
  }
  for (; count > 1; count--) {
    TRY(tf_spend(call->evaluator, count));
    TRY(merge_innermost(call, live, count));
  }
  *call->value = count ? *live : (TfValue){.kind = TF_DEAD};
  return KILN_OK;
}

static kiln_status step_merge(TfCall *call) {
  const TfNode *node = call->node;
  for (int i = 0; i < node->input_count; i++)
    if (strstr(node->inputs[i].node->op, "NextIteration")) return merge_turns(call, i);
  if (!tf_need_operands(call, node->inputs, node->input_count) && call->value->kind == TF_PENDING) return KILN_OK;
  return merge_live_inputs(call);
}

// ---- If and Case. Both number their branches, so that If's "else" is 0, and any number out of range means the last.

static int branch_count(const TfCall *call) {
  return call->variant ? (int)proto_count(tf_attribute(call->node, "branches", TF_ATTR_LIST), TF_LIST_FUNCTION) : 2;
}

static TfScope *scope_of_branch(TfCall *call, int branch, bool is_conditional) {
  TRY_OR_NULL(tf_spend(call->evaluator, call->node->reading_steps));
  Span function = tf_function_name(call->node, branch ? "then_branch" : "else_branch"), callee;
  if (tf_list_item(call->node, "branches", TF_LIST_FUNCTION, branch, &callee))
    function = proto_bytes(callee, TF_CALLEE_NAME);
  return tf_branch_scope(call->evaluator, call->scope, call->node, branch, function, is_conditional);
}

// Leaves `*value` as NULL when it is not there yet.
static kiln_status need_branch(TfCall *call, int branch, bool is_conditional, const TfValue **value) {
  TfScope *scope = scope_of_branch(call, branch, is_conditional);
  TfEdge edge;
  TRY(tf_callee_result(call, scope, &edge));
  *value = tf_need(call, scope, edge);
  return KILN_OK;
}

// Even if they have no results, all the branches are entered, for what they update.
static kiln_status enter_branches(TfCall *call, Node *selector, int count, TfBranching **branching) {
  Graph *graph = call->graph;
  if (selector && !call->variant) selector = op_cast(graph, selector, KILN_BOOL);
  if (selector && !(*branching = tf_new_branching(call->evaluator, call->scope->region, selector, count)))
    return error_status();
  for (int branch = 0; branch < count; branch++) {
    TfScope *scope = scope_of_branch(call, branch, true);
    if (!scope) return error_status();
    if (!selector) continue;
    scope->region = &(*branching)->regions[branch];
    if (branch < count - 1) TRY(only_if_also(graph, &scope->only_if, op_compare(graph, selector, MAP_EQUAL, branch)));
    for (int other = 0; branch == count - 1 && other < branch; other++)
      TRY(only_if_also(graph, &scope->only_if, op_compare(graph, selector, MAP_NOT_EQUAL, other)));
  }
  return KILN_OK;
}

// `selector` is NULL if it has failed, and the branches are then looked at for their own failures.
static kiln_status run_branch(TfCall *call, Node *selector, int count) {
  TfBranching **branching = tf_memo(call->evaluator, call->scope, call->node, MEMO_BRANCHING, sizeof(TfBranching *));
  TfValue *values = branching ? ARENA_NEW(&call->evaluator->arena, TfValue, count) : NULL;
  TRY(values ? tf_spend(call->evaluator, (int64_t)count * (int64_t)sizeof *values / TF_BYTES_PER_STEP)
             : error_status());
  if (!*branching) TRY(enter_branches(call, selector, count, branching));
  bool ready = true;
  for (int branch = 0; branch < count; branch++) {
    const TfValue *value = NULL;
    TRY(need_branch(call, branch, true, &value));
    if (value) values[branch] = *value;
    ready &= value != NULL;
  }
  if (ready && !selector) call->value->kind = TF_FAILED;
  return ready && selector ? tf_join(call, *branching, values, call->value) : KILN_OK;
}

static kiln_status step_branches(TfCall *call) {
  if (tf_is_assert_guard(call->evaluator, call->node)) return tf_step_condition(call, call->node->inputs[0]);
  const int count = branch_count(call);
  if (count < 1) return fail(KILN_ERROR_FORMAT, "it has no branches");
  const TfValue *value = tf_need(call, call->scope, call->node->inputs[0]);
  if (value && value->kind == TF_DEAD) *call->value = *value;
  if (!value || value->kind == TF_DEAD) return KILN_OK;
  Node *selector;
  TRY(read_selector(call, value, call->node->inputs[0], &selector));
  if (!selector || !node_is_constant(selector)) return run_branch(call, selector, count);
  const double number = constant_at(selector, 0);
  const int branch = !call->variant ? number != 0 : number >= 0 && number < count ? (int)number : count - 1;
  TRY(need_branch(call, branch, false, &value));
  if (value) *call->value = *value;
  return KILN_OK;
}

const TfOp tf_condition_ops[] = {
    {"Switch", 2, .results = "output_false output_true", TF_LAZY(step_switch)},
    {"RefSwitch", 2, .results = "output_false output_true", TF_LAZY(step_switch)},
    {"Merge", 1, .results = "output value_index", TF_LAZY(step_merge)},
    {"RefMerge", 1, .results = "output value_index", TF_LAZY(step_merge)},
    {"If", 1, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_branches)},
    {"StatelessIf", 1, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_branches)},
    {"Case", 1, .variant = true, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_branches)},
    {"StatelessCase", 1, .variant = true, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_branches)},
    {0},
};
