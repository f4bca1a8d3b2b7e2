// TensorList and TensorArray, resolved during import. Both are values that never change: a write makes a new list that
// points to the old. A TensorArray's flow carries the list, and its handle stands for the empty one.
#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "import/tensorflow/recurrence.h"

// Finds the last write to an item without walking back through them all. Item i is where the bits of i + 1 lead, from
// the lowest up to but without the highest; and a write copies only that path.
typedef struct Writes {
  const struct Writes *branches[2];
  Node *item;
  int depth;  // of the list that wrote it
} Writes;

typedef struct TfList {
  const struct TfList *previous;
  int depth;
  int64_t index;  // what changed: either this item,
  Node *item;
  Node *rows;  // or the first items, which are this tensor's rows
  const Writes *writes;
  const struct TfList *before_rows;  // the nearest before it that has `rows`

  bool is_stand_in;  // in a symbolic turn, where a write has a `position` in place of an index
  const Node *position;

  Size length;  // a list of a free length is either empty, or all its items are `rows`
  bool grows;
  kiln_type type;
  bool has_shape;  // of the items, so that one that was never written can be zeros
  Shape shape;
} TfList;

static const TfList *keep(TfCall *call, TfList list) {
  if (list.length < 0 && !size_is_free(list.length))
    return fail_null(KILN_ERROR_SHAPE, "a list cannot have %lld items", (long long)list.length);
  if (list.length > LIMIT_NODES)
    return fail_null(KILN_ERROR_LIMIT, "a list of %lld items is beyond the limit of %d", (long long)list.length,
                     LIMIT_NODES);
  TRY_OR_NULL(tf_spend(call->evaluator, sizeof list / TF_BYTES_PER_STEP));
  return arena_copy(&call->evaluator->arena, &list, sizeof list);
}

// What works item by item needs this.
static kiln_status check_countable(const TfList *list) {
  if (!list) return error_status();
  if (list->is_stand_in) return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer only writes to its outputs");
  return size_is_free(list->length) ? fail_needs_fixed_size("a list that is worked on item by item") : KILN_OK;
}

static bool is_all_rows(const TfList *list) { return list->rows && list->rows->shape.dims[0] == list->length; }

static TfList successor(const TfList *list) {
  TfList next = *list;
  next.previous = list;
  next.depth++;
  next.item = next.rows = NULL;
  if (list->rows) next.before_rows = list;
  return next;
}

static kiln_status record_write(TfEvaluator *evaluator, TfList *list) {
  const Writes **link = &list->writes;
  for (uint64_t path = (uint64_t)list->index + 1; path; path >>= 1) {
    TRY(tf_spend(evaluator, sizeof(Writes) / TF_BYTES_PER_STEP));
    Writes *copy = ARENA_NEW(&evaluator->arena, Writes, 1);
    if (!copy) return error_status();
    if (*link) *copy = **link;
    if (path == 1) *copy = (Writes){{copy->branches[0], copy->branches[1]}, list->item, list->depth};
    *link = copy;
    link = &copy->branches[path & 1];
  }
  return KILN_OK;
}

static const Writes *last_write(const TfList *list, int64_t index) {
  const Writes *write = list->writes;
  for (uint64_t path = (uint64_t)index + 1; write && path > 1; path >>= 1) write = write->branches[path & 1];
  return write && write->item ? write : NULL;
}

const TfList *tf_list_with_item(TfCall *call, const TfList *list, int64_t index, Node *item) {
  if (!item || check_countable(list) != KILN_OK) return NULL;
  if (index < 0 || index >= (list->grows ? INT32_MAX : list->length))
    return fail_null(KILN_ERROR_SHAPE, "it writes item %lld of a list of %lld", (long long)index,
                     (long long)list->length);
  TfList next = successor(list);
  next.index = index;
  next.item = item;
  next.length = max64(list->length, index + 1);
  next.has_shape = true;
  next.shape = item->shape;
  TRY_OR_NULL(record_write(call->evaluator, &next));
  return keep(call, next);
}

