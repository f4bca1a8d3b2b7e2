// The variables of a loop in its symbolic turn.
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/loops.h"

bool tf_is_symbolic(const TfScope *scope) {
  while (scope && !scope->symbolic) scope = scope->parent;
  return scope && !scope->symbolic->entry;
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
static bool *find_changes(const TfSymbolicTurn *turn, int64_t count) {
  const int64_t first = (int64_t)turn->first_node;
  bool *changes = HEAP_NEW(bool, count);
  for (int64_t i = 0; changes && i < count; i++) {
    const Node *own = turn->graph->nodes.items[first + i];
    changes[i] = is_stand_in(turn, own);
    for (int j = 0; j < own->input_count; j++) {
      const int64_t input = own->inputs[j]->index - first;
      changes[i] |= input >= 0 && input < i && changes[input];
    }
  }
  return changes;
}

bool tf_changes_by_turn(const TfSymbolicTurn *turn, const Node *node) {
  const int64_t count = node->index + 1 - (int64_t)turn->first_node;
  if (count <= 0) return false;
  bool *changes = find_changes(turn, count);
  const bool result = !changes || changes[count - 1];
  free(changes);
  return result;
}

size_t tf_count_changing_nodes(const TfSymbolicTurn *turn) {
  const size_t count = turn->graph->nodes.count - turn->first_node;
  bool *changes = find_changes(turn, (int64_t)count);
  size_t changing = 0;
  for (size_t i = 0; changes && i < count; i++) changing += changes[i];
  free(changes);
  return changing;
}

// Weights and input sequences are variables too, which each turn hands on as they are. This is only a forecast: the
// evaluation of the next value confirms it.
static bool is_handed_on(const TfNode *variable, const TfNode *next) {
  for (int hops = 0; hops < LIMIT_NESTING && next->input_count; hops++, next = next->inputs[0].node)
    if (!tf_is_identity(next) && !tf_is_one_of(next->op, "NextIteration RefNextIteration Switch RefSwitch")) break;
  return next->index == variable->index && strcmp(next->op, variable->op) == 0;
}

static kiln_status make_stand_in(TfCall *call, TfValue *value) {
  if (value->kind == TF_LIST) return tf_list_stand_in(call, &value->list, NULL);
  TRY(tf_check_tensor(value));
  value->tensor = graph_add(call->graph, &(Node){OP_INPUT, value->tensor->type, value->tensor->shape});
  return value->tensor ? KILN_OK : error_status();
}

// The array doubles whenever its length reaches a power of two.
static kiln_status add_variable(TfEvaluator *evaluator, TfSymbolicTurn *turn, TfLoopVariable *variable) {
  const int count = turn->variable_count;
  TRY(tf_spend(evaluator, count + (int64_t)sizeof *variable / TF_BYTES_PER_STEP));
  if (!(count & (count - 1))) {
    TfLoopVariable **longer = ARENA_NEW(&evaluator->arena, TfLoopVariable *, 2 * count + 1);
    if (!longer) return error_status();
    if (count) memcpy(longer, turn->variables, (size_t)count * sizeof(TfLoopVariable *));
    turn->variables = longer;
  }
  turn->variables[turn->variable_count++] = variable;
  return KILN_OK;
}

kiln_status tf_step_loop_variable(TfCall *call, TfPlace first, TfEdge next) {
  TfSymbolicTurn *turn = call->scope->symbolic;
  const TfValue *entering = tf_need(call, first.scope, first.edge);
  if (!entering) return KILN_OK;
  if (turn->entry && entering->kind == TF_FAILED) return *call->value = *entering, KILN_OK;
  TfLoopVariable *variable = tf_loop_variable(turn, call->node->index);
  if (!variable) {
    if (turn->variable_count == TF_MOST_LOOP_VARIABLES)
      return fail(KILN_ERROR_UNSUPPORTED, "the loop has more than %d variables", TF_MOST_LOOP_VARIABLES);
    if (!(variable = ARENA_NEW(&call->evaluator->arena, TfLoopVariable, 1))) return error_status();
    *variable = (TfLoopVariable){call->node->index, next, *entering, *entering};
    variable->facts.is_invariant = is_handed_on(call->node, next.node);
    if (turn->entry)
      TRY(tf_enter_running_loop(call, turn, variable));
    else if (!variable->facts.is_invariant)
      TRY(make_stand_in(call, &variable->during));
    TRY(add_variable(call->evaluator, turn, variable));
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
