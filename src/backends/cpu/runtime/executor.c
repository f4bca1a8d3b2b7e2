// The executor. A run only walks lists that were made when the program was compiled.
#include "backends/cpu/runtime/executor.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cpu/runtime/host.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "graph/input_limits.h"

enum { ALL_THREADS = -1, COPY_BYTES_PER_PART = 32 << 10 };

static const CpuProgram *program_of(const CpuExecutor *executor) { return (const CpuProgram *)executor->base.program; }
static size_t padded(size_t bytes) { return (size_t)round_up((int64_t)bytes, CPU_ALIGNMENT) + OVERREAD_BYTES; }

static void prepare_thread(void) { host_flush_subnormals(); }

static void make_room(size_t *room, size_t bytes) {
  if (padded(bytes) > *room) *room = padded(bytes);
}

// What the pages hold is lost when they grow. They then double if they can, so that slowly rising sizes seldom pay for
// fresh pages; those that no run touches cost nothing.
static bool grow_pages(const CpuExecutor *executor, size_t bytes, Pages *pages) {
  if (pages->data && bytes <= pages->bytes) return true;
  const bool huge = program_of(executor)->settings.weight_bytes + executor->memory_bytes >= HUGE_PAGES_FROM;
  size_t doubled = 2 * pages->bytes;
  void *data = bytes < doubled ? host_pages(&doubled, huge) : NULL;
  if (data)
    bytes = doubled;
  else
    data = host_pages(&bytes, huge);
  if (!data) return false;
  host_pages_free(pages->data, pages->bytes);
  *pages = (Pages){data, bytes};
  return true;
}

static bool wants_to_spread(const CpuExecutor *executor, int32_t samples) {
  return program_of(executor)->spreads && samples >= executor->base.program->threads;
}

// Whether each thread has a workspace. Without the memory for that, the threads go on sharing each sample.
static bool can_spread(CpuExecutor *executor, int32_t samples) {
  const size_t others = (size_t)executor->base.program->threads - 1;
  return wants_to_spread(executor, samples) &&
         grow_pages(executor, (executor->scratch_bytes + executor->memory_bytes) * others, &executor->spread);
}

kiln_status cpu_executor_reserve(CpuExecutor *executor, int32_t samples) {
  return !wants_to_spread(executor, samples) || can_spread(executor, samples) ? KILN_OK : error_status();
}

kiln_status cpu_executor_rebind(CpuExecutor *executor, const CpuProgram *program) {
  CpuExecutor next = {{&program->base}, executor->pool, executor->common, executor->spread};
  for (const CpuSchedule *s = program->schedules; s < program->schedules + program->schedule_count; s++) {
    make_room(&next.scratch_bytes, s->scratch_bytes);
    make_room(&next.memory_bytes, s->memory_bytes);
    for (size_t i = 0; i < s->steps.count; i++)
      if (s->steps.items[i]->parts > 1) make_room(&next.shared_scratch_bytes, s->steps.items[i]->scratch_bytes);
  }
  const size_t others = (size_t)program->base.threads - 1;
  if (!grow_pages(&next, next.shared_scratch_bytes * others + next.scratch_bytes + next.memory_bytes, &next.common))
    return error_status();
  *executor = next;
  can_spread(executor, program->largest_batch);  // so that no batch that it was built for allocates
  return KILN_OK;
}

kiln_status cpu_executor_open(const CpuProgram *program, CpuExecutor **executor) {
  return cpu_executor_open_beside(program, NULL, executor);
}

kiln_status cpu_executor_open_beside(const CpuProgram *program, const CpuExecutor *sibling, CpuExecutor **executor) {
  CpuExecutor *opened = HEAP_NEW(CpuExecutor, 1);
  if (!opened) return error_status();
  if (cpu_executor_rebind(opened, program) == KILN_OK)
    opened->pool = sibling ? pool_share(sibling->pool) : pool_create(program->base.threads, prepare_thread);
  if (!opened->pool) {
    cpu_executor_close(opened);
    return error_status();
  }
  *executor = opened;
  return KILN_OK;
}

void cpu_executor_close(CpuExecutor *executor) {
  if (!executor) return;
  pool_free(executor->pool);
  host_pages_free(executor->common.data, executor->common.bytes);
  host_pages_free(executor->spread.data, executor->spread.bytes);
  free(executor);
}

typedef struct SharedPhase {
  CpuExecutor *executor;
  const Step *step;
  int32_t phase;
} SharedPhase;

static void run_part(void *context, int32_t part, int32_t thread) {
  const SharedPhase *shared = context;
  const Job job = {executor_memory(shared->executor, 0),
                   executor_shared_scratch(shared->executor, thread),
                   shared->phase,
                   part,
                   shared->step->parts,
                   &shared->executor->base.failed};
  shared->step->run(shared->step, &job);
}

static void run_step(CpuExecutor *executor, const Step *step, int32_t thread) {
  for (int32_t phase = 0; phase < step->phases; phase++) {
    if (thread == ALL_THREADS)
      pool_run(executor->pool, run_part, &(SharedPhase){executor, step, phase}, step->parts);
    else
      step->run(step, &(Job){executor_memory(executor, thread), executor_scratch(executor, thread), phase, 0, 1,
                             &executor->base.failed});
  }
}

// Where a sample starts in a port's data. A port with no batch is the same for all samples.
static size_t sample_offset(const Port *port, int32_t sample) {
  return port->node->shape.batched ? node_bytes(port->node) * (size_t)sample : 0;
}

