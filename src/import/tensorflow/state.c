// Variables that a function reads and then updates, as a stateful recurrent layer does, become the engine's state.
// State starts at zero, so where a saved value is not, one more state tells the first run from the others.
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/evaluator.h"

typedef struct TfState {
  const TfNode *variable;
  TfScope *scope;
  const TfNode *update;  // in `scope`
  bool was_read;
  bool is_tangled;  // there are several updates, or the order of reads and updates is not plain
  Node *kept;
} TfState;

static TfState *state_of(TfEvaluator *evaluator, const TfNode *variable) {
  return tf_memo(evaluator, NULL, variable, MEMO_STATE, sizeof(TfState));
}

static TfState *updated_state(TfEvaluator *evaluator, const TfNode *variable) {
  TfState *state = state_of(evaluator, variable);
  if (!state || state->variable) return state;
  state->variable = variable;
  return LIST_PUSH(&evaluator->states, state) == KILN_OK ? state : NULL;
}

// ---- Finding the updates

static bool is_plain_update(const TfNode *node) {
  return tf_is_one_of(node->op, "AssignVariableOp AssignAddVariableOp AssignSubVariableOp");
}

static bool is_update(const TfNode *node) {
  const bool is_on_resource = span_starts_with(tf_span(node->op), "Resource", strlen("Resource"));
  return node->input_count > 1 && (is_plain_update(node) || (is_on_resource && !strstr(node->op, "Gather")));
}

// A function that is missing or damaged counts as harmless here, and is refused if anything needs it.
static bool has_update(TfEvaluator *evaluator, const TfBody *body, int depth) {
  enum { UNSEEN, NO, YES };
  if (body && (!body->node_count || depth > LIMIT_NESTING)) return false;
  uint8_t *answer = body ? tf_memo(evaluator, NULL, body->nodes, MEMO_UPDATES, 1) : NULL;
  if (!answer && error_status() != KILN_ERROR_FORMAT) evaluator->status = error_status();
  if (!answer || *answer != UNSEEN) return answer && *answer == YES;
  *answer = NO;
  for (int i = 0; i < body->node_count && *answer == NO; i++)
    if (is_update(&body->nodes[i]) || tf_any_function(evaluator, &body->nodes[i], has_update, depth + 1)) *answer = YES;
  return *answer == YES;
}

kiln_status tf_find_updates(TfEvaluator *evaluator, TfScope *scope) {
  if (!has_update(evaluator, scope->body, 0)) return evaluator->status;
  for (int i = 0; i < scope->body->node_count; i++) {
    const TfNode *node = &scope->body->nodes[i];
    TRY(tf_spend(evaluator, 1 + node->reading_steps));
    if (tf_any_function(evaluator, node, has_update, 0))
      TRY(LIST_PUSH(&evaluator->updating_calls, (TfPlace){scope, {node, 0}}));
    if (!is_update(node)) continue;
    TfState *state = updated_state(evaluator, tf_trace(scope, node->inputs[0]).edge.node);
    if (!state) return error_status();
    state->is_tangled |= state->update || state->was_read || scope->is_conditional || !is_plain_update(node);
    state->scope = scope;
    state->update = node;
  }
  return evaluator->status;
}

// ---- TensorFlow 1's assignments

static bool is_assignment(const TfNode *node) {
  return node->input_count &&
         (is_update(node) || strncmp(node->op, "Apply", strlen("Apply")) == 0 ||
          tf_is_one_of(node->op,
                       "Assign AssignAdd AssignSub CountUpTo StridedSliceAssign ScatterUpdate ScatterAdd ScatterSub "
                       "ScatterMul ScatterDiv ScatterMin ScatterMax ScatterNdUpdate ScatterNdAdd ScatterNdSub"));
}

static kiln_status await(TfEvaluator *evaluator, const TfNode *node) {
  bool *is_awaited = tf_memo(evaluator, NULL, node, MEMO_AWAITED, sizeof *is_awaited);
  if (!is_awaited) return error_status();
  if (*is_awaited) return tf_spend(evaluator, 1);
  *is_awaited = true;
  return LIST_PUSH(&evaluator->awaited, node);
}

kiln_status tf_note_skipped_updates(const TfCall *call) {
  TfEvaluator *evaluator = call->evaluator;
  if (!evaluator->checkpoint || call->scope->body != evaluator->root.body) return KILN_OK;
  if (is_assignment(call->node)) TRY(await(evaluator, call->node));
  for (int i = 0; i < call->node->control_count; i++) TRY(await(evaluator, call->node->controls[i]));
  return KILN_OK;
}

static kiln_status refuse_if_read(TfEvaluator *evaluator, const TfNode *assignment) {
  const TfNode *variable = assignment->inputs[0].node;
  for (int hops = 0; hops < LIMIT_NESTING && variable->input_count; hops++) variable = variable->inputs[0].node;
  const TfState *state = state_of(evaluator, variable);
  if (!state || !state->was_read) return state ? KILN_OK : error_status();
  TfSlot *target = tf_slot(evaluator, &evaluator->root, assignment->inputs[0]);
  TRY(tf_evaluate(evaluator, target));
  if (target->value.kind == TF_DEAD) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "the outputs read the variable %s and also wait for %s to assign to it, and Kiln does not run "
              "TensorFlow 1's assignments; choose --outputs that do not wait for it, or carry the value yourself: feed "
              "the tensor that is read with --inputs, and fetch its new value with --outputs",
              variable->name, assignment->name);
}

