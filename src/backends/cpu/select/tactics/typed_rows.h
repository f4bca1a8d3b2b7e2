// Element-wise functions as plain loops over each type's own elements, made from the table in graph/functions.h.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_TYPED_ROWS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_TYPED_ROWS_H

#include "graph/node.h"

// X(the type's name after KILN_, its C type)
#define INTEGER_TYPES(X) \
  X(INT8, int8_t)        \
  X(UINT8, uint8_t)      \
  X(INT16, int16_t) X(UINT16, uint16_t) X(INT32, int32_t) X(UINT32, uint32_t) X(INT64, int64_t) X(UINT64, uint64_t)

// Runs a statement for each `i` below `count`. Whole blocks have a fixed length, which compilers turn into vector code.
enum { TYPED_BLOCK = 16 };
#define FOR_EACH_IN_BLOCKS(count, ...)                                     \
  do {                                                                     \
    int64_t start = 0;                                                     \
    for (; start + TYPED_BLOCK <= (count); start += TYPED_BLOCK)           \
      for (int64_t lane = 0, i = start; lane < TYPED_BLOCK; lane++, i++) { \
        __VA_ARGS__;                                                       \
      }                                                                    \
    for (int64_t i = start; i < (count); i++) {                            \
      __VA_ARGS__;                                                         \
    }                                                                      \
  } while (0)

// An operand that the function lacks is not read.
typedef void TypedRow(void *restrict result, const void *restrict first, const void *restrict second,
                      const void *restrict third, int64_t count, const Map *map);

// The row for operands of that type, or NULL. A selection's condition is a bool whatever the type. Of float32 it has
// only what the map kernels lack, and what a scatter needs.
TypedRow *typed_row(MapFunction function, kiln_type type);

#endif
