// The generator of op chains. Data are multiples of a quarter and scales are powers of two, so moves and int8 rounding
// are exact; steps that jump, such as comparisons, are put only on values that are still exact.
#include "support/op_graph.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "ops/ops.h"
#include "support/backend_check.h"

typedef struct Chain {
  Graph *graph;
  Random random;
  kiln_type real_type;
  bool exact;
} Chain;

static int32_t from_to(Chain *c, int64_t low, int64_t high) { return (int32_t)random_between(&c->random, low, high); }
static bool chance(Chain *c, int in) { return from_to(c, 1, in) == 1; }
#define ONE_OF(c, ...) ((const int32_t[]){__VA_ARGS__}[from_to((c), 0, DIMS_COUNT(__VA_ARGS__) - 1)])

static int32_t some_axis(Chain *c, const Node *x) {
  return chance(c, 2) ? x->shape.rank - 1 : from_to(c, 0, x->shape.rank - 1);
}

static bool is_narrow_real(const Chain *c, kiln_type type) { return type == KILN_FLOAT32 || type == c->real_type; }

static Node *new_input(Chain *c, kiln_type type, Shape shape) {
  const char *name = arena_printf(&c->graph->arena, "input_%zu", c->graph->inputs.count);
  return name ? graph_add_input(c->graph, name, is_narrow_real(c, type) ? KILN_FLOAT32 : type, &shape) : NULL;
}

// Real ones are at most `limit`, which is a power of two.
static Node *new_constant(Chain *c, kiln_type type, Shape shape, float limit) {
  void *data;
  Node *node = graph_add_constant(c->graph, is_narrow_real(c, type) ? c->real_type : type, &shape, &data);
  const int32_t count = chance(c, 2) ? (int32_t)max64(shape_last(&shape), 1) : 1;
  float *scales = ARENA_NEW(&c->graph->arena, float, count);
  if (!node || !scales) return NULL;
  for (int32_t i = 0; i < count; i++) scales[i] = limit / (chance(c, 2) ? 4 : 16);
  if (node->type == KILN_INT8 && is_narrow_real(c, type))
    node->quantization = (Quantization){scales, count, from_to(c, -3, 3)};
  for (size_t i = 0; i < (size_t)node_elements(node); i++) {
    const double value = node_is_real(node) ? from_to(c, -4, 4) * limit / 4 : from_to(c, -1, 3);
    node_store(node, &value, i, 1, data);
  }
  return node;
}

static Node *operand(Chain *c, kiln_type type, Shape shape) {
  return chance(c, 2) ? new_constant(c, type, shape, 1) : new_input(c, type, shape);
}

static Node *bias_for(Chain *c, int64_t filters) { return operand(c, KILN_FLOAT32, SHAPE(filters)); }

// Small enough that a product keeps the size of its values, and sometimes computed.
static Node *weights_for(Chain *c, Shape shape, int64_t depth) {
  Node *kernel = new_constant(c, KILN_FLOAT32, shape, exp2f(-floorf(log2f((float)depth + 1) / 2)));
  return chance(c, 2) ? kernel : op_multiply(c->graph, kernel, new_input(c, KILN_FLOAT32, shape));
}

// The tensor as reals with that many axes, which are about to become inexact.
static Node *reals_of_rank(Chain *c, Node *x, int rank) {
  if (!node_is_real(x))
    x = op_cast(c->graph, op_binary(c->graph, MAP_MINIMUM, x, op_scalar(c->graph, x->type, 2)), KILN_FLOAT32);
  while (x && x->shape.rank < rank) x = op_expand_dims(c->graph, x, 0);
  c->exact = false;
  return x ? op_merge_axes(c->graph, x, 0, x->shape.rank - rank + 1) : NULL;
}

// ---- Element-wise nodes and moves

