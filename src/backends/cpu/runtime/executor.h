// Runs a program's schedules: on all threads together, or a share of the batch on each.
#ifndef KILN_BACKENDS_CPU_RUNTIME_EXECUTOR_H
#define KILN_BACKENDS_CPU_RUNTIME_EXECUTOR_H

#include "backends/cpu/select/program.h"
#include "base/pool.h"

typedef struct CpuExecutor {
  Executor base;
  Pool *pool;
  // Each thread's scratch, then the first thread's memory for tensors, and the others' if the program spreads.
  char *pages;
  size_t bytes, scratch_bytes, memory_bytes;
} CpuExecutor;

kiln_status cpu_executor_open(const CpuProgram *program, CpuExecutor **executor);
void cpu_executor_close(CpuExecutor *executor);
void cpu_executor_run(const CpuExecutor *executor, const RunRequest *request);

// Runs one schedule's steps in order `repeats` times, on the first samples of the request or, with none, on whatever
// the memory holds. Lowers each step's entry in `seconds` to the least time that it took.
void cpu_executor_time_steps(const CpuExecutor *executor, const Schedule *schedule, const RunRequest *request,
                             int32_t repeats, double *seconds);

static inline char *executor_scratch(const CpuExecutor *executor, int32_t thread) {
  return executor->pages + executor->scratch_bytes * (size_t)thread;
}
static inline char *executor_memory(const CpuExecutor *executor, int32_t thread) {
  return executor_scratch(executor, executor->base.program->threads) + executor->memory_bytes * (size_t)thread;
}

#endif
