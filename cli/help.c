// Prints --help from the tables of commands and flags.
#include <stdio.h>
#include <string.h>

#include "arguments.h"

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

void help_overview(const Command *commands, size_t count) {
  puts(
      "Kiln turns a Keras, TensorFlow, TFLite or ONNX model into a fast engine for the GPU or the CPU.\n\n"
      "Usage: kiln COMMAND MODEL|PLAN [FLAGS]\n");
  for (size_t i = 0; i < count; i++) printf("  %-9s%s\n", commands[i].name, commands[i].summary);
  puts(
      "\nFor example:\n"
      "  kiln build emotion.hdf5 --precision fp16 --preprocess tf --labels labels.txt -o emotion.plan\n"
      "  kiln run emotion.plan face.png\n\n"
      "'kiln COMMAND --help' lists a command's flags, and 'kiln --version' gives the version.");
}

static void put_wrapped(const char *text, int column) {
  while (*text) {
    const int length = (int)strcspn(text, " ");
    if (column + 1 + length > LINE_WIDTH) {
      putchar('\n');
      column = 0;
    }
    column += printf("%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", length, text);
    text += length + (text[length] == ' ');
  }
  putchar('\n');
}

static void put_flag(const Flag *flag) {
  int column = printf("  ");
  if (flag->letter) column += printf("-%c, ", flag->letter);
  column += printf("--%s%s%s", flag->name, flag->value ? " " : "", flag->value ? flag->value : "");
  put_wrapped(flag->help, column + 2 > HELP_COLUMN ? LINE_WIDTH : column);
}

void help_command(const Command *command) {
  printf("Usage: kiln %s %s [FLAGS]\n%s.\n\n%s\n\n", command->name, command->operands, command->summary,
         command->examples);
  for (const Flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
    if (flag->heading) printf("\n%s:\n", flag->heading);
    if (flag_serves(flag, command->bit)) put_flag(flag);
  }
}
