// Loops that step recurrent cells along a sequence, which become OP_RECURRENT and are not unrolled.
//
// One symbolic turn is evaluated, in which each variable that changes is a stand-in: a node that stands for its value
// in any turn. The nodes that this leaves are then read as a count of steps, and as cells. No output needs them
// afterwards, so tidying the graph drops them.
#ifndef KILN_IMPORT_TENSORFLOW_RECURRENCE_H
#define KILN_IMPORT_TENSORFLOW_RECURRENCE_H

#include "import/tensorflow/lists.h"
#include "ops/control_flow.h"

enum { TF_MOST_LOOP_VARIABLES = 1024 };

// What one reading of a loop that runs as one has found out about a variable, for the next reading to start from.
typedef struct TfVariableFacts {
  bool is_invariant;
  uint32_t varying;  // the axes whose sizes change
  TfListUse list;
} TfVariableFacts;

typedef struct TfLoopVariable {
  int index;         // of the argument or the Merge
  TfEdge next_edge;  // in the body
  TfValue first, during, next;

  // Of a cell's state, once it is recognised.
  Node *last;
  Node *steps;                  // [n, steps, units]: h after each step
  const Node *computed, *mask;  // h as the cell computes it, and the item that says whether that counts, or NULL
  bool is_reversed;             // `steps` has the last turn first

  // In a loop that runs as one.
  TfVariableFacts facts;
  LoopVariable carried;  // of a tensor, or of a list's rows; it has no value for any other variable
  TfValue final;         // pending until the loop has been given the next value
} TfLoopVariable;

typedef struct TfSymbolicTurn {
  TfScope *test, *body;
  TfLoopVariable **variables;  // those that have been needed
  int variable_count;
  Graph *graph;
  size_t first_node;  // no earlier node of the graph depends on a stand-in

  // The same turn, evaluated in a body of Kiln's graph, is a loop that runs as one (running_loops.c).
  TfRegion region;
  TfScope *entry, *after;  // for the condition before the first turn, and after this one. NULL in any other turn
  const struct TfSymbolicTurn *earlier;  // the reading before this one
  bool is_abandoned;
} TfSymbolicTurn;

// ---- symbolic_turn.c

// Whether the scope is a symbolic turn that may be read as cells, or a call inside one.
bool tf_is_symbolic(const TfScope *scope);
// The step of a loop's argument or Merge in a symbolic turn. `first` is what enters the loop.
kiln_status tf_step_loop_variable(TfCall *call, TfPlace first, TfEdge next);
// Asks for the next value of every variable that has been needed, and says whether they are all there.
bool tf_need_next_values(TfCall *call, TfSymbolicTurn *turn);
TfLoopVariable *tf_loop_variable(const TfSymbolicTurn *turn, int index);
// Whether the node may depend on a stand-in.
bool tf_changes_by_turn(const TfSymbolicTurn *turn, const Node *node);
size_t tf_count_changing_nodes(const TfSymbolicTurn *turn);

// ---- recurrence.c

// Gives the variable's value after the loop. False when that is not known, and the loop has to be unrolled.
bool tf_give_recurrence(TfCall *call, TfSymbolicTurn *turn, const Node *condition, const TfLoopVariable *variable);

#endif
