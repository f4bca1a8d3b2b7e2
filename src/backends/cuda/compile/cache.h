// The cache: a folder with one file for each key, which any number of threads and processes may share. It never fails,
// since one that is damaged, full or read-only only makes builds slower.
#ifndef KILN_BACKENDS_CUDA_CACHE_H
#define KILN_BACKENDS_CUDA_CACHE_H

#include <limits.h>

#include "base/bytes.h"

typedef struct Cache {
  char folder[PATH_MAX - 32];  // empty for no cache
  int64_t capacity;            // in bytes
} Cache;

// Reads the settings, and fails only if one makes no sense.
kiln_status cache_open(Cache *cache);
// Gives the value, which lies in `file`. The caller frees that, whether or not there is a value.
bool cache_read(const Cache *cache, uint64_t key, Writer *file, Span *value);
void cache_write(const Cache *cache, uint64_t key, Span value);
// Deletes the entries that have gone unused for longest, until the rest are within the capacity.
void cache_prune(const Cache *cache);

#endif
