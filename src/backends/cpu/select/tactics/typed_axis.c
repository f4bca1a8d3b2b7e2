// Scans, and the reductions that the float kernels lack, as plain loops over each type's own elements. Sums and
// products of reals are kept in float64, and those of integers in 64 bits.
#include <math.h>

#include "backends/cpu/select/tactics/tactic.h"
#include "backends/cpu/select/tactics/typed_rows.h"

enum { COLUMN_BLOCK = 256 };

// Up to COLUMN_BLOCK neighbouring columns. The stride is negative for a scan in reverse.
typedef struct Columns {
  const void *x;
  void *out;
  int64_t length, stride, count;
} Columns;

typedef void ColumnLoop(const Node *node, Columns columns);

// Runs a statement for element `at` of column `i`, row after row. A lone column's totals then stay in registers.
#define FOR_EACH_ELEMENT(c, ...)                                                                 \
  do {                                                                                           \
    for (int64_t row = 0, at = 0; (c).count == 1 && row < (c).length; row++, at += (c).stride) { \
      const int64_t i = 0;                                                                       \
      __VA_ARGS__;                                                                               \
    }                                                                                            \
    for (int64_t row = 0; (c).count > 1 && row < (c).length; row++)                              \
      FOR_EACH_IN_BLOCKS((c).count, const int64_t at = row * (c).stride + i; __VA_ARGS__);       \
  } while (0)

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-signed-char-misuse, misc-redundant-expression)
#define DEFINE_SCAN(NAME, Type, Total)                                                                           \
  __attribute__((noinline)) static void scan_rows_##NAME(ScanAttributes scan, Columns c, const Type *restrict x, \
                                                         Type *restrict out) {                                   \
    Total totals[COLUMN_BLOCK];                                                                                  \
    for (int64_t i = 0; i < c.count; i++) totals[i] = scan.reduction == REDUCE_PRODUCT;                          \
    if (scan.exclusive) {                                                                                        \
      for (int64_t i = 0; i < c.count; i++) out[i] = (Type)totals[i];                                            \
      if (--c.length) out += c.stride;                                                                           \
    }                                                                                                            \
    if (scan.reduction == REDUCE_PRODUCT)                                                                        \
      FOR_EACH_ELEMENT(c, out[at] = (Type)(totals[i] *= (Total)x[at]));                                          \
    else                                                                                                         \
      FOR_EACH_ELEMENT(c, out[at] = (Type)(totals[i] += (Total)x[at]));                                          \
  }                                                                                                              \
  static void scan_##NAME(const Node *node, Columns c) { scan_rows_##NAME(node->as.scan, c, c.x, c.out); }

// `Wide` is the signed or unsigned type in which a mean is divided.
#define DEFINE_TOTAL(NAME, Type, Total, Wide)                                                                     \
  static void total_##NAME(const Node *node, Columns c) {                                                         \
    const Reduction reduction = node->as.reduce.reduction;                                                        \
    const Type *x = c.x;                                                                                          \
    Total totals[COLUMN_BLOCK];                                                                                   \
    for (int64_t i = 0; i < c.count; i++) totals[i] = reduction == REDUCE_PRODUCT;                                \
    if (reduction == REDUCE_PRODUCT)                                                                              \
      FOR_EACH_ELEMENT(c, totals[i] *= (Total)x[at]);                                                             \
    else                                                                                                          \
      FOR_EACH_ELEMENT(c, totals[i] += (Total)x[at]);                                                             \
    for (int64_t i = 0; i < c.count; i++)                                                                         \
      ((Type *)c.out)[i] = (Type)(reduction == REDUCE_MEAN ? (Wide)totals[i] / (Wide)c.length : (Wide)totals[i]); \
  }

#define DEFINE_EXTREME(NAME, Type, value_of)                                                            \
  static void extreme_##NAME(const Node *node, Columns c) {                                             \
    const Reduction reduction = node->as.reduce.reduction;                                              \
    const Type *x = c.x;                                                                                \
    Type best[COLUMN_BLOCK];                                                                            \
    int32_t *positions = c.out;                                                                         \
    const bool gives_positions = reduction == REDUCE_ARG_MIN || reduction == REDUCE_ARG_MAX;            \
    for (int64_t i = 0; i < c.count; i++) best[i] = value_of(x[i]);                                     \
    for (int64_t i = 0; gives_positions && i < c.count; i++) positions[i] = 0;                          \
    if (reduction == REDUCE_MIN)                                                                        \
      FOR_EACH_ELEMENT(c, best[i] = value_of(x[at]) < best[i] ? value_of(x[at]) : best[i]);             \
    else if (reduction == REDUCE_MAX)                                                                   \
      FOR_EACH_ELEMENT(c, best[i] = value_of(x[at]) > best[i] ? value_of(x[at]) : best[i]);             \
    else                                                                                                \
      FOR_EACH_ELEMENT(                                                                                 \
          c, if (reduction == REDUCE_ARG_MIN ? value_of(x[at]) < best[i] : value_of(x[at]) > best[i]) { \
            best[i] = value_of(x[at]);                                                                  \
            positions[i] = (int32_t)row;                                                                \
          });                                                                                           \
    for (int64_t i = 0; !gives_positions && i < c.count; i++) ((Type *)c.out)[i] = best[i];             \
  }

