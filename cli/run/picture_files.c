// A name cannot say all of a source's path, nor who wrote the file. So each picture carries a PNG comment that marks it
// as Kiln's, with a checksum of that path: pictures get passed around, and should not tell of anyone's folders.
#include "run/picture_files.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARK "kiln run --save-images, from source "

Exit picture_folder_check(const char *folder) {
  char *path = format_text("%s/000000.png", folder);
  if (access(folder, F_OK) != 0) {
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/') length--;
    path[length] = '\0';
  }
  const Exit status = check(kiln_file_check_writable(path));
  free(path);
  return status;
}

static bool was_saved_in(const char *path, const struct stat *folder) {
  char *parent = format_text("%.*s.", (int)(basename(path) - path), path);
  struct stat about;
  const bool is_inside = stat(parent, &about) == 0 && about.st_dev == folder->st_dev && about.st_ino == folder->st_ino;
  free(parent);
  return is_inside && kiln_png_has_comment(path, MARK);
}

Exit picture_sources_add(kiln_image_list *list, const char *path, const char *folder) {
  const size_t first = list->count;
  TRY(check(kiln_image_list_add(list, path)));
  struct stat about;
  if (!folder || stat(folder, &about) != 0) return EXIT_OK;
  size_t kept = first;
  for (size_t i = first; i < list->count; i++) {
    if (was_saved_in(list->paths[i], &about))
      free(list->paths[i]);
    else
      list->paths[kept++] = list->paths[i];
  }
  list->count = kept;
  if (kept > first) return EXIT_OK;
  return failure("%s: --save-images saved this in %s, and would run on its own results; save to another folder", path,
                 folder);
}

// Some file systems take capitals and small letters for the same.
static bool is_taken(const Words *names, const char *name) {
  for (size_t i = 0; i < names->count; i++)
    if (strcasecmp(names->items[i], name) == 0) return true;
  return false;
}

// An output's name comes from the model, so it must not be able to lead elsewhere. That leaves it no hyphen, and so
// "mask_1-2" is no other output's.
void picture_name_output(Words *names, const char *output) {
  char *safe = format_text("%.60s", output);
  for (char *c = safe; *c; c++)
    if (!isalnum((unsigned char)*c) && !(*c & 0x80)) *c = '_';
  words_add(names, is_taken(names, safe) ? "%s-%zu" : "%s", safe, names->count + 1);
  free(safe);
}

// FNV-1a.
static uint64_t checksum_of(const char *source) {
  char *absolute = realpath(source, NULL);
  uint64_t sum = UINT64_C(0xcbf29ce484222325);
  for (const char *c = absolute ? absolute : source; *c; c++) sum = (sum ^ (uint8_t)*c) * UINT64_C(0x100000001b3);
  free(absolute);
  return sum;
}

Exit picture_save(const char *folder, int64_t number, Origin origin, const char *output, const kiln_frame *picture) {
  enum { LONGEST_STEM = 150 };
  if (number == 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
    return failure("%s: cannot create it: %s", folder, strerror(errno));
  const char *name = origin.path ? basename(origin.path) : "frame", *extension = strrchr(name, '.');
  const size_t stem = extension ? (size_t)(extension - name) : strlen(name);
  char *path = format_text("%s/%06" PRId64 "-%.*s-%s.png", folder, number,
                           (int)(stem < LONGEST_STEM ? stem : LONGEST_STEM), name, output);
  char *comment = format_text(MARK "%016" PRIx64, origin.path ? checksum_of(origin.path) : 0);
  const Exit status =
      kiln_is_image_file(path) && !kiln_png_has_comment(path, comment)
          ? failure(
                "%s was not saved from %s, so --save-images does not replace it; move it, or save to another folder",
                path, origin.path ? origin.path : "a stream")
          : check(kiln_image_write_png(path, picture, comment));
  free(comment);
  free(path);
  return status;
}
