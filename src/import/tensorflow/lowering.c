// Small steps that many lowerings share.
#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "import/tensorflow/op_table.h"
#include "ops/arithmetic.h"
#include "ops/checked.h"
#include "ops/counts.h"

static kiln_status check_count(const Node *node, int count) {
  if (node_elements(node) == count) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "an operand is %s, where %d values are needed", shape_text(&node->shape).text, count);
}

kiln_status tf_known_vector(const Node *node, int count, int64_t *values) {
  TRY(check_count(node, count));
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

kiln_status tf_known_sizes(Graph *graph, const Node *node, int count, Size *sizes) {
  Dim dims[2 * MAX_RANK];
  TRY(check_count(node, count));
  TRY(computed_sizes(graph, (Node *)node, dims, (int)COUNT_OF(dims), &(int){0}));
  for (int i = 0; i < count; i++) {
    if (dims[i].batched) return fail_needs_fixed_batch("a setting that depends on the batch size");
    sizes[i] = dims[i].size;
  }
  return KILN_OK;
}

kiln_status tf_known_pairs(Graph *graph, const Node *node, int rows, int64_t *before, int64_t *after) {
  Size pairs[2 * MAX_RANK];
  TRY(tf_known_sizes(graph, node, 2 * rows, pairs));
  for (int i = 0; i < rows; i++) {
    before[i] = pairs[2 * i];
    after[i] = pairs[2 * i + 1];
    if (!size_require_at_least(graph->sizes, before[i], 0) || !size_require_at_least(graph->sizes, after[i], 0))
      return fail(KILN_ERROR_SHAPE, "an amount to pad or crop is negative");
  }
  return KILN_OK;
}

Node *tf_checked(const TfCall *call, Node *x, Node *holds, Checked kind) {
  Node *only_if;
  TRY_OR_NULL(tf_only_if(call, &only_if));
  return op_checked(call->graph, x, holds, kind, only_if);
}

Node *tf_checked_pairs(const TfCall *call, Node *x, Node *amounts) {
  return tf_checked(call, x, op_not(call->graph, op_compare(call->graph, amounts, MAP_LESS, 0)), CHECKED_PADDING);
}

kiln_status tf_length_within(const TfCall *call, Node *length, Size most, Size *size) {
  if (!length) return error_status();
  if (node_is_known(length)) return tf_known_sizes(call->graph, length, 1, size);
  *size = op_count(call->graph, tf_checked_indices(call, length, 0, size_add(call->graph->sizes, most, 1)), most);
  return *size == SIZE_UNKNOWN ? error_status() : KILN_OK;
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
