// Small steps that many lowerings share.
#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "import/tensorflow/op_table.h"
#include "ops/checked.h"

kiln_status tf_known_vector(const Node *node, int count, int64_t *values) {
  if (node_elements(node) != count)
    return fail(KILN_ERROR_SHAPE, "an operand is %s, where %d values are needed", shape_text(&node->shape).text, count);
  return known_integers(node, values, count, &(int){0});
}

kiln_status tf_known_integer(const Node *node, int64_t *value) { return tf_known_vector(node, 1, value); }

int64_t *tf_known_list(const Node *node, int *count) {
  if (!node) return NULL;
  const int capacity = (int)min64(node_elements(node), LIMIT_NODES);
  int64_t *values = HEAP_NEW(int64_t, capacity);
  if (!values || known_integers(node, values, capacity, count) == KILN_OK) return values;
  free(values);
  return NULL;
}

kiln_status tf_known_axis(const Node *node, int rank, int *axis) {
  int64_t value;
  TRY(tf_known_integer(node, &value));
  return resolve_axis(value, rank, axis);
}

kiln_status tf_known_pairs(const Node *node, int rows, int64_t *before, int64_t *after) {
  int64_t pairs[2 * MAX_RANK];
  TRY(tf_known_vector(node, 2 * rows, pairs));
  for (int i = 0; i < rows; i++) {
    before[i] = pairs[2 * i];
    after[i] = pairs[2 * i + 1];
    if (before[i] < 0 || after[i] < 0) return fail(KILN_ERROR_SHAPE, "an amount to pad or crop is negative");
  }
  return KILN_OK;
}

kiln_status tf_check_rank(const Node *x, int least, int most) {
  if (!x) return error_status();
  if (x->shape.rank >= least && x->shape.rank <= most) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "an operand is %s, where %s%d axes are needed", shape_text(&x->shape).text,
              least == most           ? ""
              : x->shape.rank < least ? "at least "
                                      : "at most ",
              x->shape.rank < least ? least : most);
}

kiln_status tf_fixed_size(const Node *x, int64_t axis, int64_t *size) {
  if (!x) return error_status();
  int resolved;
  TRY(resolve_axis(axis, x->shape.rank, &resolved));
  if (shape_is_batched(&x->shape, resolved)) return fail_needs_fixed_batch("working along the batch");
  *size = x->shape.dims[resolved];
  return KILN_OK;
}

kiln_status tf_is_channels_first(const TfNode *node, bool *channels_first) {
  int choice;
  TRY(tf_choice(node, "data_format", "NHWC NCHW NDHWC NCDHW CHANNELS_LAST CHANNELS_FIRST", &choice));
  *channels_first = choice % 2;
  return KILN_OK;
}

Node *tf_to_channels_last(Graph *graph, Node *x, bool channels_first) {
  return channels_first ? op_move_axis(graph, x, 1, -1) : x;
}

Node *tf_from_channels_last(Graph *graph, Node *x, bool channels_first) {
  return channels_first ? op_move_axis(graph, x, -1, 1) : x;
}

Node *tf_look_up(const TfCall *call, Node *x, Node *indices, int64_t axis, int64_t batch_axes) {
  Node *only_if;
  TRY_OR_NULL(tf_only_if(call, &only_if));
  return op_look_up(call->graph, x, indices, axis, batch_axes, only_if);
}

Node *tf_checked_indices(const TfCall *call, Node *indices, int32_t least, int64_t end) {
  Node *only_if;
  TRY_OR_NULL(tf_only_if(call, &only_if));
  return op_checked_indices(call->graph, indices, least, op_size(call->graph, end), only_if);
}

Node *tf_checked_coordinates(const TfCall *call, const Node *x, Node *coordinates) {
  Node *only_if;
  enum { IGNORE = 2 };
  int policy;
  TRY_OR_NULL(tf_choice(call->node, "bad_indices_policy", "DEFAULT ERROR IGNORE", &policy));
  TRY_OR_NULL(tf_only_if(call, &only_if));
  return policy == IGNORE ? coordinates : op_checked_coordinates(call->graph, x, coordinates, only_if);
}
