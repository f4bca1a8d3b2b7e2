// Making constants, and reading them back.
#include <math.h>

#include "base/types.h"
#include "ops/shared.h"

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
  Size *elements = ARENA_NEW(&graph->arena, Size, count);
  for (int i = 0; elements && i < count; i++)
    elements[i] =
        sizes[i].batched ? size_multiply(graph->sizes, sizes[i].size, size_batch(graph->sizes)) : sizes[i].size;
  return elements ? size_tensor(graph, KILN_INT32, &SHAPE(count), elements) : NULL;
}

Node *op_size(Graph *graph, Size size) {
  return op_reshape(graph, op_sizes(graph, &(Dim){size, false}, 1), SCALAR_SHAPE);
}

Node *op_shape_of(Graph *graph, Node *x) {
  if (!x) return NULL;
  Dim sizes[MAX_RANK] = {{0}};
  for (int axis = 0; axis < x->shape.rank; axis++) sizes[axis] = shape_dim(&x->shape, axis);
  return op_sizes(graph, sizes, x->shape.rank);
}

// Whether it is computed from sizes alone, in a few steps that size expressions lack, such as a square root.
static bool follows_from_sizes(const Node *node, int steps) {
  bool follows = node_is_known(node) || (steps > 0 && node->input_count > 0 && node->input_count <= 4);
  for (int i = 0; follows && i < node->input_count; i++) follows = follows_from_sizes(node->inputs[i], steps - 1);
  return follows;
}

static bool takes_sizes(const Node *node) {
  bool takes = node->op == OP_SIZES;
  for (int i = 0; !takes && i < node->input_count; i++) takes = takes_sizes(node->inputs[i]);
  return takes;
}

static kiln_status check_known(const Node *node, int64_t capacity) {
  if (!node) return error_status();
  if (!node_is_known(node) && follows_from_sizes(node, 8) && takes_sizes(node))
    return fail_needs_fixed_size("this arithmetic on sizes");
  if (!node_is_known(node))  // a fixed batch may let it fold
    return fail(status_unless_batched(node->shape.batched, KILN_ERROR_UNSUPPORTED),
                "a size or setting depends on the data, but must be known when the engine is built");
  if (node_elements(node) <= capacity) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "a size or setting has the shape %s, where at most %d numbers are expected",
              shape_text(&node->shape).text, (int)capacity);
}

static int32_t nearest_int32(double value) {
  int32_t integer;
  elements_from_doubles(KILN_INT32, &value, 1, &integer);
  return (int32_t)plain_size(integer);
}

static kiln_status size_at(Graph *graph, const Node *node, int index, Dim *dim) {
  SizeTable *sizes = graph->sizes;
  double number;
  Size size = node->op == OP_SIZES ? node->sizes[index] : size_number(sizes, constant_at(node, index));
  if (size_is_number(sizes, size, &number)) size = nearest_int32(number);
  *dim = (Dim){size_apply(sizes, SIZE_TRUNCATE, node->type, size, 0, 0), size_symbols(sizes, size) >> BATCH_SYMBOL & 1};
  if (dim->batched && (!size_divide_exactly(sizes, dim->size, size_batch(sizes), &dim->size) ||
                       size_symbols(sizes, dim->size) >> BATCH_SYMBOL & 1))
    return fail_needs_fixed_batch("a size that is not a multiple of the batch");
  return size_is_valid(sizes, dim->size) ? KILN_OK : fail_needs_fixed_size("this arithmetic on sizes");
}

kiln_status known_sizes(Graph *graph, const Node *node, Dim *sizes, int capacity, int *count) {
  TRY(check_known(node, capacity));
  *count = (int)node_elements(node);
  for (int i = 0; i < *count; i++) TRY(size_at(graph, node, i, &sizes[i]));
  return KILN_OK;
}

// With a fixed batch the second import finds out whether other free sizes are to blame too.
static kiln_status check_constant(const Node *node, int64_t capacity) {
  TRY(check_known(node, capacity));
  if (node_is_constant(node)) return KILN_OK;
  return fail(STATUS_NEEDS_FIXED_BATCH, "a setting that depends on the batch or on a free size needs a fixed size");
}

kiln_status known_integers(const Node *node, int64_t *values, int capacity, int *count) {
  TRY(check_constant(node, capacity));
  *count = (int)node_elements(node);
  for (int i = 0; i < *count; i++) values[i] = nearest_int32(constant_at(node, i));
  return KILN_OK;
}

kiln_status known_scalar(const Node *node, double *value) {
  TRY(check_constant(node, 1));
  if (node_elements(node) == 0)
    return fail(KILN_ERROR_SHAPE, "a size or setting is empty, where one number is expected");
  *value = constant_at(node, 0);
  return KILN_OK;
}

kiln_status known_shape(Graph *graph, const Node *node, Shape *shape) {
  Dim sizes[MAX_RANK];
  int count;
  TRY(known_sizes(graph, node, sizes, MAX_RANK, &count));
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
