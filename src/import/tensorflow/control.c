// Function calls and conditions. A known condition picks its branch; one on data computes both and selects.
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/evaluator.h"

#define IDENTITIES "Identity RefIdentity StopGradient PreventGradient Snapshot"
#define SWITCHES "Switch RefSwitch"
#define CALLS "PartitionedCall StatefulPartitionedCall"

// ---- Scopes

TfScope *tf_new_scope(TfEvaluator *evaluator, TfScope *parent, const TfNode *caller, const TfBody *body) {
  if (!body) return NULL;
  if (parent->depth >= LIMIT_NESTING)
    return fail_null(KILN_ERROR_LIMIT, "calls and loops nest deeper than the limit of %d", LIMIT_NESTING);
  const TfScope scope = {body,
                         parent,
                         caller,
                         .is_conditional = parent->is_conditional,
                         .depth = parent->depth + 1,
                         .prefix = parent->prefix};
  return arena_copy(&evaluator->arena, &scope, sizeof scope);
}

bool tf_is_call(const TfNode *node) { return node->row == &tf_direct_call_op || tf_is_one_of(node->op, CALLS); }

// The nodes of "model/dense/StatefulPartitionedCall" are named "model/dense/...".
static const char *prefix_within(TfEvaluator *evaluator, const TfScope *scope, const TfNode *caller) {
  const char *slash = strrchr(caller->name, '/'), *last = slash ? slash + 1 : caller->name;
  if (!strstr(last, "PartitionedCall")) return arena_printf(&evaluator->arena, "%s%s/", scope->prefix, caller->name);
  return arena_printf(&evaluator->arena, "%s%.*s", scope->prefix, (int)(last - caller->name), caller->name);
}

// The scope in which a node calls the function of one of its branches. A plain call has one branch.
static TfScope *branch_scope(TfEvaluator *evaluator, TfScope *parent, const TfNode *node, int branch, Span function,
                             bool is_conditional) {
  TfScope **memo = tf_memo(evaluator, parent, node, MEMO_BRANCH + branch, sizeof(TfScope *));
  if (!memo || *memo) return memo ? *memo : NULL;
  TfScope *scope = tf_new_scope(evaluator, parent, node, tf_function(evaluator->graph_def, function));
  if (!scope) return NULL;
  scope->first_argument = tf_is_call(node) ? 0 : 1;
  scope->is_conditional |= is_conditional;
  if (tf_is_call(node)) scope->prefix = prefix_within(evaluator, parent, node);
  if (!scope->prefix || tf_find_updates(evaluator, scope) != KILN_OK) return NULL;
  return *memo = scope;
}

static Span function_in(const TfNode *node, const char *attribute) {
  return proto_bytes(tf_attribute(node, attribute, TF_ATTR_FUNCTION), TF_CALLEE_NAME);
}

TfScope *tf_callee_scope(TfEvaluator *evaluator, TfScope *scope, const TfNode *node) {
  const Span function = node->row == &tf_direct_call_op ? tf_span(node->op) : function_in(node, "f");
  return branch_scope(evaluator, scope, node, 0, function, false);
}

static kiln_status step_argument(TfCall *call) {
  const TfScope *scope = call->scope;
  const int index = call->node->index;
  if (scope->previous && index < scope->previous->body->result_count)
    return tf_forward(call, scope->previous, scope->previous->body->results[index]);
  if (!scope->previous && scope->first_argument + index < scope->caller->input_count)
    return tf_forward(call, scope->parent, scope->caller->inputs[scope->first_argument + index]);
  return fail(KILN_ERROR_FORMAT, "%s passes no such argument", scope->caller->name);
}

static kiln_status result_of(const TfCall *call, const TfScope *callee, TfEdge *edge) {
  if (!callee) return error_status();
  if (call->result >= callee->body->result_count)
    return fail(KILN_ERROR_FORMAT, "its function has no result number %d", call->result);
  *edge = callee->body->results[call->result];
  return KILN_OK;
}

static kiln_status step_call(TfCall *call) {
  TfScope *callee = tf_callee_scope(call->evaluator, call->scope, call->node);
  TfEdge edge;
  TRY(result_of(call, callee, &edge));
  return tf_forward(call, callee, edge);
}

// ---- Looking back

TfPlace tf_trace(TfScope *scope, TfEdge edge) {
  for (int hops = 0; hops < LIMIT_NESTING; hops++) {
    const TfNode *node = edge.node;
    if (node->row == &tf_argument_op && scope->first_argument + node->index < scope->caller->input_count) {
      edge = scope->caller->inputs[scope->first_argument + node->index];
      scope = scope->parent;
    } else if (node->input_count && tf_is_one_of(node->op, IDENTITIES)) {
      edge = node->inputs[0];
    } else {
      break;
    }
  }
  return (TfPlace){scope, edge};
}

