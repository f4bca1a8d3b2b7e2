// TensorFlow's data types, shapes and stored tensors.
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/types.h"
#include "import/tensorflow/attributes.h"
#include "ops/budget.h"

typedef struct DataType {
  int64_t dtype;
  kiln_type type;
  uint32_t field;  // where a TensorProto lists such values
  WireType wire;
} DataType;

static const DataType data_types[] = {
    {TF_FLOAT, KILN_FLOAT32, TF_TENSOR_FLOATS, WIRE_FIXED32},
    {TF_DOUBLE, KILN_FLOAT64, TF_TENSOR_DOUBLES, WIRE_FIXED64},
    {TF_HALF, KILN_FLOAT16, TF_TENSOR_HALVES},
    {TF_BFLOAT16, KILN_FLOAT32, TF_TENSOR_HALVES},
    {TF_INT8, KILN_INT8, TF_TENSOR_INTS},
    {TF_UINT8, KILN_UINT8, TF_TENSOR_INTS},
    {TF_INT16, KILN_INT16, TF_TENSOR_INTS},
    {TF_UINT16, KILN_UINT16, TF_TENSOR_INTS},
    {TF_INT32, KILN_INT32, TF_TENSOR_INTS},
    {TF_UINT32, KILN_UINT32, TF_TENSOR_UINT32S},
    {TF_INT64, KILN_INT64, TF_TENSOR_INT64S},
    {TF_UINT64, KILN_UINT64, TF_TENSOR_UINT64S},
    {TF_BOOL, KILN_BOOL, TF_TENSOR_BOOLS},
    {TF_QINT8, KILN_INT8, TF_TENSOR_INTS},
    {TF_QUINT8, KILN_UINT8, TF_TENSOR_INTS},
    {TF_QINT16, KILN_INT16, TF_TENSOR_INTS},
    {TF_QUINT16, KILN_UINT16, TF_TENSOR_INTS},
    {TF_QINT32, KILN_INT32, TF_TENSOR_INTS},
};

static const DataType *find_type(int64_t dtype) {
  for (size_t i = 0; i < COUNT_OF(data_types); i++)
    if (data_types[i].dtype == dtype % TF_REFERENCE) return &data_types[i];
  return NULL;
}

static const DataType *numeric_type(int64_t dtype) {
  if (find_type(dtype)) return find_type(dtype);
  const ProtoSchema *row = tf_data_type_names;
  while (row->name && row->number != dtype) row++;
  return fail_null(KILN_ERROR_UNSUPPORTED, "it is of type %s, and Kiln takes only real numbers, integers and bools",
                   row->name ? row->name : "unknown");
}

bool tf_is_numeric(int64_t dtype) { return find_type(dtype); }

kiln_status tf_element_type(int64_t dtype, kiln_type *type) {
  const DataType *row = numeric_type(dtype);
  if (!row) return error_status();
  *type = row->type;
  return KILN_OK;
}

DeclaredShape tf_declared_shape(Span shape_proto) {
  if (proto_integer(shape_proto, TF_SHAPE_UNKNOWN_RANK)) return (DeclaredShape){.rank = -1};
  DeclaredShape declared = {0};
  Reader reader = {shape_proto};
  for (Span dim; declared.rank <= MAX_RANK && proto_next_bytes(&reader, TF_SHAPE_DIM, &dim); declared.rank++) {
    const int64_t size = proto_integer(dim, TF_DIM_SIZE);
    if (declared.rank < MAX_RANK) declared.dims[declared.rank] = size < 0 ? -1 : size;
  }
  return declared;
}

bool tf_declared_to_shape(const DeclaredShape *declared, Shape *shape) {
  *shape = (Shape){.rank = declared->rank};
  for (int axis = 0; axis < declared->rank && axis < MAX_RANK; axis++) {
    if (declared->dims[axis] < 0) return false;
    shape->dims[axis] = declared->dims[axis];
  }
  return declared->rank >= 0;
}

static double real_of(const DataType *row, uint64_t bits) {
  if (row->dtype == TF_HALF) return half_to_float((Half)bits);
  if (row->dtype == TF_BFLOAT16) return float_from_bits((uint32_t)bits << 16);
  return proto_number_value(row->wire, bits);
}

static void store_listed(const DataType *row, uint64_t bits, void *element) {
  if (type_is_real(row->type))
    elements_from_doubles(storage_type(row->type), &(double){real_of(row, bits)}, 1, element);
  else
    elements_from_integers(row->type, &(int64_t){(int64_t)bits}, 1, element);
}

