// Decodes tensors from raw data, from the typed fields, or from another file.
#include "import/onnx/tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/limits.h"
#include "ops/checked.h"

static const OnnxTypeInfo types[ONNX_TYPE_COUNT] = {
    [ONNX_UNDEFINED] = {"undefined"},
    [ONNX_FLOAT] = {"float32", KILN_FLOAT32, 32},
    [ONNX_UINT8] = {"uint8", KILN_UINT8, 8},
    [ONNX_INT8] = {"int8", KILN_INT8, 8},
    [ONNX_UINT16] = {"uint16", KILN_UINT16, 16},
    [ONNX_INT16] = {"int16", KILN_INT16, 16},
    [ONNX_INT32] = {"int32", KILN_INT32, 32},
    [ONNX_INT64] = {"int64", KILN_INT64, 64},
    [ONNX_STRING] = {"string"},
    [ONNX_BOOL] = {"bool", KILN_BOOL, 8},
    [ONNX_FLOAT16] = {"float16", KILN_FLOAT16, 16},
    [ONNX_DOUBLE] = {"float64", KILN_FLOAT64, 64},
    [ONNX_UINT32] = {"uint32", KILN_UINT32, 32},
    [ONNX_UINT64] = {"uint64", KILN_UINT64, 64},
    [ONNX_COMPLEX64] = {"complex64"},
    [ONNX_COMPLEX128] = {"complex128"},
    [ONNX_BFLOAT16] = {"bfloat16", KILN_FLOAT32, 16},
    [ONNX_FLOAT8_E4M3] = {"float8e4m3fn", KILN_FLOAT32, 8, true, 4, 7, SPECIALS_NAN_AT_END},
    [ONNX_FLOAT8_E4M3_FNUZ] = {"float8e4m3fnuz", KILN_FLOAT32, 8, true, 4, 8, SPECIALS_NAN_FOR_NEGATIVE_ZERO},
    [ONNX_FLOAT8_E5M2] = {"float8e5m2", KILN_FLOAT32, 8, true, 5, 15, SPECIALS_IEEE},
    [ONNX_FLOAT8_E5M2_FNUZ] = {"float8e5m2fnuz", KILN_FLOAT32, 8, true, 5, 16, SPECIALS_NAN_FOR_NEGATIVE_ZERO},
    [ONNX_UINT4] = {"uint4", KILN_UINT8, 4, true},
    [ONNX_INT4] = {"int4", KILN_INT8, 4, true},
    [ONNX_FLOAT4_E2M1] = {"float4e2m1", KILN_FLOAT32, 4, true, 2, 1, SPECIALS_NONE},
    [ONNX_FLOAT8_E8M0] = {"float8e8m0"},
    [ONNX_UINT2] = {"uint2", KILN_UINT8, 2, true},
    [ONNX_INT2] = {"int2", KILN_INT8, 2, true},
    [ONNX_FLOAT6_E2M3] = {"float6e2m3"},
    [ONNX_FLOAT6_E3M2] = {"float6e3m2"},
};

kiln_status onnx_type_info(int64_t type, const OnnxTypeInfo **info) {
  if (type < 0 || type >= ONNX_TYPE_COUNT)
    return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not know the element type %lld", (long long)type);
  *info = &types[type];
  return types[type].bits ? KILN_OK : fail(KILN_ERROR_UNSUPPORTED, "Kiln has no tensors of type %s", types[type].name);
}

kiln_status onnx_computed_type(int64_t type, kiln_type *computed) {
  const OnnxTypeInfo *info;
  TRY(onnx_type_info(type, &info));
  *computed = info->type;
  return info->is_narrow ? fail(KILN_ERROR_UNSUPPORTED, "Kiln takes the type %s only for weights", info->name)
                         : KILN_OK;
}

// ---- Elements

