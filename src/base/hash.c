// A hash table with open addressing, over xxHash.
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct TableSlot {
  const void *key;
  size_t size;
  uint64_t hash;
  void *value;
} TableSlot;

uint64_t hash_bytes(const void *data, size_t size, uint64_t seed) { return XXH3_64bits_withSeed(data, size, seed); }

// The slot that holds the key, or the empty one where it belongs.
static TableSlot *slot_for(const Table *table, const void *key, size_t size, uint64_t hash) {
  for (size_t i = hash;; i++) {
    TableSlot *slot = &table->slots[i & (table->capacity - 1)];
    if (!slot->key || (slot->hash == hash && slot->size == size && (!size || memcmp(slot->key, key, size) == 0)))
      return slot;
  }
}

static kiln_status grow(Table *table) {
  Table grown = *table;
  grown.capacity = table->capacity ? table->capacity * 2 : 16;
  grown.slots = HEAP_NEW(TableSlot, grown.capacity);
  if (!grown.slots) return error_status();
  for (size_t i = 0; i < table->capacity; i++) {
    const TableSlot *slot = &table->slots[i];
    if (slot->key) *slot_for(&grown, slot->key, slot->size, slot->hash) = *slot;
  }
  free(table->slots);
  *table = grown;
  return KILN_OK;
}

void *table_find(const Table *table, const void *key, size_t size) {
  return table->count ? slot_for(table, key, size, hash_bytes(key, size, 0))->value : NULL;
}

kiln_status table_store(Table *table, const void *key, size_t size, void *value) {
  if (table->count * 2 >= table->capacity) TRY(grow(table));
  const uint64_t hash = hash_bytes(key, size, 0);
  TableSlot *slot = slot_for(table, key, size, hash);
  if (!slot->key) {
    const void *copy = arena_copy(&table->keys, key, size);
    if (!copy) return error_status();
    *slot = (TableSlot){copy, size, hash, NULL};
    table->count++;
  }
  slot->value = value;
  return KILN_OK;
}

void *table_get(const Table *table, const char *key) { return table_find(table, key, strlen(key)); }
kiln_status table_set(Table *table, const char *key, void *value) {
  return table_store(table, key, strlen(key), value);
}

void table_free(Table *table) {
  free(table->slots);
  arena_free(&table->keys);
  *table = (Table){0};
}
