// Asks the library, before any work, whether a command's files may be written. The library knows what a model is made
// of; what is added here is the data that the command line itself names.
#include "targets.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const FlagId targets[] = {FLAG_OUTPUT, FLAG_CALIBRATION_CACHE, FLAG_SAVE, FLAG_REPORT};

static bool same_file(const char *a, const char *b) {
  struct stat first, second;
  return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

// Whether a word, or what follows its "NAME=", is the file at `path`.
static bool names_file(const Words *words, const char *path) {
  for (size_t i = 0; i < words->count; i++) {
    const char *sign = strchr(words->items[i], '=');
    if (same_file(words->items[i], path) || (sign && same_file(sign + 1, path))) return true;
  }
  return false;
}

static bool is_read(const Arguments *arguments, const char *path) {
  static const FlagId sources[] = {FLAG_WEIGHTS, FLAG_LABELS, FLAG_CALIBRATE, FLAG_EXPECT, FLAG_FEED};
  for (size_t i = 0; i < COUNT_OF(sources); i++)
    if (names_file(&arguments->values[sources[i]], path)) return true;
  return same_file(path, arguments->model) || names_file(&arguments->data, path);
}

static const char *name_of(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }
static char *folder_of(const char *path) { return format_text("%.*s.", (int)(name_of(path) - path), path); }

// Neither need exist yet.
static bool same_place(const char *a, const char *b) {
  char *first = folder_of(a), *second = folder_of(b);
  const bool same = same_file(a, b) || (strcmp(name_of(a), name_of(b)) == 0 && same_file(first, second));
  free(first);
  free(second);
  return same;
}

kiln_product target_product(const Arguments *arguments, FlagId id) {
  if (id != FLAG_OUTPUT) return id == FLAG_SAVE ? KILN_PRODUCT_NPZ : KILN_PRODUCT_TEXT;
  if (arguments->command->bit == FOR_BUILD) return KILN_PRODUCT_PLAN;
  const char *ending = strrchr(text_of(arguments, id), '.');
  return ending && strcmp(ending, ".pb") == 0 ? KILN_PRODUCT_GRAPHDEF : KILN_PRODUCT_ONNX;
}

Exit check_replaceable(const Arguments *arguments, const kiln_engine *engine) {
  for (size_t i = 0; i < COUNT_OF(targets); i++) {
    const char *path = text_of(arguments, targets[i]), *flag = flags[targets[i]].name;
    if (!path) continue;
    if (is_read(arguments, path))
      return misuse("--%s would replace %s, which this command reads; choose another name", flag, path);
    if (kiln_file_check_replaceable(path, target_product(arguments, targets[i]), engine) != KILN_OK)
      return misuse("--%s %s", flag, kiln_error_message());
  }
  return EXIT_OK;
}

Exit check_targets(const Arguments *arguments) {
  TRY(check_replaceable(arguments, NULL));
  for (size_t i = 0; i < COUNT_OF(targets); i++) {
    const char *path = text_of(arguments, targets[i]);
    if (!path) continue;
    for (size_t j = 0; j < i; j++)
      if (given(arguments, targets[j]) && same_place(path, text_of(arguments, targets[j])))
        return misuse("--%s and --%s name the same file", flags[targets[i]].name, flags[targets[j]].name);
    TRY(check(kiln_file_check_writable(path)));
  }
  return EXIT_OK;
}
