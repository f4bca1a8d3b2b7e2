// Quantising and dequantising, with the pairs of them made into one OP_QUANTIZE.
#include "ops/quantized.h"

#include <math.h>

#include "ops/budget.h"
#include "ops/quantization.h"
#include "ops/shared.h"

// How far back a tensor is followed through data movement.
enum { MOST_MOVES = 12 };

static kiln_status resolve_range(Quantizer quantizer, QuantizeForm form, QuantizeAttributes *attributes) {
  if (!quantizer.scale || !quantizer.zero_point) return error_status();
  const TypeTraits *traits = type_traits(quantizer.type);
  const int bits = quantizer.bits ? quantizer.bits : traits->bits;
  if (!type_is_integer(quantizer.type) || !type_holds(KILN_INT32, quantizer.type) || bits < 2 || bits > traits->bits)
    return fail(KILN_ERROR_UNSUPPORTED, "a tensor cannot be quantised to %d bits of %s", bits, traits->name);
  const int64_t least = traits->kind == TYPE_SIGNED ? -(INT64_C(1) << (bits - 1)) : 0;
  *attributes =
      (QuantizeAttributes){(int32_t)least, (int32_t)(least + (INT64_C(1) << bits) - 1), QUANTIZE_HALF_EVEN, form};
  return KILN_OK;
}

static Node *add_quantize(Graph *graph, Node *x, Quantizer quantizer, QuantizeAttributes attributes) {
  Node *inputs[] = {op_cast(graph, x, KILN_FLOAT32), op_cast(graph, quantizer.scale, KILN_FLOAT32),
                    op_cast(graph, quantizer.zero_point, KILN_FLOAT32)};
  return op_quantize(graph, attributes, inputs, COUNT_OF(inputs));
}

static bool are_same_number(const Node *a, const Node *b) {
  double first, second;
  return node_elements(a) == 1 && node_elements(b) == 1 && is_uniform(a, &first) && is_uniform(b, &second) &&
         first == second;
}

static bool has_parameters(const Node *quantize, Quantizer quantizer) {
  return are_same_number(quantize->inputs[QUANTIZE_SCALE], quantizer.scale) &&
         are_same_number(quantize->inputs[QUANTIZE_ZERO_POINT], quantizer.zero_point);
}

// Each element of the result is one of its first input's, whichever increasing function is applied to them first.
static bool picks_elements(const Node *node) {
  if (node->op == OP_POOL) return node->as.pool.reduction == REDUCE_MAX;
  if (node->op == OP_RESIZE) return node->as.resize.interpolation == RESIZE_NEAREST;
  return node->op == OP_RESHAPE || node->op == OP_TRANSPOSE || node->op == OP_SLICE;
}

// Files round the result of every op, also where it holds only values that have been rounded in the same way.
static bool is_rounded_already(const Node *x, Quantizer quantizer, QuantizeAttributes attributes) {
  for (int moves = 0; moves < MOST_MOVES; moves++, x = x->inputs[0]) {
    if (x->op == OP_QUANTIZE)
      return x->as.quantize.form == QUANTIZE_STORED && x->as.quantize.least == attributes.least &&
             x->as.quantize.greatest == attributes.greatest && has_parameters(x, quantizer);
    if (!picks_elements(x) && !(x->op == OP_PAD && x->as.pad.value == 0)) break;
  }
  return false;
}

Node *op_requantize(Graph *graph, Node *x, Quantizer quantizer) {
  QuantizeAttributes attributes;
  if (!x || resolve_range(quantizer, QUANTIZE_STORED, &attributes) != KILN_OK) return NULL;
  return is_rounded_already(x, quantizer, attributes) ? x : add_quantize(graph, x, quantizer, attributes);
}

Node *op_quantize_linear(Graph *graph, Node *x, Quantizer quantizer) {
  QuantizeAttributes attributes;
  if (!x || resolve_range(quantizer, QUANTIZE_TO_INTEGERS, &attributes) != KILN_OK) return NULL;
  return op_cast(graph, add_quantize(graph, x, quantizer, attributes), quantizer.type);
}

// Finds the op_quantize_linear behind q, and lists the nodes between, last first. A pool has casts around it.
static const Node *find_origin(const Node *q, Quantizer quantizer, const Node **moves, int *count) {
  const kiln_type type = q->type;
  for (int steps = 0; steps < MOST_MOVES; steps++, q = q->inputs[0]) {
    if (q->op == OP_QUANTIZE) {
      const QuantizeAttributes *range = &q->as.quantize;
      const bool fits =
          range->least >= type_traits(type)->least && (uint64_t)range->greatest <= type_traits(type)->greatest;
      return range->form == QUANTIZE_TO_INTEGERS && fits && has_parameters(q, quantizer) ? q : NULL;
    }
    if (picks_elements(q))
      moves[(*count)++] = q;
    else if (q->op != OP_CAST || (q->type != type && q->type != KILN_FLOAT32))
      break;
  }
  return NULL;
}

