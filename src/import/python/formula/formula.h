// Formulas: Python expressions as text. Users write them for --layer, and the library is written in them.
#ifndef KILN_IMPORT_PYTHON_FORMULA_FORMULA_H
#define KILN_IMPORT_PYTHON_FORMULA_FORMULA_H

#include "import/python/function.h"

// The comments list each kind's operands.
typedef enum FormulaKind {
  FORMULA_CONSTANT,
  FORMULA_NAME,
  FORMULA_ATTRIBUTE,      // object
  FORMULA_UNARY,          // a; `code` is a PyUnary
  FORMULA_BINARY,         // a, b; `code` is a PyOperator
  FORMULA_AND,            // a, b
  FORMULA_OR,             // a, b
  FORMULA_CHOICE,         // value, condition, other value
  FORMULA_CONTAINER,      // items...; `code` is a PyKind
  FORMULA_STAR,           // iterable
  FORMULA_KEYWORD,        // value
  FORMULA_CALL,           // callee, arguments...
  FORMULA_LAMBDA,         // body, parameters...
  FORMULA_PARAMETER,      // perhaps a default
  FORMULA_COMPREHENSION,  // item, clauses..., each a FORMULA_FOR or a condition; `code` is set if it has brackets
  FORMULA_FOR,            // target, iterable
  FORMULA_ASSIGN,         // target, value
  FORMULA_BLOCK           // statements..., of which the last gives the value
} FormulaKind;

typedef struct Formula {
  FormulaKind kind;
  int code;
  const char *name;
  PyValue *constant;
  PyParameter parameter;
  struct Formula *first, *last, *next;  // its operands, and its next sibling
} Formula;

// ---- tokens.c

typedef enum TokenKind { TOKEN_END, TOKEN_NAME, TOKEN_NUMBER, TOKEN_STRING, TOKEN_SYMBOL } TokenKind;
typedef struct FormulaToken {
  TokenKind kind;
  const char *start;
  size_t length;
} FormulaToken;

FormulaToken formula_token(const char *text);  // the first in the text
PyValue *formula_literal(Python *python, FormulaToken token);

// ---- parser.c

const Formula *formula_parse(Python *python, const char *text);
// A FORMULA_LAMBDA. Beyond Python's syntax, a parameter may be `name|other_name`, `name: annotation`, or `!name` when
// only its default is supported. The body may be NULL.
const Formula *formula_parse_function(Python *python, const char *parameters, const char *body);

// ---- evaluator.c

// Evaluates a formula of the library, which also sees the library's private names.
PyValue *formula_evaluate_in_library(Python *python, const Formula *formula);

#endif
