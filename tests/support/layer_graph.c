// Strings together the blocks that vision networks are made of, with every size and option drawn at random.
#include "support/layer_graph.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "passes/passes.h"
#include "passes/precision.h"
#include "support/layers.h"

static int64_t between(Maker *m, int64_t low, int64_t high) { return random_between(&m->random, low, high); }
static bool one_in(Maker *m, int count) { return between(m, 1, count) == 1; }
#define PICK(m, ...) ((const int64_t[]){__VA_ARGS__}[between((m), 0, DIMS_COUNT(__VA_ARGS__) - 1)])

static int64_t some_channels(Maker *m) {
  return one_in(m, 3) ? PICK(m, 1, 3, 7, 12, 130) : PICK(m, 8, 16, 24, 32, 40, 64, 96);
}
static int64_t channels_of(const Node *x) { return x ? shape_last(&x->shape) : 1; }

static Node *activate(Maker *m, Node *x) {
  static const Map maps[] = {{MAP_COPY},  {MAP_CLAMP, 0, INFINITY}, {MAP_CLAMP, 0, 1.5f}, {MAP_CLAMP, -0.7f, 0.9f},
                             {MAP_SWISH}, {MAP_LEAKY_RELU, 0.3f}};
  x = op_activate(m->graph, maps[between(m, 0, COUNT_OF(maps) - 1)], x);
  return x && one_in(m, 6) ? make_batch_norm(m, x, x->shape.rank - 1) : x;
}

static Node *convolve(Maker *m, Node *x, Sliding sliding, int64_t groups, int64_t filters) {
  const int64_t depth = channels_of(x) / groups;
  const float limit = sqrtf(3.0f / (float)(sliding.size[0] * sliding.size[1] * depth));
  Node *kernel = make_weights(m, SHAPE(sliding.size[0], sliding.size[1], depth, filters), -limit, limit);
  return op_add(m->graph, op_conv(m->graph, x, kernel, &sliding), make_weights(m, SHAPE(filters), -0.5f, 0.5f));
}

static Sliding same(int64_t size, int64_t stride) {
  return (Sliding){{size, size}, {stride, stride}, .padding = PADDING_SAME};
}

// Padded as much as it takes for the window to fit.
static Sliding any_sliding(Maker *m, const Node *x, bool dilates) {
  if (one_in(m, 2)) return same(PICK(m, 1, 3, 3, 5, 7), PICK(m, 1, 1, 2));
  Sliding sliding = {0};
  for (int i = 0; i < 2; i++) {
    sliding.size[i] = PICK(m, 1, 2, 3, 3, 7);
    sliding.stride[i] = PICK(m, 1, 1, 2, 3);
    sliding.dilation[i] = dilates ? PICK(m, 1, 1, 2) : 1;
    const int64_t reach = (sliding.size[i] - 1) * sliding.dilation[i];
    sliding.before[i] = one_in(m, 2) ? 0 : between(m, 0, reach);
    sliding.after[i] =
        max64(one_in(m, 2) ? 0 : between(m, 0, reach), reach + 1 - sliding.before[i] - max64(x->shape.dims[1 + i], 1));
  }
  return sliding;
}

static Node *plain(Maker *m, Node *x) {
  return activate(m, convolve(m, x, any_sliding(m, x, true), 1, some_channels(m)));
}

static Node *grouped(Maker *m, Node *x) {
  const int64_t groups = channels_of(x) % 4 == 0 && one_in(m, 2) ? 4 : channels_of(x);
  return activate(m, convolve(m, x, any_sliding(m, x, true), groups, groups * PICK(m, 1, 1, 2)));
}

static Node *pooled(Maker *m, Node *x) {
  const Sliding sliding = any_sliding(m, x, false);
  return op_pool(m->graph, one_in(m, 2) ? REDUCE_MAX : REDUCE_MEAN, x, &sliding);
}

static Node *separable(Maker *m, Node *x) {
  x = activate(m, convolve(m, x, any_sliding(m, x, true), channels_of(x), channels_of(x)));
  return activate(m, convolve(m, x, same(1, 1), 1, some_channels(m)));
}

static Node *inverted(Maker *m, Node *x) {
  const int64_t wide = some_channels(m);
  Node *y = activate(m, convolve(m, x, same(1, 1), 1, wide));
  y = activate(m, convolve(m, y, same(PICK(m, 3, 5), 1), wide, wide));
  return op_add(m->graph, x, convolve(m, y, same(1, 1), 1, channels_of(x)));
}

// The last block's stride lets the passes subsample this one, which turns its residual into a slice.
static Node *residual(Maker *m, Node *x) {
  Node *y = activate(m, convolve(m, x, same(3, 1), 1, some_channels(m)));
  x = activate(m, op_add(m->graph, x, convolve(m, y, same(1, 1), 1, channels_of(x))));
  return one_in(m, 2) ? convolve(m, x, same(1, 2), 1, some_channels(m)) : x;
}

