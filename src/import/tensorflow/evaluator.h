// Partial evaluation of a TensorFlow graph, on demand from its outputs.
//
// Each result of each node, in each call of its function and each turn of its loop, has a slot that is filled once.
// Filling it adds nodes to Kiln's graph, or folds them away. So what the outputs do not need is never looked at, calls
// are inlined, known conditions vanish and short loops unroll. A failure is a value too: it counts only if it reaches
// an output, and on its way there it meets the other failures, so that all can be named at once. Only a limit, or the
// end of memory, stops the evaluation.
#ifndef KILN_IMPORT_TENSORFLOW_EVALUATOR_H
#define KILN_IMPORT_TENSORFLOW_EVALUATOR_H

#include "formats/bundle.h"
#include "import/tensorflow/op_table.h"

// A body in Kiln's graph (graph/bodies.h): that of a loop that runs as one, or one side of a branch on data or sizes.
typedef struct TfRegion {
  Node *body;
  const struct TfRegion *outer;  // NULL stands for the main graph
  struct TfBranching *branching;
  Node *loop;  // once it has been made
} TfRegion;

// The main graph, one call of a function, or one turn of a loop.
typedef struct TfScope {
  const TfBody *body;
  struct TfScope *parent;
  const TfNode *caller;             // in the parent; for a turn of a TensorFlow 1 loop, its LoopCond
  int first_argument;               // the caller's input that is argument 0
  struct TfScope *previous;         // the turn before, whose results are this one's arguments
  struct TfSymbolicTurn *symbolic;  // set for the turn that stands for every turn; see recurrence.h
  const TfRegion *region;           // that its nodes lie in
  const bool *is_abandoned;         // of a turn: whether its loop has been read again in another way
  bool is_turn;
  bool is_conditional;  // it, or a scope around it, is a turn or a branch on data
  Node *only_if;        // of a branch or a turn that depends on the data: whether it runs, if the scope around it does
  int depth;
  const char *prefix;  // of its nodes' names
} TfScope;

// The branch of a Switch on data that a value belongs to.
typedef struct TfGuard {
  const TfRegion *region;
  Node *condition;
  bool branch;
  const struct TfGuard *outer;
  int depth;
} TfGuard;

typedef enum TfKind {
  TF_PENDING,
  TF_TENSOR,
  TF_COMPLEX,  // `tensor` is the real part
  TF_LIST,     // a TensorList, or a TensorArray's handle or flow
  TF_NOISE,    // uniformly random in [low, high); `tensor` has its shape
  TF_DEAD,     // in a branch that is not taken
  TF_FAILED
} TfKind;

typedef struct TfValue {
  TfKind kind;
  kiln_type declared_type;
  Node *tensor;
  union {
    Node *imaginary;
    const struct TfList *list;
    struct {
      float low, high;
    };
  };
  const TfGuard *guard;
} TfValue;

// A tensor of the model that is replaced by an input or pinned.
typedef struct TfFeed {
  const char *name;
  int64_t dtype;
  DeclaredShape shape;
} TfFeed;

typedef struct TfProblem {
  kiln_status status;
  const char *message;
} TfProblem;

typedef struct TfSlot {
  TfScope *scope;
  const TfNode *node;
  int result;
  bool is_waiting;
  uint8_t marks;  // for walks over failures
  const TfFeed *feed;
  const char *name;  // in the graph's arena, from its first step on
  TfValue value;
  // Of a failed slot: its own fault, if it has one, and the slots that it asked for.
  const TfProblem *problem;
  struct TfSlot **needed;
  size_t needed_count;
} TfSlot;

typedef LIST(TfSlot *) TfSlots;

// A node's tensor in a scope, before it has a slot.
typedef struct TfPlace {
  TfScope *scope;
  TfEdge edge;
} TfPlace;

// What an assertion requires; see op_checked.
typedef struct TfCondition {
  Node *holds;
  Checked kind;
  Node *only_if;
  const char *layer;
  const TfScope *scope;
  const TfRegion *region;
} TfCondition;

