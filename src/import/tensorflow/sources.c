// The ops from which values come: placeholders, constants and variables.
#include <string.h>

#include "import/assignments.h"
#include "import/tensorflow/evaluator.h"

// Until this GraphDef version, a Placeholder's empty shape meant an unknown one.
enum { FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS = 22 };

bool tf_is_learning_phase(const TfNode *node) {
  const char *slash = strrchr(node->name, '/');
  return strncmp(node->op, "Placeholder", strlen("Placeholder")) == 0 &&
         span_starts_with(tf_span(slash ? slash + 1 : node->name), "keras_learning_phase",
                          strlen("keras_learning_phase"));
}

static DeclaredShape declared_shape(const TfGraphDef *graph_def, TfEdge edge) {
  const TfNode *node = edge.node;
  if (strcmp(node->op, "Const") == 0)
    return tf_declared_shape(proto_bytes(tf_attribute(node, "value", TF_ATTR_TENSOR), TF_TENSOR_SHAPE));
  if (tf_is_one_of(node->op, "Placeholder PlaceholderV2 PlaceholderWithDefault Variable VariableV2") &&
      tf_has_attribute(node, "shape")) {
    const DeclaredShape shape = tf_declared_shape(tf_attribute(node, "shape", TF_ATTR_SHAPE));
    const bool is_legacy =
        strcmp(node->op, "Placeholder") == 0 && graph_def->producer < FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS;
    if (shape.rank > 0 || (shape.rank == 0 && !is_legacy)) return shape;
  }
  Span shape;
  if (tf_list_item(node, "_output_shapes", TF_ATTR_SHAPE, edge.result, &shape) ||
      tf_list_item(node, "output_shapes", TF_ATTR_SHAPE, edge.result, &shape))
    return tf_declared_shape(shape);
  return (DeclaredShape){.rank = -1};
}

TfFeed tf_describe_tensor(const TfGraphDef *graph_def, const char *name, TfEdge edge) {
  const int64_t dtype = tf_result_dtype(edge.node, edge.result);
  return (TfFeed){name, dtype ? dtype : TF_FLOAT, declared_shape(graph_def, edge)};
}

kiln_status tf_step_feed(TfCall *call, const TfFeed *feed) {
  Importer *importer = call->evaluator->importer;
  kiln_type type;
  TRY(tf_element_type(feed->dtype, &type));
  // Of an input with no stated rank, nothing may be needed but to be a scalar. If that guess fails, it is blamed.
  DeclaredShape shape = feed->shape;
  if (shape.rank < 0 && !import_is_pinned(importer, feed->name) &&
      !assignments_find(importer->options->shapes, feed->name, true) &&
      !assignments_find(importer->options->sample_shapes, feed->name, true)) {
    shape.rank = 0;
    if (!call->evaluator->guessed_scalar) call->evaluator->guessed_scalar = feed->name;
  }
  Node *input = import_input(importer, feed->name, type, &shape);
  if (!input) return error_status();
  *call->value = (TfValue){TF_TENSOR, type, input};
  return KILN_OK;
}

static kiln_status step_placeholder(TfCall *call) {
  if (tf_is_learning_phase(call->node)) {
    kiln_type type;
    TRY(tf_element_type(tf_dtype(call->node, "dtype", TF_BOOL), &type));
    return tf_give_tensor(call, op_scalar(call->graph, storage_type(type), 0));
  }
  if (call->variant) return tf_forward(call, call->scope, call->node->inputs[0]);
  TfEvaluator *evaluator = call->evaluator;
  if (call->scope->body != evaluator->root.body) return fail(KILN_ERROR_UNSUPPORTED, "it is inside a function");
  if (call->scope != &evaluator->root) return tf_forward(call, &evaluator->root, (TfEdge){call->node, 0});
  const TfFeed feed = tf_describe_tensor(evaluator->graph_def, call->node->name, (TfEdge){call->node, 0});
  return tf_step_feed(call, &feed);
}

// A constant or variable is made once, however many calls and turns read it.
static kiln_status step_stored(TfCall *call) {
  TfEvaluator *evaluator = call->evaluator;
  Node **stored = tf_memo(evaluator, NULL, call->node, MEMO_CONSTANT, sizeof(Node *));
  if (!stored) return error_status();
  const Span value = tf_attribute(call->node, "value", TF_ATTR_TENSOR);
  if (!*stored && call->variant)
    *stored = tf_variable_at_start(evaluator, call->node, tf_load_variable(evaluator, call->node));
  const bool is_complex = !call->variant && tf_is_complex(tf_dtype(call->node, "dtype", 0));
  if (!*stored && !call->variant)
    *stored = (is_complex ? tf_pairs_from_proto : tf_constant_from_proto)(call->graph, value);
  if (!*stored) TRY(tf_spend(evaluator, (int64_t)value.size / TF_BYTES_PER_STEP));  // a failure is not remembered
  return (is_complex ? tf_give_pairs : tf_give_tensor)(call, *stored);
}

// An update's "result" is the variable's new value; see state.c.
static Node *lower_update(TfCall *call) {
  return op_binary(call->graph, (MapFunction)call->variant, call->in[0], call->in[1]);
}
static kiln_status step_assignment(TfCall *call) { return tf_forward(call, call->scope, call->node->inputs[1]); }
static kiln_status step_is_initialized(TfCall *call) {
  return tf_give_tensor(call, op_scalar(call->graph, KILN_BOOL, 1));
}

const TfOp tf_source_ops[] = {
    {"Placeholder", 0, TF_LAZY(step_placeholder)},
    {"PlaceholderV2", 0, TF_LAZY(step_placeholder)},
    {"PlaceholderWithDefault", 1, .variant = true, TF_LAZY(step_placeholder)},
    {"Const", 0, .step = step_stored},
    {"HostConst", 0, .step = step_stored},
    {"Variable", 0, .variant = true, .step = step_stored},
    {"VariableV2", 0, .variant = true, .step = step_stored},
    {"VarHandleOp", 0, .variant = true, .step = step_stored},
    {"ReadVariableOp", 1, TF_LAZY(tf_step_read_variable)},
    {"AssignVariableOp", 2, TF_LAZY(step_assignment)},
    {"AssignAddVariableOp", 2, lower_update, MAP_ADD},
    {"AssignSubVariableOp", 2, lower_update, MAP_SUBTRACT},
    {"IsVariableInitialized", 1, TF_LAZY(step_is_initialized)},
    {"VarIsInitializedOp", 1, TF_LAZY(step_is_initialized)},
    {0},
};
