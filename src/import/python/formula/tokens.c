// Splits a formula into tokens, and reads its numbers and strings.
#include <ctype.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "import/python/formula/formula.h"

static bool is_name_character(char c) { return isalnum((unsigned char)c) || c == '_'; }

static size_t number_length(const char *text) {
  size_t length = 1;
  while (is_name_character(text[length]) || text[length] == '.' ||
         ((text[length] == '-' || text[length] == '+') && tolower((unsigned char)text[length - 1]) == 'e'))
    length++;
  return length;
}

FormulaToken formula_token(const char *text) {
  static const char *const long_symbols[] = {"...", "**", "//", "<<", ">>", "<=", ">=", "==", "!="};
  text += strspn(text, " \t\r\n");
  if (!*text) return (FormulaToken){TOKEN_END, text, 0};
  if (isdigit((unsigned char)text[*text == '.'])) return (FormulaToken){TOKEN_NUMBER, text, number_length(text)};
  size_t length = 0;
  while (is_name_character(text[length])) length++;
  if (length) return (FormulaToken){TOKEN_NAME, text, length};
  const char *closing = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;
  if (closing) return (FormulaToken){TOKEN_STRING, text, (size_t)(closing + 1 - text)};
  for (size_t i = 0; i < COUNT_OF(long_symbols); i++)
    if (strncmp(text, long_symbols[i], strlen(long_symbols[i])) == 0)
      return (FormulaToken){TOKEN_SYMBOL, text, strlen(long_symbols[i])};
  return (FormulaToken){TOKEN_SYMBOL, text, 1};
}

PyValue *formula_literal(Python *python, FormulaToken token) {
  if (token.kind == TOKEN_STRING)
    return py_string(python, arena_copy(&python->arena, token.start + 1, token.length - 2));
  if (token.length < 19 && strspn(token.start, "0123456789") == token.length)
    return py_int(python, strtoll(token.start, NULL, 10));

  // The program that links Kiln may have chosen a locale with a decimal comma.
  const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
  if (!plain) return (void)fail_memory(), NULL;
  char *end;
  const double real = strtod_l(token.start, &end, plain);
  freelocale(plain);
  if (end == token.start + token.length) return py_float(python, real);
  return fail_null(KILN_ERROR_ARGUMENT, "%.*s is not a number", (int)token.length, token.start);
}
