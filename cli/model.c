// Turns flags into build options, and those into an engine.
#include "model.h"

#include <stdlib.h>
#include <string.h>

#include "agreement.h"
#include "targets.h"

const char *precision_name(kiln_precision precision) {
  static const char *const names[] = {
      [KILN_PRECISION_FP32] = "fp32", [KILN_PRECISION_FP16] = "fp16", [KILN_PRECISION_INT8] = "int8"};
  return names[precision];
}

static void parse_batches(const Words *words, int32_t batches[MOST_BATCHES + 1]) {
  memset(batches, 0, (MOST_BATCHES + 1) * sizeof *batches);
  for (size_t i = 0; i < words->count && i < MOST_BATCHES; i++)
    batches[i] = (int32_t)flag_number(FLAG_BATCH, words->items[i]);
}

void settings_from_flags(const Arguments *arguments, Settings *settings) {
  parse_batches(&arguments->values[FLAG_BATCH], settings->batches);
  settings->options = (kiln_build_options){
      .struct_size = sizeof(kiln_build_options),
      .input_layout = (kiln_layout)number_of(arguments, FLAG_INPUT_LAYOUT),
      .threads = (int32_t)number_of(arguments, FLAG_THREADS),
      .precision = (kiln_precision)number_of(arguments, FLAG_PRECISION),
      .batches = given(arguments, FLAG_BATCH) ? settings->batches : NULL,
      .tune = (kiln_tune)number_of(arguments, FLAG_TUNE),
      .workspace = (uint64_t)number_of(arguments, FLAG_WORKSPACE),
      .tolerance = number_of(arguments, FLAG_TOLERANCE),
      .callbacks = &console_callbacks,
      .calibration = (kiln_calibration)number_of(arguments, FLAG_CALIBRATION),
      .symmetric = given(arguments, FLAG_SYMMETRIC),
  };
  for (int id = 0; id < FLAG_COUNT; id++) {
    const Words *values = &arguments->values[id];
    if (!flags[id].option || !values->count) continue;
    const void *pointer = flags[id].arity == ARITY_ONE ? (const void *)values->items[0] : (const void *)values->items;
    memcpy((char *)&settings->options + flags[id].option, &pointer, sizeof pointer);
  }
}

Exit model_check_flags(const Arguments *arguments) {
  if (arguments->values[FLAG_BATCH].count > MOST_BATCHES) return misuse("--batch takes at most %d sizes", MOST_BATCHES);
  Settings settings;
  settings_from_flags(arguments, &settings);
  if (kiln_check_spelling(&settings.options) != KILN_OK) return misuse("%s", kiln_error_message());
  if (kiln_is_plan(arguments->model)) TRY(check_against_plan(arguments));
  return check_targets(arguments);
}

const char *model_source(const Arguments *arguments) {
  return kiln_is_plan(arguments->model) ? NULL : arguments->model;
}

Exit model_open(const Arguments *arguments, const kiln_build_options *options, kiln_engine **engine) {
  const kiln_open_options open = {sizeof open, options->device, options->threads, options->callbacks};
  kiln_engine *opened;
  TRY(check(model_source(arguments) ? kiln_build(arguments->model, options, &opened)
                                    : kiln_engine_open(arguments->model, &open, &opened)));
  const Exit status = check_replaceable(arguments, opened);
  if (status == EXIT_OK)
    *engine = opened;
  else
    kiln_engine_close(opened);
  return status;
}

Exit engine_batches(const kiln_engine *engine, int32_t batches[MOST_BATCHES + 1]) {
  kiln_summary *summary;
  TRY(check(kiln_inspect_engine(engine, &summary)));
  Words values = plan_values(summary, FLAG_BATCH);
  parse_batches(&values, batches);
  words_free(&values);
  kiln_summary_free(summary);
  return EXIT_OK;
}