static float narrow_real(const OnnxTypeInfo *info, unsigned code) {
  const int fraction_bits = info->bits - 1 - info->exponent_bits;
  const unsigned sign = 1u << (info->bits - 1), magnitude = code & (sign - 1), one = 1u << fraction_bits;
  const unsigned exponent = magnitude >> fraction_bits, fraction = magnitude & (one - 1);
  float value = exponent ? ldexpf((float)(one + fraction), (int)exponent - info->bias - fraction_bits)
                         : ldexpf((float)fraction, 1 - info->bias - fraction_bits);
  if (info->specials == SPECIALS_IEEE && exponent == (1u << info->exponent_bits) - 1) value = fraction ? NAN : INFINITY;
  if (info->specials == SPECIALS_NAN_AT_END && magnitude == sign - 1) value = NAN;
  if (info->specials == SPECIALS_NAN_FOR_NEGATIVE_ZERO && code == sign) value = NAN;
  return code & sign ? -value : value;
}

// The first element of a byte is in its low bits.
static void unpack_narrow(const OnnxTypeInfo *info, const uint8_t *bytes, size_t count, void *elements) {
  const unsigned codes = 1u << info->bits;
  for (size_t i = 0, bit = 0; i < count; i++, bit += (size_t)info->bits) {
    const unsigned code = bytes[bit / 8] >> bit % 8 & (codes - 1);
    if (info->exponent_bits)
      ((float *)elements)[i] = narrow_real(info, code);
    else
      ((uint8_t *)elements)[i] = (uint8_t)(info->type == KILN_INT8 && code >= codes / 2 ? code - codes : code);
  }
}

static size_t packed_bytes(const OnnxTypeInfo *info, const Shape *shape) {
  return ((size_t)shape_elements(shape) * (size_t)info->bits + 7) / 8;
}

static bool is_stored_as_it_is(OnnxType type) {
  return !types[type].is_narrow && type != ONNX_FLOAT16 && type != ONNX_BFLOAT16 && type != ONNX_BOOL;
}

Node *onnx_unpack(Graph *graph, OnnxType type, Shape shape, Span packed) {
  const OnnxTypeInfo *info = &types[type];
  TRY_OR_NULL(shape_check(&shape));
  if (packed.size != packed_bytes(info, &shape))
    return fail_null(KILN_ERROR_FORMAT, "it has %zu bytes of data, where %s of %s takes %zu", packed.size,
                     shape_text(&shape).text, info->name, packed_bytes(info, &shape));
  void *elements;
  Node *constant = graph_add_constant(graph, storage_type(info->type), &shape, &elements);
  if (!constant || !packed.size) return constant;
  const size_t count = (size_t)shape_elements(&shape);
  if (is_stored_as_it_is(type)) memcpy(elements, packed.data, packed.size);
  if (info->is_narrow) unpack_narrow(info, packed.data, count, elements);
  if (type == ONNX_FLOAT16) fp16_to_floats(packed.data, elements, count);
  for (size_t i = 0; type == ONNX_BOOL && i < count; i++) ((uint8_t *)elements)[i] = packed.data[i] != 0;
  for (size_t i = 0; type == ONNX_BFLOAT16 && i < count; i++)
    ((float *)elements)[i] =
        float_from_bits((uint32_t)packed.data[2 * i] << 16 | (uint32_t)packed.data[2 * i + 1] << 24);
  return constant;
}

// Each number of a typed field has the bits of one element, or of one byte of narrower ones.
static Node *from_typed_field(Graph *graph, Span tensor, OnnxType type, Shape shape) {
  ProtoNumbers numbers = proto_numbers(tensor, ONNX_TENSOR_INT32S, WIRE_VARINT);
  if (type == ONNX_FLOAT) numbers = proto_numbers(tensor, ONNX_TENSOR_FLOATS, WIRE_FIXED32);
  if (type == ONNX_DOUBLE) numbers = proto_numbers(tensor, ONNX_TENSOR_DOUBLES, WIRE_FIXED64);
  if (type == ONNX_INT64) numbers.number = ONNX_TENSOR_INT64S;
  if (type == ONNX_UINT32 || type == ONNX_UINT64) numbers.number = ONNX_TENSOR_UINT64S;
  Writer packed = {0};
  for (uint64_t bits; proto_next_number(&numbers, &bits);)
    write_bytes(&packed, &bits, ((size_t)types[type].bits + 7) / 8);
  Node *constant = writer_status(&packed) == KILN_OK ? onnx_unpack(graph, type, shape, writer_span(&packed)) : NULL;
  writer_free(&packed);
  return constant;
}

