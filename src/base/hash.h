// Checksums, and a hash table from byte strings to pointers.
#ifndef KILN_BASE_HASH_H
#define KILN_BASE_HASH_H

#include "base/arena.h"

// XXH3, whose values are stable, so they may be stored in files.
uint64_t hash_bytes(const void *data, size_t size, uint64_t seed);

// A zeroed Table is empty. It copies its keys and only borrows its values.
typedef struct Table {
  struct TableSlot *slots;
  size_t count, capacity;
  Arena keys;
} Table;

void *table_find(const Table *table, const void *key, size_t size);  // NULL when absent
kiln_status table_store(Table *table, const void *key, size_t size, void *value);
// The same for keys that are strings.
void *table_get(const Table *table, const char *key);
kiln_status table_set(Table *table, const char *key, void *value);
void table_free(Table *table);

#endif
