// Compares the flags that come with a plan with those that it was built with.
#include "agreement.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>

Words plan_values(const kiln_summary *plan, FlagId id) {
  Words values = {0};
  for (const kiln_setting *setting = plan->settings; setting < plan->settings + plan->setting_count; setting++)
    if (strcmp(setting->flag, flags[id].name) == 0)
      words_split(&values, setting->value, flags[id].arity == ARITY_COMMAS ? ',' : '\0');
  if (!values.count && flags[id].fallback) words_add(&values, "%s", flags[id].fallback);
  return values;
}

static bool all_among(FlagId id, const Words *some, const Words *values) {
  size_t found = 0;
  for (size_t i = 0; i < some->count; i++) {
    size_t j = 0;
    while (j < values->count && !flag_values_match(id, some->items[i], values->items[j])) j++;
    found += j < values->count;
  }
  return found == some->count;
}

static bool in_same_order(FlagId id, const Words *a, const Words *b) {
  bool same = a->count == b->count;
  for (size_t i = 0; same && i < a->count; i++) same = flag_values_match(id, a->items[i], b->items[i]);
  return same;
}

// A plan keeps only the last name of a path.
static bool is_path_to(const char *path, const char *name) {
  char *copy = format_text("%s", path);
  const bool same = strcmp(basename(copy), name) == 0;
  free(copy);
  return same;
}

// Naming only some of the batch sizes or shapes says nothing untrue. Other lists of names ask for another network.
static bool agrees(FlagId id, const Words *wanted, const Words *built) {
  if (id == FLAG_INPUTS || id == FLAG_OUTPUTS) return in_same_order(id, wanted, built);
  if (id == FLAG_CALIBRATE) return built->count && is_path_to(wanted->items[0], built->items[0]);
  const bool is_whole_list = id == FLAG_TAGS || id == FLAG_KEEP_FLOAT;
  return all_among(id, wanted, built) && (!is_whole_list || all_among(id, built, wanted));
}

static Exit check_agreement(const Arguments *arguments, const kiln_summary *plan, FlagId id) {
  // A plan keeps only the file's name, and a file of the same name may hold other weights.
  if (id == FLAG_WEIGHTS)
    return misuse("%s is a plan, which is already built, so it takes no --%s; leave that out, or give the model",
                  arguments->model, flags[id].name);
  Words built = plan_values(plan, id);
  char *values = words_join(built.items, built.count, ",");
  const Exit status =
      agrees(id, &arguments->values[id], &built)
          ? EXIT_OK
          : misuse("%s was built %s --%s%s%s; to change that, build it again from the model", arguments->model,
                   built.count ? "with" : "without", flags[id].name, built.count ? " " : "", values);
  free(values);
  words_free(&built);
  return status;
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
  const bool applies = (id == FLAG_BATCH && command == FOR_BENCH) || (id == FLAG_TOLERANCE && command == FOR_VERIFY) ||
                       (id == FLAG_SIZES && command & (FOR_BENCH | FOR_VERIFY));
  return given(arguments, id) && flags[id].in_plan && !applies;
}

Exit check_against_plan(const Arguments *arguments) {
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