typedef struct TfEvaluator {
  Importer *importer;
  TfGraphDef *graph_def;
  const char *checkpoint;  // a bundle's prefix, or NULL
  Span restore_op;         // the name of the node that would load it
  TfScope root;

  Bundle *bundle;                 // opened by the first variable
  const char *last_condition;     // the placeholder behind the latest branch, which may be what enables dropout
  const char *guessed_scalar;     // an input of unknown rank that was taken for a scalar
  const char *training_norm;      // the first batch norm that uses the batch's own statistics
  Table saved;                    // the checkpoint's tensors that have been read, by key
  LIST(TfPlace) updating_calls;   // with branches and loops; no output need lead into them
  LIST(struct TfState *) states;  // variables that the model updates as it runs
  LIST(const TfNode *) awaited;   // the main graph's assignments that the outputs read, and nodes that they wait for
  LIST(TfPlace) asserting;        // nodes that the outputs wait for, and that lead to an assertion
  LIST(TfCondition) conditions;
  LIST(struct TfSymbolicTurn *) running_loops;
  bool has_assertions;   // anywhere in the file
  bool cuts_a_function;  // a tensor inside one is fed

  Table slots;
  Table branchings;       // of TensorFlow 1, by their region and their condition
  TfSlots stack, needed;  // what waits to be filled, and what the current step has asked for
  kiln_status status;     // a failure that ends the evaluation
  int64_t steps;
  Arena arena;
} TfEvaluator;

// ---- evaluator.c

void tf_evaluator_start(TfEvaluator *evaluator, Importer *importer, TfGraphDef *graph_def);
void tf_evaluator_free(TfEvaluator *evaluator);
// Counts work towards LIMIT_IMPORT_STEPS; past it, the evaluation ends. A step is one look at an edge or a node, or
// TF_BYTES_PER_STEP of memory, so that the one limit bounds both the time and the memory that unrolling takes.
kiln_status tf_spend(TfEvaluator *evaluator, int64_t steps);
TfSlot *tf_slot(TfEvaluator *evaluator, TfScope *scope, TfEdge edge);
// Fills a slot. Its value may then be TF_FAILED; an error here is one that ends the import.
kiln_status tf_evaluate(TfEvaluator *evaluator, TfSlot *slot);

// For lazy steps: the value, or NULL when it is not there yet. The step must then return KILN_OK with no value set,
// and is called again once all that it asked for is there. Nothing recurses, so a graph may be of any depth.
const TfValue *tf_need(TfCall *call, TfScope *scope, TfEdge edge);
// Makes that value the step's own.
kiln_status tf_forward(TfCall *call, TfScope *scope, TfEdge edge);
// Asks for these edges as the call's operands. False when the step should return: they are not there yet, or one is
// dead or has failed, and the call's value is now the same.
bool tf_need_operands(TfCall *call, const TfEdge *edges, int count);
// Fills `call->in`, and fails if an operand is not a plain tensor.
kiln_status tf_unwrap_operands(TfCall *call);
kiln_status tf_check_tensor(const TfValue *value);
kiln_status tf_give_tensor(TfCall *call, Node *tensor);  // accepts NULL, and fails

// Zeroed memory that belongs to one node in one scope (or in all, if `scope` is NULL), for one purpose.
typedef enum TfMemo {
  MEMO_RESULTS,
  MEMO_CONSTANT,
  MEMO_LISTED,
  MEMO_REFUSED,
  MEMO_LOOP,
  MEMO_SOURCE,
  MEMO_STRINGS,
  MEMO_TABLE,
  MEMO_STATE,
  MEMO_UPDATES,
  MEMO_AWAITED,
  MEMO_ASSERTS,
  MEMO_ASSERTED,
  MEMO_BRANCHING,
  MEMO_BRANCH
} TfMemo;
void *tf_memo(TfEvaluator *evaluator, const TfScope *scope, const TfNode *node, int purpose, size_t size);
// The node's name with its scope's prefix, and ":k" for a later result.
const char *tf_tensor_name(TfEvaluator *evaluator, const TfScope *scope, TfEdge edge);

// ---- assertions.c

// Notes the assertions that a node waits for.
kiln_status tf_note_assertions(TfEvaluator *evaluator, TfScope *scope, const TfNode *node);
// Whether it is the If that tf.Assert wraps its op in. Its step is then tf_step_condition, as the op's own is.
bool tf_is_assert_guard(TfEvaluator *evaluator, const TfNode *node);
kiln_status tf_step_condition(TfCall *call, TfEdge condition);
// What a CheckNumerics or an EnsureShape requires of its operand.
Node *tf_assertion_condition(const TfCall *call, Node *x, Checked *kind);
// Evaluates the assertions that were noted, adding the slots of those that cannot be to `results`.
kiln_status tf_evaluate_assertions(TfEvaluator *evaluator, TfSlots *results);
// Gives their checks to the first `count` slots, which hold tensors.
kiln_status tf_attach_conditions(TfEvaluator *evaluator, const TfSlots *outputs, size_t count);

