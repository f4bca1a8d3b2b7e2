// Parses a formula into a tree, by recursive descent with Python's precedence.
#include <string.h>

#include "import/python/formula/formula.h"

typedef struct Parser {
  Python *python;
  FormulaToken token;
} Parser;

enum { LEVEL_OR = 1, LEVEL_AND, LEVEL_NOT, LEVEL_COMPARISON, LEVEL_BITS, LEVEL_UNARY = 11, LEVEL_POWER };

typedef struct Infix {
  const char *word, *second_word;
  int level;
  FormulaKind kind;
  PyOperator operation;
} Infix;

static const Infix infixes[] = {
    {"or", NULL, LEVEL_OR, FORMULA_OR},
    {"and", NULL, LEVEL_AND, FORMULA_AND},
    {"<", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_LESS},
    {"<=", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_LESS_EQUAL},
    {"==", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_EQUAL},
    {"!=", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_NOT_EQUAL},
    {">", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_GREATER},
    {">=", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_GREATER_EQUAL},
    {"in", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_IN},
    {"not", "in", LEVEL_COMPARISON, FORMULA_BINARY, PY_NOT_IN},
    {"is", "not", LEVEL_COMPARISON, FORMULA_BINARY, PY_IS_NOT},
    {"is", NULL, LEVEL_COMPARISON, FORMULA_BINARY, PY_IS},
    {"|", NULL, LEVEL_BITS, FORMULA_BINARY, PY_OR},
    {"^", NULL, 6, FORMULA_BINARY, PY_XOR},
    {"&", NULL, 7, FORMULA_BINARY, PY_AND},
    {"<<", NULL, 8, FORMULA_BINARY, PY_SHIFT_LEFT},
    {">>", NULL, 8, FORMULA_BINARY, PY_SHIFT_RIGHT},
    {"+", NULL, 9, FORMULA_BINARY, PY_ADD},
    {"-", NULL, 9, FORMULA_BINARY, PY_SUBTRACT},
    {"*", NULL, 10, FORMULA_BINARY, PY_MULTIPLY},
    {"@", NULL, 10, FORMULA_BINARY, PY_MATMUL},
    {"/", NULL, 10, FORMULA_BINARY, PY_DIVIDE},
    {"//", NULL, 10, FORMULA_BINARY, PY_FLOOR_DIVIDE},
    {"%", NULL, 10, FORMULA_BINARY, PY_MODULO},
    {"**", NULL, LEVEL_POWER, FORMULA_BINARY, PY_POWER},
};

static Formula *parse_expression(Parser *parser);
static Formula *parse_operators(Parser *parser, int level);

// ---- Tokens and trees

static FormulaToken following(FormulaToken token) { return formula_token(token.start + token.length); }

static bool token_is(FormulaToken token, const char *text) {
  return token.length == strlen(text) && memcmp(token.start, text, token.length) == 0;
}

static bool accept(Parser *parser, const char *text) {
  const bool found = token_is(parser->token, text);
  if (found) parser->token = following(parser->token);
  return found;
}

static void *unexpected(const Parser *parser, const char *wanted) {
  if (parser->token.kind == TOKEN_END) return fail_null(KILN_ERROR_ARGUMENT, "expected %s at the end", wanted);
  return fail_null(KILN_ERROR_ARGUMENT, "expected %s before \"%.20s\"", wanted, parser->token.start);
}

// Passes `formula` on if the text comes next.
static Formula *then(Parser *parser, Formula *formula, const char *text) {
  return !formula || accept(parser, text) ? formula : unexpected(parser, text);
}

static Formula *new_formula(Parser *parser, FormulaKind kind, int code) {
  Formula *formula = ARENA_NEW(&parser->python->arena, Formula, 1);
  if (formula) *formula = (Formula){kind, code};
  return formula;
}

static Formula *adopt(Formula *parent, Formula *operand) {
  if (!parent || !operand) return NULL;
  *(parent->last ? &parent->last->next : &parent->first) = operand;
  parent->last = operand;
  return parent;
}

static Formula *around(Parser *parser, FormulaKind kind, int code, Formula *first) {
  return first ? adopt(new_formula(parser, kind, code), first) : NULL;
}

