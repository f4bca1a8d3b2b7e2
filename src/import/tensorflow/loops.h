// What the three ways of reading a while loop share: as recurrent cells, unrolled, and as a loop that runs as one.
#ifndef KILN_IMPORT_TENSORFLOW_LOOPS_H
#define KILN_IMPORT_TENSORFLOW_LOOPS_H

#include "import/tensorflow/recurrence.h"

// What TensorFlow's two kinds of loop differ in.
typedef struct TfLoopForm {
  const TfNode *owner;
  const TfBody *test, *body;  // the same for TensorFlow 1, whose turn is one scope
  TfEdge condition, variable;
} TfLoopForm;

// ---- loops.c

TfScope *tf_new_turn_scope(TfCall *call, const TfLoopForm *form, const TfBody *body, TfScope *previous);
TfSymbolicTurn *tf_new_symbolic_turn(TfCall *call, const TfLoopForm *form);

// ---- running_loops.c

// The step of a loop's result. `entry` is the test before its first turn. `*reading` starts as NULL, and is kept for
// the loop's other results.
kiln_status tf_step_running_loop(TfCall *call, const TfLoopForm *form, TfScope *entry, TfSymbolicTurn **reading);
// Gives a new variable its value during a turn.
kiln_status tf_enter_running_loop(TfCall *call, const TfSymbolicTurn *turn, TfLoopVariable *variable);
// Gives their next values to the variables that were first read after their loops' results.
kiln_status tf_finish_running_loops(TfEvaluator *evaluator);

#endif
