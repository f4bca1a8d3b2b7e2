// Turns flags into build options, and compares them with a plan's.
#include "model.h"

#include <stdlib.h>
#include <string.h>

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

static Words plan_values(const kiln_summary *plan, FlagId id) {
  Words values = {0};
  for (const kiln_setting *setting = plan->settings; setting < plan->settings + plan->setting_count; setting++)
    if (strcmp(setting->flag, flags[id].name) == 0)
      words_split(&values, setting->value, flags[id].arity == ARITY_COMMAS ? ',' : '\0');
  if (!values.count && flags[id].fallback) words_add(&values, "%s", flags[id].fallback);
  return values;
}

// A plan keeps only the last name of these files.
static bool is_kept_by_name(FlagId id) { return id == FLAG_WEIGHTS || id == FLAG_CALIBRATE; }

static bool is_path_to(const char *path, const char *name) {
  size_t end = strlen(path);
  while (end > 1 && path[end - 1] == '/') end--;
  const size_t length = strlen(name);
  return length <= end && memcmp(path + end - length, name, length) == 0 &&
         (length == end || path[end - length - 1] == '/');
}

static bool is_among(FlagId id, const char *value, const Words *values) {
  for (size_t i = 0; i < values->count; i++) {
    const char *other = values->items[i];
    if (!flags[id].value || strcmp(value, other) == 0) return true;
    if (flags[id].syntax == SYNTAX_TEXT ? is_kept_by_name(id) && is_path_to(value, other)
                                        : flag_number(id, value) == flag_number(id, other))
      return true;
  }
  return false;
}

static Exit check_agreement(const Arguments *arguments, const kiln_summary *plan, FlagId id) {
  const Words *wanted = &arguments->values[id];
  Words built = plan_values(plan, id);
  // Fewer outputs than the plan has would be another network; fewer batch sizes would not.
  bool agrees = (id != FLAG_INPUTS && id != FLAG_OUTPUTS) || wanted->count == built.count;
  for (size_t i = 0; i < wanted->count; i++) agrees = agrees && is_among(id, wanted->items[i], &built);
  char *values = words_join(built.items, built.count, ",");
  if (!agrees)
    console_error("%s was built %s --%s%s%s; to change that, build it again from the model", arguments->model,
                  built.count ? "with" : "without", flags[id].name, built.count ? " " : "", values);
  else if (is_kept_by_name(id))
    console_log(KILN_LOG_WARNING, "--%s is not read for a plan; if %s has changed, build the plan again",
                flags[id].name, values);
  free(values);
  words_free(&built);
  return agrees ? EXIT_OK : EXIT_USAGE;
}

static Exit check_labels(const Arguments *arguments, const kiln_summary *plan) {
  for (const char *const *file = arguments->values[FLAG_LABELS].items; *file; file++) {
    int same = 0;
    TRY(check(kiln_summary_has_labels(plan, *file, &same)));
    if (!same)
      return misuse("%s was built without the --labels in %s; to change that, build it again from the model",
                    arguments->model, *file);
  }
  return EXIT_OK;
}

static bool must_agree(const Arguments *arguments, FlagId id) {
  const CommandBit command = arguments->command->bit;
  const bool applies = (id == FLAG_BATCH && command == FOR_BENCH) || (id == FLAG_TOLERANCE && command == FOR_VERIFY);
  return given(arguments, id) && flags[id].in_plan && !applies;
}

static Exit check_against_plan(const Arguments *arguments) {
  kiln_summary *plan = NULL;
  Exit status = EXIT_OK;
  for (int id = 0; id < FLAG_COUNT && status == EXIT_OK; id++) {
    if (!must_agree(arguments, (FlagId)id)) continue;
    if (!plan) TRY(check(kiln_inspect(arguments->model, NULL, &plan)));
    status = id == FLAG_LABELS ? check_labels(arguments, plan) : check_agreement(arguments, plan, (FlagId)id);
  }
  kiln_summary_free(plan);
  return status;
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
