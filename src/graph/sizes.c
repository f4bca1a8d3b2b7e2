// The table of size expressions, and what is known of each whatever the symbols are.
#include "graph/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

void sizes_free(SizeTable *sizes) {
  free(sizes->expressions.items);
  free(sizes->counts.items);
  free(sizes->stated.items);
  table_free(&sizes->by_key);
  *sizes = (SizeTable){0};
}

const SizeExpression *size_expression(const SizeTable *sizes, Size size) {
  const bool exists = size_looks_like_handle(size) && size_index(size) < sizes->expressions.count;
  return exists ? &sizes->expressions.items[size_index(size)] : NULL;
}

uint32_t size_symbols(const SizeTable *sizes, Size size) {
  const SizeExpression *expression = size_expression(sizes, size);
  return expression ? expression->symbols : 0;
}

CountSet size_counts(const SizeTable *sizes, Size size) {
  const SizeExpression *expression = size_expression(sizes, size);
  return expression ? expression->counts : (CountSet){0};
}

bool size_is_whole(const SizeTable *sizes, Size size) {
  const SizeExpression *expression = size_expression(sizes, size);
  return expression ? expression->type == KILN_INT64 : !size_is_free(size);
}

// ---- Enclosures

static Enclosure between(double low, double high) {
  return (Enclosure){.low = isnan(low) ? -INFINITY : low, .high = isnan(high) ? INFINITY : high};
}

static Enclosure enclosure_of(const SizeTable *sizes, Size size) {
  const SizeExpression *expression = size_expression(sizes, size);
  return expression           ? expression->enclosure
         : size_is_free(size) ? between(NAN, NAN)
                              : between((double)size, (double)size);
}

static Enclosure without_symbol(Enclosure e) {
  return between(e.low + fmin(e.slope, e.slope * INT32_MAX), e.high + fmax(e.slope, e.slope * INT32_MAX));
}

static Enclosure scaled(Enclosure e, double factor) {
  if (factor == 0) return between(0, 0);
  return (Enclosure){e.symbol, e.slope * factor, fmin(e.low * factor, e.high * factor),
                     fmax(e.low * factor, e.high * factor)};
}

static Enclosure enclose_sum(Enclosure a, Enclosure b) {
  if (a.slope != 0 && b.slope != 0 && a.symbol != b.symbol) b = without_symbol(b);
  return (Enclosure){a.slope != 0 ? a.symbol : b.symbol, a.slope + b.slope, a.low + b.low, a.high + b.high};
}

static Enclosure enclose_either(Enclosure a, Enclosure b) { return between(fmin(a.low, b.low), fmax(a.high, b.high)); }

static Enclosure enclose_whole(const SizeTable *sizes, const SizeExpression *e) {
  const Enclosure a = enclosure_of(sizes, e->operands[0]), b = enclosure_of(sizes, e->operands[1]);
  const Enclosure x = without_symbol(a), y = without_symbol(b);
  const bool by_number = y.low == y.high;
  switch (e->op) {
    case SIZE_SYMBOL: return e->operands[0] ? between(0, INT32_MAX) : (Enclosure){(int32_t)e->number, 1, 0, 0};
    case SIZE_NUMBER: return between(e->number, e->number);
    case SIZE_ADD: return enclose_sum(a, b);
    case SIZE_MULTIPLY: return by_number ? scaled(a, y.low) : enclose_either(scaled(x, y.low), scaled(x, y.high));
    case SIZE_FLOOR_DIVIDE:
      if (by_number && y.low > 0) return enclose_sum(scaled(a, 1 / y.low), between(1 / y.low - 1, 0));
      return x.low >= 0 && y.low >= 0 ? between(0, x.high) : between(NAN, NAN);
    case SIZE_MINIMUM: return between(fmin(x.low, y.low), fmin(x.high, y.high));
    case SIZE_MAXIMUM: return between(fmax(x.low, y.low), fmax(x.high, y.high));
    case SIZE_LESS:
    case SIZE_EQUAL: return between(0, 1);
    case SIZE_SELECT: return enclose_either(y, without_symbol(enclosure_of(sizes, e->operands[2])));
    case SIZE_COUNT: return between(0, fmin(fmax(x.high, 0), NO_BOUND));
    case SIZE_TRUNCATE: return size_is_whole(sizes, e->operands[0]) ? a : between(NAN, NAN);
    default: return between(NAN, NAN);
  }
}

