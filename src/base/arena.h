// Memory: arenas, whose blocks are freed together, and single blocks and arrays on the heap.
// Every function here that returns NULL has recorded the error.
#ifndef KILN_BASE_ARENA_H
#define KILN_BASE_ARENA_H

#include <stddef.h>

#include "base/error.h"

// A zeroed Arena is empty and ready.
typedef struct Arena {
  struct ArenaChunk *chunk;
  size_t used, capacity;
} Arena;

// Zeroed, and aligned for any type.
void *arena_array(Arena *arena, size_t count, size_t size);
#define ARENA_NEW(arena, Type, count) ((Type *)arena_array((arena), (size_t)(count), sizeof(Type)))
// The copy is followed by a zero byte, so it serves for strings too.
void *arena_copy(Arena *arena, const void *data, size_t bytes);
char *arena_string(Arena *arena, const char *string);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
void arena_free(Arena *arena);

// Zeroed; release with free().
void *heap_array(size_t count, size_t size);
#define HEAP_NEW(Type, count) ((Type *)heap_array((size_t)(count), sizeof(Type)))
// Aligned to a cache line and not zeroed; release with free().
void *heap_aligned(size_t bytes);

// A growing array on the heap. A zeroed one is empty; release with free(list.items).
#define LIST(Type)          \
  struct {                  \
    Type *items;            \
    size_t count, capacity; \
  }
// Appends its last argument, which may be a compound literal, and evaluates to a status.
#define LIST_PUSH(list, ...)                                                                              \
  (list_reserve(&(list)->items, &(list)->capacity, (list)->count + 1, sizeof(__typeof__(*(list)->items))) \
       ? ((list)->items[(list)->count++] = (__VA_ARGS__), KILN_OK)                                        \
       : KILN_ERROR_MEMORY)
bool list_reserve(void *items_pointer, size_t *capacity, size_t count, size_t size);

#endif
