// Sizes that are known only at run time, as expressions over named symbols: dynamic shapes.
//
// A Size is either a plain number or a handle to an expression in the graph's SizeTable. So shapes and attributes hold
// both kinds in the same integers, and code that only copies or compares sizes serves both. Expressions are kept in a
// normal form and interned, so sizes that are equal for the usual reasons are the same integer. Arithmetic must go
// through the functions below. Handles are large negative numbers that lie far apart, so C's own arithmetic on one
// gives a size that shape_check refuses, and not a wrong one.
//
// Symbol 0 is the batch size N. It appears only in a model's shape arithmetic: a Shape marks its batch axis itself,
// since that mark is also the proof that samples are independent.
//
// A count is a size that depends on the data, such as the number of boxes that suppression keeps. It lies from 0 to its
// bound, which is an expression over symbols and earlier counts. One OP_BIND_COUNT gives it its value during a run.
// Counts are numbered apart from the symbols, since a detector has hundreds and no input's shape holds one.
#ifndef KILN_GRAPH_SIZES_H
#define KILN_GRAPH_SIZES_H

#include "base/bytes.h"
#include "base/hash.h"

typedef int64_t Size;

enum {
  FIRST_SIZE_HANDLE = -(1 << 30),  // they go down from here, and fit an int32
  SIZE_HANDLE_STEP = 1021,
  // What arithmetic gives when it fails: for a foreign handle, too long an expression, or lack of memory.
  SIZE_UNKNOWN = FIRST_SIZE_HANDLE - SIZE_HANDLE_STEP / 2,
  MAX_SYMBOLS = 32,  // with the batch
  BATCH_SYMBOL = 0,
  NO_BOUND = INT32_MAX  // of a count that only the data limits, as in range(n)
};

static inline bool size_is_free(Size size) { return size <= FIRST_SIZE_HANDLE; }
// A number from a file must pass through this, so that it cannot be taken for a handle.
static inline Size plain_size(int64_t number) { return size_is_free(number) ? FIRST_SIZE_HANDLE + 1 : number; }
static inline bool size_looks_like_handle(Size size) {
  return size_is_free(size) && size > INT32_MIN && (FIRST_SIZE_HANDLE - size) % SIZE_HANDLE_STEP == 0;
}

// Plans store these numbers, so new ones go at the end. A model's shape arithmetic may pass through reals, as in
// int(0.7 * height), and those round to their type at each step as they do in the model.
typedef enum SizeOp {
  SIZE_SYMBOL,  // `number` says which, and the first operand is 1 if it may be 0
  SIZE_NUMBER,  // one that a plain Size cannot hold
  SIZE_ADD,
  SIZE_MULTIPLY,
  SIZE_FLOOR_DIVIDE,  // by zero it gives zero
  SIZE_MINIMUM,
  SIZE_MAXIMUM,
  SIZE_DIVIDE,
  SIZE_FLOOR,
  SIZE_TRUNCATE,
  SIZE_ROUND,
  SIZE_LESS,  // these two give 0 or 1
  SIZE_EQUAL,
  SIZE_SELECT,
  SIZE_COUNT,  // `number` says which, and the first operand is its bound
  SIZE_OP_COUNT
} SizeOp;

// A value lies from slope * symbol + low to slope * symbol + high. Keeping one symbol apart is what shows that
// 2 * (H // 2) - H is -1 or 0.
typedef struct Enclosure {
  int32_t symbol;
  double slope, low, high;
} Enclosure;

// The numbers of some counts, in ascending order.
typedef struct CountSet {
  const int32_t *numbers;
  int32_t length;
} CountSet;

typedef struct SizeExpression {
  SizeOp op;
  kiln_type type;    // KILN_INT64 for a whole number, which is exact; else KILN_FLOAT32 or KILN_FLOAT64
  Size operands[3];  // earlier in the table; unused ones are 0
  double number;
  // These follow from the above.
  uint32_t symbols;  // bit s is set when it depends on symbol s
  CountSet counts;   // that it depends on. A count depends on itself alone, and not on what its bound holds
  Enclosure enclosure;
} SizeExpression;

// What a graph needs of its sizes: that `left` equals `right`, or is at least that.
typedef struct SizeRule {
  Size left, right;
  bool equal;
  const char *layer;
} SizeRule;
typedef LIST(SizeRule) SizeRules;

// A zeroed one is empty.
typedef struct SizeTable {
  LIST(SizeExpression) expressions;
  const char *names[MAX_SYMBOLS];
  int32_t symbol_count;  // 0, or with the batch
  LIST(Size) counts;     // by their numbers
  SizeRules *rules;      // while graph_find_rules collects them
  SizeRules stated;      // by the model, as in an assertion. No op implies these, so a plan stores them
  Table by_key;
} SizeTable;

// ---- The table (sizes.c)

void sizes_free(SizeTable *sizes);
kiln_status sizes_copy(const SizeTable *from, SizeTable *to);
// Appends an expression as it is, after checking it. This is for reading a table back.
kiln_status sizes_append(SizeTable *sizes, SizeExpression expression);
// The handle of that expression, with no simplifying. It is for size_algebra.c.
Size sizes_intern(SizeTable *sizes, SizeExpression expression);

