// Quantising and dequantising, with scales that the file gives or that are found at run time.
#include "import/onnx/ops/lowering.h"
#include "ops/quantized.h"

// Gives a parameter the axes along which it broadcasts against x: it is one number, a vector along the axis, or has a
// number for each block along the axis.
static Node *spread(Graph *graph, Node *parameter, const Node *x, int64_t axis, int64_t block) {
  int at;
  if (!parameter) return op_real(graph, 0);
  if (node_elements(parameter) == 1) return onnx_scalar(graph, parameter);
  TRY_OR_NULL(resolve_axis(axis, x->shape.rank, &at));
  if (block > 0) return op_slice(graph, op_repeat(graph, parameter, at, block), at, 0, x->shape.dims[at]);
  return parameter->shape.rank == 1 ? op_append_axes(graph, parameter, x->shape.rank - at) : parameter;
}

Node *onnx_dequantize(Graph *graph, Node *q, Node *scale, Node *zero_point, int64_t axis, int64_t block) {
  if (!q || !scale) return NULL;
  return op_dequantize(graph, q,
                       (Quantizer){spread(graph, scale, q, axis, block), spread(graph, zero_point, q, axis, block)});
}

Node *onnx_quantize(OnnxCall *call, Node *x, int scale, OnnxType otherwise) {
  Graph *graph = call->graph;
  const int64_t axis = attr_int(call, "axis", 1), block = attr_int(call, "block_size", 0);
  const int64_t type = call->in[scale + 1] ? call->operands[scale + 1].type : otherwise;
  const OnnxTypeInfo *info;
  if (!x) return NULL;
  if (!call->in[scale]) return fail_null(KILN_ERROR_FORMAT, "its result has no scale");
  TRY_OR_NULL(onnx_type_info(type, &info));
  if (!type_is_integer(info->type)) return fail_null(KILN_ERROR_UNSUPPORTED, "Kiln cannot quantise to %s", info->name);
  onnx_declare_type(call, 0, type);
  return op_quantize_linear(graph, x,
                            (Quantizer){spread(graph, call->in[scale], x, axis, block),
                                        spread(graph, call->in[scale + 1], x, axis, block), info->type, info->bits});
}

static Node *lower_quantize(OnnxCall *call) {
  const int64_t type = attr_int(call, "output_dtype", ONNX_UNDEFINED);
  return onnx_quantize(call, call->in[0], 1, type ? (OnnxType)type : ONNX_UINT8);
}

static Node *lower_dequantize(OnnxCall *call) {
  onnx_declare_type(call, 0, call->operands[1].type);
  return onnx_dequantize(call->graph, call->in[0], call->in[1], call->in[2], attr_int(call, "axis", 1),
                         attr_int(call, "block_size", 0));
}

// ---- Dynamic quantisation
//
// Its integers are held as reals, on which GEMMs are fast and exact as long as their sums stay below 2^24.

typedef struct Dynamic {
  Node *values, *scale, *zero_point;
} Dynamic;

static Dynamic quantize_dynamically(Graph *graph, Node *x) {
  const uint32_t all = axes_from(0, x->shape.rank);
  Node *zero = op_real(graph, 0);
  Node *low = op_binary(graph, MAP_MINIMUM, op_reduce(graph, REDUCE_MIN, x, all, false), zero);
  Node *span =
      op_subtract(graph, op_binary(graph, MAP_MAXIMUM, op_reduce(graph, REDUCE_MAX, x, all, false), zero), low);
  Node *scale = op_select(graph, span, op_divide(graph, span, op_real(graph, UINT8_MAX)), op_real(graph, 1));
  Node *zero_point = op_unary(graph, MAP_ROUND,
                              op_clamp(graph, op_divide(graph, op_unary(graph, MAP_NEGATE, low), scale), 0, UINT8_MAX));
  Node *values = op_add(graph, op_unary(graph, MAP_ROUND, op_divide(graph, x, scale)), zero_point);
  return (Dynamic){op_clamp(graph, values, 0, UINT8_MAX), scale, zero_point};
}

