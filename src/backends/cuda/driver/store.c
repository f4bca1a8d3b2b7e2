// The store: entries in memory, over the plan's section and a folder with one file for each key.
//
// A section is a run of entries, each a 64-bit key, a 64-bit size and the value; the plan's checksum covers it. A file
// is a checksum of its key and value, and then the value. Files appear by rename and are never changed in place, so any
// number of processes may share the folder.
#include "backends/cuda/driver/store.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver/library.h"
#include "base/file.h"
#include "base/hash.h"

typedef struct Entry {
  uint64_t key;
  Span value;
  bool saved, kept;
} Entry;

struct Store {
  pthread_mutex_t lock;  // over all but the folder
  Arena arena;
  Table by_key;
  LIST(Entry *) entries;
  char folder[PATH_MAX - 32];  // empty for no cache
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

static void find_folder(Store *store) {
  static const char *const places[][2] = {{"KILN_CACHE", ""}, {"XDG_CACHE_HOME", "/kiln"}, {"HOME", "/.cache/kiln"}};
  for (size_t i = 0; i < COUNT_OF(places); i++) {
    const char *root = cuda_setting(places[i][0]);
    if (!root) continue;
    const int length = snprintf(store->folder, sizeof store->folder, "%s%s", root, places[i][1]);
    if (length >= (int)sizeof store->folder || strcmp(store->folder, "off") == 0) store->folder[0] = '\0';
    return;
  }
}

kiln_status store_open(Span saved, Store **result) {
  Store *store = HEAP_NEW(Store, 1);
  if (!store) return error_status();
  pthread_mutex_init(&store->lock, NULL);
  find_folder(store);
  const kiln_status status = read_section(store, saved);
  if (status == KILN_OK)
    *result = store;
  else
    store_close(store);
  return status;
}

void store_close(Store *store) {
  if (!store) return;
  pthread_mutex_destroy(&store->lock);
  table_free(&store->by_key);
  arena_free(&store->arena);
  free(store->entries.items);
  free(store);
}

static bool path_for(const Store *store, uint64_t key, char path[PATH_MAX]) {
  snprintf(path, PATH_MAX, "%s/%016" PRIx64, store->folder, key);
  return store->folder[0];
}

static bool find_in_folder(Store *store, uint64_t key, Span *value) {
  char path[PATH_MAX];
  Span file;
  if (!path_for(store, key, path) || file_map(path, &file) != KILN_OK) return false;
  Reader reader = {file};
  const uint64_t checksum = read_u64(&reader);
  const bool sound = !reader.failed && checksum == hash_bytes(reader.rest.data, reader.rest.size, key);
  pthread_mutex_lock(&store->lock);
  const Entry *entry = entry_for(store, key);  // another thread may have been quicker
  if (!entry && sound) entry = remember(store, key, reader.rest);
  if (entry) *value = entry->value;
  pthread_mutex_unlock(&store->lock);
  file_unmap(&file);
  return entry;
}

bool store_find(Store *store, uint64_t key, Span *value) {
  pthread_mutex_lock(&store->lock);
  const Entry *entry = entry_for(store, key);
  if (entry) *value = entry->value;
  pthread_mutex_unlock(&store->lock);
  return entry || find_in_folder(store, key, value);
}

static void write_to_folder(const Store *store, uint64_t key, Span value) {
  char path[PATH_MAX];
  Writer checksum = {0};
  write_u64(&checksum, hash_bytes(value.data, value.size, key));
  if (!checksum.failed && path_for(store, key, path) && folder_create(store->folder) == KILN_OK)
    (void)file_replace_unsynced(path, (Span[]){writer_span(&checksum), value}, 2);
  writer_free(&checksum);
}

kiln_status store_put(Store *store, uint64_t key, Span value) {
  pthread_mutex_lock(&store->lock);
  const bool remembered = remember(store, key, value);
  pthread_mutex_unlock(&store->lock);
  if (!remembered) return error_status();
  write_to_folder(store, key, value);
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
