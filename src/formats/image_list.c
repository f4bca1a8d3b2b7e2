// Finds the images in a folder.
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/arena.h"
#include "base/file.h"
#include "formats/image.h"

// The folders being walked, so that a link back into one of them is not followed for ever.
typedef struct Ancestor {
  struct stat about;
  const struct Ancestor *parent;
} Ancestor;

// Formats that cannot be decoded are listed too: their files should be reported, and not silently left out.
static bool has_image_extension(const char *path) {
  static const char *const extensions[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png",  ".bmp",  ".pnm",  ".pbm",
                                           ".pgm", ".ppm",  ".gif", ".tif",  ".tiff", ".webp", ".heic", ".avif"};
  const char *extension = strrchr(path, '.');
  for (size_t i = 0; extension && i < COUNT_OF(extensions); i++)
    if (strcasecmp(extension, extensions[i]) == 0) return true;
  return false;
}

static kiln_status append(kiln_image_list *list, const char *path) {
  if (!list_reserve(&list->paths, &list->capacity, list->count + 1, sizeof(char *))) return error_status();
  list->paths[list->count] = strdup(path);
  if (!list->paths[list->count]) return fail_memory();
  list->count++;
  return KILN_OK;
}

static kiln_status walk(kiln_image_list *list, const char *path, const Ancestor *parent);

static kiln_status visit(kiln_image_list *list, const char *folder, const struct dirent *entry,
                         const Ancestor *ancestors) {
  char *path;
  if (asprintf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", entry->d_name) < 0)
    return fail_memory();
  kiln_status status = KILN_OK;
  if (entry->d_type != DT_REG && file_is_folder(path))
    status = walk(list, path, ancestors);
  else if (has_image_extension(path) || kiln_is_image_file(path))
    status = append(list, path);
  free(path);
  return status;
}

static kiln_status walk(kiln_image_list *list, const char *path, const Ancestor *parent) {
  Ancestor self = {.parent = parent};
  DIR *folder = stat(path, &self.about) == 0 ? opendir(path) : NULL;
  if (!folder) return fail(KILN_ERROR_FILE, "%s: cannot list it: %s", path, strerror(errno));
  bool loops = false;
  for (const Ancestor *other = parent; other; other = other->parent)
    loops = loops || (other->about.st_dev == self.about.st_dev && other->about.st_ino == self.about.st_ino);
  kiln_status status = KILN_OK;
  for (const struct dirent *entry; !loops && status == KILN_OK && (entry = readdir(folder));)
    if (entry->d_name[0] != '.') status = visit(list, path, entry, &self);
  closedir(folder);
  return status;
}

static int compare_paths(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

kiln_status kiln_image_list_add(kiln_image_list *list, const char *path) {
  if (!file_is_folder(path)) return append(list, path);
  const size_t first = list->count;
  TRY(walk(list, path, NULL));
  if (list->count == first) return fail(KILN_ERROR_FILE, "%s: the folder has no JPEG, PNG, BMP or PNM images", path);
  qsort(list->paths + first, list->count - first, sizeof(char *), compare_paths);
  return KILN_OK;
}

void kiln_image_list_free(kiln_image_list *list) {
  for (size_t i = 0; i < list->count; i++) free(list->paths[i]);
  free(list->paths);
  *list = (kiln_image_list){0};
}
