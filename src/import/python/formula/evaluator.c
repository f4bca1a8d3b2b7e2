// Evaluates a formula's tree.
#include <string.h>

#include "import/python/formula/formula.h"
#include "import/python/library/library.h"

// The names in scope, innermost first. A scope never changes, so a lambda may keep it. The last entry has no name.
typedef struct Scope {
  const char *name;
  PyValue *value;
  const struct Scope *outer;
} Scope;

static const Scope user_scope, library_scope;

static PyValue *evaluate(Python *python, const Formula *formula, const Scope *scope);

static const Scope *extend_scope(Python *python, const Scope *scope, const char *name, PyValue *value) {
  Scope *inner = scope && value ? ARENA_NEW(&python->arena, Scope, 1) : NULL;
  if (inner) *inner = (Scope){name, value, scope};
  return inner;
}

static PyValue *look_up(Python *python, const char *name, const Scope *scope) {
  int64_t passed = 0;
  for (; scope->name && strcmp(scope->name, name) != 0; scope = scope->outer) passed++;
  if (py_spend(python, passed / 16)) return NULL;
  if (scope->name) return scope->value;
  if (scope == &library_scope) return py_path(python, name);
  if (py_is_global(python, name)) return py_global(python, name);
  PyValue *operation = py_path(python, arena_printf(&python->arena, "ops.%s", name));
  if (!operation || py_is_known_function(python, operation)) return operation;
  return fail_null(KILN_ERROR_ARGUMENT, "nothing is named %s", name);
}

static const Scope *assign(Python *python, const Scope *scope, const Formula *target, PyValue *value) {
  if (target->kind == FORMULA_NAME) return extend_scope(python, scope, target->name, value);
  if (target->kind != FORMULA_CONTAINER) return fail_null(KILN_ERROR_ARGUMENT, "only names can be assigned to");
  const PyValue *tuple = py_to_tuple(python, value);
  if (!tuple) return NULL;
  size_t count = 0;
  for (const Formula *part = target->first; scope && part; part = part->next, count++)
    if (count < tuple->count) scope = assign(python, scope, part, tuple->items[count]);
  if (!scope || count == tuple->count) return scope;
  return fail_null(KILN_ERROR_SHAPE, "it unpacks %zu values into %zu names", tuple->count, count);
}

static PyValue *evaluate_block(Python *python, const Formula *statement, const Scope *scope) {
  for (; scope && statement->next; statement = statement->next) {
    if (statement->kind == FORMULA_ASSIGN) {
      scope = assign(python, scope, statement->first, evaluate(python, statement->first->next, scope));
    } else if (!evaluate(python, statement, scope)) {
      return NULL;
    }
  }
  return scope ? evaluate(python, statement, scope) : NULL;
}

// Adds values to `items`, and those that have a keyword to `keywords`.
static PyValue *collect(Python *python, const Formula *part, const Scope *scope, PyValue *items, PyValue *keywords) {
  for (; items && part; part = part->next) {
    if (part->kind == FORMULA_STAR) {
      items = py_extend(python, items, evaluate(python, part->first, scope));
    } else if (part->kind != FORMULA_KEYWORD) {
      items = py_append(python, items, evaluate(python, part, scope));
    } else if (!py_store(python, keywords, py_string(python, part->name), evaluate(python, part->first, scope))) {
      return NULL;
    }
  }
  return items;
}

static PyValue *evaluate_container(Python *python, const Formula *formula, const Scope *scope) {
  PyValue *container = py_new(python, formula->code);
  if (formula->code != PY_DICT) {
    container = collect(python, formula->first, scope, container, NULL);
    if (!container || container->kind != PY_SLICE || container->count == 3) return container;
    return fail_null(KILN_ERROR_ARGUMENT, "a slice's start cannot have a star");
  }
  for (const Formula *part = formula->first; container && part; part = part->next->next) {
    PyValue *key = evaluate(python, part, scope);
    container = key ? py_store(python, container, key, evaluate(python, part->next, scope)) : NULL;
  }
  return container;
}

static kiln_status truth_of(Python *python, const Formula *condition, const Scope *scope, bool *truth) {
  const PyValue *value = evaluate(python, condition, scope);
  return value ? py_to_truth(python, value, truth) : error_status();
}

