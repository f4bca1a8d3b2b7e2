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

typedef struct Strings {
  Span *items;
  size_t count;
} Strings;

// One RestoreV2 names all the variables, so its strings are listed once.
static const Strings *strings_of(TfEvaluator *evaluator, const TfNode *constant) {
  Strings *strings = tf_memo(evaluator, NULL, constant, MEMO_STRINGS, sizeof *strings);
  if (!strings || strings->items) return strings;
  Reader reader = {tf_attribute(constant, "value", TF_ATTR_TENSOR)};
  strings->items = ARENA_NEW(&evaluator->arena, Span, proto_count(reader.rest, TF_TENSOR_STRINGS));
  if (!strings->items) return NULL;
  for (Span text; proto_next_bytes(&reader, TF_TENSOR_STRINGS, &text);) strings->items[strings->count++] = text;
  return strings;
}

static const char *string_operand(TfEvaluator *evaluator, TfPlace restore, int operand) {
  const Strings *strings = strings_of(evaluator, tf_trace(restore.scope, restore.edge.node->inputs[operand]).edge.node);
  if (!strings) return NULL;
  const Span text = (size_t)restore.edge.result < strings->count ? strings->items[restore.edge.result] : (Span){0};
  TRY_OR_NULL(tf_spend(evaluator, (int64_t)text.size / TF_BYTES_PER_STEP));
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
  TfScope *scope = tf_new_scope(evaluator, caller, node, tf_function(evaluator->graph_def, tf_callee_name(node)));
  TRY(scope ? tf_spend(evaluator, scope->body->node_count) : error_status());
  for (int i = 0; i < scope->body->node_count; i++) {
    TRY(note_assignment(evaluator, scope, &scope->body->nodes[i]));
    TRY(note_call(evaluator, scope, &scope->body->nodes[i]));
  }
  return KILN_OK;
}

// tf.saved_model.save of a Keras 3 model initialises a copy of each variable, and saves and restores the copy. Only an
// object-based checkpoint is read so: in TensorFlow 1 such a copy may be a moving average, which goes its own way.
static kiln_status note_copy(TfEvaluator *evaluator, const TfNode *node) {
  if (strcmp(node->op, "AssignVariableOp") != 0 || node->input_count != 2) return KILN_OK;
  const TfNode *read = node->inputs[1].node;
  if (strcmp(read->op, "ReadVariableOp") != 0 || read->input_count != 1) return KILN_OK;
  const Source *copy = tf_memo(evaluator, NULL, node->inputs[0].node, MEMO_SOURCE, sizeof *copy);
  Source *original = tf_memo(evaluator, NULL, read->inputs[0].node, MEMO_SOURCE, sizeof *original);
  if (!copy || !original) return error_status();
  if (!original->key && copy->key && strstr(copy->key, "/.ATTRIBUTES/")) *original = *copy;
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
  for (int i = 0; i < root->body->node_count; i++) TRY(note_copy(evaluator, &root->body->nodes[i]));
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

// Every part of a partitioned variable has the same key.
static Node *saved_tensor(TfEvaluator *evaluator, const char *key) {
  Node *saved = table_get(&evaluator->saved, key);
  if (saved) return saved;
  BundleTensor tensor;
  TRY_OR_NULL(bundle_read(evaluator->bundle, key, &tensor));
  saved = tf_constant_from_bytes(evaluator->importer->graph, tensor.dtype, tensor.shape, tensor.data);
  return saved && table_set(&evaluator->saved, key, saved) == KILN_OK ? saved : NULL;
}

Node *tf_load_variable(TfEvaluator *evaluator, const TfNode *variable) {
  if (!evaluator->checkpoint)
    return fail_null(KILN_ERROR_FILE,
                     "it is a variable, and no checkpoint with its value was found; give one with "
                     "--weights CHECKPOINT");
  if (!evaluator->bundle) TRY_OR_NULL(open_checkpoint(evaluator));
  const Source *source = tf_memo(evaluator, NULL, variable, MEMO_SOURCE, sizeof *source);
  if (!source) return NULL;
  Node *value = saved_tensor(evaluator, source->key ? source->key : variable->name);
  if (source->key) value = take_part(evaluator->importer->graph, value, source->part);
  const DeclaredShape declared = tf_declared_shape(tf_attribute(variable, "shape", TF_ATTR_SHAPE));
  Shape shape;
  if (value && declared.rank > 0 && declared.rank <= MAX_RANK && tf_declared_to_shape(&declared, &shape) &&
      !shape_equal(&shape, &value->shape))
    return fail_null(KILN_ERROR_FORMAT,
                     "it is %s in the graph but %s in the checkpoint, so the two do not belong together",
                     shape_text(&shape).text, shape_text(&value->shape).text);
  return value;
}
