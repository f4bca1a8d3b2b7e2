// OP_MAP, from the formulas in the function table, and OP_CAST.
#include <tgmath.h>

#include "backends/reference/loops.h"

typedef uint64_t u64;

// One run of results. An operand's step is 1, or 0 where it is broadcast.
typedef struct Row {
  const void *operands[3];
  int64_t steps[3], count;
  double a, b;
  void *result;
  bool selects;  // the first operand is a bool, whatever the others are
} Row;

// lgamma itself writes a global variable, for which threads would race.
#undef lgamma
#define lgamma(x) lgamma_r((x), &(int){0})

#define REAL_ONLY 0
#define OPERAND(Type, which) ((const Type *)row->operands[which])[i * row->steps[which]]
#define DEFINE_ROW(name, Type, RealType, gives_bool, formula)                                           \
  static void name(const Row *row) {                                                                    \
    typedef RealType Real;                                                                              \
    const double a = row->a, b = row->b;                                                                \
    for (int64_t i = 0; i < row->count; i++) {                                                          \
      const Type x = row->selects ? (Type)OPERAND(int64_t, 0) : OPERAND(Type, 0), y = OPERAND(Type, 1), \
                 z = OPERAND(Type, 2);                                                                  \
      const Type result = (Type)(formula);                                                              \
      (void)a, (void)b, (void)x, (void)y, (void)z, (void)sizeof(Real);                                  \
      if (gives_bool)                                                                                   \
        ((int64_t *)row->result)[i] = result != 0;                                                      \
      else                                                                                              \
        ((Type *)row->result)[i] = result;                                                              \
    }                                                                                                   \
  }
#define DEFINE_ROWS(NAME, name, operands, gives_bool, real, integer) \
  DEFINE_ROW(float_##name, double, float, gives_bool, real)          \
  DEFINE_ROW(double_##name, double, double, gives_bool, real)        \
  DEFINE_ROW(signed_##name, int64_t, double, gives_bool, integer)    \
  DEFINE_ROW(unsigned_##name, u64, double, gives_bool, integer)
MAP_FUNCTIONS(DEFINE_ROWS)

static void (*const rows[][ARITHMETIC_COUNT])(const Row *) = {
#define ENTRY(NAME, name, ...) {float_##name, double_##name, signed_##name, unsigned_##name},
    MAP_FUNCTIONS(ENTRY)};

double reference_map(Map map, double x, double y, double z) {
  union {
    double real;
    int64_t truth;
  } result;
  rows[map.function][ARITHMETIC_FLOAT](&(Row){{&x, &y, &z}, {0}, 1, map.a, map.b, &result});
  return function_info(map.function)->gives_bool ? (double)result.truth : result.real;
}

void combine_into(const Node *node, MapFunction function, const void *x, void *target, int64_t count) {
  rows[function][node_arithmetic(node)](&(Row){{x, target, x}, {1, 1}, count, .result = target});
}

void loop_map(const Operands *operands) {
  const Node *node = operands->node;
  const int outer_axes = node->shape.rank ? node->shape.rank - 1 : 0;
  const Arithmetic arithmetic = node_arithmetic(node->inputs[node->input_count - 1]);
  int64_t strides[3][MAX_RANK] = {{0}};
  Row row = {.count = shape_last(&node->shape),
             .a = node->as.map.a,
             .b = node->as.map.b,
             .selects = node_is_map(node, MAP_SELECT)};
  for (int i = 0; i < node->input_count; i++) {
    shape_strides(&node->inputs[i]->shape, strides[i]);
    row.steps[i] = strides[i][outer_axes];
  }
  for (int64_t r = 0, count = node_elements(node) / row.count; r < count; r++) {
    for (int i = 0; i < 3; i++)
      row.operands[i] =
          operands->inputs[i < node->input_count ? i : 0] + offset_of(&node->shape, outer_axes, strides[i], r);
    row.result = operands->result + r * row.count;
    rows[node->as.map.function][arithmetic](&row);
  }
}

// The result's store does the rounding of reals and the wrapping of integers. All else happens here.
void loop_cast(const Operands *operands) {
  const Node *node = operands->node, *x = node->inputs[0];
  const kiln_type from = node_is_real(x) ? KILN_FLOAT64 : x->type == KILN_UINT64 ? KILN_UINT64 : KILN_INT64;
  const kiln_type to = node_is_quantized(node) ? KILN_FLOAT64 : node->type;
  if (node->as.cast.wraps || (node_is_real(x) && node_is_real(node))) {
    loop_copy(operands);
    return;
  }
  uint64_t elements[256];
  for (size_t done = 0, count = (size_t)node_elements(node); done < count; done += COUNT_OF(elements)) {
    const size_t run = count - done < COUNT_OF(elements) ? count - done : COUNT_OF(elements);
    elements_convert(from, operands->inputs[0] + done, to, elements, run);
    if (node_is_real(node))
      elements_to_doubles(to, elements, run, operands->result + done);
    else
      elements_to_integers(to, elements, run, integer_result(operands) + done);
  }
}
