// Reads and writes a plan, through one table of its sections.
#include "plan/plan.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "plan/sections.h"

enum { TEXT_BYTES = 5 };

const char *precision_name(kiln_precision precision) {
  static const char *const names[] = {"fp32", "fp16", "int8"};
  return (size_t)precision < COUNT_OF(names) ? names[precision] : NULL;
}

static void write_target(const Plan *plan, Writer *writer) {
  write_text(writer, precision_name(plan->precision));
  write_text(writer, plan->backend);
  write_u64(writer, plan->workspace);
  write_u32(writer, (uint32_t)plan->batch_count);
  for (int i = 0; i < plan->batch_count; i++) write_u32(writer, (uint32_t)plan->batches[i]);
}

static kiln_status read_target(Reader *reader, Plan *plan) {
  const char *name = read_text(reader);
  while (precision_name(plan->precision) && strcmp(precision_name(plan->precision), name) != 0) plan->precision++;
  if (!precision_name(plan->precision)) return fail(KILN_ERROR_UNSUPPORTED, PLAN_TOO_NEW, "precision", name);
  plan->backend = read_text(reader);
  plan->workspace = read_u64(reader);
  const int32_t count = read_count(reader, sizeof(uint32_t));
  if (count < 1 || count > PLAN_MAX_BATCHES) reader->failed = true;
  for (int32_t previous = 0; plan->batch_count < count && !reader->failed; plan->batch_count++) {
    const int32_t batch = (int32_t)read_u32(reader);
    if (batch <= previous || (batch > 1 && !graph_has_free_batch(plan->graph))) reader->failed = true;
    plan->batches[plan->batch_count] = previous = batch;
  }
  return KILN_OK;
}

static void write_preprocess(const Plan *plan, Writer *writer) { preprocess_write(&plan->preprocess, writer); }
static kiln_status read_preprocess(Reader *reader, Plan *plan) { return preprocess_read(reader, &plan->preprocess); }

static void write_names(const char *const *names, int32_t count, Writer *writer) {
  write_u32(writer, (uint32_t)count);
  for (int i = 0; i < count; i++) write_text(writer, names[i]);
}

static kiln_status read_names(Reader *reader, Arena *arena, const char *const **result, int32_t *count) {
  *count = read_count(reader, TEXT_BYTES);
  const char **names = ARENA_NEW(arena, const char *, *count);
  if (!names) return error_status();
  for (int i = 0; i < *count; i++) names[i] = read_text(reader);
  *result = *count ? names : NULL;
  return KILN_OK;
}

static void write_labels(const Plan *plan, Writer *writer) {
  for (size_t i = 0; i < plan->graph->outputs.count; i++)
    write_names(plan->labels ? plan->labels[i].names : NULL, plan->labels ? plan->labels[i].count : 0, writer);
}

static kiln_status read_labels(Reader *reader, Plan *plan) {
  const PortList *outputs = &plan->graph->outputs;
  plan->labels = ARENA_NEW(&plan->arena, ClassNames, outputs->count);
  if (!plan->labels) return error_status();
  for (size_t i = 0; i < outputs->count; i++) {
    ClassNames *labels = &plan->labels[i];
    TRY(read_names(reader, &plan->arena, &labels->names, &labels->count));
    if (labels->count && labels->count != shape_last(&outputs->items[i].node->shape)) reader->failed = true;
  }
  return KILN_OK;
}

static void write_self_test(const Plan *plan, Writer *writer) {
  const SelfTest *test = &plan->self_test;
  write_float(writer, test->tolerance);
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    write_float(writer, test->ranges[i].low);
    write_float(writer, test->ranges[i].high);
  }
  const size_t count = self_test_value_count(plan->graph);
  for (size_t i = 0; i < count; i++) write_float(writer, test->expected[i]);
}

static kiln_status read_self_test(Reader *reader, Plan *plan) {
  SelfTest *test = &plan->self_test;
  const size_t count = self_test_value_count(plan->graph);
  if (count > reader->rest.size / sizeof(float)) return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "its self-test");
  TRY(self_test_create(plan->graph, &plan->arena, test));
  test->tolerance = read_float(reader);
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    ValueRange *range = &test->ranges[i];
    range->low = read_float(reader);
    range->high = read_float(reader);
    if (!isfinite(range->low) || !isfinite(range->high)) reader->failed = true;
  }
  for (size_t i = 0; i < count; i++) test->expected[i] = read_float(reader);
  return KILN_OK;
}

