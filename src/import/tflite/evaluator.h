// Runs a subgraph's operators in order, adding nodes to Kiln's graph or folding them away.
//
// An op that Kiln cannot run is listed, and the failure is the value of its results. So the evaluation goes on, and all
// such ops can be named at once. Any other failure ends it.
#ifndef KILN_IMPORT_TFLITE_EVALUATOR_H
#define KILN_IMPORT_TFLITE_EVALUATOR_H

#include "import/tflite/op_table.h"

typedef struct LiteValue {
  Node *node;       // what its elements stand for, and so reals if it is quantised
  Node *imaginary;  // of a complex tensor
  struct LiteResource *resource;
  bool has_failed;
  bool is_at_fault;  // the op that gives it cannot run, whatever its operands
} LiteValue;

static inline bool lite_value_is_set(const LiteValue *value) {
  return value->node || value->resource || value->has_failed;
}

typedef struct LiteEvaluator {
  Importer *importer;
  LiteModel model;
  Table resources;      // by name
  bool initialises;     // it is in the subgraph that runs only once, before all else
  int64_t problems;     // how often it has met an op that cannot run
  int64_t steps;        // towards LIMIT_IMPORT_STEPS
  int64_t new_weights;  // read since the last op was listed
  const LiteTensor *first_state;
} LiteEvaluator;

// One run of a subgraph: the main one, a branch, or an iteration of a loop.
typedef struct LiteScope {
  LiteEvaluator *evaluator;
  LiteSubgraph *subgraph;
  LiteValue *values;  // for each tensor
  int depth;
  Node *body;  // the innermost loop or branch around it that runs as such, if any
} LiteScope;

// ---- evaluator.c

// `outer` is NULL for the main subgraph. End with lite_scope_close, even after a failure.
kiln_status lite_scope_open(LiteEvaluator *evaluator, const LiteScope *outer, LiteSubgraph *subgraph, LiteScope *scope);
void lite_scope_close(LiteScope *scope);
static inline LiteValue *lite_slot(const LiteScope *scope, const LiteTensor *tensor) {
  return &scope->values[tensor - scope->subgraph->tensors];
}
// The same, but a constant or a variable is read first.
const LiteValue *lite_value(const LiteScope *scope, LiteTensor *tensor);
Node *lite_node(const LiteScope *scope, LiteTensor *tensor);  // fails for a value that is no plain tensor
// Runs the operators that `wanted` marks, or all of them. A result that has a value already keeps it.
kiln_status lite_run(LiteScope *scope, const bool *wanted);
// For a step: rounds the node to its result's tensor, and makes it that tensor's value. Accepts NULL, and fails.
kiln_status lite_give(const LiteCall *call, int result, Node *node);

// ---- variables.c

// The value of a variable tensor at the start of a run.
Node *lite_start_variable(LiteEvaluator *evaluator, LiteTensor *tensor);
// Gives the variable tensor at that input of the op the value that it has from now on.
kiln_status lite_update_variable(const LiteCall *call, int input, Node *next);
// The name of the resource variable that an op reads or assigns to. It is empty unless its handle is made beside it.
Span lite_resource_name(const LiteOperator *operation);
bool lite_is_assignment(const LiteOperator *operation);

// ---- cuts.c

// Marks the operators of the main subgraph that those tensors need, short of the ones in `fed`. Release with free().
bool *lite_find_wanted(const LiteSubgraph *subgraph, LiteTensors outputs, const bool *fed, bool *needed);
// Tells the importer of a cut that would leave out the ops that cannot run.
kiln_status lite_advise_cut(const LiteScope *scope, LiteTensors outputs, const bool *wanted);

#endif