static Node *add_map(Chain *c, Node *x) {
  Shape shape = x->shape;
  for (int axis = 0; axis < shape.rank && chance(c, 2); axis++) shape.dims[some_axis(c, x)] = 1;
  Node *y = operand(c, x->type, shape);
  if (c->exact && chance(c, 3)) return op_select(c->graph, op_binary(c->graph, MAP_LESS, x, y), y, x);
  if (!node_is_real(x) || chance(c, 2))
    return op_binary(c->graph, ONE_OF(c, MAP_ADD, MAP_SUBTRACT, MAP_MULTIPLY, MAP_MAXIMUM), x, y);
  c->exact = false;
  return op_add(c->graph, op_unary(c->graph, ONE_OF(c, MAP_TANH, MAP_SIGMOID, MAP_ABS), x), chance(c, 2) ? x : y);
}

static Node *add_cast(Chain *c, Node *x) {
  if (!c->exact) return add_map(c, x);
  const kiln_type type = ONE_OF(c, KILN_FLOAT32, KILN_INT32, KILN_UINT8, KILN_BOOL);
  return type == KILN_FLOAT32 ? reals_of_rank(c, x, x->shape.rank) : op_cast(c->graph, x, type);
}

static Node *add_reshape(Chain *c, Node *x) {
  Shape shape = x->shape;
  const int32_t first = some_axis(c, x), second = some_axis(c, x),
                factor = shape.dims[first] % 4 ? (int32_t)shape.dims[first] : 4;
  if (factor == 0) return x;
  shape.dims[first] /= factor;
  shape.dims[second] *= factor;
  return op_reshape(c->graph, x, shape);
}

static Node *add_broadcast(Chain *c, Node *x) { return op_repeat(c->graph, x, some_axis(c, x), ONE_OF(c, 2, 3, 4)); }

static Node *add_transpose(Chain *c, Node *x) {
  return op_move_axis(c->graph, x, from_to(c, 0, x->shape.rank - 1), some_axis(c, x));
}

static Node *add_slice(Chain *c, Node *x) {
  Subscript subscripts[MAX_RANK] = {{0}};
  for (int i = 0; i < 2; i++) {
    const int32_t axis = some_axis(c, x), start = ONE_OF(c, 0, 1, 4, 8);
    subscripts[axis] = (Subscript){
        .has_start = start < x->shape.dims[axis] && start, .start = {start}, .step = ONE_OF(c, 1, 1, 1, 2, -1, -3)};
  }
  return op_subscript(c->graph, x, subscripts, x->shape.rank);
}

static Node *add_pad(Chain *c, Node *x) {
  const PadMode mode = chance(c, 3) ? PAD_CONSTANT : from_to(c, PAD_CONSTANT, PAD_EDGE);
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  for (int i = 0; i < 2; i++) {
    const int32_t axis = some_axis(c, x), unit = x->shape.dims[axis] > 8 && chance(c, 2) ? 8 : 1;
    const int64_t most = mode == PAD_CONSTANT ? 2 : min64(2, (x->shape.dims[axis] - (mode == PAD_REFLECT)) / unit);
    before[axis] = (int64_t)from_to(c, 0, max64(most, 0)) * unit;
    after[axis] = (int64_t)from_to(c, 0, max64(most, 0)) * unit;
  }
  return op_pad(c->graph, x, before, after, mode, ONE_OF(c, 0, 1, -2));
}

// Parts that are computed and used once can lie inside the join.
static Node *add_concat(Chain *c, Node *x) {
  const int32_t axis = some_axis(c, x), count = from_to(c, 2, 4);
  Node *parts[4] = {x};
  for (int i = 1; i < count; i++) {
    Shape shape = x->shape;
    shape.dims[axis] = shape.dims[axis] % 4 ? from_to(c, 0, 3) : ONE_OF(c, 4, 16, 16);
    parts[i] =
        chance(c, 6) ? x : op_binary(c->graph, MAP_MAXIMUM, new_input(c, x->type, shape), operand(c, x->type, shape));
  }
  return op_concat(c->graph, parts, count, axis);
}

