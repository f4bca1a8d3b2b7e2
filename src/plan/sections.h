// The plan file's container, a list of tagged and checksummed sections, and the encodings that sections share.
#ifndef KILN_PLAN_SECTIONS_H
#define KILN_PLAN_SECTIONS_H

#include "graph/op_table.h"
#include "plan/plan.h"

enum { PLAN_HEADER_BYTES = 24, TEXT_BYTES = 5 };  // the second is the least that a text takes

// A reader may skip an unknown tag that starts with a small letter, and must refuse any other.
typedef struct Section {
  char tag[5];
  Span bytes;
} Section;
typedef LIST(Section) Sections;

kiln_status sections_add(Sections *sections, const char *tag, Span bytes);
// Checks the first PLAN_HEADER_BYTES of a file, or all of a shorter one, against the file's size.
kiln_status sections_check_header(Span start, size_t size);
// The sections borrow from `content`, and start at multiples of 64 bytes in it.
kiln_status sections_read(Span content, Sections *sections);
kiln_status sections_write(const Sections *sections, PlanImage *image);

void write_text(Writer *writer, const char *text);  // NULL is written as ""
void write_float(Writer *writer, float value);
const char *read_text(Reader *reader);  // borrows; "" after a failure
float read_float(Reader *reader);
// A number of items that each take at least `item_bytes`, and so cannot be more than the bytes that are left.
int32_t read_count(Reader *reader, size_t item_bytes);
// Fails for a name that was read and that this version does not know, unless it is the reader that has failed.
kiln_status fail_unknown(const Reader *reader, const char *what, const char *name);

// For what is wrong behind sound checksums, which is no accident of copying.
#define PLAN_INVALID \
  "the plan is not one that Kiln " KILN_VERSION " can read (%s); use a newer Kiln, or build it again from the model"

// Attributes (attributes.c), which lie in `record` as the fields say. Reading takes a zeroed record.
void attributes_write(const void *record, const Field *fields, Writer *writer);
kiln_status attributes_read(Reader *reader, const Field *fields, void *record);

// The graph's section (graph_section.c). Each constant's elements are a section of their own.
void size_section_write(const SizeTable *sizes, Writer *writer);
kiln_status size_section_read(Reader *reader, SizeTable *sizes);
// A value for each symbol but the batch.
void symbol_values_write(const SizeTable *sizes, const SymbolValues *symbols, Writer *writer);
SymbolValues symbol_values_read(Reader *reader, const SizeTable *sizes);
kiln_status graph_section_write(const Graph *graph, Writer *writer, Sections *sections);
kiln_status graph_section_read(Reader *reader, const Sections *sections, Graph *graph);

// The small sections that occur once and are read after the graph (records.c). The table ends with a row of zeros.
typedef struct RecordKind {
  const char *tag, *description;
  void (*write)(const Plan *plan, Writer *writer);
  kiln_status (*read)(Reader *reader, Plan *plan);
} RecordKind;
extern const RecordKind record_kinds[];

#endif