const char *tf_placeholder_behind(TfScope *scope, TfEdge edge) {
  for (int hops = 0; hops < 16; hops++) {
    const TfPlace place = tf_trace(scope, edge);
    const TfNode *node = place.edge.node;
    if (strncmp(node->op, "Placeholder", strlen("Placeholder")) == 0) return node->name;
    if (node->input_count == 0 || node->input_count > 2) break;
    scope = place.scope;
    edge = node->inputs[node->input_count == 2 && strcmp(node->inputs[0].node->op, "Const") == 0];
  }
  return NULL;
}

static bool is_side_of_switch(const TfNode *node) {
  int hops = 0;
  for (; hops < LIMIT_NESTING && node->input_count && tf_is_one_of(node->op, IDENTITIES); hops++)
    node = node->inputs[0].node;
  return hops > 0 && tf_is_one_of(node->op, SWITCHES) && node->input_count == 2 &&
         strcmp(node->inputs[1].node->op, "LoopCond") != 0;
}

// Where TensorFlow has turned an If into Switch and Merge, a NoOp for each inlined call stands in between.
bool tf_is_pivot(const TfNode *node) {
  for (int hops = 0; hops < LIMIT_NESTING && strcmp(node->op, "NoOp") == 0 && node->control_count; hops++) {
    const TfNode *outer = node->controls[0];
    for (int i = 0; i < node->control_count; i++) {
      if (is_side_of_switch(node->controls[i])) return true;
      if (strcmp(node->controls[i]->op, "NoOp") == 0) outer = node->controls[i];
    }
    node = outer;
  }
  return is_side_of_switch(node);
}

// ---- Conditions

int tf_known_truth(const Node *condition) { return node_is_constant(condition) ? constant_at(condition, 0) != 0 : -1; }

