// Evaluates decoded instructions on a stack of values.
#include <string.h>

#include "import/python/bytecode/code.h"
#include "import/python/function.h"
#include "import/python/library/library.h"

enum { MAX_BLOCKS = 20 };  // as in CPython

typedef struct Frame {
  Python *python;
  const PyCode *code;
  size_t position;
  PyValue **variables, *stack, *marker;
  PyValue *keyword_names, *keywords, *more_positional;  // for the next call
  struct {
    size_t exit, depth;
  } blocks[MAX_BLOCKS];
  int block_count;
  PyValue *yielded, *result;
} Frame;

static PyValue *run_code(Python *python, const PyFunction *function, PyValue **arguments);

#define DAMAGED "its bytecode is damaged"

static kiln_status status_of(const PyValue *value) { return value ? KILN_OK : error_status(); }

// ---- The stack. The pointers last until the next push.

static kiln_status push(Frame *frame, PyValue *value) {
  return status_of(py_append(frame->python, frame->stack, value));
}

static PyValue **peek(const Frame *frame, size_t count) {
  if (count > frame->stack->count) return fail_null(KILN_ERROR_FORMAT, DAMAGED);
  return frame->stack->items + frame->stack->count - count;
}

static PyValue **pop_items(Frame *frame, size_t count) {
  PyValue **items = peek(frame, count);
  if (items) frame->stack->count -= count;
  return items;
}

static PyValue *pop(Frame *frame) {
  PyValue **items = pop_items(frame, 1);
  return items ? *items : NULL;
}

static PyValue *of_kind(PyValue *value, PyKind kind) {
  return !value || value->kind == kind ? value : fail_null(KILN_ERROR_FORMAT, DAMAGED);
}

static PyValue *item(const Frame *frame, size_t n) {
  PyValue **items = peek(frame, n ? n : SIZE_MAX);
  return items ? *items : NULL;
}

static PyValue *pop_container(Frame *frame, PyKind kind, size_t count) {
  PyValue **items = pop_items(frame, count);
  return items ? py_container(frame->python, kind, items, count) : NULL;
}

static kiln_status reorder(Frame *frame, PyAction action, size_t n) {
  if (!item(frame, n)) return error_status();
  PyValue **items = peek(frame, n), *top = items[n - 1];
  if (action == DO_SWAP) {
    items[n - 1] = items[0];
  } else {
    TRY(py_spend(frame->python, (int64_t)n / 8));
    memmove(items + 1, items, (n - 1) * sizeof(PyValue *));
  }
  items[0] = top;
  return KILN_OK;
}

// ---- Variables

static PyValue *new_cell(Python *python, PyValue *content) {
  PyValue *cell = py_new(python, PY_CELL);
  return content ? py_append(python, cell, content) : cell;
}

static kiln_status access_variable(Frame *frame, PyAction action, size_t n) {
  PyValue **variable = &frame->variables[n], *value = *variable;
  if (action == DO_MAKE_CELL) return status_of(*variable = new_cell(frame->python, value));
  if (action == DO_LOAD_AND_CLEAR) {
    *variable = NULL;
    return push(frame, value ? value : frame->marker);
  }
  if (action == DO_STORE) {
    TRY(status_of(value = pop(frame)));
    *variable = value == frame->marker ? NULL : value;
    return KILN_OK;
  }
  if (value && action != DO_LOAD) {
    TRY(status_of(of_kind(value, PY_CELL)));
    if (action == DO_STORE_CELL) {
      value->count = 0;
      return status_of(py_append(frame->python, value, pop(frame)));
    }
    value = value->count ? value->items[0] : NULL;
  }
  if (value) return push(frame, value);
  return fail(KILN_ERROR_UNSUPPORTED, "%s is used before it is set", frame->code->variables->items[n]->string);
}

