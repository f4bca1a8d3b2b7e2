// The graphs of one op, and their inputs.
#include "support/cpu_op_sweep.h"

#include <math.h>
#include <string.h>

#include "support/cpu_sweep.h"

typedef struct Maker {
  Graph *graph;
  Random random;
} Maker;

static int32_t between(Maker *m, int64_t low, int64_t high) { return (int32_t)random_between(&m->random, low, high); }
#define PICK(m, ...) ((const int32_t[]){__VA_ARGS__}[between((m), 0, DIMS_COUNT(__VA_ARGS__) - 1)])

static kiln_type some_number_type(Maker *m) {
  return PICK(m, KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT64, KILN_INT8, KILN_UINT8,
              KILN_INT16, KILN_UINT16, KILN_INT32, KILN_INT32, KILN_UINT32, KILN_INT64, KILN_UINT64);
}
static kiln_type some_type(Maker *m) { return between(m, 0, 9) ? some_number_type(m) : KILN_BOOL; }

// One axis is long, so that there are several blocks, and the others are around the widths of vectors.
static Shape some_shape(Maker *m) {
  Shape shape = BATCHED_SHAPE(1, 1, 1);
  const int32_t long_axis = between(m, 1, 2);
  shape.dims[3 - long_axis] = PICK(m, 1, 2, 3, 3, 5, 8, 16, 21, 33, 49);
  shape.dims[long_axis] = between(m, 1, PICK(m, 200, 200, 2500, 9000) / shape.dims[3 - long_axis]);
  return shape;
}

static Node *input(Maker *m, kiln_type type, Shape shape) {
  const char *name = arena_printf(&m->graph->arena, "input_%zu", m->graph->inputs.count);
  return name ? graph_add_input(m->graph, name, type, &shape) : NULL;
}

static Node *broadcast_input(Maker *m, kiln_type type, Shape shape) {
  for (int axis = 1; axis < shape.rank; axis++) shape.dims[axis] = between(m, 0, 3) ? shape.dims[axis] : 1;
  return input(m, type, shape);
}

static Node *add(Maker *m, Node node, Node **inputs, int32_t count) {
  node.inputs = inputs;
  node.input_count = count;
  return graph_add(m->graph, &node);
}
static Node *add_unary(Maker *m, Node node, Node *x) { return add(m, node, &x, 1); }

static Node *make_map(Maker *m) {
  const kiln_type type = some_type(m);
  MapFunction function = type == KILN_BOOL ? PICK(m, MAP_MINIMUM, MAP_MAXIMUM, MAP_EQUAL, MAP_NOT_EQUAL, MAP_SELECT)
                                           : between(m, 0, MAP_FUNCTION_COUNT - 1);
  while (type_is_real(type) ? function == MAP_BIT_AND || function == MAP_BIT_OR || function == MAP_BIT_XOR
                            : !function_takes_integers(function))
    function = between(m, 0, MAP_FUNCTION_COUNT - 1);
  const Shape shape = some_shape(m);
  Node *inputs[3];
  for (int i = 0; i < function_info(function)->operands; i++)
    inputs[i] = broadcast_input(m, function == MAP_SELECT && i == 0 ? KILN_BOOL : type, shape);
  return add(m, (Node){OP_MAP, .as.map = {function, 0.25f, 1.5f}}, inputs, function_info(function)->operands);
}

static Node *make_cast(Maker *m) {
  const kiln_type from = some_type(m), to = some_type(m);
  const bool wraps = type_is_integer(from) && type_is_integer(to) && between(m, 0, 1);
  return add_unary(m, (Node){OP_CAST, to, .as.cast = {wraps}}, input(m, from, some_shape(m)));
}

static Node *make_reduce(Maker *m) {
  kiln_type type = some_type(m);
  const Reduction reduction =
      type == KILN_BOOL ? PICK(m, REDUCE_MIN, REDUCE_MAX) : between(m, REDUCE_SUM, REDUCE_ARG_MAX);
  if (type == KILN_FLOAT64 && reduction > REDUCE_PRODUCT) type = KILN_FLOAT32;
  const int32_t axis = between(m, 1, 2);
  return add_unary(m, (Node){OP_REDUCE, .as.reduce = {reduction, axis, 1}}, input(m, type, some_shape(m)));
}

static Node *make_scan(Maker *m) {
  const ScanAttributes scan = {PICK(m, REDUCE_SUM, REDUCE_PRODUCT), between(m, 1, 2), between(m, 0, 1),
                               between(m, 0, 1)};
  const kiln_type type = some_number_type(m);
  return add_unary(m, (Node){OP_SCAN, .as.scan = scan}, input(m, type, some_shape(m)));
}

