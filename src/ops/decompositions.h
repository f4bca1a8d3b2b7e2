// Ops built from simpler ones, for where there is no op for them. They follow the conventions of ops.h.
#ifndef KILN_OPS_DECOMPOSITIONS_H
#define KILN_OPS_DECOMPOSITIONS_H

#include "ops/ops.h"

bool function_has_decomposition(MapFunction function);
// The result may use functions that have decompositions of their own, but never leads back to this one.
Node *op_map_decomposed(Graph *graph, Map map, Node *const *operands);
// OP_SCATTER as masks and reductions. Every row of x meets every update, so its size is their product.
Node *op_scatter_decomposed(Graph *graph, MapFunction combine, Node *x, Node *indices, Node *updates);

#endif
