// Notes which files are opened, and finds out whether they have changed.
#include "base/sources.h"

#include <stdlib.h>

#include "base/file.h"

void sources_watch(Sources *sources) {
  sources->outer = *kiln_internal_sources();
  *kiln_internal_sources() = sources;
}

void sources_unwatch(Sources *sources) {
  *kiln_internal_sources() = sources->outer;
  sources->outer = NULL;
}

void sources_free(Sources *sources) {
  free(sources->files.items);
  table_free(&sources->by_inode);
  *sources = (Sources){0};
}

static const OpenedFile *find(const Sources *sources, const struct stat *file) {
  const uint64_t key[] = {file->st_dev, file->st_ino};
  return table_find(&sources->by_inode, key, sizeof key);
}

static kiln_status add(Sources *sources, const char *path, const struct stat *opened) {
  Arena *arena = &sources->by_inode.keys;
  OpenedFile *file = ARENA_NEW(arena, OpenedFile, 1);
  if (!file || !(file->path = arena_string(arena, path))) return error_status();
  file->opened = *opened;
  const uint64_t key[] = {opened->st_dev, opened->st_ino};
  TRY(table_store(&sources->by_inode, key, sizeof key, file));
  return LIST_PUSH(&sources->files, file);
}

kiln_status sources_note(const char *path, const struct stat *opened) {
  for (Sources *sources = *kiln_internal_sources(); sources; sources = sources->outer)
    if (!find(sources, opened)) TRY(add(sources, path, opened));
  return KILN_OK;
}

bool sources_include(const Sources *sources, const struct stat *file) {
  const OpenedFile *source = find(sources, file);
  return source && !file_was_written(&source->opened, file);
}

kiln_status sources_check_whole(Sources *sources, kiln_status status) {
  sources_unwatch(sources);
  for (size_t i = 0; i < sources->files.count && status != KILN_ERROR_CANCELLED; i++) {
    const OpenedFile *source = sources->files.items[i];
    struct stat now;
    // Renaming another file into its place leaves the one that was open as it was.
    if (stat(source->path, &now) != 0 || find(sources, &now) != source || !file_was_written(&source->opened, &now))
      continue;
    status = fail(KILN_ERROR_FILE, "%s " FILE_TORN, i ? source->path : "it");
    break;
  }
  sources_free(sources);
  return status;
}
