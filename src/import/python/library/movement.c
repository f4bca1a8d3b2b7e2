// Reshaping, concatenating, splitting, padding and indexing.
#include "import/python/library/library.h"
#include "ops/checked.h"

static PyValue *reshape(Python *python, PyValue **arguments) {
  Shape shape;
  if (library_shape(python, arguments[1], &shape)) return NULL;
  return py_tensor(python, op_reshape(python->graph, arguments[0]->tensor, shape));
}

static PyValue *broadcast(Python *python, PyValue **arguments) {
  Shape shape;
  if (library_shape(python, arguments[1], &shape)) return NULL;
  return py_tensor(python, op_broadcast(python->graph, arguments[0]->tensor, shape));
}

static PyValue *expand(Python *python, PyValue **arguments) {
  return py_tensor(python, op_expand_dims(python->graph, arguments[0]->tensor, arguments[1]->integer));
}

static PyValue *squeeze(Python *python, PyValue **arguments) {
  return py_tensor(python, op_squeeze(python->graph, arguments[0]->tensor, arguments[1]->integer));
}

// A free batch is never among them, and nor is a free size. That is an error if the caller needs them all.
static PyValue *unit_axes(Python *python, PyValue **arguments) {
  const Shape *shape = &arguments[0]->tensor->shape;
  for (int axis = 0; axis < shape->rank && arguments[1]->integer; axis++)
    if (size_is_free(shape->dims[axis]) && size_least(python->graph->sizes, shape->dims[axis]) <= 1)
      return (void)fail_needs_fixed_size("squeezing every axis of size 1"), NULL;
  PyValue *axes = py_new(python, PY_TUPLE);
  for (int axis = 0; axis < shape->rank; axis++)
    if (dim_is_one(shape_dim(shape, axis))) axes = py_append(python, axes, py_int(python, axis));
  return axes;
}

static PyValue *plain_axis(Python *python, PyValue **arguments) {
  int axis;
  return resolve_axis(arguments[1]->integer, arguments[0]->tensor->shape.rank, &axis) ? NULL : py_int(python, axis);
}

static PyValue *transpose(Python *python, PyValue **arguments) {
  Node *x = arguments[0]->tensor;
  const PyValue *axes = arguments[1];
  if (axes->count != (size_t)x->shape.rank)
    return fail_null(KILN_ERROR_SHAPE, "the order has %zu axes, and the tensor %d", axes->count, x->shape.rank);
  int order[MAX_RANK] = {0};
  for (size_t i = 0; i < axes->count; i++)
    if (resolve_axis(axes->items[i]->integer, x->shape.rank, &order[i])) return NULL;
  return py_tensor(python, op_transpose(python->graph, x, order));
}

static PyValue *move_axis(Python *python, PyValue **arguments) {
  return py_tensor(python,
                   op_move_axis(python->graph, arguments[0]->tensor, arguments[1]->integer, arguments[2]->integer));
}

static PyValue *concatenate(Python *python, PyValue **arguments) {
  Node **parts = library_nodes(python, arguments[0]);
  if (!parts) return NULL;
  return py_tensor(python, op_concat(python->graph, parts, (int)arguments[0]->count, arguments[1]->integer));
}

static PyValue *tile(Python *python, PyValue **arguments) {
  Shape counts;
  if (library_shape(python, arguments[1], &counts)) return NULL;
  Dim multiples[MAX_RANK] = {{0}};
  for (int axis = 0; axis < counts.rank; axis++) multiples[axis] = shape_dim(&counts, axis);
  return py_tensor(python, op_tile(python->graph, arguments[0]->tensor, multiples));
}

static PyValue *repeat(Python *python, PyValue **arguments) {
  int64_t times;
  if (library_sizes(python, arguments[1], &times, 1)) return NULL;
  return py_tensor(python, op_repeat(python->graph, arguments[0]->tensor, arguments[2]->integer, times));
}