// A slope of a third is inexact, so a whole number's bounds are first widened a little, and then rounded inwards.
static double margin(double bound) { return 1e-4 + 1e-9 * fabs(bound); }

double size_least(const SizeTable *sizes, Size size) {
  const double low = without_symbol(enclosure_of(sizes, size)).low;
  return size_is_free(size) && size_is_whole(sizes, size) && isfinite(low) ? ceil(low - fmin(margin(low), 0.5)) : low;
}

double size_greatest(const SizeTable *sizes, Size size) {
  const double high = without_symbol(enclosure_of(sizes, size)).high;
  return size_is_free(size) && size_is_whole(sizes, size) && isfinite(high) ? floor(high + fmin(margin(high), 0.5))
                                                                            : high;
}

// ---- Adding expressions

typedef struct Key {
  int32_t op, type;
  Size operands[3];
  double number;
} Key;

static Key key_of(const SizeExpression *e) {
  return (Key){e->op, e->type, {e->operands[0], e->operands[1], e->operands[2]}, e->number};
}

// `merged` may be NULL, to learn the length alone.
static int32_t merge(CountSet a, CountSet b, int32_t *merged) {
  int32_t length = 0;
  for (int32_t i = 0, j = 0; i < a.length || j < b.length; length++) {
    const int32_t x = i < a.length ? a.numbers[i] : INT32_MAX, y = j < b.length ? b.numbers[j] : INT32_MAX;
    if (merged) merged[length] = x < y ? x : y;
    i += x <= y;
    j += y <= x;
  }
  return length;
}

static kiln_status include_counts(SizeTable *sizes, CountSet *set, CountSet more) {
  const int32_t length = merge(*set, more, NULL);
  if (length > LIMIT_COUNTS_IN_A_SIZE)
    return fail(KILN_ERROR_LIMIT, "a size is over the limit of %d counts", LIMIT_COUNTS_IN_A_SIZE);
  if (length == more.length) *set = more;
  if (length == set->length) return KILN_OK;
  int32_t *numbers = ARENA_NEW(&sizes->by_key.keys, int32_t, length);
  if (!numbers) return error_status();
  *set = (CountSet){numbers, merge(*set, more, numbers)};
  return KILN_OK;
}

static kiln_status find_counts(SizeTable *sizes, SizeExpression *e) {
  e->counts = (CountSet){0};
  if (e->op == SIZE_COUNT) {
    const int32_t number = (int32_t)e->number;
    e->symbols = 0;
    e->counts = (CountSet){arena_copy(&sizes->by_key.keys, &number, sizeof number), 1};
    return e->counts.numbers ? LIST_PUSH(&sizes->counts, size_handle(sizes->expressions.count)) : error_status();
  }
  for (size_t i = 0; i < COUNT_OF(e->operands); i++)
    TRY(include_counts(sizes, &e->counts, size_counts(sizes, e->operands[i])));
  return KILN_OK;
}

kiln_status sizes_append(SizeTable *sizes, SizeExpression e) {
  if (sizes->expressions.count >= LIMIT_SIZE_EXPRESSIONS)
    return fail(KILN_ERROR_LIMIT, "the sizes are over the limit of %d expressions", LIMIT_SIZE_EXPRESSIONS);
  bool sound =
      (size_t)e.op < SIZE_OP_COUNT && (e.type == KILN_INT64 || e.type == KILN_FLOAT32 || e.type == KILN_FLOAT64);
  if (e.op == SIZE_SYMBOL) sound &= e.number >= 0 && e.number < sizes->symbol_count && e.type == KILN_INT64;
  if (e.op == SIZE_COUNT)
    sound &= e.number == (double)sizes->counts.count && e.type == KILN_INT64 && size_is_whole(sizes, e.operands[0]) &&
             !(size_symbols(sizes, e.operands[0]) >> BATCH_SYMBOL & 1);
  e.symbols = sound && e.op == SIZE_SYMBOL ? 1u << (int)e.number : 0;
  for (size_t i = 0; i < COUNT_OF(e.operands); i++) {
    sound &= size_is_valid(sizes, e.operands[i]);
    e.symbols |= size_symbols(sizes, e.operands[i]);
  }
  if (!sound) return fail(KILN_ERROR_FORMAT, "a size is no valid expression");
  TRY(find_counts(sizes, &e));
  e.enclosure = e.type == KILN_INT64 || e.op == SIZE_NUMBER ? enclose_whole(sizes, &e) : between(NAN, NAN);
  const Key key = key_of(&e);
  TRY(LIST_PUSH(&sizes->expressions, e));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the table holds one more than the index
  return table_store(&sizes->by_key, &key, sizeof key, (void *)(uintptr_t)sizes->expressions.count);
}

