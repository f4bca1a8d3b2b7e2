// Keeps whole sizes in a normal form: a polynomial whose factors are symbols, quotients and other irreducible parts.
//
// The table stores it as a chain of binary ops, ((2 * H * W) + (3 * H)) + 1, with terms and factors in the order of
// their handles. Each operation expands its operands to lists of terms, works on those, and builds the chain again.
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "graph/sizes.h"

enum { MAX_TERMS = 32, MAX_FACTORS = 12, MOST_PROOF_STEPS = 128 };
#define LARGEST_COEFFICIENT (INT64_C(1) << 52)

typedef struct Term {
  int64_t coefficient;
  Size product;  // of factors, with no number among them
} Term;

typedef struct Polynomial {
  Term terms[MAX_TERMS];
  int count;
  int64_t constant;
  bool failed;
} Polynomial;

static Size intern(SizeTable *sizes, SizeOp op, Size a, Size b) {
  return sizes_intern(sizes, (SizeExpression){op, KILN_INT64, {a, b}});
}

// Adds a * b to the total.
static void accumulate(Polynomial *p, int64_t *total, int64_t a, int64_t b) {
  int64_t product;
  p->failed |= !checked_multiply(a, b, &product) || product > LARGEST_COEFFICIENT || product < -LARGEST_COEFFICIENT ||
               llabs(*total + product) > LARGEST_COEFFICIENT;
  if (!p->failed) *total += product;
}

static void add_term(Polynomial *p, Size product, int64_t a, int64_t b) {
  int at = 0;
  while (at < p->count && p->terms[at].product > product) at++;
  if (at == p->count || p->terms[at].product != product) {
    if ((p->failed |= p->count == MAX_TERMS)) return;
    for (int i = p->count++; i > at; i--) p->terms[i] = p->terms[i - 1];
    p->terms[at] = (Term){0, product};
  }
  accumulate(p, &p->terms[at].coefficient, a, b);
}

// Adds `scale` times the size.
static void expand(const SizeTable *sizes, Size size, int64_t scale, Polynomial *p) {
  double number;
  for (int terms = 0; !p->failed; terms++) {
    const SizeExpression *e = size_expression(sizes, size);
    if (!size_is_whole(sizes, size) || terms > MAX_TERMS) {
      p->failed = true;
    } else if (!e || size_is_number(sizes, size, &number)) {
      return accumulate(p, &p->constant, e ? (int64_t)number : size, scale);
    } else if (e->op == SIZE_MULTIPLY && size_is_number(sizes, e->operands[1], &number) && fabs(number) < 0x1p53) {
      return add_term(p, e->operands[0], (int64_t)number, scale);
    } else if (e->op != SIZE_ADD) {
      return add_term(p, size, 1, scale);
    } else {
      const SizeExpression *last = size_expression(sizes, e->operands[1]);
      p->failed = last && last->op == SIZE_ADD;  // which only a damaged table has
      expand(sizes, e->operands[1], scale, p);
      size = e->operands[0];
    }
  }
}

static Polynomial polynomial_of(const SizeTable *sizes, Size size) {
  Polynomial p = {0};
  expand(sizes, size, 1, &p);
  return p;
}

static Size build(SizeTable *sizes, const Polynomial *p) {
  if (p->failed) return SIZE_UNKNOWN;
  Size sum = 0;
  for (const Term *t = p->terms; t < p->terms + p->count; t++) {
    if (!t->coefficient) continue;
    const Size term = t->coefficient == 1
                          ? t->product
                          : intern(sizes, SIZE_MULTIPLY, t->product, size_number(sizes, (double)t->coefficient));
    sum = sum ? intern(sizes, SIZE_ADD, sum, term) : term;
  }
  const Size constant = size_number(sizes, (double)p->constant);
  return !sum ? constant : constant ? intern(sizes, SIZE_ADD, sum, constant) : sum;
}

