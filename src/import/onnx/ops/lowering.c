// Reads the settings that many ops have.
#include "import/onnx/ops/lowering.h"

kiln_status onnx_axis(OnnxCall *call, int64_t otherwise, int rank, int *axis) {
  return resolve_axis(attr_int(call, "axis", otherwise), rank, axis);
}

kiln_status onnx_axis_list(OnnxCall *call, int input, int rank, int otherwise, int *axes, int *count) {
  Node *list;
  int64_t given[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
  TRY(onnx_setting(call, input, "axes", &list));
  *count = otherwise;
  if (list) TRY(known_integers(list, given, MAX_RANK, count));
  for (int i = 0; i < *count; i++) TRY(resolve_axis(given[i], rank, &axes[i]));
  return KILN_OK;
}

kiln_status onnx_axis_set(OnnxCall *call, int input, int rank, uint32_t *set) {
  int axes[MAX_RANK], count;
  TRY(onnx_axis_list(call, input, rank, 0, axes, &count));
  *set = 0;
  for (int i = 0; i < count; i++) *set |= 1u << axes[i];
  return KILN_OK;
}

kiln_status onnx_computed_sizes(Graph *graph, Node *node, int count, Size *sizes) {
  Dim dims[2 * MAX_RANK];
  int given;
  TRY(computed_sizes(graph, node, dims, (int)COUNT_OF(dims), &given));
  return known_unbatched_sizes(graph, op_sizes(graph, dims, given), count, sizes);
}

kiln_status onnx_computed_size(Graph *graph, Node *node, Size *size) {
  if (!node || node_is_known(node)) return known_unbatched_sizes(graph, node, 1, size);
  *size = op_count(
      graph,
      op_checked(graph, node, op_binary(graph, MAP_LESS_EQUAL, op_zero_like(graph, node), node), CHECKED_INDICES, NULL),
      NO_BOUND);
  return *size == SIZE_UNKNOWN ? error_status() : KILN_OK;
}

kiln_status onnx_known_integer(const Node *node, int64_t *value) {
  TRY(known_scalar(node, &(double){0}));
  return known_integers(node, value, 1, &(int){0});
}

Node *onnx_scalar(Graph *graph, Node *x) { return op_reshape(graph, x, SCALAR_SHAPE); }

Node *onnx_as_real(const OnnxCall *call, int input) {
  Node *same = call->operands[input].as_real;
  return same ? same : op_cast(call->graph, call->in[input], KILN_FLOAT32);
}

Node *onnx_look_up(const OnnxCall *call, Node *x, Node *indices, int axis) {
  Size size;
  TRY_OR_NULL(axis_size(x, axis, &size));
  return op_look_up(call->graph, x, op_from_start(call->graph, indices, size), axis, 0, call->scope->only_if);
}

void onnx_declare_type(OnnxCall *call, int result, int64_t type) {
  if (result < call->result_count) call->results[result].type = (OnnxType)type;
}
