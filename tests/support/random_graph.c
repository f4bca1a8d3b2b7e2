// The generator of random graphs. Weights are scaled so that values stay near 1 through any number of layers.
#include "support/random_graph.h"

#include <math.h>

#include "base/numbers.h"
#include "base/types.h"
#include "graph/op_table.h"

typedef struct Maker {
  Graph *graph;
  Random random;
  bool int8;
} Maker;

static int32_t between(Maker *m, int64_t low, int64_t high) { return (int32_t)random_between(&m->random, low, high); }
static bool one_in(Maker *m, int count) { return between(m, 1, count) == 1; }
#define PICK(m, ...) ((const int32_t[]){__VA_ARGS__}[between((m), 0, DIMS_COUNT(__VA_ARGS__) - 1)])

// Counts on, just below and just above the widths of vectors and tiles.
static int32_t some_channels(Maker *m) {
  return one_in(m, 2) ? PICK(m, 1, 3, 8, 16, 24, 32, 48, 64) : one_in(m, 4) ? between(m, 60, 140) : between(m, 1, 40);
}

static Node *quantize(Maker *m, Node *node) {
  float *scale = ARENA_NEW(&m->graph->arena, float, 1);
  if (!scale) return NULL;
  *scale = random_uniform(&m->random, 0.01f, RANDOM_GRAPH_COARSEST_SCALE);
  node->type = KILN_INT8;
  node->quantization = (Quantization){scale, 1, one_in(m, 4) ? INT8_MIN : between(m, -40, 40)};
  return node;
}

static Node *add(Maker *m, Node description, int32_t count, Node **inputs) {
  description.inputs = inputs;
  description.input_count = count;
  Node *node = graph_add(m->graph, &description);
  if (!node || !m->int8 || !node_is_real(node)) return node;
  if ((op_info(node->op)->only_moves || node->op == OP_POOL) && inputs[0]->type == KILN_INT8 && !one_in(m, 8)) {
    node->type = KILN_INT8;
    node->quantization = inputs[0]->quantization;
    return node;
  }
  return one_in(m, inputs[0]->op == OP_INPUT ? 8 : node->op == OP_MAP ? 3 : 2) ? node : quantize(m, node);
}
#define ADD(m, description, ...) \
  add((m), (description), (int32_t)COUNT_OF(((Node *[]){__VA_ARGS__})), (Node *[]){__VA_ARGS__})

static Node *input(Maker *m, kiln_type type, Shape shape) {
  const char *name = arena_printf(&m->graph->arena, "input_%zu", m->graph->inputs.count);
  Node *node = name ? graph_add_input(m->graph, name, type, &shape) : NULL;
  return m->int8 && type == KILN_FLOAT32 ? ADD(m, ((Node){OP_MAP, .as.map = {MAP_COPY}}), node) : node;
}

static Node *constant(Maker *m, Shape shape, float low, float high) {
  void *data;
  Node *node = graph_add_constant(m->graph, KILN_FLOAT32, &shape, &data);
  for (int64_t i = 0; node && i < shape_elements(&shape); i++)
    ((float *)data)[i] = random_uniform(&m->random, low, high);
  return node;
}

static Node *weights(Maker *m, Shape shape) {
  const float limit = sqrtf(3 * (float)shape_last(&shape) / (float)shape_elements(&shape));
  return constant(m, shape, -limit, limit);
}

static Node *int8_weights(Maker *m, Shape shape) {
  void *data;
  const int32_t filters = (int32_t)shape_last(&shape);
  const float limit = sqrtf(3 * (float)filters / (float)shape_elements(&shape));
  float *scales = ARENA_NEW(&m->graph->arena, float, filters);
  Node *node = scales ? graph_add_constant(m->graph, KILN_INT8, &shape, &data) : NULL;
  if (!node) return NULL;
  for (int32_t f = 0; f < filters; f++) scales[f] = random_uniform(&m->random, 0.5f, 1) * limit / INT8_MAX;
  for (int64_t i = 0; i < shape_elements(&shape); i++) ((int8_t *)data)[i] = (int8_t)between(m, -INT8_MAX, INT8_MAX);
  node->quantization = (Quantization){scales, filters, 0};
  return node;
}

