// The runner holds its current specialization once, and each prepared one once more.
#include "engine/runner.h"

#include <stdlib.h>

#include "engine/fallback.h"

bool runner_is_at(const Runner *runner, const SymbolValues *sizes, const int32_t *counts) {
  const kiln_engine *engine = runner->engine;
  return runner->current && (!engine->has_free_sizes || specialization_is_at(engine, runner->current, sizes, counts));
}

static kiln_status open_executor(const Runner *runner, const Backend *backend, const Program *program,
                                 Executor **executor) {
  const bool shares = runner->sibling && backend->open_beside && backend == runner->engine->device.backend;
  return shares ? backend->open_beside(program, runner->sibling, executor) : backend->open(program, executor);
}

static const PreparedSize *find_prepared(const Runner *runner, const Specialization *specialization) {
  for (size_t i = 0; i < runner->prepared.count; i++)
    if (runner->prepared.items[i].specialization == specialization) return &runner->prepared.items[i];
  return NULL;
}

static kiln_status find_executor(const Runner *runner, const Specialization *next, Executor **executor) {
  const Backend *backend = runner->engine->device.backend;
  const PreparedSize *prepared = find_prepared(runner, next);
  const bool rebinds = sizes_share_kernels(runner->engine);
  *executor = rebinds ? runner->own : prepared ? prepared->executor : NULL;
  if (!*executor) return open_executor(runner, backend, next->program, executor);
  return rebinds ? backend->rebind(*executor, next->program) : KILN_OK;
}

// `next` is the executor that stays open, or NULL.
static void leave_current(Runner *runner, const Executor *next) {
  const PreparedSize *prepared = find_prepared(runner, runner->current);
  if (runner->fallback) runner->fallback_backend->close(runner->fallback);
  runner->fallback = NULL;
  if (runner->own && runner->own != next && !(prepared && prepared->executor))
    runner->engine->device.backend->close(runner->own);
  size_cache_release(runner->engine, runner->current);
}

kiln_status runner_move(Runner *runner, const SymbolValues *sizes, const int32_t *counts) {
  Specialization *next;
  Executor *executor;
  if (engine_binds_counts(runner->engine) && !runner->size_values &&
      !(runner->size_values = HEAP_NEW(double, runner->engine->sizes.expressions.count)))
    return error_status();
  TRY(size_cache_acquire(runner->engine, sizes, counts, &next));
  if (find_executor(runner, next, &executor) != KILN_OK) {
    size_cache_release(runner->engine, next);
    return error_at_sizes(runner->engine, sizes);
  }
  leave_current(runner, executor);
  runner->current = next;
  runner->executor = runner->own = executor;
  if (runner->stays_in_fp32 && runner_open_fallback(runner) == KILN_OK &&
      runner->fallback_backend == runner->engine->device.backend)
    runner->executor = runner->fallback;
  return KILN_OK;
}

kiln_status runner_keep(Runner *runner) {
  if (find_prepared(runner, runner->current)) return KILN_OK;
  Executor *executor = sizes_share_kernels(runner->engine) ? NULL : runner->own;
  TRY(LIST_PUSH(&runner->prepared, (PreparedSize){runner->current, executor}));
  size_cache_retain(runner->engine, runner->current);
  return KILN_OK;
}

kiln_status runner_open_fallback(Runner *runner) {
  if (runner->fallback) return KILN_OK;
  const Fallback *fallback;
  Executor *executor;
  TRY(engine_fallback(runner->engine, runner->current, &fallback));
  TRY(open_executor(runner, fallback->backend, fallback->program, &executor));
  runner->fallback_backend = fallback->backend;
  runner->fallback_graph = fallback->bound ? fallback->bound : runner->engine->fp32_graph;
  runner->fallback = executor;
  return KILN_OK;
}

void runner_close(Runner *runner) {
  leave_current(runner, NULL);
  for (size_t i = 0; i < runner->prepared.count; i++) {
    if (runner->prepared.items[i].executor) runner->engine->device.backend->close(runner->prepared.items[i].executor);
    size_cache_release(runner->engine, runner->prepared.items[i].specialization);
  }
  free(runner->prepared.items);
  free(runner->size_values);
}