static Node *make_rows(Maker *m) {
  const Node softmax = {OP_SOFTMAX, .as.softmax = {between(m, 0, 1)}};
  const Node normalize = {OP_NORMALIZE, .as.normalize = {1e-3f, between(m, 0, 1)}};
  Node *x = input(m, KILN_FLOAT32, some_shape(m));
  return add_unary(m, between(m, 0, 1) ? softmax : normalize, x);
}

static Node *make_scatter(Maker *m) {
  const kiln_type type = some_number_type(m);
  const int64_t rows = between(m, 1, 9), count = between(m, 1, 12), width = PICK(m, 1, 1, 3, 16, 50);
  Node *inputs[] = {input(m, type, SHAPE(rows, width)), input(m, KILN_INT32, SHAPE(count)),
                    input(m, type, SHAPE(count, width))};
  return add(m, (Node){OP_SCATTER, .as.scatter = {PICK(m, MAP_COPY, MAP_ADD, MAP_MULTIPLY, MAP_MINIMUM, MAP_MAXIMUM)}},
             inputs, 3);
}

static Node *make_top_k(Maker *m) {
  const int64_t length = between(m, 1, 300), k = between(m, 1, length < 20 ? length : 20);
  return add_unary(m, (Node){OP_TOP_K, KILN_INT32, BATCHED_SHAPE(1, 2, k)},
                   input(m, KILN_FLOAT32, BATCHED_SHAPE(1, 2, length)));
}

static Node *make_transpose(Maker *m) {
  Node node = {OP_TRANSPOSE};
  Shape shape = BATCHED_SHAPE(1, 1, 1, 1, 1);
  for (int32_t axis = 1; axis < shape.rank; axis++) {
    const int32_t other = between(m, 1, axis);
    node.as.transpose.order[axis] = node.as.transpose.order[other];
    node.as.transpose.order[other] = axis;
    shape.dims[axis] = shape_elements(&shape) < 100 ? PICK(m, 1, 2, 3, 6, 9, 16, 37) : between(m, 1, 3);
  }
  return add_unary(m, node, input(m, PICK(m, KILN_FLOAT32, KILN_INT32, KILN_UINT8, KILN_INT64), shape));
}

static Node *weights(Maker *m, Shape shape) {
  void *data;
  Node *node = graph_add_constant(m->graph, KILN_FLOAT32, &shape, &data);
  for (int64_t i = 0; node && i < node_elements(node); i++) ((float *)data)[i] = random_uniform(&m->random, -1, 1);
  return node;
}

// A pool, a depthwise convolution with a residual, or a resize, of up to 8 channels.
static Node *make_narrow_image(Maker *m) {
  const int32_t channels = PICK(m, 1, 1, 2, 3, 4, 5, 8), size = PICK(m, 1, 2, 3, 3, 5),
                op = PICK(m, OP_POOL, OP_CONV, OP_RESIZE);
  const int32_t before = between(m, 0, size - 1), after = between(m, 0, size - 1),
                dilation = op == OP_CONV ? between(m, 1, 2) : 1;
  const Window window = {{size, size}, {1, 1}, {1, dilation}, {before, before}, {after, after}};
  Node *x = input(m, KILN_FLOAT32, BATCHED_SHAPE(1, between(m, 5, 7), between(m, 9, 70), channels));
  if (op == OP_POOL) return add_unary(m, (Node){OP_POOL, .as.pool = {window, PICK(m, REDUCE_MAX, REDUCE_MEAN)}}, x);
  if (op == OP_RESIZE) {
    Node resize = {OP_RESIZE, .shape = BATCHED_SHAPE(1, between(m, 1, 20), between(m, 1, 90), channels)};
    resize.as.resize =
        (ResizeAttributes){between(m, RESIZE_NEAREST, RESIZE_LINEAR), between(m, CORNERS_LEGACY, CORNERS_ALIGNED)};
    return add_unary(m, resize, x);
  }
  Node *inputs[] = {x, weights(m, SHAPE(size, size, 1, channels)), weights(m, SHAPE(channels))};
  Node *y = add(m, (Node){OP_CONV, .as.conv = {window, channels}}, inputs, 3);
  if (!y || between(m, 0, 1)) return y;
  return add(m, (Node){OP_MAP, .as.map = {MAP_ADD}}, (Node *[]){y, input(m, KILN_FLOAT32, y->shape)}, 2);
}

