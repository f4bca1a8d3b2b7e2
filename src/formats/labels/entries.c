// Puts class names in the order of their numbers.
#include "formats/labels/entries.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/real_text.h"

const char *const number_titles[] = {"index",    "id",       "idx",    "class_index", "class_id", "classid", "class id",
                                     "label_id", "label id", "number", "no",          "#",        "",        NULL};
const char *const name_titles[] = {"display_name", "name",  "class_name", "classname", "class name",
                                   "label_name",   "label", "class",      "category",  NULL};
const char *const list_titles[] = {"labels", "id2label", "classes", "class_names", "names", "categories", NULL};

bool parse_class_number(const char *text, int64_t *number) {
  enum { LARGEST = 999999999 };
  double value;
  // A column of floats has "3.0" or "3.000e+00".
  if (!text || !isdigit((unsigned char)*text) || text[strspn(text, NUMERALS)]) return false;
  if (*read_real(text, &value) || value > LARGEST || value != floor(value)) return false;
  *number = (int64_t)value;
  return true;
}

char *trim_label(char *text) {
  const unsigned char *start = (unsigned char *)text;
  unsigned char *end = (unsigned char *)text + strlen(text);
  while (start < end && (*start <= ' ' || (start[0] == 0xc2 && start[1] == 0xa0))) start += *start <= ' ' ? 1 : 2;
  while (end > start && (end[-1] <= ' ' || (end - start >= 2 && end[-2] == 0xc2 && end[-1] == 0xa0)))
    end -= end[-1] <= ' ' ? 1 : 2;
  *end = '\0';
  return (char *)start;
}

kiln_status entries_order(const LabelEntries *entries, Arena *arena, Labels *labels) {
  if (!entries->count) return fail(KILN_ERROR_FORMAT, "it has no names; write one class name on each line");
  int64_t first = INT64_MAX, last = INT64_MIN;
  for (size_t i = 0; i < entries->count; i++) {
    first = min64(first, entries->items[i].number);
    last = max64(last, entries->items[i].number);
  }
  if (first < 0 || first > 1 || last - first >= 2 * (int64_t)entries->count)
    return fail(KILN_ERROR_FORMAT,
                "its %zu class numbers run from %lld to %lld; number the classes from 0 or 1 or, if the numbers are "
                "part of the names, write the names as a JSON list",
                entries->count, (long long)first, (long long)last);
  const char **names = ARENA_NEW(arena, const char *, last + 1);
  if (!names) return error_status();
  for (const LabelEntry *entry = entries->items; entry < entries->items + entries->count; entry++) {
    if (names[entry->number])
      return fail(KILN_ERROR_FORMAT, "\"%.80s\" and \"%.80s\" are both class %lld; give each a number of its own",
                  names[entry->number], entry->name, (long long)entry->number);
    if (!(names[entry->number] = arena_string(arena, entry->name))) return error_status();
  }
  if (first) names[0] = "background";
  for (int64_t i = 0; i <= last; i++)
    if (!names[i] && !(names[i] = arena_printf(arena, "%lld", (long long)i))) return error_status();
  *labels = (Labels){names + first, (int32_t)(last + 1 - first), .skips_zero = first == 1};
  return KILN_OK;
}

const char *const *labels_for(const Labels *labels, int64_t classes) {
  if (classes == labels->count) return labels->names;
  return labels->reserves_zero && classes == labels->count + 1 ? labels->names - 1 : NULL;
}
