// A model's arithmetic on its own shapes, carried out on size expressions.
//
// The reference does the work wherever it can. It computes each element that depends on no free size, and it moves
// elements about by running the op on their numbers. Anything else stays a node, and is computed when the network runs.
#include <math.h>

#include "graph/counts.h"
#include "graph/op_table.h"
#include "ops/budget.h"
#include "ops/shared.h"

// A detector compares each class's count with a range of hundreds, and that is data and no shape.
enum { MOST_ELEMENTS = 4096, MOST_ELEMENTS_WITH_COUNTS = 2 * MAX_RANK };

Node *size_tensor(Graph *graph, kiln_type type, const Shape *shape, const Size *elements) {
  const int64_t count = shape_elements(shape);
  double number;
  for (int64_t i = 0; i < count; i++)
    if (!size_is_number(graph->sizes, elements[i], &number))
      return graph_add(graph, &(Node){OP_SIZES, type, *shape, .sizes = elements});
  void *data;
  Node *constant = graph_add_constant(graph, type, shape, &data);
  for (int64_t i = 0; constant && i < count; i++)
    if (size_is_number(graph->sizes, elements[i], &number)) node_store(constant, &number, (size_t)i, 1, data);
  return constant;
}

static Size element_of(Graph *graph, const Node *node, int64_t index) {
  return node->op == OP_SIZES ? node->sizes[index] : size_number(graph->sizes, constant_at(node, index));
}

// ---- Functions

static Size negated(SizeTable *sizes, kiln_type type, Size x) {
  return size_apply(sizes, SIZE_MULTIPLY, type, x, -1, 0);
}
static Size opposite(SizeTable *sizes, Size truth) { return size_subtract(sizes, 1, truth); }
static Size is_not_zero(SizeTable *sizes, Size x) {
  return opposite(sizes, size_apply(sizes, SIZE_EQUAL, KILN_BOOL, x, 0, 0));
}

static Size floor_quotient(SizeTable *sizes, kiln_type type, Size x, Size y) {
  if (size_is_whole(sizes, x) && size_is_whole(sizes, y)) return size_floor_divide(sizes, x, y);
  return size_apply(sizes, SIZE_FLOOR, type, size_apply(sizes, SIZE_DIVIDE, type, x, y, 0), 0, 0);
}

static Size truncated_quotient(SizeTable *sizes, Size x, Size y) {
  if (size_is_at_least(sizes, x, 0) && size_is_at_least(sizes, y, 0)) return size_floor_divide(sizes, x, y);
  return size_apply(sizes, SIZE_TRUNCATE, KILN_FLOAT64, size_apply(sizes, SIZE_DIVIDE, KILN_FLOAT64, x, y, 0), 0, 0);
}

// `type` is that of the operands. It gives SIZE_UNKNOWN for a function that sizes cannot take.
static Size apply(SizeTable *sizes, MapFunction function, kiln_type type, Size x, Size y, Size z) {
#define APPLY(op, a, b) size_apply(sizes, op, type, a, b, 0)
  switch (function) {
    case MAP_COPY: return x;
    case MAP_NEGATE: return negated(sizes, type, x);
    case MAP_ABS: return APPLY(SIZE_MAXIMUM, x, negated(sizes, type, x));
    case MAP_FLOOR: return APPLY(SIZE_FLOOR, x, 0);
    case MAP_CEIL: return negated(sizes, type, APPLY(SIZE_FLOOR, negated(sizes, type, x), 0));
    case MAP_ROUND: return APPLY(SIZE_ROUND, x, 0);
    case MAP_TRUNCATE: return APPLY(SIZE_TRUNCATE, x, 0);
    case MAP_ADD: return APPLY(SIZE_ADD, x, y);
    case MAP_SUBTRACT: return APPLY(SIZE_ADD, x, negated(sizes, type, y));
    case MAP_MULTIPLY: return APPLY(SIZE_MULTIPLY, x, y);
    case MAP_DIVIDE: return type_is_real(type) ? APPLY(SIZE_DIVIDE, x, y) : truncated_quotient(sizes, x, y);
    case MAP_FLOOR_DIVIDE: return floor_quotient(sizes, type, x, y);
    case MAP_MODULO: return size_modulo(sizes, x, y);
    case MAP_REMAINDER: return size_subtract(sizes, x, size_multiply(sizes, truncated_quotient(sizes, x, y), y));
    case MAP_MINIMUM: return APPLY(SIZE_MINIMUM, x, y);
    case MAP_MAXIMUM: return APPLY(SIZE_MAXIMUM, x, y);
    case MAP_EQUAL: return APPLY(SIZE_EQUAL, x, y);
    case MAP_NOT_EQUAL: return opposite(sizes, APPLY(SIZE_EQUAL, x, y));
    case MAP_LESS: return APPLY(SIZE_LESS, x, y);
    case MAP_LESS_EQUAL: return opposite(sizes, APPLY(SIZE_LESS, y, x));
    case MAP_SELECT: return size_apply(sizes, SIZE_SELECT, type, x, y, z);
    default: return SIZE_UNKNOWN;
  }
#undef APPLY
}

