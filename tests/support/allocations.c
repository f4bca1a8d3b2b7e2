// The wrappers of the allocators.
#include "support/allocations.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "base/arena.h"

Allocations allocations;

static bool may_allocate(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static _Thread_local bool observing;
  if (observing) return true;
  pthread_mutex_lock(&lock);
  const int64_t number = ++allocations.count;
  observing = true;
  if (allocations.observe) allocations.observe();
  observing = false;
  pthread_mutex_unlock(&lock);
  if (number == allocations.failing) errno = ENOMEM;
  return number != allocations.failing;
}

static bool arena_has_room(void) { return !allocations.in_arenas || may_allocate(); }

#define WRAP(Result, name, parameters, arguments, allowed, failure) \
  Result __real_##name parameters;                                  \
  Result __wrap_##name parameters;                                  \
  Result __wrap_##name parameters { return allowed() ? __real_##name arguments : (failure); }
#define NO_ROOM fail_null(KILN_ERROR_MEMORY, "out of memory")

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses these names
WRAP(void *, malloc, (size_t bytes), (bytes), may_allocate, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), may_allocate, NULL)
WRAP(void *, realloc, (void *block, size_t bytes), (block, bytes), may_allocate, NULL)
WRAP(int, posix_memalign, (void **block, size_t alignment, size_t bytes), (block, alignment, bytes), may_allocate,
     ENOMEM)
WRAP(char *, strdup, (const char *text), (text), may_allocate, NULL)
WRAP(void *, mmap, (void *place, size_t bytes, int access, int flags, int descriptor, off_t offset),
     (place, bytes, access, flags, descriptor, offset), may_allocate, MAP_FAILED)
WRAP(void *, arena_array, (Arena * arena, size_t count, size_t size), (arena, count, size), arena_has_room, NO_ROOM)
WRAP(void *, arena_copy, (Arena * arena, const void *data, size_t bytes), (arena, data, bytes), arena_has_room, NO_ROOM)
WRAP(char *, arena_string, (Arena * arena, const char *text), (arena, text), arena_has_room, NO_ROOM)
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
