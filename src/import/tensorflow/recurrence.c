// Reads a loop's symbolic turn as recurrent cells, and gives what the loop's variables hold when it ends.
#include "import/tensorflow/recurrence.h"

#include "import/tensorflow/cell_match.h"

enum { MOST_VARIABLES = 128 };  // of a loop that is tried as cells, which takes time in their cube

typedef struct Reading {
  Graph *graph;
  const TfSymbolicTurn *turn;
  Size steps;
} Reading;

static bool is_invariant(const TfLoopVariable *variable) {
  const TfValue *first = &variable->first, *during = &variable->during;
  return first->kind == TF_LIST ? during->list == first->list : during->tensor == first->tensor;
}

static bool has_sound_next_value(const TfLoopVariable *variable) {
  const TfValue *during = &variable->during, *next = &variable->next;
  if (next->kind != during->kind) return false;
  if (next->kind == TF_LIST) return !is_invariant(variable) || next->list == during->list;
  if (next->kind != TF_TENSOR) return false;
  return is_invariant(variable) ? next->tensor == during->tensor
                                : shape_equal(&next->tensor->shape, &during->tensor->shape);
}

// The variable that the node stands in for, or NULL.
static TfLoopVariable *variable_of(const Reading *reading, const Node *node) {
  for (int i = 0; i < reading->turn->variable_count; i++) {
    TfLoopVariable *variable = reading->turn->variables[i];
    if (variable->during.kind == TF_TENSOR && variable->during.tensor == node && !is_invariant(variable))
      return variable;
  }
  return NULL;
}

// ---- Counting

// Whether the node is the number of the turn: 0, 1, 2...
static bool is_counter(const Reading *reading, const Node *node) {
  const TfLoopVariable *variable = variable_of(reading, node);
  double start, step;
  if (!variable || node->shape.rank || (node->type != KILN_INT32 && node->type != KILN_INT64)) return false;
  const Node *next = variable->next.tensor;
  return is_uniform(variable->first.tensor, &start) && start == 0 && node_is_map(next, MAP_ADD) &&
         next->inputs[0] == node && is_uniform(next->inputs[1], &step) && step == 1;
}

// The condition must be that counters are below known bounds.
static bool count_steps(const Reading *reading, const Node *condition, int depth, Size *steps) {
  enum { DEEPEST = 4 };
  Size other;
  if (node_is_map(condition, MAP_MINIMUM) && depth < DEEPEST) {
    if (!count_steps(reading, condition->inputs[0], depth + 1, steps) ||
        !count_steps(reading, condition->inputs[1], depth + 1, &other))
      return false;
    *steps = size_minimum(reading->graph->sizes, *steps, other);
    return true;
  }
  Dim bound;
  int count;
  if (!node_is_map(condition, MAP_LESS) || !is_counter(reading, condition->inputs[0]) ||
      known_sizes(reading->graph, condition->inputs[1], &bound, 1, &count) != KILN_OK || !count || bound.batched)
    return false;
  *steps = bound.size;
  return size_is_free(*steps) || *steps > 0;
}

// ---- Sequences, as [n, steps, ...]

// Whether the node is this turn's item of a sequence that is the same in every turn.
static bool is_item(const Reading *reading, const Node *node) {
  return node->op == OP_GATHER && node->as.gather.axis == 0 && node->shape.rank > 0 &&
         is_counter(reading, node->inputs[1]) && !tf_changes_by_turn(reading->turn, node->inputs[0]);
}

// A layer that goes backwards reverses its input before the loop. Reversing it again gives the original, which the op
// can read backwards with no copy.
static bool is_reversed(const Node *item) {
  const Node *rows = item->inputs[0];
  return rows->op == OP_SLICE && rows->as.slice.step[0] < 0;
}

static Node *sequence_of_items(const Reading *reading, const Node *item, bool reversed) {
  Graph *graph = reading->graph;
  Node *rows = op_slice(graph, item->inputs[0], 0, 0, reading->steps);
  return op_move_axis(graph, reversed ? op_reverse(graph, rows, 0) : rows, 0, 1);
}

