// The one table of flags, which drives parsing, --help, the build options and the comparison with a plan.
#ifndef KILN_CLI_FLAGS_H
#define KILN_CLI_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum FlagId {
  FLAG_OUTPUT,
  FLAG_OPSET,
  FLAG_CALIBRATION_CACHE,
  FLAG_FEED,
  FLAG_STREAM,
  FLAG_SAVE,
  FLAG_SAVE_IMAGES,
  FLAG_IMAGE_RANGE,
  FLAG_TOP,
  FLAG_FORMAT,
  FLAG_PROFILE,
  FLAG_RATE,
  FLAG_SAMPLES,
  FLAG_SECONDS,
  FLAG_EXPECT,
  FLAG_JSON,
  FLAG_REPORT,
  FLAG_WEIGHTS,
  FLAG_SIGNATURE,
  FLAG_TAGS,
  FLAG_INPUTS,
  FLAG_OUTPUTS,
  FLAG_SHAPE,
  FLAG_INPUT_LAYOUT,
  FLAG_SET,
  FLAG_LAYER,
  FLAG_DEVICE,
  FLAG_TARGET,
  FLAG_THREADS,
  FLAG_PRECISION,
  FLAG_BATCH,
  FLAG_SIZES,
  FLAG_TUNE,
  FLAG_WORKSPACE,
  FLAG_CALIBRATE,
  FLAG_CALIBRATION,
  FLAG_TOLERANCE,
  FLAG_KEEP_FLOAT,
  FLAG_SYMMETRIC,
  FLAG_PREPROCESS,
  FLAG_SCALE,
  FLAG_MEAN,
  FLAG_STD,
  FLAG_COLOUR,
  FLAG_FIT,
  FLAG_RESIZE,
  FLAG_LABELS,
  FLAG_QUIET,
  FLAG_VERBOSE,
  FLAG_HELP,
  FLAG_COUNT
} FlagId;

typedef enum CommandBit {
  FOR_INSPECT = 1,
  FOR_BUILD = 2,
  FOR_RUN = 4,
  FOR_BENCH = 8,
  FOR_VERIFY = 16,
  FOR_EXPORT = 32
} CommandBit;

// What each value must be. Text is left to the library.
typedef enum Syntax {
  SYNTAX_TEXT,
  SYNTAX_CHOICE,  // one of the words in `value`, which are in the order of their enumeration
  SYNTAX_COUNT,   // a whole number from 1 on
  SYNTAX_AMOUNT,  // a number above 0
  SYNTAX_SIZE     // bytes, perhaps with K, M or G
} Syntax;

// A flag with one value may be given again only with the same value.
typedef enum Arity { ARITY_ONE, ARITY_REPEATED, ARITY_COMMAS } Arity;

typedef struct Flag {
  const char *name;
  const char *value;  // as --help shows it; NULL for a switch
  const char *help;
  const char *heading;  // starts a section of --help
  char letter;
  unsigned commands;  // CommandBits; 0 for all
  Syntax syntax;
  Arity arity;
  size_t option;         // the offset of the string or list in kiln_build_options that takes it as it is, or 0
  bool in_plan;          // a plan has settled it
  const char *fallback;  // what it is in a plan that does not mention it
} Flag;

extern const Flag flags[FLAG_COUNT];

static inline bool flag_serves(const Flag *flag, CommandBit command) {
  return !flag->commands || (flag->commands & command);
}

#endif