static Node *add_gather(Chain *c, Node *x) {
  const int32_t axis = some_axis(c, x), batch_axes = from_to(c, 0, axis);
  Shape shape = SCALAR_SHAPE;
  for (int i = 0; i < batch_axes; i++) shape_append(&shape, shape_dim(&x->shape, i));
  shape_append(&shape, (Dim){ONE_OF(c, 1, 3, 4)});
  return op_gather(c->graph, x, new_input(c, KILN_INT32, shape), axis, batch_axes);
}

static Node *add_resize(Chain *c, Node *x) {
  const ResizeAttributes resize = {from_to(c, RESIZE_NEAREST, RESIZE_LINEAR),
                                   from_to(c, CORNERS_LEGACY, CORNERS_ALIGNED)};
  x = reals_of_rank(c, x, 4);
  if (!x || node_elements(x) == 0) return x;
  const int64_t height = from_to(c, 1, 2 * x->shape.dims[1] + 1), width = from_to(c, 1, 2 * x->shape.dims[2] + 1);
  return op_resize(c->graph, x, height, width, resize);
}

// ---- The other ops

static Node *add_node(Chain *c, Node node, int count, Node **inputs) {
  node.inputs = inputs;
  node.input_count = count;
  return graph_add(c->graph, &node);
}

static Node *add_scatter(Chain *c, Node *x) {
  Shape shape = x->shape;
  shape.dims[0] = from_to(c, 0, 4);
  Node *indices = new_input(c, KILN_INT32, SHAPE(shape.dims[0]));
  const MapFunction combine = ONE_OF(c, MAP_COPY, MAP_ADD, MAP_MULTIPLY, MAP_MINIMUM, MAP_MAXIMUM);
  c->exact &= !node_is_real(x);
  return add_node(c, (Node){OP_SCATTER, .as.scatter = {combine}}, 3,
                  (Node *[]){x, indices, operand(c, x->type, shape)});
}

static Node *add_reduce(Chain *c, Node *x) {
  ReduceAttributes reduce = {from_to(c, REDUCE_SUM, c->exact ? REDUCE_ARG_MAX : REDUCE_MAX), some_axis(c, x)};
  reduce.axis_count = from_to(c, 1, x->shape.rank - reduce.first_axis);
  const int64_t length = shape_product(&x->shape, reduce.first_axis, reduce.first_axis + reduce.axis_count).size;
  if (reduce.reduction == REDUCE_PRODUCT && length > 8) reduce.reduction = REDUCE_MEAN;
  if (reduce.reduction == REDUCE_SUM && length > 64 && node_is_real(x)) reduce.reduction = REDUCE_MEAN;
  c->exact &= !node_is_real(x) || reduce.reduction >= REDUCE_MIN;
  return add_node(c, (Node){OP_REDUCE, .as.reduce = reduce}, 1, &x);
}

static Node *add_scan(Chain *c, Node *x) {
  ScanAttributes scan = {REDUCE_SUM, some_axis(c, x)};
  if (x->shape.dims[scan.axis] <= 8 && chance(c, 2)) scan.reduction = REDUCE_PRODUCT;
  scan.exclusive = chance(c, 2);
  scan.reverse = chance(c, 2);
  if (node_is_real(x) && x->shape.dims[scan.axis] > 8) x = op_multiply(c->graph, x, op_real(c->graph, 1.0 / 16));
  c->exact &= x && !node_is_real(x);
  return add_node(c, (Node){OP_SCAN, .as.scan = scan}, 1, &x);
}

static Node *add_top_k(Chain *c, Node *x) {
  if (!c->exact || shape_last(&x->shape) == 0) return add_reduce(c, x);
  return op_top_k(c->graph, x, from_to(c, 1, min64(shape_last(&x->shape), 40)));
}

static Node *add_softmax(Chain *c, Node *x) {
  x = reals_of_rank(c, x, x->shape.rank);
  return add_node(c, (Node){OP_SOFTMAX, .as.softmax = {chance(c, 2)}}, 1, &x);
}