static inline Size size_handle(size_t index) { return FIRST_SIZE_HANDLE - (int64_t)index * SIZE_HANDLE_STEP; }
static inline size_t size_index(Size handle) { return (size_t)((FIRST_SIZE_HANDLE - handle) / SIZE_HANDLE_STEP); }
// NULL for a plain number, and for a handle that is not the table's. It moves when the table grows.
const SizeExpression *size_expression(const SizeTable *sizes, Size size);
static inline bool size_is_valid(const SizeTable *sizes, Size size) {
  return !size_is_free(size) || size_expression(sizes, size);
}

// The symbol of that name, which is made if it is new. It stands for any size from 1 up.
Size size_symbol(SizeTable *sizes, const char *name);
// The same, but a new one may be 0 too, as the length of a cache is at first.
Size size_symbol_from_zero(SizeTable *sizes, const char *name);
Size size_batch(SizeTable *sizes);
int32_t size_symbol_number(const SizeTable *sizes, Size size);  // -1 unless it is a symbol alone
uint32_t size_symbols(const SizeTable *sizes, Size size);

// A new count. It is for op_count in ops/counts.h, which also adds the node that binds it.
Size size_new_count(SizeTable *sizes, Size bound);
int32_t size_count_number(const SizeTable *sizes, Size size);  // -1 unless it is a count alone
Size size_count_bound(const SizeTable *sizes, int32_t number);
CountSet size_counts(const SizeTable *sizes, Size size);
static inline bool size_depends_on_data(const SizeTable *sizes, Size size) { return size_counts(sizes, size).length; }
static inline bool size_varies(const SizeTable *sizes, Size size) {
  return size_symbols(sizes, size) || size_depends_on_data(sizes, size);
}

Size size_number(SizeTable *sizes, double number);
bool size_is_number(const SizeTable *sizes, Size size, double *number);
bool size_is_whole(const SizeTable *sizes, Size size);
// Bounds that hold at every size.
double size_least(const SizeTable *sizes, Size size);
double size_greatest(const SizeTable *sizes, Size size);

// ---- Arithmetic (size_algebra.c). On plain numbers it adds nothing to the table, and saturates.

Size size_add(SizeTable *sizes, Size a, Size b);
Size size_subtract(SizeTable *sizes, Size a, Size b);
Size size_multiply(SizeTable *sizes, Size a, Size b);
Size size_floor_divide(SizeTable *sizes, Size a, Size b);
Size size_divide_up(SizeTable *sizes, Size a, Size b);
Size size_modulo(SizeTable *sizes, Size a, Size b);
Size size_minimum(SizeTable *sizes, Size a, Size b);
Size size_maximum(SizeTable *sizes, Size a, Size b);
// Whether b is known to divide a at every size.
bool size_divide_exactly(SizeTable *sizes, Size a, Size b, Size *quotient);
// Any op, on operands that may be reals of that type. Whole operands give an exact result wherever it is whole too.
Size size_apply(SizeTable *sizes, SizeOp op, kiln_type type, Size a, Size b, Size c);
// True only when that holds at every size.
bool size_is_at_least(SizeTable *sizes, Size a, Size b);

// ---- Rules (size_rules.c)

// These are false only when the relation can never hold. Where it depends on the sizes, it becomes one of the graph's
// rules, which each run's sizes are held to.
bool size_require_equal(SizeTable *sizes, Size a, Size b);
bool size_require_at_least(SizeTable *sizes, Size a, Size b);
// Adds a rule to those that the model states. Its layer's name is copied.
kiln_status size_state_rule(SizeTable *sizes, SizeRule rule);
// The same for a size that is 0 or 1, and must be 1.
kiln_status size_state_truth(SizeTable *sizes, Size truth, const char *layer);
// Of two sizes that are required to be equal, the one to go on with.
static inline Size size_simpler(Size a, Size b) { return a > b ? a : b; }

// ---- Values (size_values.c)

// A value for each symbol, by its number.
typedef struct SymbolValues {
  int64_t of[MAX_SYMBOLS];
} SymbolValues;

double size_op_value(SizeOp op, kiln_type type, double a, double b, double c);
// Gives each expression's value, by its index. `counts` has what each count's node gave, by the count's number, and
// that is brought into the range from 0 to the bound. These functions allocate nothing.
void sizes_evaluate_with(const SizeTable *sizes, const SymbolValues *symbols, const int32_t *counts, double *values);
// The same with each count at its bound, or at 1 if it has none.
void sizes_evaluate(const SizeTable *sizes, const SymbolValues *symbols, double *values);
// Changes one count in `values`, and with it whatever comes later in the table, except for the other counts.
void sizes_set_count(const SizeTable *sizes, Size count, int64_t value, double *values);
// Bounds on each expression that hold whatever the counts are, and may be infinite. A size such as 100 - count is not
// at its greatest when the counts are, so memory and grids must be sized by `greatest`.
void sizes_evaluate_bounds(const SizeTable *sizes, const SymbolValues *symbols, double *least, double *greatest);
// The same where some counts are known. `counts` may be NULL, and has a negative number for each of the others.
void sizes_evaluate_bounds_with(const SizeTable *sizes, const SymbolValues *symbols, const int32_t *counts,
                                double *least, double *greatest);
// Of a valid size, from what sizes_evaluate gave.
static inline double size_real_value(const double *values, Size size) {
  return size_is_free(size) ? values[size_index(size)] : (double)size;
}
int64_t size_value(const double *values, Size size);  // it stops at the ends of int32, and one beyond

// For people: "H", "(W + 1) // 2", "count1" or "3". A long one is cut short.
typedef struct SizeText {
  char text[64];
} SizeText;
SizeText size_text(const SizeTable *sizes, Size size);

#endif
