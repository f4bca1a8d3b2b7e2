// The ops of TensorList and TensorArray. A TensorArray's flow carries the list, and its handle stands for the empty
// one.
#include <stdlib.h>
#include <string.h>

#include "import/tensorflow/recurrence.h"
#include "import/tensorflow/regions.h"
#include "ops/counts.h"

// ---- Operands and results

static Node *tensor_operand(const TfCall *call, int index) {
  return tf_check_tensor(call->operands[index]) == KILN_OK ? call->operands[index]->tensor : NULL;
}

static kiln_status size_operand(const TfCall *call, int index, Size *size) {
  Node *node = tensor_operand(call, index);
  if (node && node_is_known(node)) return tf_known_sizes(call->graph, node, 1, size);
  return (*size = op_count(call->graph, node, NO_BOUND)) == SIZE_UNKNOWN ? error_status() : KILN_OK;
}

static Node *captured(const TfCall *call, Node *x) {
  return op_capture(call->graph, tf_region_body(tf_region_under(call->scope, tf_deepest_guard(call))), x);
}

// A TensorArray's flow comes last, and starts as a plain zero in the oldest graphs. A TensorList comes first.
static const TfList *list_operand(const TfCall *call) {
  const TfValue *last = call->operands[call->count - 1], *value = last->kind == TF_LIST ? last : call->operands[0];
  return value->kind == TF_LIST ? value->list : fail_null(KILN_ERROR_FORMAT, "its operand is not a list");
}

static kiln_status give_list(TfCall *call, const TfList *list) {
  if (!list) return error_status();
  *call->value = (TfValue){.kind = TF_LIST, .list = list};
  return KILN_OK;
}

// `element_shape` is NULL for a TensorArray, which has it as an attribute.
static const TfList *new_list(TfCall *call, int64_t length, bool grows, const Node *element_shape) {
  TfList list = {.length = length, .grows = grows};
  TRY_OR_NULL(tf_element_type(tf_dtype(call->node, element_shape ? "element_dtype" : "dtype", TF_FLOAT), &list.type));
  list.type = storage_type(list.type);
  if (element_shape) {
    list.has_shape = element_shape->shape.rank == 1 && known_shape(call->graph, element_shape, &list.shape) == KILN_OK;
    for (int axis = 0; list.has_shape && axis < list.shape.rank; axis++) list.has_shape = list.shape.dims[axis] != -1;
  } else if (tf_has_attribute(call->node, "element_shape")) {
    const DeclaredShape declared = tf_declared_shape(tf_attribute(call->node, "element_shape", TF_ATTR_SHAPE));
    list.has_shape = tf_declared_to_shape(&declared, &list.shape) && shape_check(&list.shape) == KILN_OK;
  }
  return tf_list_keep(call, list);
}

// ---- Making and changing lists

static kiln_status step_new_array(TfCall *call) {
  Size length;
  TRY(size_operand(call, 0, &length));
  return give_list(call, new_list(call, length, tf_flag(call->node, "dynamic_size", false), NULL));
}

static kiln_status step_new_list(TfCall *call) {
  Size length = 0;
  if (call->variant) TRY(size_operand(call, 1, &length));
  const Node *element_shape = tensor_operand(call, 0);
  return give_list(call, element_shape ? new_list(call, length, true, element_shape) : NULL);
}

static const TfList *empty_list(TfCall *call, int shape_operand) {
  const Node *element_shape = tensor_operand(call, shape_operand);
  return element_shape ? new_list(call, 0, true, element_shape) : NULL;
}

static kiln_status step_from_tensor(TfCall *call) {
  return give_list(call, tf_list_with_rows(call, empty_list(call, 1), tensor_operand(call, 0)));
}

static kiln_status step_unpack(TfCall *call) {
  return give_list(call, tf_list_with_rows(call, list_operand(call), tensor_operand(call, 1)));
}

// Whether a write past the end makes the list longer.
static bool write_grows(const TfCall *call, const TfList *list) {
  const bool is_array = span_starts_with(tf_span(call->node->op), "TensorArray", strlen("TensorArray"));
  return is_array || !strstr(call->node->op, "SetItem") ? list->grows
                                                        : tf_flag(call->node, "resize_if_index_out_of_bounds", false);
}

