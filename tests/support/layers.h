// Layers with seeded weights, spelled as importers spell them, and whole networks of them for testing passes.
#ifndef KILN_TESTS_SUPPORT_LAYERS_H
#define KILN_TESTS_SUPPORT_LAYERS_H

#include "base/random.h"
#include "ops/ops.h"

typedef struct Maker {
  Graph *graph;
  Random random;
} Maker;

Node *make_weights(Maker *maker, Shape shape, float low, float high);
// With "same" padding and a bias. `filters` of 0 makes it depthwise.
Node *make_conv(Maker *maker, Node *x, int size, int stride, int64_t filters);
Node *make_dense(Maker *maker, Node *x, int64_t units);
// (x - mean) / deviation * gamma + beta, along `axis`.
Node *make_batch_norm(Maker *maker, Node *x, int axis);
// Marks `x` as the result of the layer that was begun last, and begins one called `next`.
Node *make_end_layer(Maker *maker, Node *x, const char *next);

// A tidy network with branches, in one or two dimensions, with its channels first or last.
Graph *make_network(uint64_t seed);

#endif