static Node *unary(Maker *m, Map map, Node *x) { return ADD(m, ((Node){OP_MAP, .as.map = map}), x); }
static Node *binary(Maker *m, MapFunction function, Node *x, Node *y) {
  return ADD(m, ((Node){OP_MAP, .as.map = {function}}), x, y);
}

// ---- Layers

static Node *activation(Maker *m, Node *x) {
  static const Map maps[] = {
      {MAP_CLAMP, 0, INFINITY}, {MAP_CLAMP, 0, INFINITY}, {MAP_CLAMP, -0.5f, 1}, {MAP_LEAKY_RELU, 0.2f}, {MAP_SWISH},
      {MAP_HARD_SWISH}};
  if (!x || one_in(m, 4)) return x;
  x = unary(m, maps[between(m, 0, COUNT_OF(maps) - 1)], x);
  if (!x || !one_in(m, 5)) return x;
  Shape per_channel = {x->shape.rank};
  for (int axis = 0; axis < x->shape.rank; axis++) per_channel.dims[axis] = 1;
  if (!one_in(m, 3)) per_channel.dims[x->shape.rank - 1] = shape_last(&x->shape);
  x = binary(m, MAP_MULTIPLY, x, constant(m, per_channel, 0.5f, 1.5f));
  return binary(m, MAP_SUBTRACT, constant(m, per_channel, -1, 1), x);
}

static Node *epilogue(Maker *m, Node *x) {
  if (x && one_in(m, 3)) x = binary(m, MAP_ADD, x, input(m, KILN_FLOAT32, x->shape));
  return activation(m, x);
}

static Node *product(Maker *m, Node description, Node *x, Shape kernel_shape) {
  Node *kernel = m->int8 && !one_in(m, 8) ? int8_weights(m, kernel_shape) : weights(m, kernel_shape);
  if (one_in(m, 4)) return ADD(m, description, x, kernel);
  return ADD(m, description, x, kernel, constant(m, SHAPE(shape_last(&kernel_shape)), -0.5f, 0.5f));
}

static Node *convolve(Maker *m, Node *x, Window window, int32_t groups, int64_t filters) {
  if (!x) return NULL;
  return product(m, (Node){OP_CONV, .as.conv = {window, groups}}, x,
                 SHAPE(window.size[0], window.size[1], shape_last(&x->shape) / groups, filters));
}

static Node *pool(Maker *m, Node *x, Window window) {
  return ADD(m, ((Node){OP_POOL, .as.pool = {window, one_in(m, 2) ? REDUCE_MAX : REDUCE_MEAN}}), x);
}

static Window same(int32_t rows, int32_t columns, int32_t stride) {
  return (Window){
      {rows, columns}, {stride, stride}, {1, 1}, {(rows - 1) / 2, (columns - 1) / 2}, {rows / 2, columns / 2}};
}

// Pads each side by anything narrower than the window, or with `wide` sometimes by more.
static Window any_window(Maker *m, bool wide) {
  const int32_t size = PICK(m, 1, 2, 3, 3, 3, 5, 7);
  Window window = same(size, size, PICK(m, 1, 1, 2));
  if (one_in(m, 2)) return window;
  for (int axis = 0; axis < 2; axis++) {
    if (one_in(m, 2)) window.size[axis] = between(m, 1, 5);
    if (one_in(m, 3)) window.stride[axis] = between(m, 1, 4);
    if (wide && one_in(m, 4)) window.dilation[axis] = between(m, 2, 3);
    const int32_t most = (window.size[axis] - 1) * window.dilation[axis] + (wide && one_in(m, 6) ? 3 : 0);
    window.before[axis] = one_in(m, 3) ? 0 : between(m, 0, most);
    window.after[axis] = one_in(m, 3) ? 0 : between(m, 0, most);
  }
  return window;
}

