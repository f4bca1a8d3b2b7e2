// Making constants, and reading them back.
#include <math.h>

#include "base/types.h"
#include "ops/ops.h"

kiln_type storage_type(kiln_type declared) {
  if (declared == KILN_FLOAT16 || declared == KILN_FLOAT32 || declared == KILN_FLOAT64) return KILN_FLOAT32;
  return declared == KILN_UINT8 || declared == KILN_BOOL ? declared : KILN_INT32;
}

Node *op_constant(Graph *graph, kiln_type type, Shape shape, const void *data) {
  void *elements;
  Node *node = graph_add_constant(graph, storage_type(type), &shape, &elements);
  if (node) elements_convert(type, data, node->type, elements, (size_t)node_elements(node));
  return node;
}

Node *op_scalar(Graph *graph, kiln_type type, double value) {
  void *element;
  Node *node = graph_add_constant(graph, storage_type(type), &SCALAR_SHAPE, &element);
  if (node) node_store(node, &value, 0, 1, element);
  return node;
}

Node *op_real(Graph *graph, double value) { return op_scalar(graph, KILN_FLOAT32, value); }

Node *op_integers(Graph *graph, const int64_t *values, int64_t count) {
  return op_constant(graph, KILN_INT64, SHAPE(count), values);
}

Node *op_full(Graph *graph, kiln_type type, Shape shape, double value) {
  return op_broadcast(graph, op_scalar(graph, type, value), shape);
}

Node *op_sizes(Graph *graph, const Dim *sizes, int count) {
  void *data;
  int32_t *slopes = ARENA_NEW(&graph->arena, int32_t, count);
  Node *node = slopes ? graph_add_constant(graph, KILN_INT32, &SHAPE(count), &data) : NULL;
  for (int i = 0; node && i < count; i++) {
    elements_convert(KILN_INT64, &sizes[i].size, KILN_INT32, (int32_t *)data + i, 1);
    if (!sizes[i].batched || sizes[i].size == 0) continue;
    slopes[i] = ((int32_t *)data)[i];
    node->slope = slopes;
  }
  return node;
}

Node *op_shape_of(Graph *graph, Node *x) {
  if (!x) return NULL;
  Dim sizes[MAX_RANK] = {{0}};
  for (int axis = 0; axis < x->shape.rank; axis++) sizes[axis] = shape_dim(&x->shape, axis);
  return op_sizes(graph, sizes, x->shape.rank);
}

static kiln_status check_known(const Node *node, int64_t capacity) {
  if (!node) return error_status();
  if (node->op != OP_CONSTANT) {
    error_record(KILN_ERROR_UNSUPPORTED,
                 "a size or setting depends on the data, but must be known when the engine is built");
    kiln_internal_error()->needs_fixed_batch = node->shape.batched;  // a fixed batch may let it fold
    return KILN_ERROR_UNSUPPORTED;
  }
  if (node_elements(node) <= capacity) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "a size or setting has the shape %s, where at most %d numbers are expected",
              shape_text(&node->shape).text, (int)capacity);
}

static kiln_status size_at(const Node *node, int index, Dim *size) {
  const double value = constant_at(node, index);
  double slope = 0;
  if (node->slope) node_load(node, node->slope, (size_t)index, 1, &slope);
  if (slope != 0 && (slope != value || value != trunc(value)))
    return fail_needs_fixed_batch("a size that is not a multiple of the batch");
  elements_from_doubles(KILN_INT64, &value, 1, &size->size);
  size->batched = slope != 0;
  return KILN_OK;
}

kiln_status known_sizes(const Node *node, Dim *sizes, int capacity, int *count) {
  TRY(check_known(node, capacity));
  *count = (int)node_elements(node);
  for (int i = 0; i < *count; i++) TRY(size_at(node, i, &sizes[i]));
  return KILN_OK;
}

kiln_status known_integers(const Node *node, int64_t *values, int capacity, int *count) {
  TRY(check_known(node, capacity));
  if (node->slope) return fail_needs_fixed_batch("a setting that depends on the batch size");
  *count = (int)node_elements(node);
  elements_convert(node->type, node->data, KILN_INT64, values, (size_t)*count);
  return KILN_OK;
}

kiln_status known_scalar(const Node *node, double *value) {
  TRY(check_known(node, 1));
  if (node->slope) return fail_needs_fixed_batch("a setting that depends on the batch size");
  if (node_elements(node) == 0)
    return fail(KILN_ERROR_SHAPE, "a size or setting is empty, where one number is expected");
  *value = constant_at(node, 0);
  return KILN_OK;
}

kiln_status known_shape(const Node *node, Shape *shape) {
  Dim sizes[MAX_RANK];
  int count;
  TRY(known_sizes(node, sizes, MAX_RANK, &count));
  *shape = SCALAR_SHAPE;
  for (int i = 0; i < count; i++) shape_append(shape, sizes[i]);
  return KILN_OK;
}

bool is_uniform(const Node *node, double *value) {
  if (!node || !node_is_constant(node) || node_elements(node) == 0) return false;
  *value = constant_at(node, 0);
  for (int64_t i = 1, count = node_elements(node); i < count; i++)
    if (constant_at(node, i) != *value) return false;
  return true;
}
