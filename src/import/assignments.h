// The "NAME=VALUE" strings with which the user gives shapes and pins placeholders.
#ifndef KILN_IMPORT_ASSIGNMENTS_H
#define KILN_IMPORT_ASSIGNMENTS_H

#include <kiln/build.h>

#include "base/bytes.h"
#include "graph/shape.h"

typedef struct Assignment {
  Span name;  // empty when there is no "NAME="
  const char *value;
} Assignment;

Assignment assignment_split(const char *text);
// TensorFlow's "x:0" and "x" are the same tensor.
bool assignment_is_for(Assignment assignment, const char *name);
// The value of the entry for `name`, or NULL. An entry with no name counts only if `take_unnamed`.
const char *assignments_find(const char *const *list, const char *name, bool take_unnamed);

typedef struct WrittenShape {
  Shape shape;             // 1 where a size is free
  char letters[MAX_RANK];  // for those sizes a capital, or '?' for one with no name; else 0
} WrittenShape;

// "NxHxWx3", or "scalar" or nothing.
kiln_status assignment_parse_free_shape(const char *value, WrittenShape *written);
// The same for the shape of data, in which only the batch may be free.
kiln_status assignment_parse_shape(const char *value, Shape *shape);
// "0.5,true,3". Counts the values, and stores them too unless `values` is NULL.
kiln_status assignment_parse_values(const char *value, double *values, int64_t *count);

// Checks the syntax of `shapes`, `sample_shapes` and `constants`, and that none gives one tensor two values.
kiln_status assignments_check(const kiln_build_options *options);

#endif
