// What the readers of each form of label file share: they list pairs of a number and a name, which are then ordered.
#ifndef KILN_FORMATS_LABELS_ENTRIES_H
#define KILN_FORMATS_LABELS_ENTRIES_H

#include "formats/json.h"
#include "formats/labels.h"

#define NUMERALS "0123456789.eE+"  // of a whole number, however it is written

typedef struct LabelEntry {
  int64_t number;
  const char *name;
} LabelEntry;
typedef LIST(LabelEntry) LabelEntries;

// Copies the names into `arena`. It fails unless the numbers differ, start at 0 or 1, and leave most classes named.
kiln_status entries_order(const LabelEntries *entries, Arena *arena, Labels *labels);
bool parse_class_number(const char *text, int64_t *number);
// Removes spaces, control codes and no-break spaces from both ends.
char *trim_label(char *text);

// What columns and members are called, in any case, with the likeliest first. Both end with NULL.
extern const char *const number_titles[], *const name_titles[];
// The keys under which a document may hold its list. It ends with NULL.
extern const char *const list_titles[];

kiln_status labels_from_lines(char *text, Arena *arena, Labels *labels);
kiln_status labels_from_document(const Json *root, Arena *arena, Labels *labels);
kiln_status labels_from_label_map(Span text, Arena *arena, Labels *labels);

#endif