// A whole size as one factor, which a truncation leaves as it is.
static Size as_one_term(SizeTable *sizes, Size size) {
  const SizeExpression *e = size_expression(sizes, size);
  return e && e->op == SIZE_ADD && e->type == KILN_INT64 ? intern(sizes, SIZE_TRUNCATE, size, 0) : size;
}

static Size combine(SizeTable *sizes, Size a, Size b, int64_t sign) {
  int64_t sum;
  if (!size_is_free(a) && !size_is_free(b)) {
    if (__builtin_add_overflow(a, sign * b, &sum)) return INT64_MAX;
    if (!size_is_free(sum)) return sum;
  }
  Polynomial p = polynomial_of(sizes, a);
  expand(sizes, b, sign, &p);
  // A detector adds up one count for each class, which may be more terms than a polynomial holds.
  if (p.failed && p.count == MAX_TERMS) {
    p = polynomial_of(sizes, as_one_term(sizes, a));
    expand(sizes, as_one_term(sizes, b), sign, &p);
  }
  return build(sizes, &p);
}

Size size_add(SizeTable *sizes, Size a, Size b) { return combine(sizes, a, b, 1); }
Size size_subtract(SizeTable *sizes, Size a, Size b) { return combine(sizes, a, b, -1); }

// ---- Products

typedef struct Factors {
  Size items[2 * MAX_FACTORS];
  int count;
} Factors;

static void list_factors(const SizeTable *sizes, Size product, Factors *factors) {
  const SizeExpression *e = size_expression(sizes, product);
  for (int n = 1; e && e->op == SIZE_MULTIPLY && n < MAX_FACTORS; n++, e = size_expression(sizes, product)) {
    factors->items[factors->count++] = e->operands[1];
    product = e->operands[0];
  }
  factors->items[factors->count++] = product;
}

static int by_handle(const void *a, const void *b) {
  return (*(const Size *)a < *(const Size *)b) - (*(const Size *)a > *(const Size *)b);
}

// Adds the coefficient times the factors.
static void add_product(SizeTable *sizes, Polynomial *p, Factors *factors, int64_t a, int64_t b) {
  if (!factors->count) return accumulate(p, &p->constant, a, b);
  qsort(factors->items, (size_t)factors->count, sizeof(Size), by_handle);
  Size product = factors->items[0];
  for (int i = 1; i < factors->count; i++) product = intern(sizes, SIZE_MULTIPLY, product, factors->items[i]);
  p->failed |= factors->count > MAX_FACTORS || product == SIZE_UNKNOWN;
  add_term(p, product, a, b);
}

// The constant counts as one more term, with no factors.
static int64_t term_at(const SizeTable *sizes, const Polynomial *p, int index, Factors *factors) {
  if (index == p->count) return p->constant;
  list_factors(sizes, p->terms[index].product, factors);
  return p->terms[index].coefficient;
}

Size size_multiply(SizeTable *sizes, Size a, Size b) {
  int64_t product;
  if (!size_is_free(a) && !size_is_free(b)) {
    if (!checked_multiply(a, b, &product)) return INT64_MAX;
    if (!size_is_free(product)) return product;
  }
  const Polynomial x = polynomial_of(sizes, a), y = polynomial_of(sizes, b);
  Polynomial p = {.failed = x.failed || y.failed};
  for (int i = 0; i <= x.count; i++) {
    for (int j = 0; j <= y.count && !p.failed; j++) {
      Factors factors = {0};
      const int64_t left = term_at(sizes, &x, i, &factors), right = term_at(sizes, &y, j, &factors);
      if (left && right) add_product(sizes, &p, &factors, left, right);
    }
  }
  return build(sizes, &p);
}

// ---- Quotients

static bool remove_factors(Factors *from, const Factors *removed) {
  for (int i = 0; i < removed->count; i++) {
    int at = 0;
    while (at < from->count && from->items[at] != removed->items[i]) at++;
    if (at == from->count) return false;
    from->items[at] = from->items[--from->count];
  }
  return true;
}