const TfList *tf_list_with_rows(TfCall *call, const TfList *list, Node *rows) {
  Size count;
  if (!list || tf_axis_size(rows, 0, &count) != KILN_OK) return NULL;
  if (list->is_stand_in || (list->length != count && list->length != 0)) {
    TRY_OR_NULL(check_countable(list));
    TRY_OR_NULL(tf_fixed_size(rows, 0, &count));
  }
  TfList next = successor(list);
  next.rows = rows;
  next.length = list->length ? max64(list->length, count) : count;
  next.has_shape = true;
  next.shape = SCALAR_SHAPE;
  for (int axis = 1; axis < rows->shape.rank; axis++) shape_append(&next.shape, shape_dim(&rows->shape, axis));
  return keep(call, next);
}

// `like` is the list that tells the shape of an item that was never written.
static Node *item_at(Graph *graph, const TfList *list, int64_t index, const TfList *like) {
  if (size_is_free(list->length) && is_all_rows(list) && index >= 0) return op_index(graph, list->rows, 0, index);
  TRY_OR_NULL(check_countable(list));
  if (index < 0 || index >= list->length)
    return fail_null(KILN_ERROR_SHAPE, "it reads item %lld of a list of %lld", (long long)index,
                     (long long)list->length);
  const Writes *write = last_write(list, index);
  for (const TfList *link = list; link && (!write || link->depth > write->depth); link = link->before_rows)
    if (link->rows && index < link->rows->shape.dims[0]) return op_index(graph, link->rows, 0, index);
  if (write) return write->item;
  if (!list->has_shape && !like->has_shape)
    return fail_null(KILN_ERROR_UNSUPPORTED, "it reads an item that was never written, and whose shape is unknown");
  return op_full(graph, list->type, list->has_shape ? list->shape : like->shape, 0);
}

static kiln_status update_item_if(TfCall *call, Node *condition, const TfList *newer, int64_t index,
                                  const TfList **onto) {
  Node *item = op_select(call->graph, condition, item_at(call->graph, newer, index, *onto),
                         item_at(call->graph, *onto, index, newer));
  *onto = tf_list_with_item(call, *onto, index, item);
  return *onto ? KILN_OK : error_status();
}

kiln_status tf_list_update_if(TfCall *call, Node *condition, const TfList *newer, const TfList *older,
                              const TfList **onto) {
  if (newer == older) return KILN_OK;
  TRY(check_countable(newer));
  TRY(check_countable(older));
  if (newer->length != older->length) return fail(KILN_ERROR_UNSUPPORTED, "the length of a list depends on the data");
  for (const TfList *a = newer, *b = older; a != b;) {
    const TfList **deeper = !b || (a && a->depth >= b->depth) ? &a : &b, *link = *deeper;
    const int64_t first = link->item ? link->index : 0;
    const int64_t end = link->item ? first + 1 : link->rows ? link->rows->shape.dims[0] : 0;
    for (int64_t index = first; index < min64(end, newer->length); index++)
      TRY(update_item_if(call, condition, newer, index, onto));
    *deeper = link->previous;
  }
  return KILN_OK;
}

kiln_status tf_list_stand_in(TfCall *call, const TfList **list) {
  TfList stand_in = successor(*list);
  stand_in.is_stand_in = true;
  *list = keep(call, stand_in);
  return *list ? KILN_OK : error_status();
}

bool tf_list_sole_write(const TfList *stand_in, const TfList *written, const Node **position, const Node **item) {
  *position = written->position;
  *item = written->item;
  return written->previous == stand_in && written->position;
}

// ---- Operands and results

static Node *tensor_operand(const TfCall *call, int index) {
  return tf_check_tensor(call->operands[index]) == KILN_OK ? call->operands[index]->tensor : NULL;
}

static kiln_status integer_operand(const TfCall *call, int index, int64_t *value) {
  const Node *node = tensor_operand(call, index);
  return node ? tf_known_integer(node, value) : error_status();
}