static Node *image_for(Maker *m, const Window *window, int32_t most, int32_t channels) {
  Shape shape = BATCHED_SHAPE(one_in(m, 8) ? 2 : 1, 0, 0, channels);
  for (int axis = 0; axis < 2; axis++) {
    const int64_t extent = (window->size[axis] - 1) * window->dilation[axis] + 1;
    shape.dims[axis + 1] = max64(1, extent - window->before[axis] - window->after[axis]);
    if (!one_in(m, 8)) shape.dims[axis + 1] += between(m, 0, most);
  }
  return input(m, KILN_FLOAT32, shape);
}

static Node *make_convolution(Maker *m) {
  const Window window = any_window(m, true);
  const int32_t groups = one_in(m, 5) ? between(m, 2, 4) : 1;
  if (groups == 1 && one_in(m, 5)) {
    Node *wide = image_for(m, &window, 4, window.size[0] * window.size[1] > 4 ? PICK(m, 16, 48) : PICK(m, 64, 400));
    return epilogue(m, convolve(m, wide, window, 1, 16 * (int64_t)between(m, 1, 5)));
  }
  Node *x = image_for(m, &window, 9, groups > 1 ? groups * between(m, 1, 9) : between(m, 1, 20));
  return epilogue(
      m, convolve(m, x, window, groups, groups * (int64_t)(groups > 1 ? between(m, 1, 20) : some_channels(m))));
}

static Node *make_unit_stride(Maker *m) {
  const int32_t size = PICK(m, 3, 3, 5, 7), form = size == 7 ? between(m, 1, 2) : PICK(m, 0, 0, 1, 2);
  Window window = same(form == 1 ? 1 : size, form == 2 ? 1 : size, 1);
  for (int axis = 0; axis < 2 && one_in(m, 2); axis++) {
    window.before[axis] = between(m, 0, window.size[axis]);
    window.after[axis] = between(m, 0, window.size[axis]);
  }
  Node *x = image_for(m, &window, 14, between(m, 1, 20));
  return epilogue(m, convolve(m, x, window, 1, some_channels(m)));
}

static Node *make_pointwise(Maker *m) {
  const Window window = same(1, 1, PICK(m, 1, 1, 1, 2));
  const int32_t channels = 16 * between(m, 1, 6), filters = 16 * between(m, 1, 10);
  Node *x = image_for(m, &window, 12, channels);
  if (one_in(m, 3)) x = convolve(m, x, same(3, 3, 1), channels, channels);
  x = epilogue(m, convolve(m, x, window, 1, filters));
  return one_in(m, 3) ? convolve(m, x, same(3, 3, PICK(m, 1, 2)), filters, filters) : x;
}

static Node *make_dense(Maker *m) {
  const bool narrow = one_in(m, 4);
  const int64_t depth = narrow ? between(m, 50, 700) : some_channels(m), rows = between(m, 1, narrow ? 3 : 30);
  Node *x = input(m, KILN_FLOAT32, one_in(m, 2) ? BATCHED_SHAPE(1, depth) : BATCHED_SHAPE(1, rows, depth));
  return epilogue(m, product(m, (Node){OP_MATMUL}, x, SHAPE(depth, narrow ? between(m, 1, 3) : some_channels(m))));
}

static Node *make_depthwise(Maker *m) {
  const Window window = any_window(m, true);
  const int32_t channels = some_channels(m);
  return epilogue(m, convolve(m, image_for(m, &window, 24, channels), window, channels, channels));
}

static Node *make_pool(Maker *m) {
  const Window window = any_window(m, false);
  return epilogue(m, pool(m, image_for(m, &window, 24, some_channels(m)), window));
}

// ---- Blocks, which keep the image's size unless they say otherwise

static Node *layer(Maker *m, Node *x, Window window, int64_t filters) {
  return activation(m, convolve(m, x, window, 1, filters));
}

static Node *concat(Maker *m, int32_t count, Node **parts) {
  return add(m, (Node){OP_CONCAT, .as.concat = {3}}, count, parts);
}

