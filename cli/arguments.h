// A command's arguments, parsed and checked against the table of flags.
#ifndef KILN_CLI_ARGUMENTS_H
#define KILN_CLI_ARGUMENTS_H

#include "console.h"
#include "flags.h"

typedef struct Arguments Arguments;

typedef struct Command {
  const char *name;
  CommandBit bit;
  const char *operands, *summary, *examples;
  size_t most_data;  // operands after the model
  Exit (*run)(const Arguments *arguments);
} Command;

struct Arguments {
  const Command *command;
  const char *model;  // or plan
  Words data;
  Words values[FLAG_COUNT];  // a switch has the value "true"
};

// `words[0]` is the command's name. Free the arguments whatever the outcome.
Exit arguments_parse(const Command *command, int count, char **words, Arguments *arguments);
void arguments_free(Arguments *arguments);

static inline bool given(const Arguments *arguments, FlagId id) { return arguments->values[id].count > 0; }
// The flag's first value; NULL or 0 when it is absent.
const char *text_of(const Arguments *arguments, FlagId id);
double number_of(const Arguments *arguments, FlagId id);

// What a value of any syntax but text stands for; for a choice, its position. It is negative when the value is bad.
double flag_number(FlagId id, const char *value);
// Whether two values mean the same, as 1M and 1024K do.
bool flag_values_match(FlagId id, const char *a, const char *b);

void help_overview(const Command *commands, size_t count);
void help_command(const Command *command);

#endif