// Adds the next expression to the formula's operands.
static Formula *with_expression(Parser *parser, Formula *formula) {
  return formula ? adopt(formula, parse_expression(parser)) : NULL;
}

static Formula *with_name(Parser *parser, Formula *formula) {
  if (!formula) return NULL;
  if (parser->token.kind != TOKEN_NAME) return unexpected(parser, "a name");
  formula->name = arena_copy(&parser->python->arena, parser->token.start, parser->token.length);
  parser->token = following(parser->token);
  return formula->name ? formula : NULL;
}

static Formula *constant(Parser *parser, PyValue *value) {
  Formula *formula = value ? new_formula(parser, FORMULA_CONSTANT, 0) : NULL;
  if (formula) formula->constant = value;
  return formula;
}

// ---- Lists of items

typedef Formula *ParseItem(Parser *parser);

static bool at_end_of_items(const Parser *parser) {
  const FormulaToken token = parser->token;
  return token.kind == TOKEN_END || (token.length == 1 && strchr(")]};=", *token.start)) || token_is(token, "in");
}

// Adds items, with commas between them and perhaps after the last.
static Formula *with_items(Parser *parser, Formula *formula, ParseItem *parse_item) {
  while (formula && !at_end_of_items(parser)) {
    formula = adopt(formula, parse_item(parser));
    if (!accept(parser, ",")) break;
  }
  return formula;
}

// One item, or a tuple if a comma follows it.
static Formula *parse_item_or_tuple(Parser *parser, ParseItem *parse_item) {
  Formula *first = parse_item(parser);
  if (!first || !accept(parser, ",")) return first;
  return with_items(parser, around(parser, FORMULA_CONTAINER, PY_TUPLE, first), parse_item);
}

static Formula *parse_target(Parser *parser) { return parse_operators(parser, LEVEL_BITS); }

// An expression, `*iterable`, or the inside of a comprehension.
static Formula *parse_element(Parser *parser) {
  if (accept(parser, "*")) return with_expression(parser, new_formula(parser, FORMULA_STAR, 0));
  Formula *formula = parse_expression(parser);
  if (!formula || !token_is(parser->token, "for")) return formula;
  formula = around(parser, FORMULA_COMPREHENSION, 0, formula);
  while (formula && accept(parser, "for")) {
    Formula *loop = then(parser, around(parser, FORMULA_FOR, 0, parse_item_or_tuple(parser, parse_target)), "in");
    formula = loop ? adopt(formula, adopt(loop, parse_operators(parser, LEVEL_OR))) : NULL;
    while (formula && accept(parser, "if")) formula = adopt(formula, parse_operators(parser, LEVEL_OR));
  }
  return formula;
}

static Formula *parse_argument(Parser *parser) {
  if (!token_is(following(parser->token), "=")) return parse_element(parser);
  return with_expression(parser, then(parser, with_name(parser, new_formula(parser, FORMULA_KEYWORD, 0)), "="));
}

static Formula *parse_bound(Parser *parser) {
  const bool missing = token_is(parser->token, ":") || token_is(parser->token, ",") || token_is(parser->token, "]");
  return missing ? constant(parser, py_new(parser->python, PY_NONE)) : parse_expression(parser);
}

static Formula *parse_subscript(Parser *parser) {
  if (token_is(parser->token, ",") || token_is(parser->token, "]")) return unexpected(parser, "a subscript");
  Formula *start = token_is(parser->token, "*") ? parse_element(parser) : parse_bound(parser);
  if (!start || !accept(parser, ":")) return start;
  Formula *slice = adopt(around(parser, FORMULA_CONTAINER, PY_SLICE, start), parse_bound(parser));
  if (!slice) return NULL;
  return adopt(slice, accept(parser, ":") ? parse_bound(parser) : constant(parser, py_new(parser->python, PY_NONE)));
}

// ---- Expressions

// `[a for ...]` is the comprehension itself, while `[[a for ...]]` holds it.
static Formula *parse_list(Parser *parser) {
  Formula *list = with_items(parser, new_formula(parser, FORMULA_CONTAINER, PY_LIST), parse_element);
  if (!list || !list->first || list->first->kind != FORMULA_COMPREHENSION || list->first->code) return list;
  if (list->first->next) return unexpected(parser, "brackets round the comprehension");
  list->first->code = PY_LIST;
  return list->first;
}

