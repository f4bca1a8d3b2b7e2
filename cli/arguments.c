// Parses flags with getopt_long.
#include "arguments.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_FLAG_CODE = 256, OPERAND_CODE = 1 };

static double parse_choice(const Flag *flag, const char *value) {
  Words choices = {0};
  words_split(&choices, flag->value, '|');
  double position = -1;
  for (size_t i = 0; i < choices.count; i++)
    if (strcasecmp(choices.items[i], value) == 0) position = (double)i;
  words_free(&choices);
  return position;
}

static double parse_amount(const Flag *flag, const char *value) {
  (void)flag;
  char *end;
  const double amount = strtod(value, &end);
  return !*end && amount > 0 && isfinite(amount) ? amount : -1;
}

static double parse_count(const Flag *flag, const char *value) {
  const double count = parse_amount(flag, value);
  return value[strspn(value, "0123456789")] == '\0' && count <= INT32_MAX ? count : -1;
}

static double parse_size(const Flag *flag, const char *value) {
  (void)flag;
  static const char units[] = "KMGT";
  char *end;
  double size = strtod(value, &end);
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (unit) {
    size = ldexp(size, 10 * (int)(unit - units + 1));
    end += end[1] == 'i' ? 2 : 1;
  }
  return (!*end || strcasecmp(end, "B") == 0) && size >= 1 && size < 0x1p63 ? floor(size) : -1;
}

static const struct {
  double (*parse)(const Flag *flag, const char *value);
  const char *wanted;
} syntaxes[] = {
    [SYNTAX_CHOICE] = {parse_choice, NULL},
    [SYNTAX_COUNT] = {parse_count, "a whole number from 1 on"},
    [SYNTAX_AMOUNT] = {parse_amount, "a number above 0"},
    [SYNTAX_SIZE] = {parse_size, "a size such as 512K, 256M or 2G"},
};

double flag_number(FlagId id, const char *value) { return syntaxes[flags[id].syntax].parse(&flags[id], value); }

bool flag_values_match(FlagId id, const char *a, const char *b) {
  return flags[id].syntax == SYNTAX_TEXT ? strcmp(a, b) == 0 : flag_number(id, a) == flag_number(id, b);
}

const char *text_of(const Arguments *arguments, FlagId id) {
  return given(arguments, id) ? arguments->values[id].items[0] : NULL;
}
double number_of(const Arguments *arguments, FlagId id) {
  return given(arguments, id) ? flag_number(id, text_of(arguments, id)) : 0;
}

static Exit take_flag(Arguments *arguments, FlagId id, const char *value) {
  const Flag *flag = &flags[id];
  Words *values = &arguments->values[id];
  if (!flag_serves(flag, arguments->command->bit))
    return misuse("--%s is not for this command; see 'kiln %s --help'", flag->name, arguments->command->name);
  if (flag->arity == ARITY_ONE && values->count)
    return flag_values_match(id, values->items[0], value)
               ? EXIT_OK
               : misuse("--%s is given twice, as %s and as %s; keep one", flag->name, values->items[0], value);
  if (flag->arity == ARITY_COMMAS)
    words_split(values, value, ',');
  else
    words_add(values, "%s", value);
  for (size_t i = 0; i < values->count; i++) {
    if (!*values->items[i])
      return misuse("--%s has an empty value; write --%s %s", flag->name, flag->name, flag->value);
    if (flag->syntax != SYNTAX_TEXT && flag_number(id, values->items[i]) < 0)
      return misuse("--%s takes %s, not '%s'", flag->name,
                    flag->syntax == SYNTAX_CHOICE ? flag->value : syntaxes[flag->syntax].wanted, values->items[i]);
  }
  return EXIT_OK;
}

static void take_operand(Arguments *arguments, const char *word) {
  if (arguments->model)
    words_add(&arguments->data, "%s", word);
  else
    arguments->model = word;
}

// FLAG_COUNT when there is none.
static FlagId flag_with_code(int code) {
  if (code >= FIRST_FLAG_CODE) return (FlagId)(code - FIRST_FLAG_CODE);
  int id = 0;
  while (id < FLAG_COUNT && (!code || flags[id].letter != code)) id++;
  return (FlagId)id;
}

static Exit reject_flag(const Command *command, const char *word) {
  const FlagId id = flag_with_code(optopt);
  if (id < FLAG_COUNT && flags[id].value) return misuse("--%s needs a value: %s", flags[id].name, flags[id].value);
  if (id < FLAG_COUNT) return misuse("--%s takes no value", flags[id].name);
  if (optopt) return misuse("unknown flag -%c; see 'kiln %s --help'", optopt, command->name);
  return misuse("unknown flag %s; see 'kiln %s --help'", word, command->name);
}

// getopt_long also takes a flag's first letters, which a flag of a later version could make ambiguous.
static Exit reject_abbreviation(const char *word, const char *name) {
  const int length = (int)strcspn(word, "=");
  if (length == 2 + (int)strlen(name)) return EXIT_OK;
  return misuse("unknown flag %.*s; did you mean --%s?", length, word, name);
}

static Exit parse_words(int count, char **words, Arguments *arguments) {
  // The leading '-' keeps operands in their order, and the ':' keeps getopt from printing.
  char letters[3 + 2 * FLAG_COUNT] = "-:", *letter = letters + 2;
  struct option options[FLAG_COUNT + 2] = {
      [FLAG_COUNT] = {"color", required_argument, NULL, FIRST_FLAG_CODE + FLAG_COLOUR}};
  for (int id = 0; id < FLAG_COUNT; id++) {
    options[id] =
        (struct option){flags[id].name, flags[id].value ? required_argument : no_argument, NULL, FIRST_FLAG_CODE + id};
    if (flags[id].letter) *letter++ = flags[id].letter;
    if (flags[id].letter && flags[id].value) *letter++ = ':';
  }
  for (int code, found, place = 1; (code = getopt_long(count, words, letters, options, &found)) != -1; place = optind) {
    if (code == '?' || code == ':') return reject_flag(arguments->command, words[optind - 1]);
    if (code >= FIRST_FLAG_CODE) TRY(reject_abbreviation(words[place], options[found].name));
    if (code == OPERAND_CODE)
      take_operand(arguments, optarg);
    else
      TRY(take_flag(arguments, flag_with_code(code), optarg ? optarg : "true"));
  }
  while (optind < count) take_operand(arguments, words[optind++]);
  return EXIT_OK;
}

Exit arguments_parse(const Command *command, int count, char **words, Arguments *arguments) {
  *arguments = (Arguments){command};
  TRY(parse_words(count, words, arguments));
  if (given(arguments, FLAG_HELP)) return EXIT_OK;
  if (!arguments->model) return misuse("a model is needed: kiln %s %s", command->name, command->operands);
  if (arguments->data.count > command->most_data)
    return misuse("'%s' is one argument too many: kiln %s %s", arguments->data.items[command->most_data], command->name,
                  command->operands);
  if (command->bit != FOR_BENCH && arguments->values[FLAG_PRECISION].count > 1)
    return misuse("%s takes one precision; only bench takes a list", command->name);
  return EXIT_OK;
}

void arguments_free(Arguments *arguments) {
  words_free(&arguments->data);
  for (int id = 0; id < FLAG_COUNT; id++) words_free(&arguments->values[id]);
}