static kiln_status size_operand(const TfCall *call, int index, Size *size) {
  const Node *node = tensor_operand(call, index);
  return node ? tf_known_sizes(call->graph, node, 1, size) : error_status();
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
  return keep(call, list);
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

static const TfList *write_to_stand_in(TfCall *call, const TfList *list) {
  TfList next = successor(list);
  next.position = tensor_operand(call, 1);
  next.item = tensor_operand(call, 2);
  return next.position && next.item ? keep(call, next) : NULL;
}

static kiln_status step_write(TfCall *call) {
  const TfList *list = list_operand(call);
  if (list && list->is_stand_in) return give_list(call, write_to_stand_in(call, list));
  int64_t index;
  TRY(integer_operand(call, 1, &index));
  return give_list(call, tf_list_with_item(call, list, index, tensor_operand(call, 2)));
}

static kiln_status step_push(TfCall *call) {
  const TfList *list = list_operand(call);
  return give_list(call, list ? tf_list_with_item(call, list, list->length, tensor_operand(call, 1)) : NULL);
}

static const TfList *resized(TfCall *call, const TfList *list, int64_t length) {
  TRY_OR_NULL(check_countable(list));
  TfList next = successor(list);
  next.length = length;
  const TfList *result = keep(call, next);
  // What an earlier shrinking cut off must not come back.
  if (!result || !list->has_shape || length <= list->length) return result;
  Node *zeros = op_full(call->graph, list->type, list->shape, 0);
  for (int64_t i = list->length; result && i < length; i++) result = tf_list_with_item(call, result, i, zeros);
  return result;
}

static kiln_status step_resize(TfCall *call) {
  int64_t length;
  TRY(integer_operand(call, 1, &length));
  return give_list(call, resized(call, list_operand(call), length));
}

static kiln_status step_pop(TfCall *call) {
  const TfList *list = list_operand(call);
  TRY(check_countable(list));
  if (call->result == 1) return tf_give_tensor(call, item_at(call->graph, list, list->length - 1, list));
  return give_list(call, resized(call, list, list->length - 1));
}

static kiln_status scatter(TfCall *call, const TfList *list, Node *rows, const Node *positions) {
  if (rows && positions && positions->op == OP_IOTA && positions->shape.dims[0] == rows->shape.dims[0])
    return give_list(call, tf_list_with_rows(call, list, rows));
  int count;
  int64_t *indices = list && rows ? tf_known_list(positions, &count) : NULL;
  if (!indices) return error_status();
  bool in_order = rows->shape.rank && rows->shape.dims[0] == count;
  for (int i = 0; i < count; i++) in_order &= indices[i] == i;
  if (in_order) list = tf_list_with_rows(call, list, rows);
  for (int i = 0; list && !in_order && i < count; i++)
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
  int64_t length = 0;
  if (call->count > 3) TRY(integer_operand(call, 3, &length));
  return scatter(call, resized(call, empty_list(call, 2), max64(length, 0)), tensor_operand(call, 0),
                 tensor_operand(call, 1));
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
    items[i] = item_at(graph, list, indices ? indices[i] : i, list);
    if (how == PACK_LENGTHS) items[i] = op_index(graph, op_shape_of(graph, items[i]), 0, 0);
  }
  Node *packed = how == PACK_CONCAT ? op_concat(graph, items, count, 0) : op_stack(graph, items, count, 0);
  free(items);
  return packed;
}

static Node *pack_all(Graph *graph, const TfList *list, int how) {
  if (list && how == PACK_STACK && is_all_rows(list)) return list->rows;
  TRY_OR_NULL(check_countable(list));
  return pack(graph, list, NULL, (int)list->length, how);
}

static kiln_status step_pack(TfCall *call) {
  return tf_give_tensor(call, pack_all(call->graph, list_operand(call), call->variant + call->result));
}

static Node *look_up_items(TfCall *call, const TfList *list, Node *positions) {
  Node *all = pack_all(call->graph, list, PACK_STACK);
  if (positions->op == OP_IOTA) return op_slice(call->graph, all, 0, 0, positions->shape.dims[0]);
  if (!tf_is_symbolic(call->scope)) return tf_look_up(call, all, positions, 0, 0);
  return op_gather(call->graph, all, positions, 0, 0);
}

// Positions that depend on the data pick from all the items, stacked.
static kiln_status step_read(TfCall *call) {
  const TfList *list = list_operand(call);
  Node *positions = list ? tensor_operand(call, 1) : NULL;
  if (!positions) return error_status();
  Graph *graph = call->graph;
  if (positions->op != OP_CONSTANT) return tf_give_tensor(call, look_up_items(call, list, positions));
  int count;
  int64_t *indices = tf_known_list(positions, &count);
  if (!indices) return error_status();
  Node *read =
      positions->shape.rank ? pack(graph, list, indices, count, PACK_STACK) : item_at(graph, list, *indices, list);
  free(indices);
  return tf_give_tensor(call, read);
}

static kiln_status step_length(TfCall *call) {
  const TfList *list = list_operand(call);
  if (!list || list->is_stand_in) return check_countable(list);
  return tf_give_tensor(call, op_size(call->graph, list->length));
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