static Node *slice(Maker *m, Node *x, int32_t stride, int32_t first_channel, int64_t channels) {
  if (!x) return NULL;
  const int64_t *dims = x->shape.dims;
  return ADD(m,
             ((Node){OP_SLICE,
                     .shape = BATCHED_SHAPE(dims[0], divide_up(dims[1], stride), divide_up(dims[2], stride), channels),
                     .as.slice = {{0, 0, 0, first_channel}, {1, stride, stride, 1}}}),
             x);
}

static Node *residual_block(Maker *m, Node *x) {
  const int32_t stride = PICK(m, 1, 1, 2);
  const int64_t channels = shape_last(&x->shape);
  Node *y = layer(m, layer(m, x, same(1, 1, 1), between(m, 4, 18)), same(3, 3, stride), between(m, 4, 18));
  Node *skip = one_in(m, 3) ? convolve(m, x, same(1, 1, stride), 1, channels)
               : stride > 1 ? slice(m, x, stride, 0, channels)
                            : x;
  return activation(m, binary(m, MAP_ADD, convolve(m, y, same(1, 1, 1), 1, channels), skip));
}

static Node *inverted_block(Maker *m, Node *x) {
  const int32_t stride = PICK(m, 1, 1, 2), size = PICK(m, 3, 3, 5), wide = one_in(m, 3) ? 48 : between(m, 8, 50);
  Node *y = activation(m, convolve(m, layer(m, x, same(1, 1, 1), wide), same(size, size, stride), wide, wide));
  y = convolve(m, y, same(1, 1, 1), 1, shape_last(&x->shape));
  return stride == 1 ? binary(m, MAP_ADD, x, y) : y;
}

static Node *branching_block(Maker *m, Node *x) {
  const int32_t first = between(m, 1, 17), second = between(m, 1, 17);
  Node *siblings = layer(m, x, same(1, 1, 1), first + second);
  Node *long_way = layer(m, layer(m, slice(m, siblings, 1, first, second), same(1, 7, 1), 6), same(7, 1, 1), 5);
  Node *parts[] = {long_way, slice(m, siblings, 1, 0, first), pool(m, x, same(3, 3, 1)), x};
  Node *joined = concat(m, between(m, 2, 4), parts);
  if (one_in(m, 2)) joined = concat(m, 2, (Node *[]){joined, layer(m, activation(m, joined), same(3, 3, 1), 4)});
  return layer(m, joined, same(1, 1, 1), between(m, 3, 20));
}

static Node *u_block(Maker *m, Node *x) {
  Node *skip = layer(m, layer(m, x, same(3, 3, 1), between(m, 3, 17)), same(3, 3, 1), between(m, 3, 17));
  const int32_t size = between(m, 2, 3), channels = between(m, 3, 17);
  Node *low = layer(m, pool(m, skip, same(size, size, 2)), same(3, 3, 1), channels);
  Node resize = {OP_RESIZE, .shape = x->shape};
  resize.shape.dims[3] = channels;
  resize.as.resize.interpolation = between(m, RESIZE_NEAREST, RESIZE_LINEAR);
  resize.as.resize.corners = between(m, CORNERS_LEGACY, CORNERS_ALIGNED);
  return layer(m, concat(m, 2, (Node *[]){ADD(m, resize, low), skip}), same(3, 3, 1), between(m, 3, 9));
}

static Node *plain_block(Maker *m, Node *x) {
  x = layer(m, x, same(3, 3, PICK(m, 1, 2)), between(m, 3, 17));
  return pool(m, layer(m, x, same(3, 3, 1), between(m, 3, 17)), same(3, 3, PICK(m, 1, 2)));
}

static Node *excited_block(Maker *m, Node *x) {
  Node *mean = ADD(m, ((Node){OP_REDUCE, .as.reduce = {REDUCE_MEAN, 1, 2}}), x);
  Node *gate = convolve(m, layer(m, mean, same(1, 1, 1), 4), same(1, 1, 1), 1, shape_last(&x->shape));
  return binary(m, MAP_MULTIPLY, x, unary(m, (Map){MAP_SIGMOID}, gate));
}

