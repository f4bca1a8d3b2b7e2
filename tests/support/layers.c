// Builds layers and random networks.
#include "support/layers.h"

#include <math.h>
#include <stdio.h>

Node *make_weights(Maker *maker, Shape shape, float low, float high) {
  void *data;
  Node *node = graph_add_constant(maker->graph, KILN_FLOAT32, &shape, &data);
  for (int64_t i = 0; node && i < node_elements(node); i++)
    ((float *)data)[i] = random_uniform(&maker->random, low, high);
  return node;
}

static Node *convolve(Maker *maker, Node *x, int size, int64_t filters, const Sliding *sliding) {
  const int64_t channels = shape_last(&x->shape);
  Shape kernel = SCALAR_SHAPE;
  for (int axis = 2; axis < x->shape.rank; axis++) shape_append(&kernel, (Dim){size, false});
  shape_append(&kernel, (Dim){filters ? channels : 1, false});
  const float limit = sqrtf(4.0f / (float)shape_elements(&kernel));
  shape_append(&kernel, (Dim){filters ? filters : channels, false});
  Node *y = op_conv(maker->graph, x, make_weights(maker, kernel, -limit, limit), sliding);
  return op_add(maker->graph, y, make_weights(maker, SHAPE(shape_last(&kernel)), -0.3f, 0.3f));
}

Node *make_conv(Maker *maker, Node *x, int size, int stride, int64_t filters) {
  return convolve(maker, x, size, filters, &(Sliding){.stride = {stride, stride}, .padding = PADDING_SAME});
}

Node *make_dense(Maker *maker, Node *x, int64_t units) {
  const float limit = sqrtf(4.0f / (float)shape_last(&x->shape));
  Node *kernel = make_weights(maker, SHAPE(shape_last(&x->shape), units), -limit, limit);
  return op_add(maker->graph, op_matmul(maker->graph, x, kernel), make_weights(maker, SHAPE(units), -0.3f, 0.3f));
}

Node *make_batch_norm(Maker *maker, Node *x, int axis) {
  static const MapFunction steps[] = {MAP_SUBTRACT, MAP_DIVIDE, MAP_MULTIPLY, MAP_ADD};
  Shape shape = SHAPE(x->shape.dims[axis]);
  for (int later = axis + 1; later < x->shape.rank; later++) shape_append(&shape, (Dim){1, false});
  for (int i = 0; i < 4; i++) {
    const bool scales = i == 1 || i == 2;
    x = op_binary(maker->graph, steps[i], x, make_weights(maker, shape, scales ? 0.7f : -0.4f, scales ? 1.4f : 0.4f));
  }
  return x;
}

Node *make_end_layer(Maker *maker, Node *x, const char *next) {
  if (x && !x->result_of) x->result_of = maker->graph->layer;
  return graph_begin_layer(maker->graph, next) == KILN_OK ? x : NULL;
}

typedef struct Network {
  Maker maker;
  bool channels_first;
} Network;

static int pick(Network *network, int low, int high) { return (int)random_between(&network->maker.random, low, high); }
static int channel_axis(const Network *network, const Node *x) {
  return network->channels_first ? 1 : x->shape.rank - 1;
}
static Node *to_last(Network *network, Node *x) {
  return op_move_axis(network->maker.graph, x, channel_axis(network, x), -1);
}
static Node *from_last(Network *network, Node *x) {
  return op_move_axis(network->maker.graph, x, -1, channel_axis(network, x));
}

static Node *conv_layer(Network *network, Node *x, int size, int stride, int64_t filters) {
  return from_last(network, make_conv(&network->maker, to_last(network, x), size, stride, filters));
}

static Node *any_conv(Network *network, Node *x) {
  const int size = pick(network, 1, 3), stride = pick(network, 1, 2);
  return conv_layer(network, x, size, stride, pick(network, 0, 5));
}

static Node *strided_pointwise(Network *network, Node *x) { return conv_layer(network, x, 1, 2, pick(network, 1, 5)); }
static Node *batch_norm(Network *network, Node *x) {
  return make_batch_norm(&network->maker, x, channel_axis(network, x));
}

static Node *activation(Network *network, Node *x) {
  Graph *graph = network->maker.graph;
  switch (pick(network, 0, 5)) {
    case 0: return op_relu(graph, x);
    case 1:
      return op_binary(graph, MAP_MINIMUM, op_binary(graph, MAP_MAXIMUM, x, op_real(graph, 0)), op_real(graph, 1.5));
    case 2: return op_multiply(graph, x, op_unary(graph, MAP_SIGMOID, x));
    case 3: return op_subtract(graph, op_real(graph, 0.25), op_divide(graph, x, op_real(graph, 1.5)));
    case 4: return op_binary(graph, MAP_MAXIMUM, op_multiply(graph, x, op_real(graph, 0.1)), x);
    default: return op_unary(graph, MAP_TANH, x);
  }
}

