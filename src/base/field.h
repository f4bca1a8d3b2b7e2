// Describes the members of a struct, so that one table can drive whatever prints or stores it.
#ifndef KILN_BASE_FIELD_H
#define KILN_BASE_FIELD_H

#include <stddef.h>

// A FIELD_SIZE is an integer that may be a free size (graph/sizes.h).
typedef enum FieldKind { FIELD_INTEGER, FIELD_REAL, FIELD_CHOICE, FIELD_SIZE } FieldKind;

// `count` four-byte values at `offset`. A table has at most 64 fields, and ends with one that has no name.
typedef struct Field {
  const char *name;
  FieldKind kind;
  size_t offset;
  int count;
  const char *(*choice)(int value);  // for FIELD_CHOICE: the value's name, or NULL just past the last
} Field;

#endif
