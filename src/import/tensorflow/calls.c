// Function calls, each in a scope of its own, and the other ops that only hand on a value.
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/recurrence.h"
#include "import/tensorflow/regions.h"

// ---- Scopes

TfScope *tf_new_scope(TfEvaluator *evaluator, TfScope *parent, const TfNode *caller, const TfBody *body) {
  if (!body) return NULL;
  TRY_OR_NULL(tf_spend(evaluator, sizeof(TfScope) / TF_BYTES_PER_STEP));
  if (parent->depth >= LIMIT_NESTING)
    return fail_null(KILN_ERROR_LIMIT, "calls and loops nest deeper than the limit of %d", LIMIT_NESTING);
  const TfScope scope = {body,
                         parent,
                         caller,
                         .region = parent->region,
                         .is_conditional = parent->is_conditional,
                         .depth = parent->depth + 1,
                         .prefix = parent->prefix};
  return arena_copy(&evaluator->arena, &scope, sizeof scope);
}

bool tf_is_call(const TfNode *node) {
  return node->row == &tf_direct_call_op || tf_is_one_of(node->op, "PartitionedCall StatefulPartitionedCall");
}

// The nodes of "model/dense/StatefulPartitionedCall" are named "model/dense/...".
static const char *prefix_within(TfEvaluator *evaluator, const TfScope *scope, const TfNode *caller) {
  const char *slash = strrchr(caller->name, '/'), *last = slash ? slash + 1 : caller->name;
  if (!strstr(last, "PartitionedCall")) return arena_printf(&evaluator->arena, "%s%s/", scope->prefix, caller->name);
  return arena_printf(&evaluator->arena, "%s%.*s", scope->prefix, (int)(last - caller->name), caller->name);
}

TfScope *tf_branch_scope(TfEvaluator *evaluator, TfScope *parent, const TfNode *node, int branch, Span function,
                         bool is_conditional) {
  TfScope **memo = tf_memo(evaluator, parent, node, MEMO_BRANCH + branch, sizeof(TfScope *));
  if (!memo || *memo) return memo ? *memo : NULL;
  TfScope *scope = tf_new_scope(evaluator, parent, node, tf_function(evaluator->graph_def, function));
  if (!scope) return NULL;
  scope->first_argument = tf_is_call(node) ? 0 : 1;
  scope->is_conditional |= is_conditional;
  if (tf_is_call(node)) scope->prefix = prefix_within(evaluator, parent, node);
  if (!scope->prefix) return NULL;
  TRY_OR_NULL(tf_spend(evaluator, (int64_t)strlen(scope->prefix) / TF_BYTES_PER_STEP));
  TRY_OR_NULL(tf_find_updates(evaluator, scope));
  return *memo = scope;
}

Span tf_callee_name(const TfNode *node) {
  return node->row == &tf_direct_call_op ? tf_span(node->op) : tf_function_name(node, "f");
}

TfScope *tf_callee_scope(TfEvaluator *evaluator, TfScope *scope, const TfNode *node) {
  return tf_branch_scope(evaluator, scope, node, 0, tf_callee_name(node), false);
}

bool tf_any_function(TfEvaluator *evaluator, const TfNode *node, TfBodyTest *test, int depth) {
  TfGraphDef *graph_def = evaluator->graph_def;
  if (tf_is_call(node)) return test(evaluator, tf_function(graph_def, tf_callee_name(node)), depth);
  if (!tf_is_one_of(node->op, "If StatelessIf Case StatelessCase While StatelessWhile")) return false;
  static const char *const names[] = {"then_branch", "else_branch", "cond", "body"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (tf_has_attribute(node, names[i]) &&
        test(evaluator, tf_function(graph_def, tf_function_name(node, names[i])), depth))
      return true;
  Reader reader = {tf_attribute(node, "branches", TF_ATTR_LIST)};
  for (Span callee; proto_next_bytes(&reader, TF_LIST_FUNCTION, &callee);)
    if (test(evaluator, tf_function(graph_def, proto_bytes(callee, TF_CALLEE_NAME)), depth)) return true;
  return false;
}

static kiln_status step_argument(TfCall *call) {
  const TfScope *scope = call->scope;
  const int index = call->node->index;
  const TfBody *turn = scope->symbolic ? scope->symbolic->body->body : NULL;
  if (turn && index < turn->result_count && index < scope->caller->input_count)
    return tf_step_loop_variable(call, (TfPlace){scope->parent, scope->caller->inputs[index]}, turn->results[index]);
  if (scope->previous && index < scope->previous->body->result_count)
    return tf_forward(call, scope->previous, scope->previous->body->results[index]);
  if (!turn && !scope->previous && scope->first_argument + index < scope->caller->input_count)
    return tf_forward_inward(call, scope->parent, scope->caller->inputs[scope->first_argument + index]);
  return fail(KILN_ERROR_FORMAT, "%s passes no such argument", scope->caller->name);
}

kiln_status tf_callee_result(const TfCall *call, const TfScope *callee, TfEdge *edge) {
  if (!callee) return error_status();
  if (call->result >= callee->body->result_count)
    return fail(KILN_ERROR_FORMAT, "its function has no result number %d", call->result);
  *edge = callee->body->results[call->result];
  return KILN_OK;
}

static kiln_status step_call(TfCall *call) {
  TfScope *callee = tf_callee_scope(call->evaluator, call->scope, call->node);
  TfEdge edge;
  TRY(tf_callee_result(call, callee, &edge));
  return tf_forward(call, callee, edge);
}

// ---- Looking back

bool tf_is_identity(const TfNode *node) {
  return node->input_count && tf_is_one_of(node->op, "Identity RefIdentity StopGradient PreventGradient Snapshot");
}

TfPlace tf_trace(TfScope *scope, TfEdge edge) {
  for (int hops = 0; hops < LIMIT_NESTING; hops++) {
    const TfNode *node = edge.node;
    if (node->row == &tf_argument_op && scope->first_argument + node->index < scope->caller->input_count) {
      edge = scope->caller->inputs[scope->first_argument + node->index];
      scope = scope->parent;
    } else if (tf_is_identity(node)) {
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

const TfOp tf_call_ops[] = {
    {"Identity", 1, TF_LAZY(step_identity)},
    {"RefIdentity", 1, TF_LAZY(step_identity)},
    {"Snapshot", 1, TF_LAZY(step_identity)},
    {"DeepCopy", 1, TF_LAZY(step_identity)},
    {"StopGradient", 1, TF_LAZY(step_identity)},
    {"PreventGradient", 1, TF_LAZY(step_identity)},
    {"GuaranteeConst", 1, TF_LAZY(step_identity)},
    {"Print", 1, TF_LAZY(step_identity)},
    {"Assign", 2, .variant = 1, TF_LAZY(step_identity)},
    {"NoOp", 0, .step = step_nothing},
    {"IdentityN", 1, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_identities)},
    {"PartitionedCall", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_call)},
    {"StatefulPartitionedCall", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_call)},
    {0},
};