// To wait for a node is to wait for all that it needs, so the list grows as it is walked.
static kiln_status refuse_awaited_assignments(TfEvaluator *evaluator) {
  for (size_t next = 0; next < evaluator->awaited.count; next++) {
    const TfNode *node = evaluator->awaited.items[next];
    if (is_assignment(node)) TRY(refuse_if_read(evaluator, node));
    const TfSlot *slot = tf_slot(evaluator, &evaluator->root, (TfEdge){node, 0});
    if (!slot) return error_status();
    if (slot->feed) continue;
    for (int i = 0; i < node->input_count; i++) TRY(await(evaluator, node->inputs[i].node));
    for (int i = 0; i < node->control_count; i++) TRY(await(evaluator, node->controls[i]));
  }
  return KILN_OK;
}

// ---- Reading

Node *tf_variable_at_start(TfEvaluator *evaluator, const TfNode *variable, Node *saved) {
  TfState *state = saved ? state_of(evaluator, variable) : NULL;
  if (!state) return NULL;
  state->was_read = true;
  if (!state->update) return saved;
  return import_state_from(evaluator->importer, variable->name, saved, &state->kept);
}

static TfState *state_read_by(const TfCall *call) {
  return state_of(call->evaluator, tf_trace(call->scope, call->node->inputs[0]).edge.node);
}

// Within a function, control edges give the order of the nodes that touch a variable.
static bool follows_update(const TfCall *call, TfState *state) {
  const TfNode *reader = call->node;
  const TfScope *scope = call->scope;
  for (; state->update && scope && scope != state->scope; scope = scope->parent) reader = scope->caller;
  state->is_tangled |= !scope;
  for (int i = 0; state->update && scope && i < reader->control_count; i++)
    if (reader->controls[i] == state->update) return true;
  return false;
}

kiln_status tf_step_read_variable(TfCall *call) {
  TfState *state = state_read_by(call);
  if (!state) return error_status();
  if (follows_update(call, state) && !state->is_tangled)
    return tf_forward(call, state->scope, (TfEdge){state->update, 0});
  return tf_forward(call, call->scope, call->node->inputs[0]);
}

kiln_status tf_step_gather_variable(TfCall *call) {
  if (!tf_need_operands(call, call->node->inputs, 2)) return KILN_OK;
  TRY(tf_unwrap_operands(call));
  TRY(tf_step_read_variable(call));
  if (call->value->kind != TF_TENSOR) return KILN_OK;
  call->in[0] = call->value->tensor;
  return tf_give_tensor(call, call->node->row->lower(call));
}

// ---- The new values

static kiln_status enter_call(TfEvaluator *evaluator, TfPlace place) {
  if (!tf_is_call(place.edge.node)) return tf_evaluate(evaluator, tf_slot(evaluator, place.scope, place.edge));
  return tf_callee_scope(evaluator, place.scope, place.edge.node) ? KILN_OK : error_status();
}

static kiln_status finish_state(TfEvaluator *evaluator, const TfState *state, TfSlots *results) {
  Importer *importer = evaluator->importer;
  TfSlot *slot = tf_slot(evaluator, state->scope, (TfEdge){state->update, 0});
  TRY(tf_evaluate(evaluator, slot));
  TRY(LIST_PUSH(results, slot));
  if (slot->value.kind != TF_TENSOR) return KILN_OK;
  Node *next = op_cast(importer->graph, slot->value.tensor, state->kept->type);
  return import_next_state(importer, state->kept, next) == KILN_OK
             ? KILN_OK
             : error_context("variable %s", state->variable->name);
}

kiln_status tf_finish_states(TfEvaluator *evaluator, TfSlots *results) {
  // One update may read another variable for the first time.
  for (size_t before = SIZE_MAX, entered = 0; before != results->count;) {
    before = results->count;
    while (entered < evaluator->updating_calls.count)
      TRY(enter_call(evaluator, evaluator->updating_calls.items[entered++]));
    for (size_t i = 0; i < evaluator->states.count; i++) {
      TfState *state = evaluator->states.items[i];
      if (!state->kept || state->is_tangled) continue;
      TRY(finish_state(evaluator, state, results));
      state->kept = NULL;
    }
  }
  for (size_t i = 0; i < evaluator->states.count; i++) {
    const TfState *state = evaluator->states.items[i];
    if (state->is_tangled && state->was_read)
      TRY(import_unsupported(
          evaluator->importer, state->variable->name, state->variable->op,
          "the model updates it as it runs, and Kiln can follow only one update of the whole, made outside "
          "loops and branches by the function that reads it"));
  }
  return refuse_awaited_assignments(evaluator);
}