kiln_status tf_choose(TfCall *call, Node *condition, const TfValue *x, const TfValue *y, TfValue *chosen) {
  TfValue value = *y;
  if (x->kind == TF_FAILED || y->kind == TF_FAILED) {
    value.kind = TF_FAILED;
  } else if (x->kind == TF_LIST && y->kind == TF_LIST) {
    TRY(tf_list_update_if(call, condition, x->list, y->list, &value.list));
  } else if (x->kind != TF_DEAD || y->kind != TF_DEAD) {
    TRY(tf_check_tensor(x));
    TRY(tf_check_tensor(y));
    if (!shape_equal(&x->tensor->shape, &y->tensor->shape)) {
      if (x->tensor->shape.batched != y->tensor->shape.batched) return fail_needs_fixed_batch("a branch on the data");
      return fail(KILN_ERROR_UNSUPPORTED, "the size of its result depends on the data: it is %s or %s",
                  shape_text(&x->tensor->shape).text, shape_text(&y->tensor->shape).text);
    }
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
  if (value->tensor->shape.batched) return fail_needs_fixed_batch("a branch on the data");
  *selector = op_reshape(call->graph, value->tensor, SCALAR_SHAPE);
  return *selector ? KILN_OK : error_status();
}

static kiln_status enter_branch(TfCall *call, Node *condition, const TfGuard *outer) {
  if (call->value->guard && (!outer || call->value->guard->depth > outer->depth)) outer = call->value->guard;
  const TfGuard guard = {condition, call->result == 1, outer, outer ? outer->depth + 1 : 1};
  call->value->guard = arena_copy(&call->evaluator->arena, &guard, sizeof guard);
  return call->value->guard ? KILN_OK : error_status();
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
  return condition && tf_known_truth(condition) < 0 ? enter_branch(call, condition, predicate->guard) : KILN_OK;
}

// At the head of a loop, a Merge takes what entered the loop in the first turn, and later what the last turn left.
static kiln_status merge_turns(TfCall *call, int carried) {
  const TfNode *node = call->node;
  if (!call->scope->is_turn) return fail(KILN_ERROR_ARGUMENT, "it is inside a loop, so it has no single value");
  if (call->scope->previous) return tf_forward(call, call->scope->previous, node->inputs[carried]);
  return tf_forward(call, call->scope, node->inputs[carried == 0 && node->input_count > 1]);
}

// Joins one live input, number `index`, to those before it.
static kiln_status merge_input(TfCall *call, int index, TfValue *merged) {
  TfValue value = *call->operands[index];
  if (call->result == 1 && value.kind != TF_FAILED) {
    value = (TfValue){TF_TENSOR, KILN_INT32, op_scalar(call->graph, KILN_INT32, index), .guard = value.guard};
    if (!value.tensor) return error_status();
  }
  const TfGuard *guard = value.guard;
  if (merged->kind == TF_DEAD || value.kind == TF_FAILED) {
    *merged = value;
  } else if (merged->kind != TF_FAILED) {
    if (!guard) return fail(KILN_ERROR_UNSUPPORTED, "several of its inputs are live at once");
    TRY(tf_choose(call, guard->condition, guard->branch ? &value : merged, guard->branch ? merged : &value, merged));
    merged->guard = guard->outer;
  }
  return KILN_OK;
}

static kiln_status step_merge(TfCall *call) {
  const TfNode *node = call->node;
  for (int i = 0; i < node->input_count; i++)
    if (strstr(node->inputs[i].node->op, "NextIteration")) return merge_turns(call, i);
  if (!tf_need_operands(call, node->inputs, node->input_count) && call->value->kind == TF_PENDING) return KILN_OK;
  TfValue merged = {.kind = TF_DEAD};
  for (int i = 0; i < node->input_count; i++)
    if (call->operands[i]->kind != TF_DEAD) TRY(merge_input(call, i, &merged));
  *call->value = merged;
  return KILN_OK;
}

// ---- If and Case. Both number their branches, so that If's "else" is 0, and any number out of range means the last.

static int branch_count(const TfCall *call) {
  return call->variant ? (int)proto_count(tf_attribute(call->node, "branches", TF_ATTR_LIST), TF_LIST_FUNCTION) : 2;
}

// Leaves `*value` as NULL when it is not there yet.
static kiln_status need_branch(TfCall *call, int branch, bool is_conditional, const TfValue **value) {
  Span function = function_in(call->node, branch ? "then_branch" : "else_branch"), callee;
  if (tf_list_item(call->node, "branches", TF_LIST_FUNCTION, branch, &callee))
    function = proto_bytes(callee, TF_CALLEE_NAME);
  TfScope *scope = branch_scope(call->evaluator, call->scope, call->node, branch, function, is_conditional);
  TfEdge edge;
  TRY(result_of(call, scope, &edge));
  *value = tf_need(call, scope, edge);
  return KILN_OK;
}

static kiln_status select_branch(TfCall *call, Node *selector, int count) {
  const TfValue *value;
  bool ready = true;
  for (int branch = 0; branch < count; branch++) {
    TRY(need_branch(call, branch, true, &value));
    ready &= value != NULL;
  }
  if (!ready) return KILN_OK;
  TfValue chosen = selector ? *value : (TfValue){.kind = TF_FAILED};
  for (int branch = count - 2; selector && branch >= 0; branch--) {
    TRY(need_branch(call, branch, true, &value));
    Node *taken = tf_compare(call->graph, selector, MAP_EQUAL, branch);
    TRY(taken && value ? tf_choose(call, taken, value, &chosen, &chosen) : error_status());
  }
  *call->value = chosen;
  return KILN_OK;
}

static kiln_status step_branches(TfCall *call) {
  const int count = branch_count(call);
  if (count < 1) return fail(KILN_ERROR_FORMAT, "it has no branches");
  const TfValue *value = tf_need(call, call->scope, call->node->inputs[0]);
  if (value && value->kind == TF_DEAD) *call->value = *value;
  if (!value || value->kind == TF_DEAD) return KILN_OK;
  Node *selector;
  TRY(read_selector(call, value, call->node->inputs[0], &selector));
  if (!selector || !node_is_constant(selector)) return select_branch(call, selector, count);
  const double number = constant_at(selector, 0);
  const int branch = !call->variant ? number != 0 : number >= 0 && number < count ? (int)number : count - 1;
  TRY(need_branch(call, branch, false, &value));
  if (value) *call->value = *value;
  return KILN_OK;
}

// ---- Ops that hand on an input

static kiln_status step_identity(TfCall *call) {
  return tf_forward(call, call->scope, call->node->inputs[call->variant]);
}

static kiln_status step_identities(TfCall *call) {
  if (call->result >= call->count) return fail(KILN_ERROR_FORMAT, "it has no result number %d", call->result);
  return tf_forward(call, call->scope, call->node->inputs[call->result]);
}

// It has no result, but a pivot needs a value to carry its branch.
static kiln_status step_nothing(TfCall *call) { return tf_give_tensor(call, op_scalar(call->graph, KILN_BOOL, 1)); }

const TfOp tf_argument_op = {"argument", 0, TF_LAZY(step_argument)};
const TfOp tf_direct_call_op = {"call", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_call)};

const TfOp tf_control_ops[] = {
    {"Identity", 1, TF_LAZY(step_identity)},
    {"RefIdentity", 1, TF_LAZY(step_identity)},
    {"Snapshot", 1, TF_LAZY(step_identity)},
    {"DeepCopy", 1, TF_LAZY(step_identity)},
    {"StopGradient", 1, TF_LAZY(step_identity)},
    {"PreventGradient", 1, TF_LAZY(step_identity)},
    {"GuaranteeConst", 1, TF_LAZY(step_identity)},
    {"CheckNumerics", 1, TF_LAZY(step_identity)},
    {"CheckNumericsV2", 1, TF_LAZY(step_identity)},
    {"EnsureShape", 1, TF_LAZY(step_identity)},
    {"Print", 1, TF_LAZY(step_identity)},
    {"Assign", 2, .variant = 1, TF_LAZY(step_identity)},
    {"NoOp", 0, .step = step_nothing},
    {"IdentityN", 1, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_identities)},
    {"PartitionedCall", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_call)},
    {"StatefulPartitionedCall", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_call)},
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
