// TensorFlowOpLayer, in which tf.keras up to TensorFlow 2.3 kept a plain op that was applied to its tensors.
#include <stdio.h>

#include "import/keras/layer.h"
#include "import/tensorflow/single_op.h"

enum { MOST_RESULTS = 256 };

// JSON keeps no type, but Python writes every float with a point.
static Node *read_constant(Graph *graph, const Json *value) {
  const Json *element = keras_unwrap(value);
  while (json_kind(element) == JSON_ARRAY) element = json_at(element, 0);
  const JsonKind kind = json_kind(element);
  return keras_constant(graph, value, kind == JSON_REAL ? KILN_FLOAT32 : kind == JSON_BOOL ? KILN_BOOL : KILN_INT32);
}

// `constants` maps positions to values, and the tensors fill the positions between.
static Node **gather_operands(LayerCall *call, int *count) {
  const Json *constants = option_value(call->layer, "constants");
  size_t total = call->input_count, tensors = 0;
  for (JsonMember constant = json_first(constants); constant.key; constant = json_next(constant)) total++;
  Node **operands = ARENA_NEW(&call->session->arena, Node *, total);
  for (size_t i = 0; operands && i < total; i++) {
    char position[24];
    snprintf(position, sizeof position, "%zu", i);
    const bool is_tensor = !json_has(constants, position) && tensors < call->input_count;
    operands[i] = is_tensor ? call->inputs[tensors++].node : read_constant(call->graph, json_get(constants, position));
    if (!operands[i]) return NULL;
  }
  *count = (int)total;
  return operands;
}

static Node *build_op(LayerCall *call) {
  const Json *node_def = json_get(call->layer->config, "node_def");
  if (json_kind(node_def) != JSON_OBJECT) return call_refuse(call, "its op is not described in JSON");
  int operand_count, result_count;
  Node *results[MOST_RESULTS], **operands = gather_operands(call, &operand_count);
  if (!operands || tensorflow_single_op(call->session->importer, (Json *)node_def, operands, operand_count, results,
                                        MOST_RESULTS, &result_count) != KILN_OK)
    return NULL;
  if (result_count < 1) return call_refuse(call, "its op has no results");
  for (int i = 1; i < result_count; i++)
    if (call_add_result(call, results[i], NULL) != KILN_OK) return NULL;
  return results[0];
}

const LayerKind keras_tensorflow_layers[] = {
    {"TensorFlowOpLayer", build_op, "node_def constants", TAKES_ANYTHING},
    {0},
};
