// Size expressions as numbers, once the symbols are known, and as text.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "graph/sizes.h"

// A double holds every whole size exactly, and one operation on floats rounds the same through it.
static double exact_value(SizeOp op, double a, double b, double c) {
  switch (op) {
    case SIZE_ADD: return a + b;
    case SIZE_MULTIPLY: return a * b;
    case SIZE_FLOOR_DIVIDE: return b != 0 ? floor(a / b) : 0;
    case SIZE_MINIMUM: return fmin(a, b);
    case SIZE_MAXIMUM: return fmax(a, b);
    case SIZE_DIVIDE: return a / b;
    case SIZE_FLOOR: return floor(a);
    case SIZE_TRUNCATE: return trunc(a);
    case SIZE_ROUND: return rint(a);
    case SIZE_LESS: return a < b;
    case SIZE_EQUAL: return a == b;
    default: return a != 0 ? b : c;
  }
}

double size_op_value(SizeOp op, kiln_type type, double a, double b, double c) {
  return type == KILN_FLOAT32 ? (float)exact_value(op, (float)a, (float)b, (float)c) : exact_value(op, a, b, c);
}

static double combined_value(const SizeExpression *e, const double *values) {
  return size_op_value(e->op, e->type, size_real_value(values, e->operands[0]), size_real_value(values, e->operands[1]),
                       size_real_value(values, e->operands[2]));
}

static double within_bound(const SizeExpression *count, double value, const double *values) {
  return fmax(fmin(value, size_real_value(values, count->operands[0])), 0);
}

static double value_of(const SizeExpression *e, const SymbolValues *symbols, const int32_t *counts,
                       const double *values) {
  if (e->op == SIZE_SYMBOL || e->op == SIZE_NUMBER)
    return e->op == SIZE_NUMBER ? e->number : (double)symbols->of[(int)e->number];
  if (e->op != SIZE_COUNT) return combined_value(e, values);
  return within_bound(e, counts ? counts[(int)e->number] : e->operands[0] == NO_BOUND ? 1 : NO_BOUND, values);
}

void sizes_evaluate_with(const SizeTable *sizes, const SymbolValues *symbols, const int32_t *counts, double *values) {
  for (size_t i = 0; i < sizes->expressions.count; i++)
    values[i] = value_of(&sizes->expressions.items[i], symbols, counts, values);
}

void sizes_evaluate(const SizeTable *sizes, const SymbolValues *symbols, double *values) {
  sizes_evaluate_with(sizes, symbols, NULL, values);
}

void sizes_set_count(const SizeTable *sizes, Size count, int64_t value, double *values) {
  values[size_index(count)] = within_bound(size_expression(sizes, count), (double)value, values);
  for (size_t i = size_index(count) + 1; i < sizes->expressions.count; i++) {
    const SizeExpression *e = &sizes->expressions.items[i];
    if (e->counts.length && e->op != SIZE_COUNT) values[i] = combined_value(e, values);
  }
}

// ---- Bounds

typedef struct Bounds {
  double least, greatest;
} Bounds;

// For an op that is monotonic in each operand while the other is held still.
static Bounds at_corners(const SizeExpression *e, Bounds a, Bounds b) {
  Bounds result = {INFINITY, -INFINITY};
  for (int corner = 0; corner < 4; corner++) {
    const double x = corner & 1 ? a.least : a.greatest, y = corner & 2 ? b.least : b.greatest;
    const double value = e->op == SIZE_MULTIPLY && (x == 0 || y == 0) ? 0 : size_op_value(e->op, e->type, x, y, 0);
    if (isnan(value)) return (Bounds){-INFINITY, INFINITY};
    result = (Bounds){fmin(result.least, value), fmax(result.greatest, value)};
  }
  return result;
}

static Bounds bounds_of(const SizeExpression *e, const double *least, const double *greatest) {
  Bounds x[COUNT_OF(e->operands)];
  for (size_t i = 0; i < COUNT_OF(x); i++)
    x[i] = (Bounds){size_real_value(least, e->operands[i]), size_real_value(greatest, e->operands[i])};
  const double magnitude = fmax(fabs(x[0].least), fabs(x[0].greatest));
  if (e->op == SIZE_COUNT) return (Bounds){0, x[0].greatest >= NO_BOUND ? INFINITY : fmax(x[0].greatest, 0)};
  if (e->op == SIZE_EQUAL) return (Bounds){0, 1};
  if (e->op == SIZE_SELECT) return (Bounds){fmin(x[1].least, x[2].least), fmax(x[1].greatest, x[2].greatest)};
  if ((e->op != SIZE_FLOOR_DIVIDE && e->op != SIZE_DIVIDE) || x[1].least > 0 || x[1].greatest < 0)
    return at_corners(e, x[0], x[1]);
  return e->op == SIZE_FLOOR_DIVIDE ? (Bounds){-magnitude, magnitude} : (Bounds){-INFINITY, INFINITY};
}

