// Convolutions, pools and resizes are channels last, so each says which axes of its operand and of its result are rows
// and columns, and which holds channels. Those roles are carried through all other ops: backwards to the graph's
// inputs, or forwards to its outputs. They stop at the next such op, so the one nearest to a port speaks for it.
#include "passes/layout.h"

#include <math.h>
#include <stdlib.h>

// Free sizes are taken to be this, which the usual strides, blocks and windows all divide.
enum { DIVISIBLE_SIZE = 128 * 3 * 5 * 7 };

// Sets of axes. An axis that a reshape made out of several may be in both.
typedef struct Roles {
  uint32_t spatial, channels;
} Roles;

static const Roles window_roles = {.spatial = 1 << 1 | 1 << 2, .channels = 1 << 3};

static bool slides_a_window(const Node *node) {
  return node->op == OP_CONV || node->op == OP_POOL || node->op == OP_RESIZE;
}

static bool is_global_pool(const Node *node) {
  const ReduceAttributes *reduce = &node->as.reduce;
  return node->op == OP_REDUCE && node->shape.rank == 4 && reduce->first_axis > 0 && reduce->axis_count == 2 &&
         (reduce->reduction == REDUCE_MEAN || reduce->reduction == REDUCE_MAX);
}

static double product_before(const Shape *shape, int end, const double *values) {
  double product = 1;
  for (int axis = 0; axis < end; axis++) product *= size_real_value(values, shape->dims[axis]);
  return product;
}

// In row-major order an axis spans the factors between the product of the axes before it and that product times its
// own size. Two axes of a reshape share elements' positions where their spans overlap.
static bool spans_overlap(const Shape *a, int a_axis, const Shape *b, int b_axis, const double *values) {
  return fmax(product_before(a, a_axis, values), product_before(b, b_axis, values)) <
         fmin(product_before(a, a_axis + 1, values), product_before(b, b_axis + 1, values));
}

static int gathered_axis(const Node *node, int operand, int axis) {
  const GatherAttributes *gather = &node->as.gather;
  if (operand == 1) return axis < gather->batch_axes ? axis : gather->axis + axis - gather->batch_axes;
  const int added = node->shape.rank - node->inputs[0]->shape.rank;
  return axis < gather->axis ? axis : axis > gather->axis || added == 0 ? axis + added : -1;
}

// Whether axis `from` of an operand runs along axis `to` of the result.
static bool axes_correspond(const Node *node, int operand, int from, int to, const double *values) {
  const Shape *shape = &node->inputs[operand]->shape;
  switch (node->op) {
    case OP_TRANSPOSE: return node->as.transpose.order[to] == from;
    case OP_RESHAPE: return node_elements(node) > 0 && spans_overlap(shape, from, &node->shape, to, values);
    case OP_GATHER: return gathered_axis(node, operand, from) == to;
    case OP_RECURRENT: return false;
    case OP_MOMENTS: return from == to && from != 1;
    case OP_ATTENTION: return operand == ATTENTION_QUERY && from == to;
    default: return shape->rank == node->shape.rank && from == to;
  }
}

static void pass_role(const Roles *source, int source_axis, Roles *target, int target_axis) {
  target->spatial |= (source->spatial >> source_axis & 1) << target_axis;
  target->channels |= (source->channels >> source_axis & 1) << target_axis;
}

static void carry_roles(const Node *node, bool forwards, const double *values, Roles *roles) {
  Roles *result = &roles[node->index];
  if (slides_a_window(node)) {
    Roles *image = forwards ? result : &roles[node->inputs[0]->index];
    image->spatial |= window_roles.spatial;
    image->channels |= window_roles.channels;
    return;
  }
  if (!forwards && is_global_pool(node)) roles[node->inputs[0]->index].spatial |= 3u << node->as.reduce.first_axis;
  for (int i = 0; i < node->input_count; i++) {
    Roles *operand = &roles[node->inputs[i]->index];
    for (int from = 0; from < node->inputs[i]->shape.rank; from++)
      for (int to = 0; to < node->shape.rank; to++) {
        if (!axes_correspond(node, i, from, to, values)) continue;
        if (forwards)
          pass_role(operand, from, result, to);
        else
          pass_role(result, to, operand, from);
      }
  }
}

// Rows and columns decide, because moving blocks of pixels to or from the channels, as a transposed convolution does,
// gives every axis a share of the channels. Those decide only for an image of one row or one pixel.
static ImageLayout layout_from_roles(Roles roles, int rank) {
  const uint32_t first = 1u << (rank - 3), last = 1u << (rank - 1), ends = first | last;
  const uint32_t channel_end = roles.spatial & ends ? ~roles.spatial & ends : roles.channels & ends;
  if (channel_end == last) return IMAGE_LAYOUT_CHANNELS_LAST;
  return channel_end == first ? IMAGE_LAYOUT_PLANAR : IMAGE_LAYOUT_UNKNOWN;
}

static kiln_status layout_of(const Graph *graph, const Node *port, bool forwards, ImageLayout *layout) {
  *layout = IMAGE_LAYOUT_UNKNOWN;
  if (port->shape.rank != 4 && (port->shape.rank != 3 || port->shape.batched)) return KILN_OK;
  const size_t count = graph->nodes.count;
  Roles *roles = HEAP_NEW(Roles, count);
  double *values = HEAP_NEW(double, graph->sizes->expressions.count);
  const kiln_status status = roles && values ? KILN_OK : error_status();
  if (status == KILN_OK) {
    SymbolValues symbols;
    for (int i = 0; i < MAX_SYMBOLS; i++) symbols.of[i] = DIVISIBLE_SIZE;
    sizes_evaluate(graph->sizes, &symbols, values);
    for (size_t i = 0; i < count; i++)
      carry_roles(graph->nodes.items[forwards ? i : count - 1 - i], forwards, values, roles);
    *layout = layout_from_roles(roles[port->index], port->shape.rank);
  }
  free(roles);
  free(values);
  return status;
}

kiln_status layout_of_input(const Graph *graph, size_t input, ImageLayout *layout) {
  return layout_of(graph, graph->inputs.items[input].node, false, layout);
}

kiln_status layout_of_output(const Graph *graph, size_t output, ImageLayout *layout) {
  return layout_of(graph, graph->outputs.items[output].node, true, layout);
}
