// Opens a file by a name that a model gives.
#include "import/beside.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

static size_t folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash + 1 - path) : 0;
}

// Whether a real path lies below the place that `anchor` really is, or with `is_file`, below that file's folder.
static bool lies_below(const char *real, const char *anchor, bool is_file) {
  char *base = realpath(anchor, NULL);
  if (!base) return false;
  size_t length = is_file ? folder_length(base) : strlen(base);
  length -= base[length - 1] == '/';
  const bool is_below = strncmp(real, base, length) == 0 && real[length] == '/';
  free(base);
  return is_below;
}

// A link may lead into the folder where the model itself really is, as in caches that hold every file as a link.
kiln_status import_open_beside(Arena *arena, const char *model, const char *location, int *descriptor,
                               struct stat *opened) {
  const char *folder = arena_printf(arena, "%.*s.", (int)folder_length(model), model);
  const char *path = folder ? arena_printf(arena, "%.*s%s", (int)folder_length(model), model, location) : NULL;
  if (!path) return error_status();
  const bool names_inside = path_stays_inside(location);
  char *real = names_inside ? realpath(path, NULL) : NULL;
  kiln_status status;
  if (names_inside && !real)
    status = fail(KILN_ERROR_FILE, "it is not there; keep it beside the model, under that name");
  else if (!real || !(lies_below(real, folder, false) || lies_below(real, model, true)))
    status =
        fail(KILN_ERROR_FORMAT, "it lies outside the model's folder, and Kiln reads a model's data only from there");
  else
    status = file_open_status(real, descriptor, opened);
  free(real);
  return status;
}
