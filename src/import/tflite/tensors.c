// A tensor's type, shape, weights and quantisation.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/tflite/model.h"
#include "import/tflite/schema.h"
#include "ops/arithmetic.h"

kiln_status lite_element_type(const LiteTensor *tensor, kiln_type *type) {
  static const struct {
    kiln_type type;
    const char *refusal;
  } types[] = {{KILN_FLOAT32},
               {KILN_FLOAT16},
               {KILN_INT32},
               {KILN_UINT8},
               {KILN_INT64},
               [LITE_STRING] = {.refusal = "holds strings, which Kiln does not have"},
               {KILN_BOOL},
               {KILN_INT16},
               [LITE_COMPLEX64] = {.refusal = "is complex, and Kiln has such tensors only after an RFFT2D"},
               {KILN_INT8},
               {KILN_FLOAT64},
               {.refusal = "is complex128, which Kiln does not have"},
               {KILN_UINT64},
               [LITE_RESOURCE] = {.refusal = "is a resource, where numbers are needed"},
               [LITE_VARIANT] = {.refusal = "is a tensor list, which Kiln does not have in TFLite files"},
               {KILN_UINT32},
               {KILN_UINT16},
               [LITE_INT4] = {KILN_INT8},
               [LITE_BFLOAT16] = {KILN_FLOAT32}};
  const char *refusal =
      (size_t)tensor->type < COUNT_OF(types) ? types[tensor->type].refusal : "has a type that Kiln does not know";
  *type = refusal ? KILN_FLOAT32 : types[tensor->type].type;
  return refusal ? fail(KILN_ERROR_UNSUPPORTED, "tensor %.200s %s", tensor->name, refusal) : KILN_OK;
}

static kiln_status read_sizes(const LiteTensor *tensor, FlatVector sizes, int64_t least, DeclaredShape *shape) {
  if (sizes.count > MAX_RANK)
    return fail(KILN_ERROR_LIMIT, "tensor %.200s has %zu axes, over the limit of %d", tensor->name, sizes.count,
                MAX_RANK);
  *shape = (DeclaredShape){(int)sizes.count};
  for (size_t axis = 0; axis < sizes.count; axis++)
    if ((shape->dims[axis] = flat_integer_at(sizes, axis)) < least)
      return fail(KILN_ERROR_FORMAT, "tensor %.200s has a negative size", tensor->name);
  return KILN_OK;
}

kiln_status lite_declared_shape(const LiteTensor *tensor, DeclaredShape *shape) {
  const FlatVector signature = flat_numbers(tensor->table, LITE_TENSOR_SHAPE_SIGNATURE, KILN_INT32);
  return read_sizes(tensor, signature.count ? signature : flat_numbers(tensor->table, LITE_TENSOR_SHAPE, KILN_INT32),
                    -1, shape);
}

kiln_status lite_stored_shape(const LiteTensor *tensor, Shape *shape) {
  DeclaredShape sizes;
  TRY(read_sizes(tensor, flat_numbers(tensor->table, LITE_TENSOR_SHAPE, KILN_INT32), 0, &sizes));
  *shape = SCALAR_SHAPE;
  for (int axis = 0; axis < sizes.rank; axis++) shape_append(shape, (Dim){sizes.dims[axis], false});
  return shape_check(shape);
}

// ---- Weights

static Span data_of(LiteModel *model, const LiteTensor *tensor) {
  return lite_buffer(model, flat_integer(tensor->table, LITE_TENSOR_BUFFER, KILN_UINT32, 0));
}

// A constant with no elements has no buffer, and a sparse one may be all zeros.
bool lite_has_data(LiteModel *model, const LiteTensor *tensor) {
  Shape shape;
  if (data_of(model, tensor).size || flat_table(tensor->table, LITE_TENSOR_SPARSITY).is_present) return true;
  return lite_stored_shape(tensor, &shape) == KILN_OK && shape_elements(&shape) == 0;
}