static void write_origin(const Plan *plan, Writer *writer) {
  write_text(writer, plan->source_format);
  write_u64(writer, (uint64_t)plan->parameters);
  write_u32(writer, (uint32_t)plan->settings.count);
  for (size_t i = 0; i < plan->settings.count; i++) {
    write_text(writer, plan->settings.items[i].flag);
    write_text(writer, plan->settings.items[i].value);
  }
}

static kiln_status read_origin(Reader *reader, Plan *plan) {
  plan->source_format = read_text(reader);
  plan->parameters = (int64_t)read_u64(reader);
  for (int32_t left = read_count(reader, 2 * (size_t)TEXT_BYTES); left > 0; left--) {
    const char *flag = read_text(reader), *value = read_text(reader);
    TRY(LIST_PUSH(&plan->settings, (kiln_setting){flag, value}));
  }
  return KILN_OK;
}

static void write_guard(const Plan *plan, Writer *writer) {
  const kiln_guard_info *guard = &plan->guard;
  write_u64(writer, (uint64_t)guard->samples);
  write_u32(writer, (uint32_t)guard->generated);
  write_u32(writer, (uint32_t)guard->own_ranges);
  write_float(writer, (float)plan->tolerance);
  write_float(writer, (float)guard->error);
  write_float(writer, (float)guard->top1_agreement);
  write_float(writer, (float)guard->reduced_share);
  write_names(guard->kept, guard->kept_count, writer);
}

static kiln_status read_guard(Reader *reader, Plan *plan) {
  kiln_guard_info *guard = &plan->guard;
  guard->samples = (int64_t)read_u64(reader);
  guard->generated = read_u32(reader) != 0;
  guard->own_ranges = read_u32(reader) != 0;
  plan->tolerance = read_float(reader);
  guard->error = read_float(reader);
  guard->top1_agreement = read_float(reader);
  guard->reduced_share = read_float(reader);
  return read_names(reader, &plan->arena, &guard->kept, &guard->kept_count);
}

// The sections that occur once and are read after the graph. Those with a capital letter must be there.
static const struct {
  const char *tag, *description;
  void (*write)(const Plan *plan, Writer *writer);
  kiln_status (*read)(Reader *reader, Plan *plan);
} kinds[] = {
    {"TRGT", "its target", write_target, read_target},
    {"PREP", "its preprocessing", write_preprocess, read_preprocess},
    {"TEST", "its self-test", write_self_test, read_self_test},
    {"labl", "its labels", write_labels, read_labels},
    {"orig", "its origin", write_origin, read_origin},
    {"gard", "its guard's report", write_guard, read_guard},
};

// Moves the writer's bytes into the image.
static kiln_status keep_section(Writer *writer, const char *tag, Sections *sections, PlanImage *image) {
  const bool whole = writer_status(writer) == KILN_OK;
  const Span bytes = {whole ? arena_copy(&image->arena, writer->data, writer->size) : NULL, writer->size};
  writer_free(writer);
  *writer = (Writer){0};
  return bytes.data ? sections_add(sections, tag, bytes) : error_status();
}

static kiln_status keep_kernels(const SavedKernels *kernels, Sections *sections, PlanImage *image) {
  Writer writer = {0};
  write_text(&writer, kernels->backend);
  write_padding(&writer, 16);
  write_bytes(&writer, kernels->bytes.data, kernels->bytes.size);
  return keep_section(&writer, "kern", sections, image);
}

static kiln_status write_sections(const Plan *plan, const SavedKernels *fresh, Sections *sections, PlanImage *image) {
  Writer writer = {0};
  if (graph_section_write(plan->graph, &writer, sections) != KILN_OK) writer.failed = true;
  TRY(keep_section(&writer, "GRPH", sections, image));
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    kinds[i].write(plan, &writer);
    TRY(keep_section(&writer, kinds[i].tag, sections, image));
  }
  for (size_t i = 0; i < plan->kernels.count; i++)
    if (!fresh || strcmp(plan->kernels.items[i].backend, fresh->backend) != 0)
      TRY(keep_kernels(&plan->kernels.items[i], sections, image));
  if (fresh) TRY(keep_kernels(fresh, sections, image));
  return sections_write(sections, image);
}

