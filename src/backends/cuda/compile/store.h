// Remembers compiled code and tuning results under keys that hash all that they depend on. It holds them in memory,
// and in the cache for later builds. Any thread may call it.
#ifndef KILN_BACKENDS_CUDA_STORE_H
#define KILN_BACKENDS_CUDA_STORE_H

#include "base/bytes.h"

typedef struct Store Store;

kiln_status store_open(Store **store);
void store_close(Store *store);

// What these two hand out or copy lives as long as the store.
bool store_find(Store *store, uint64_t key, Span *value);
kiln_status store_put(Store *store, uint64_t key, Span value);

#endif
