// The account of a model's layers, and the messages about those that cannot run or be found.
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/numbers.h"
#include "import/import.h"

enum { NAMES_PER_PROBLEM = 8, MESSAGE_BYTES = 6000, SUGGESTIONS = 5, COMPARED_LETTERS = 96 };

static kiln_status add_record(Importer *importer, const char *name, const char *kind, LayerRecord record) {
  record.name = arena_string(&importer->arena, name);
  record.kind = arena_string(&importer->arena, kind);
  return record.name && record.kind ? LIST_PUSH(&importer->layers, record) : error_status();
}

kiln_status import_layer(Importer *importer, const char *name, const char *kind, Node *result, int64_t parameters) {
  // A layer that does nothing hands on its input, which keeps the name of the layer that computed it.
  if (result && !result->result_of && !node_is_known(result)) {
    result->result_of = arena_string(&importer->graph->arena, name);
    if (!result->result_of) return error_status();
  }
  const LayerRecord record = {
      .has_shape = result, .shape = result ? result->shape : SCALAR_SHAPE, .parameters = parameters};
  return add_record(importer, name, kind, record);
}

kiln_status import_unsupported(Importer *importer, const char *name, const char *kind, const char *format, ...) {
  char problem[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  const LayerRecord record = {.problem = arena_string(&importer->arena, problem)};
  return record.problem ? add_record(importer, name, kind, record) : error_status();
}

// The layers of one kind that have one problem share a line.
typedef struct Complaint {
  const LayerRecord *layers[NAMES_PER_PROBLEM];
  size_t count;
  struct Complaint *next;
} Complaint;

static kiln_status gather_complaints(const Importer *importer, Table *known, Complaint **link) {
  for (size_t i = 0; i < importer->layers.count; i++) {
    const LayerRecord *layer = &importer->layers.items[i];
    if (!layer->problem) continue;
    const uint64_t key =
        hash_bytes(layer->problem, strlen(layer->problem), hash_bytes(layer->kind, strlen(layer->kind), 0));
    Complaint *complaint = table_find(known, &key, sizeof key);
    if (!complaint) {
      complaint = *link = ARENA_NEW(&known->keys, Complaint, 1);
      if (!complaint) return error_status();
      link = &complaint->next;
      TRY(table_store(known, &key, sizeof key, complaint));
    }
    if (complaint->count < NAMES_PER_PROBLEM) complaint->layers[complaint->count] = layer;
    complaint->count++;
  }
  return KILN_OK;
}

static void write_complaint(const Complaint *complaint, Writer *text) {
  for (size_t i = 0; i < complaint->count && i < NAMES_PER_PROBLEM; i++)
    write_format(text, "%s%.200s", i ? ", " : "\n  ", complaint->layers[i]->name);
  if (complaint->count > NAMES_PER_PROBLEM) write_format(text, " and %zu more", complaint->count - NAMES_PER_PROBLEM);
  write_format(text, " (%.200s): %s", complaint->layers[0]->kind, complaint->layers[0]->problem);
}

kiln_status import_refuse_unsupported(const Importer *importer) {
  Table known = {0};
  Complaint *complaints = NULL;
  kiln_status status = gather_complaints(importer, &known, &complaints);
  if (status == KILN_OK && complaints) {
    Writer text = {0};
    size_t total = 0, left_out = 0;
    for (const Complaint *complaint = complaints; complaint; complaint = complaint->next) {
      total += complaint->count;
      if (text.size < MESSAGE_BYTES)
        write_complaint(complaint, &text);
      else
        left_out += complaint->count;
    }
    if (left_out) write_format(&text, "\n  and %zu more, which `kiln inspect` lists", left_out);
    if (importer->advice) write_format(&text, "\n%s", importer->advice);
    status =
        fail(KILN_ERROR_UNSUPPORTED, "%zu layer%s cannot run:%s", total, total == 1 ? "" : "s", writer_text(&text));
    writer_free(&text);
  }
  table_free(&known);
  return status;
}

// Edits between the ends of two names, whatever their case. Leaving out a leading scope costs little.
static int64_t distance(const char *typed, const char *name) {
  const size_t typed_length = strlen(typed), name_length = strlen(name);
  if (typed_length > COMPARED_LETTERS) typed += typed_length - COMPARED_LETTERS;
  if (name_length > COMPARED_LETTERS) name += name_length - COMPARED_LETTERS;
  enum { EDIT = 8 };
  const size_t columns = strlen(name);
  int64_t row[COMPARED_LETTERS + 1];
  for (size_t j = 0; j <= columns; j++) row[j] = (int64_t)j;
  for (; *typed; typed++) {
    int64_t diagonal = row[0];
    row[0] += EDIT;
    for (size_t j = 1; j <= columns; j++) {
      const bool same = tolower((unsigned char)*typed) == tolower((unsigned char)name[j - 1]);
      const int64_t best = min64(diagonal + (same ? 0 : EDIT), min64(row[j], row[j - 1]) + EDIT);
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row[columns];
}

kiln_status import_unknown_name(const char *what, const char *name, const char *const *names, size_t count) {
  struct {
    const char *name;
    int64_t distance;
  } nearest[SUGGESTIONS + 1];
  size_t found = 0;
  for (size_t i = 0; i < count; i++) {
    const int64_t edits = distance(name, names[i]);
    size_t place = found;
    for (; place > 0 && nearest[place - 1].distance > edits; place--) nearest[place] = nearest[place - 1];
    nearest[place].name = names[i];
    nearest[place].distance = edits;
    if (found < SUGGESTIONS) found++;
  }
  Writer text = {0};
  const char *opening = count == 1 ? "; there is only " : count <= SUGGESTIONS ? "; there are " : "; the nearest are ";
  for (size_t i = 0; i < found; i++) write_format(&text, "%s%.200s", i ? ", " : opening, nearest[i].name);
  error_record(KILN_ERROR_ARGUMENT, "no %s is named %s%s", what, name, writer_text(&text));
  writer_free(&text);
  return KILN_ERROR_ARGUMENT;
}