static Formula *parse_dict(Parser *parser) {
  Formula *dict = new_formula(parser, FORMULA_CONTAINER, PY_DICT);
  while (dict && !at_end_of_items(parser)) {
    dict = with_expression(parser, then(parser, with_expression(parser, dict), ":"));
    if (!accept(parser, ",")) break;
  }
  return dict;
}

static Formula *parse_parentheses(Parser *parser) {
  if (token_is(parser->token, ")")) return new_formula(parser, FORMULA_CONTAINER, PY_TUPLE);
  Formula *formula = parse_item_or_tuple(parser, parse_element);
  if (formula && formula->kind == FORMULA_COMPREHENSION) formula->code = PY_LIST;
  return formula;
}

static Formula *parse_atom(Parser *parser) {
  Python *python = parser->python;
  const FormulaToken token = parser->token;
  if (accept(parser, "(")) return then(parser, parse_parentheses(parser), ")");
  if (accept(parser, "[")) return then(parser, parse_list(parser), "]");
  if (accept(parser, "{")) return then(parser, parse_dict(parser), "}");
  if (accept(parser, "...")) return constant(parser, py_new(python, PY_ELLIPSIS));
  if (accept(parser, "None")) return constant(parser, py_new(python, PY_NONE));
  if (accept(parser, "True") || accept(parser, "False")) return constant(parser, py_bool(python, *token.start == 'T'));
  if (token.kind == TOKEN_NAME) return with_name(parser, new_formula(parser, FORMULA_NAME, 0));
  if (token.kind != TOKEN_NUMBER && token.kind != TOKEN_STRING) return unexpected(parser, "a value");
  parser->token = following(token);
  return constant(parser, formula_literal(python, token));
}

static Formula *parse_primary(Parser *parser) {
  Formula *formula = parse_atom(parser);
  while (formula) {
    if (accept(parser, ".")) {
      formula = with_name(parser, around(parser, FORMULA_ATTRIBUTE, 0, formula));
    } else if (accept(parser, "(")) {
      formula = then(parser, with_items(parser, around(parser, FORMULA_CALL, 0, formula), parse_argument), ")");
    } else if (accept(parser, "[")) {
      formula = around(parser, FORMULA_BINARY, PY_SUBSCRIPT, formula);
      formula = then(parser, adopt(formula, parse_item_or_tuple(parser, parse_subscript)), "]");
    } else {
      break;
    }
  }
  return formula;
}

static Formula *parse_prefixed(Parser *parser, int level) {
  static const char *const symbols[] = {[PY_NEGATIVE] = "-", [PY_POSITIVE] = "+", [PY_INVERT] = "~"};
  if (level <= LEVEL_NOT && accept(parser, "not"))
    return around(parser, FORMULA_UNARY, PY_NOT, parse_operators(parser, LEVEL_NOT));
  for (int i = 0; i < (int)COUNT_OF(symbols); i++)
    if (accept(parser, symbols[i])) return around(parser, FORMULA_UNARY, i, parse_operators(parser, LEVEL_UNARY));
  return parse_primary(parser);
}

static const Infix *accept_infix(Parser *parser, int level) {
  for (const Infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++) {
    if (infix->level < level || !token_is(parser->token, infix->word)) continue;
    if (infix->second_word && !token_is(following(parser->token), infix->second_word)) continue;
    parser->token = following(infix->second_word ? following(parser->token) : parser->token);
    return infix;
  }
  return NULL;
}

// Parses operators of at least that level.
static Formula *parse_operators(Parser *parser, int level) {
  if (py_enter(parser->python)) return NULL;
  Formula *formula = parse_prefixed(parser, level), *compared = NULL;
  for (const Infix *infix; formula && (infix = accept_infix(parser, level));) {
    Formula *right = parse_operators(parser, infix->level == LEVEL_POWER ? LEVEL_UNARY : infix->level + 1);
    // a < b < c is a < b and b < c.
    const bool chained = compared && infix->level == LEVEL_COMPARISON;
    Formula *left = chained ? arena_copy(&parser->python->arena, compared, sizeof(Formula)) : formula;
    Formula *pair = adopt(around(parser, infix->kind, infix->operation, left), right);
    formula = chained ? adopt(around(parser, FORMULA_AND, 0, formula), pair) : pair;
    compared = infix->level == LEVEL_COMPARISON ? right : NULL;
  }
  py_leave(parser->python);
  return formula;
}

