// OP_MAP, from the formulas in the function table.
#include <tgmath.h>

#include "backends/reference/loops.h"

// One run of results. An operand's step is 1, or 0 where it is broadcast.
typedef struct Row {
  const double *operands[3];
  int64_t steps[3], count;
  double a, b, *result;
} Row;

// lgamma itself writes a global variable, for which threads would race.
#undef lgamma
#define lgamma(x) lgamma_r((x), &(int){0})

#define REAL_ONLY 0
#define DEFINE_ROW(name, Type, formula)                                                                        \
  static void name(const Row *row) {                                                                           \
    const double a = row->a, b = row->b;                                                                       \
    for (int64_t i = 0; i < row->count; i++) {                                                                 \
      const Type x = (Type)row->operands[0][i * row->steps[0]], y = (Type)row->operands[1][i * row->steps[1]], \
                 z = (Type)row->operands[2][i * row->steps[2]];                                                \
      (void)a, (void)b, (void)x, (void)y, (void)z;                                                             \
      row->result[i] = (double)(formula);                                                                      \
    }                                                                                                          \
  }
#define DEFINE_ROWS(NAME, name, operands, gives_bool, real, integer) \
  DEFINE_ROW(real_##name, double, real) DEFINE_ROW(integer_##name, int64_t, integer)
MAP_FUNCTIONS(DEFINE_ROWS)

static const struct {
  void (*real)(const Row *), (*integer)(const Row *);
} rows[] = {
#define ENTRY(NAME, name, ...) {real_##name, integer_##name},
    MAP_FUNCTIONS(ENTRY)};

double reference_map(Map map, double x, double y, double z) {
  double result = 0;
  rows[map.function].real(&(Row){{&x, &y, &z}, {0}, 1, map.a, map.b, &result});
  return result;
}

void loop_map(const Operands *operands) {
  const Node *node = operands->node;
  const int outer_axes = node->shape.rank ? node->shape.rank - 1 : 0;
  const bool real = node_is_real(node->inputs[node->input_count - 1]);
  int64_t strides[3][MAX_RANK] = {{0}};
  Row row = {.count = shape_last(&node->shape), .a = node->as.map.a, .b = node->as.map.b};
  for (int i = 0; i < node->input_count; i++) {
    shape_strides(&node->inputs[i]->shape, strides[i]);
    row.steps[i] = strides[i][outer_axes];
  }
  for (int64_t r = 0, count = node_elements(node) / row.count; r < count; r++) {
    for (int i = 0; i < 3; i++)
      row.operands[i] =
          operands->inputs[i < node->input_count ? i : 0] + offset_of(&node->shape, outer_axes, strides[i], r);
    row.result = operands->result + r * row.count;
    (real ? rows[node->as.map.function].real : rows[node->as.map.function].integer)(&row);
  }
}