static Node *make_blocks(Maker *m) {
  static Node *(*const blocks[])(Maker *, Node *) = {residual_block, inverted_block, branching_block,
                                                     u_block,        plain_block,    excited_block};
  const int32_t height = between(m, 3, 26), width = between(m, 3, 14);
  Node *x = input(m, KILN_FLOAT32, BATCHED_SHAPE(1, height, width, one_in(m, 4) ? 16 : between(m, 1, 17)));
  // An int8 value that rounds the other way spreads with every layer, so those graphs stay shallow and have no head.
  for (int count = m->int8 ? 1 : between(m, 1, 3); x && count; count--)
    x = blocks[between(m, 0, COUNT_OF(blocks) - 1)](m, x);
  if (!x || m->int8 || !one_in(m, 3)) return x;
  x = ADD(m, ((Node){OP_RESHAPE, .shape = BATCHED_SHAPE(1, node_elements(x))}), x);
  return x ? product(m, (Node){OP_MATMUL}, x, SHAPE(node_elements(x), between(m, 1, 10))) : NULL;
}

// ---- Other ops

static Node *any_tensor(Maker *m, kiln_type type) {
  Shape shape = {between(m, 2, 5), 1, {1}};
  for (int axis = 1; axis < shape.rank; axis++) shape.dims[axis] = between(m, 1, 5);
  shape.dims[between(m, 1, shape.rank - 1)] = shape.rank == 2 ? between(m, 1, 5000) : some_channels(m);
  return input(m, type, shape);
}

static Node *broadcast_operand(Maker *m, const Node *x) {
  Shape shape = x->shape;
  for (int axis = 1; axis < shape.rank; axis++) shape.dims[axis] = one_in(m, 2) ? 1 : shape.dims[axis];
  if (one_in(m, 2)) return unary(m, (Map){MAP_EXP}, input(m, KILN_FLOAT32, shape));
  shape.batched = 0;
  return constant(m, shape, 0.5f, 2);
}

// Only functions that are continuous and well conditioned here, so that the two sides can be compared closely.
static Node *make_maps(Maker *m) {
  static const Map maps[] = {
      {MAP_COPY},      {MAP_NEGATE},  {MAP_ABS},      {MAP_TANH},         {MAP_ERF},
      {MAP_SIGMOID},   {MAP_GELU},    {MAP_SOFTPLUS}, {MAP_ELU, 1.5f, 2}, {MAP_HARD_SIGMOID, 0.4f, 0.5f},
      {MAP_GELU_TANH}, {MAP_SIN},     {MAP_ADD},      {MAP_SUBTRACT},     {MAP_MULTIPLY},
      {MAP_DIVIDE},    {MAP_MINIMUM}, {MAP_MAXIMUM},  {MAP_PRELU}};
  Node *x = any_tensor(m, KILN_FLOAT32);
  for (int count = between(m, 1, 10); x && count; count--) {
    const Map map = maps[between(m, 0, COUNT_OF(maps) - 1)];
    if (function_info(map.function)->operands == 1) {
      x = one_in(m, 4) ? activation(m, x) : unary(m, map, x);
      continue;
    }
    Node *y = broadcast_operand(m, x);
    x = map.function != MAP_DIVIDE && one_in(m, 2) ? binary(m, map.function, y, x) : binary(m, map.function, x, y);
  }
  return x;
}