// `import a.b` binds a, and `from a.b import c` looks in a.b.
static PyValue *import_module(Frame *frame, const char *name) {
  PyValue **level_and_names = pop_items(frame, 2);
  if (!level_and_names) return NULL;
  const bool relative = level_and_names[0]->kind == PY_INT && level_and_names[0]->integer > 0;
  if (relative || !py_is_library_module(name))
    return fail_null(KILN_ERROR_UNSUPPORTED, "it imports %s%s, which the file does not hold", relative ? "." : "",
                     name);
  const size_t length = level_and_names[1]->kind == PY_NONE ? strcspn(name, ".") : strlen(name);
  return py_path(frame->python, arena_copy(&frame->python->arena, name, length));
}

// ---- Containers

static PyValue *pop_slice(Frame *frame, size_t count) {
  PyValue *slice = pop_container(frame, PY_SLICE, count == 3 ? 3 : 2);
  return count == 3 ? slice : py_append(frame->python, slice, py_new(frame->python, PY_NONE));
}

static PyValue *pop_pairs(Frame *frame, size_t count) {
  PyValue **pairs = pop_items(frame, 2 * count), *dict = pairs ? py_new(frame->python, PY_DICT) : NULL;
  for (size_t i = 0; dict && i < count; i++) dict = py_store(frame->python, dict, pairs[2 * i], pairs[2 * i + 1]);
  return dict;
}

static PyValue *pop_values_for(Frame *frame, const PyValue *keys) {
  PyValue **values = keys ? pop_items(frame, keys->count) : NULL;
  PyValue *dict = values ? py_new(frame->python, PY_DICT) : NULL;
  for (size_t i = 0; dict && i < keys->count; i++) dict = py_store(frame->python, dict, keys->items[i], values[i]);
  return dict;
}

static PyValue *pop_joined(Frame *frame, PyKind kind, size_t count) {
  PyValue **parts = pop_items(frame, count), *joined = parts ? py_new(frame->python, kind) : NULL;
  for (size_t i = 0; joined && i < count; i++) joined = py_extend(frame->python, joined, parts[i]);
  return joined;
}

static kiln_status add_to_container(Frame *frame, PyAction action, size_t n) {
  PyValue **operands = pop_items(frame, action == DO_ADD_PAIR ? 2 : 1), *container = operands ? item(frame, n) : NULL;
  if (!container) return error_status();
  if (action == DO_ADD_PAIR)
    return status_of(py_store(frame->python, of_kind(container, PY_DICT), operands[0], operands[1]));
  if (action == DO_APPEND) return status_of(py_append(frame->python, of_kind(container, PY_LIST), operands[0]));
  return status_of(
      py_extend(frame->python, container->kind == PY_DICT ? container : of_kind(container, PY_LIST), operands[0]));
}

static kiln_status unpack(Frame *frame, size_t before, bool starred, size_t after) {
  const PyValue *tuple = py_to_tuple(frame->python, pop(frame));
  if (!tuple) return error_status();
  if (starred ? tuple->count < before + after : tuple->count != before)
    return fail(KILN_ERROR_SHAPE, "it unpacks %zu values into %zu names", tuple->count, before + after);
  for (size_t i = 1; i <= after; i++) TRY(push(frame, tuple->items[tuple->count - i]));
  PyValue *const *rest = tuple->count ? &tuple->items[before] : NULL;
  if (starred) TRY(push(frame, py_container(frame->python, PY_LIST, rest, tuple->count - before - after)));
  for (size_t i = before; i > 0; i--) TRY(push(frame, tuple->items[i - 1]));
  return KILN_OK;
}

// ---- Functions and calls

static PyValue *new_function(Python *python, const PyCode *code) {
  const size_t named = (size_t)code->positional_count + code->keyword_only_count, count = py_code_parameters(code);
  PyParameter *parameters = ARENA_NEW(&python->arena, PyParameter, count + 1);
  if (!parameters || py_spend(python, (int64_t)count)) return NULL;
  for (size_t i = 0; i < count; i++) {
    parameters[i].names = code->variables->items[i]->string;
    parameters[i].kind = i < code->positional_count                            ? PY_PLAIN
                         : i < named                                           ? PY_KEYWORD_ONLY
                         : i == named && code->flags & PY_CODE_MORE_POSITIONAL ? PY_MORE_POSITIONAL
                                                                               : PY_MORE_KEYWORDS;
  }
  return py_function(python, (PyFunction){code->name, parameters, count, .run = run_code, .body = code});
}