static Node *as_integers(OnnxCall *call, int result, Node *reals, kiln_type type) {
  if (result < call->result_count) call->results[result].as_real = reals;
  return op_cast(call->graph, reals, type);
}

static Node *lower_dynamic_quantize(OnnxCall *call) {
  const Dynamic dynamic = quantize_dynamically(call->graph, call->in[0]);
  TRY_OR_NULL(onnx_give(call, 1, dynamic.scale));
  TRY_OR_NULL(onnx_give(call, 2, as_integers(call, 2, dynamic.zero_point, KILN_UINT8)));
  return as_integers(call, 0, dynamic.values, KILN_UINT8);
}

// An operand less its zero point, which is one number or runs along that axis.
static Node *steps_of(const OnnxCall *call, int operand, int zero_point, int64_t axis) {
  Graph *graph = call->graph;
  Node *x = onnx_as_real(call, operand);
  if (!x || !call->in[zero_point]) return x;
  Node *zero = onnx_as_real(call, zero_point);
  return zero ? op_subtract(graph, x, spread(graph, zero, x, axis, 0)) : NULL;
}

// The fast algorithms for GEMMs and convolutions may leave a fraction.
static Node *as_accumulators(OnnxCall *call, Node *sums) {
  return as_integers(call, 0, op_unary(call->graph, MAP_ROUND, sums), KILN_INT32);
}

static Node *lower_integer_matmul(OnnxCall *call) {
  return as_accumulators(call, op_matmul(call->graph, steps_of(call, 0, 2, -2), steps_of(call, 1, 3, -1)));
}

static Node *lower_integer_conv(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *sums = onnx_convolve(call, onnx_channels_last(graph, steps_of(call, 0, 2, 1)), steps_of(call, 1, 3, 0), NULL);
  return as_accumulators(call, onnx_channels_first(graph, sums));
}

static Node *scaled_sums(OnnxCall *call, Node *a, Node *a_scale, int b_scale, int b_zero_point) {
  Graph *graph = call->graph;
  Node *sums = op_matmul(graph, a, steps_of(call, 1, b_zero_point, -1)), *bias = call->in[b_zero_point + 1];
  Node *y = op_multiply(graph, sums, op_multiply(graph, a_scale, call->in[b_scale]));
  return bias ? op_add(graph, y, bias) : y;
}

static Node *lower_matmul_to_float(OnnxCall *call) {
  return scaled_sums(call, steps_of(call, 0, 4, -2), call->in[2], 3, 5);
}

static Node *lower_dynamic_matmul(OnnxCall *call) {
  const Dynamic a = quantize_dynamically(call->graph, call->in[0]);
  return scaled_sums(call, op_subtract(call->graph, a.values, a.zero_point), a.scale, 2, 3);
}

// ---- Weights of a few bits

// Takes the bytes of a constant apart, into rows of elements of which the first `columns` are kept.
static Node *unpack_rows(Graph *graph, const Node *bytes, int64_t bits, int64_t rows, int64_t columns) {
  if (bits != 2 && bits != 4 && bits != 8)
    return fail_null(KILN_ERROR_UNSUPPORTED, "its weights must have 2, 4 or 8 bits");
  if (!node_is_constant(bytes) || bytes->type != KILN_UINT8 || rows < 1)
    return fail_null(KILN_ERROR_UNSUPPORTED, "its packed weights must be a constant of uint8");
  const int64_t size = node_elements(bytes);
  Node *all = onnx_unpack(graph,
                          bits == 2   ? ONNX_UINT2
                          : bits == 4 ? ONNX_UINT4
                                      : ONNX_UINT8,
                          SHAPE(rows, size / rows * (8 / bits)), (Span){bytes->data, (size_t)size});
  return op_slice(graph, all, 1, 0, columns);
}

