// Decides which schedules a program has.
#include "backends/cpu/select/select.h"

#include <stdio.h>

#include "backends/cpu/select/steps.h"
#include "base/numbers.h"

enum { SCHEDULE_GROWTH = 4 };
// A sample that needs more bytes has work enough for all threads in each step, so they take such samples one by one.
enum { LARGEST_SPREAD_SAMPLE = 64 << 20 };

static kiln_status add_schedule(CpuProgram *program, int32_t samples) {
  CpuSchedule *schedule = &program->schedules[program->schedule_count++];
  schedule->samples = samples;
  Graph *graph = schedule->graph = graph_copy(program->graph, samples);
  schedule->inputs = ARENA_NEW(&program->arena, Operand, program->graph->inputs.count);
  schedule->outputs = ARENA_NEW(&program->arena, Operand, program->graph->outputs.count);
  if (!graph || !schedule->inputs || !schedule->outputs) return error_status();
  return cpu_select_kernels(program, schedule);
}

// Several samples go through a step together only where that saves reading the weights again, which is when the
// weights outweigh the samples' own tensors. Otherwise one sample at a time stays in the cache best.
static kiln_status add_schedules(CpuProgram *program, int32_t largest_batch, uint64_t room) {
  TRY(add_schedule(program, 1));
  const CpuSchedule *single = &program->schedules[0];
  const size_t worthwhile = cpu_weight_bytes(program->graph) / 2 + program->settings.cache_bytes / 8;
  for (int32_t samples = SCHEDULE_GROWTH; samples <= largest_batch; samples *= SCHEDULE_GROWTH) {
    const size_t bytes = single->memory_bytes * (size_t)samples;
    if (program->schedule_count == MAX_SCHEDULES || bytes > worthwhile) break;
    if (bytes + single->scratch_bytes * (size_t)samples > room) break;
    TRY(add_schedule(program, samples));
  }
  return KILN_OK;
}

bool cpu_has_batched_schedules(const Graph *graph, int32_t largest_batch) {
  return graph_has_free_batch(graph) && largest_batch >= SCHEDULE_GROWTH;
}

// A small network spends its time between its steps, and one that uses each weight only a few times in reading them.
// Any other is nearly as fast one sample at a time, and opens in less memory so.
bool cpu_gains_from_batches(const Graph *graph) {
  enum { SMALL_WEIGHT_BYTES = 2 << 20, FEW_FLOPS_PER_WEIGHT_BYTE = 16 };
  const double bytes = (double)cpu_weight_bytes(graph);
  double flops = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) flops += node_flops(graph->nodes.items[i]);
  return bytes <= SMALL_WEIGHT_BYTES || flops < FEW_FLOPS_PER_WEIGHT_BYTE * bytes;
}

// Enough for each thread to run the largest schedule. Where that is short, several rounds share the cost of a run.
static int32_t count_most_samples(const CpuProgram *program) {
  enum { SHORT_SCHEDULE_ROUNDS = 4 };
  const CpuSchedule *largest = &program->schedules[program->schedule_count - 1];
  const int64_t threads = program->spreads ? program->settings.threads : 1;
  const int64_t rounds = program->schedule_count == MAX_SCHEDULES ? SHORT_SCHEDULE_ROUNDS : 1;
  return (int32_t)max64(program->largest_batch,
                        threads * (program->settings.chooses_batches ? largest->samples * rounds : 1));
}

static kiln_status fill_program(CpuProgram *program, int32_t largest_batch, uint64_t workspace) {
  CpuSettings *settings = &program->settings;
  const size_t node_count = program->graph->nodes.count, threads = (size_t)settings->threads;
  const bool free_batch = graph_has_free_batch(program->graph);
  const uint64_t room = workspace ? workspace : UINT64_MAX;
  settings->variants = arena_copy(&program->arena, settings->variants, node_count);
  program->packed = ARENA_NEW(&program->arena, Packed, node_count);
  if (!settings->variants || !program->packed) return error_status();
  TRY(add_schedules(program, !free_batch ? 1 : settings->chooses_batches ? INT16_MAX : largest_batch, room / threads));
  cpu_program_map_margins(program);

  const CpuSchedule *single = &program->schedules[0];
  const size_t least = single->memory_bytes + single->scratch_bytes * threads;
  if (least > room) {
    return fail(KILN_ERROR_LIMIT,
                "one sample needs %zu bytes of working memory on the CPU; raise --workspace from %llu", least,
                (unsigned long long)workspace);
  }
  const size_t per_thread = single->memory_bytes + single->scratch_bytes;
  program->spreads = free_batch && threads > 1 && per_thread <= LARGEST_SPREAD_SAMPLE && per_thread * threads <= room;
  program->largest_batch = largest_batch;
  program->base.max_samples = free_batch ? count_most_samples(program) : 1;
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