// Small heads, over more queries and keys than a block of either.
static Node *make_attention(Maker *m) {
  const int32_t heads = between(m, 1, 2), key_heads = between(m, 1, heads);
  const int64_t size = between(m, 1, 5), queries = between(m, 1, PICK(m, 9, 9, 160)), keys = between(m, 1, 160);
  Node *inputs[] = {input(m, KILN_FLOAT32, BATCHED_SHAPE(1, queries, heads * size)),
                    input(m, KILN_FLOAT32, BATCHED_SHAPE(1, keys, key_heads * size)),
                    input(m, KILN_FLOAT32, BATCHED_SHAPE(1, keys, key_heads * size)), NULL};
  const bool is_modified = between(m, 0, 1);
  if (is_modified)
    inputs[ATTENTION_MODIFIERS] =
        broadcast_input(m, PICK(m, KILN_BOOL, KILN_FLOAT32), BATCHED_SHAPE(1, heads, queries, keys));
  const AttentionAttributes attributes = {
      heads, key_heads, 0.7f, between(m, 0, 1), between(m, 0, 1) ? -1e9f : -INFINITY, between(m, 0, 1)};
  return add(m, (Node){OP_ATTENTION, .as.attention = attributes}, inputs, ATTENTION_MODIFIERS + is_modified);
}

// ---- Inputs

// Reals are quarters, so that there are ties, and sums are exact. Some elements are one of the first `kinds` edges.
static void *input_with_edges(const Port *port, int32_t samples, Random *random, int64_t kinds) {
  static const double edges[] = {-0.0, NAN, INFINITY, -INFINITY, 255.5, -128.5, 0x1p31, -0x1p31, 0x1.fffffep30, 1e19};
  const Node *node = port->node;
  const size_t count = (size_t)node_elements(node) * (node->shape.batched ? (size_t)samples : 1);
  const int64_t rarity = random_between(random, 0, 1) ? 4 : 300;
  void *data = heap_array(count, type_size(node->type));
  for (size_t i = 0; data && i < count; i++) {
    double value = (double)random_between(random, node->type == KILN_BOOL ? 0 : -8, node->type == KILN_BOOL ? 1 : 8) /
                   (node_is_real(node) ? 4 : 1);
    if (random_between(random, 1, rarity) == 1) value = edges[random_between(random, 0, kinds - 1)];
    node_store(node, &value, i, 1, data);
  }
  return data;
}

static void *awkward_input(const Port *port, int32_t samples, Random *random) {
  return input_with_edges(port, samples, random, 4);
}
static void *extreme_input(const Port *port, int32_t samples, Random *random) {
  return input_with_edges(port, samples, random, 10);
}

// test_cpu_numerics.c has the edges of the float kernels, whose results there are compared one by one.
static void *map_input(const Port *port, int32_t samples, Random *random) {
  return input_with_edges(port, samples, random, port->node->type == KILN_FLOAT32 ? 2 : 4);
}

kiln_status cpu_op_sweep(CpuOp op, uint64_t first_seed, int32_t count) {
  static const struct {
    const char *name;
    Node *(*make)(Maker *m);
    InputMaker *make_input;
  } ops[CPU_OP_COUNT] = {
      [CPU_OP_MAP] = {"map", make_map, map_input},
      [CPU_OP_CAST] = {"cast", make_cast, extreme_input},
      [CPU_OP_REDUCE] = {"reduce", make_reduce, awkward_input},
      [CPU_OP_SCAN] = {"scan", make_scan, awkward_input},
      [CPU_OP_ROWS] = {"rows", make_rows, awkward_input},
      [CPU_OP_SCATTER] = {"scatter", make_scatter, awkward_input},
      [CPU_OP_TOP_K] = {"top-k", make_top_k, awkward_input},
      [CPU_OP_TRANSPOSE] = {"transpose", make_transpose, extreme_input},
      [CPU_OP_NARROW_IMAGE] = {"narrow image", make_narrow_image, random_input},
      [CPU_OP_ATTENTION] = {"attention", make_attention, random_input},
  };
  for (uint64_t seed = first_seed; seed < first_seed + (uint64_t)count; seed++) {
    Maker m = {graph_create(), {seed * CPU_OP_COUNT + op}};
    if (!m.graph) return error_status();
    Writer seen = {0};
    kiln_status status = graph_begin_layer(m.graph, ops[op].name);
    if (status == KILN_OK) status = graph_add_output(m.graph, "output", ops[op].make(&m));
    if (status == KILN_OK) status = graph_tidy(m.graph);
    if (status == KILN_OK)
      status = cpu_sweep_graph(m.graph, false, seed, ops[op].make_input, &seen);
    else
      graph_free(m.graph);
    if (status == KILN_OK && strstr(writer_text(&seen), "reference"))
      status = fail(KILN_ERROR_INTERNAL, "it ran on the reference loops");
    writer_free(&seen);
    if (status != KILN_OK) return error_context("lone %s, seed %llu", ops[op].name, (unsigned long long)seed);
  }
  return KILN_OK;
}
