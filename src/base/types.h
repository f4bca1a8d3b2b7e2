// Element types: their sizes and names, and conversion between them.
#ifndef KILN_BASE_TYPES_H
#define KILN_BASE_TYPES_H

#include "base/error.h"

bool type_is_known(kiln_type type);
size_t type_size(kiln_type type);
const char *type_name(kiln_type type);

// These take unaligned data. Storing to an integer type rounds towards zero and saturates, and NaN becomes 0.
void elements_to_doubles(kiln_type type, const void *data, size_t count, double *values);
void elements_from_doubles(kiln_type type, const double *values, size_t count, void *data);
void elements_convert(kiln_type from, const void *source, kiln_type to, void *target, size_t count);

#endif