static kiln_status step_write(TfCall *call) {
  Graph *graph = call->graph;
  const TfList *list = list_operand(call);
  Node *position = list ? op_reshape(graph, tensor_operand(call, 1), SCALAR_SHAPE) : NULL,
       *item = tensor_operand(call, 2);
  if (!position || !item) return error_status();
  const bool grows = write_grows(call, list);
  if (list->is_stand_in) return give_list(call, tf_list_write_to_stand_in(call, list, position, item, grows));
  if (!node_is_constant(position) || !tf_list_is_countable(list))
    return give_list(
        call, tf_list_scatter(call, list, op_expand_dims(graph, position, 0), op_expand_dims(graph, item, 0), grows));
  int64_t index;
  TRY(tf_known_integer(position, &index));
  return give_list(call, tf_list_with_item(call, list, index, item));
}

static kiln_status step_push(TfCall *call) {
  const TfList *list = list_operand(call);
  Node *item = list ? tensor_operand(call, 1) : NULL;
  if (!item) return error_status();
  return give_list(call, list->is_stand_in ? tf_list_write_to_stand_in(call, list, NULL, item, true)
                         : tf_list_is_countable(list)
                             ? tf_list_with_item(call, list, list->length, item)
                             : tf_list_append(call, list, op_expand_dims(call->graph, item, 0)));
}

static const TfList *resized(TfCall *call, const TfList *list, Size length) {
  if (!list || !tf_list_is_countable(list) || size_is_free(length)) return tf_list_resize_rows(call, list, length);
  TfList next = tf_list_successor(list);
  next.length = length;
  const TfList *result = tf_list_keep(call, next);
  // What an earlier shrinking cut off must not come back.
  if (!result || !list->has_shape || length <= list->length) return result;
  Node *zeros = op_full(call->graph, list->type, list->shape, 0);
  for (int64_t i = list->length; result && i < length; i++) result = tf_list_with_item(call, result, i, zeros);
  return result;
}

static kiln_status step_resize(TfCall *call) {
  Size length;
  TRY(size_operand(call, 1, &length));
  return give_list(call, resized(call, list_operand(call), length));
}

static kiln_status step_pop(TfCall *call) {
  Graph *graph = call->graph;
  const TfList *list = list_operand(call);
  if (list && tf_list_is_countable(list)) {
    if (call->result == 1)
      return tf_give_tensor(call, captured(call, tf_list_item_at(graph, list, list->length - 1, list)));
    return give_list(call, resized(call, list, list->length - 1));
  }
  Node *rows = captured(call, tf_list_rows(call, list, NULL));
  if (!rows || call->result == 1) return tf_give_tensor(call, op_index(graph, rows, 0, -1));
  return give_list(
      call,
      tf_list_of_rows(call, list, op_slice(graph, rows, 0, 0, size_subtract(graph->sizes, rows->shape.dims[0], 1))));
}

// Whether the positions are 0, 1, 2... up to that length.
static bool are_in_order(const Node *positions, Size length) {
  bool in_order = positions->shape.rank == 1 && positions->shape.dims[0] == length;
  for (int64_t i = 0; in_order && node_is_constant(positions) && i < length; i++)
    in_order = constant_at(positions, i) == (double)i;
  return in_order && (positions->op == OP_IOTA || node_is_constant(positions));
}

static kiln_status scatter(TfCall *call, const TfList *list, Node *rows, Node *positions) {
  if (!list || !rows || !positions) return error_status();
  if (rows->shape.rank && are_in_order(positions, rows->shape.dims[0]))
    return give_list(call, tf_list_with_rows(call, list, rows));
  if (!node_is_constant(positions) || !tf_list_is_countable(list))
    return give_list(call, tf_list_scatter(call, list, positions, rows, write_grows(call, list)));
  int count;
  int64_t *indices = tf_known_list(positions, &count);
  if (!indices) return error_status();
  for (int i = 0; list && i < count; i++)
    list = tf_list_with_item(call, list, indices[i], op_index(call->graph, rows, 0, i));
  free(indices);
  return give_list(call, list);
}

