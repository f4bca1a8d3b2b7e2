// Finds a variable's value in the checkpoint. Names do not always tell (TensorFlow 2 keys follow the object graph, and
// a Saver may rename), but the ops that would restore it do: RestoreV2, and from there an assignment.
#include <stdlib.h>
#include <string.h>

#include "import/tensorflow/evaluator.h"

enum { DEEPEST_RESTORE_CALL = 2 };

typedef struct Source {
  const char *key;
  const char *part;  // of a partitioned variable: "10 4 0,5:-" is rows 0 to 4 of a 10x4 tensor
} Source;

static const char *string_operand(TfEvaluator *evaluator, TfPlace restore, int operand) {
  const TfNode *strings = tf_trace(restore.scope, restore.edge.node->inputs[operand]).edge.node;
  Span text = {0};
  tf_string_element(tf_attribute(strings, "value", TF_ATTR_TENSOR), restore.edge.result, &text);
  return arena_copy(&evaluator->arena, text.data, text.size);
}

static kiln_status note_assignment(TfEvaluator *evaluator, TfScope *scope, const TfNode *node) {
  if (!tf_is_one_of(node->op, "Assign AssignVariableOp") || node->input_count != 2) return KILN_OK;
  const TfPlace restore = tf_trace(scope, node->inputs[1]);
  if (strcmp(restore.edge.node->op, "RestoreV2") != 0 || restore.edge.node->input_count != 3) return KILN_OK;
  Source *source = tf_memo(evaluator, NULL, tf_trace(scope, node->inputs[0]).edge.node, MEMO_SOURCE, sizeof *source);
  const Source found = {string_operand(evaluator, restore, 1), string_operand(evaluator, restore, 2)};
  if (!source || !found.key || !found.part) return error_status();
  if (!source->key && bundle_has(evaluator->bundle, found.key)) *source = found;
  return KILN_OK;
}

static kiln_status note_call(TfEvaluator *evaluator, TfScope *caller, const TfNode *node) {
  if (!tf_is_call(node) || caller->depth >= DEEPEST_RESTORE_CALL) return KILN_OK;
  const Span name = proto_bytes(tf_attribute(node, "f", TF_ATTR_FUNCTION), TF_CALLEE_NAME);
  TfScope *scope = tf_new_scope(evaluator, caller, node, tf_function(evaluator->graph_def, name));
  if (!scope) return error_status();
  for (int i = 0; i < scope->body->node_count; i++) {
    TRY(note_assignment(evaluator, scope, &scope->body->nodes[i]));
    TRY(note_call(evaluator, scope, &scope->body->nodes[i]));
  }
  return KILN_OK;
}

// A graph may have several savers. The one that the file names goes first; its nodes share a name scope.
static kiln_status open_checkpoint(TfEvaluator *evaluator) {
  TRY(bundle_open(evaluator->checkpoint, &evaluator->bundle));
  TfScope *root = &evaluator->root;
  const TfNode *restore = tf_find_tensor(root->body, evaluator->restore_op).node;
  if (restore) TRY(note_call(evaluator, root, restore));
  const char *slash = restore ? strrchr(restore->name, '/') : NULL;
  for (int i = 0; slash && i < root->body->node_count; i++)
    if (strncmp(root->body->nodes[i].name, restore->name, (size_t)(slash - restore->name) + 1) == 0)
      TRY(note_assignment(evaluator, root, &root->body->nodes[i]));
  for (int i = 0; i < root->body->node_count; i++) TRY(note_assignment(evaluator, root, &root->body->nodes[i]));
  return KILN_OK;
}

static Node *take_part(Graph *graph, Node *whole, const char *part) {
  const char *extent = strrchr(part, ' ');
  for (int axis = 0; whole && extent; axis++, extent = strchr(extent + 1, ':')) {
    char *comma;
    const long start = strtol(extent + 1, &comma, 10);
    if (*comma == ',') whole = op_slice(graph, whole, axis, (int32_t)start, (int32_t)strtol(comma + 1, NULL, 10));
  }
  return whole;
}

static Node *read_source(TfEvaluator *evaluator, const Source *source) {
  BundleTensor tensor;
  TRY_OR_NULL(bundle_read(evaluator->bundle, source->key, &tensor));
  Shape shape = {.rank = tensor.shape.rank};
  memcpy(shape.dims, tensor.shape.dims, sizeof shape.dims);
  Graph *graph = evaluator->importer->graph;
  return take_part(graph, tf_constant_from_bytes(graph, tensor.dtype, shape, tensor.data), source->part);
}

Node *tf_load_variable(TfEvaluator *evaluator, const TfNode *variable) {
  if (!evaluator->checkpoint)
    return fail_null(KILN_ERROR_FILE,
                     "it is a variable, and no checkpoint with its value was found; give one with "
                     "--weights CHECKPOINT");
  if (!evaluator->bundle) TRY_OR_NULL(open_checkpoint(evaluator));
  const Source *source = tf_memo(evaluator, NULL, variable, MEMO_SOURCE, sizeof *source);
  Node *value = source ? read_source(evaluator, source->key ? source : &(Source){variable->name, ""}) : NULL;
  const DeclaredShape declared = tf_declared_shape(tf_attribute(variable, "shape", TF_ATTR_SHAPE));
  Shape shape;
  if (value && declared.rank > 0 && declared.rank <= MAX_RANK && tf_declared_to_shape(&declared, &shape) &&
      !shape_equal(&shape, &value->shape))
    return fail_null(KILN_ERROR_FORMAT,
                     "it is %s in the graph but %s in the checkpoint, so the two do not belong together",
                     shape_text(&shape).text, shape_text(&value->shape).text);
  return value;
}