static Node *shortcut(Maker *m, Node *x) {
  const int64_t stride = PICK(m, 1, 2), filters = some_channels(m);
  const Sliding window = same(3, stride);
  Node *y = activate(m, convolve(m, activate(m, x), same(PICK(m, 1, 3), 1), 1, filters));
  y = one_in(m, 2) ? op_pool(m->graph, REDUCE_MAX, y, &window) : convolve(m, y, window, 1, filters);
  return activate(m, op_add(m->graph, convolve(m, x, same(1, stride), 1, filters), y));
}

static Node *branches(Maker *m, Node *x) {
  Node *parts[3];
  for (int i = 0; i < 3; i++) parts[i] = activate(m, convolve(m, x, same(1, 1), 1, some_channels(m)));
  parts[1] = activate(m, convolve(m, parts[1], (Sliding){{1, 7}, .padding = PADDING_SAME}, 1, some_channels(m)));
  Node *joined = op_concat(m->graph, parts, (int)between(m, 2, 3), -1);
  if (one_in(m, 2)) return joined;
  return op_concat(m->graph, (Node *[]){joined, convolve(m, joined, same(3, 1), 1, 8)}, 2, -1);
}

static Node *excited(Maker *m, Node *x) {
  Node *mean = op_reduce(m->graph, REDUCE_MEAN, x, 6, true);
  Node *gate =
      convolve(m, activate(m, convolve(m, mean, same(1, 1), 1, 8)), same(1, 1), 1, one_in(m, 3) ? 1 : channels_of(x));
  // A longer path than the gate's takes the product into its own epilogue.
  for (int64_t depth = one_in(m, 2) ? 3 : 0; depth; depth--) x = convolve(m, x, same(1, 1), 1, channels_of(x));
  return op_multiply(m->graph, x, op_unary(m->graph, MAP_SIGMOID, gate));
}

static Node *head(Maker *m, Node *x) {
  const bool flattens = node_elements(x) < 4000 && one_in(m, 2);
  x = flattens ? op_relu(m->graph, op_merge_axes(m->graph, x, 1, 4)) : op_reduce(m->graph, REDUCE_MEAN, x, 6, false);
  for (int64_t count = between(m, 1, 2); x && count; count--) x = activate(m, make_dense(m, x, some_channels(m)));
  return x;
}

// Made-up ranges, which give zero points of all sorts and some saturation.
static kiln_status lower_to_int8(Maker *m, const bool *keep_float) {
  Calibrated *nodes = ARENA_NEW(&m->graph->arena, Calibrated, m->graph->nodes.count);
  if (!nodes) return error_status();
  for (size_t i = 0; i < m->graph->nodes.count; i++) {
    const bool rectified = node_is_map(m->graph->nodes.items[i], MAP_CLAMP);
    const float low = rectified ? 0 : random_uniform(&m->random, -4, -1);
    nodes[i] = (Calibrated){true, {low, random_uniform(&m->random, 2, 4)}};
  }
  return precision_lower_to_int8(m->graph, keep_float, &(Calibration){nodes});
}

static kiln_status make(Maker *m, kiln_precision precision, int32_t side) {
  static Node *(*const blocks[])(Maker *, Node *) = {plain,    plain,    grouped,  pooled,   separable,
                                                     inverted, residual, shortcut, branches, excited};
  const int64_t height = side ? between(m, 1, side) : size_symbol(m->graph->sizes, "H"),
                width = side ? between(m, 2, side) : size_symbol(m->graph->sizes, "W"),
                channels = one_in(m, 2) ? between(m, 1, 4) : some_channels(m);
  Node *x = graph_add_input(m->graph, "image", KILN_FLOAT32, &BATCHED_SHAPE(1, height, width, channels));
  if (channels > 4 && !one_in(m, 4)) x = op_unary(m->graph, MAP_TANH, x);  // so that the first layer reads fp16
  for (int64_t count = between(m, 1, 3); x && count; count--) x = blocks[between(m, 0, COUNT_OF(blocks) - 1)](m, x);
  TRY(graph_add_output(m->graph, "result", x && one_in(m, 4) ? head(m, x) : x));
  TRY(graph_tidy(m->graph));
  TRY(passes_optimise(m->graph, precision));
  if (precision == KILN_PRECISION_FP32) return KILN_OK;
  bool *keep_float = HEAP_NEW(bool, m->graph->nodes.count);
  const kiln_status status = !keep_float                        ? error_status()
                             : precision == KILN_PRECISION_INT8 ? lower_to_int8(m, keep_float)
                                                                : precision_lower_to_fp16(m->graph, keep_float);
  free(keep_float);
  TRY(status);
  return graph_tidy(m->graph);
}

Graph *layer_graph(uint64_t seed, kiln_precision precision, int32_t side) {
  Maker maker = {graph_create(), {seed}};
  if (maker.graph && make(&maker, precision, side) == KILN_OK) return maker.graph;
  graph_free(maker.graph);
  return NULL;
}
