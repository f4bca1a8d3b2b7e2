// Looks up a library's functions.
#include "base/library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

const char *library_bind(void *library, const Symbol *symbols, size_t count, void *functions) {
  for (size_t i = 0; i < count; i++) {
    void *address = dlsym(library, symbols[i].name);
    if (!address && symbols[i].need == REQUIRED) return symbols[i].name;
    memcpy((char *)functions + symbols[i].offset, &address, sizeof address);
  }
  return NULL;
}

const char *environment_setting(const char *name) {
  const char *value = secure_getenv(name);
  return value && *value ? value : NULL;
}
