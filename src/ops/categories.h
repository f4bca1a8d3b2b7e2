// From values to indices and back, as the features of tabular models need it. These follow the conventions of ops.h.
#ifndef KILN_OPS_CATEGORIES_H
#define KILN_OPS_CATEGORIES_H

#include "ops/ops.h"

// The value of each element of x in a table, or the scalar `otherwise`. The keys are a known vector of integers.
Node *op_find_in_table(Graph *graph, Node *x, Node *keys, Node *values, Node *otherwise);
// How many of the boundaries, a known vector, are not above x; as int32. NaN is beyond them all.
Node *op_bucketize(Graph *graph, Node *x, Node *boundaries);
// As np.unravel_index, with the coordinates along a new first axis. `only_if` is as in checked.h.
Node *op_unravel_index(Graph *graph, Node *indices, Node *sizes, Node *only_if);

#endif
