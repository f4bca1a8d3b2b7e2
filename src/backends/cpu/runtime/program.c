// Holds a program's packed weights, and frees it.
#include "backends/cpu/runtime/program.h"

#include <stdlib.h>

#include "backends/cpu/runtime/host.h"
#include "base/numbers.h"

enum { MARGIN_BYTES = 256 << 10, SMALLEST_PAGE = 4096 };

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
    // With a donor that is usually just the biases.
    const size_t plain = program->settings.donor ? 0 : cpu_weight_bytes(program->graph);
    size_t room = bytes + plain * (last ? 1 : 2) + (64 << 10) + MARGIN_BYTES;
    if (program->settings.donor && last) room += last->bytes;
    if (LIST_PUSH(&program->pages, (WeightPages){0}) != KILN_OK) return NULL;
    last = &program->pages.items[program->pages.count - 1];
    last->data = host_pages(&room, (plain ? plain : room) >= HUGE_PAGES_FROM);
    if (!last->data) return NULL;
    last->bytes = room;
  }
  last->used += bytes;
  return last->data + last->used - bytes;
}

// A GEMM prefetches what follows its weights, and each prefetch from a page that was never touched walks the page
// tables anew. Reading such a page maps it to the kernel's shared zeros, which takes no memory.
void cpu_program_map_margins(const CpuProgram *program) {
  for (size_t i = 0; i < program->pages.count; i++) {
    const volatile char *margin = program->pages.items[i].data + program->pages.items[i].used;
    for (size_t at = 0; at < MARGIN_BYTES; at += SMALLEST_PAGE) (void)margin[at];
  }
}

void cpu_program_free(CpuProgram *program) {
  if (!program) return;
  for (int32_t i = 0; i < program->schedule_count; i++) {
    CpuSchedule *schedule = &program->schedules[i];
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
