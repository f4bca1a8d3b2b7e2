// TensorList and TensorArray, as values of the import. A list never changes: a write makes a new one that points to the
// old. While its length and the positions are known, it is kept item by item. Otherwise it is the rows of one tensor.
//
// Functions that return a list or a node give NULL on failure, and accept a NULL operand.
#ifndef KILN_IMPORT_TENSORFLOW_LISTS_H
#define KILN_IMPORT_TENSORFLOW_LISTS_H

#include "import/tensorflow/evaluator.h"

// What a loop's turn does with a list, besides writing one item.
typedef struct TfListUse {
  bool needs_rows;  // so the loop has to carry them as a variable
  bool has_shape;   // of the items that it writes
  Shape shape;
} TfListUse;

typedef struct TfList {
  const struct TfList *previous;
  int depth;
  int64_t index;  // what changed: either this item,
  Node *item;
  Node *rows;  // or the first items, which are this tensor's rows
  const struct Writes *writes;
  const struct TfList *before_rows;  // the nearest before it that has `rows`

  bool is_stand_in;  // in a symbolic turn, where a write has a `position` in place of an index, or none if it appends
  Node *position;
  bool write_grows;
  TfListUse *use;  // NULL, or where to note what else the turn does with it
  // Set when the items are the values of `item` in this loop's iterations. Their lengths may differ, so they are joined
  // only when it is known how.
  Node *loop;

  Size length;  // a list of a free length is either empty, or all its items are `rows`
  bool grows;
  kiln_type type;
  bool has_shape;  // of the items, so that one that was never written can be zeros
  Shape shape;
} TfList;

// ---- Item by item (lists.c)

const TfList *tf_list_keep(TfCall *call, TfList list);
TfList tf_list_successor(const TfList *list);
static inline bool tf_list_is_countable(const TfList *list) {
  return !list->is_stand_in && !size_is_free(list->length);
}
static inline bool tf_list_is_all_rows(const TfList *list) {
  return list->rows && list->rows->shape.dims[0] == list->length;
}
kiln_status tf_list_check_countable(const TfList *list);

const TfList *tf_list_with_item(TfCall *call, const TfList *list, int64_t index, Node *item);
const TfList *tf_list_with_rows(TfCall *call, const TfList *list, Node *rows);
// `like` is a list that tells the shape of an item that was never written.
Node *tf_list_item_at(Graph *graph, const TfList *list, int64_t index, const TfList *like);
// `*onto` with those items in which `newer` differs from `older` put in, if the condition holds.
kiln_status tf_list_update_if(TfCall *call, Node *condition, const TfList *newer, const TfList *older,
                              const TfList **onto);
// The list after a branch, from a value for each of its bodies.
const TfList *tf_list_join(TfCall *call, struct TfBranching *branching, const TfValue *values);

// ---- As rows (list_rows.c)

Shape tf_shape_of_row(const Node *rows);
// All the items, stacked. `item_shape`, which may be NULL, serves if the list does not know its own.
Node *tf_list_rows(TfCall *call, const TfList *list, const Shape *item_shape);
// A list of the same kind that has nothing but these rows.
const TfList *tf_list_of_rows(TfCall *call, const TfList *like, Node *rows);
// Writes each row of `items` at its position. If the list `grows`, it does so to hold the last of them.
const TfList *tf_list_scatter(TfCall *call, const TfList *list, Node *positions, Node *items, bool grows);
const TfList *tf_list_append(TfCall *call, const TfList *list, Node *items);
const TfList *tf_list_resize_rows(TfCall *call, const TfList *list, Size length);

// Replaces a list by its stand-in in a symbolic turn, which can be written to, at any position, but not read.
kiln_status tf_list_stand_in(TfCall *call, const TfList **list, TfListUse *use);
const TfList *tf_list_write_to_stand_in(TfCall *call, const TfList *list, Node *position, Node *item, bool grows);
// Whether `written` is the stand-in after a single write. The position is NULL if that appended its item.
bool tf_list_sole_write(const TfList *stand_in, const TfList *written, Node **position, Node **item);
// The list `first` after a loop has made that write in every iteration. `in_order` says that it was at 0, 1, 2...
const TfList *tf_list_after_loop(TfCall *call, const TfList *first, const TfList *written, Node *loop, bool in_order);

#endif