// A whole size stays whole as a real, which is exact for any size of up to 2^24.
static Size cast(SizeTable *sizes, kiln_type type, Size x) {
  if (type == KILN_BOOL) return is_not_zero(sizes, x);
  return size_apply(sizes, type_is_real(type) ? SIZE_ADD : SIZE_TRUNCATE, type, x, 0, 0);
}

static MapFunction function_of(Reduction reduction) {
  static const MapFunction functions[] = {
      [REDUCE_SUM] = MAP_ADD, [REDUCE_PRODUCT] = MAP_MULTIPLY, [REDUCE_MIN] = MAP_MINIMUM, [REDUCE_MAX] = MAP_MAXIMUM};
  return reduction == REDUCE_MEAN || (size_t)reduction >= COUNT_OF(functions) ? MAP_FUNCTION_COUNT
                                                                              : functions[reduction];
}

static bool is_move(const Node *node) {
  if (node->op == OP_GATHER || node->op == OP_SCATTER)
    return node_is_constant(node->inputs[1]) && (node->op == OP_GATHER || node->as.scatter.combine == MAP_COPY);
  return op_info(node->op)->only_moves;
}

bool takes_size_arithmetic(const SizeTable *sizes, const Node *node) {
  for (int i = 0; i < node->input_count; i++) {
    if (node_elements(node->inputs[i]) > MOST_ELEMENTS) return false;
    if (node_elements(node) > MOST_ELEMENTS_WITH_COUNTS && node_depends_on_counts(sizes, node->inputs[i])) return false;
  }
  // A narrow integer would wrap round, which an expression does not.
  if (node_elements(node) > MOST_ELEMENTS || (node->type != KILN_BOOL && type_traits(node->type)->bits < 32))
    return false;
  if (node->op == OP_REDUCE) return function_of(node->as.reduce.reduction) != MAP_FUNCTION_COUNT;
  if (node->op != OP_MAP) return node->op == OP_CAST || is_move(node);
  const MapFunction function = node->as.map.function;
  if (function == MAP_MODULO || function == MAP_REMAINDER) return !node_is_real(node);
  SizeTable none = {0};
  const bool known = apply(&none, function, KILN_INT32, 1, 1, 1) != SIZE_UNKNOWN;
  sizes_free(&none);
  return known;
}

// ---- Tensors

