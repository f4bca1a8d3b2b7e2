// Branches and loops that the data or a free size decides. Their functions are called once, to build the bodies.
#include "ops/control_flow.h"

#include "import/python/library/library.h"

// ---- Bodies

// What is put back when a body is complete.
typedef struct Surroundings {
  Node *body, **nodes;
  size_t count;
} Surroundings;

// A function can reach any tensor through its closure, so each stands for its capture until the body is left. Captures
// that nothing reads go when the graph is tidied.
static kiln_status enter_body(Python *python, Surroundings *outside) {
  *outside = (Surroundings){python->body, ARENA_NEW(&python->arena, Node *, python->tensors.count)};
  if (!outside->nodes || !(python->body = op_body(python->graph, outside->body))) return error_status();
  TRY(py_spend(python, (int64_t)python->tensors.count));
  while (outside->count < python->tensors.count) {
    PyValue *value = python->tensors.items[outside->count];
    outside->nodes[outside->count++] = value->tensor;
    if (!(value->tensor = op_capture(python->graph, python->body, value->tensor))) return error_status();
  }
  return KILN_OK;
}

static void leave_body(Python *python, const Surroundings *outside) {
  for (size_t i = 0; i < outside->count; i++) python->tensors.items[i]->tensor = outside->nodes[i];
  python->tensors.count = outside->count;
  python->body = outside->body;
}

static PyValue *call(Python *python, PyValue *function, PyValue *positional) {
  return py_call(python, function, positional, py_new(python, PY_DICT));
}

// ---- Branches

// The values come one from each body. They are tensors, or sequences that are nested alike.
static PyValue *branch_result(Python *python, Node *branch, PyValue **values, size_t count) {
  const PyValue *first = values[0];
  const bool is_nested = py_is_sequence(first);
  for (size_t b = 1; b < count; b++)
    if (py_is_sequence(values[b]) != is_nested || (is_nested && values[b]->count != first->count))
      return fail_null(KILN_ERROR_SHAPE, "its branches give different numbers of results");
  if (!is_nested) {
    Node **nodes = library_nodes(python, py_container(python, PY_TUPLE, values, count));
    return nodes ? py_tensor(python, op_branch_result(python->graph, branch, nodes)) : NULL;
  }
  PyValue **items = ARENA_NEW(&python->arena, PyValue *, count);
  if (!items || py_enter(python) != KILN_OK) return NULL;
  PyValue *result = py_new(python, first->kind == PY_LIST ? PY_LIST : PY_TUPLE);
  for (size_t i = 0; result && i < first->count; i++) {
    for (size_t b = 0; b < count; b++) items[b] = values[b]->items[i];
    result = py_append(python, result, branch_result(python, branch, items, count));
  }
  python->depth--;
  return result;
}

// Copies the tensors of a result, so that they keep their nodes when the body is left.
static PyValue *detach(Python *python, const PyValue *value) {
  if (!value || !py_is_sequence(value)) return py_tensor(python, py_to_node(python, value));
  if (py_enter(python) != KILN_OK) return NULL;
  PyValue *copy = py_new(python, value->kind == PY_LIST ? PY_LIST : PY_TUPLE);
  for (size_t i = 0; copy && i < value->count; i++) copy = py_append(python, copy, detach(python, value->items[i]));
  python->depth--;
  return copy;
}

static PyValue *branch(Python *python, PyValue **arguments) {
  const PyValue *functions = arguments[1];
  const size_t count = functions->count;
  if (!count) return fail_null(KILN_ERROR_SHAPE, "it has no branches");
  Node **bodies = ARENA_NEW(&python->arena, Node *, count);
  PyValue **values = ARENA_NEW(&python->arena, PyValue *, count);
  if (!bodies || !values) return NULL;
  for (size_t b = 0; b < count; b++) {
    Surroundings outside;
    if (enter_body(python, &outside) == KILN_OK)
      values[b] = detach(python, call(python, functions->items[b], py_new(python, PY_TUPLE)));
    bodies[b] = python->body;
    leave_body(python, &outside);
    if (!values[b]) return NULL;
  }
  Node *node = op_branch(python->graph, arguments[0]->tensor, bodies, (int)count);
  return node ? branch_result(python, node, values, count) : NULL;
}

