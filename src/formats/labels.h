// Files of class names: one a line (perhaps after its number), or JSON; in UTF-8, UTF-16 or Windows-1252.
#ifndef KILN_FORMATS_LABELS_H
#define KILN_FORMATS_LABELS_H

#include "base/arena.h"
#include "base/bytes.h"

typedef struct Labels {
  const char **names;  // valid UTF-8, in the order of the classes
  int32_t count;       // at least 1
} Labels;

// The names live in `arena`. labels_read's messages name the file.
kiln_status labels_parse(Span content, Arena *arena, Labels *labels);
kiln_status labels_read(const char *path, Arena *arena, Labels *labels);

#endif
