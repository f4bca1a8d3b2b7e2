// Remembers compiled code and tuning results under keys that hash all that they depend on. It looks in the plan's saved
// section, then in the cache. Any thread may call it.
#ifndef KILN_BACKENDS_CUDA_STORE_H
#define KILN_BACKENDS_CUDA_STORE_H

#include "base/bytes.h"

typedef struct Store Store;

kiln_status store_open(Span saved, Store **store);
void store_close(Store *store);

// What these two hand out or copy lives as long as the store.
bool store_find(Store *store, uint64_t key, Span *value);
kiln_status store_put(Store *store, uint64_t key, Span value);
// Whether the plan's own section has the entry.
bool store_was_saved(const Store *store, uint64_t key);
// Marks an entry for store_save, which writes the next plan's section.
void store_keep(Store *store, uint64_t key);
kiln_status store_save(const Store *store, Writer *saved);

#endif
