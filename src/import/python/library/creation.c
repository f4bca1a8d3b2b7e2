// Types, shapes, and tensors made from nothing.
#include <math.h>

#include "base/types.h"
#include "import/python/library/library.h"

static PyValue *convert(Python *python, PyValue **arguments) {
  kiln_type type;
  if (arguments[1]->kind == PY_NONE) return arguments[0];
  if (py_to_type(arguments[1], &type)) return NULL;
  Node *x = op_with_literal(python->graph, op_cast(python->graph, arguments[0]->tensor, type), NULL);
  return x == arguments[0]->tensor ? arguments[0] : py_tensor(python, x);
}

// A cast makes a tensor of a plain number first, so 0.1 is rounded to float32 on its way to float64.
static PyValue *cast(Python *python, PyValue **arguments) {
  PyValue *x = arguments[0];
  if (x->tensor->literal && arguments[1]->kind != PY_NONE)
    x = py_tensor(python, op_with_literal(python->graph, x->tensor, NULL));
  return x ? convert(python, (PyValue *[]){x, arguments[1]}) : NULL;
}

// Integers stop at the ends of the type, as reals do in any cast.
static PyValue *saturate(Python *python, PyValue **arguments) {
  kiln_type type;
  if (py_to_type(arguments[1], &type)) return NULL;
  Graph *graph = python->graph;
  Node *x = arguments[0]->tensor;
  if (node_is_integer(x) && type_is_integer(type)) {
    Node *ends = op_constant(graph, KILN_FLOAT64, SHAPE(2), (const double[]){-INFINITY, INFINITY});
    ends = op_saturating_cast(graph, op_cast(graph, ends, type), x->type);
    x = op_binary(graph, MAP_MINIMUM, op_binary(graph, MAP_MAXIMUM, x, op_index(graph, ends, 0, 0)),
                  op_index(graph, ends, 0, 1));
  }
  return py_tensor(python, op_cast(graph, x, type));
}

// The same elements as another tensor, which has no mask.
static PyValue *copy(Python *python, PyValue **arguments) {
  return arguments[0]->kind == PY_TENSOR ? py_tensor(python, arguments[0]->tensor) : arguments[0];
}

static PyValue *type_of(Python *python, PyValue **arguments) {
  return py_string(python, type_name(storage_type(arguments[0]->tensor->type)));
}

// Where Keras shows None while it builds the model, this has the number that a call would find.
static PyValue *sizes_of(Python *python, PyValue **arguments) {
  const Shape *shape = &arguments[0]->tensor->shape;
  PyValue *sizes = py_new(python, PY_TUPLE);
  for (int axis = 0; axis < shape->rank; axis++)
    sizes = py_append(python, sizes, py_size(python, shape_dim(shape, axis)));
  return sizes;
}

static PyValue *rank_of(Python *python, PyValue **arguments) {
  return py_int(python, arguments[0]->tensor->shape.rank);
}

static PyValue *shape_of(Python *python, PyValue **arguments) {
  return py_tensor(python, op_shape_of(python->graph, arguments[0]->tensor));
}

static PyValue *is_known(Python *python, PyValue **arguments) {
  return py_bool(python, node_is_constant(arguments[0]->tensor));
}

static PyValue *one_hot(Python *python, PyValue **arguments) {
  Size depth;
  if (library_size(python, arguments[1], &depth)) return NULL;
  return py_tensor(python, op_one_hot(python->graph, arguments[0]->tensor, depth));
}

static PyValue *iota(Python *python, PyValue **arguments) {
  Size count;
  if (library_size(python, arguments[0], &count)) return NULL;
  return py_tensor(python, op_iota(python->graph, size_maximum(python->graph->sizes, count, 0)));
}

#define TYPE(name) \
  { "{tf,tf.dtypes,np}." name, NULL, "'" name "'" }

