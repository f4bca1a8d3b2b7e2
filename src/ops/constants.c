// Making constants, and reading them back.
#include <math.h>

#include "base/types.h"
#include "ops/ops.h"

kiln_type storage_type(kiln_type declared) { return declared == KILN_FLOAT16 ? KILN_FLOAT32 : declared; }

static Node *converted_constant(Graph *graph, kiln_type type, Shape shape, kiln_type from, const void *data) {
  void *elements;
  Node *node = graph_add_constant(graph, type, &shape, &elements);
  if (node) elements_convert(from, data, type, elements, (size_t)node_elements(node));
  return node;
}

Node *op_constant(Graph *graph, kiln_type type, Shape shape, const void *data) {
  return converted_constant(graph, storage_type(type), shape, type, data);
}

static Node *literal(Graph *graph, kiln_type type, Shape shape, kiln_type from, const void *data) {
  Node *node = converted_constant(graph, type, shape, from, data);
  double *values = node ? ARENA_NEW(&graph->arena, double, node_elements(node)) : NULL;
  if (!values) return NULL;
  elements_to_doubles(from, data, (size_t)node_elements(node), values);
  node->literal = values;
  return node;
}

Node *op_real_literal(Graph *graph, Shape shape, const double *values) {
  return literal(graph, KILN_FLOAT32, shape, KILN_FLOAT64, values);
}

Node *op_integer_literal(Graph *graph, Shape shape, const int64_t *values) {
  const size_t count = (size_t)shape_elements(&shape);
  const bool fits = elements_first_outside(KILN_INT64, values, KILN_INT32, count) == count;
  return literal(graph, fits ? KILN_INT32 : KILN_INT64, shape, KILN_INT64, values);
}

Node *op_with_literal(Graph *graph, Node *constant, const double *literal) {
  if (!constant || constant->literal == literal) return constant;
  Node copy = *constant;
  copy.literal = literal;
  return graph_add(graph, &copy);
}

Node *op_scalar(Graph *graph, kiln_type type, double value) {
  void *element;
  Node *node = graph_add_constant(graph, storage_type(type), &SCALAR_SHAPE, &element);
  if (node) node_store(node, &value, 0, 1, element);
  return node;
}

Node *op_real(Graph *graph, double value) { return op_real_literal(graph, SCALAR_SHAPE, &value); }

Node *op_integers(Graph *graph, const int64_t *values, int64_t count) {
  return converted_constant(graph, KILN_INT32, SHAPE(count), KILN_INT64, values);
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

static int32_t nearest_int32(double value) {
  int32_t integer;
  elements_from_doubles(KILN_INT32, &value, 1, &integer);
  return integer;
}

static kiln_status size_at(const Node *node, int index, Dim *size) {
  const double value = constant_at(node, index);
  double slope = 0;
  if (node->slope) node_load(node, node->slope, (size_t)index, 1, &slope);
  if (slope != 0 && (slope != value || value != trunc(value)))
    return fail_needs_fixed_batch("a size that is not a multiple of the batch");
  size->size = nearest_int32(value);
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
  for (int i = 0; i < *count; i++) values[i] = nearest_int32(constant_at(node, i));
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
  if (node_is_integer(node) && fabs(*value) >= 0x1p53) return false;
  for (int64_t i = 1, count = node_elements(node); i < count; i++)
    if (constant_at(node, i) != *value) return false;
  return true;
}
