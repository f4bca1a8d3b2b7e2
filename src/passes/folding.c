// Folds scales and shifts by channel into the weights of the convolution or dense product before them, or after them.
#include <math.h>

#include "passes/affine.h"
#include "passes/rewrite.h"

// A shift that is folded forwards has to cancel against the bias. Up to this size, the loss is below 1e-5.
#define LARGEST_CANCELLED_TERM 32
// A scale gives the product a kernel of its own. That is fine for the twins of a shared layer, but not for every turn
// of an unrolled loop.
enum { MOST_KERNEL_COPIES = 8 };

static bool varies_only_by_channel(const Node *constant) {
  return !constant || node_elements(constant) == shape_last(&constant->shape);
}

// Always a constant. op_broadcast gives a loop's turns the same one, but leaves a long one to run time if room is
// short.
static Node *as_vector(Graph *graph, Node *constant, int32_t length) {
  Node *vector = op_broadcast(graph, op_reshape(graph, constant, SHAPE(node_elements(constant))), SHAPE(length));
  if (!vector || node_is_constant(vector)) return vector;
  void *data;
  vector = graph_add_constant(graph, KILN_FLOAT32, &SHAPE(length), &data);
  for (int32_t i = 0; vector && i < length; i++) ((float *)data)[i] = *(const float *)constant->data;
  return vector;
}

// Whole weights, as in a box filter, can give exact sums, and a rounding or a comparison may count on that.
static bool may_need_exact_sums(const Care *care, const Node *result, const Node *kernel) {
  if (!is_brittle(care, result)) return false;
  const float *weights = kernel->data;
  for (int64_t i = 0, count = node_elements(kernel); i < count; i++)
    if (weights[i] != rintf(weights[i])) return false;
  return true;
}

static Node *add_to_bias(Graph *graph, Node *bias, Node *shift) { return bias ? op_add(graph, bias, shift) : shift; }

static Node *fold_backwards(Graph *graph, Node *node, void *context) {
  const Node *constant;
  Node *product = affine_operand(node, &constant);
  Convolution c;
  if (!product || product->uses != 1 || !convolution_of(product, &c) || !varies_only_by_channel(constant) ||
      shape_is_batched(&node->shape, node->shape.rank - 1) || may_need_exact_sums(context, node, c.kernel))
    return node;
  Affine affine;
  if (affine_of(graph, node, &affine) != KILN_OK) return NULL;
  if (affine.scale && c.kernel->uses > MOST_KERNEL_COPIES) return node;
  Node *inputs[] = {product->inputs[0], product->inputs[1], c.bias ? product->inputs[2] : NULL};
  if (affine.scale) {
    Node *scale = as_vector(graph, affine.scale, c.filters);
    if (!scale) return NULL;
    inputs[1] = kernel_scaled(graph, &c, NULL, scale->data);
    if (c.bias && !(inputs[2] = op_multiply(graph, inputs[2], scale))) return NULL;
  }
  if (affine.shift) inputs[2] = add_to_bias(graph, inputs[2], as_vector(graph, affine.shift, c.filters));
  return rewrite_like(graph, product, inputs, c.bias || affine.shift ? 3 : 2);
}

// What a shift of the input adds to each filter. `cancels` says whether that is small enough to be folded.
static Node *shift_through(Graph *graph, const Convolution *c, const float *shift, bool *cancels) {
  double *sums = ARENA_NEW(&graph->arena, double, 2 * (size_t)c->filters), *squares;
  if (!sums) return NULL;
  squares = sums + c->filters;
  const float *weight = c->kernel->data;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++) {
    for (int32_t f = 0; f < c->filters; f++) {
      const double term = (double)*weight++ * shift[kernel_channel(c, row, f)];
      sums[f] += term;
      squares[f] += term * term;
    }
  }
  *cancels = true;
  for (int32_t f = 0; f < c->filters; f++) *cancels &= sqrt(squares[f]) <= LARGEST_CANCELLED_TERM;
  return op_real_literal(graph, SHAPE(c->filters), sums);
}

// In reduced precision the product rounds its input, which the map may be there to bring into range. So then only a
// moderate scale of the whole tensor is folded.
static bool suits_precision(const Affine *affine, kiln_precision precision) {
  double scale;
  if (precision == KILN_PRECISION_FP32) return true;
  return !affine->shift && is_uniform(affine->scale, &scale) && fabs(scale) >= 1.0 / 256 && fabs(scale) <= 16;
}

static Node *fold_forwards(Graph *graph, Node *node, void *context) {
  const Care *care = context;
  Convolution c;
  const Node *constant;
  if (!convolution_of(node, &c) || c.input->uses != 1 || !node_elements(c.kernel)) return node;
  Node *inputs[] = {affine_operand(c.input, &constant), node->inputs[1], c.bias ? node->inputs[2] : NULL};
  // The scale after a rounding completes a fake quantisation, which INT8 looks for.
  if (!inputs[0] || node_jumps(inputs[0]) || !varies_only_by_channel(constant) ||
      may_need_exact_sums(care, node, c.kernel))
    return node;
  Affine affine;
  if (affine_of(graph, c.input, &affine) != KILN_OK) return NULL;
  if (affine.scale && c.kernel->uses > MOST_KERNEL_COPIES) return node;
  if (!suits_precision(&affine, care->precision) || (affine.shift && window_is_padded(&c.window))) return node;
  if (affine.shift) {
    bool cancels = false;
    const Node *shift = as_vector(graph, affine.shift, c.channels);
    Node *addend = shift ? shift_through(graph, &c, shift->data, &cancels) : NULL;
    if (!addend || !cancels) return addend ? node : NULL;
    inputs[2] = add_to_bias(graph, inputs[2], addend);
  }
  if (affine.scale) {
    const Node *scale = as_vector(graph, affine.scale, c.channels);
    inputs[1] = scale ? kernel_scaled(graph, &c, scale->data, NULL) : NULL;
  }
  return rewrite_like(graph, node, inputs, c.bias || affine.shift ? 3 : 2);
}

kiln_status pass_fold_into_products(Optimiser *optimiser) {
  return rewrite_with_care(optimiser, (const Rule[]){fold_backwards, fold_forwards, NULL});
}