// The item behind a selection's condition, if that has one value for each sample, however it was tiled.
static const Node *mask_of(const Reading *reading, const Node *select) {
  const Node *node = select->inputs[0];
  for (;; node = node->inputs[0]) {
    if (!node->shape.rank || !dim_equal(shape_dim(&node->shape, 0), shape_dim(&select->shape, 0))) return NULL;
    if (node->op != OP_RESHAPE && node->op != OP_BROADCAST) break;
  }
  return is_item(reading, node) && dim_is_one(shape_product(&node->shape, 1, node->shape.rank)) ? node : NULL;
}

static Node *mask_sequence(const Reading *reading, const Node *mask, bool reversed) {
  Node *sequence = sequence_of_items(reading, mask, reversed);
  return sequence ? op_merge_axes(reading->graph, sequence, 1, sequence->shape.rank) : NULL;
}

// The state that a cell computes as that node under that mask, or NULL.
static const TfLoopVariable *state_computed_as(const Reading *reading, const Node *node, const Node *mask) {
  for (int i = 0; i < reading->turn->variable_count; i++) {
    const TfLoopVariable *state = reading->turn->variables[i];
    if (state->steps && state->computed == node && state->mask == mask) return state;
  }
  return NULL;
}

// ---- Cells

// A masked step keeps the state as it was.
static bool read_state_step(const Reading *reading, const TfLoopVariable *state, StateStep *step, const Node **mask) {
  const Node *before = state->during.tensor, *after = state->next.tensor;
  if (state->during.kind != TF_TENSOR || state->last || is_invariant(state) || before->type != KILN_FLOAT32 ||
      before->shape.rank != 2)
    return false;
  const bool is_masked = node_is_map(after, MAP_SELECT) && after->inputs[2] == before;
  *mask = is_masked ? mask_of(reading, after) : NULL;
  *step = (StateStep){before, is_masked ? after->inputs[1] : after};
  return !is_masked || *mask;
}

// In a stack of cells, each reads the one before it. They share a mask, so what it gives at a masked step is not used.
static bool run_cell(const Reading *reading, MatchedCell *cell, const Node *mask, TfLoopVariable *h,
                     TfLoopVariable *c) {
  Graph *graph = reading->graph;
  const TfLoopVariable *below = state_computed_as(reading, cell->input, mask);
  if (!below && !is_item(reading, cell->input)) return false;
  const bool reversed = below ? below->is_reversed : is_reversed(cell->input);
  Node *x = below ? below->steps : sequence_of_items(reading, cell->input, reversed);
  Node *const inputs[] = {
      [RECURRENT_PROJECTED] = op_dense(graph, x, cell->kernel, cell->bias),
      [RECURRENT_KERNEL] = cell->recurrent_kernel,
      [RECURRENT_BIAS] = cell->recurrent_bias,
      [RECURRENT_STATE] = op_stack(graph, (Node *[]){h->first.tensor, c ? c->first.tensor : NULL}, c ? 2 : 1, 1),
      [RECURRENT_MASK] = mask ? mask_sequence(reading, mask, reversed) : NULL};
  cell->attributes.reverse = reversed;
  Node *rows = mask && !inputs[RECURRENT_MASK] ? NULL : op_recurrent(graph, cell->attributes, inputs);
  h->is_reversed = reversed;
  h->mask = mask;
  h->steps = op_slice(graph, rows, 1, 0, reading->steps);
  h->last = op_index(graph, h->steps, 1, reversed ? 0 : -1);
  if (c) c->last = op_index(graph, rows, 1, reading->steps);
  return h->last;
}

static bool recognise_cell(const Reading *reading, TfLoopVariable *h) {
  StateStep step, memory;
  const Node *mask, *memory_mask;
  MatchedCell cell;
  if (!read_state_step(reading, h, &step, &mask)) return false;
  h->computed = step.after;
  if (tf_match_cell(reading->graph, step, NULL, &cell)) return run_cell(reading, &cell, mask, h, NULL);
  for (int i = 0; i < reading->turn->variable_count; i++) {
    TfLoopVariable *c = reading->turn->variables[i];
    if (c != h && read_state_step(reading, c, &memory, &memory_mask) && memory_mask == mask &&
        tf_match_cell(reading->graph, step, &memory, &cell))
      return run_cell(reading, &cell, mask, h, c);
  }
  return false;
}

