// Evaluates a model's graphs into one Kiln graph. Functions are inlined, and so are the branches and loops that are
// decided at build time.
//
// A node that cannot be lowered does not stop the walk. Its results are marked as failed, as are all that depend on
// them, and the failures are reported together if any reaches an output.
#ifndef KILN_IMPORT_ONNX_EVALUATOR_H
#define KILN_IMPORT_ONNX_EVALUATOR_H

#include "import/importer.h"
#include "import/onnx/model.h"
#include "import/onnx/tensors.h"

typedef enum OnnxValueKind {
  ONNX_UNSET,
  ONNX_ABSENT,  // an input that is left out, or an optional with no element
  ONNX_TENSOR,
  ONNX_SEQUENCE,
  ONNX_LIST,  // a sequence that a loop in the graph appends to. Its items are those that one iteration adds
  ONNX_FAILED
} OnnxValueKind;

typedef struct OnnxValue {
  OnnxValueKind kind;
  OnnxType type;  // of the elements, which may be narrower than the node's
  Node *tensor;
  Node *as_real;       // for integers that were computed as float32, that node, which saves casting them back
  Node *const *items;  // a sequence's tensors
  size_t count;
  bool awaits_rounding;  // a Cast has narrowed it to a 16-bit real, and it has only been moved since; see rounding.c
  Node *loop;            // of a list, once it has left the body
} OnnxValue;

#define ONNX_ONLY_LISTS                                                                                             \
  "where a loop's length is not known, a sequence must start empty, gain one tensor at its end in each iteration, " \
  "and then be concatenated"

static inline OnnxValue onnx_tensor_value(Node *tensor) {
  return (OnnxValue){ONNX_TENSOR, onnx_type_number(tensor->type), tensor};
}

typedef struct OnnxProblem {
  const OnnxNode *node;
  const char *message;
  kiln_status status;
} OnnxProblem;

typedef struct OnnxEvaluator {
  Importer *importer;
  const OnnxModel *model;
  OnnxStorage storage;
  Table constants;  // the OnnxValue of each tensor that has been decoded, by its address in the file
  LIST(OnnxProblem) problems;
  Table refused;  // the nodes among those
  int64_t steps;
  Arena arena;
} OnnxEvaluator;

// One evaluation of a graph.
typedef struct OnnxScope {
  OnnxEvaluator *evaluator;
  const OnnxGraph *graph;
  const struct OnnxScope *outer;  // whose names it may read; a function's body has none
  OnnxValue *values;              // by a name's index
  bool *needed;
  int64_t opset;
  int depth;
  const char *caller;                  // the layer that called the function that it lies in, or NULL
  bool repeats;                        // it lies in a loop, which is one layer
  OnnxAttributes arguments, defaults;  // of the function that it lies in
  Node *body;                          // of the loop or the branch in the graph that it lies in, or NULL
  Node *only_if;  // in a branch its condition, so that what would fail the build fails only the runs that take it
} OnnxScope;

void onnx_evaluator_free(OnnxEvaluator *evaluator);
// Counts work against the limit.
kiln_status onnx_spend(OnnxEvaluator *evaluator, size_t steps);

// A scope with no values yet. It is nested in `outer`, unless that is NULL. Whatever the status, close it.
kiln_status onnx_scope_open(OnnxEvaluator *evaluator, const OnnxScope *outer, const OnnxGraph *graph, OnnxScope *scope);
void onnx_scope_close(OnnxScope *scope);
// Marks the names that `wanted` need, short of those that have their values already.
void onnx_scope_mark(OnnxScope *scope, OnnxNames wanted);
// Evaluates the marked names.
kiln_status onnx_scope_run(OnnxScope *scope);
kiln_status onnx_scope_value(const OnnxScope *scope, const OnnxName *name, OnnxValue *value);
// A TensorProto or a SparseTensorProto of the file, which is decoded only once.
kiln_status onnx_decode(OnnxEvaluator *evaluator, Span tensor, bool is_sparse, OnnxValue *value);

// Sets `declared->may_be_empty` for an input of the main graph (caches.c).
kiln_status onnx_find_cache_axes(OnnxEvaluator *evaluator, const OnnxName *input, DeclaredShape *declared);

// ---- rounding.c

// Whether the op shows the rounding of its operands, and whether it hands that on to its results.
bool onnx_shows_rounding(const OnnxNode *node);
bool onnx_only_moves(const OnnxNode *node);
// Rounds a value that awaits it.
kiln_status onnx_round(Graph *graph, OnnxValue *value);

// ---- problems.c

// Notes the recorded error as the node's, and gives KILN_OK if the walk can go on.
kiln_status onnx_note_problem(OnnxEvaluator *evaluator, const OnnxNode *node);
// Notes the node if its op is unknown, and all such nodes in the graphs that it holds or calls.
kiln_status onnx_note_unknown_ops(OnnxEvaluator *evaluator, const OnnxNode *node, int depth);
// If the problems from number `first` on are all shapes that no batch and no fixed size would make fit, it forgets them
// and gives the first one's message. Otherwise it gives NULL.
const char *onnx_forget_misfits(OnnxEvaluator *evaluator, size_t first);
// Fails if any of the outputs has failed. It lists every unsupported node, with a cut that would avoid them all.
kiln_status onnx_report_problems(const OnnxScope *scope, OnnxNames outputs);

#endif
