// The attributes of a node or of the preprocessing in a plan. They and their choices go by name, so that their tables
// may grow and be reordered.
#include <string.h>

#include "plan/sections.h"

enum { WORD = 4 };

static uint32_t field_word(const void *record, const Field *field, int i) {
  uint32_t word;
  memcpy(&word, (const char *)record + field->offset + (size_t)i * WORD, WORD);
  return word;
}

// Zeros at the end of a number field are left out, and so an attribute that is added later costs older readers nothing
// unless it is used.
static int stored_words(const void *record, const Field *field) {
  int count = field->count;
  while (field->kind != FIELD_CHOICE && count > 0 && field_word(record, field, count - 1) == 0) count--;
  return count;
}

void attributes_write(const void *record, const Field *fields, Writer *writer) {
  for (const Field *field = fields; field->name; field++) {
    const int count = stored_words(record, field);
    if (!count) continue;
    write_text(writer, field->name);
    write_u32(writer, (uint32_t)count);
    for (int i = 0; i < count; i++) {
      const uint32_t word = field_word(record, field, i);
      if (field->kind == FIELD_CHOICE)
        write_text(writer, field->choice((int)word));
      else
        write_u32(writer, word);
    }
  }
  write_text(writer, "");
}

static kiln_status read_word(Reader *reader, const Field *field, uint32_t *word) {
  if (field->kind != FIELD_CHOICE) {
    *word = read_u32(reader);
    return KILN_OK;
  }
  const char *name = read_text(reader);
  for (*word = 0; field->choice((int)*word); ++*word)
    if (strcmp(field->choice((int)*word), name) == 0) return KILN_OK;
  return fail_unknown(reader, field->name, name);
}

kiln_status attributes_read(Reader *reader, const Field *fields, void *record) {
  uint64_t seen = 0;
  for (const char *name = read_text(reader); *name; name = read_text(reader)) {
    const Field *field = fields;
    while (field->name && strcmp(field->name, name) != 0) field++;
    if (!field->name) return fail_unknown(reader, "attribute", name);
    const int32_t count = read_count(reader, WORD);
    if (count < 1 || count > field->count || seen >> (field - fields) & 1)
      return fail(KILN_ERROR_FORMAT, PLAN_INVALID, "an attribute has too few or too many values");
    seen |= UINT64_C(1) << (field - fields);
    for (int i = 0; i < count; i++) {
      uint32_t word;
      TRY(read_word(reader, field, &word));
      memcpy((char *)record + field->offset + (size_t)i * WORD, &word, WORD);
    }
  }
  // A choice has no default, which would depend on the order of its enumeration.
  for (const Field *field = fields; field->name; field++)
    if (field->kind == FIELD_CHOICE && !(seen >> (field - fields) & 1))
      return fail(KILN_ERROR_FORMAT, PLAN_INVALID, "an attribute is missing");
  return KILN_OK;
}