kiln_status plan_write(const Plan *plan, const SavedKernels *fresh, PlanImage *image) {
  Sections sections = {0};
  const kiln_status status = write_sections(plan, fresh, &sections, image);
  free(sections.items);
  return status;
}

void plan_image_free(PlanImage *image) {
  free(image->parts.items);
  arena_free(&image->arena);
  *image = (PlanImage){0};
}

// `reader` has failed when the section is absent.
static kiln_status find_section(const Sections *sections, const char *tag, Reader *reader) {
  size_t found = 0;
  *reader = (Reader){.failed = true};
  for (size_t i = 0; i < sections->count; i++) {
    if (strcmp(sections->items[i].tag, tag) != 0) continue;
    *reader = (Reader){sections->items[i].bytes, false};
    found++;
  }
  if (found == 1 || (!found && islower((unsigned char)*tag))) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, found ? "a section is repeated" : "a section is missing");
}

static kiln_status check_tag(const char *tag) {
  bool known = (*tag >= 'a' && *tag <= 'z') || strcmp(tag, "GRPH") == 0 || strcmp(tag, "DATA") == 0;
  for (size_t i = 0; i < COUNT_OF(kinds); i++) known |= strcmp(tag, kinds[i].tag) == 0;
  return known ? KILN_OK : fail(KILN_ERROR_UNSUPPORTED, PLAN_TOO_NEW, "section", tag);
}

static kiln_status read_kernels(Span bytes, Plan *plan) {
  Reader reader = {bytes, false};
  const char *backend = read_text(&reader);
  read_span(&reader, (16 - (bytes.size - reader.rest.size) % 16) % 16);
  if (reader.failed) return read_end(&reader, "its kernels");
  return LIST_PUSH(&plan->kernels, (SavedKernels){backend, reader.rest});
}

static kiln_status read_sections(const Sections *sections, Plan *plan) {
  for (size_t i = 0; i < sections->count; i++) {
    TRY(check_tag(sections->items[i].tag));
    if (strcmp(sections->items[i].tag, "kern") == 0) TRY(read_kernels(sections->items[i].bytes, plan));
  }
  Reader reader;
  TRY(find_section(sections, "GRPH", &reader));
  plan->graph = graph_create();
  if (!plan->graph) return error_status();
  TRY(graph_section_read(&reader, sections, plan->graph));
  TRY(read_end(&reader, "its graph"));
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    TRY(find_section(sections, kinds[i].tag, &reader));
    if (reader.failed) continue;
    TRY(kinds[i].read(&reader, plan));
    TRY(read_end(&reader, kinds[i].description));
  }
  return KILN_OK;
}

static kiln_status read_plan(Span content, Plan *plan) {
  Sections sections = {0};
  kiln_status status = sections_read(content, &sections);
  if (status == KILN_OK) status = read_sections(&sections, plan);
  free(sections.items);
  if (status != KILN_OK) plan_free(plan);
  return status;
}

kiln_status plan_open(const char *path, Plan *plan) {
  *plan = (Plan){0};
  if (file_map(path, &plan->mapping) != KILN_OK || read_plan(plan->mapping, plan) != KILN_OK)
    return error_context("%s", path);
  return KILN_OK;
}

kiln_status plan_open_memory(Span content, Plan *plan) {
  *plan = (Plan){.copy = heap_aligned(content.size)};
  if (!plan->copy) return error_status();
  if (content.size) memcpy(plan->copy, content.data, content.size);
  return read_plan((Span){plan->copy, content.size}, plan);
}

void plan_release_pages(const Plan *plan) {
  if (plan->mapping.size) madvise((void *)plan->mapping.data, plan->mapping.size, MADV_DONTNEED);
}

void plan_free(Plan *plan) {
  graph_free(plan->graph);
  free(plan->kernels.items);
  free(plan->settings.items);
  free(plan->equalised.items);
  arena_free(&plan->arena);
  file_unmap(&plan->mapping);
  free(plan->copy);
  *plan = (Plan){0};
}
