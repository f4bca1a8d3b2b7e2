// Square brackets, on sequences, dicts and tensors.
#include <inttypes.h>

#include "base/numbers.h"
#include "import/python/values.h"
#include "ops/checked.h"
#include "ops/counts.h"

static kiln_status item_position(const PyValue *sequence, const PyValue *key, size_t *position) {
  int64_t index;
  TRY(py_to_integer(key, &index));
  const int64_t count = (int64_t)sequence->count;
  if (index < -count || index >= count)
    return fail(KILN_ERROR_SHAPE, "index %" PRId64 " is outside a %s of %" PRId64 " items", index,
                py_kind_name(sequence), count);
  *position = (size_t)(index < 0 ? index + count : index);
  return KILN_OK;
}

// Python 2 writes the largest integer for a missing bound. No axis is so long that the cut matters.
static int64_t within_32_bits(int64_t value) { return max64(-INT32_MAX, min64(value, INT32_MAX)); }

static kiln_status slice_step(const PyValue *slice, int64_t *step) {
  *step = 1;
  if (slice->items[2]->kind != PY_NONE) TRY(py_to_integer(slice->items[2], step));
  *step = within_32_bits(*step);
  return *step ? KILN_OK : fail(KILN_ERROR_SHAPE, "a slice's step is zero");
}

// Leaves `*bound` alone when the slice has none.
static kiln_status sequence_bound(const PyValue *value, int64_t count, int64_t step, int64_t *bound) {
  if (value->kind == PY_NONE) return KILN_OK;
  TRY(py_to_integer(value, bound));
  const int64_t lowest = step < 0 ? -1 : 0;
  *bound = max64(lowest, min64(*bound < 0 ? *bound + count : *bound, count + lowest));
  return KILN_OK;
}

static PyValue *slice_sequence(Python *python, const PyValue *sequence, const PyValue *slice) {
  const int64_t count = (int64_t)sequence->count;
  int64_t step;
  if (slice_step(slice, &step)) return NULL;
  int64_t start = step < 0 ? count - 1 : 0, stop = step < 0 ? -1 : count;
  if (sequence_bound(slice->items[0], count, step, &start) || sequence_bound(slice->items[1], count, step, &stop))
    return NULL;
  PyValue *result = py_new(python, sequence->kind == PY_LIST ? PY_LIST : PY_TUPLE);
  for (int64_t i = start; result && (step < 0 ? i > stop : i < stop); i += step)
    result = py_append(python, result, sequence->items[i]);
  return result;
}

static kiln_status tensor_bound(Python *python, const PyValue *value, bool *given, Dim *bound) {
  *given = value->kind != PY_NONE;
  if (*given) TRY(py_to_size(python, value, bound));
  if (!size_is_free(bound->size)) bound->size = within_32_bits(bound->size);
  return KILN_OK;
}

static kiln_status to_subscript(Python *python, const PyValue *key, Subscript *subscript) {
  if (key->kind == PY_NONE || key->kind == PY_ELLIPSIS) {
    subscript->kind = key->kind == PY_NONE ? SUBSCRIPT_NEW_AXIS : SUBSCRIPT_ELLIPSIS;
    return KILN_OK;
  }
  if (key->kind != PY_SLICE) {
    subscript->kind = SUBSCRIPT_INDEX;
    return tensor_bound(python, key, &subscript->has_start, &subscript->start);
  }
  TRY(tensor_bound(python, key->items[0], &subscript->has_start, &subscript->start));
  TRY(tensor_bound(python, key->items[1], &subscript->has_stop, &subscript->stop));
  return slice_step(key, &subscript->step);
}

static bool is_index_array(const PyValue *key) {
  return py_is_sequence(key) || (key->kind == PY_TENSOR && (key->tensor->shape.rank || !node_is_known(key->tensor)));
}

// NumPy's indexing by one array of integers, among slices.
static Node *gather_at(Python *python, Node *sliced, const Subscript *subscripts, int count, int position,
                       const PyValue *key) {
  int axis = position;
  for (int i = 0; i < count; i++) {
    if (subscripts[i].kind == SUBSCRIPT_INDEX)
      return fail_null(KILN_ERROR_UNSUPPORTED, "a subscript with both an array and an integer is not supported");
    if (subscripts[i].kind == SUBSCRIPT_ELLIPSIS && i < position) axis = position - count;
  }
  Graph *graph = python->graph;
  Node *indices = py_to_node(python, key);
  if (!sliced || !indices || resolve_axis(axis, sliced->shape.rank, &axis)) return NULL;
  if (indices->type == KILN_BOOL && indices->shape.rank && count == 1)
    return op_boolean_mask(graph, sliced, indices, 0);
  if (indices->type == KILN_BOOL || node_is_real(indices))
    return fail_null(KILN_ERROR_UNSUPPORTED, "an array in a subscript must hold integers, or be a mask alone");
  return op_look_up(graph, sliced, op_from_start(graph, indices, sliced->shape.dims[axis]), axis, 0, NULL);
}

static Node *subscript_tensor(Python *python, Node *tensor, PyValue *key) {
  if (key->kind == PY_LIST && node_is_constant(tensor) && key->count && py_is_number(key->items[0]))
    return fail_null(KILN_ERROR_UNSUPPORTED, "NumPy and TensorFlow disagree on a list as a constant's subscript");
  PyValue *const *keys = py_is_sequence(key) ? key->items : &key;
  const size_t count = py_is_sequence(key) ? key->count : 1;
  Subscript subscripts[2 * MAX_RANK] = {{0}};
  if (count > COUNT_OF(subscripts)) return fail_null(KILN_ERROR_SHAPE, "a subscript has %zu entries", count);
  int array = -1;
  for (int i = 0; i < (int)count; i++) {
    if (!is_index_array(keys[i])) {
      if (to_subscript(python, keys[i], &subscripts[i])) return NULL;
    } else if (array < 0) {
      array = i;
    } else {
      return fail_null(KILN_ERROR_UNSUPPORTED, "a subscript with two arrays is not supported");
    }
  }
  Node *sliced = op_subscript(python->graph, tensor, subscripts, (int)count);
  return array < 0 ? sliced : gather_at(python, sliced, subscripts, (int)count, array, keys[array]);
}

PyValue *py_subscript(Python *python, PyValue *object, PyValue *key) {
  if (!object || !key) return NULL;
  if (object->kind == PY_TENSOR) return py_tensor(python, subscript_tensor(python, object->tensor, key));
  if (object->kind == PY_DICT) {
    PyValue **place;
    if (py_find(python, object, key, &place)) return NULL;
    if (place) return *place;
    return fail_null(KILN_ERROR_UNSUPPORTED, "a dict has no key %s",
                     key->kind == PY_STRING ? key->string : "of that value");
  }
  if (!py_is_sequence(object))
    return fail_null(KILN_ERROR_UNSUPPORTED, "cannot take a subscript of %s", py_kind_name(object));
  if (key->kind == PY_SLICE) return slice_sequence(python, object, key);
  size_t position;
  return item_position(object, key, &position) ? NULL : object->items[position];
}

kiln_status py_assign_item(Python *python, PyValue *object, PyValue *key, PyValue *value) {
  if (object->kind == PY_DICT) return py_store(python, object, key, value) ? KILN_OK : error_status();
  if (object->kind != PY_LIST)
    return fail(KILN_ERROR_UNSUPPORTED, "cannot assign to an item of a %s", py_kind_name(object));
  size_t position;
  TRY(item_position(object, key, &position));
  object->items[position] = value;
  return KILN_OK;
}