// Runs the node on constants that stand for its operands, and gives the result as doubles. With `numbered`, element j
// of the operands that it moves is j + 1, counted through all of them; else each free size is 1.
static double *run_on_stand_ins(Graph *graph, const Node *node, bool numbered, Arena *arena) {
  Node copy = *node, *operands = ARENA_NEW(arena, Node, node->input_count);
  if (!operands || !(copy.inputs = ARENA_NEW(arena, Node *, node->input_count))) return NULL;
  double counted = 0;
  for (int i = 0; i < node->input_count; i++) {
    Node *operand = copy.inputs[i] = &operands[i];
    *operand = *node->inputs[i];
    const bool is_index = i == 1 && (node->op == OP_GATHER || node->op == OP_SCATTER);
    if (numbered ? is_index : operand->op == OP_CONSTANT) continue;
    if (numbered) operand->type = KILN_INT32;
    void *data = arena_array(arena, 1, node_bytes(operand));
    for (int64_t j = 0; data && j < node_elements(operand); j++) {
      double value = 1;
      if (numbered) value = ++counted;
      if (!numbered) size_is_number(graph->sizes, operand->sizes[j], &value);
      node_store(operand, &value, (size_t)j, 1, data);
    }
    if (!(operand->data = data)) return NULL;
  }
  if (numbered) copy.type = KILN_INT32;
  if (numbered && node->op == OP_PAD) copy.as.pad.value = 0;
  void *result = arena_array(arena, 1, node_bytes(&copy));
  double *values = result ? ARENA_NEW(arena, double, node_elements(node)) : NULL;
  if (!values || evaluate_elements(&copy, result) != KILN_OK) return NULL;
  node_load(&copy, result, 0, (size_t)node_elements(node), values);
  return values;
}

static Size moved_element(Graph *graph, const Node *node, int64_t number) {
  if (number == 0) return size_number(graph->sizes, node->op == OP_PAD ? node->as.pad.value : 0);
  int input = 0;
  for (; number > node_elements(node->inputs[input]); input += node->op == OP_SCATTER ? 2 : 1)
    number -= node_elements(node->inputs[input]);
  return element_of(graph, node->inputs[input], number - 1);
}

int64_t broadcast_offset(const Shape *operand, const Shape *result, int64_t index) {
  int64_t strides[MAX_RANK], offset = 0;
  shape_strides(operand, strides);
  for (int axis = result->rank - 1; axis >= 0; index /= result->dims[axis--])
    offset += index % result->dims[axis] * strides[axis];
  return offset;
}

static Size broadcast_element(Graph *graph, const Node *operand, const Shape *shape, int64_t index) {
  return element_of(graph, operand, broadcast_offset(&operand->shape, shape, index));
}

// `plain` is the result if no operand of this element is free.
static Size computed_element(Graph *graph, const Node *node, int64_t index, double plain) {
  SizeTable *sizes = graph->sizes;
  const Node *last = node->inputs[node->input_count - 1];
  Size x[3] = {0}, result;
  bool varies = false;
  if (node->op == OP_REDUCE) {
    const int first = node->as.reduce.first_axis, end = first + node->as.reduce.axis_count;
    const int64_t length = shape_product(&last->shape, first, end).size,
                  inner = shape_product(&last->shape, end, last->shape.rank).size;
    result = 0;
    for (int64_t i = 0; i < length; i++) {
      const Size element = element_of(graph, last, (index / inner * length + i) * inner + index % inner);
      varies |= size_varies(sizes, element);
      result = i ? apply(sizes, function_of(node->as.reduce.reduction), last->type, result, element, 0) : element;
    }
  } else {
    for (int i = 0; i < node->input_count; i++)
      varies |= size_varies(sizes, x[i] = broadcast_element(graph, node->inputs[i], &node->shape, index));
    result = node->op == OP_CAST ? cast(sizes, node->type, x[0])
                                 : apply(sizes, node->as.map.function, last->type, x[0], x[1], x[2]);
  }
  return varies ? result : size_number(sizes, plain);
}

Node *evaluate_sizes(Graph *graph, const Node *node) {
  enum { STEPS_PER_ELEMENT = 100 };
  const int64_t count = node_elements(node);
  if (budget_spend(graph, STEPS_PER_ELEMENT * (double)(count + node_elements(node->inputs[0]))) != KILN_OK) return NULL;
  Arena arena = {0};
  const bool moves = is_move(node);
  const double *values = run_on_stand_ins(graph, node, moves, &arena);
  Size *elements = values ? ARENA_NEW(&graph->arena, Size, count) : NULL;
  bool known = true;
  for (int64_t i = 0; elements && i < count; i++) {
    elements[i] = moves ? moved_element(graph, node, (int64_t)values[i]) : computed_element(graph, node, i, values[i]);
    known &= elements[i] != SIZE_UNKNOWN;
  }
  arena_free(&arena);
  if (!elements) return NULL;
  return known ? size_tensor(graph, node->type, &node->shape, elements) : graph_add(graph, node);
}