static Node *move(Maker *m, Node *x) {
  const int32_t rank = x->shape.rank, axis = between(m, 1, rank - 1);
  Node node = {PICK(m, OP_TRANSPOSE, OP_SLICE, OP_PAD, OP_CONCAT, OP_GATHER, OP_BROADCAST, OP_RESHAPE),
               .shape = x->shape};
  for (int32_t i = 0; i < rank; i++) {
    const int32_t size = (int32_t)x->shape.dims[i];
    const bool changes = i > 0 && one_in(m, 2);
    if (node.op == OP_TRANSPOSE) {
      const int32_t other = i ? between(m, 1, i) : 0;
      node.as.transpose.order[i] = node.as.transpose.order[other];
      node.as.transpose.order[other] = i;
    } else if (node.op == OP_SLICE) {
      const int32_t start = node.as.slice.start[i] = changes ? between(m, 0, size - 1) : 0;
      const int32_t step = node.as.slice.step[i] = changes ? PICK(m, 1, 1, 2, -1, -3) : 1;
      node.shape.dims[i] = step > 0 ? divide_up(size - start, step) : start / -step + 1;
    } else if (node.op == OP_PAD && changes) {
      node.as.pad.mode = between(m, PAD_CONSTANT, PAD_EDGE);
      node.as.pad.value = 1;
      node.as.pad.before[i] = between(m, 0, min64(size - 1, 3));
      node.as.pad.after[i] = between(m, 0, min64(size - 1, 3));
    } else if (node.op == OP_BROADCAST && changes && size == 1) {
      node.shape.dims[i] = between(m, 2, 9);
    }
  }
  if (node.op == OP_RESHAPE) {
    node.shape.dims[axis] = x->shape.dims[rank - 1];
    node.shape.dims[rank - 1] = x->shape.dims[axis];
  }
  if (node.op == OP_CONCAT)
    return ADD(m, ((Node){OP_CONCAT, .as.concat = {axis}}), x,
               input(m, node_is_real(x) ? KILN_FLOAT32 : x->type, x->shape), x);
  if (node.op != OP_GATHER) return ADD(m, node, x);
  return ADD(m, ((Node){OP_GATHER, .as.gather = {axis, 1}}), x,
             input(m, KILN_INT32, BATCHED_SHAPE(1, between(m, 1, 6))));
}

static Node *make_moves(Maker *m) {
  Node *x = any_tensor(m, PICK(m, KILN_FLOAT32, KILN_FLOAT32, KILN_INT32, KILN_UINT8));
  for (int count = between(m, 1, 4); x && count; count--) x = move(m, x);
  return x;
}

static Node *make_axes(Maker *m) {
  Node *x = any_tensor(m, KILN_FLOAT32);
  if (!x) return NULL;
  Node node = {PICK(m, OP_REDUCE, OP_REDUCE, OP_SOFTMAX, OP_NORMALIZE)};
  if (node.op == OP_SOFTMAX) node.as.softmax.logarithm = one_in(m, 2);
  if (node.op == OP_NORMALIZE) node.as.normalize.epsilon = 1e-3f;
  if (node.op == OP_REDUCE) {
    node.as.reduce.reduction = PICK(m, REDUCE_SUM, REDUCE_MEAN, REDUCE_MIN, REDUCE_MAX, REDUCE_ARG_MAX);
    node.as.reduce.first_axis = between(m, 1, x->shape.rank - 1);
    node.as.reduce.axis_count = between(m, 1, x->shape.rank - node.as.reduce.first_axis);
  }
  return ADD(m, node, x);
}

static Node *make_matmul(Maker *m) {
  const int64_t heads = between(m, 1, 3), rows = one_in(m, 10) ? 200 : between(m, 1, 20), depth = between(m, 1, 33);
  const int64_t columns = some_channels(m);
  Node *x = input(m, KILN_FLOAT32, BATCHED_SHAPE(1, one_in(m, 4) ? 1 : heads, rows, depth));
  if (one_in(m, 4)) return ADD(m, (Node){OP_MATMUL}, x, weights(m, SHAPE(1, heads, depth, columns)));
  return ADD(m, (Node){OP_MATMUL}, x,
             input(m, KILN_FLOAT32, BATCHED_SHAPE(1, one_in(m, 4) ? 1 : heads, depth, columns)));
}