static kiln_status set_part(Python *python, PyFunction *function, unsigned which, PyValue *part) {
  if (!part) return error_status();
  if (function->run != run_code) return fail(KILN_ERROR_FORMAT, DAMAGED);
  const PyCode *code = function->body;
  if (which == PY_PART_CLOSURE) return status_of(function->closure = of_kind(part, PY_TUPLE));
  if (which == PY_PART_DEFAULTS) {
    if (!of_kind(part, PY_TUPLE) || part->count > code->positional_count) return fail(KILN_ERROR_FORMAT, DAMAGED);
    for (size_t i = 0; i < part->count; i++)
      function->parameters[code->positional_count - part->count + i].fallback = part->items[i];
  }
  for (size_t i = 0; which == PY_PART_KEYWORD_DEFAULTS && i < code->keyword_only_count; i++) {
    PyValue **place;
    TRY(status_of(of_kind(part, PY_DICT)));
    TRY(py_find(python, part, code->variables->items[code->positional_count + i], &place));
    function->parameters[code->positional_count + i].fallback = place ? *place : NULL;
  }
  return KILN_OK;
}

static kiln_status complete_function(Frame *frame, PyAction action, uint32_t n) {
  PyValue *value = of_kind(pop(frame), PY_FUNCTION);
  if (!value) return error_status();
  if (action == DO_COUNTED_DEFAULTS) {
    if (!pop_items(frame, n >> 16)) return error_status();  // annotations
    TRY(set_part(frame->python, value->function, PY_PART_KEYWORD_DEFAULTS, pop_pairs(frame, n >> 8 & 0xff)));
    TRY(set_part(frame->python, value->function, PY_PART_DEFAULTS, pop_container(frame, PY_TUPLE, n & 0xff)));
  }
  for (unsigned which = PY_PART_LAST; action == DO_FUNCTION_PARTS && which; which >>= 1)
    if (n & which) TRY(set_part(frame->python, value->function, which, pop(frame)));
  return push(frame, value);
}

static kiln_status add_keywords(Frame *frame, PyValue *dict) {
  if (!frame->keywords) frame->keywords = py_new(frame->python, PY_DICT);
  return dict == frame->marker ? KILN_OK : status_of(py_extend(frame->python, frame->keywords, dict));
}

static PyValue *call(Frame *frame, size_t count, bool marked) {
  Python *python = frame->python;
  const PyValue *names = frame->keyword_names;
  if (names && names->count > count) return fail_null(KILN_ERROR_FORMAT, DAMAGED);
  if (add_keywords(frame, names ? pop_values_for(frame, names) : frame->marker)) return NULL;
  count += 1 + marked - (names ? names->count : 0);
  PyValue **items = pop_items(frame, count);
  if (!items) return NULL;
  if (marked && items[1] == frame->marker) items[1] = items[0], items[0] = frame->marker;
  if (marked && items[0] == frame->marker) items++, count--;

  PyValue *positional = py_container(python, PY_TUPLE, items + 1, count - 1), *keywords = frame->keywords;
  if (frame->more_positional) positional = py_extend(python, positional, frame->more_positional);
  frame->keyword_names = frame->keywords = frame->more_positional = NULL;
  return py_call(python, items[0], positional, keywords);
}

// ---- Control

// A list is not copied, since a loop sees what is appended to it.
static PyValue *iterate(Python *python, PyValue *iterable) {
  if (!iterable || iterable->kind == PY_ITERATOR) return iterable;
  return py_container(python, PY_ITERATOR,
                      PY_ITEMS(py_is_sequence(iterable) ? iterable : py_to_tuple(python, iterable)));
}

static kiln_status next(Frame *frame, PyAction action, size_t exit) {
  PyValue *iterator = of_kind(item(frame, 1), PY_ITERATOR);
  if (!iterator) return error_status();
  const PyValue *source = iterator->items[0];
  if ((size_t)iterator->integer < source->count) return push(frame, source->items[iterator->integer++]);
  frame->position = exit;
  return action == DO_NEXT ? status_of(pop(frame)) : push(frame, py_new(frame->python, PY_NONE));
}

