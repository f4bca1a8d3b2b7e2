// Loads libarchive, which then stays loaded.
#include "formats/libarchive.h"

#include <dlfcn.h>
#include <stddef.h>

#include "base/library.h"

#define SYMBOL(result, name, parameters) {"archive_" #name, offsetof(Libarchive, name)},

kiln_status libarchive_load(Libarchive *functions) {
  static const Symbol symbols[] = {LIBARCHIVE_FUNCTIONS(SYMBOL)};
  void *library = dlopen("libarchive.so.13", RTLD_NOW | RTLD_LOCAL);
  if (library && !library_bind(library, symbols, COUNT_OF(symbols), functions)) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "Kiln reads archives with libarchive 3.2 or later, which is not installed. Unpack the archive, or on "
              "Debian or Ubuntu: sudo apt install libarchive13");
}
