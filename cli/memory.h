// Memory for a short-lived program: when it runs out, these functions say so and exit.
#ifndef KILN_CLI_MEMORY_H
#define KILN_CLI_MEMORY_H

#include <stdarg.h>
#include <stddef.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

void *allocated(void *block);  // gives back what another allocator gave, unless that is NULL

// Release these with free().
void *allocate(size_t count, size_t size);  // zeroed
void *reallocate(void *block, size_t count, size_t size);
char *format_list(const char *format, va_list arguments);
char *format_text(const char *format, ...) PRINTF_LIKE(1);

// Strings that the list owns. A zeroed list is empty; any other has NULL after its last item.
typedef struct Words {
  const char **items;
  size_t count;
} Words;

void words_add(Words *words, const char *format, ...) PRINTF_LIKE(2);
void words_take(Words *words, char *word);
void words_split(Words *words, const char *text, char separator);
char *words_join(const char *const *items, size_t count, const char *separator);
void words_free(Words *words);

#endif