// clang-format off
const LibraryRow library_creation[] = {
    TYPE("float16"), TYPE("float32"), TYPE("float64"), TYPE("int8"), TYPE("int16"), TYPE("int32"), TYPE("int64"),
    TYPE("uint8"), TYPE("uint16"), TYPE("uint32"), TYPE("uint64"), TYPE("bool"),
    {"{tf,np}.newaxis", NULL, "None"},
    {"K.floatx", "", "'float32'"},
    {"K.backend", "", "'tensorflow'"},
    {"str.{name,base_dtype}", NULL, "x"},
    {"tensor.dtype", NULL, "K.dtype(x)"},
    {"{K,ops}.dtype", "x: tensor", .native = type_of},
    {"{tf,tf.dtypes,K,ops}.cast tensor.astype", "x: tensor, dtype", .native = cast},
    {"_convert", "x: tensor, dtype", .native = convert},
    {"K.cast_to_floatx tf.to_float", "x", "tf.cast(x, 'float32')"},
    {"tf.to_double", "x", "tf.cast(x, 'float64')"},
    {"tf.to_int32", "x", "tf.cast(x, 'int32')"},
    {"tf.to_int64", "x", "tf.cast(x, 'int64')"},
    {"{tf,tf.dtypes,ops}.saturate_cast", "x|value: tensor, dtype", .native = saturate},

    {"{K,ops}.ndim tf.rank", "x|input: tensor", .native = rank_of},
    {"tensor.ndim", NULL, "K.ndim(x)"},
    {"K.int_shape {ops,np}.shape tensor.get_shape", "x|a: tensor", .native = sizes_of},
    {"tensor.{shape,_keras_shape}", NULL, "K.int_shape(x)"},
    {"tensor.value", NULL, "x"},  // of a Dimension in TensorFlow 1
    {"K.shape", "x: tensor", .native = shape_of},
    {"tf.shape", "input, out_type=None", "tf.cast(K.shape(input), out_type)"},
    {"tf.TensorShape", "dims: tuple", "dims"},
    {"{tf,ops}.size K.count_params", "x|input, out_type=None", "_product(K.int_shape(x))"},
    {"tensor.size", NULL, "tf.size(x)"},
    {"tensor.set_shape", "x, shape", "None"},
    {"_copy", "x", .native = copy},
    {"tf.ensure_shape", "x: tensor, shape",
     "_checked(x, 'assertion', *([] if shape is None else [len(shape) == K.ndim(x)] +"
     "                           [n == wanted for n, wanted in zip(x.shape, shape) if wanted is not None]))"},
    {"_is_known", "x: tensor", .native = is_known},
    {"{tf,ops}.is_tensor", "x", "_kind(x) == 'tensor'"},

    {"{tf,ops}.convert_to_tensor ops.array",
     "x|value: tensor, dtype=None, *, dtype_hint=None, sparse=None, ragged=None", "_convert(x, _or(dtype, x.dtype))"},
    {"np.{array,asarray}", "object|a, dtype=None", "_convert(object, dtype)"},
    {"tf.constant", "value, dtype=None, shape=None",
     "x = tf.convert_to_tensor(value, dtype);"
     "x if shape is None else ops.broadcast_to(ops.reshape(x, ()), shape) if x.size == 1 else ops.reshape(x, shape)"},
    {"K.constant", "value, dtype=None, shape=None", "tf.constant(value, _or(dtype, 'float32'), shape)"},
    {"K.variable", "value, dtype=None", "K.constant(value, dtype)"},
    {"tf.fill", "dims, value", "ops.broadcast_to(value, dims)"},
    {"{ops,np}.full", "shape, fill_value, dtype=None", "tf.fill(shape, _convert(fill_value, dtype))"},
    {"{tf,K,ops,np}.zeros", "shape, dtype=None", "ops.full(shape, 0.0, dtype)"},
    {"{tf,K,ops,np}.ones", "shape, dtype=None", "ops.full(shape, 1.0, dtype)"},
    {"{ops,np}.full_like", "x|a: tensor, fill_value, dtype=None", "ops.full(x.shape, fill_value, _or(dtype, x.dtype))"},
    {"{tf,K,ops,np}.zeros_like", "x|input|tensor|a, dtype=None, *, optimize=True", "ops.full_like(x, 0, dtype)"},
    {"{tf,K,ops,np}.ones_like", "x|input|tensor|a, dtype=None, *, optimize=True", "ops.full_like(x, 1, dtype)"},
    {"_iota", "count", .native = iota},
    // 0, 1, 2... for each step that starts within the distance. Whole numbers give the simpler expression.
    {"_steps", "distance, step",
     "range(np.ceil(distance / step)) if _is_known(distance) and _is_known(step)"
     " else _iota(np.ceil(distance / step)) if _is_real(distance) or _is_real(step)"
     " else _iota((distance * np.sign(step) + abs(step) - 1) // abs(step))"},
    {"np.arange", "start, stop=None, step=None, dtype=None",
     "first, by = 0 if stop is None else start, _or(step, 1);"
     "_convert(first + by * np.array(_steps(_or(stop, start) - first, by)), dtype)"},
    {"ops.arange tf.range", "start, stop|limit=None, step|delta=None, dtype=None",
     "start, stop, step = (0, start, _or(step, 1)) if stop is None else (start, stop, _or(step, 1));"
     "counted = tf.cast(_steps(stop - start, step),"
     " dtype if dtype in ('float64', 'int64') and not (_is_real(step) and dtype == 'int64')"
     " else 'float32' if _is_real(stop) else 'int32');"
     "tf.cast(start + step * counted, dtype)"},
    {"K.arange", "start, stop=None, step=1, dtype='int32'", "ops.arange(start, stop, step, dtype)"},
    {"{ops,np}.linspace", "start, stop, num=50, endpoint=True, !retstep=False, dtype=None, !axis=0",
     "_require(K.ndim(start) + K.ndim(stop) == 0, 'its ends must be single numbers');"
     "start, stop, parts = float(start), float(stop), max(int(num) - endpoint, 1);"
     "_convert([start + (stop - start) * i / parts for i in range(num)] if _is_known(num)"
     "         else start + (stop - start) * _real(_iota(num)) / parts, dtype)"},
    {"tf.linspace", "start, stop, num", "ops.linspace(start, stop, num)"},
    {"_diagonals", "rows, columns", "ops.arange(_or(columns, rows)) - ops.arange(rows)[:, None]"},
    {"{ops,np}.eye", "N, M=None, k=0, dtype=None", "tf.cast(_diagonals(N, M) == k, _or(dtype, 'float32'))"},
    {"K.eye", "size, dtype=None", "ops.eye(size, dtype=dtype)"},
    {"tf.eye", "num_rows, num_columns=None, batch_shape=None, dtype='float32'",
     "x = ops.eye(num_rows, num_columns, dtype=dtype); ops.broadcast_to(x, (*_or(batch_shape, ()), *x.shape))"},
    {"{tf,ops,np}.meshgrid", "*x, indexing='xy'",
     "order = [1, 0, *range(2, len(x))] if _choose(indexing, 'ij xy') and len(x) > 1 else range(len(x));"
     "shape = [tf.size(x[i]) for i in order];"
     "[ops.broadcast_to(ops.reshape(v, [-1 if i == k else 1 for i in order]), shape) for k, v in enumerate(x)]"},

    {"_one_hot", "indices: tensor, depth", .native = one_hot},
    {"tf.one_hot", "indices, depth, on_value=None, off_value=None, axis=None, dtype=None",
     "hot = _move_axis(_one_hot(indices, depth), -1, _or(axis, -1));"
     "tf.cast(hot, _or(dtype, 'float32')) if on_value is None and off_value is None"
     " else tf.cast(ops.where(hot, _or(on_value, 1), _or(off_value, 0)), dtype)"},
    {"{K,ops}.one_hot", "x|indices, num_classes, axis=-1, dtype=None, !sparse=False",
     "tf.one_hot(x, num_classes, axis=axis, dtype=dtype)"},
    {"tf.sequence_mask", "lengths: tensor, maxlen, dtype='bool'",
     "tf.cast(ops.arange(maxlen) < lengths[..., None], dtype)"},
    {0}};
// clang-format on
