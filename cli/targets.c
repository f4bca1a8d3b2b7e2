// Keeps a command from replacing what it reads, which may be more than the files that it names.
#include "targets.h"

#include <fnmatch.h>
#include <kiln/unstable/files.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "output/text.h"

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

static const char *name_of(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }
static char *folder_of(const char *path) { return format_text("%.*s.", (int)(name_of(path) - path), path); }

static bool is_within(const char *path, const char *folder) {
  char *inner = realpath(path, NULL), *outer = realpath(folder, NULL);
  const bool within = inner && outer && strncmp(inner, outer, strlen(outer)) == 0 && inner[strlen(outer)] == '/';
  free(inner);
  free(outer);
  return within;
}

static bool is_image_within(const char *path, const Words *folders) {
  for (size_t i = 0; i < folders->count; i++)
    if (is_within(path, folders->items[i])) return kiln_is_image_file(path);
  return false;
}

// SavedModels, checkpoints and unzipped .keras files have several files.
static bool is_named_as_a_part(const char *path) {
  static const char *const parts[] = {"saved_model.pb*", "checkpoint",  "*.index",       "*.data-*-of-*",
                                      "*.meta",          "config.json", "metadata.json", "model.weights.h5"};
  for (size_t i = 0; i < COUNT_OF(parts); i++)
    if (fnmatch(parts[i], name_of(path), 0) == 0) return true;
  return false;
}

// Such a model is given as its folder, as one of its files, or as the start that their names share.
static bool is_part_of(const char *path, const char *model) {
  struct stat status;
  if (!model || !is_named_as_a_part(path) || stat(path, &status) != 0) return false;
  const bool exists = stat(model, &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) return is_within(path, model);
  if (exists && !is_named_as_a_part(model)) return false;
  char *folder = folder_of(model), *variables = format_text("%s/variables", folder), *own = folder_of(path);
  const bool is_beside = same_file(own, folder) || same_file(own, variables);
  free(folder);
  free(variables);
  free(own);
  return is_beside;
}

static bool is_read(const Arguments *arguments, const char *path) {
  static const FlagId sources[] = {FLAG_WEIGHTS, FLAG_LABELS, FLAG_CALIBRATE, FLAG_EXPECT, FLAG_FEED};
  for (size_t i = 0; i < COUNT_OF(sources); i++)
    if (names_file(&arguments->values[sources[i]], path)) return true;
  return same_file(path, arguments->model) || names_file(&arguments->data, path) ||
         is_image_within(path, &arguments->data) || is_image_within(path, &arguments->values[FLAG_CALIBRATE]) ||
         is_part_of(path, arguments->model) || is_part_of(path, text_of(arguments, FLAG_WEIGHTS));
}

// Neither need exist yet.
static bool same_place(const char *a, const char *b) {
  char *first = folder_of(a), *second = folder_of(b);
  const bool same = strcmp(name_of(a), name_of(b)) == 0 && same_file(first, second);
  free(first);
  free(second);
  return same;
}

Exit check_targets(const Arguments *arguments) {
  static const FlagId targets[] = {FLAG_OUTPUT, FLAG_CALIBRATION_CACHE, FLAG_SAVE, FLAG_REPORT};
  for (size_t i = 0; i < COUNT_OF(targets); i++) {
    const char *path = text_of(arguments, targets[i]), *flag = flags[targets[i]].name;
    if (!path) continue;
    if (is_read(arguments, path))
      return misuse("--%s would replace %s, which this command reads; choose another name", flag, path);
    for (size_t j = 0; j < i; j++)
      if (given(arguments, targets[j]) && same_place(path, text_of(arguments, targets[j])))
        return misuse("--%s and --%s name the same file", flag, flags[targets[j]].name);
    TRY(check(kiln_file_check_writable(path)));
  }
  return EXIT_OK;
}