static int degree_of(const SizeTable *sizes, const Polynomial *p, int index) {
  Factors factors = {0};
  return term_at(sizes, p, index, &factors) ? factors.count : -1;
}

// The term of the highest degree, and among those the one whose factors come first: an order that products keep.
static int64_t leading_term(const SizeTable *sizes, const Polynomial *p, Factors *leading) {
  int best = p->count;
  *leading = (Factors){0};
  for (int i = 0; i < p->count; i++) {
    Factors factors = {0};
    term_at(sizes, p, i, &factors);
    qsort(factors.items, (size_t)factors.count, sizeof(Size), by_handle);
    int order = degree_of(sizes, p, i) - leading->count;
    for (int j = 0; !order && j < factors.count; j++) order = by_handle(&leading->items[j], &factors.items[j]);
    if (order > 0) best = i, *leading = factors;
  }
  return term_at(sizes, p, best, &(Factors){0});
}

// Long division.
bool size_divide_exactly(SizeTable *sizes, Size a, Size b, Size *quotient) {
  if (!size_is_free(a) && !size_is_free(b)) {
    if (b && a % b == 0) *quotient = size_number(sizes, (double)(a / b));  // NOLINT(bugprone-integer-division)
    return b && a % b == 0;
  }
  const Polynomial divisor = polynomial_of(sizes, b);
  Factors leading, factors;
  const int64_t unit = leading_term(sizes, &divisor, &leading);
  Size total = 0;
  for (int step = 0; a != 0; step++) {
    const Polynomial rest = polynomial_of(sizes, a);
    const int64_t coefficient = leading_term(sizes, &rest, &factors);
    if (step > MAX_TERMS || divisor.failed || rest.failed || !unit || coefficient % unit ||
        !remove_factors(&factors, &leading))
      return false;
    Polynomial part = {0};
    add_product(sizes, &part, &factors, coefficient / unit, 1);
    total = size_add(sizes, total, build(sizes, &part));
    a = size_subtract(sizes, a, size_multiply(sizes, build(sizes, &part), b));
  }
  *quotient = total;
  return true;
}

static int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b && (a < 0) != (b < 0)); }

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

// Every coefficient of `rest`, and its constant, is from 0 up to the divisor.
static Size divide_remainder(SizeTable *sizes, Polynomial rest, int64_t divisor) {
  int64_t common = divisor;
  int terms = 0;
  const Term *last = NULL;
  for (const Term *t = rest.terms; t < rest.terms + rest.count; t++)
    if (t->coefficient) common = common_divisor(common, t->coefficient), terms++, last = t;
  if (!last) return 0;
  for (int i = 0; i < rest.count; i++) rest.terms[i].coefficient /= common;
  rest.constant /= common;
  divisor /= common;
  // (x / a + c) / b is (x + a * c) / (a * b), which keeps the sizes behind many strides short.
  const SizeExpression *inner = terms == 1 && last->coefficient == 1 ? size_expression(sizes, last->product) : NULL;
  if (inner && inner->op == SIZE_FLOOR_DIVIDE && inner->operands[1] > 0 && inner->operands[1] <= INT32_MAX / divisor) {
    const Size x = inner->operands[0], a = inner->operands[1];
    return size_floor_divide(sizes, size_add(sizes, x, a * rest.constant), a * divisor);
  }
  const Size dividend = build(sizes, &rest);
  const double least = floor(size_least(sizes, dividend) / (double)divisor);
  if (least == floor(size_greatest(sizes, dividend) / (double)divisor)) return size_number(sizes, least);
  return intern(sizes, SIZE_FLOOR_DIVIDE, dividend, divisor);
}

