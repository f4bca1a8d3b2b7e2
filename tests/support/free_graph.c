// Every step takes images to images, and is valid at every size from 1 up.
#include "support/free_graph.h"

#include "graph/counts.h"
#include "ops/counts.h"
#include "passes/passes.h"
#include "support/layers.h"

static int64_t between(Maker *m, int64_t low, int64_t high) { return random_between(&m->random, low, high); }
static int64_t some_axis(Maker *m) { return between(m, 1, 2); }
static int64_t some_channels(Maker *m) { return (const int64_t[]){1, 3, 8, 16}[between(m, 0, 3)]; }
static Size scaled(Maker *m, Size size) {
  SizeTable *sizes = m->graph->sizes;
  return size_divide_up(sizes, size_multiply(sizes, size, between(m, 1, 4)), between(m, 1, 3));
}
static Node *swap_sides(Maker *m, Node *x) { return op_transpose(m->graph, x, (int[]){0, 2, 1, 3}); }

static Node *transposed(Maker *m, Node *x) { return op_unary(m->graph, MAP_TANH, swap_sides(m, x)); }

// It may leave nothing, so the result is joined to its source.
static Node *sliced(Maker *m, Node *x) {
  const int64_t axis = some_axis(m);
  Subscript subscripts[3] = {{0}};
  subscripts[axis] =
      (Subscript){.has_start = true, .start = {between(m, -2, 2)}, .step = (int64_t[]){1, 1, 2, -1}[between(m, 0, 3)]};
  Node *parts[] = {op_unary(m->graph, MAP_TANH, op_subscript(m->graph, x, subscripts, 3)), x};
  return op_concat(m->graph, parts, 2, axis);
}

static Node *padded(Maker *m, Node *x) {
  const int64_t before[] = {0, between(m, 0, 1), 1, 0}, after[] = {0, 1, between(m, 0, 1), 0};
  const bool is_constant = between(m, 0, 1) || m->graph->sizes->counts.count;
  return op_pad(m->graph, x, before, after, is_constant ? PAD_CONSTANT : PAD_SYMMETRIC, 0.5);
}

static Node *joined(Maker *m, Node *x) {
  const int64_t channels = shape_last(&x->shape);
  Node *parts[] = {make_conv(m, x, 1, 1, channels), make_conv(m, x, 3, 1, channels), op_relu(m->graph, x)};
  return op_concat(m->graph, parts, 3, between(m, 1, 3));
}

static Node *reduced(Maker *m, Node *x) {
  const Reduction reduction = (Reduction[]){REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX}[between(m, 0, 2)];
  return op_subtract(m->graph, x, op_reduce(m->graph, reduction, x, (uint32_t)between(m, 1, 3) << 1, true));
}

static Node *summed(Maker *m, Node *x) { return op_reduce(m->graph, REDUCE_SUM, x, x->shape.batched ? 2 : 3, true); }
static Node *softened(Maker *m, Node *x) {
  return op_softmax(m->graph, x, (uint32_t)between(m, 1, 3) << 1, between(m, 0, 1));
}
static Node *normalized(Maker *m, Node *x) { return op_normalize(m->graph, x, (uint32_t)between(m, 1, 4) << 1, 0.1); }
static Node *scanned(Maker *m, Node *x) {
  return op_scan(m->graph, REDUCE_SUM, x, some_axis(m), between(m, 0, 1), between(m, 0, 1));
}

static Node *attended(Maker *m, Node *x) {
  x = swap_sides(m, op_unary(m->graph, MAP_TANH, x));
  Node *scores = op_matmul(m->graph, x, op_transpose(m->graph, x, (int[]){0, 1, 3, 2}));
  return op_matmul(m->graph, op_unary(m->graph, MAP_SIGMOID, scores), x);
}

static Node *numbered(Maker *m, Node *x) {
  Node *positions = op_expand_dims(m->graph, op_as_real(m->graph, op_iota(m->graph, x->shape.dims[1])), 1);
  Node *shares = op_divide(m->graph, positions, op_as_real(m->graph, op_size(m->graph, x->shape.dims[2])));
  return op_add(m->graph, x, op_expand_dims(m->graph, shares, 2));
}

static Node *gathered(Maker *m, Node *x) {
  const int64_t axis = some_axis(m);
  Node *indices = op_reverse(m->graph, op_iota(m->graph, scaled(m, x->shape.dims[axis])), 0);
  return op_gather(m->graph, x, indices, axis, 0);
}

// The positions are taken from the input itself, since a rounding error could change the order of later values.
static Node *ranked(Maker *m, Node *x) {
  Node *rows = op_move_axis(m->graph, m->graph->inputs.items[0].node, 2, 3);
  Node *best =
      op_as_real(m->graph, op_top_k(m->graph, rows, size_divide_up(m->graph->sizes, shape_last(&rows->shape), 2)));
  const uint32_t axes = x->shape.batched ? 14 : 15;
  return op_add(m->graph, x, op_reduce(m->graph, REDUCE_MEAN, best, axes, true));
}

