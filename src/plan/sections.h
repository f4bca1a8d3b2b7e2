// The plan file's container, a list of tagged and checksummed sections, and the encodings that sections share.
#ifndef KILN_PLAN_SECTIONS_H
#define KILN_PLAN_SECTIONS_H

#include "plan/plan.h"

// A reader may skip an unknown tag that starts with a small letter, and must refuse any other.
typedef struct Section {
  char tag[5];
  Span bytes;
} Section;
typedef LIST(Section) Sections;

kiln_status sections_add(Sections *sections, const char *tag, Span bytes);
// The sections borrow from `content`, and start at multiples of 64 bytes in it.
kiln_status sections_read(Span content, Sections *sections);
kiln_status sections_write(const Sections *sections, PlanImage *image);

void write_text(Writer *writer, const char *text);  // NULL is written as ""
void write_float(Writer *writer, float value);
const char *read_text(Reader *reader);  // borrows; "" after a failure
float read_float(Reader *reader);
// A number of items that each take at least `item_bytes`, and so cannot be more than the bytes that are left.
int32_t read_count(Reader *reader, size_t item_bytes);
// Fails if the reader has failed or has bytes left.
kiln_status read_end(const Reader *reader, const char *what);

#define PLAN_DAMAGED "the plan is damaged (%s); copy it again, or build it again from the model"
#define PLAN_TOO_NEW "the plan needs a newer Kiln than " KILN_VERSION ", which does not know its %s %.64s"

// The graph's section (graph_section.c). Each constant's elements are a section of their own.
kiln_status graph_section_write(const Graph *graph, Writer *writer, Sections *sections);
kiln_status graph_section_read(Reader *reader, const Sections *sections, Graph *graph);

#endif
