// Element types: one table of their traits, and conversion between them.
#ifndef KILN_BASE_TYPES_H
#define KILN_BASE_TYPES_H

#include "base/error.h"

typedef enum TypeKind { TYPE_REAL, TYPE_SIGNED, TYPE_UNSIGNED, TYPE_BOOL } TypeKind;

typedef struct TypeTraits {
  const char *name;      // NumPy's
  const char *spelling;  // in CUDA C++, which has no <stdint.h>
  TypeKind kind;
  int bits;       // that an element takes in memory
  int digits;     // binary digits of a significand or a magnitude: every whole number below 2^digits is held exactly
  int64_t least;  // the range of an integer or a bool
  uint64_t greatest;
} TypeTraits;

bool type_is_known(kiln_type type);
const TypeTraits *type_traits(kiln_type type);
size_t type_size(kiln_type type);
const char *type_name(kiln_type type);
static inline bool type_is_real(kiln_type type) { return type_traits(type)->kind == TYPE_REAL; }
static inline bool type_is_integer(kiln_type type) { return !type_is_real(type) && type != KILN_BOOL; }
// Whether every value of `other` is a value of `type` too.
bool type_holds(kiln_type type, kiln_type other);

// All of these take unaligned data.

// Storing a double to an integer type rounds towards zero and saturates, and NaN becomes 0.
void elements_to_doubles(kiln_type type, const void *data, size_t count, double *values);
void elements_from_doubles(kiln_type type, const double *values, size_t count, void *data);
// For integers and bools. A uint64 keeps its bits, and storing wraps round, except that a bool is x != 0.
void elements_to_integers(kiln_type type, const void *data, size_t count, int64_t *values);
void elements_from_integers(kiln_type type, const int64_t *values, size_t count, void *data);
// Gives the nearest value that the target can hold, or for a real that becomes an integer, the next towards zero.
void elements_convert(kiln_type from, const void *source, kiln_type to, void *target, size_t count);
// The position of the first element that lies outside the range of the integer type `to`, or else `count`.
size_t elements_first_outside(kiln_type from, const void *source, kiln_type to, size_t count);

// An element with all its digits, for messages.
typedef struct ElementText {
  char text[32];
} ElementText;
ElementText element_text(kiln_type type, const void *element);

#endif