static Node *repeat_in_reals(Graph *graph, const Node *origin, const Node **moves, int count) {
  Node stored = {OP_QUANTIZE, .as = origin->as, .inputs = origin->inputs, .input_count = origin->input_count,
                 .layer = origin->layer};
  stored.as.quantize.form = QUANTIZE_STORED;
  const Quantizer quantizer = {origin->inputs[QUANTIZE_SCALE], origin->inputs[QUANTIZE_ZERO_POINT]};
  Node *x = origin->inputs[QUANTIZE_X];
  if (!is_rounded_already(x, quantizer, stored.as.quantize)) x = op_node(graph, &stored);
  while (x && count--) {
    const Node *move = moves[count];
    x = op_node(graph, &(Node){move->op, KILN_FLOAT32, move->shape, move->as, &x, 1, .layer = move->layer});
  }
  return x;
}

static bool broadcasts_into(const Node *parameter, const Shape *shape) {
  bool fits = node_is_constant(parameter) && parameter->shape.rank <= shape->rank;
  for (int i = 1; fits && i <= parameter->shape.rank; i++) {
    const Size size = parameter->shape.dims[parameter->shape.rank - i];
    fits = size == 1 || size == shape->dims[shape->rank - i];
  }
  return fits;
}

// Weights take one sweep, where three element-wise ops would each leave a copy of them.
static Node *dequantize_weights(Graph *graph, const Node *q, Quantizer quantizer) {
  const Shape *shape = &q->shape;
  const Node *scale = with_rank(graph, op_cast(graph, quantizer.scale, KILN_FLOAT32), shape->rank),
             *zero_point = with_rank(graph, op_cast(graph, quantizer.zero_point, KILN_FLOAT32), shape->rank);
  void *data;
  Node *weights = scale && zero_point ? budget_add_constant(graph, KILN_FLOAT32, shape, &data) : NULL;
  if (!weights) return NULL;
  const int64_t count = node_elements(q);
  elements_convert(q->type, q->data, KILN_FLOAT32, data, (size_t)count);
  int64_t scale_strides[MAX_RANK], zero_strides[MAX_RANK], index[MAX_RANK] = {0}, at_scale = 0, at_zero = 0;
  shape_strides(&scale->shape, scale_strides);
  shape_strides(&zero_point->shape, zero_strides);
  const float *scales = scale->data, *zeros = zero_point->data;
  for (float *weight = data, *end = weight + count; weight < end; weight++) {
    *weight = (*weight - zeros[at_zero]) * scales[at_scale];
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
      const int64_t step = ++index[axis] < shape->dims[axis] ? 1 : 1 - shape->dims[axis];
      at_scale += step * scale_strides[axis];
      at_zero += step * zero_strides[axis];
      if (step == 1) break;
      index[axis] = 0;
    }
  }
  return weights;
}

Node *op_dequantize(Graph *graph, Node *q, Quantizer quantizer) {
  if (!q || !quantizer.scale || !quantizer.zero_point) return NULL;
  if (node_is_constant(q) && !shape_has_free_size(&q->shape) && broadcasts_into(quantizer.scale, &q->shape) &&
      broadcasts_into(quantizer.zero_point, &q->shape))
    return dequantize_weights(graph, q, quantizer);
  const Node *moves[MOST_MOVES];
  int count = 0;
  const Node *origin = node_is_integer(q) ? find_origin(q, quantizer, moves, &count) : NULL;
  if (origin) return repeat_in_reals(graph, origin, moves, count);

  Node *steps = op_subtract(graph, op_cast(graph, q, KILN_FLOAT32), op_cast(graph, quantizer.zero_point, KILN_FLOAT32));
  Node *x = op_multiply(graph, steps, quantizer.scale);
  // Rounding changes none of these values, but tells the passes that eight bits hold them.
  double scale, zero_point;
  const bool is_byte = node_is_integer(q) && type_size(q->type) == 1 && is_uniform(quantizer.scale, &scale) &&
                       scale > 0 && is_uniform(quantizer.zero_point, &zero_point) && zero_point == rint(zero_point);
  return is_byte ? op_requantize(graph, x, (Quantizer){quantizer.scale, quantizer.zero_point, q->type}) : x;
}
