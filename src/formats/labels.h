// Files of class names: lines of text with or without class numbers, tables, JSON, YAML and TensorFlow's label maps.
#ifndef KILN_FORMATS_LABELS_H
#define KILN_FORMATS_LABELS_H

#include "base/arena.h"
#include "base/bytes.h"

typedef struct Labels {
  const char **names;  // valid UTF-8, in the order of the classes. A number that the file skips is its own name
  int32_t count;       // at least 1
  bool skips_zero;     // its numbers start at 1
  bool reserves_zero;  // for the background, as a label map does; the names may then be preceded by one for that
} Labels;

// The names live in `arena`. labels_read's messages name the file.
kiln_status labels_parse(Span content, Arena *arena, Labels *labels);
kiln_status labels_read(const char *path, Arena *arena, Labels *labels);
// The names for that many classes, or NULL when they do not fit. It records no error.
const char *const *labels_for(const Labels *labels, int64_t classes);

#endif