// ---- Loops

typedef struct Loop {
  PyValue *condition, *step;  // functions of the variables; the second gives their next values, and then any rows
  size_t count;
  Node **first, **next, *body, *goes_on;
  size_t next_count;
  LoopVariable *variables;
  uint32_t *varying;
} Loop;

static Node *ask_condition(Python *python, const Loop *loop, Node *const *nodes) {
  if (loop->condition->kind == PY_NONE) return op_scalar(python->graph, KILN_BOOL, 1);
  PyValue *values = py_new(python, PY_TUPLE);
  for (size_t i = 0; i < loop->count; i++) values = py_append(python, values, py_tensor(python, nodes[i]));
  return py_to_node(python, call(python, loop->condition, values));
}

static Node **flat_nodes(Python *python, const PyValue *values) {
  for (size_t i = 0; values && i < values->count; i++)
    if (py_is_sequence(values->items[i]))
      return fail_null(KILN_ERROR_UNSUPPORTED, "a loop's variables and results must be tensors, and not lists of them");
  return values ? library_nodes(python, values) : NULL;
}

static kiln_status fill_body(Python *python, Loop *loop) {
  PyValue *values = py_new(python, PY_TUPLE);
  loop->body = python->body;
  for (size_t i = 0; i < loop->count; i++) {
    TRY(op_loop_variable(python->graph, loop->body, loop->first[i], loop->varying[i], &loop->variables[i]));
    values = py_append(python, values, py_tensor(python, loop->variables[i].value));
  }
  const PyValue *next = call(python, loop->step, values);
  if (!(loop->next = flat_nodes(python, next))) return error_status();
  loop->next_count = next->count;
  return (loop->goes_on = ask_condition(python, loop, loop->next)) ? KILN_OK : error_status();
}

// The body is built again whenever it turns out to change a size that was taken for steady.
static kiln_status build_body(Python *python, Loop *loop) {
  for (uint32_t changes = 1; changes;) {
    Surroundings outside;
    const kiln_status status = enter_body(python, &outside) == KILN_OK ? fill_body(python, loop) : error_status();
    leave_body(python, &outside);
    TRY(status);
    changes = 0;
    for (size_t i = 0; i < loop->count; i++) {
      const uint32_t axes = loop_variable_changes(&loop->variables[i], loop->next[i]);
      loop->varying[i] |= axes;
      changes |= axes;
    }
  }
  return KILN_OK;
}

// Gives the variables' last values, and then the rows, stacked.
static PyValue *run_loop(Python *python, PyValue **arguments) {
  Graph *graph = python->graph;
  Loop loop = {arguments[0], arguments[1], arguments[2]->count, flat_nodes(python, arguments[2])};
  loop.variables = ARENA_NEW(&python->arena, LoopVariable, loop.count);
  loop.varying = ARENA_NEW(&python->arena, uint32_t, loop.count);
  if (!loop.first || !loop.variables || !loop.varying) return NULL;
  Size limit = NO_LIMIT;
  if (arguments[3]->kind != PY_NONE) {
    TRY_OR_NULL(library_size(python, arguments[3], &limit));
    if ((limit = size_maximum(graph->sizes, limit, 0)) == SIZE_UNKNOWN) return NULL;
  }
  Node *starts = ask_condition(python, &loop, loop.first);
  if (!starts || build_body(python, &loop) != KILN_OK) return NULL;
  Node *node = op_loop(graph, loop.body, limit, starts, loop.goes_on);
  PyValue *results = node ? py_new(python, PY_LIST) : NULL;
  for (size_t i = 0; results && i < loop.next_count; i++) {
    Node *result = i < loop.count ? op_loop_carry(graph, node, &loop.variables[i], loop.next[i])
                                  : op_loop_stack(graph, node, loop.next[i]);
    results = py_append(python, results, py_tensor(python, result));
  }
  return results;
}