// ---- Functions

static Formula *parse_parameter(Parser *parser, PyParameterKind kind, bool extended) {
  const bool only_fallback = extended && accept(parser, "!");
  const char *start = parser->token.start;
  Formula *formula = with_name(parser, new_formula(parser, FORMULA_PARAMETER, 0));
  if (!formula) return NULL;
  formula->parameter = (PyParameter){formula->name, kind, .only_fallback = only_fallback};
  if (extended) {
    const size_t length = strcspn(start, ",:=");
    formula->parameter.names = arena_copy(&parser->python->arena, start, length);
    parser->token = formula_token(start + length);
    Formula annotation;
    if (accept(parser, ":") && (!with_name(parser, &annotation) || py_annotate(&formula->parameter, annotation.name)))
      return NULL;
  }
  if (!formula->parameter.names) return NULL;
  return accept(parser, "=") ? with_expression(parser, formula) : formula;
}

// Leaves the first operand's place to the body.
static Formula *parse_parameters(Parser *parser, bool extended) {
  Formula *lambda = around(parser, FORMULA_LAMBDA, 0, constant(parser, py_new(parser->python, PY_NONE)));
  PyParameterKind kind = PY_PLAIN;
  while (lambda && parser->token.kind != TOKEN_END && !token_is(parser->token, ":")) {
    if (accept(parser, "*")) {
      kind = PY_KEYWORD_ONLY;
      if (!token_is(parser->token, ",")) lambda = adopt(lambda, parse_parameter(parser, PY_MORE_POSITIONAL, extended));
    } else {
      lambda = adopt(lambda, parse_parameter(parser, accept(parser, "**") ? PY_MORE_KEYWORDS : kind, extended));
    }
    if (!accept(parser, ",")) break;
  }
  return lambda;
}

static Formula *with_body(Formula *lambda, Formula *body) {
  if (!lambda || !body) return NULL;
  body->next = lambda->first->next;
  lambda->first = body;
  return lambda;
}

static Formula *parse_choice(Parser *parser) {
  if (accept(parser, "lambda")) {
    Formula *lambda = then(parser, parse_parameters(parser, false), ":");
    return lambda ? with_body(lambda, parse_expression(parser)) : NULL;
  }
  Formula *formula = parse_operators(parser, LEVEL_OR);
  if (!formula || !accept(parser, "if")) return formula;
  formula = adopt(around(parser, FORMULA_CHOICE, 0, formula), parse_operators(parser, LEVEL_OR));
  return with_expression(parser, then(parser, formula, "else"));
}

static Formula *parse_expression(Parser *parser) {
  if (py_enter(parser->python)) return NULL;
  Formula *formula = parse_choice(parser);
  py_leave(parser->python);
  return formula;
}

static Formula *parse_statements(Parser *parser) {
  Formula *block = new_formula(parser, FORMULA_BLOCK, 0);
  do {
    Formula *statement = parse_item_or_tuple(parser, parse_element);
    if (statement && accept(parser, "="))
      statement = adopt(around(parser, FORMULA_ASSIGN, 0, statement), parse_item_or_tuple(parser, parse_element));
    block = adopt(block, statement);
  } while (block && accept(parser, ";"));
  if (!block) return NULL;
  if (parser->token.kind != TOKEN_END) return unexpected(parser, "an operator");
  return block->last->kind == FORMULA_ASSIGN ? unexpected(parser, "; and a value") : block;
}

const Formula *formula_parse(Python *python, const char *text) {
  return parse_statements(&(Parser){python, formula_token(text)});
}

const Formula *formula_parse_function(Python *python, const char *parameters, const char *body) {
  Parser parser = {python, formula_token(parameters)};
  Formula *lambda = parse_parameters(&parser, true);
  if (!lambda) return NULL;
  if (parser.token.kind != TOKEN_END) return unexpected(&parser, "a comma");
  return body ? with_body(lambda, parse_statements(&(Parser){python, formula_token(body)})) : lambda;
}