static Node *make_recurrent(Maker *m) {
  const Cell cell = between(m, CELL_SIMPLE, CELL_GRU_RESET_AFTER);
  const int64_t units = some_channels(m), steps = between(m, 1, 6), width = units * cell_gates(cell);
  Node node = {OP_RECURRENT, .as.recurrent = {cell, {MAP_TANH}, {MAP_SIGMOID}, one_in(m, 2)}};
  if (one_in(m, 3)) node.as.recurrent.gate = (Map){MAP_HARD_SIGMOID, 0.2f, 0.5f};
  if (one_in(m, 3)) node.as.recurrent.activation = (Map){MAP_CLAMP, 0, INFINITY};
  Node *inputs[RECURRENT_MASK + 1] = {input(m, KILN_FLOAT32, BATCHED_SHAPE(1, steps, width))};
  inputs[RECURRENT_KERNEL] = weights(m, SHAPE(units, width));
  inputs[RECURRENT_BIAS] = constant(m, SHAPE(width), -0.5f, 0.5f);
  inputs[RECURRENT_STATE] = input(m, KILN_FLOAT32, BATCHED_SHAPE(1, cell_states(cell), units));
  const bool masked = one_in(m, 2);
  if (masked) inputs[RECURRENT_MASK] = input(m, KILN_BOOL, BATCHED_SHAPE(1, steps));
  return add(m, node, RECURRENT_MASK + masked, inputs);
}

static const struct {
  const char *name;
  Node *(*make)(Maker *m);
} families[FAMILY_COUNT] = {
    [FAMILY_CONVOLUTION] = {"convolution", make_convolution},
    [FAMILY_UNIT_STRIDE] = {"unit stride", make_unit_stride},
    [FAMILY_DENSE] = {"dense", make_dense},
    [FAMILY_DEPTHWISE] = {"depthwise", make_depthwise},
    [FAMILY_POOL] = {"pool", make_pool},
    [FAMILY_BLOCKS] = {"blocks", make_blocks},
    [FAMILY_MAPS] = {"maps", make_maps},
    [FAMILY_MOVES] = {"moves", make_moves},
    [FAMILY_AXES] = {"axes", make_axes},
    [FAMILY_MATMUL] = {"matmul", make_matmul},
    [FAMILY_RECURRENT] = {"recurrent", make_recurrent},
    [FAMILY_POINTWISE] = {"pointwise", make_pointwise},
};

const char *graph_family_name(GraphFamily family) { return families[family].name; }

static Node *as_port(Maker *m, Node *x) {
  m->int8 = false;
  return x && x->type == KILN_INT8 ? unary(m, (Map){MAP_COPY}, x) : x;
}

static Graph *make_graph(GraphFamily family, uint64_t seed, bool int8) {
  enum { SEED_STEP = 11 };  // fixed, so that a new family leaves each seed of the others its graph
  Maker m = {graph_create(), {seed * SEED_STEP + family}, int8};
  if (!m.graph) return NULL;
  if (graph_begin_layer(m.graph, families[family].name) == KILN_OK &&
      graph_add_output(m.graph, "output", as_port(&m, families[family].make(&m))) == KILN_OK &&
      graph_tidy(m.graph) == KILN_OK && graph_verify(m.graph) == KILN_OK)
    return m.graph;
  graph_free(m.graph);
  return NULL;
}

Graph *random_graph(GraphFamily family, uint64_t seed) { return make_graph(family, seed, false); }
Graph *random_int8_graph(GraphFamily family, uint64_t seed) { return make_graph(family, seed, true); }

void *random_input(const Port *port, int32_t samples, Random *random) {
  const Node *node = port->node;
  const size_t count = (size_t)node_elements(node) * (node->shape.batched ? (size_t)samples : 1);
  void *data = heap_array(count, type_size(node->type));
  for (size_t i = 0; data && i < count; i++) {
    const double value = node_is_real(node)         ? random_uniform(random, -1.5f, 1.5f)
                         : node->type == KILN_BOOL  ? (double)random_between(random, 0, 1)
                         : node->type == KILN_UINT8 ? (double)random_between(random, 0, 255)
                                                    : (double)random_between(random, -1, 5);
    node_store(node, &value, i, 1, data);
  }
  return data;
}