static kiln_status branch(Frame *frame, bool wanted, size_t target) {
  const PyValue *condition = pop(frame);
  bool truth;
  TRY(condition ? py_to_truth(frame->python, condition, &truth) : error_status());
  if (truth == wanted) frame->position = target;
  return KILN_OK;
}

static kiln_status change_block(Frame *frame, PyAction action, size_t exit) {
  if (frame->block_count == (action == DO_BEGIN_BLOCK ? MAX_BLOCKS : 0)) return fail(KILN_ERROR_FORMAT, DAMAGED);
  if (action == DO_BEGIN_BLOCK) {
    frame->blocks[frame->block_count].exit = exit;
    frame->blocks[frame->block_count++].depth = frame->stack->count;
    return KILN_OK;
  }
  frame->block_count--;
  if (action == DO_END_BLOCK) return KILN_OK;
  frame->position = frame->blocks[frame->block_count].exit;
  return pop_items(frame, frame->stack->count - frame->blocks[frame->block_count].depth) ? KILN_OK : error_status();
}

static PyValue *operate(Frame *frame, uint32_t operation) {
  PyValue **operands = pop_items(frame, operation < PY_OPERATOR_COUNT ? 2 : SIZE_MAX);
  return operands ? py_operate(frame->python, operation, operands[0], operands[1]) : NULL;
}

// Evaluates an instruction that pushes one value.
static PyValue *produce(Frame *frame, PyAction action, uint32_t n) {
  Python *python = frame->python;
  PyValue *const *names = frame->code->names->items, *operand;
  switch (action) {
    case DO_COPY: return item(frame, n);
    case DO_CONSTANT: return frame->code->constants->items[n];
    case DO_INTEGER: return py_int(python, n);
    case DO_NONE: return py_new(python, PY_NONE);
    case DO_MARKER: return frame->marker;
    case DO_GLOBAL: return py_global(python, names[n]->string);
    case DO_UNARY: return py_unary(python, n, pop(frame));
    case DO_OPERATE: return operate(frame, n);
    case DO_ATTRIBUTE: return py_attribute(python, pop(frame), names[n]->string);
    case DO_IMPORT: return import_module(frame, names[n]->string);
    case DO_TUPLE: return pop_container(frame, PY_TUPLE, n);
    case DO_LIST: return pop_container(frame, PY_LIST, n);
    case DO_SET: return pop_container(frame, PY_SET, n);
    case DO_SLICE: return pop_slice(frame, n);
    case DO_DICT: return pop_pairs(frame, n);
    case DO_KEYED_DICT: return pop_values_for(frame, of_kind(pop(frame), PY_TUPLE));
    case DO_JOIN_LISTS: return pop_joined(frame, PY_LIST, n);
    case DO_JOIN_DICTS: return pop_joined(frame, PY_DICT, n);
    case DO_FUNCTION: return (operand = of_kind(pop(frame), PY_CODE)) ? new_function(python, operand->code) : NULL;
    case DO_CALL:
    case DO_CALL_MARKED: return call(frame, n, action == DO_CALL_MARKED);
    case DO_ITERATE: return iterate(python, pop(frame));
    case DO_YIELD: return py_append(python, frame->yielded, pop(frame)) ? py_new(python, PY_NONE) : NULL;
    case DO_INTRINSIC:
      if (n == PY_INTRINSIC_TUPLE) return py_to_tuple(python, pop(frame));
      return n == PY_INTRINSIC_POSITIVE ? pop(frame) : fail_null(KILN_ERROR_FORMAT, DAMAGED);
    default: return fail_null(KILN_ERROR_UNSUPPORTED, "Python's instruction %s is not supported", py_opcodes[n].name);
  }
}

