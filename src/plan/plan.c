// Reads and writes a plan, section by section.
#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "graph/bind.h"
#include "plan/sections.h"

const char *precision_name(kiln_precision precision) {
  static const char *const names[] = {"fp32", "fp16", "int8"};
  return (size_t)precision < COUNT_OF(names) ? names[precision] : NULL;
}

kiln_status plan_check_batches(const Plan *plan) {
  const int32_t largest = plan->batches[plan->batch_count - 1];
  if (largest > LIMIT_BATCH)
    return fail(KILN_ERROR_LIMIT, "a batch size of %d is over the limit of %d", largest, LIMIT_BATCH);
  for (size_t i = 0; i < plan->graph->nodes.count; i++) {
    if (shape_has_free_size(&plan->graph->nodes.items[i]->shape)) continue;  // binding its sizes checks it
    const Shape shape = shape_with_batch(&plan->graph->nodes.items[i]->shape, largest);
    if (shape_check(&shape) != KILN_OK) return error_context("at batch size %d", largest);
  }
  return KILN_OK;
}

// Moves the writer's bytes into the image.
static kiln_status keep_section(Writer *writer, const char *tag, Sections *sections, PlanImage *image) {
  const bool whole = writer_status(writer) == KILN_OK;
  const Span bytes = {whole ? arena_copy(&image->arena, writer->data, writer->size) : NULL, writer->size};
  writer_free(writer);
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
  if (graph_needs_binding(plan->graph)) {
    size_section_write(plan->graph->sizes, &writer);
    TRY(keep_section(&writer, "SIZE", sections, image));
  }
  if (graph_section_write(plan->graph, &writer, sections) != KILN_OK) writer.failed = true;
  TRY(keep_section(&writer, "GRPH", sections, image));
  for (const RecordKind *kind = record_kinds; kind->tag; kind++) {
    kind->write(plan, &writer);
    TRY(keep_section(&writer, kind->tag, sections, image));
  }
  for (size_t i = 0; i < plan->kernels.count; i++)
    if (!fresh || strcmp(plan->kernels.items[i].backend, fresh->backend) != 0)
      TRY(keep_kernels(&plan->kernels.items[i], sections, image));
  if (fresh) TRY(keep_kernels(fresh, sections, image));
  return sections_write(sections, image);
}

kiln_status plan_write(const Plan *plan, const SavedKernels *fresh, PlanImage *image) {
  TRY(plan_file_restore(plan->file));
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

static bool is_optional(const char *tag) { return *tag >= 'a' && *tag <= 'z'; }

// `reader` has failed when the section is absent.
static kiln_status find_section(const Sections *sections, const char *tag, Reader *reader) {
  size_t found = 0;
  *reader = (Reader){.failed = true};
  for (size_t i = 0; i < sections->count; i++) {
    if (strcmp(sections->items[i].tag, tag) != 0) continue;
    *reader = (Reader){sections->items[i].bytes, false};
    found++;
  }
  if (found == 1 || (!found && (is_optional(tag) || strcmp(tag, "SIZE") == 0))) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, PLAN_INVALID, found ? "a section is repeated" : "a section is missing");
}

static kiln_status check_tag(const char *tag) {
  bool known = is_optional(tag) || strcmp(tag, "GRPH") == 0 || strcmp(tag, "DATA") == 0 || strcmp(tag, "SIZE") == 0;
  for (const RecordKind *kind = record_kinds; kind->tag; kind++) known |= strcmp(tag, kind->tag) == 0;
  return known ? KILN_OK : fail_unknown(&(Reader){0}, "section", tag);
}

// A later version may add to the end of a section, and that is as optional as the section itself.
static kiln_status check_end(const Reader *reader, const char *tag, const char *description) {
  if (reader->failed) return fail(KILN_ERROR_FORMAT, PLAN_INVALID, description);
  return reader->rest.size && !is_optional(tag) ? fail_unknown(reader, "addition to section", tag) : KILN_OK;
}

static kiln_status read_kernels(Span bytes, Plan *plan) {
  Reader reader = {bytes, false};
  const char *backend = read_text(&reader);
  read_span(&reader, (16 - (bytes.size - reader.rest.size) % 16) % 16);
  TRY(check_end(&reader, "kern", "its kernels"));
  return LIST_PUSH(&plan->kernels, (SavedKernels){backend, reader.rest});
}

// The first release checked no index. A look-up in a constant table is one that its framework checks, unless it is in a
// branch that the framework skips. The plan does not show which nodes those are, but it shows whether there are any.
static void check_look_ups(Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node_is_map(node, MAP_SELECT) && !node->inputs[0]->shape.batched && node_elements(node->inputs[0]) == 1 &&
        node_is_real(node))
      return;
  }
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    if (node->op == OP_GATHER && !node->as.gather.checked && !node->as.gather.batch_axes &&
        node_is_constant(node->inputs[0]) && !node_is_constant(node->inputs[1]))
      node->as.gather.checked = CHECKED_LOOK_UP;
  }
}

static kiln_status read_sections(const Sections *sections, Plan *plan) {
  for (size_t i = 0; i < sections->count; i++) {
    TRY(check_tag(sections->items[i].tag));
    if (strcmp(sections->items[i].tag, "kern") == 0) TRY(read_kernels(sections->items[i].bytes, plan));
  }
  Reader reader;
  plan->graph = graph_create();
  if (!plan->graph) return error_status();
  TRY(find_section(sections, "SIZE", &reader));
  if (!reader.failed) {
    TRY(size_section_read(&reader, plan->graph->sizes));
    TRY(check_end(&reader, "SIZE", "its free sizes"));
  }
  TRY(find_section(sections, "GRPH", &reader));
  TRY(graph_section_read(&reader, sections, plan->graph));
  TRY(check_end(&reader, "GRPH", "its graph"));
  for (const RecordKind *kind = record_kinds; kind->tag; kind++) {
    TRY(find_section(sections, kind->tag, &reader));
    if (reader.failed) continue;
    TRY(kind->read(&reader, plan));
    TRY(check_end(&reader, kind->tag, kind->description));
  }
  TRY(find_section(sections, "chan", &reader));  // which every later version writes
  if (reader.failed) check_look_ups(plan->graph);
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
  Sources sources = {0};
  sources_watch(&sources);
  kiln_status status = sources_check_whole(&sources, plan_file_read(path, &plan->file));
  if (status == KILN_OK) status = read_plan(plan_file_content(plan->file), plan);
  if (status != KILN_OK) plan_free(plan);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status plan_open_memory(Span content, Plan *plan) {
  *plan = (Plan){.copy = heap_aligned(content.size)};
  if (!plan->copy) return error_status();
  if (content.size) memcpy(plan->copy, content.data, content.size);
  return read_plan((Span){plan->copy, content.size}, plan);
}

void plan_drop_weights(const Plan *plan, const bool *kept) {
  for (size_t i = 0; plan->file && i < plan->graph->nodes.count; i++) {
    const Node *node = plan->graph->nodes.items[i];
    if (node->op == OP_CONSTANT && !kept[i]) plan_file_drop(plan->file, (Span){node->data, node_bytes(node)});
  }
}

void plan_free(Plan *plan) {
  graph_free(plan->graph);
  free(plan->tuned_sizes.items);
  free(plan->kernels.items);
  free(plan->settings.items);
  free(plan->equalised.items);
  sources_free(&plan->sources);
  arena_free(&plan->arena);
  plan_file_close(plan->file);
  free(plan->copy);
  *plan = (Plan){0};
}
