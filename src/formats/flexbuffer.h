// FlexBuffers, the kind of FlatBuffers that has no schema, read in place with every offset checked.
// Nothing here records an error: whatever is missing, damaged or of another kind reads as absent, so lookups chain.
#ifndef KILN_FORMATS_FLEXBUFFER_H
#define KILN_FORMATS_FLEXBUFFER_H

#include "base/bytes.h"

// A zeroed one is absent.
typedef struct FlexValue {
  Span buffer;
  size_t at, width;     // of the value itself, or of the offset to it
  size_t target_width;  // of what an offset leads to
  int type;
} FlexValue;

FlexValue flex_root(Span buffer);
FlexValue flex_member(FlexValue map, const char *key);
FlexValue flex_item(FlexValue vector, size_t index);

// Takes an integer, a real or a bool. It is false, and leaves the result untouched, for anything else.
bool flex_to_number(FlexValue value, double *number);
Span flex_string(FlexValue value);  // empty for anything else

#endif