static Node *add_normalize(Chain *c, Node *x) {
  x = reals_of_rank(c, x, x->shape.rank);
  return add_node(c, (Node){OP_NORMALIZE, .as.normalize = {0.125f}}, 1, &x);
}

static Window window_over(Chain *c, const Node *x, bool dilates) {
  Window window;
  for (int i = 0; i < 2; i++) {
    window.size[i] = from_to(c, 1, 3);
    window.stride[i] = from_to(c, 1, 2);
    window.dilation[i] = dilates ? from_to(c, 1, 2) : 1;
    const int32_t reach = (window.size[i] - 1) * window.dilation[i];
    window.before[i] = from_to(c, 0, reach);
    window.after[i] = from_to(c, max64(0, reach + 1 - window.before[i] - x->shape.dims[1 + i]), reach + 1);
    if (x->shape.dims[1 + i] > 0) window.after[i] = (int32_t)min64(window.after[i], reach);
  }
  return window;
}

static Node *add_conv(Chain *c, Node *x) {
  if (!(x = reals_of_rank(c, x, 4))) return NULL;
  const int32_t channels = (int32_t)shape_last(&x->shape);
  const int32_t groups = channels > 0 && chance(c, 3) ? channels : channels % 2 ? 1 : from_to(c, 1, 2);
  const int64_t filters = (int64_t)groups * (groups == channels ? ONE_OF(c, 1, 1, 2) : ONE_OF(c, 1, 3, 8));
  const Window window = window_over(c, x, true);
  const Shape shape = SHAPE(window.size[0], window.size[1], channels / groups, filters);
  Node *kernel = weights_for(c, shape, shape_product(&shape, 0, 3).size), *bias = bias_for(c, filters);
  return add_node(c, (Node){OP_CONV, .as.conv = {window, groups}}, from_to(c, 2, 3), (Node *[]){x, kernel, bias});
}

static Node *add_pool(Chain *c, Node *x) {
  if (!(x = reals_of_rank(c, x, 4))) return NULL;
  const Window window = window_over(c, x, false);
  return add_node(c, (Node){OP_POOL, .as.pool = {window, chance(c, 2) ? REDUCE_MAX : REDUCE_MEAN}}, 1, &x);
}

static Node *add_matmul(Chain *c, Node *x) {
  if (!(x = reals_of_rank(c, x, from_to(c, 2, 4)))) return NULL;
  const int64_t depth = shape_last(&x->shape),
                columns = depth > 200 ? from_to(c, 1, 5) : ONE_OF(c, 1, 7, 16, 30, 52, 132);
  Shape shape = chance(c, 3) ? SHAPE(0, 0) : x->shape;
  for (int axis = 0; axis < shape.rank - 2; axis++)
    if (shape.dims[axis] > 4 || shape.dims[axis] == 1 || chance(c, 3)) shape.dims[axis] = shape.dims[axis] == 1 ? 2 : 1;
  shape.dims[shape.rank - 2] = depth;
  shape.dims[shape.rank - 1] = columns;
  Node *y = weights_for(c, shape, depth), *bias = bias_for(c, columns);
  return add_node(c, (Node){OP_MATMUL}, from_to(c, 2, 3), (Node *[]){x, y, bias});
}

static Node *add_recurrent(Chain *c, Node *x) {
  if (!(x = reals_of_rank(c, x, 3))) return NULL;
  const Cell cell = from_to(c, CELL_SIMPLE, CELL_GRU_RESET_AFTER);
  const int64_t rows = min64(x->shape.dims[0], 3), steps = min64(x->shape.dims[1], 5),
                units = min64(shape_last(&x->shape), 200);
  const int64_t width = units * cell_gates(cell);
  x = op_slice(c->graph, op_slice(c->graph, op_slice(c->graph, x, 0, 0, rows), 1, 0, steps), 2, 0, units);
  Node *inputs[RECURRENT_MASK + 1] = {op_repeat(c->graph, x, 2, cell_gates(cell))};
  inputs[RECURRENT_KERNEL] = weights_for(c, SHAPE(units, width), units);
  inputs[RECURRENT_BIAS] = bias_for(c, width);
  inputs[RECURRENT_STATE] = operand(c, KILN_FLOAT32, SHAPE(rows, cell_states(cell), units));
  inputs[RECURRENT_MASK] = new_input(c, KILN_BOOL, SHAPE(rows, steps));
  const Node node = {OP_RECURRENT, .as.recurrent = {cell, {MAP_TANH}, {MAP_SIGMOID}, chance(c, 2)}};
  return add_node(c, node, RECURRENT_MASK + chance(c, 2), inputs);
}