// Each row has a scale and a zero point for each of its blocks. Without zero points, zero is the middle value.
static Node *dequantize_rows(const OnnxCall *call, const Node *packed, int64_t bits, int64_t block, int64_t rows,
                             int64_t columns) {
  Graph *graph = call->graph;
  Node *zero_points = call->in[3];
  if (block < 1) return fail_null(KILN_ERROR_FORMAT, "its block_size must be positive");
  const int64_t blocks = size_divide_up(graph->sizes, columns, block);
  const Shape each = SHAPE(rows, blocks, 1);
  Node *q = op_reshape(graph, unpack_rows(graph, packed, bits, rows, blocks * block), SHAPE(rows, blocks, block));
  if (!q) return NULL;
  if (zero_points && !node_is_real(zero_points)) zero_points = unpack_rows(graph, zero_points, bits, rows, blocks);
  zero_points = call->in[3] ? op_reshape(graph, zero_points, each) : op_real(graph, 1 << (bits - 1));
  Node *weights = op_dequantize(graph, q, (Quantizer){op_reshape(graph, call->in[2], each), zero_points});
  return op_slice(graph, op_merge_axes(graph, weights, 1, 3), 1, 0, columns);
}

static Node *lower_packed_matmul(OnnxCall *call) {
  if (call->in[4] || attr_int(call, "weight_prepacked", 0))
    return fail_null(KILN_ERROR_UNSUPPORTED, "its weights are reordered, or packed for one device");
  Node *weights = dequantize_rows(call, call->in[1], attr_int(call, "bits", 4), attr_required_int(call, "block_size"),
                                  attr_required_int(call, "N"), attr_required_int(call, "K"));
  return op_dense(call->graph, call->in[0], op_move_axis(call->graph, weights, 0, 1), call->in[5]);
}

static Node *lower_packed_gather(OnnxCall *call) {
  Node *table = call->in[0];
  const int64_t block = attr_int(call, "block_size", 128), along = attr_int(call, "quantize_axis", 1),
                bits = attr_int(call, "bits", 4);
  int axis;
  TRY_OR_NULL(resolve_axis(attr_int(call, "gather_axis", 0), table->shape.rank, &axis));
  if (call->operands[0].type != ONNX_UINT8)
    table = onnx_dequantize(call->graph, table, call->in[2], call->in[3], along, block);
  else if (table->shape.rank == 2 && (along == 1 || along == -1) && bits > 0 && node_is_constant(table))
    table = dequantize_rows(call, table, bits, block, table->shape.dims[0], table->shape.dims[1] * (8 / bits));
  else
    return fail_null(KILN_ERROR_UNSUPPORTED,
                     "a table of packed bytes must be a constant matrix, in blocks along its rows");
  return onnx_look_up(call, table, call->in[1], axis);
}

const OnnxOp onnx_quantization_ops[] = {
    {"QuantizeLinear", 10, 2, 3, lower_quantize, "axis block_size output_dtype precision saturate"},
    {"DequantizeLinear", 10, 2, 3, lower_dequantize, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", 11, 1, 1, lower_dynamic_quantize},
    {"MatMulInteger", 10, 2, 4, lower_integer_matmul},
    {"ConvInteger", 10, 2, 4, lower_integer_conv, ONNX_CONV_ATTRIBUTES},
    {"com.microsoft.QuantizeLinear", 1, 2, 3, lower_quantize, "axis"},
    {"com.microsoft.DequantizeLinear", 1, 2, 3, lower_dequantize, "axis"},
    {"com.microsoft.MatMulIntegerToFloat", 1, 4, 7, lower_matmul_to_float},
    {"com.microsoft.DynamicQuantizeMatMul", 1, 3, 5, lower_dynamic_matmul},
    {"com.microsoft.MatMulNBits", 1, 3, 6, lower_packed_matmul, "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft.GatherBlockQuantized", 1, 3, 4, lower_packed_gather, "bits block_size gather_axis quantize_axis"},
    {0}};
