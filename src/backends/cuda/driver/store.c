// The store: entries in memory, over the plan's section and the cache.
//
// A section is a run of entries, each a 64-bit key, a 64-bit size and the value; the plan's checksum covers it.
#include "backends/cuda/driver/store.h"

#include <pthread.h>
#include <stdlib.h>

#include "backends/cuda/driver/cache.h"
#include "base/hash.h"

typedef struct Entry {
  uint64_t key;
  Span value;
  bool saved, kept;
} Entry;

struct Store {
  pthread_mutex_t lock;  // over all but the cache
  Arena arena;
  Table by_key;
  LIST(Entry *) entries;
  Cache cache;
  bool has_written;
};

static Entry *entry_for(const Store *store, uint64_t key) { return table_find(&store->by_key, &key, sizeof key); }

// A value that is replaced stays in the arena, since a caller may hold it.
static Entry *remember(Store *store, uint64_t key, Span value) {
  Entry *entry = entry_for(store, key);
  if (entry && entry->value.size == value.size && span_starts_with(entry->value, value.data, value.size)) return entry;
  const Span copy = {arena_copy(&store->arena, value.data, value.size), value.size};
  if (!copy.data) return NULL;
  if (!entry) {
    entry = ARENA_NEW(&store->arena, Entry, 1);
    if (!entry || LIST_PUSH(&store->entries, entry) != KILN_OK) return NULL;
    if (table_store(&store->by_key, &key, sizeof key, entry) != KILN_OK) return NULL;
  }
  *entry = (Entry){key, copy, false, entry->kept};
  return entry;
}

static kiln_status read_section(Store *store, Span saved) {
  for (Reader reader = {saved}; reader.rest.size;) {
    const uint64_t key = read_u64(&reader);
    const Span value = read_span(&reader, read_u64(&reader));
    if (reader.failed) break;
    Entry *entry = remember(store, key, value);
    if (!entry) return error_status();
    entry->saved = true;
  }
  return KILN_OK;
}

kiln_status store_open(Span saved, Store **result) {
  Store *store = HEAP_NEW(Store, 1);
  if (!store) return error_status();
  pthread_mutex_init(&store->lock, NULL);
  kiln_status status = cache_open(&store->cache);
  if (status == KILN_OK) status = read_section(store, saved);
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
  free(store->entries.items);
  free(store);
}

static bool find_in_cache(Store *store, uint64_t key, Span *value) {
  Writer file = {0};
  Span cached;
  const bool sound = cache_read(&store->cache, key, &file, &cached);
  pthread_mutex_lock(&store->lock);
  const Entry *entry = entry_for(store, key);  // another thread may have been quicker
  if (!entry && sound) entry = remember(store, key, cached);
  if (entry) *value = entry->value;
  pthread_mutex_unlock(&store->lock);
  writer_free(&file);
  return entry;
}

bool store_find(Store *store, uint64_t key, Span *value) {
  pthread_mutex_lock(&store->lock);
  const Entry *entry = entry_for(store, key);
  if (entry) *value = entry->value;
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

static pthread_mutex_t *lock_of(const Store *store) { return (pthread_mutex_t *)&store->lock; }

bool store_was_saved(const Store *store, uint64_t key) {
  pthread_mutex_lock(lock_of(store));
  const Entry *entry = entry_for(store, key);
  const bool saved = entry && entry->saved;
  pthread_mutex_unlock(lock_of(store));
  return saved;
}

void store_keep(Store *store, uint64_t key) {
  pthread_mutex_lock(&store->lock);
  Entry *entry = entry_for(store, key);
  if (entry) entry->kept = true;
  pthread_mutex_unlock(&store->lock);
}

static int compare_keys(const void *left, const void *right) {
  const uint64_t a = (*(Entry *const *)left)->key, b = (*(Entry *const *)right)->key;
  return (a > b) - (a < b);
}

// In the order of the keys, so that a plan does not depend on which thread finished first.
kiln_status store_save(const Store *store, Writer *saved) {
  pthread_mutex_lock(lock_of(store));
  if (store->entries.count) qsort(store->entries.items, store->entries.count, sizeof(Entry *), compare_keys);
  for (size_t i = 0; i < store->entries.count; i++) {
    const Entry *entry = store->entries.items[i];
    if (!entry->kept) continue;
    write_u64(saved, entry->key);
    write_u64(saved, entry->value.size);
    write_bytes(saved, entry->value.data, entry->value.size);
  }
  pthread_mutex_unlock(lock_of(store));
  return writer_status(saved);
}
