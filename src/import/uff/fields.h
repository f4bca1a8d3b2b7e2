// The fields of the UFF node in hand.
#ifndef KILN_IMPORT_UFF_FIELDS_H
#define KILN_IMPORT_UFF_FIELDS_H

#include "graph/shape.h"
#include "import/uff/translation.h"

enum { UFF_MOST_VALUES = 2 * MAX_RANK };

typedef struct UffIntegers {
  int64_t values[UFF_MOST_VALUES];
  int count;
} UffIntegers;

// The value that a reference stands for, or else the value itself.
Span uff_resolve(const UffTranslation *uff, Span value);
// The one member that is set, whose number tells the value's kind.
ProtoField uff_member(Span value);
// Empty when absent.
Span uff_field(const UffTranslation *uff, const char *name);
UffIntegers uff_read_integers(Span list);
UffIntegers uff_integers(const UffTranslation *uff, const char *name);
int64_t uff_integer(const UffTranslation *uff, const char *name);
int64_t uff_dtype(Span value);
// An input's order gives each stored axis its place among N, C and the spatial axes, or among K, C and those. This is
// the place of axis 0 or 1, where 2 is the spatial axes; or `usual` if the node does not say.
int64_t uff_place_of_axis(const UffTranslation *uff, int input, int axis, int64_t usual);

// A field that cannot be read must not pass for one that is absent. `known` names the fields of the node's operation,
// and is NULL for a custom one.
bool uff_can_read(const char *known, Span name, ProtoField member);

#endif
