// The store: entries in memory, over the cache.
#include "backends/cuda/compile/store.h"

#include <pthread.h>
#include <stdlib.h>

#include "backends/cuda/compile/cache.h"
#include "base/hash.h"

struct Store {
  pthread_mutex_t lock;  // over all but the cache
  Arena arena;
  Table by_key;
  Cache cache;
  bool has_written;
};

static const Span *entry_for(const Store *store, uint64_t key) { return table_find(&store->by_key, &key, sizeof key); }

// A value that is replaced stays in the arena, since a caller may hold it.
static const Span *remember(Store *store, uint64_t key, Span value) {
  Span *entry = ARENA_NEW(&store->arena, Span, 1);
  if (entry) *entry = (Span){arena_copy(&store->arena, value.data, value.size), value.size};
  return entry && entry->data && table_store(&store->by_key, &key, sizeof key, entry) == KILN_OK ? entry : NULL;
}

kiln_status store_open(Store **result) {
  Store *store = HEAP_NEW(Store, 1);
  if (!store) return error_status();
  pthread_mutex_init(&store->lock, NULL);
  const kiln_status status = cache_open(&store->cache);
  if (status == KILN_OK)
    *result = store;
  else
    store_close(store);
  return status;
}

void store_close(Store *store) {
  if (!store) return;
  if (store->has_written) cache_prune(&store->cache);
  pthread_mutex_destroy(&store->lock);
  table_free(&store->by_key);
  arena_free(&store->arena);
  free(store);
}

static bool find_in_cache(Store *store, uint64_t key, Span *value) {
  Writer file = {0};
  Span cached;
  const bool sound = cache_read(&store->cache, key, &file, &cached);
  pthread_mutex_lock(&store->lock);
  const Span *entry = entry_for(store, key);  // another thread may have been quicker
  if (!entry && sound) entry = remember(store, key, cached);
  if (entry) *value = *entry;
  pthread_mutex_unlock(&store->lock);
  writer_free(&file);
  return entry;
}

bool store_find(Store *store, uint64_t key, Span *value) {
  pthread_mutex_lock(&store->lock);
  const Span *entry = entry_for(store, key);
  if (entry) *value = *entry;
  pthread_mutex_unlock(&store->lock);
  return entry || find_in_cache(store, key, value);
}

kiln_status store_put(Store *store, uint64_t key, Span value) {
  pthread_mutex_lock(&store->lock);
  const bool remembered = remember(store, key, value);
  store->has_written = true;
  pthread_mutex_unlock(&store->lock);
  if (!remembered) return error_status();
  cache_write(&store->cache, key, value);
  return KILN_OK;
}
