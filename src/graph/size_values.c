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

void sizes_evaluate(const SizeTable *sizes, const SymbolValues *symbols, double *values) {
  for (size_t i = 0; i < sizes->expressions.count; i++) {
    const SizeExpression *e = &sizes->expressions.items[i];
    if (e->op == SIZE_SYMBOL || e->op == SIZE_NUMBER)
      values[i] = e->op == SIZE_NUMBER ? e->number : (double)symbols->of[(int)e->number];
    else
      values[i] = size_op_value(e->op, e->type, size_real_value(values, e->operands[0]),
                                size_real_value(values, e->operands[1]), size_real_value(values, e->operands[2]));
  }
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
