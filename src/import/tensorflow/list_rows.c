// Lists whose length or positions only the run tells, and those that a loop writes.
#include <stdlib.h>

#include "graph/bodies.h"
#include "import/tensorflow/lists.h"
#include "import/tensorflow/regions.h"
#include "ops/control_flow.h"
#include "ops/counts.h"

Shape tf_shape_of_row(const Node *rows) {
  Shape shape = SCALAR_SHAPE;
  for (int axis = 1; axis < rows->shape.rank; axis++) shape_append(&shape, shape_dim(&rows->shape, axis));
  return shape;
}

static bool is_unwritten(const TfList *list) {
  return !list->rows && !list->writes && !list->before_rows && !list->loop;
}

static void note_shape(const TfList *stand_in, const Shape *item_shape) {
  if (!stand_in->use || !item_shape) return;
  stand_in->use->has_shape = true;
  stand_in->use->shape = *item_shape;
}

static Node *stack_items(Graph *graph, const TfList *list, const TfList *like) {
  Node **items = HEAP_NEW(Node *, list->length);
  for (int64_t i = 0; items && i < list->length && (!i || items[i - 1]); i++)
    items[i] = tf_list_item_at(graph, list, i, like);
  Node *rows = items ? op_stack(graph, items, (int)list->length, 0) : NULL;
  free(items);
  return rows;
}

Node *tf_list_rows(TfCall *call, const TfList *list, const Shape *item_shape) {
  if (!list) return NULL;
  if (list->is_stand_in) return note_shape(list, item_shape), (void)tf_list_check_countable(list), NULL;
  if (list->loop) return op_loop_stack(call->graph, list->loop, list->item);
  if (tf_list_is_all_rows(list)) return list->rows;
  TfList like = *list;
  if (item_shape && (!list->has_shape || is_unwritten(list))) like = (TfList){.has_shape = true, .shape = *item_shape};
  if (list->length && !is_unwritten(list))
    return tf_list_check_countable(list) == KILN_OK ? stack_items(call->graph, list, &like) : NULL;
  if (!like.has_shape && list->length)
    return fail_null(KILN_ERROR_UNSUPPORTED, "it reads items that were never written, and whose shape is unknown");
  Shape shape = SHAPE(list->length);
  for (int axis = 0; like.has_shape && axis < like.shape.rank; axis++)
    shape_append(&shape, shape_dim(&like.shape, axis));
  return op_full(call->graph, list->type, shape, 0);
}

const TfList *tf_list_of_rows(TfCall *call, const TfList *like, Node *rows) {
  return like ? tf_list_with_rows(call, tf_list_keep(call, (TfList){.grows = like->grows, .type = like->type}), rows)
              : NULL;
}

// The rows that `items` are to be added to, in the region of the call.
static Node *rows_for(TfCall *call, const TfList *list, const Node *items) {
  if (!items) return NULL;
  const Shape shape = tf_shape_of_row(items);
  const TfRegion *region = tf_region_under(call->scope, tf_deepest_guard(call));
  return op_capture(call->graph, tf_region_body(region), tf_list_rows(call, list, &shape));
}

static Node *with_more_rows(Graph *graph, Node *rows, Size more) {
  const int64_t none[MAX_RANK] = {0}, after[MAX_RANK] = {more};
  return more == SIZE_UNKNOWN ? NULL : op_pad(graph, rows, none, after, PAD_CONSTANT, 0);
}

const TfList *tf_list_scatter(TfCall *call, const TfList *list, Node *positions, Node *items, bool grows) {
  Graph *graph = call->graph;
  Node *rows = positions ? rows_for(call, list, items) : NULL;
  if (rows && grows) {
    Node *end = op_add(graph, op_reduce_axis(graph, REDUCE_MAX, op_as_indices(graph, positions), 0, false),
                       op_scalar(graph, KILN_INT32, 1));
    Node *length = op_size(graph, rows->shape.dims[0]);
    rows = with_more_rows(
        graph, rows, op_count(graph, op_subtract(graph, op_binary(graph, MAP_MAXIMUM, end, length), length), NO_BOUND));
  }
  if (!rows) return NULL;
  positions = op_expand_dims(graph, tf_checked_indices(call, positions, 0, rows->shape.dims[0]), 1);
  return tf_list_of_rows(call, list, op_scatter_nd(graph, rows, positions, items, MAP_COPY));
}

const TfList *tf_list_append(TfCall *call, const TfList *list, Node *items) {
  return tf_list_of_rows(call, list, op_concat(call->graph, (Node *[]){rows_for(call, list, items), items}, 2, 0));
}

const TfList *tf_list_resize_rows(TfCall *call, const TfList *list, Size length) {
  if (list && !list->is_stand_in && is_unwritten(list)) {
    TfList resized = *list;
    resized.length = length;
    return tf_list_keep(call, resized);
  }
  Graph *graph = call->graph;
  Node *rows = tf_list_rows(call, list, NULL);
  if (!rows) return NULL;
  const Size kept = size_minimum(graph->sizes, length, rows->shape.dims[0]);
  return tf_list_of_rows(
      call, list, with_more_rows(graph, op_slice(graph, rows, 0, 0, kept), size_subtract(graph->sizes, length, kept)));
}

// ---- In loops

kiln_status tf_list_stand_in(TfCall *call, const TfList **list, TfListUse *use) {
  TfList stand_in = tf_list_successor(*list);
  stand_in.is_stand_in = true;
  stand_in.use = use;
  stand_in.loop = NULL;
  *list = tf_list_keep(call, stand_in);
  return *list ? KILN_OK : error_status();
}

const TfList *tf_list_write_to_stand_in(TfCall *call, const TfList *list, Node *position, Node *item, bool grows) {
  if (!item) return NULL;
  TfList next = tf_list_successor(list);
  next.position = position;
  next.item = item;
  next.write_grows = grows;
  note_shape(list, &item->shape);
  return tf_list_keep(call, next);
}

bool tf_list_sole_write(const TfList *stand_in, const TfList *written, Node **position, Node **item) {
  *position = written->position;
  *item = written->item;
  return written->previous == stand_in && written->item;
}

// Whether the loop is known to write every item, and no other.
static bool is_filled(const TfList *first, const TfList *written, const Node *loop, bool in_order) {
  if (first->is_stand_in) return false;
  if (first->length == 0) return !written->position || (in_order && written->write_grows);
  return in_order && loop_runs_to_limit(loop) && loop->as.loop.limit == first->length;
}

const TfList *tf_list_after_loop(TfCall *call, const TfList *first, const TfList *written, Node *loop, bool in_order) {
  Graph *graph = call->graph;
  Node *item = written->item;
  const bool fills = is_filled(first, written, loop, in_order);
  bool is_ragged = false;
  if (fills && item->shape.rank)
    TRY_OR_NULL(size_varies_in(graph, item->shape.dims[0], flow_body(loop, 0), &is_ragged));
  if (is_ragged)
    return tf_list_keep(
        call, (TfList){.item = item, .loop = loop, .length = SIZE_UNKNOWN, .grows = first->grows, .type = first->type});
  Node *items = op_loop_stack(graph, loop, item);
  if (fills) return tf_list_of_rows(call, first, items);
  if (!written->position) return tf_list_append(call, first, items);
  return tf_list_scatter(call, first, op_loop_stack(graph, loop, written->position), items, written->write_grows);
}
