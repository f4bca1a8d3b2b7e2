// Lists whose items are kept one by one.
#include "import/tensorflow/lists.h"

#include "base/limits.h"
#include "base/numbers.h"
#include "import/tensorflow/regions.h"

// Finds the last write to an item without walking back through them all. Item i is where the bits of i + 1 lead, from
// the lowest up to but without the highest; and a write copies only that path.
typedef struct Writes {
  const struct Writes *branches[2];
  Node *item;
  int depth;  // of the list that wrote it
} Writes;

const TfList *tf_list_keep(TfCall *call, TfList list) {
  if (list.length < 0 && !size_is_free(list.length))
    return fail_null(KILN_ERROR_SHAPE, "a list cannot have %lld items", (long long)list.length);
  if (list.length > LIMIT_NODES)
    return fail_null(KILN_ERROR_LIMIT, "a list of %lld items is beyond the limit of %d", (long long)list.length,
                     LIMIT_NODES);
  TRY_OR_NULL(tf_spend(call->evaluator, sizeof list / TF_BYTES_PER_STEP));
  return arena_copy(&call->evaluator->arena, &list, sizeof list);
}

kiln_status tf_list_check_countable(const TfList *list) {
  if (!list) return error_status();
  if (list->use) list->use->needs_rows = true;
  if (list->is_stand_in) return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer only writes to its outputs");
  return size_is_free(list->length) ? fail_needs_fixed_size("a list that is worked on item by item") : KILN_OK;
}

TfList tf_list_successor(const TfList *list) {
  TfList next = *list;
  next.previous = list;
  next.depth++;
  next.item = next.rows = next.position = NULL;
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
  if (!item || tf_list_check_countable(list) != KILN_OK) return NULL;
  if (index < 0 || index >= (list->grows ? INT32_MAX : list->length))
    return fail_null(KILN_ERROR_SHAPE, "it writes item %lld of a list of %lld", (long long)index,
                     (long long)list->length);
  TfList next = tf_list_successor(list);
  next.index = index;
  next.item = item;
  next.length = max64(list->length, index + 1);
  next.has_shape = true;
  next.shape = item->shape;
  TRY_OR_NULL(record_write(call->evaluator, &next));
  return tf_list_keep(call, next);
}

const TfList *tf_list_with_rows(TfCall *call, const TfList *list, Node *rows) {
  Size count;
  if (!list || axis_size(rows, 0, &count) != KILN_OK) return NULL;
  const bool replaces_all = !list->is_stand_in && (list->length == count || list->length == 0);
  if (!replaces_all && (!tf_list_is_countable(list) || size_is_free(count)))
    return tf_list_scatter(call, list, op_iota(call->graph, count), rows, list->grows);
  TfList next = tf_list_successor(list);
  next.rows = rows;
  next.length = list->length ? max64(list->length, count) : count;
  next.has_shape = true;
  next.shape = tf_shape_of_row(rows);
  return tf_list_keep(call, next);
}

Node *tf_list_item_at(Graph *graph, const TfList *list, int64_t index, const TfList *like) {
  TRY_OR_NULL(tf_list_check_countable(list));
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

// ---- Choosing between lists

typedef kiln_status ItemVisitor(TfCall *call, void *context, int64_t index);

// Visits the items that either list has written since their common ancestor.
static kiln_status visit_differences(TfCall *call, const TfList *a, const TfList *b, ItemVisitor *visit,
                                     void *context) {
  for (const int64_t length = a->length; a != b;) {
    const TfList **deeper = !b || (a && a->depth >= b->depth) ? &a : &b, *link = *deeper;
    const int64_t first = link->item ? link->index : 0;
    const int64_t end = link->item ? first + 1 : link->rows ? link->rows->shape.dims[0] : 0;
    for (int64_t index = first; index < min64(end, length); index++) TRY(visit(call, context, index));
    *deeper = link->previous;
  }
  return KILN_OK;
}

typedef struct Update {
  Node *condition;
  const TfList *newer, *onto;
} Update;

static kiln_status update_item(TfCall *call, void *context, int64_t index) {
  Update *update = context;
  Node *item =
      op_select(call->graph, update->condition, tf_list_item_at(call->graph, update->newer, index, update->onto),
                tf_list_item_at(call->graph, update->onto, index, update->newer));
  return (update->onto = tf_list_with_item(call, update->onto, index, item)) ? KILN_OK : error_status();
}

kiln_status tf_list_update_if(TfCall *call, Node *condition, const TfList *newer, const TfList *older,
                              const TfList **onto) {
  if (newer == older) return KILN_OK;
  TRY(tf_list_check_countable(newer));
  TRY(tf_list_check_countable(older));
  if (newer->length != older->length) return fail(KILN_ERROR_UNSUPPORTED, "the length of a list depends on the data");
  Update update = {condition, newer, *onto};
  TRY(visit_differences(call, newer, older, update_item, &update));
  *onto = update.onto;
  return KILN_OK;
}

typedef struct Join {
  TfBranching *branching;
  const TfValue *values;
  const TfList *like, *joined;
  Node **sides;
} Join;

static kiln_status join_item(TfCall *call, void *context, int64_t index) {
  Join *join = context;
  for (int i = 0; i < join->branching->count; i++)
    join->sides[i] = tf_list_item_at(call->graph, join->values[i].list, index, join->like);
  join->joined =
      tf_list_with_item(call, join->joined, index, tf_join_tensors(call->graph, join->branching, join->sides));
  return join->joined ? KILN_OK : error_status();
}

const TfList *tf_list_join(TfCall *call, TfBranching *branching, const TfValue *values) {
  const TfList *first = values[0].list;
  Join join = {branching, values, first, first, ARENA_NEW(&call->evaluator->arena, Node *, branching->count)};
  bool differs = false, goes_by_item = true;
  if (!join.sides) return NULL;
  for (int i = 0; i < branching->count; i++) {
    const TfList *list = values[i].list;
    differs |= list != first;
    goes_by_item &=
        tf_list_is_countable(list) && list->length == first->length && !(list != first && tf_list_is_all_rows(list));
    if (list->has_shape) join.like = list;
  }
  if (!differs) return first;
  for (int i = 0; goes_by_item && i < branching->count; i++)
    TRY_OR_NULL(visit_differences(call, first, values[i].list, join_item, &join));
  if (goes_by_item) return join.joined;
  for (int i = 0; i < branching->count; i++)
    join.sides[i] = tf_list_rows(call, values[i].list, join.like->has_shape ? &join.like->shape : NULL);
  return tf_list_of_rows(call, first, tf_join_tensors(call->graph, branching, join.sides));
}
