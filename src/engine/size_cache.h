// The specializations of one engine, which all its contexts share: those that it was built with, those in use, and a
// bounded number of the most recently used others.
#ifndef KILN_ENGINE_SIZE_CACHE_H
#define KILN_ENGINE_SIZE_CACHE_H

#include <pthread.h>

#include "engine/specialization.h"

enum { MOST_IDLE_SIZES = 32 };

typedef struct SizeCache {
  // These never change once the engine is made, so reading them takes no lock. The first is the donor of the others.
  LIST(Specialization *) permanent;

  pthread_mutex_t lock;
  LIST(Specialization *) recent;
  uint64_t clock;
} SizeCache;

// Whether all sizes have one set of kernels and weights, so that one executor moves between them cheaply.
bool sizes_share_kernels(const kiln_engine *engine);

// Finds the specialization at those sizes, or compiles it, and holds it until it is released. Any thread may call
// these.
kiln_status size_cache_acquire(kiln_engine *engine, const SymbolValues *sizes, const int32_t *counts,
                               Specialization **specialization);
void size_cache_retain(kiln_engine *engine, Specialization *held);
void size_cache_release(kiln_engine *engine, Specialization *specialization);  // accepts NULL

// Frees every specialization. No context may be open.
void size_cache_clear(kiln_engine *engine);

#endif
