// Runs a program's schedules: on all threads together, or a share of the batch on each.
#ifndef KILN_BACKENDS_CPU_RUNTIME_EXECUTOR_H
#define KILN_BACKENDS_CPU_RUNTIME_EXECUTOR_H

#include "backends/cpu/runtime/program.h"
#include "base/pool.h"

typedef struct Pages {
  char *data;
  size_t bytes;
} Pages;

// A thread that runs a whole schedule has a workspace: scratch, and then memory for the tensors. The caller's thread
// always has one, whose tensors all threads work on when they share a step. For that the others need only scratch.
typedef struct CpuExecutor {
  Executor base;
  Pool *pool;
  Pages common;  // the other threads' scratch for shared steps, and then the first workspace
  Pages spread;  // the other threads' workspaces, from the first batch that is large enough to need them
  size_t shared_scratch_bytes, scratch_bytes, memory_bytes;
} CpuExecutor;

kiln_status cpu_executor_open(const CpuProgram *program, CpuExecutor **executor);
// The same with the threads of another executor, unless that is NULL.
kiln_status cpu_executor_open_beside(const CpuProgram *program, const CpuExecutor *sibling, CpuExecutor **executor);
// These two are as `rebind` and `reserve` in a Backend.
kiln_status cpu_executor_rebind(CpuExecutor *executor, const CpuProgram *program);
kiln_status cpu_executor_reserve(CpuExecutor *executor, int32_t samples);
void cpu_executor_close(CpuExecutor *executor);
void cpu_executor_run(CpuExecutor *executor, const RunRequest *request);

// Runs one schedule's steps in order `repeats` times, on the first samples of the request or, with none, on whatever
// the memory holds. Lowers each step's entry in `seconds` to the least time that it took.
void cpu_executor_time_steps(CpuExecutor *executor, const CpuSchedule *schedule, const RunRequest *request,
                             int32_t repeats, double *seconds);

// A thread's scratch for its part of a shared step. The first thread comes last, where its workspace starts.
static inline char *executor_shared_scratch(const CpuExecutor *executor, int32_t thread) {
  return executor->common.data +
         executor->shared_scratch_bytes * (size_t)(executor->base.program->threads - 1 - thread);
}
// The two parts of a thread's workspace.
static inline char *executor_scratch(const CpuExecutor *executor, int32_t thread) {
  if (thread == 0) return executor_shared_scratch(executor, 0);
  return executor->spread.data + (executor->scratch_bytes + executor->memory_bytes) * (size_t)(thread - 1);
}
static inline char *executor_memory(const CpuExecutor *executor, int32_t thread) {
  return executor_scratch(executor, thread) + executor->scratch_bytes;
}

#endif