Size size_floor_divide(SizeTable *sizes, Size a, Size b) {
  if (!size_is_free(a) && !size_is_free(b)) return b ? floor_quotient(a, b) : 0;
  Size quotient;
  if (b <= 0 && size_divide_exactly(sizes, a, b, &quotient)) return quotient;
  Polynomial whole = polynomial_of(sizes, a), rest = whole;
  if (whole.failed || !size_is_whole(sizes, b)) return SIZE_UNKNOWN;
  if (b <= 0) return intern(sizes, SIZE_FLOOR_DIVIDE, a, b);
  for (int i = 0; i < whole.count; i++) {
    whole.terms[i].coefficient = floor_quotient(rest.terms[i].coefficient, b);
    rest.terms[i].coefficient -= whole.terms[i].coefficient * b;
  }
  whole.constant = floor_quotient(rest.constant, b);
  rest.constant -= whole.constant * b;
  return size_add(sizes, build(sizes, &whole), divide_remainder(sizes, rest, b));
}

Size size_divide_up(SizeTable *sizes, Size a, Size b) {
  return size_floor_divide(sizes, size_add(sizes, a, size_subtract(sizes, b, 1)), b);
}

Size size_modulo(SizeTable *sizes, Size a, Size b) {
  return size_subtract(sizes, a, size_multiply(sizes, size_floor_divide(sizes, a, b), b));
}

// ---- Comparisons and the rest

static double least_of(const SizeTable *sizes, const Polynomial *p) {
  double least = (double)p->constant;
  for (const Term *t = p->terms; t < p->terms + p->count; t++)
    if (t->coefficient)
      least += (double)t->coefficient * (t->coefficient > 0 ? size_least : size_greatest)(sizes, t->product);
  return least;
}

static Polynomial with_term_replaced(const SizeTable *sizes, const Polynomial *p, const Term *term, Size replacement) {
  Polynomial result = {.constant = p->constant};
  for (const Term *t = p->terms; t < p->terms + p->count; t++)
    if (t != term && t->coefficient) add_term(&result, t->product, t->coefficient, 1);
  expand(sizes, replacement, term->coefficient, &result);
  return result;
}

// Looks for a proof by replacing a term with something that cannot raise the sum: a count with its bound, or a minimum
// or maximum with its operands. The latest term goes first, since its replacement may cancel an earlier one.
static bool is_never_below_zero(const SizeTable *sizes, const Polynomial *p, int *steps_left) {
  if (p->failed || (*steps_left)-- <= 0) return false;
  if (least_of(sizes, p) >= 0) return true;
  for (int i = p->count; i-- > 0;) {
    const Term *t = &p->terms[i];
    const SizeExpression *e = size_expression(sizes, t->product);
    const bool is_extreme = e && (e->op == SIZE_MINIMUM || e->op == SIZE_MAXIMUM);
    if (!t->coefficient || !(is_extreme || (e && e->op == SIZE_COUNT && t->coefficient < 0))) continue;
    const Polynomial first = with_term_replaced(sizes, p, t, e->operands[0]);
    const bool holds = is_never_below_zero(sizes, &first, steps_left);
    const bool needs_both = (e->op == SIZE_MINIMUM) == (t->coefficient > 0);
    if (!is_extreme || holds != needs_both) return holds;
    const Polynomial second = with_term_replaced(sizes, p, t, e->operands[1]);
    return is_never_below_zero(sizes, &second, steps_left);
  }
  return false;
}

bool size_is_at_least(SizeTable *sizes, Size a, Size b) {
  if (!size_is_free(a) && !size_is_free(b)) return a >= b;
  if (size_depends_on_data(sizes, a) || size_depends_on_data(sizes, b)) {
    int steps_left = MOST_PROOF_STEPS;
    Polynomial difference = polynomial_of(sizes, a);
    expand(sizes, b, -1, &difference);
    if (is_never_below_zero(sizes, &difference, &steps_left)) return true;
  }
  return size_least(sizes, a) >= size_greatest(sizes, b) || size_least(sizes, size_subtract(sizes, a, b)) >= 0;
}