Size sizes_intern(SizeTable *sizes, SizeExpression expression) {
  const Key key = key_of(&expression);
  const uintptr_t found = (uintptr_t)table_find(&sizes->by_key, &key, sizeof key);
  if (found) return size_handle(found - 1);
  return sizes_append(sizes, expression) == KILN_OK ? size_handle(sizes->expressions.count - 1) : SIZE_UNKNOWN;
}

kiln_status sizes_copy(const SizeTable *from, SizeTable *to) {
  *to = (SizeTable){.symbol_count = from->symbol_count};
  memcpy(to->names, from->names, sizeof to->names);
  for (size_t i = 0; i < from->expressions.count; i++) TRY(sizes_append(to, from->expressions.items[i]));
  for (size_t i = 0; i < from->stated.count; i++) TRY(size_state_rule(to, from->stated.items[i]));
  return KILN_OK;
}

// ---- Symbols and numbers

static Size find_symbol(SizeTable *sizes, const char *name, bool may_be_zero) {
  if (!sizes->symbol_count) sizes->names[sizes->symbol_count++] = "N";
  int32_t number = 0;
  while (number < sizes->symbol_count && strcmp(sizes->names[number], name) != 0) number++;
  if (number == MAX_SYMBOLS) return SIZE_UNKNOWN;
  SizeExpression symbol = {SIZE_SYMBOL, KILN_INT64, {true}, number};
  if (number < sizes->symbol_count) {
    const Key key = key_of(&symbol);
    may_be_zero = table_find(&sizes->by_key, &key, sizeof key) != NULL;
  } else {
    if (!(sizes->names[number] = arena_string(&sizes->by_key.keys, name))) return SIZE_UNKNOWN;
    sizes->symbol_count++;
  }
  symbol.operands[0] = may_be_zero;
  return sizes_intern(sizes, symbol);
}

Size size_symbol(SizeTable *sizes, const char *name) { return find_symbol(sizes, name, false); }
Size size_symbol_from_zero(SizeTable *sizes, const char *name) { return find_symbol(sizes, name, true); }
Size size_batch(SizeTable *sizes) { return size_symbol(sizes, "N"); }

int32_t size_symbol_number(const SizeTable *sizes, Size size) {
  const SizeExpression *expression = size_expression(sizes, size);
  return expression && expression->op == SIZE_SYMBOL ? (int32_t)expression->number : -1;
}

Size size_new_count(SizeTable *sizes, Size bound) {
  return sizes_intern(sizes, (SizeExpression){SIZE_COUNT, KILN_INT64, {bound}, (double)sizes->counts.count});
}

int32_t size_count_number(const SizeTable *sizes, Size size) {
  const SizeExpression *expression = size_expression(sizes, size);
  return expression && expression->op == SIZE_COUNT ? (int32_t)expression->number : -1;
}

Size size_count_bound(const SizeTable *sizes, int32_t number) {
  return size_expression(sizes, sizes->counts.items[number])->operands[0];
}

Size size_number(SizeTable *sizes, double number) {
  const bool whole = number == trunc(number) && fabs(number) <= 0x1p53;
  if (whole && !size_is_free((Size)number)) return (Size)number;
  return sizes_intern(sizes, (SizeExpression){SIZE_NUMBER, whole ? KILN_INT64 : KILN_FLOAT64, .number = number});
}

bool size_is_number(const SizeTable *sizes, Size size, double *number) {
  const SizeExpression *expression = size_expression(sizes, size);
  if (size_is_free(size) && !(expression && expression->op == SIZE_NUMBER)) return false;
  *number = expression ? expression->number : (double)size;
  return true;
}
