// Sums, extremes, statistics and sorting along axes.
#include "import/python/library/library.h"
#include "ops/normalization.h"

static PyValue *reduce(Python *python, PyValue **arguments) {
  static const Reduction reductions[] = {REDUCE_SUM, REDUCE_MEAN,    REDUCE_PRODUCT, REDUCE_MIN,
                                         REDUCE_MAX, REDUCE_ARG_MIN, REDUCE_ARG_MAX};
  int which;
  Node *x = arguments[1]->tensor;
  uint32_t axes = (1u << x->shape.rank) - 1;
  if (library_choice(arguments[0], "sum mean product min max argmin argmax", &which) ||
      (arguments[2]->kind != PY_NONE && library_axes(arguments[1], arguments[2], &axes)))
    return NULL;
  return py_tensor(python, op_reduce(python->graph, reductions[which], x, axes, arguments[3]->integer));
}

static PyValue *scan(Python *python, PyValue **arguments) {
  return py_tensor(python,
                   op_scan(python->graph, arguments[0]->integer ? REDUCE_PRODUCT : REDUCE_SUM, arguments[1]->tensor,
                           arguments[2]->integer, arguments[3]->integer, arguments[4]->integer));
}

static PyValue *softmax(Python *python, PyValue **arguments) {
  uint32_t axes;
  if (library_axes(arguments[0], arguments[1], &axes)) return NULL;
  return py_tensor(python, op_softmax(python->graph, arguments[0]->tensor, axes, arguments[2]->integer));
}

static PyValue *variance(Python *python, PyValue **arguments) {
  uint32_t axes;
  if (library_axes(arguments[0], arguments[1], &axes)) return NULL;
  return py_tensor(python, op_moments(python->graph, arguments[0]->tensor, axes, arguments[2]->integer).variance);
}

static PyValue *top_positions(Python *python, PyValue **arguments) {
  Size k;
  if (library_size(python, arguments[1], &k)) return NULL;
  return py_tensor(python, op_top_k(python->graph, arguments[0]->tensor, k));
}

#define ALONG "x|input_tensor, axis|reduction_indices=None, keepdims|keep_dims=False"
#define NUMPY_ALONG "a, axis=None, *, keepdims=False"