// ---- Whole graphs

enum { EXPRESSION_OPS = 9 };
static Node *(*const links[OP_GRAPH_OPS])(Chain *c, Node *x) = {
    add_map,     add_cast,      add_reshape, add_broadcast, add_transpose, add_slice,    add_pad,
    add_concat,  add_gather,    add_resize,  add_scatter,   add_reduce,    add_scan,     add_top_k,
    add_softmax, add_normalize, add_conv,    add_pool,      add_matmul,    add_recurrent};

static Shape first_shape(Chain *c, int64_t elements) {
  Shape shape = {from_to(c, 1, 5)};
  int64_t left = elements >> from_to(c, 0, 3);
  for (int axis = shape.rank - 1; axis >= 0; axis--) {
    const int64_t size =
        axis == shape.rank - 1 ? ONE_OF(c, 1, 3, 7, 8, 16, 16, 24, 32, 64, 130, 1000) : from_to(c, 1, 9);
    shape.dims[axis] = max64(1, axis == 0 ? left - left % ONE_OF(c, 1, 16) : min64(size, left));
    left /= shape.dims[axis];
  }
  if (chance(c, 40)) shape.dims[from_to(c, 0, shape.rank - 1)] = 0;
  return shape;
}

static Node *first_tensor(Chain *c, int64_t elements) {
  const Shape shape = first_shape(c, elements);
  return new_input(c, ONE_OF(c, KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT32, KILN_INT32, KILN_UINT8, KILN_BOOL), shape);
}

static void lower_precision(Chain *c) {
  static const float scales[] = {1.0f / 8, 1.0f / 8, 1.0f / 16};
  for (size_t i = 0; i < c->graph->nodes.count; i++) {
    Node *node = c->graph->nodes.items[i];
    if (node->op == OP_INPUT || node->op == OP_CONSTANT || !node_is_real(node) || chance(c, 8)) continue;
    node->type = c->real_type;
    if (node->type == KILN_INT8)
      node->quantization = (Quantization){&scales[from_to(c, 0, 2)], 1, ONE_OF(c, 0, 0, -5, -100)};
  }
}

static kiln_status add_result(Chain *c, const char *name, Node *x) {
  if (x && node_is_real(x) && x->type != KILN_FLOAT32) x = add_node(c, (Node){OP_CAST, KILN_FLOAT32}, 1, &x);
  return graph_add_output(c->graph, name, x);
}

static kiln_status finish_graph(Chain *c, Node *result, Node *side) {
  lower_precision(c);
  TRY(add_result(c, "result", result));
  if (side && side != result) TRY(add_result(c, "side", side));
  TRY(graph_tidy(c->graph));
  return graph_verify(c->graph);
}

static kiln_status build_chain(Chain *c, uint64_t seed, int64_t elements) {
  TRY(graph_begin_layer(c->graph, "chain"));
  Node *x = first_tensor(c, elements), *side = NULL;
  const int32_t length = from_to(c, 1, 6), turn = from_to(c, 0, min64(length - 1, 2));
  for (int i = 0; x && i < length && node_elements(x) <= 16 * elements; i++) {
    const int32_t other = from_to(c, 0, (i > turn && chance(c, 3) ? OP_GRAPH_OPS : EXPRESSION_OPS) - 1);
    x = links[i == turn ? (int32_t)(seed % OP_GRAPH_OPS) : other](c, x);
    if (chance(c, 8)) side = x;
  }
  return finish_graph(c, x, side);
}

