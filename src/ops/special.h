// Special functions, built from the functions in ops.h, whose conventions they follow.
#ifndef KILN_OPS_SPECIAL_H
#define KILN_OPS_SPECIAL_H

#include "ops/ops.h"

Node *op_zeta(Graph *graph, Node *s, Node *q);       // Hurwitz's
Node *op_digamma(Graph *graph, Node *x);             // NaN at its poles
Node *op_polygamma(Graph *graph, Node *n, Node *x);  // for a whole n

#endif