// clang-format off
const LibraryRow library_control_flow[] = {
    {"_branch", "index: tensor, functions: tuple", .native = branch},
    {"_loop", "condition, step, variables: tuple, limit", .native = run_loop},
    {"_is_list", "value", "_kind(value) in ('tuple', 'list')"},
    {"_items", "value", "list(value) if _is_list(value) else [value]"},
    // TensorFlow 1 hands back the item of a list of one.
    {"_as_given", "value, what", "value[0] if _is_list(value) and len(value) == 1 and _tensorflow_1(what) else value"},

    {"_case", "index, functions",
     "_branch(index, functions) if not _is_known(index)"
     " else functions[int(index) if 0 <= int(index) < len(functions) else -1]()"},
    {"_if", "condition, then, otherwise",
     "_case(tf.cast(tf.cast(condition, 'bool'), 'int32'), [lambda: _called(otherwise), lambda: _called(then)])"},
    {"ops.cond", "pred, true_fn=None, false_fn=None", "_if(pred, true_fn, false_fn)"},
    {"tf.cond", "pred, true_fn=None, false_fn=None", "_as_given(_if(pred, true_fn, false_fn), 'tf.cond')"},
    {"K.switch", "condition, then_expression, else_expression",
     "_if(condition, then_expression, else_expression) if K.ndim(condition) == 0"
     " else _where_rows(condition, _called(then_expression), _called(else_expression))"},
    {"tf.switch_case", "branch_index, branch_fns, default=None",
     "_case(branch_index, [branch_fns[i] for i in range(len(branch_fns))] + ([] if default is None else [default]))"},
    {"_bound", "function, operands", "lambda: function(*operands)"},
    {"ops.switch", "index, branches, *operands",
     "_case(ops.maximum(index, 0), [_bound(function, operands) for function in branches])"},

    {"_next_values", "values, count",
     "_require(len(values) == count, 'the body must give a value for each variable'); values"},
    {"ops.while_loop", "cond, body, loop_vars, maximum_iterations=None",
     "first = _items(loop_vars);"
     "last = _loop(cond, lambda *values: _next_values(_items(body(*values)), len(first)), first, maximum_iterations);"
     "tuple(last) if _is_list(loop_vars) else last[0]"},
    {"tf.while_loop",
     "cond, body, loop_vars, shape_invariants=None, parallel_iterations=10, back_prop=True, swap_memory=False,"
     " maximum_iterations=None",
     "_as_given(ops.while_loop(cond, body, loop_vars, maximum_iterations), 'tf.while_loop')"},
    {"ops.fori_loop", "lower, upper, body_fun, init_val",
     "ops.while_loop(lambda i, x: i < upper, lambda i, x: (i + 1, body_fun(i, x)), (lower, init_val))[1]"},

    {"_unrolled_map", "fn, elems",
     "rows = [fn(row) for row in (zip(*elems) if _is_list(elems) else elems)];"
     "[tf.stack(column) for column in zip(*rows)] if _is_list(rows[0]) else tf.stack(rows)"},
    {"_map_step", "fn, elems, i, seen",
     "row = fn(tuple([x[i] for x in elems]) if _is_list(elems) else elems[i]);"
     "seen.append(_is_list(row)); [i + 1] + _items(row)"},
    {"_looped_map", "fn, elems, length",
     "seen = []; columns = _loop(None, lambda i: _map_step(fn, elems, i, seen), [0], length)[1:];"
     "columns if seen[0] else columns[0]"},
    {"{tf,K}.map_fn ops.{map,vectorized_map} tf.vectorized_map",
     "fn|f|function, elems|xs|elements, *, dtype=None, fn_output_signature=None, parallel_iterations=None",
     "length = len(_items(elems)[0]);"
     "_unrolled_map(fn, elems) if _is_known(length) else _looped_map(fn, elems, length)"},
    {0}};
// clang-format on