Graph *op_graph(uint64_t seed, int64_t elements) {
  Chain c = {graph_create(), {seed}, .exact = true};
  c.real_type = ONE_OF(&c, KILN_FLOAT32, KILN_FLOAT16, KILN_INT8);
  if (c.graph && build_chain(&c, seed, elements) == KILN_OK) return c.graph;
  graph_free(c.graph);
  return NULL;
}

// ---- Chains in one integer type, or in float64

// Casts to any type and back. Only a cast between integers may wrap round, and it is as likely to saturate.
static Node *add_round_trip(Chain *c, Node *x) {
  const kiln_type type = x->type, other = from_to(c, KILN_FLOAT64, KILN_BOOL);
  if (!c->exact) return add_map(c, x);
  x = (chance(c, 2) ? op_cast : op_saturating_cast)(c->graph, x,
                                                    other == KILN_BOOL && chance(c, 2) ? KILN_FLOAT32 : other);
  return (chance(c, 2) ? op_cast : op_saturating_cast)(c->graph, x, type);
}

// Spreads small values over the whole of an integer type, or gives a float64 digits that a float32 lacks.
static Node *fill_type(Chain *c, Node *x) {
  if (x && node_is_real(x)) return op_multiply(c->graph, x, op_real(c->graph, 1 + 0x1p-30));
  Node *factor = op_constant(c->graph, KILN_UINT64, SCALAR_SHAPE, &(uint64_t){UINT64_C(0x9e3779b97f4a7c15)});
  return x ? op_multiply(c->graph, x, op_cast(c->graph, factor, x->type)) : NULL;
}

static kiln_status build_typed_chain(Chain *c, uint64_t seed, kiln_type type, int64_t elements) {
  static Node *(*const typed_links[TYPED_GRAPH_OPS])(Chain * c, Node * x) = {
      add_map,    add_round_trip, add_reshape, add_broadcast, add_transpose, add_slice, add_pad,
      add_concat, add_gather,     add_scatter, add_reduce,    add_scan,      add_top_k};
  TRY(graph_begin_layer(c->graph, "chain"));
  Node *x = fill_type(c, new_input(c, type, first_shape(c, elements)));
  for (int i = 0; x && i < 4 && x->type == type && node_elements(x) <= 16 * elements; i++)
    x = typed_links[i == 0 ? (int32_t)(seed % TYPED_GRAPH_OPS) : from_to(c, 0, TYPED_GRAPH_OPS - 1)](c, x);
  TRY(graph_add_output(c->graph, "result", x));
  TRY(graph_tidy(c->graph));
  return graph_verify(c->graph);
}

Graph *typed_graph(uint64_t seed, int64_t elements) {
  Chain c = {graph_create(), {seed}, KILN_FLOAT32, .exact = true};
  if (c.graph && build_typed_chain(&c, seed, KILN_FLOAT64 + seed % TYPED_GRAPH_TYPES, elements) == KILN_OK)
    return c.graph;
  graph_free(c.graph);
  return NULL;
}

// ---- Single layers

static Node *add_product(Chain *c, Node *x, Node description, int64_t filters) {
  const Window *window = &description.as.conv.window;
  const int64_t channels = shape_last(&x->shape);
  const Shape shape = description.op == OP_MATMUL
                          ? SHAPE(channels, filters)
                          : SHAPE(window->size[0], window->size[1], channels / description.as.conv.groups, filters);
  const int64_t depth = shape_elements(&shape) / filters;
  Node *kernel = new_constant(c, KILN_FLOAT32, shape, exp2f(-floorf(log2f((float)depth) / 2)));
  if (kernel) kernel->quantization.zero_point = 0;
  return add_node(c, description, 3, (Node *[]){x, kernel, new_constant(c, KILN_FLOAT32, SHAPE(filters), 1)});
}