// ---- calls.c

TfScope *tf_new_scope(TfEvaluator *evaluator, TfScope *parent, const TfNode *caller, const TfBody *body);
// The scope in which a node calls the function of one of its branches. A plain call has one branch.
TfScope *tf_branch_scope(TfEvaluator *evaluator, TfScope *parent, const TfNode *node, int branch, Span function,
                         bool is_conditional);
bool tf_is_call(const TfNode *node);
// The function and the scope of a node that tf_is_call.
Span tf_callee_name(const TfNode *node);
TfScope *tf_callee_scope(TfEvaluator *evaluator, TfScope *scope, const TfNode *node);
// The result of `callee` that stands for the call's own. Accepts NULL, and fails.
kiln_status tf_callee_result(const TfCall *call, const TfScope *callee, TfEdge *edge);
// Whether the test holds for a function that the node calls, branches to or loops over. One that cannot be read is
// NULL.
typedef bool TfBodyTest(TfEvaluator *evaluator, const TfBody *body, int depth);
bool tf_any_function(TfEvaluator *evaluator, const TfNode *node, TfBodyTest *test, int depth);
bool tf_is_identity(const TfNode *node);
// Follows identities and arguments back, without evaluating anything.
TfPlace tf_trace(TfScope *scope, TfEdge edge);
// The name of the placeholder that a scalar is computed from, or NULL.
const char *tf_placeholder_behind(TfScope *scope, TfEdge edge);

// ---- conditions.c

// Whether it is an identity of a Switch that is not a loop's.
bool tf_is_side_of_switch(const TfNode *node);
// Whether a control edge from this node tells which branch its target is in.
bool tf_is_pivot(TfEvaluator *evaluator, const TfNode *node);
// 0 or 1 for a known condition, and -1 for one that depends on the data.
int tf_known_truth(const Node *condition);
// `condition ? x : y`, for tensors or lists, both of which are computed.
kiln_status tf_choose(TfCall *call, Node *condition, const TfValue *x, const TfValue *y, TfValue *chosen);

// ---- noise.c

// Any op of which an operand is noise: dropout that drops nothing is resolved, and the rest is refused.
kiln_status tf_step_on_noise(TfCall *call);

// ---- op_signal.c

// An op of another family, of which an operand or the result is complex.
bool tf_is_complex_call(const TfCall *call);
kiln_status tf_step_on_complex(TfCall *call);
// Gives the complex tensor whose parts lie along the last axis of `pairs`. Accepts NULL, and fails.
kiln_status tf_give_pairs(TfCall *call, Node *pairs);

// ---- sources.c

kiln_status tf_step_feed(TfCall *call, const TfFeed *feed);
// The type and shape that the file gives a tensor.
TfFeed tf_describe_tensor(const TfGraphDef *graph_def, const char *name, TfEdge edge);
bool tf_is_learning_phase(const TfNode *node);

// ---- variables.c

// A variable's value in the checkpoint.
Node *tf_load_variable(TfEvaluator *evaluator, const TfNode *variable);

// ---- state.c

// Notes the variables that a new scope's function assigns to.
kiln_status tf_find_updates(TfEvaluator *evaluator, TfScope *scope);
// Notes the TensorFlow 1 assignments that a node is or waits for, which tf_finish_states refuses if they matter.
kiln_status tf_note_skipped_updates(const TfCall *call);
// A variable's value at the start of a run: `saved`, unless the model updates it.
Node *tf_variable_at_start(TfEvaluator *evaluator, const TfNode *variable, Node *saved);
// The steps of ReadVariableOp, and of the ops that gather from a variable.
kiln_status tf_step_read_variable(TfCall *call);
kiln_status tf_step_gather_variable(TfCall *call);
// Evaluates the updates, adding their slots to `results`, and hands the new values to the importer.
kiln_status tf_finish_states(TfEvaluator *evaluator, TfSlots *results);

// ---- problems.c

// Fails, with all their causes, unless these slots hold tensors.
kiln_status tf_report_problems(TfEvaluator *evaluator, const TfSlots *results);

#endif
