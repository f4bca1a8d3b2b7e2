// The variables of a loop in its symbolic turn.
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/recurrence.h"

bool tf_is_symbolic(const TfScope *scope) {
  while (scope && !scope->symbolic) scope = scope->parent;
  return scope;
}

TfLoopVariable *tf_loop_variable(const TfSymbolicTurn *turn, int index) {
  for (int i = 0; i < turn->variable_count; i++)
    if (turn->variables[i]->index == index) return turn->variables[i];
  return NULL;
}

static bool is_stand_in(const TfSymbolicTurn *turn, const Node *node) {
  for (int i = 0; node->op == OP_INPUT && i < turn->variable_count; i++)
    if (turn->variables[i]->during.tensor == node && turn->variables[i]->first.tensor != node) return true;
  return false;
}

// A node's index is its place in the graph, where its inputs come before it.
bool tf_changes_by_turn(const TfSymbolicTurn *turn, const Node *node) {
  const int64_t first = (int64_t)turn->first_node, count = node->index + 1 - first;
  if (count <= 0) return false;
  bool *changes = HEAP_NEW(bool, count);
  for (int64_t i = 0; changes && i < count; i++) {
    const Node *own = turn->graph->nodes.items[first + i];
    changes[i] = is_stand_in(turn, own);
    for (int j = 0; j < own->input_count; j++)
      changes[i] |= own->inputs[j]->index >= first && changes[own->inputs[j]->index - first];
  }
  const bool result = !changes || changes[count - 1];
  free(changes);
  return result;
}

// Weights and input sequences are variables too, which each turn hands on as they are. This is only a forecast: the
// evaluation of the next value confirms it.
static bool is_handed_on(const TfNode *variable, const TfNode *next) {
  for (int hops = 0; hops < LIMIT_NESTING && next->input_count; hops++, next = next->inputs[0].node)
    if (!tf_is_identity(next) && !tf_is_one_of(next->op, "NextIteration RefNextIteration Switch RefSwitch")) break;
  return next->index == variable->index && strcmp(next->op, variable->op) == 0;
}

static kiln_status make_stand_in(TfCall *call, TfValue *value) {
  if (value->kind == TF_LIST) return tf_list_stand_in(call, &value->list);
  TRY(tf_check_tensor(value));
  value->tensor = graph_add(call->graph, &(Node){OP_INPUT, value->tensor->type, value->tensor->shape});
  return value->tensor ? KILN_OK : error_status();
}

kiln_status tf_step_loop_variable(TfCall *call, TfPlace first, TfEdge next) {
  TfSymbolicTurn *turn = call->scope->symbolic;
  const TfValue *entering = tf_need(call, first.scope, first.edge);
  if (!entering) return KILN_OK;
  TfLoopVariable *variable = tf_loop_variable(turn, call->node->index);
  if (!variable) {
    if (turn->variable_count == TF_MOST_LOOP_VARIABLES)
      return fail(KILN_ERROR_UNSUPPORTED, "the loop has more variables than a recurrent layer");
    if (!(variable = ARENA_NEW(&call->evaluator->arena, TfLoopVariable, 1))) return error_status();
    *variable = (TfLoopVariable){call->node->index, next, *entering, *entering};
    if (!is_handed_on(call->node, next.node)) TRY(make_stand_in(call, &variable->during));
    turn->variables[turn->variable_count++] = variable;
  }
  *call->value = variable->during;
  return KILN_OK;
}

bool tf_need_next_values(TfCall *call, TfSymbolicTurn *turn) {
  bool ready = true;
  for (int i = 0; i < turn->variable_count; i++) {
    const TfValue *next = tf_need(call, turn->body, turn->variables[i]->next_edge);
    if (next) turn->variables[i]->next = *next;
    ready &= next != NULL;
  }
  return ready;
}