void sizes_evaluate_bounds_with(const SizeTable *sizes, const SymbolValues *symbols, const int32_t *counts,
                                double *least, double *greatest) {
  for (size_t i = 0; i < sizes->expressions.count; i++) {
    const SizeExpression *e = &sizes->expressions.items[i];
    bool is_exact = e->op != SIZE_COUNT || (counts && counts[(int)e->number] >= 0);
    for (size_t j = 0; j < COUNT_OF(e->operands) && e->op != SIZE_COUNT; j++)
      is_exact &= size_real_value(least, e->operands[j]) == size_real_value(greatest, e->operands[j]);
    const double value = is_exact ? value_of(e, symbols, counts, greatest) : 0;
    const Bounds bounds = is_exact ? (Bounds){value, value} : bounds_of(e, least, greatest);
    least[i] = bounds.least;
    greatest[i] = bounds.greatest;
  }
}

void sizes_evaluate_bounds(const SizeTable *sizes, const SymbolValues *symbols, double *least, double *greatest) {
  sizes_evaluate_bounds_with(sizes, symbols, NULL, least, greatest);
}

// A negative result is kept above the handles, so that it is refused as negative.
int64_t size_value(const double *values, Size size) {
  if (!size_is_free(size)) return size;
  return (int64_t)fmin(fmax(size_real_value(values, size), FIRST_SIZE_HANDLE + 1), INT32_MAX + 1.0);
}

// ---- Text

static void append(SizeText *text, const char *more) {
  const size_t length = strlen(text->text);
  snprintf(text->text + length, sizeof text->text - length, "%s", more);
}

enum { AS_SUM, AS_PRODUCT, AS_FACTOR };

// `place` is how tightly its surroundings bind. The depth is bounded, since each level may print nothing at first.
static void print(const SizeTable *sizes, Size size, int place, int depth, SizeText *text) {
  static const char *const functions[SIZE_OP_COUNT] = {
      [SIZE_MINIMUM] = "min(", [SIZE_MAXIMUM] = "max(", [SIZE_FLOOR] = "floor(", [SIZE_TRUNCATE] = "int(",
      [SIZE_ROUND] = "round(", [SIZE_LESS] = "less(",   [SIZE_EQUAL] = "equal(", [SIZE_SELECT] = "where("};
  const SizeExpression *e = size_expression(sizes, size);
  char digits[32];
  double number;
  if (!size_is_free(size)) {
    snprintf(digits, sizeof digits, "%" PRId64, size);
    return append(text, digits);
  }
  if (size_is_number(sizes, size, &number)) {
    snprintf(digits, sizeof digits, "%g", number);
    return append(text, digits);
  }
  if (!e || depth > (int)sizeof text->text || strlen(text->text) + 1 == sizeof text->text) return append(text, "?");
  if (e->op == SIZE_SYMBOL) return append(text, sizes->names[(int)e->number]);
  if (e->op == SIZE_COUNT) {
    snprintf(digits, sizeof digits, "count%d", (int)e->number + 1);
    return append(text, digits);
  }
  const Size a = e->operands[0], b = e->operands[1];
  if (functions[e->op]) {
    const int count = e->op == SIZE_SELECT ? 3 : e->op >= SIZE_FLOOR && e->op <= SIZE_ROUND ? 1 : 2;
    for (int i = 0; i < count; i++) {
      append(text, i ? ", " : functions[e->op]);
      print(sizes, e->operands[i], AS_SUM, depth + 1, text);
    }
    return append(text, ")");
  }
  const int own = e->op == SIZE_ADD ? AS_SUM : AS_PRODUCT;
  const bool subtracts = e->op == SIZE_ADD && !size_is_free(b) && b < 0;
  if (own < place) append(text, "(");
  print(sizes, a, own, depth + 1, text);
  append(text, subtracts                ? " - "
               : e->op == SIZE_ADD      ? " + "
               : e->op == SIZE_MULTIPLY ? " * "
               : e->op == SIZE_DIVIDE   ? " / "
                                        : " // ");
  print(sizes, subtracts ? -b : b, own + 1, depth + 1, text);
  if (own < place) append(text, ")");
}

SizeText size_text(const SizeTable *sizes, Size size) {
  SizeText text = {""};
  print(sizes, size, AS_SUM, 0, &text);
  if (strlen(text.text) + 1 == sizeof text.text)
    memcpy(text.text + sizeof text.text - sizeof "...", "...", sizeof "...");
  return text;
}