static Node *padded_window(Network *network, Node *x) {
  Graph *graph = network->maker.graph;
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  for (int axis = 1; axis < x->shape.rank; axis++) {
    if (axis == channel_axis(network, x)) continue;
    before[axis] = pick(network, 1, 3);
    after[axis] = pick(network, 1, 2);
  }
  if (pick(network, 0, 1)) x = op_relu(graph, x);
  x = to_last(network, op_pad(graph, x, before, after, PAD_CONSTANT, pick(network, 0, 4) ? 0 : 0.5));
  const int kind = pick(network, 0, 3), stride = pick(network, 1, 2);
  const Sliding sliding = {.size = {3, 3}, .stride = {stride, stride}};
  return from_last(network, kind < 2 ? convolve(&network->maker, x, 3, 3 * kind, &sliding)
                                     : op_pool(graph, kind == 2 ? REDUCE_MAX : REDUCE_MEAN, x, &sliding));
}

static Node *residual(Network *network, Node *x) {
  Node *y = activation(network, conv_layer(network, x, 3, 1, pick(network, 1, 4)));
  y = batch_norm(network, conv_layer(network, y, 1, 1, x->shape.dims[channel_axis(network, x)]));
  return op_relu(network->maker.graph, op_add(network->maker.graph, x, y));
}

static Node *branches(Network *network, Node *x) {
  Node *parts[2] = {x, conv_layer(network, x, 1, 1, pick(network, 1, 3))};
  if (pick(network, 0, 1)) parts[0] = activation(network, x);
  return op_concat(network->maker.graph, parts, 2, channel_axis(network, x));
}

static Node *squeeze_excite(Network *network, Node *x) {
  Graph *graph = network->maker.graph;
  const uint32_t pixels = ((1u << x->shape.rank) - 2) & ~(1u << channel_axis(network, x));
  Node *gate =
      op_unary(graph, MAP_SIGMOID, conv_layer(network, op_reduce(graph, REDUCE_MEAN, x, pixels, true), 1, 1, 0));
  return op_multiply(graph, x, pick(network, 0, 1) ? gate : op_broadcast(graph, gate, x->shape));
}

static Node *strided_slice_layer(Network *network, Node *x) {
  Subscript subscripts[MAX_RANK] = {{0}};
  const int64_t step = pick(network, 0, 4) ? 2 : -1;
  for (int axis = 1; axis < x->shape.rank; axis++)
    if (axis != channel_axis(network, x))
      subscripts[axis] =
          (Subscript){.step = step, .has_start = x->shape.dims[axis] > 1 && !pick(network, 0, 4), .start = {1, false}};
  return op_subscript(network->maker.graph, x, subscripts, x->shape.rank);
}

static Node *whole_or_single_pool(Network *network, Node *x) {
  x = to_last(network, x);
  const Sliding whole = {.size = {x->shape.dims[1], x->shape.dims[2]}}, single = {.size = {1, 1}, .stride = {2, 2}};
  const Reduction reduction = pick(network, 0, 1) ? REDUCE_MAX : REDUCE_MEAN;
  return from_last(network, op_pool(network->maker.graph, reduction, x, pick(network, 0, 3) ? &single : &whole));
}

static Node *(*const layer_kinds[])(Network *network, Node *x) = {
    any_conv, any_conv, strided_pointwise, batch_norm,     batch_norm,          activation,           activation,
    residual, branches, padded_window,     squeeze_excite, strided_slice_layer, whole_or_single_pool,
};

Graph *make_network(uint64_t seed) {
  Network network = {{graph_create(), {seed}}};
  Graph *graph = network.maker.graph;
  network.channels_first = pick(&network, 0, 1);
  Shape shape = BATCHED_SHAPE(1);
  for (int axes = pick(&network, 0, 3) ? 2 : 1; axes > 0; axes--)
    shape_append(&shape, (Dim){pick(&network, 3, 9), false});
  shape_append(&shape, (Dim){pick(&network, 1, 4), false});
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &shape);
  kiln_status status = KILN_OK;
  for (int layer = pick(&network, 2, 9); layer > 0 && x && status == KILN_OK; layer--) {
    char name[32];
    snprintf(name, sizeof name, "layer_%d", layer);
    x = make_end_layer(&network.maker, x, name);
    x = layer_kinds[pick(&network, 0, COUNT_OF(layer_kinds) - 1)](&network, x);
    if (!pick(&network, 0, 11)) status = graph_add_output(graph, name, x);
  }
  x = make_end_layer(&network.maker, x, "head");
  if (x && pick(&network, 0, 1)) x = make_dense(&network.maker, op_merge_axes(graph, x, 1, x->shape.rank), 4);
  if (status == KILN_OK && graph_add_output(graph, "y", x) == KILN_OK && graph_tidy(graph) == KILN_OK) return graph;
  graph_free(graph);
  return NULL;
}
