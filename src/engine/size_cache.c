// A new size is specialized outside the lock, so that it does not hold up runs at other sizes. Two threads may then
// specialize the same size, and the later one's work is thrown away.
#include "engine/size_cache.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/engine.h"

// For when each size may have its own copy of the weights.
enum { IDLE_WEIGHT_BYTES = 256 << 20 };

bool sizes_share_kernels(const kiln_engine *engine) {
  const Backend *backend = engine->device.backend;
  return backend->rebind && (engine->first_is_template || !backend->takes_free_sizes);
}

static int64_t idle_limit(const kiln_engine *engine) {
  if (sizes_share_kernels(engine)) return MOST_IDLE_SIZES;
  const Graph *graph = engine->plan.graph;
  int64_t bytes = 1;
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_CONSTANT) bytes += (int64_t)node_bytes(graph->nodes.items[i]);
  return max64(1, min64(IDLE_WEIGHT_BYTES / bytes, MOST_IDLE_SIZES));
}

// The kernels that suit one size mostly suit those within a small factor of it.
static const Specialization *nearest_permanent(const kiln_engine *engine, const SymbolValues *sizes) {
  const SizeCache *cache = &engine->cache;
  const Specialization *nearest = cache->permanent.items[0];
  double least = INFINITY;
  for (size_t i = 0; i < cache->permanent.count; i++) {
    double distance = 0;
    for (int32_t s = BATCH_SYMBOL + 1; s < engine->sizes.symbol_count; s++)
      distance += fabs(log((double)sizes->of[s] / (double)cache->permanent.items[i]->sizes.of[s]));
    if (distance >= least) continue;
    least = distance;
    nearest = cache->permanent.items[i];
  }
  return nearest;
}

static Specialization *specialize(const kiln_engine *engine, const SymbolValues *sizes, const int32_t *counts) {
  Specialization *specialization = specialization_bind(engine, sizes, counts);
  if (!specialization || engine->partitions) return specialization;
  CompileRequest request = specialization_request(engine, specialization);
  request.donor = nearest_permanent(engine, sizes)->program;
  if (engine->device.backend->compile(&request, &specialization->program) == KILN_OK) return specialization;
  error_at_sizes(engine, sizes);
  specialization_free(engine, specialization);
  return NULL;
}

// Takes a hold on the one at those sizes. If there is none, `fresh` becomes it, unless that is NULL.
static Specialization *hold_recent(kiln_engine *engine, const SymbolValues *sizes, const int32_t *counts,
                                   Specialization *fresh) {
  SizeCache *cache = &engine->cache;
  Specialization *found = NULL;
  pthread_mutex_lock(&cache->lock);
  for (size_t i = 0; i < cache->recent.count && !found; i++)
    if (specialization_is_at(engine, cache->recent.items[i], sizes, counts)) found = cache->recent.items[i];
  if (!found && fresh && LIST_PUSH(&cache->recent, fresh) == KILN_OK) found = fresh;
  if (found) found->users++;
  pthread_mutex_unlock(&cache->lock);
  return found;
}

kiln_status size_cache_acquire(kiln_engine *engine, const SymbolValues *sizes, const int32_t *counts,
                               Specialization **specialization) {
  SizeCache *cache = &engine->cache;
  for (size_t i = engine->first_is_template; i < cache->permanent.count; i++) {
    *specialization = cache->permanent.items[i];
    if (specialization_is_at(engine, *specialization, sizes, counts)) return KILN_OK;
  }
  if ((*specialization = hold_recent(engine, sizes, counts, NULL))) return KILN_OK;
  Specialization *fresh = specialize(engine, sizes, counts);
  *specialization = fresh ? hold_recent(engine, sizes, counts, fresh) : NULL;
  if (*specialization != fresh) specialization_free(engine, fresh);
  return *specialization ? KILN_OK : error_status();
}

void size_cache_retain(kiln_engine *engine, Specialization *held) {
  if (!held->is_permanent) hold_recent(engine, &held->sizes, held->counts, NULL);
}

// Removes the least recently used one if too many are idle.
static Specialization *evict(const kiln_engine *engine, SizeCache *cache) {
  Specialization **oldest = NULL;
  int64_t idle = 0;
  for (Specialization **entry = cache->recent.items; entry < cache->recent.items + cache->recent.count; entry++) {
    if ((*entry)->users) continue;
    idle++;
    if (!oldest || (*entry)->last_use < (*oldest)->last_use) oldest = entry;
  }
  if (!oldest || idle <= idle_limit(engine)) return NULL;
  Specialization *evicted = *oldest;
  *oldest = cache->recent.items[--cache->recent.count];
  return evicted;
}

void size_cache_release(kiln_engine *engine, Specialization *specialization) {
  if (!specialization || specialization->is_permanent) return;
  SizeCache *cache = &engine->cache;
  pthread_mutex_lock(&cache->lock);
  specialization->users--;
  specialization->last_use = ++cache->clock;
  Specialization *evicted = evict(engine, cache);
  pthread_mutex_unlock(&cache->lock);
  specialization_free(engine, evicted);
}

// Donors go last.
void size_cache_clear(kiln_engine *engine) {
  SizeCache *cache = &engine->cache;
  while (cache->recent.count) specialization_free(engine, cache->recent.items[--cache->recent.count]);
  while (cache->permanent.count) specialization_free(engine, cache->permanent.items[--cache->permanent.count]);
  free(cache->recent.items);
  free(cache->permanent.items);
  cache->recent = (__typeof__(cache->recent)){0};
  cache->permanent = (__typeof__(cache->permanent)){0};
  engine->program = NULL;
}
