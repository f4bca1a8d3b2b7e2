// The activations that are not a single MapFunction. They follow the conventions of ops.h.
#ifndef KILN_OPS_ACTIVATIONS_H
#define KILN_OPS_ACTIVATIONS_H

#include "ops/ops.h"

// SELU is MAP_ELU with these parameters.
#define SELU_ALPHA 1.6732632423543772
#define SELU_SCALE 1.0507009873554805

Node *op_selu(Graph *graph, Node *x);
Node *op_celu(Graph *graph, Node *x, double alpha);
Node *op_softsign(Graph *graph, Node *x);
Node *op_mish(Graph *graph, Node *x);
Node *op_log_sigmoid(Graph *graph, Node *x);
Node *op_squareplus(Graph *graph, Node *x, Node *b);
Node *op_sparse_plus(Graph *graph, Node *x);
Node *op_tanh_shrink(Graph *graph, Node *x);
Node *op_soft_shrink(Graph *graph, Node *x, Node *threshold);
Node *op_hard_shrink(Graph *graph, Node *x, Node *threshold);
// x where it is above the threshold, and else `otherwise`.
Node *op_threshold(Graph *graph, Node *x, Node *threshold, Node *otherwise);
// Above the threshold it is x, up to `top`; elsewhere it is alpha * (x - threshold).
Node *op_general_relu(Graph *graph, Node *x, double alpha, double threshold, Node *top);
// The first half of the axis, gated by the sigmoid of the second.
Node *op_glu(Graph *graph, Node *x, int64_t axis);
Node *op_sparsemax(Graph *graph, Node *x);  // along the last axis

#endif
