// Class names in JSON, in YAML, and in the label maps of TensorFlow's Object Detection API.
#include <stdlib.h>

#include "formats/labels/entries.h"
#include "formats/protobuf.h"

static bool number_in(const Json *value, int64_t *number) {
  return json_to_integer(value, number) || parse_class_number(json_text(value), number);
}

static const Json *member_titled(const Json *object, const char *const *titles) {
  while (*titles && !json_get(object, *titles)) titles++;
  return *titles ? json_get(object, *titles) : NULL;
}

// "cat", 3, {"name": "cat"}, or ["n02123045", "tabby"] as in Keras's ImageNet index.
static const char *name_in(const Json *value) {
  if (json_kind(value) == JSON_OBJECT) value = member_titled(value, name_titles);
  if (json_count(value)) value = json_at(value, json_count(value) - 1);
  return json_kind(value) == JSON_INTEGER ? json_describe(value) : json_text(value);
}

// [0, "cat"], ["cat", 0] or {"id": 0, "name": "cat"}. False for an item that gives no number.
static bool read_numbered_item(const Json *item, LabelEntry *entry) {
  const Json *first = json_at(item, 0), *second = json_at(item, 1);
  entry->name = name_in(item);
  if (json_kind(item) == JSON_OBJECT) return number_in(member_titled(item, number_titles), &entry->number);
  if (!second) return false;
  // Where both could be the number, as in ["7", 0], it is the one without quotes.
  const bool is_first = json_kind(first) == JSON_INTEGER || json_kind(second) != JSON_INTEGER;
  if (is_first && number_in(first, &entry->number)) return true;
  if (!number_in(second, &entry->number)) return false;
  entry->name = name_in(first);
  return true;
}

static kiln_status read_items(const Json *list, LabelEntries *entries) {
  const bool numbered = read_numbered_item(json_at(list, 0), &(LabelEntry){0});
  for (size_t i = 0; i < json_count(list); i++) {
    const Json *item = json_at(list, i);
    LabelEntry entry = {(int64_t)i};
    if (read_numbered_item(item, &entry) != numbered)
      return fail(KILN_ERROR_FORMAT, "entry %zu is %.80s; give a class number in every entry, or in none", i,
                  json_describe(item));
    if (!entry.name)
      return fail(KILN_ERROR_FORMAT, "entry %zu is %.80s, and a name in quotes is needed", i, json_describe(item));
    TRY(LIST_PUSH(entries, entry));
  }
  return KILN_OK;
}

// Either "0": "cat", or "cat": 0 as in Keras's class_indices.
static bool read_member(JsonMember member, LabelEntry *entry) {
  entry->name = member.key;
  if (json_to_integer(member.value, &entry->number)) return true;
  if (!parse_class_number(member.key, &entry->number))
    return number_in(member.value, &entry->number) ||
           number_in(member_titled(member.value, number_titles), &entry->number);
  entry->name = name_in(member.value);
  return entry->name;
}

static kiln_status read_members(const Json *object, LabelEntries *entries) {
  for (JsonMember member = json_first(object); member.key; member = json_next(member)) {
    LabelEntry entry;
    if (!read_member(member, &entry))
      return fail(KILN_ERROR_FORMAT, "entry \"%.80s\" is %.80s; it must pair a name in quotes with a class number",
                  member.key, json_describe(member.value));
    TRY(LIST_PUSH(entries, entry));
  }
  return KILN_OK;
}

kiln_status labels_from_document(const Json *root, Arena *arena, Labels *labels) {
  const Json *list = root;
  for (const char *const *title = list_titles; *title; title++) {
    const Json *inner = json_get(list, *title);
    if (json_kind(inner) == JSON_ARRAY || json_kind(inner) == JSON_OBJECT) list = inner;
  }
  LabelEntries entries = {0};
  kiln_status status = json_kind(list) == JSON_ARRAY ? read_items(list, &entries) : read_members(list, &entries);
  if (status == KILN_OK) status = entries_order(&entries, arena, labels);
  free(entries.items);
  return status;
}

enum { MAP_ITEM = 1, ITEM_NAME = 1, ITEM_ID = 2, ITEM_DISPLAY_NAME = 3 };

static kiln_status read_map_items(Span map, Arena *arena, LabelEntries *entries) {
  Reader reader = {map};
  for (Span item; proto_next_bytes(&reader, MAP_ITEM, &item);) {
    const Span shown = proto_bytes(item, ITEM_DISPLAY_NAME), name = shown.size ? shown : proto_bytes(item, ITEM_NAME);
    if (!name.size || !proto_find(item, ITEM_ID, &(ProtoField){0}))
      return fail(KILN_ERROR_FORMAT, "item %zu needs both an id and a name", entries->count + 1);
    const char *text = arena_copy(arena, name.data, name.size);
    if (!text) return error_status();
    TRY(LIST_PUSH(entries, (LabelEntry){proto_integer(item, ITEM_ID), text}));
  }
  return KILN_OK;
}

kiln_status labels_from_label_map(Span text, Arena *arena, Labels *labels) {
  static const ProtoSchema item[] = {{"name", ITEM_NAME, PROTO_STRING},
                                     {"id", ITEM_ID, PROTO_INTEGER},
                                     {"display_name", ITEM_DISPLAY_NAME, PROTO_STRING},
                                     {NULL}};
  static const ProtoSchema map[] = {{"item", MAP_ITEM, PROTO_MESSAGE, item}, {NULL}};
  Writer wire = {0};
  LabelEntries entries = {0};
  kiln_status status = proto_from_text(text, map, &wire);
  if (status == KILN_OK) status = read_map_items(writer_span(&wire), arena, &entries);
  if (status == KILN_OK) status = entries_order(&entries, arena, labels);
  if (status == KILN_OK) labels->reserves_zero = labels->skips_zero;
  free(entries.items);
  writer_free(&wire);
  return status;
}
