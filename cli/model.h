// From the flags to an engine, whether the file is a model or a plan.
#ifndef KILN_CLI_MODEL_H
#define KILN_CLI_MODEL_H

#include <kiln/unstable/inspect.h>

#include "arguments.h"

enum { MOST_BATCHES = 32 };

typedef struct Settings {
  kiln_build_options options;
  int32_t batches[MOST_BATCHES + 1];
} Settings;

// Refuses flags that are misspelled or disagree with the plan, and files that cannot be written, before any work.
Exit model_check_flags(const Arguments *arguments);
// The options point into `arguments` and `settings`.
void settings_from_flags(const Arguments *arguments, Settings *settings);
// The model's path, or NULL for a plan.
const char *model_source(const Arguments *arguments);
Exit model_open(const Arguments *arguments, const kiln_build_options *options, kiln_engine **engine);

// The sizes that the engine was tuned for, in ascending order, ending with 0.
Exit engine_batches(const kiln_engine *engine, int32_t batches[MOST_BATCHES + 1]);
const char *precision_name(kiln_precision precision);

#endif
