// Normalisations, which follow the conventions of ops.h. Layer and instance norm are its op_normalize.
#ifndef KILN_OPS_NORMALIZATION_H
#define KILN_OPS_NORMALIZATION_H

#include "ops/ops.h"

typedef struct Moments {
  Node *mean, *variance;
} Moments;

// The variance is the biased one.
Moments op_moments(Graph *graph, Node *x, uint32_t axes, bool keep_axes);
// (x - mean) / sqrt(variance + epsilon) * scale + offset, all of which broadcast. With known moments it is one product
// and one sum, which the passes fold into the layer before.
Node *op_batch_norm(Graph *graph, Node *x, Moments moments, double epsilon, Node *scale, Node *offset);
// Normalises each sample's groups of neighbouring channels, which lie along `axis`.
Node *op_group_norm(Graph *graph, Node *x, int64_t axis, int64_t groups, double epsilon);
// x / sqrt(mean of squares + epsilon).
Node *op_rms_norm(Graph *graph, Node *x, uint32_t axes, double epsilon);
// x / sqrt(max(sum of squares, epsilon)).
Node *op_l2_normalize(Graph *graph, Node *x, uint32_t axes, double epsilon);
// x / (bias + alpha * sum of squares)^beta, where the sum takes `radius` channels on each side along the last axis.
Node *op_local_response_norm(Graph *graph, Node *x, int64_t radius, double bias, double alpha, double beta);

#endif