// Two int4 share a byte, the first in its low half. A bfloat16 is the high half of a float32.
static void unpack(const LiteTensor *tensor, kiln_type type, const uint8_t *data, Node *constant, uint8_t *elements) {
  const size_t count = (size_t)node_elements(constant);
  if (tensor->type == LITE_INT4)
    for (size_t i = 0; i < count; i++) elements[i] = (uint8_t)(((data[i / 2] >> i % 2 * 4 & 15) ^ 8) - 8);
  else if (tensor->type == LITE_BFLOAT16)
    for (size_t i = 0; i < count; i++) memcpy(elements + 4 * i + 2, data + 2 * i, 2);
  else if (type == KILN_BOOL)
    for (size_t i = 0; i < count; i++) elements[i] = data[i] != 0;
  else
    elements_convert(type, data, constant->type, elements, count);
}

static Node *read_sparse(LiteModel *model, Graph *graph, const LiteTensor *tensor, kiln_type type, const Shape *shape) {
  if (tensor->type == LITE_INT4 || tensor->type == LITE_BFLOAT16 || type == KILN_BOOL)
    return fail_null(KILN_ERROR_UNSUPPORTED, "it is sparse, and of a type that Kiln reads only in dense tensors");
  void *dense = heap_array((size_t)shape_elements(shape), type_size(type));
  const bool filled = dense && lite_densify(model, flat_table(tensor->table, LITE_TENSOR_SPARSITY), shape,
                                            data_of(model, tensor), type_size(type), dense) == KILN_OK;
  Node *constant = filled ? op_constant(graph, type, *shape, dense) : NULL;
  free(dense);
  return constant;
}

static Node *read_constant(LiteModel *model, Graph *graph, const LiteTensor *tensor, kiln_type type) {
  Shape shape;
  if (lite_stored_shape(tensor, &shape) != KILN_OK) return NULL;
  const size_t count = (size_t)shape_elements(&shape);
  const size_t bytes = tensor->type == LITE_INT4       ? (count + 1) / 2
                       : tensor->type == LITE_BFLOAT16 ? 2 * count
                                                       : count * type_size(type);
  const Span data = data_of(model, tensor);
  const bool is_sparse = flat_table(tensor->table, LITE_TENSOR_SPARSITY).is_present;
  if (!is_sparse && data.size < bytes)
    return fail_null(KILN_ERROR_FORMAT, "it is %s, which takes %zu bytes, and the file has %zu",
                     shape_text(&shape).text, bytes, data.size);
  if (lite_spend(model, (double)bytes) != KILN_OK) return NULL;
  if (is_sparse) return read_sparse(model, graph, tensor, type, &shape);
  void *elements;
  Node *constant = graph_add_constant(graph, storage_type(type), &shape, &elements);
  if (constant) unpack(tensor, type, data.data, constant, elements);
  return constant;
}

Node *lite_read_constant(LiteModel *model, Graph *graph, const LiteTensor *tensor) {
  kiln_type type;
  if (lite_element_type(tensor, &type) != KILN_OK) return NULL;
  Node *constant = read_constant(model, graph, tensor, type);
  if (!constant) error_prefix("tensor %.200s", tensor->name);
  return constant;
}

// ---- Quantisation

static FlatTable quantization_of(const LiteTensor *tensor) {
  return flat_table(tensor->table, LITE_TENSOR_QUANTIZATION);
}

FlatVector lite_scales(const LiteTensor *tensor) {
  return flat_numbers(quantization_of(tensor), LITE_QUANTIZATION_SCALES, KILN_FLOAT32);
}

static FlatVector zero_points_of(const LiteTensor *tensor) {
  return flat_numbers(quantization_of(tensor), LITE_QUANTIZATION_ZERO_POINTS, KILN_INT64);
}

int64_t lite_zero_point(const LiteTensor *tensor) {
  const FlatVector zero_points = zero_points_of(tensor);
  return zero_points.count ? flat_integer_at(zero_points, 0) : 0;
}

