// Allocation, and lists of strings.
#include "memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *allocated(void *block) {
  if (block) return block;
  fputs("kiln: out of memory\n", stderr);
  exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) { return allocated(calloc(count ? count : 1, size)); }
void *reallocate(void *block, size_t count, size_t size) { return allocated(reallocarray(block, count, size)); }

char *format_list(const char *format, va_list arguments) {
  char *text;
  return allocated(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *format_text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_list(format, arguments);
  va_end(arguments);
  return text;
}

void words_take(Words *words, char *word) {
  // The room doubles whenever the count reaches a power of two.
  if ((words->count & (words->count - 1)) == 0)
    words->items = reallocate(words->items, 2 * words->count + 2, sizeof(char *));
  words->items[words->count++] = word;
  words->items[words->count] = NULL;
}

void words_add(Words *words, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  words_take(words, format_list(format, arguments));
  va_end(arguments);
}

void words_split(Words *words, const char *text, char separator) {
  const char *end;
  do {
    end = strchrnul(text, separator);
    words_add(words, "%.*s", (int)(end - text), text);
    text = end + 1;
  } while (*end);
}

char *words_join(const char *const *items, size_t count, const char *separator) {
  size_t length = 0;
  for (size_t i = 0; i < count; i++) length += strlen(items[i]) + strlen(separator);
  char *text = allocate(length + 1, 1), *end = text;
  for (size_t i = 0; i < count; i++) end = stpcpy(stpcpy(end, i ? separator : ""), items[i]);
  return text;
}

void words_free(Words *words) {
  for (size_t i = 0; i < words->count; i++) free((char *)words->items[i]);
  free(words->items);
  *words = (Words){0};
}