static void recognise_cells(const Reading *reading) {
  for (bool found = true; found;) {
    found = false;
    for (int i = 0; i < reading->turn->variable_count; i++)
      found |= recognise_cell(reading, reading->turn->variables[i]);
  }
}

// ---- Results

// At a masked step a layer's output is a number, or else its output at the step before.
static Node *masked_outputs(const Reading *reading, const Node *output, const TfLoopVariable *state) {
  Graph *graph = reading->graph;
  const TfLoopVariable *previous = variable_of(reading, output->inputs[2]);
  if (previous == state) return state->steps;
  Node *counts = op_expand_dims(graph, mask_sequence(reading, state->mask, state->is_reversed), 2);
  double filler;
  if (tf_is_filled_with(output->inputs[2], &filler))
    return op_select(graph, counts, state->steps, op_scalar(graph, KILN_FLOAT32, filler));
  if (!previous || previous->next.tensor != output) return NULL;
  Node *has_begun = op_scan(graph, REDUCE_SUM, op_cast(graph, counts, KILN_INT32), 1, false, state->is_reversed);
  return op_select(graph, has_begun, state->steps, op_expand_dims(graph, previous->first.tensor, 1));
}

// What the node is in each turn, as [steps, n, units]. NULL unless it is a cell's output.
static Node *outputs_by_turn(const Reading *reading, const Node *output) {
  const Node *mask = node_is_map(output, MAP_SELECT) && output->shape.rank == 2 ? mask_of(reading, output) : NULL;
  const TfLoopVariable *state = state_computed_as(reading, mask ? output->inputs[1] : output, mask);
  if (!state || !shape_equal(&output->shape, &state->computed->shape)) return NULL;
  Node *steps = op_move_axis(reading->graph, mask ? masked_outputs(reading, output, state) : state->steps, 1, 0);
  return state->is_reversed ? op_reverse(reading->graph, steps, 0) : steps;
}

// Each turn writes its own item of the list, or all of them write the same one.
static bool give_list(TfCall *call, const Reading *reading, const TfLoopVariable *variable) {
  Node *position, *item;
  if (!tf_list_sole_write(variable->during.list, variable->next.list, &position, &item) || !position) return false;
  Node *outputs = outputs_by_turn(reading, item);
  const struct TfList *list = NULL;
  int64_t index;
  if (outputs && is_counter(reading, position))
    list = tf_list_with_rows(call, variable->first.list, outputs);
  else if (outputs && tf_known_integer(position, &index) == KILN_OK)
    list = tf_list_with_item(call, variable->first.list, index, op_index(call->graph, outputs, 0, -1));
  if (list) *call->value = (TfValue){.kind = TF_LIST, .list = list};
  return list;
}

static Node *last_value(const Reading *reading, const TfLoopVariable *variable) {
  Graph *graph = reading->graph;
  const Node *stand_in = variable->during.tensor;
  if (variable->last) return variable->last;
  if (is_counter(reading, stand_in))
    return op_cast(graph, op_size(graph, size_maximum(graph->sizes, reading->steps, 0)), stand_in->type);
  return op_index(graph, outputs_by_turn(reading, variable->next.tensor), 0, -1);
}

bool tf_give_recurrence(TfCall *call, TfSymbolicTurn *turn, const Node *condition, const TfLoopVariable *variable) {
  Reading reading = {call->graph, turn};
  if (turn->variable_count > MOST_VARIABLES) return false;
  for (int i = 0; i < turn->variable_count; i++)
    if (!has_sound_next_value(turn->variables[i])) return false;
  if (!count_steps(&reading, condition, 0, &reading.steps)) return false;
  recognise_cells(&reading);
  TfValue value = variable->first;
  if (!is_invariant(variable)) {
    if (value.kind == TF_LIST) return give_list(call, &reading, variable);
    if (!(value.tensor = last_value(&reading, variable))) return false;
  }
  *call->value = value;
  return true;
}
