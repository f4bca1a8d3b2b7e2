// Lays sections out in a file, and finds them again. Every byte of the file is checked.
#include "plan/sections.h"

#include <string.h>

#include "base/half.h"
#include "base/hash.h"

#define PLAN_DAMAGED "the plan is damaged (%s); copy it again, or build it again from the model"

enum { ALIGNMENT = 64, ENTRY_BYTES = 20, TAG_BYTES = 4 };
static const char magic[8] = "\x89KILN\r\n\x1a";
static const uint8_t zeros[ALIGNMENT];

bool plan_has_magic(Span content) { return span_starts_with(content, magic, sizeof magic); }

static size_t padding_after(size_t size) { return (ALIGNMENT - size % ALIGNMENT) % ALIGNMENT; }

kiln_status sections_add(Sections *sections, const char *tag, Span bytes) {
  Section section = {.bytes = bytes};
  memcpy(section.tag, tag, TAG_BYTES);
  return LIST_PUSH(sections, section);
}

static kiln_status append_part(PlanImage *image, Span part) {
  const size_t padding = padding_after(part.size);
  if (part.size) TRY(LIST_PUSH(&image->parts, part));
  if (padding) TRY(LIST_PUSH(&image->parts, (Span){zeros, padding}));
  image->size += part.size + padding;
  return KILN_OK;
}

kiln_status sections_write(const Sections *sections, PlanImage *image) {
  size_t size = PLAN_HEADER_BYTES + sections->count * ENTRY_BYTES + sizeof(uint64_t);
  size += padding_after(size);
  for (size_t i = 0; i < sections->count; i++)
    size += sections->items[i].bytes.size + padding_after(sections->items[i].bytes.size);

  Writer head = {0};
  write_bytes(&head, magic, sizeof magic);
  write_u32(&head, PLAN_FORMAT);
  write_u32(&head, (uint32_t)sections->count);
  write_u64(&head, size);
  for (size_t i = 0; i < sections->count; i++) {
    const Section *section = &sections->items[i];
    write_bytes(&head, section->tag, TAG_BYTES);
    write_u64(&head, section->bytes.size);
    write_u64(&head, hash_bytes(section->bytes.data, section->bytes.size, 0));
  }
  write_u64(&head, hash_bytes(head.data, head.size, 0));
  const Span kept = {writer_status(&head) == KILN_OK ? arena_copy(&image->arena, head.data, head.size) : NULL,
                     head.size};
  writer_free(&head);
  if (!kept.data) return error_status();

  TRY(append_part(image, kept));
  for (size_t i = 0; i < sections->count; i++) TRY(append_part(image, sections->items[i].bytes));
  return KILN_OK;
}

static bool skip_padding(Reader *reader, size_t size) {
  const Span padding = read_span(reader, padding_after(size));
  return !reader->failed && (!padding.size || memcmp(padding.data, zeros, padding.size) == 0);
}

kiln_status sections_check_header(Span start, size_t size) {
  if (!plan_has_magic(start))
    return fail(KILN_ERROR_FORMAT, "this is %s, and not a Kiln plan; `kiln build MODEL -o PLAN` makes one",
                size ? "another kind of file" : "an empty file");
  Reader header = {start};
  read_span(&header, sizeof magic);
  const uint32_t format = read_u32(&header);
  if (format > PLAN_FORMAT)
    return fail(KILN_ERROR_UNSUPPORTED,
                "the plan has format %u, and Kiln %s reads up to format %d; use a newer Kiln, or build the plan again",
                format, KILN_VERSION, PLAN_FORMAT);
  read_u32(&header);
  const uint64_t declared = read_u64(&header);
  if (header.failed || declared > size) return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "it is truncated");
  if (declared < size) return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "it goes on past its end");
  return format ? KILN_OK : fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "its header is wrong");
}

// Leaves `file` at the first section.
static kiln_status read_head(Span content, Reader *file, Reader *entries) {
  TRY(sections_check_header(content, content.size));
  read_span(file, sizeof magic + sizeof(uint32_t));
  const uint32_t count = read_u32(file);
  read_u64(file);
  if (count > content.size / ENTRY_BYTES) return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "its header is wrong");
  *entries = (Reader){read_span(file, (size_t)count * ENTRY_BYTES), false};
  const size_t hashed = PLAN_HEADER_BYTES + entries->rest.size;
  const uint64_t checksum = read_u64(file);
  if (!skip_padding(file, hashed + sizeof checksum) || checksum != hash_bytes(content.data, hashed, 0))
    return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "its header's checksum is wrong");
  return KILN_OK;
}

kiln_status sections_read(Span content, Sections *sections) {
  Reader file = {content, false}, entries;
  TRY(read_head(content, &file, &entries));
  while (entries.rest.size) {
    const Span tag = read_span(&entries, TAG_BYTES);
    const uint64_t size = read_u64(&entries), checksum = read_u64(&entries);
    const Span bytes = read_span(&file, size > content.size ? SIZE_MAX : (size_t)size);
    if (!skip_padding(&file, bytes.size) || checksum != hash_bytes(bytes.data, bytes.size, 0))
      return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "a checksum is wrong");
    TRY(sections_add(sections, (const char *)tag.data, bytes));
  }
  return file.rest.size ? fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "it goes on past its last section") : KILN_OK;
}

void write_text(Writer *writer, const char *text) {
  if (!text) text = "";
  write_u32(writer, (uint32_t)strlen(text));
  write_bytes(writer, text, strlen(text) + 1);
}

void write_float(Writer *writer, float value) { write_u32(writer, float_bits(value)); }

const char *read_text(Reader *reader) {
  const Span text = read_span(reader, read_u32(reader));
  if (read_u8(reader) != 0) reader->failed = true;
  return reader->failed || !text.size ? "" : (const char *)text.data;
}

float read_float(Reader *reader) { return float_from_bits(read_u32(reader)); }

int32_t read_count(Reader *reader, size_t item_bytes) {
  const uint32_t count = read_u32(reader);
  if (count > INT32_MAX || count > reader->rest.size / item_bytes) reader->failed = true;
  return reader->failed ? 0 : (int32_t)count;
}

kiln_status fail_unknown(const Reader *reader, const char *what, const char *name) {
  if (reader->failed) return fail(KILN_ERROR_FORMAT, PLAN_INVALID, "a section ends early");
  return fail(KILN_ERROR_UNSUPPORTED, "the plan needs a newer Kiln than %s, which does not know its %s %.64s",
              KILN_VERSION, what, name);
}
