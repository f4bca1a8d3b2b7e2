// Small integer helpers, and arithmetic on sizes that notices overflow.
#ifndef KILN_BASE_NUMBERS_H
#define KILN_BASE_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>

// True when the result fits. They take any integer types.
#define checked_add(a, b, result) (!__builtin_add_overflow((a), (b), (result)))
#define checked_multiply(a, b, result) (!__builtin_mul_overflow((a), (b), (result)))

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

#endif