static bool has_details(const LiteTensor *tensor) {
  return flat_integer(quantization_of(tensor), LITE_QUANTIZATION_DETAILS_TYPE, KILN_UINT8, 0) != 0;
}

// Converters give float tensors the ranges that they saw, and give plain integers a scale of 0.
bool lite_is_quantized(const LiteTensor *tensor) {
  kiln_type type;
  if (!tensor || lite_element_type(tensor, &type) != KILN_OK || !type_is_integer(type)) return false;
  const FlatVector scales = lite_scales(tensor);
  return scales.count > 1 || (scales.count && flat_float_at(scales, 0) != 0) || has_details(tensor);
}

bool lite_same_quantization(const LiteTensor *a, const LiteTensor *b) {
  if (!lite_is_quantized(a) || !lite_is_quantized(b)) return lite_is_quantized(a) == lite_is_quantized(b);
  const FlatVector first = lite_scales(a), second = lite_scales(b);
  // Ops that move data take the channels' scales along with the channels.
  if (first.count != 1 || second.count != 1) return true;
  return flat_float_at(first, 0) == flat_float_at(second, 0) && lite_zero_point(a) == lite_zero_point(b);
}

// Old converters gave the bias of a depthwise convolution its kernel's axis.
static Node *along_channels(Graph *graph, const LiteTensor *tensor, const Node *x, FlatVector numbers) {
  const int64_t count = (int64_t)numbers.count;
  if (count <= 1) return count ? op_constant(graph, numbers.type, SCALAR_SHAPE, numbers.data) : op_real(graph, 0);
  const int64_t axis =
      x->shape.rank == 1 ? 0 : flat_integer(quantization_of(tensor), LITE_QUANTIZATION_AXIS, KILN_INT32, 0);
  if (axis < 0 || axis >= x->shape.rank || x->shape.dims[axis] != count)
    return fail_null(KILN_ERROR_FORMAT, "tensor %.200s is %s, and has %lld scales or zero points along axis %lld",
                     tensor->name, shape_text(&x->shape).text, (long long)count, (long long)axis);
  return op_append_axes(graph, op_constant(graph, numbers.type, SHAPE(count), numbers.data), x->shape.rank - (int)axis);
}

typedef Node *(*Conversion)(Graph *graph, Node *x, Quantizer quantizer);

static Node *convert(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *x, Conversion conversion) {
  kiln_type type;
  if (!x || lite_element_type(tensor, &type) != KILN_OK) return NULL;
  if (!lite_is_quantized(tensor)) return op_cast(graph, x, type);
  if (has_details(tensor))
    return fail_null(KILN_ERROR_UNSUPPORTED,
                     "tensor %.200s is quantised in blocks or in a way of its own, which Kiln "
                     "does not read",
                     tensor->name);
  const FlatVector scales = lite_scales(tensor), zero_points = zero_points_of(tensor);
  if (lite_spend(model, (double)(scales.count * sizeof(float) + zero_points.count * sizeof(int64_t))) != KILN_OK)
    return NULL;
  for (size_t i = 0; i < scales.count; i++)
    if (!(flat_float_at(scales, i) >= 0 && isfinite(flat_float_at(scales, i))))
      return fail_null(KILN_ERROR_FORMAT, "tensor %.200s has a scale of %g", tensor->name, flat_float_at(scales, i));
  return conversion(graph, x,
                    (Quantizer){along_channels(graph, tensor, x, scales), along_channels(graph, tensor, x, zero_points),
                                type, tensor->type == LITE_INT4 ? 4 : 0});
}

Node *lite_to_values(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *elements) {
  return convert(model, graph, tensor, elements, op_dequantize);
}

Node *lite_to_elements(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *values) {
  return convert(model, graph, tensor, values, op_quantize_linear);
}

Node *lite_round_to(LiteModel *model, Graph *graph, const LiteTensor *tensor, Node *values) {
  return convert(model, graph, tensor, values, op_requantize);
}