// A resize needs a pixel, which a count may not leave.
static Node *with_a_pixel(Maker *m, Node *x) {
  return op_pad(m->graph, x, (int64_t[]){0, 1, 1, 0}, (int64_t[4]){0}, PAD_CONSTANT, 0);
}

static Node *resized(Maker *m, Node *x) {
  if (!(x = with_a_pixel(m, x))) return NULL;
  const ResizeAttributes how = {(Interpolation)between(m, 0, 1), (Corners)between(m, 0, 2)};
  const Size height = scaled(m, x->shape.dims[1]);
  return op_resize(m->graph, x, height, scaled(m, x->shape.dims[2]), how);
}

static Node *resampled(Maker *m, Node *x) {
  if (shape_depends_on_data(m->graph->sizes, &x->shape)) return resized(m, x);
  return op_resample(m->graph, x, scaled(m, x->shape.dims[1]), 3, FILTER_CUBIC, CORNERS_HALF_PIXEL, between(m, 0, 1));
}

static Node *convolved(Maker *m, Node *x) {
  if (!(x = with_a_pixel(m, x))) return NULL;
  const int stride = (int)between(m, 1, 2);
  return op_relu(m->graph, make_conv(m, x, 3, stride, some_channels(m)));
}

static Node *upsampled(Maker *m, Node *x) {
  if (!(x = with_a_pixel(m, x))) return NULL;
  const int64_t size = between(m, 2, 3);
  Node *kernel = make_weights(m, SHAPE(size, size, 8, shape_last(&x->shape)), -0.5f, 0.5f);
  const Size sides[] = {size_multiply(m->graph->sizes, x->shape.dims[1], 2),
                        size_multiply(m->graph->sizes, x->shape.dims[2], 2)};
  return op_conv_transpose(m->graph, x, kernel, &(Sliding){.stride = {2, 2}, .padding = PADDING_SAME}, sides);
}

// With a free size as the channels, no tuned kernel takes it.
static Node *pooled_sideways(Maker *m, Node *x) {
  x = op_transpose(m->graph, x, (int[]){0, 3, 2, 1});
  x = op_pool(m->graph, between(m, 0, 1) ? REDUCE_MAX : REDUCE_MEAN, x,
              &(Sliding){{1, 3}, {1, 2}, .padding = PADDING_SAME});
  return op_transpose(m->graph, x, (int[]){0, 3, 2, 1});
}

static Node *recurrent(Maker *m, Node *x) {
  enum { UNITS = 4 };
  if (!(x = with_a_pixel(m, x)) || !(x = op_merge_axes(m->graph, x, 1, 3))) return NULL;
  Shape state = x->shape;
  state.dims[1] = 1, state.dims[2] = UNITS;
  Node *inputs[] = {make_dense(m, x, 3 * UNITS), make_weights(m, SHAPE(UNITS, 3 * UNITS), -0.4f, 0.4f),
                    make_weights(m, SHAPE(3 * UNITS), -0.4f, 0.4f), op_full(m->graph, KILN_FLOAT32, state, 0), NULL};
  const RecurrentAttributes cell = {CELL_GRU_RESET_AFTER, {MAP_TANH}, {MAP_SIGMOID}, (int32_t)between(m, 0, 1)};
  return op_expand_dims(m->graph, op_recurrent(m->graph, cell, inputs), 1);
}

static kiln_status make(Maker *m, uint64_t seed, bool counted) {
  static Node *(*const steps[FREE_GRAPH_STEPS])(Maker *, Node *) = {
      transposed, sliced,   padded, joined,  reduced,   summed,    softened,  normalized,      scanned,  attended,
      numbered,   gathered, ranked, resized, resampled, convolved, upsampled, pooled_sideways, recurrent};
  Graph *graph = m->graph;
  const Size height = size_symbol(graph->sizes, "H"), width = size_symbol(graph->sizes, "W");
  const Shape shape = {4, !counted, {counted ? FREE_GRAPH_IMAGES : 1, height, width, some_channels(m)}};
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &shape);
  if (counted)
    x = op_take_first(graph, x, between(m, 0, 1), graph_add_input(graph, "count", KILN_INT32, &SCALAR_SHAPE));
  if (x) x = steps[seed % FREE_GRAPH_STEPS](m, x);
  if (x) x = steps[between(m, 0, FREE_GRAPH_STEPS - 1)](m, x);
  TRY(graph_add_output(graph, "y", x));
  TRY(graph_tidy(graph));
  return passes_optimise(graph, KILN_PRECISION_FP32);
}

Graph *free_graph(uint64_t seed, bool counted) {
  Maker maker = {graph_create(), {seed}};
  if (maker.graph && make(&maker, seed, counted) == KILN_OK) return maker.graph;
  graph_free(maker.graph);
  return NULL;
}