#define DEFINE_FOR_INTEGERS(NAME, Type)                                \
  DEFINE_SCAN(NAME, Type, uint64_t)                                    \
  DEFINE_TOTAL(NAME, Type, uint64_t, __typeof__((Type)0 + (int64_t)0)) \
  DEFINE_EXTREME(NAME, Type, (Type))
INTEGER_TYPES(DEFINE_FOR_INTEGERS)
DEFINE_EXTREME(BOOL, uint8_t, (bool))
DEFINE_SCAN(FLOAT32, float, double)
DEFINE_SCAN(FLOAT64, double, double)
DEFINE_TOTAL(FLOAT32, float, double, double)
DEFINE_TOTAL(FLOAT64, double, double, double)
// NOLINTEND(bugprone-macro-parentheses, bugprone-signed-char-misuse, misc-redundant-expression)

static ColumnLoop *loop_of(const Node *node) {
  enum { SCAN, TOTAL, EXTREME, KINDS };
#define ENTRY(NAME, Type) [KILN_##NAME] = {scan_##NAME, total_##NAME, extreme_##NAME},
  static ColumnLoop *const loops[][KINDS] = {[KILN_BOOL] = {[EXTREME] = extreme_BOOL},
                                             [KILN_FLOAT32] = {scan_FLOAT32, total_FLOAT32},
                                             [KILN_FLOAT64] = {scan_FLOAT64, total_FLOAT64},
                                             INTEGER_TYPES(ENTRY)};
  const Node *x = node->inputs[0];
  const Reduction reduction = node->op == OP_SCAN ? node->as.scan.reduction : node->as.reduce.reduction;
  const bool gives_positions = reduction == REDUCE_ARG_MIN || reduction == REDUCE_ARG_MAX;
  if (node_is_quantized(x) || node_is_quantized(node) || (size_t)x->type >= COUNT_OF(loops)) return NULL;
  if (node->type != (gives_positions ? KILN_INT32 : x->type)) return NULL;
  const bool compares = gives_positions || reduction == REDUCE_MIN || reduction == REDUCE_MAX;
  return loops[x->type][node->op == OP_SCAN ? SCAN : compares ? EXTREME : TOTAL];
}

static bool accepts_reduce(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_REDUCE && loop_of(node);
}

static bool accepts_scan(const Planner *planner, const Node *node) {
  (void)planner;
  return node->op == OP_SCAN && loop_of(node);
}

static kiln_status prepare(Planner *planner, Step *step) {
  step->parts = planner_parts(planner, (double)node_elements(step->node->inputs[0]));
  return KILN_OK;
}

static void run(const Step *step, const Job *job) {
  const Node *node = step->node, *input = node->inputs[0];
  const bool scans = node->op == OP_SCAN, reverse = scans && node->as.scan.reverse;
  const int axis = scans ? node->as.scan.axis : node->as.reduce.first_axis;
  const Along x = along_axes(&input->shape, axis, axis + (scans ? 1 : node->as.reduce.axis_count));
  const int64_t from_size = (int64_t)type_size(input->type), to_size = (int64_t)type_size(node->type);
  const char *from = operand_data(&step->inputs.items[0], job);
  char *to = operand_data(&step->output, job);
  ColumnLoop *const loop = loop_of(node);
  const IndexRange columns = job_range(job, x.outer * x.inner);
  for (int64_t column = columns.first, count; column < columns.end; column += count) {
    const int64_t outer = column / x.inner, first = column % x.inner;
    const int64_t start = (outer * x.length + (reverse ? x.length - 1 : 0)) * x.inner + first;
    count = min64(COLUMN_BLOCK, min64(x.inner - first, columns.end - column));
    loop(node, (Columns){from + start * from_size, to + (scans ? start : column) * to_size, x.length,
                         reverse ? -x.inner : x.inner, count});
  }
}

const Tactic cpu_tactic_typed_reduce = {"typed reduce", accepts_reduce, NULL, prepare, run, AS_THEY_ARE};
const Tactic cpu_tactic_scan = {"scan", accepts_scan, NULL, prepare, run, AS_THEY_ARE};