static Size extreme(SizeTable *sizes, SizeOp op, Size a, Size b) {
  if (size_is_at_least(sizes, a, b)) return op == SIZE_MAXIMUM ? a : b;
  if (size_is_at_least(sizes, b, a)) return op == SIZE_MAXIMUM ? b : a;
  return intern(sizes, op, min64(a, b), max64(a, b));
}

Size size_minimum(SizeTable *sizes, Size a, Size b) { return extreme(sizes, SIZE_MINIMUM, a, b); }
Size size_maximum(SizeTable *sizes, Size a, Size b) { return extreme(sizes, SIZE_MAXIMUM, a, b); }

static bool exceeds(SizeTable *sizes, Size a, Size b) { return size_is_at_least(sizes, a, size_add(sizes, b, 1)); }

// False where the result is not whole.
static bool apply_to_whole(SizeTable *sizes, SizeOp op, Size a, Size b, Size *result) {
  switch (op) {
    case SIZE_ADD: *result = size_add(sizes, a, b); break;
    case SIZE_MULTIPLY: *result = size_multiply(sizes, a, b); break;
    case SIZE_FLOOR_DIVIDE: *result = size_floor_divide(sizes, a, b); break;
    case SIZE_MINIMUM:
    case SIZE_MAXIMUM: *result = extreme(sizes, op, a, b); break;
    case SIZE_DIVIDE: return size_divide_exactly(sizes, a, b, result);
    case SIZE_LESS:
      *result = exceeds(sizes, b, a) ? 1 : size_is_at_least(sizes, a, b) ? 0 : intern(sizes, op, a, b);
      break;
    case SIZE_EQUAL:
      *result = a == b                                         ? 1
                : exceeds(sizes, a, b) || exceeds(sizes, b, a) ? 0
                                                               : intern(sizes, op, min64(a, b), max64(a, b));
      break;
    default: *result = a;  // the roundings
  }
  return true;
}

// Detectors write min(count, 100) as where(count - 100 > 0, 100, count), and only a minimum has useful bounds.
static bool selects_extreme(SizeTable *sizes, Size condition, Size a, Size b, Size *result) {
  const SizeExpression *found = size_expression(sizes, condition);
  if (!found || found->op != SIZE_LESS || !size_is_whole(sizes, a) || !size_is_whole(sizes, b)) return false;
  const Size gap = size_subtract(sizes, found->operands[1], found->operands[0]);
  const bool is_minimum = gap == size_subtract(sizes, b, a);
  if (gap == SIZE_UNKNOWN || (!is_minimum && gap != size_subtract(sizes, a, b))) return false;
  *result = extreme(sizes, is_minimum ? SIZE_MINIMUM : SIZE_MAXIMUM, a, b);
  return true;
}

Size size_apply(SizeTable *sizes, SizeOp op, kiln_type type, Size a, Size b, Size c) {
  double x, y;
  Size result;
  if (op == SIZE_SELECT && size_is_number(sizes, a, &x)) return x != 0 ? b : c;
  if (op == SIZE_SELECT && b == c) return b;
  if (op == SIZE_SELECT && selects_extreme(sizes, a, b, c, &result)) return result;
  if (op != SIZE_SELECT && size_is_whole(sizes, a) && size_is_whole(sizes, b) &&
      apply_to_whole(sizes, op, a, b, &result))
    return result;
  const bool is_whole = op == SIZE_SELECT ? size_is_whole(sizes, b) && size_is_whole(sizes, c) : op >= SIZE_FLOOR;
  const kiln_type held = is_whole ? KILN_INT64 : type == KILN_FLOAT32 ? KILN_FLOAT32 : KILN_FLOAT64;
  if (op != SIZE_SELECT && size_is_number(sizes, a, &x) && size_is_number(sizes, b, &y))
    return size_number(sizes, size_op_value(op, held, x, y, 0));
  return sizes_intern(sizes, (SizeExpression){op, held, {a, b, c}});
}
