// Creates a program's schedules, and holds its packed weights.
#include "backends/cpu/select/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cpu/runtime/host.h"
#include "backends/cpu/select/tactics/tactic.h"

enum { SCHEDULE_GROWTH = 4, MARGIN_BYTES = 256 << 10, SMALLEST_PAGE = 4096 };
// A sample that needs more bytes has work enough for all threads in each step, so they take such samples one by one.
enum { LARGEST_SPREAD_SAMPLE = 64 << 20 };

size_t cpu_weight_bytes(const Graph *graph) {
  size_t bytes = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->op == OP_CONSTANT && node_is_real(node)) bytes += (size_t)node_elements(node) * sizeof(float);
  }
  return bytes;
}

void *cpu_program_weights(CpuProgram *program, size_t bytes) {
  bytes = (size_t)round_up((int64_t)bytes, CPU_ALIGNMENT);
  WeightPages *last = program->pages.count ? &program->pages.items[program->pages.count - 1] : NULL;
  if (!last || last->used + bytes + MARGIN_BYTES > last->bytes) {
    // Room for all that the program is likely to pack. What stays untouched is never backed by memory.
    const size_t plain = cpu_weight_bytes(program->graph);
    size_t room = bytes + plain * (last ? 1 : 2) + (64 << 10) + MARGIN_BYTES;
    if (LIST_PUSH(&program->pages, (WeightPages){0}) != KILN_OK) return NULL;
    last = &program->pages.items[program->pages.count - 1];
    last->data = host_pages(&room, plain >= HUGE_PAGES_FROM);
    if (!last->data) return NULL;
    last->bytes = room;
  }
  last->used += bytes;
  return last->data + last->used - bytes;
}

// A product prefetches what follows its weights, and each prefetch from a page that was never touched walks the page
// tables anew. Reading such a page maps it to the kernel's shared zeros, which takes no memory.
static void map_margins(const CpuProgram *program) {
  for (size_t i = 0; i < program->pages.count; i++) {
    const volatile char *margin = program->pages.items[i].data + program->pages.items[i].used;
    for (size_t at = 0; at < MARGIN_BYTES; at += SMALLEST_PAGE) (void)margin[at];
  }
}

static kiln_status add_schedule(CpuProgram *program, int32_t samples) {
  Schedule *schedule = &program->schedules[program->schedule_count++];
  schedule->samples = samples;
  Graph *graph = schedule->graph = graph_copy(program->graph, samples);
  schedule->inputs = ARENA_NEW(&program->arena, Operand, program->graph->inputs.count);
  schedule->outputs = ARENA_NEW(&program->arena, Operand, program->graph->outputs.count);
  if (!graph || !schedule->inputs || !schedule->outputs) return error_status();
  return cpu_cover(program, schedule);
}

// Several samples go through a step together only where that saves reading the weights again, which is when the
// weights outweigh the samples' own tensors. Otherwise one sample at a time stays in the cache best.
static kiln_status add_schedules(CpuProgram *program, int32_t largest_batch, uint64_t room) {
  TRY(add_schedule(program, 1));
  const Schedule *single = &program->schedules[0];
  const size_t worthwhile = cpu_weight_bytes(program->graph) / 2 + program->settings.cache_bytes / 8;
  for (int32_t samples = SCHEDULE_GROWTH; samples <= largest_batch; samples *= SCHEDULE_GROWTH) {
    const size_t bytes = single->memory_bytes * (size_t)samples;
    if (program->schedule_count == MAX_SCHEDULES || bytes > worthwhile) break;
    if (bytes + single->scratch_bytes * (size_t)samples > room) break;
    TRY(add_schedule(program, samples));
  }
  return KILN_OK;
}

static kiln_status fill_program(CpuProgram *program, int32_t largest_batch, uint64_t workspace) {
  CpuSettings *settings = &program->settings;
  const size_t node_count = program->graph->nodes.count, threads = (size_t)settings->threads;
  const bool free_batch = graph_has_free_batch(program->graph);
  const uint64_t room = workspace ? workspace : UINT64_MAX;
  settings->variants = arena_copy(&program->arena, settings->variants, node_count);
  program->packed = ARENA_NEW(&program->arena, Packed, node_count);
  if (!settings->variants || !program->packed) return error_status();
  TRY(add_schedules(program, free_batch ? largest_batch : 1, room / threads));
  map_margins(program);

  const Schedule *single = &program->schedules[0];
  const size_t least = single->memory_bytes + single->scratch_bytes * threads;
  if (least > room) {
    return fail(KILN_ERROR_LIMIT,
                "one sample needs %zu bytes of working memory on the CPU; raise --workspace from %llu", least,
                (unsigned long long)workspace);
  }
  const size_t per_thread = single->memory_bytes + single->scratch_bytes;
  program->spreads = free_batch && threads > 1 && per_thread <= LARGEST_SPREAD_SAMPLE && per_thread * threads <= room;
  program->largest_batch = largest_batch;
  program->base.max_samples = free_batch ? (int32_t)max64(largest_batch, program->spreads ? settings->threads : 1) : 1;
  program->base.threads = settings->threads;
  snprintf(program->base.description, sizeof program->base.description, "CPU (%s)", settings->kernels->name);
  return KILN_OK;
}

kiln_status cpu_program_create(const Graph *graph, const CpuSettings *settings, int32_t largest_batch,
                               uint64_t workspace, CpuProgram **program) {
  CpuProgram *created = HEAP_NEW(CpuProgram, 1);
  if (!created) return error_status();
  created->graph = graph;
  created->settings = *settings;
  const kiln_status status = fill_program(created, largest_batch, workspace);
  if (status == KILN_OK)
    *program = created;
  else
    cpu_program_free(created);
  return status;
}

void cpu_program_free(CpuProgram *program) {
  if (!program) return;
  for (int32_t i = 0; i < program->schedule_count; i++) {
    Schedule *schedule = &program->schedules[i];
    for (size_t j = 0; j < schedule->steps.count; j++) {
      free(schedule->steps.items[j]->nodes.items);
      free(schedule->steps.items[j]->inputs.items);
    }
    free(schedule->steps.items);
    if (schedule->graph) graph_free(schedule->graph);
  }
  for (size_t i = 0; i < program->pages.count; i++)
    host_pages_free(program->pages.items[i].data, program->pages.items[i].bytes);
  free(program->pages.items);
  table_free(&program->packings);
  graph_free(program->owned_graph);
  arena_free(&program->arena);
  free(program);
}