// The variant is the operand that holds the rows.
static kiln_status step_scatter(TfCall *call) {
  return scatter(call, list_operand(call), tensor_operand(call, call->variant),
                 tensor_operand(call, 3 - call->variant));
}

static kiln_status step_scatter_new(TfCall *call) {
  Size length = 0;
  if (call->count > 3) TRY(size_operand(call, 3, &length));
  return scatter(call, resized(call, empty_list(call, 2), size_maximum(call->graph->sizes, length, 0)),
                 tensor_operand(call, 0), tensor_operand(call, 1));
}

static kiln_status step_split(TfCall *call) {
  const TfList *list = call->variant ? list_operand(call) : empty_list(call, 1);
  Node *whole = tensor_operand(call, call->variant);
  int count;
  int64_t *lengths = list && whole ? tf_known_list(tensor_operand(call, 2), &count) : NULL;
  if (!lengths) return error_status();
  for (int64_t i = 0, start = 0; list && i < count; start += lengths[i++])
    list = tf_list_with_item(call, list, i, op_slice(call->graph, whole, 0, start, lengths[i]));
  free(lengths);
  return give_list(call, list);
}

// ---- Reading lists

enum { PACK_STACK, PACK_CONCAT, PACK_LENGTHS };

// `indices` is NULL for all the items.
static Node *pack(Graph *graph, const TfList *list, const int64_t *indices, int count, int how) {
  if (count == 0) {
    Shape shape = SHAPE(0);
    for (int axis = how == PACK_CONCAT; how != PACK_LENGTHS && list->has_shape && axis < list->shape.rank; axis++)
      shape_append(&shape, shape_dim(&list->shape, axis));
    return op_full(graph, how == PACK_LENGTHS ? KILN_INT32 : list->type, shape, 0);
  }
  Node **items = HEAP_NEW(Node *, count);
  if (!items) return NULL;
  for (int i = 0; i < count && (i == 0 || items[i - 1]); i++) {
    items[i] = tf_list_item_at(graph, list, indices ? indices[i] : i, list);
    if (how == PACK_LENGTHS) items[i] = op_index(graph, op_shape_of(graph, items[i]), 0, 0);
  }
  Node *packed = how == PACK_CONCAT ? op_concat(graph, items, count, 0) : op_stack(graph, items, count, 0);
  free(items);
  return packed;
}

static Node *pack_all(TfCall *call, const TfList *list, int how) {
  Graph *graph = call->graph;
  if (!list || how == PACK_STACK) return tf_list_rows(call, list, NULL);
  if (tf_list_is_countable(list)) return pack(graph, list, NULL, (int)list->length, how);
  if (list->loop && how == PACK_CONCAT) return op_loop_concat(graph, list->loop, list->item);
  if (list->loop) return op_loop_stack(graph, list->loop, op_size(graph, list->item->shape.dims[0]));
  Node *rows = tf_list_rows(call, list, NULL);
  TRY_OR_NULL(rows ? require_rank(rows, 2, MAX_RANK) : error_status());
  if (how == PACK_CONCAT) return op_merge_axes(graph, rows, 0, 2);
  return op_broadcast(graph, op_index(graph, op_shape_of(graph, rows), 0, 1), SHAPE(rows->shape.dims[0]));
}

static kiln_status step_pack(TfCall *call) {
  return tf_give_tensor(call, captured(call, pack_all(call, list_operand(call), call->variant + call->result)));
}

// Positions that only the run tells pick from all the items, stacked.
static Node *look_up_items(TfCall *call, const TfList *list, Node *positions) {
  Graph *graph = call->graph;
  Node *all = captured(call, tf_list_rows(call, list, NULL));
  if (all && are_in_order(positions, positions->shape.dims[0]))
    return op_slice(graph, all, 0, 0, positions->shape.dims[0]);
  return tf_is_symbolic(call->scope) ? op_gather(graph, all, positions, 0, 0) : tf_look_up(call, all, positions, 0, 0);
}