typedef struct SharedCopy {
  char *to;
  const char *from;
  int64_t bytes;
  int32_t parts;
  const Node *input;  // of the working graph
  FailedChecks *failed;
} SharedCopy;

static void copy_part(void *context, int32_t part, int32_t thread) {
  const SharedCopy *copy = context;
  const size_t size = type_size(copy->input->type);
  const IndexRange elements = range_of(copy->bytes / (int64_t)size, part, copy->parts);
  const size_t start = (size_t)elements.first * size, count = (size_t)(elements.end - elements.first);
  (void)thread;
  const void *copied = memcpy(copy->to + start, copy->from + start, count * size);
  if (input_leaves_range(copy->input, copied, (size_t)elements.first, count))
    checks_record(copy->failed, CHECK_INPUT_RANGE, copy->input->index);
}

// Threads share a large input as they will share the first layer, so that each finds its rows in its own cache.
static void copy_inputs(CpuExecutor *executor, const CpuSchedule *schedule, const RunRequest *request, int32_t first,
                        int32_t thread) {
  const CpuProgram *program = program_of(executor);
  char *memory = executor_memory(executor, thread == ALL_THREADS ? 0 : thread);
  for (size_t i = 0; i < program->graph->inputs.count; i++) {
    const int64_t bytes = (int64_t)node_bytes(schedule->inputs[i].node);
    if (bytes == 0) continue;
    SharedCopy copy = {
        memory + schedule->inputs[i].offset,
        (char *)request->inputs[i].data + sample_offset(&program->graph->inputs.items[i], first),
        bytes,
        thread == ALL_THREADS ? (int32_t)min64(divide_up(bytes, COPY_BYTES_PER_PART), program->base.threads) : 1,
        schedule->inputs[i].node,
        &executor->base.failed};
    pool_run(executor->pool, copy_part, &copy, copy.parts);
  }
}

static void run_schedule(CpuExecutor *executor, const CpuSchedule *schedule, const RunRequest *request, int32_t first,
                         int32_t thread) {
  const Job job = {executor_memory(executor, thread == ALL_THREADS ? 0 : thread)};
  copy_inputs(executor, schedule, request, first, thread);
  for (size_t i = 0; i < schedule->steps.count; i++) {
    if (request->stops_at_failure && check_failed(&executor->base.failed, CHECK_OUTLIER)) return;
    run_step(executor, schedule->steps.items[i], thread);
  }
  const PortList *ports = &program_of(executor)->graph->outputs;
  for (size_t i = 0; i < ports->count; i++) {
    const Operand *output = &schedule->outputs[i];
    if (node_bytes(output->node) == 0 || (first > 0 && !ports->items[i].node->shape.batched)) continue;
    memcpy((char *)request->outputs[i].data + sample_offset(&ports->items[i], first), operand_data(output, &job),
           node_bytes(output->node));
  }
}

// Part p runs the schedule `rounds` times, on samples of its own.
typedef struct Spread {
  CpuExecutor *executor;
  const CpuSchedule *schedule;
  const RunRequest *request;
  int32_t first, rounds;
} Spread;

static void run_spread(void *context, int32_t part, int32_t thread) {
  const Spread *spread = context;
  for (int32_t round = 0; round < spread->rounds; round++) {
    const int32_t first = spread->first + (part * spread->rounds + round) * spread->schedule->samples;
    run_schedule(spread->executor, spread->schedule, spread->request, first, thread);
  }
}

void cpu_executor_run(CpuExecutor *executor, const RunRequest *request) {
  const CpuProgram *program = program_of(executor);
  const int32_t threads = program->base.threads;
  const uint64_t mode = host_flush_subnormals();
  const bool spreads = can_spread(executor, request->samples);
  int32_t done = 0;
  executor->base.failed = (FailedChecks){0};
  for (int32_t i = program->schedule_count - 1; i >= 0; i--) {
    const CpuSchedule *schedule = &program->schedules[i];
    const int32_t rounds = spreads ? (request->samples - done) / (schedule->samples * threads) : 0;
    if (rounds) pool_run(executor->pool, run_spread, &(Spread){executor, schedule, request, done, rounds}, threads);
    for (done += rounds * threads * schedule->samples; request->samples - done >= schedule->samples;
         done += schedule->samples)
      run_schedule(executor, schedule, request, done, ALL_THREADS);
  }
  host_restore_float_mode(mode);
  for (int32_t *node = executor->base.failed.nodes; node < executor->base.failed.nodes + CHECK_COUNT; node++)
    if (*node && program->origins) *node = program->origins[*node - 1] + 1;
}

void cpu_executor_time_steps(CpuExecutor *executor, const CpuSchedule *schedule, const RunRequest *request,
                             int32_t repeats, double *seconds) {
  const uint64_t mode = host_flush_subnormals();
  for (int32_t repeat = 0; repeat < repeats; repeat++) {
    if (request) copy_inputs(executor, schedule, request, 0, ALL_THREADS);
    for (size_t i = 0; i < schedule->steps.count; i++) {
      const double start = clock_seconds();
      run_step(executor, schedule->steps.items[i], ALL_THREADS);
      const double elapsed = clock_seconds() - start;
      if (elapsed < seconds[i]) seconds[i] = elapsed;
    }
  }
  host_restore_float_mode(mode);
}
