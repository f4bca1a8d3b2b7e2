// Variables that a function reads and then updates, as a stateful recurrent layer does, become the engine's state.
// State starts at zero, so what is kept is the difference from the saved value.
#include "import/tensorflow/evaluator.h"

typedef struct TfState {
  const TfNode *variable;
  TfScope *scope;
  const TfNode *update;  // in `scope`
  bool was_read;
  bool is_tangled;  // there are several updates, or the order of reads and updates is not plain
  Node *saved, *kept;
} TfState;

static TfState *state_of(TfEvaluator *evaluator, const TfNode *variable) {
  return tf_memo(evaluator, NULL, variable, MEMO_STATE, sizeof(TfState));
}

kiln_status tf_find_updates(TfEvaluator *evaluator, TfScope *scope) {
  for (int i = 0; i < scope->body->node_count; i++) {
    const TfNode *node = &scope->body->nodes[i];
    if (node->input_count < 2 || !tf_is_one_of(node->op, "AssignVariableOp AssignAddVariableOp AssignSubVariableOp"))
      continue;
    const TfNode *variable = tf_trace(scope, node->inputs[0]).edge.node;
    TfState *state = state_of(evaluator, variable);
    if (!state) return error_status();
    if (!state->update) TRY(LIST_PUSH(&evaluator->states, state));
    state->is_tangled |= state->update || state->was_read || scope->is_conditional;
    state->variable = variable;
    state->scope = scope;
    state->update = node;
  }
  return KILN_OK;
}

Node *tf_variable_at_start(TfEvaluator *evaluator, const TfNode *variable, Node *saved) {
  TfState *state = saved ? state_of(evaluator, variable) : NULL;
  if (!state) return NULL;
  state->was_read = true;
  if (!state->update) return saved;
  Graph *graph = evaluator->importer->graph;
  state->saved = saved;
  state->kept = import_state(evaluator->importer, variable->name, saved->shape);
  double value;
  return op_cast(graph, is_uniform(saved, &value) && value == 0 ? state->kept : op_add(graph, state->kept, saved),
                 saved->type);
}

kiln_status tf_step_read_variable(TfCall *call) {
  TfState *state = state_of(call->evaluator, tf_trace(call->scope, call->node->inputs[0]).edge.node);
  if (!state) return error_status();
  // Within a function, control edges give the order of the nodes that touch a variable.
  const TfNode *reader = call->node;
  const TfScope *scope = call->scope;
  for (; state->update && scope && scope != state->scope; scope = scope->parent) reader = scope->caller;
  state->is_tangled |= !scope;
  for (int i = 0; state->update && scope && i < reader->control_count; i++)
    if (reader->controls[i] == state->update) return tf_forward(call, state->scope, (TfEdge){state->update, 0});
  return tf_forward(call, call->scope, call->node->inputs[0]);
}

static kiln_status finish_state(TfEvaluator *evaluator, const TfState *state, TfSlots *results) {
  Importer *importer = evaluator->importer;
  TfSlot *slot = tf_slot(evaluator, state->scope, (TfEdge){state->update, 0});
  TRY(tf_evaluate(evaluator, slot));
  TRY(LIST_PUSH(results, slot));
  if (slot->value.kind != TF_TENSOR) return KILN_OK;
  Node *next = op_cast(importer->graph, slot->value.tensor, KILN_FLOAT32);
  double value;
  if (!is_uniform(state->saved, &value) || value != 0) next = op_subtract(importer->graph, next, state->saved);
  return import_next_state(importer, state->kept, next) == KILN_OK
             ? KILN_OK
             : error_context("variable %s", state->variable->name);
}

kiln_status tf_finish_states(TfEvaluator *evaluator, TfSlots *results) {
  // One update may read another variable for the first time.
  for (size_t before = SIZE_MAX; before != results->count;) {
    before = results->count;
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
      TRY(import_unsupported(evaluator->importer, state->variable->name, state->variable->op,
                             "the model updates it as it runs, and Kiln can follow only one update, made outside "
                             "loops and branches by the function that reads it"));
  }
  return KILN_OK;
}