static kiln_status step_read(TfCall *call) {
  const TfList *list = list_operand(call);
  Node *positions = list ? tensor_operand(call, 1) : NULL;
  if (!positions) return error_status();
  Graph *graph = call->graph;
  const bool takes_all = tf_list_is_all_rows(list) && are_in_order(positions, list->length);
  if (!node_is_constant(positions) || !tf_list_is_countable(list) || takes_all)
    return tf_give_tensor(call, look_up_items(call, list, positions));
  int count;
  int64_t *indices = tf_known_list(positions, &count);
  if (!indices) return error_status();
  Node *read = positions->shape.rank ? pack(graph, list, indices, count, PACK_STACK)
                                     : tf_list_item_at(graph, list, *indices, list);
  free(indices);
  return tf_give_tensor(call, captured(call, read));
}

static kiln_status step_length(TfCall *call) {
  const TfList *list = list_operand(call);
  if (!list || list->is_stand_in) return tf_list_check_countable(list);
  const Size length = list->loop ? op_loop_iterations(call->graph, list->loop) : list->length;
  return length == SIZE_UNKNOWN ? error_status() : tf_give_tensor(call, op_size(call->graph, length));
}

static kiln_status step_element_shape(TfCall *call) {
  const TfList *list = list_operand(call);
  if (!list) return error_status();
  Dim sizes[MAX_RANK];
  for (int axis = 0; axis < list->shape.rank && list->has_shape; axis++) sizes[axis] = shape_dim(&list->shape, axis);
  Graph *graph = call->graph;
  return tf_give_tensor(call,
                        list->has_shape ? op_sizes(graph, sizes, list->shape.rank) : op_scalar(graph, KILN_INT32, -1));
}

#define ARRAY_OP(name, ...) \
  {name, __VA_ARGS__}, {name "V2", __VA_ARGS__}, { name "V3", __VA_ARGS__ }

const TfOp tf_list_ops[] = {
    ARRAY_OP("TensorArray", 1, .results = "handle flow", .step = step_new_array),
    ARRAY_OP("TensorArrayRead", 3, .step = step_read),
    ARRAY_OP("TensorArrayGather", 3, .step = step_read),
    ARRAY_OP("TensorArrayWrite", 4, .step = step_write),
    ARRAY_OP("TensorArrayScatter", 4, .variant = 2, .step = step_scatter),
    ARRAY_OP("TensorArraySplit", 4, .variant = 1, .step = step_split),
    ARRAY_OP("TensorArrayConcat", 2, .variant = PACK_CONCAT, .results = "value lengths", .step = step_pack),
    ARRAY_OP("TensorArraySize", 2, .step = step_length),
    {"TensorArrayPack", 2, .step = step_pack},
    {"TensorArrayUnpack", 3, .step = step_unpack},
    {"EmptyTensorList", 1, .step = step_new_list},
    {"TensorListReserve", 2, .variant = true, .step = step_new_list},
    {"TensorListFromTensor", 2, .step = step_from_tensor},
    {"TensorListSetItem", 3, .step = step_write},
    {"TensorListPushBack", 2, .step = step_push},
    {"TensorListPopBack", 1, .results = "output_handle tensor", .step = step_pop},
    {"TensorListResize", 2, .step = step_resize},
    {"TensorListScatter", 3, .step = step_scatter_new},
    {"TensorListScatterV2", 4, .step = step_scatter_new},
    {"TensorListScatterIntoExistingList", 3, .variant = 1, .step = step_scatter},
    {"TensorListSplit", 3, .step = step_split},
    {"TensorListGetItem", 2, .step = step_read},
    {"TensorListGather", 2, .step = step_read},
    {"TensorListStack", 1, .step = step_pack},
    {"TensorListConcat", 1, .variant = PACK_CONCAT, .results = "tensor lengths", .step = step_pack},
    {"TensorListConcatV2", 1, .variant = PACK_CONCAT, .results = "tensor lengths", .step = step_pack},
    {"TensorListLength", 1, .step = step_length},
    {"TensorListElementShape", 1, .step = step_element_shape},
    {0},
};