static PyValue *pad(Python *python, PyValue **arguments) {
  static const PadMode modes[] = {PAD_CONSTANT, PAD_REFLECT, PAD_SYMMETRIC, PAD_EDGE};
  Node *x = arguments[0]->tensor;
  int64_t before[MAX_RANK], after[MAX_RANK];
  int mode;
  if (library_sizes(python, arguments[1], before, x->shape.rank) ||
      library_sizes(python, arguments[2], after, x->shape.rank) ||
      library_choice(arguments[3], "constant reflect symmetric edge", &mode))
    return NULL;
  return py_tensor(python, op_pad(python->graph, x, before, after, modes[mode], arguments[4]->real));
}

static PyValue *gather(Python *python, PyValue **arguments) {
  return py_tensor(python, op_gather(python->graph, arguments[0]->tensor, arguments[1]->tensor, arguments[2]->integer,
                                     arguments[3]->integer));
}

static PyValue *look_up(Python *python, PyValue **arguments) {
  return py_tensor(python, op_look_up(python->graph, arguments[0]->tensor, arguments[1]->tensor, arguments[2]->integer,
                                      arguments[3]->integer, NULL));
}

static Node *coordinates_of(Python *python, PyValue **arguments) {
  return op_checked_coordinates(python->graph, arguments[0]->tensor, arguments[1]->tensor, NULL);
}

static PyValue *gather_nd(Python *python, PyValue **arguments) {
  return py_tensor(python, op_gather_nd(python->graph, arguments[0]->tensor, coordinates_of(python, arguments)));
}

static PyValue *scatter_nd(Python *python, PyValue **arguments) {
  return py_tensor(python, op_scatter_nd(python->graph, arguments[0]->tensor, coordinates_of(python, arguments),
                                         arguments[2]->tensor, arguments[3]->integer ? MAP_ADD : MAP_COPY));
}