static PyValue *comprehend(Python *python, const Formula *item, const Formula *clause, const Scope *scope,
                           PyValue *list) {
  if (!scope) return NULL;
  for (bool truth; clause && clause->kind != FORMULA_FOR; clause = clause->next) {
    if (truth_of(python, clause, scope, &truth)) return NULL;
    if (!truth) return list;
  }
  if (!clause) return py_append(python, list, evaluate(python, item, scope));
  const PyValue *values = py_to_tuple(python, evaluate(python, clause->first->next, scope));
  if (!values || py_enter(python)) return NULL;
  for (size_t i = 0; list && i < values->count; i++)
    list = comprehend(python, item, clause->next, assign(python, scope, clause->first, values->items[i]), list);
  py_leave(python);
  return list;
}

static PyValue *run_lambda(Python *python, const PyFunction *function, PyValue **arguments) {
  const Formula *body = function->body;
  const Scope *scope = function->closure;
  for (const Formula *parameter = body->next; parameter; parameter = parameter->next)
    scope = extend_scope(python, scope, parameter->name, *arguments++);
  return scope ? evaluate(python, body, scope) : NULL;
}

static PyValue *make_lambda(Python *python, const Formula *body, const Scope *scope) {
  size_t count = 0;
  for (const Formula *parameter = body->next; parameter; parameter = parameter->next) count++;
  PyParameter *parameters = ARENA_NEW(&python->arena, PyParameter, count + 1), *next = parameters;
  if (!parameters || py_spend(python, (int64_t)count)) return NULL;
  for (const Formula *parameter = body->next; parameter; parameter = parameter->next, next++) {
    *next = parameter->parameter;
    if (parameter->first && !(next->fallback = evaluate(python, parameter->first, scope))) return NULL;
  }
  return py_function(python,
                     (PyFunction){"<lambda>", parameters, count, .run = run_lambda, .body = body, .closure = scope});
}

// Evaluates a formula that begins by evaluating its first operand, to `a`.
static PyValue *evaluate_rest(Python *python, const Formula *formula, const Scope *scope, PyValue *a) {
  const Formula *second = formula->first->next;
  bool truth;
  switch (formula->kind) {
    case FORMULA_ATTRIBUTE: return py_attribute(python, a, formula->name);
    case FORMULA_UNARY: return py_unary(python, formula->code, a);
    case FORMULA_BINARY: return py_operate(python, formula->code, a, evaluate(python, second, scope));
    case FORMULA_AND:
    case FORMULA_OR:
      if (py_to_truth(python, a, &truth)) return NULL;
      return truth == (formula->kind == FORMULA_OR) ? a : evaluate(python, second, scope);
    case FORMULA_CALL: {
      PyValue *keywords = py_new(python, PY_DICT);
      return py_call(python, a, collect(python, second, scope, py_new(python, PY_TUPLE), keywords), keywords);
    }
    default: return fail_null(KILN_ERROR_ARGUMENT, "a star must be in a call, a tuple or a list");
  }
}

static PyValue *evaluate_kind(Python *python, const Formula *formula, const Scope *scope) {
  const Formula *first = formula->first;
  bool truth;
  switch (formula->kind) {
    case FORMULA_CONSTANT: return formula->constant;
    case FORMULA_NAME: return look_up(python, formula->name, scope);
    case FORMULA_CONTAINER: return evaluate_container(python, formula, scope);
    case FORMULA_LAMBDA: return make_lambda(python, first, scope);
    case FORMULA_COMPREHENSION: return comprehend(python, first, first->next, scope, py_new(python, PY_LIST));
    case FORMULA_BLOCK: return evaluate_block(python, first, scope);
    case FORMULA_CHOICE:
      if (truth_of(python, first->next, scope, &truth)) return NULL;
      return evaluate(python, truth ? first : first->next->next, scope);
    default: {
      PyValue *a = evaluate(python, first, scope);
      return a ? evaluate_rest(python, formula, scope, a) : NULL;
    }
  }
}

static PyValue *evaluate(Python *python, const Formula *formula, const Scope *scope) {
  if (!formula || !scope || py_enter(python)) return NULL;
  PyValue *value = evaluate_kind(python, formula, scope);
  py_leave(python);
  return value;
}

PyValue *formula_evaluate_in_library(Python *python, const Formula *formula) {
  return evaluate(python, formula, &library_scope);
}

PyValue *py_evaluate(Python *python, const char *formula, PyValue *variables) {
  if (!variables) return NULL;
  const Scope *scope = &user_scope;
  for (size_t i = 0; i + 1 < variables->count; i += 2)
    scope = extend_scope(python, scope, variables->items[i]->string, variables->items[i + 1]);
  return scope ? evaluate(python, formula_parse(python, formula), scope) : NULL;
}
