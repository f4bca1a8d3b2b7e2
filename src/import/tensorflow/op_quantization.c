// Fake quantisation, and weights that were stored quantised. Each follows TensorFlow's order of operations, since
// another would round differently at a step's edge.
#include <math.h>

#include "import/tensorflow/op_table.h"
#include "ops/quantization.h"

static kiln_status check_bits(int64_t bits) {
  return bits >= 1 && bits <= 31 ? KILN_OK
                                 : fail(KILN_ERROR_FORMAT, "it cannot quantise to %lld bits", (long long)bits);
}

static Node *lower_fake_quant(TfCall *call) {
  Graph *graph = call->graph;
  const int64_t bits = tf_integer(call->node, "num_bits", 8);
  TRY_OR_NULL(check_bits(bits));
  Node *min = call->variant ? call->in[1] : op_real(graph, tf_real(call->node, "min", -6));
  Node *max = call->variant ? call->in[2] : op_real(graph, tf_real(call->node, "max", 6));
  return op_quantize_between(graph, call->in[0], min, max, (int)bits, tf_flag(call->node, "narrow_range", false));
}

// A range for each index of the `axis` attribute is made to broadcast against x.
static Node *along_axis(const TfCall *call, Node *range) {
  const int64_t axis = tf_integer(call->node, "axis", -1);
  return axis < 0 ? range : op_append_axes(call->graph, range, call->in[0]->shape.rank - (int)axis);
}

static Node *range_of_data(const TfCall *call, Reduction reduction) {
  const int64_t axis = tf_integer(call->node, "axis", -1);
  const uint32_t all = (1u << call->in[0]->shape.rank) - 1;
  return op_reduce(call->graph, reduction, call->in[0], axis < 0 || axis >= MAX_RANK ? all : all & ~(1u << axis), true);
}

// `quantised / bound` where the two are on the same side of zero, and else no limit.
static Node *scale_to_reach(Graph *graph, double quantised, Node *bound) {
  return op_select(graph, op_compare(graph, op_scale(graph, bound, -quantised), MAP_LESS, 0),
                   op_divide(graph, op_real(graph, quantised), bound), op_real(graph, 0x1.fffffep127));
}

// The variant is the op's version. The first has its range in attributes, and the third its bits in an operand.
static Node *lower_quantize_and_back(TfCall *call) {
  Graph *graph = call->graph;
  const TfNode *node = call->node;
  int64_t bits = tf_integer(node, "num_bits", 8);
  int rounding;
  if (call->variant == 3) TRY_OR_NULL(tf_known_integer(call->in[3], &bits));
  TRY_OR_NULL(check_bits(bits));
  TRY_OR_NULL(tf_choice(node, "round_mode", "HALF_TO_EVEN HALF_UP", &rounding));
  const bool is_signed = tf_flag(node, "signed_input", true),
             is_given = tf_flag(node, "range_given", call->variant == 3);
  Node *min = !is_given            ? range_of_data(call, REDUCE_MIN)
              : call->variant == 1 ? op_real(graph, tf_real(node, "input_min", 0))
                                   : along_axis(call, call->in[1]);
  Node *max = !is_given            ? range_of_data(call, REDUCE_MAX)
              : call->variant == 1 ? op_real(graph, tf_real(node, "input_max", 0))
                                   : along_axis(call, call->in[2]);
  const double last = ldexp(1, (int)bits - is_signed) - 1,
               first = is_signed ? -last - !tf_flag(node, "narrow_range", false) : 0;
  Node *by_min = scale_to_reach(graph, first, min), *by_max = scale_to_reach(graph, last, max);
  Node *step = op_select(graph, op_binary(graph, MAP_LESS, by_min, by_max),
                         op_divide(graph, min, op_real(graph, first)), op_divide(graph, max, op_real(graph, last)));
  Node *inverse = op_binary(graph, MAP_MINIMUM, by_min, by_max);
  const bool half_up = rounding || call->variant == 1;
  if (is_given)
    return op_quantize(
        graph, (QuantizeAttributes){(int32_t)first, (int32_t)last, half_up ? QUANTIZE_HALF_UP : QUANTIZE_HALF_EVEN},
        (Node *[]){call->in[0], step, op_real(graph, 0), inverse}, 4);
  // With a range that is taken from the data, nothing saturates.
  Node *x = op_multiply(graph, call->in[0], inverse);
  return op_multiply(graph, half_up ? op_round_half_up(graph, x) : op_unary(graph, MAP_ROUND, x), step);
}

static Node *lower_dequantize(TfCall *call) {
  enum { MIN_COMBINED, MIN_FIRST, SCALED };
  Graph *graph = call->graph;
  int mode;
  TRY_OR_NULL(tf_choice(call->node, "mode", "MIN_COMBINED MIN_FIRST SCALED", &mode));
  const int64_t dtype = tf_dtype(call->node, "T", TF_QUINT8);
  const double value_count = dtype == TF_QINT32 ? 0x1p32 : dtype == TF_QINT16 || dtype == TF_QUINT16 ? 0x1p16 : 0x1p8;
  const double first = dtype == TF_QUINT8 || dtype == TF_QUINT16 ? 0 : -value_count / 2, last = first + value_count - 1;
  Node *x = op_cast(graph, call->in[0], KILN_FLOAT32), *min = along_axis(call, call->in[1]),
       *max = along_axis(call, call->in[2]);
  if (mode == SCALED) {
    Node *step = op_divide(graph, max, op_real(graph, last));
    if (first != 0)
      step = op_binary(graph, MAP_MAXIMUM, step,
                       op_divide(graph, min, op_real(graph, first + tf_flag(call->node, "narrow_range", false))));
    return op_multiply(graph, x, step);
  }
  Node *step = op_divide(graph, op_subtract(graph, max, min), op_real(graph, value_count - 1));
  if (mode == MIN_FIRST) {
    // Its minimum is rounded to a whole number of steps, with halves away from zero.
    Node *steps = op_round_half_up(graph, op_unary(graph, MAP_ABS, op_divide(graph, min, step)));
    min = op_select(graph, op_not(graph, step), min,
                    op_multiply(graph, op_multiply(graph, steps, op_unary(graph, MAP_SIGN, min)), step));
  }
  return op_add(graph, op_multiply(graph, op_offset(graph, x, -first), step), min);
}

const TfOp tf_quantization_ops[] = {
    {"FakeQuantWithMinMaxArgs", 1, lower_fake_quant},
    {"FakeQuantWithMinMaxVars", 3, lower_fake_quant, true},
    {"FakeQuantWithMinMaxVarsPerChannel", 3, lower_fake_quant, true},
    {"QuantizeAndDequantize", 1, lower_quantize_and_back, 1},
    {"QuantizeAndDequantizeV2", 3, lower_quantize_and_back, 2},
    {"QuantizeAndDequantizeV3", 4, lower_quantize_and_back, 3},
    {"QuantizeAndDequantizeV4", 3, lower_quantize_and_back, 4},
    {"Dequantize", 3, lower_dequantize},
    {0},
};