static kiln_status perform(Frame *frame, PyAction action, uint32_t n) {
  PyValue **operands;
  if (action >= DO_LOAD && action <= DO_STORE_CELL) return access_variable(frame, action, n);
  switch (action) {
    case DO_RESUME: return KILN_OK;
    case DO_POP: return status_of(pop(frame));
    case DO_SWAP:
    case DO_ROTATE: return reorder(frame, action, n);
    case DO_STORE_ITEM:
      operands = pop_items(frame, 3);
      return operands ? py_assign_item(frame->python, operands[1], operands[2], operands[0]) : error_status();
    case DO_APPEND:
    case DO_EXTEND:
    case DO_ADD_PAIR: return add_to_container(frame, action, n);
    case DO_UNPACK: return unpack(frame, n, false, 0);
    case DO_UNPACK_STARRED: return unpack(frame, n & 0xff, true, n >> 8);
    case DO_FUNCTION_PARTS:
    case DO_COUNTED_DEFAULTS: return complete_function(frame, action, n);
    case DO_KEYWORD_NAMES: return status_of(frame->keyword_names = of_kind(pop(frame), PY_TUPLE));
    case DO_KEYWORD_PAIRS: return add_keywords(frame, pop_pairs(frame, n));
    case DO_MORE_KEYWORDS: return add_keywords(frame, pop(frame));
    case DO_MORE_POSITIONAL: return status_of(frame->more_positional = pop(frame));
    case DO_JUMP: frame->position = n; return KILN_OK;
    case DO_JUMP_IF_TRUE:
    case DO_JUMP_IF_FALSE: return branch(frame, action == DO_JUMP_IF_TRUE, n);
    case DO_NEXT:
    case DO_NEXT_OR_NONE: return next(frame, action, n);
    case DO_BEGIN_BLOCK:
    case DO_END_BLOCK:
    case DO_BREAK: return change_block(frame, action, n);
    case DO_RETURN: return status_of(frame->result = pop(frame));
    default: return push(frame, produce(frame, action, n));
  }
}

// A generator is run to its end at once.
static PyValue *run_code(Python *python, const PyFunction *function, PyValue **arguments) {
  const PyCode *code = function->body;
  const PyValue *closure = function->closure;
  const size_t count = code->variables->count;
  if ((closure ? closure->count : 0) != code->closure_count)
    return fail_null(KILN_ERROR_FORMAT, "its closure does not match its code");
  Frame frame = {python, code, .variables = ARENA_NEW(&python->arena, PyValue *, count + 1),
                 .marker = py_new(python, PY_NONE), .yielded = py_new(python, PY_LIST)};
  frame.stack = py_container(python, PY_LIST, &frame.marker, 1);
  if (!frame.variables || !frame.stack || !frame.yielded || py_spend(python, (int64_t)count)) return NULL;
  frame.stack->count = 0;
  for (size_t i = 0; i < function->parameter_count; i++) frame.variables[i] = arguments[i];
  for (size_t i = 0; closure && i < closure->count; i++)
    frame.variables[count - closure->count + i] = closure->items[i];

  while (!frame.result) {
    if (frame.position >= code->instruction_count) return fail_null(KILN_ERROR_FORMAT, DAMAGED);
    const PyInstruction instruction = code->instructions[frame.position++];
    if (py_spend(python, 1) || perform(&frame, instruction.action, instruction.n)) return NULL;
  }
  return code->flags & PY_CODE_GENERATOR ? iterate(python, frame.yielded) : frame.result;
}

PyValue *py_function_from_bytecode(Python *python, Span marshalled, PyValue *defaults, PyValue *closure) {
  const PyCode *code = defaults && closure ? py_read_code(python, marshalled) : NULL;
  PyValue *value = code ? new_function(python, code) : NULL, *cells = py_new(python, PY_TUPLE);
  if (!value) return NULL;
  for (size_t i = 0; py_is_sequence(closure) && i < closure->count; i++)
    cells = py_append(python, cells, new_cell(python, closure->items[i]));
  if (set_part(python, value->function, PY_PART_CLOSURE, cells)) return NULL;
  if (defaults->kind == PY_NONE) return value;
  return set_part(python, value->function, PY_PART_DEFAULTS, py_to_tuple(python, defaults)) ? NULL : value;
}