// clang-format off
const LibraryRow library_reductions[] = {
    {"_reduce", "reduction: str, x: tensor, axis: ints=None, keepdims: bool=False", .native = reduce},
    {"_scan", "multiplies: bool, x: tensor, axis: int, exclusive: bool, reverse: bool", .native = scan},
    {"_softmax", "x: real, axis: ints, logarithm: bool", .native = softmax},
    {"_variance", "x: real, axis: ints, keepdims: bool=False", .native = variance},
    {"_top", "x: tensor, k", .native = top_positions},

    {"tf.reduce_sum K.sum", ALONG, "_reduce('sum', x, axis, keepdims)"},
    {"_in_32_bits", "x: tensor",
     "tf.cast(x, {'int8': 'int32', 'int16': 'int32', 'uint8': 'uint32', 'uint16': 'uint32'}.get(x.dtype))"},
    {"ops.sum", ALONG, "K.sum(_in_32_bits(x), axis, keepdims)"},
    {"tf.reduce_prod K.prod", ALONG, "_reduce('product', x, axis, keepdims)"},
    {"ops.prod", ALONG ", dtype=None", "K.prod(_in_32_bits(x) if dtype is None else tf.cast(x, dtype), axis, keepdims)"},
    {"tf.reduce_mean", ALONG, "_reduce('mean', x, axis, keepdims)"},
    {"K.mean", ALONG, "(ops.mean if K.dtype(x) == 'bool' else tf.reduce_mean)(x, axis, keepdims)"},
    {"ops.mean", ALONG, "_reduce('mean', _real(x), axis, keepdims)"},
    {"tf.reduce_min K.min", ALONG, "_reduce('min', x, axis, keepdims)"},
    {"tf.reduce_max K.max", ALONG, "_reduce('max', x, axis, keepdims)"},
    {"ops.{min,amin}", ALONG ", initial=None", "ops.clip(K.min(x, axis, keepdims), None, initial)"},
    {"ops.{max,amax}", ALONG ", initial=None", "ops.clip(K.max(x, axis, keepdims), initial, None)"},
    {"tf.reduce_all {K,ops}.all", ALONG, "K.min(_bool(x), axis, keepdims)"},
    {"tf.reduce_any {K,ops}.any", ALONG, "K.max(_bool(x), axis, keepdims)"},
    {"tf.reduce_variance {K,ops}.var", ALONG, "_variance(x, _axes(x, axis), keepdims)"},
    {"tf.reduce_std {K,ops}.std", ALONG, "ops.sqrt(ops.var(x, axis, keepdims))"},
    {"tf.reduce_logsumexp ops.logsumexp", ALONG,
     "top = K.max(x, axis, True); top = ops.where(ops.isfinite(top), top, 0.0);"
     "K.sum(ops.log(K.sum(ops.exp(x - top), axis, True)) + top, axis, keepdims)"},
    {"tf.reduce_euclidean_norm", ALONG, "_norm(x, 2, axis, keepdims)"},
    {"ops.ptp", ALONG, "K.max(x, axis, keepdims) - K.min(x, axis, keepdims)"},
    {"ops.count_nonzero", "x, axis=None", "K.sum(_bool(x), axis)"},
    {"tf.count_nonzero", "x|input|input_tensor, axis=None, keepdims=None, dtype='int64'",
     "tf.cast(K.sum(_bool(x), axis, keepdims), dtype)"},
    {"ops.average", "x: real, axis=None, weights: real=None",
     "w = weights if weights is None or weights.ndim == x.ndim else _along(weights, x, axis);"
     "ops.mean(x, axis) if w is None else K.sum(x * w, axis) / K.sum(ops.broadcast_to(w, x.shape), axis)"},
    {"tf.nn.moments", "x, axes, shift=None, keepdims|keep_dims=False",
     "keep = _kind(keepdims) != 'str' and keepdims;"  // TensorFlow 1 has the name there
     "ops.mean(x, axes, keep), ops.var(x, axes, keep)"},
    {"ops.moments", "x, axes, keepdims=False, synchronized=False", "tf.nn.moments(x, axes, None, keepdims)"},
    {"{np,tensor}.sum", NUMPY_ALONG, "ops.sum(a, axis, keepdims)"},
    {"{np,tensor}.prod", NUMPY_ALONG,
     "ops.prod(a, axis, keepdims) if _kind(a) == 'tensor' or K.ndim(a) != 1 or keepdims else _product(a)"},
    {"math.prod", "iterable", "_product(iterable)"},
    {"{np,tensor}.mean", NUMPY_ALONG, "ops.mean(a, axis, keepdims)"},
    {"{np,tensor}.min", NUMPY_ALONG, "K.min(a, axis, keepdims)"},
    {"{np,tensor}.max", NUMPY_ALONG, "K.max(a, axis, keepdims)"},
    {"{np,tensor}.var", NUMPY_ALONG, "K.var(a, axis, keepdims)"},
    {"{np,tensor}.std", NUMPY_ALONG, "K.std(a, axis, keepdims)"},
    {"tf.trace", "x", "K.sum(tf.linalg.diag_part(x), -1)"},
    {"ops.trace", "x, offset=0, axis1=0, axis2=1", "ops.sum(ops.diagonal(x, offset, axis1, axis2), -1)"},

    {"_norm", "x: real, order, axis, keepdims",
     "ops.sqrt(K.sum(x * x, axis, keepdims)) if order in (2, None, 'euclidean', 'fro')"
     " else K.sum(ops.abs(x), axis, keepdims) if order == 1"
     " else K.sum(_real(x != 0), axis, keepdims) if order == 0"
     " else (K.max if order > 0 else K.min)(ops.abs(x), axis, keepdims) if abs(order) == np.inf"
     " else K.sum(ops.abs(x) ** order, axis, keepdims) ** (1 / order)"},
    {"ops.norm np.linalg.norm", "x, ord=None, axis=None, keepdims=False",
     "_require(len(_axes(x, axis)) == 1 or ord in (None, 'euclidean', 'fro'), 'of matrix norms only fro is supported');"
     "_norm(x, ord, axis, keepdims)"},
    {"tf.norm", "tensor, ord='euclidean', axis=None, keepdims|keep_dims=None",
     "(_norm if axis is None else ops.norm)(tensor, ord, axis, keepdims)"},
    {"tf.normalize", "tensor: real, ord='euclidean', axis=None",
     "norm = tf.norm(tensor, ord, axis, True); tensor / norm, norm"},

    {"tf.argmin", "input, axis|dimension=None, output_type='int64'",
     "tf.cast(_reduce('argmin', input, _or(axis, 0)), output_type)"},
    {"tf.argmax", "input, axis|dimension=None, output_type='int64'",
     "tf.cast(_reduce('argmax', input, _or(axis, 0)), output_type)"},
    {"K.argmin", "x, axis=-1", "tf.argmin(x, axis)"},
    {"K.argmax", "x, axis=-1", "tf.argmax(x, axis)"},
    {"ops.argmin", ALONG, "_reduce('argmin', x, axis, keepdims)"},
    {"ops.argmax", ALONG, "_reduce('argmax', x, axis, keepdims)"},
    {"{np,tensor}.argmin", NUMPY_ALONG, "ops.argmin(a, axis, keepdims)"},
    {"{np,tensor}.argmax", NUMPY_ALONG, "ops.argmax(a, axis, keepdims)"},

    {"{tf,K}.cumsum", "x, axis=0, exclusive=False, reverse=False", "_scan(False, x, axis, exclusive, reverse)"},
    {"{tf,K}.cumprod", "x, axis=0, exclusive=False, reverse=False", "_scan(True, x, axis, exclusive, reverse)"},
    {"{ops,np}.cumsum", "x|a, axis=None, dtype=None",
     "tf.cumsum(tf.cast(ops.ravel(x) if axis is None else x, dtype), _or(axis, 0))"},
    {"{ops,np}.cumprod", "x|a, axis=None, dtype=None",
     "tf.cumprod(tf.cast(ops.ravel(x) if axis is None else x, dtype), _or(axis, 0))"},

    {"{tf,tf.nn,ops}.top_k", "x|input: tensor, k=1, sorted=True, *, index_type='int32', is_stable=True",
     "indices = _top(x, k); _record('values indices', _gather(x, indices, -1, x.ndim - 1), indices)"},
    {"tf.argsort", "values: tensor, axis=-1, direction='ASCENDING', stable=False",
     "x = _move_axis(values, axis, -1);"
     "_move_axis(_top(x if _choose(direction, 'ascending descending') else -x if _is_real(x) else ~x, x.shape[-1]),"
     " -1, axis)"},
    {"tf.sort", "values, axis=-1, direction='ASCENDING'",
     "ops.take_along_axis(values, tf.argsort(values, axis, direction), axis)"},
    {"{ops,np}.argsort", "x|a, axis=-1", "tf.argsort(ops.ravel(x)) if axis is None else tf.argsort(x, axis)"},
    {"{ops,np}.sort", "x|a, axis=-1", "tf.sort(ops.ravel(x)) if axis is None else tf.sort(x, axis)"},
    {"ops.median", "x: real, axis: int, keepdims=False",
     // Keras interpolates from the value below even where its share is 0, so an infinite one gives NaN.
     "n = x.shape[axis]; share = 0.5 - n % 2 * 0.5; ordered = tf.sort(x, axis);"
     "low, high = [_at(ordered, axis, slice(i, i + 1)) for i in (max(n // 2 - 1, 0), n // 2)];"
     "ops.where(ops.any(x != x, axis, keepdims), np.nan, ops.sum(low * share + high * (1 - share), axis, keepdims))"},
    {0}};
// clang-format on