// clang-format off
const LibraryRow library_movement[] = {
    {"_axis", "x: tensor, axis: int", .native = plain_axis},
    {"_axes", "x, axis: ints=None", "range(K.ndim(x)) if axis is None else [_axis(x, a) for a in axis]"},
    {"_at", "x: tensor, axis, key", "x[(slice(None),) * _axis(x, axis) + (key,)]"},
    {"_listed", "arguments", "arguments[0] if len(arguments) == 1 else arguments"},

    {"{tf,K,ops,np}.reshape", "x|tensor|a: tensor, shape|newshape: each", .native = reshape},
    {"tensor.reshape", "x, *shape", "ops.reshape(x, _listed(shape))"},
    {"K.flatten {ops,np}.ravel tensor.{flatten,ravel}", "x|a", "ops.reshape(x, -1)"},
    {"K.batch_flatten", "x: tensor", "ops.reshape(x, [x.shape[0], _product(x.shape[1:])])"},
    {"K.expand_dims", "x: tensor, axis|dim: int=-1", .native = expand},
    {"{tf,ops,np}.expand_dims", "x|input|a: tensor, axis|dim: ints",
     "K.expand_dims(x, *axis) if len(axis) == 1"
     " else reduce(K.expand_dims, sorted(a % (x.ndim + len(axis)) for a in axis), x)"},
    {"_squeeze", "x: tensor, axis: int", .native = squeeze},
    {"_unit_axes", "x: tensor, all: bool=False", .native = unit_axes},
    {"{tf,K,ops,np,tensor}.squeeze", "x|input|a, axis|squeeze_dims: ints=None",
     "reduce(_squeeze, sorted(_axes(x, axis) if axis else _unit_axes(x, True), reverse=True), x)"},
    {"{tf,ops,np}.broadcast_to", "x|input|array: tensor, shape: each", .native = broadcast},

    {"K.permute_dimensions", "x: tensor, pattern: ints", .native = transpose},
    {"{tf,K,ops,np}.transpose", "x|a, perm|axes=None, *, conjugate=False",
     "K.permute_dimensions(x, _or(perm, reversed(_axes(x))))"},
    {"tensor.transpose", "x, *axes", "ops.transpose(x, _listed(axes) if axes else None)"},
    {"tensor.T", NULL, "ops.transpose(x)"},
    {"_move_axis", "x: tensor, source: int, destination: int", .native = move_axis},
    {"{ops,np}.moveaxis", "x|a, source: ints, destination: ints",
     "moves = zip(_axes(x, destination), _axes(x, source));"
     "order = [a for a in _axes(x) if a not in _axes(x, source)];"
     "[order.insert(to, a) for place in _axes(x) for to, a in moves if to == place];"
     "ops.transpose(x, order)"},
    {"{ops,np}.swapaxes", "x|a, axis1, axis2",
     "i, j = _axes(x, [axis1, axis2]); ops.transpose(x, [j if a == i else i if a == j else a for a in _axes(x)])"},
    {"tf.matrix_transpose", "a, *, conjugate=False", "ops.swapaxes(a, -1, -2)"},
    {"{tf,K}.reverse {ops,np}.flip", "x|tensor|m, axis|axes=None",
     "reduce(lambda y, a: _at(y, a, slice(None, None, -1)), _axes(x, axis), x)"},
    {"_roll", "x, shift, axis",
     "cut = -shift % x.shape[axis]; tf.concat([_at(x, axis, slice(cut, None)), _at(x, axis, slice(cut))], axis)"},
    {"{tf,ops,np}.roll", "x|input|a: tensor, shift: ints, axis: ints=None",
     "_roll(x.ravel(), *shift, 0).reshape(x.shape) if axis is None else reduce(lambda y, pair: _roll(y, *pair),"
     "    zip(shift * len(axis), axis * len(shift))[:max(len(shift), len(axis))], x)"},

    {"{K,layers}.concatenate", "tensors|inputs: tuple, axis: int=-1", .native = concatenate},
    {"tf.concat", "values, axis", "values if _kind(values) == 'tensor' else K.concatenate(values, axis)"},
    {"{ops,np}.concatenate", "xs, axis=0",
     "tf.concat(map(ops.ravel, xs), 0) if axis is None else K.concatenate(xs, axis)"},
    {"{ops,np}.append", "x1|arr, x2|values, axis=None", "ops.concatenate([x1, x2], axis)"},
    {"{tf,K,ops,np}.stack", "x|values|arrays, axis=0", "tf.concat([K.expand_dims(part, axis) for part in x], axis)"},
    {"{ops,np}.hstack", "xs|tup", "tf.concat(xs, 1 if K.ndim(xs[0]) > 1 else 0)"},
    {"ops.vstack", "xs", "tf.concat(xs, 0)"},
    {"np.vstack", "tup", "tf.concat(tup, 0) if K.ndim(tup[0]) > 1 else ops.stack(tup)"},
    {"{tf,ops}.unstack", "x|value: tensor, num=None, axis=0", "[_at(x, axis, i) for i in range(x.shape[axis])]"},
    {"_cut", "x, ends, axis", "[_at(x, axis, slice(*pair)) for pair in zip([0, *ends], [*ends, None])]"},
    {"{ops,np}.split", "x|ary: tensor, n|indices_or_sections, axis=0",
     "_require(K.ndim(n) or x.shape[axis] % n == 0, 'the axis does not divide evenly');"
     "_cut(x, n if K.ndim(n) else [x.shape[axis] // n * i for i in range(1, n)], axis)"},
    {"tf.split", "value: tensor, num_or_size_splits, axis=0, num=None",
     "given = list(num_or_size_splits) if K.ndim(num_or_size_splits) else [];"
     "sizes = [value.shape[axis] - sum(given) - 1 if size == -1 else size for size in given];"
     "_cut(value, [sum(sizes[:i]) for i in range(1, len(sizes))], axis) if sizes"
     " else ops.split(value, num_or_size_splits, axis)"},

    {"_tile", "x: tensor, multiples: tuple", .native = tile},
    {"{tf,K,ops,np}.tile", "x|input|A: tensor, n|multiples|repeats|reps: each",
     "_tile(x[(None,) * (len(n) - x.ndim) + (...,)], (1,) * (x.ndim - len(n)) + n)"},
    {"K.repeat_elements", "x: tensor, rep: each, axis: int", .native = repeat},
    {"{tf,ops,np}.repeat", "x|input|a: tensor, repeats: each, axis=None",
     "x, axis = (x.ravel(), 0) if axis is None else (x, _axis(x, axis));"
     "tf.gather(x, [i for i, n in enumerate(repeats) for _ in range(n)], axis=axis) if len(repeats) > 1"
     " else ops.tile(x, [repeats[0] if a == axis else 1 for a in _axes(x)]) if axis in _unit_axes(x)"
     " else K.repeat_elements(x, repeats, axis)"},
    {"K.repeat", "x: tensor, n", "ops.tile(x[:, None, :], [1, n, 1])"},

    {"_pad", "x: tensor, before: each, after: each, mode: str, value: float", .native = pad},
    {"tf.pad", "tensor, paddings, mode='CONSTANT', constant_values=0",
     "_pad(_checked(tensor, 'padding', *[n >= 0 for pair in paddings for n in pair]), *zip(*paddings), mode,"
     "     constant_values)"},
    {"_pad_or_crop", "x, rows, columns", "_pad(x, *zip((0, 0), rows, columns, (0, 0)), 'constant', 0)"},
    {"{ops,np}.pad", "x|array, pad_width, mode='constant', constant_values=None",
     "tf.pad(x, ops.broadcast_to(pad_width, [K.ndim(x), 2]), mode, _or(constant_values, 0))"},
    {"_pad_space", "x, padding, data_format=None",
     "tf.pad(x, [(0, 0), (0, 0), *padding] if _channels_first(data_format) else [(0, 0), *padding, (0, 0)])"},
    {"K.temporal_padding", "x, padding=(1, 1)", "_pad_space(x, [padding])"},
    {"K.spatial_2d_padding", "x, padding=((1, 1),) * 2, " KERAS_FORMAT, "_pad_space(x, padding, data_format)"},
    {"K.spatial_3d_padding", "x, padding=((1, 1),) * 3, " KERAS_FORMAT, "_pad_space(x, padding, data_format)"},

    {"ops.get_item tf.__operators__.getitem", "x|tensor: tensor, key|slice_spec, var=None", "x[key]"},
    {"{tf,ops}.slice", "x|input_|inputs: tensor, begin|start_indices, size|shape",
     "stop = lambda start, count, end: ops.where(count < 0, end, start + count) if not _is_known(count)"
     "                                 else None if count == -1 else start + count;"
     "x[tuple(slice(start, stop(start, count, end)) for start, count, end in zip(begin, size, x.shape))]"},
    {"tf.strided_slice",
     "input_: tensor, begin, end, strides=None, begin_mask=0, end_mask=0, ellipsis_mask=0, new_axis_mask=0,"
     "shrink_axis_mask=0, var=None",
     "input_[tuple(... if ellipsis_mask >> i & 1 else None if new_axis_mask >> i & 1"
     "             else begin[i] if shrink_axis_mask >> i & 1"
     "             else slice(None if begin_mask >> i & 1 else begin[i], None if end_mask >> i & 1 else end[i],"
     "                        None if strides is None else strides[i]) for i in range(len(begin)))]"},
    {"_gather", "x: tensor, indices: tensor, axis: int=0, batch_axes: int=0", .native = gather},
    {"_look_up", "x: tensor, indices: tensor, axis: int=0, batch_axes: int=0", .native = look_up},
    {"tf.gather", "params, indices, validate_indices=None, axis=None, batch_dims=0",
     "_look_up(params, indices, _or(axis, batch_dims), batch_dims)"},
    {"K.gather tf.nn.embedding_lookup",
     "reference|params, indices|ids, !max_norm=None, *, partition_strategy=None, validate_indices=None",
     "_look_up(reference, indices)"},
    {"_from_start", "indices: tensor, size", "ops.where(indices < 0, indices + size, indices)"},
    {"{ops,np}.take", "x|a: tensor, indices, axis=None",
     "x, axis = (x.ravel(), 0) if axis is None else (x, axis);"
     "_look_up(x, _from_start(indices, x.shape[axis]), axis)"},
    {"{ops,np}.take_along_axis", "x|arr: tensor, indices: tensor, axis=None",
     "x, indices, axis = (x.ravel(), indices.ravel(), 0) if axis is None else (x, indices, axis);"
     "x, indices = _move_axis(x, axis, -1), _move_axis(_from_start(indices, x.shape[axis]), axis, -1);"
     "shape = [indices.shape[a] if a in _unit_axes(x) else x.shape[a] for a in range(x.ndim - 1)];"
     "x, indices = [ops.broadcast_to(y, [*shape, y.shape[-1]]) for y in (x, indices)];"
     "_move_axis(_look_up(x, indices, -1, x.ndim - 1), -1, axis)"},
    {"tf.gather_nd", "params: tensor, indices: tensor, !batch_dims=0, *, !bad_indices_policy=''", .native = gather_nd},
    {"_scatter", "x: tensor, indices: tensor, updates: tensor, adds: bool", .native = scatter_nd},
    {"tf.scatter_nd ops.scatter", "indices, updates|values: tensor, shape, *, !bad_indices_policy=''",
     "_scatter(ops.zeros(shape, updates.dtype), indices, updates, True)"},
    {"tf.tensor_scatter_nd_update ops.scatter_update",
     "tensor|inputs, indices, updates, *, !reduction=None, !bad_indices_policy=''",
     "_scatter(tensor, indices, updates, False)"},
    {"tf.tensor_scatter_nd_add", "tensor, indices, updates, *, !bad_indices_policy=''",
     "_scatter(tensor, indices, updates, True)"},

    {"_keep", "x: tensor, kept", "ops.where(kept(_diagonals(*x.shape[-2:])), x, tf.cast(0, x.dtype))"},
    {"{ops,np}.tril", "x|m, k=0", "_keep(x, lambda d: d <= k)"},
    {"{ops,np}.triu", "x|m, k=0", "_keep(x, lambda d: d >= k)"},
    {"tf.{band_part,matrix_band_part}", "input, num_lower, num_upper",
     "_keep(input, lambda d: ((d >= -num_lower) | (num_lower < 0)) & ((d <= num_upper) | (num_upper < 0)))"},
    {"tf.linalg.diag tf.matrix_diag", "diagonal: tensor",
     "_keep(K.repeat_elements(diagonal[..., None], diagonal.shape[-1], -1), lambda d: d == 0)"},
    {"{ops,np}.diagonal", "x|a, offset=0, axis1=0, axis2=1",
     "x = ops.moveaxis(x, [axis1, axis2], [-2, -1]); rows, columns = x.shape[-2:];"
     "_gather(x.reshape(*x.shape[:-2], rows * columns),"
     "        [i * columns + i + offset for i in range(rows) if 0 <= i + offset < columns], -1)"},
    {"tf.linalg.diag_part tf.matrix_diag_part", "input", "ops.diagonal(input, 0, -2, -1)"},
    {"{ops,np}.diff", "a, n=1, axis=-1",
     "minus = ops.not_equal if K.dtype(a) == 'bool' else ops.subtract;"
     "reduce(lambda x, _: minus(_at(x, axis, slice(1, None)), _at(x, axis, slice(-1))), range(n), a)"},
    {0}};
// clang-format on