Node *tf_constant_from_bytes(Graph *graph, int64_t dtype, Shape shape, Span bytes) {
  const DataType *row = numeric_type(dtype);
  if (!row || shape_check(&shape) != KILN_OK) return NULL;
  const size_t count = (size_t)shape_elements(&shape), size = row->dtype == TF_BFLOAT16 ? 2 : type_size(row->type);
  if (bytes.size != count * size)
    return fail_null(KILN_ERROR_FORMAT, "its shape is %s, which takes %zu bytes, but it has %zu",
                     shape_text(&shape).text, count * size, bytes.size);
  if (row->dtype != TF_BFLOAT16) return op_constant(graph, row->type, shape, bytes.data);
  void *data;
  Node *node = graph_add_constant(graph, KILN_FLOAT32, &shape, &data);
  for (size_t i = 0; node && i < count; i++)
    ((float *)data)[i] = (float)real_of(row, bytes.data[2 * i] | (uint64_t)bytes.data[2 * i + 1] << 8);
  return node;
}

// A list that is shorter than the tensor repeats its last value, and an empty one means zeros.
static Node *constant_from_list(Graph *graph, const DataType *row, Shape shape, Span tensor_proto) {
  const kiln_type type = storage_type(row->type);
  ProtoNumbers numbers = proto_numbers(tensor_proto, row->field, row->wire), ahead = numbers;
  uint64_t bits = 0, second;
  if (!proto_next_number(&ahead, &bits) || !proto_next_number(&ahead, &second)) {
    uint64_t element;
    store_listed(row, bits, &element);
    return op_broadcast(graph, op_constant(graph, type, SCALAR_SHAPE, &element), shape);
  }
  void *data;
  const bool is_stored_in_full = (size_t)shape_elements(&shape) <= tensor_proto.size;
  Node *node = (is_stored_in_full ? graph_add_constant : budget_add_constant)(graph, type, &shape, &data);
  const size_t size = type_size(type), bytes = node ? node_bytes(node) : 0;
  size_t at = 0;
  for (; at < bytes && proto_next_number(&numbers, &bits); at += size) store_listed(row, bits, (char *)data + at);
  for (size_t run = size; at < bytes; at += run, run *= 2)
    memcpy((char *)data + at, (char *)data + at - run, run < bytes - at ? run : bytes - at);
  return node;
}

static kiln_status shape_of_proto(Span tensor_proto, Shape *shape) {
  const DeclaredShape declared = tf_declared_shape(proto_bytes(tensor_proto, TF_TENSOR_SHAPE));
  return tf_declared_to_shape(&declared, shape) ? shape_check(shape)
                                                : fail(KILN_ERROR_FORMAT, "its value has an unknown size");
}

Node *tf_pairs_from_proto(Graph *graph, Span tensor_proto) {
  static const DataType parts[] = {{TF_FLOAT, KILN_FLOAT32, TF_TENSOR_COMPLEX64S, WIRE_FIXED32},
                                   {TF_DOUBLE, KILN_FLOAT64, TF_TENSOR_COMPLEX128S, WIRE_FIXED64}};
  const DataType *row = &parts[proto_integer(tensor_proto, TF_TENSOR_DTYPE) == TF_COMPLEX128];
  Shape shape;
  TRY_OR_NULL(shape_of_proto(tensor_proto, &shape));
  const int64_t count = shape_elements(&shape);
  shape_append(&shape, (Dim){2});
  TRY_OR_NULL(shape_check(&shape));
  const Span content = proto_bytes(tensor_proto, TF_TENSOR_CONTENT);
  if (content.size) return tf_constant_from_bytes(graph, row->dtype, shape, content);
  // What a short list repeats is its last pair.
  ProtoNumbers numbers = proto_numbers(tensor_proto, row->field, row->wire);
  int64_t listed = 0;
  for (uint64_t bits; proto_next_number(&numbers, &bits);) listed++;
  const int64_t pairs = listed < 2 ? 1 : listed / 2;
  Node *rows = op_clamp(graph, op_iota(graph, count), 0, (double)pairs - 1);
  return op_reshape(graph, op_gather(graph, constant_from_list(graph, row, SHAPE(pairs, 2), tensor_proto), rows, 0, 0),
                    shape);
}

Node *tf_constant_from_proto(Graph *graph, Span tensor_proto) {
  const int64_t dtype = proto_integer(tensor_proto, TF_TENSOR_DTYPE);
  const DataType *row = numeric_type(dtype);
  Shape shape;
  if (!row || shape_of_proto(tensor_proto, &shape) != KILN_OK) return NULL;
  const Span content = proto_bytes(tensor_proto, TF_TENSOR_CONTENT);
  return content.size ? tf_constant_from_bytes(graph, dtype, shape, content)
                      : constant_from_list(graph, row, shape, tensor_proto);
}
