// Arenas and checked heap allocation.
#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

enum { ALIGNMENT = 16, FIRST_CHUNK_BYTES = 1 << 10, CHUNK_BYTES = 32 << 10, CACHE_LINE = 64 };

typedef struct ArenaChunk {
  struct ArenaChunk *previous;
  _Alignas(ALIGNMENT) unsigned char bytes[];
} ArenaChunk;

static void *out_of_memory(size_t count, size_t size) {
  return fail_null(KILN_ERROR_MEMORY, "out of memory: %.0f bytes were needed", (double)count * (double)size);
}

void *arena_array(Arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (!checked_multiply(count, size, &bytes) || bytes > SIZE_MAX / 2) return out_of_memory(count, size);
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (arena->chunk && bytes <= arena->capacity - arena->used) {
    arena->used += bytes;
    return arena->chunk->bytes + arena->used - bytes;
  }
  // Chunks start small, since many arenas stay so. A large block gets one to itself, behind the one that is being
  // filled.
  const size_t usual = arena->capacity < CHUNK_BYTES / 2 ? 2 * arena->capacity + FIRST_CHUNK_BYTES : CHUNK_BYTES;
  const bool alone = arena->chunk && bytes > usual / 4;
  const size_t capacity = alone || bytes > usual ? bytes : usual;
  ArenaChunk *chunk = heap_array(1, sizeof *chunk + capacity);
  if (!chunk) return NULL;
  if (alone) {
    chunk->previous = arena->chunk->previous;
    arena->chunk->previous = chunk;
  } else {
    chunk->previous = arena->chunk;
    *arena = (Arena){chunk, bytes, capacity};
  }
  return chunk->bytes;
}

void *arena_copy(Arena *arena, const void *data, size_t bytes) {
  void *copy = arena_array(arena, 1, bytes + 1);
  if (copy && bytes) memcpy(copy, data, bytes);
  return copy;
}

char *arena_string(Arena *arena, const char *string) { return arena_copy(arena, string, strlen(string)); }

char *arena_printf(Arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *string = arena_array(arena, 1, bytes);
  if (!string) return NULL;
  va_start(arguments, format);
  vsnprintf(string, bytes, format, arguments);
  va_end(arguments);
  return string;
}

void arena_free(Arena *arena) {
  while (arena->chunk) {
    ArenaChunk *previous = arena->chunk->previous;
    free(arena->chunk);
    arena->chunk = previous;
  }
  *arena = (Arena){0};
}

void *heap_array(size_t count, size_t size) {
  size_t bytes;
  void *block = checked_multiply(count, size, &bytes) ? calloc(1, bytes ? bytes : 1) : NULL;
  return block ? block : out_of_memory(count, size);
}

void *heap_aligned(size_t bytes) {
  void *block = NULL;
  return posix_memalign(&block, CACHE_LINE, bytes ? bytes : 1) == 0 ? block : out_of_memory(1, bytes);
}

bool list_reserve(void *items_pointer, size_t *capacity, size_t count, size_t size) {
  if (count <= *capacity) return true;
  size_t grown = *capacity * 2 + 8, bytes;
  if (grown < count) grown = count;
  void *items;
  memcpy(&items, items_pointer, sizeof items);
  items = checked_multiply(grown, size, &bytes) ? realloc(items, bytes) : NULL;
  if (!items) return out_of_memory(grown, size);
  memcpy(items_pointer, &items, sizeof items);
  *capacity = grown;
  return true;
}