// Most weights go straight from the file into their constant.
static Node *from_other_file(Graph *graph, OnnxStorage *storage, Span tensor, OnnxType type, Shape shape) {
  OnnxExternal external;
  TRY_OR_NULL(onnx_external_open(storage, tensor, packed_bytes(&types[type], &shape), &external));
  void *data = NULL;
  if (is_stored_as_it_is(type)) {
    Node *constant = graph_add_constant(graph, types[type].type, &shape, &data);
    return onnx_external_read(&external, constant ? data : NULL) == KILN_OK ? constant : NULL;
  }
  data = heap_aligned(external.size);
  Node *constant = onnx_external_read(&external, data) == KILN_OK
                       ? onnx_unpack(graph, type, shape, (Span){data, external.size})
                       : NULL;
  free(data);
  return constant;
}

// ---- Tensors

static kiln_status read_dims(Span message, uint32_t field, Shape *shape) {
  *shape = SCALAR_SHAPE;
  ProtoNumbers dims = proto_numbers(message, field, WIRE_VARINT);
  for (uint64_t size; proto_next_number(&dims, &size);) {
    if (size > (uint64_t)LIMIT_TENSOR_ELEMENTS)
      return fail(KILN_ERROR_LIMIT, "one of its sizes is negative, or over the limit of %d elements",
                  (int)LIMIT_TENSOR_ELEMENTS);
    shape_append(shape, (Dim){(Size)size, false});
  }
  return shape_check(shape);
}

Node *onnx_tensor(Graph *graph, OnnxStorage *storage, Span tensor, OnnxType *type) {
  const OnnxTypeInfo *info;
  Shape shape;
  ProtoField raw;
  TRY_OR_NULL(onnx_type_info(proto_integer(tensor, ONNX_TENSOR_TYPE), &info));
  TRY_OR_NULL(read_dims(tensor, ONNX_TENSOR_DIM, &shape));
  *type = (OnnxType)(info - types);
  if (proto_integer(tensor, ONNX_TENSOR_IS_EXTERNAL)) return from_other_file(graph, storage, tensor, *type, shape);
  if (proto_find(tensor, ONNX_TENSOR_DATA, &raw) && raw.bytes.size) return onnx_unpack(graph, *type, shape, raw.bytes);
  return from_typed_field(graph, tensor, *type, shape);
}

// The indices are positions in the flattened tensor, or else rows of coordinates.
Node *onnx_sparse_tensor(Graph *graph, OnnxStorage *storage, Span sparse, OnnxType *type) {
  Shape shape;
  TRY_OR_NULL(read_dims(sparse, ONNX_SPARSE_DIM, &shape));
  Node *indices = onnx_tensor(graph, storage, proto_bytes(sparse, ONNX_SPARSE_INDICES), type);
  Node *values = indices ? onnx_tensor(graph, storage, proto_bytes(sparse, ONNX_SPARSE_VALUES), type) : NULL;
  if (!values) return NULL;
  Node *zeros = op_full(graph, values->type, shape, 0);
  if (indices->shape.rank == 1) {
    zeros = op_reshape(graph, zeros, SHAPE(shape_elements(&shape)));
    indices = op_expand_dims(graph, indices, 1);
  }
  indices = op_checked_coordinates(graph, zeros, indices, NULL);
  return op_reshape(graph, op_scatter_nd(graph, zeros, indices, values, MAP_COPY), shape);
}