// Ports are float32, so another type needs a node between.
static Node *stored_input(Chain *c, Shape shape) {
  return op_unary(c->graph, MAP_NEGATE, new_input(c, KILN_FLOAT32, shape));
}

static Shape layer_input_shape(Chain *c, LayerForm form, int64_t pixels, int32_t groups) {
  if (form == FORM_DENSE) return SHAPE(from_to(c, 1, pixels), ONE_OF(c, 7, 130, 256, 1000, 6272));
  const int32_t batch = ONE_OF(c, 1, 1, 3), height = from_to(c, 1, 9),
                width = from_to(c, 1, max64(pixels / batch / height, 1));
  return SHAPE(batch, height, width,
               form == FORM_BY_CHANNEL ? groups : groups * ONE_OF(c, 1, 3, 7, 12, 16, 16, 48, 64, 130));
}

static Node *add_second_term(Chain *c, Node *y) {
  Shape shape = y->shape;
  shape.dims[3] = ONE_OF(c, 5, 32);
  Node *x = stored_input(c, shape);
  const Node pointwise = {OP_CONV, .as.conv = {{{1, 1}, {1, 1}, {1, 1}}, 1}};
  return op_add(c->graph, y, x ? add_product(c, x, pointwise, y->shape.dims[3]) : NULL);
}

static kiln_status build_layer(Chain *c, LayerForm form, int64_t pixels) {
  TRY(graph_begin_layer(c->graph, "layer"));
  const bool by_channel = form == FORM_BY_CHANNEL;
  const int32_t groups = by_channel                                 ? ONE_OF(c, 4, 6, 16, 40, 132)
                         : form == FORM_CONVOLUTION && chance(c, 6) ? from_to(c, 2, 3)
                                                                    : 1;
  const int64_t filters = (int64_t)groups * (by_channel ? 1 : ONE_OF(c, 1, 3, 7, 8, 16, 32, 40, 64, 130));
  Node *x = stored_input(c, layer_input_shape(c, form, pixels, groups));
  if (!x) return error_status();
  Node description = {form == FORM_DENSE ? OP_MATMUL : OP_CONV};
  if (form != FORM_DENSE) description.as.conv = (ConvAttributes){window_over(c, x, true), groups};
  Node *y = by_channel && chance(c, 2) ? add_pool(c, x) : add_product(c, x, description, filters);
  Node *sibling = !by_channel && chance(c, 4) ? add_product(c, x, description, 24L * groups) : NULL;
  if (y && form == FORM_CONVOLUTION && chance(c, 4)) y = add_second_term(c, y);
  if (y && chance(c, 2)) y = op_add(c->graph, y, stored_input(c, y->shape));
  if (chance(c, 2)) y = op_relu(c->graph, y);
  if (sibling) y = op_concat(c->graph, (Node *[]){sibling, y}, 2, -1);
  return finish_graph(c, y, NULL);
}

Graph *single_layer_graph(uint64_t seed, LayerForm form, kiln_type type, int64_t pixels) {
  Chain c = {graph_create(), {seed}, type};
  if (c.graph && build_layer(&c, form, pixels) == KILN_OK) return c.graph;
  graph_free(c.graph);
  return NULL;
}

kiln_status op_graph_check(const Backend *backend, const Graph *graph, uint64_t seed, Writer *tactics) {
  BackendCheck check = {backend, graph, 1, seed, 2e-5, KILN_TUNE_NONE, tactics, .grain = 0.25f};
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (graph->nodes.items[i]->type == KILN_FLOAT16) check.tolerance = 4e-3;
    if (node_is_quantized(graph->nodes.items[i])) check.stray_tolerance = 0.125;  // a level at the coarsest scale
  }
  return backend_check(&check);
}

Seeds sweep_seeds(uint64_t usual) {
  const char *first = getenv("KILN_SWEEP_FIRST"), *count = getenv("KILN_SWEEP_COUNT");
  const uint64_t start = first ? strtoull(first, NULL, 10) : 0;
  return (Seeds){start, start + (count ? strtoull(count, NULL, 10) : usual)};
}
