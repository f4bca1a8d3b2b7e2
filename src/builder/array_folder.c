// Each file is a set of samples of its own, and one is open at a time.
#include "builder/array_folder.h"

#include <dirent.h>
#include <stdlib.h>

#include "graph/bind.h"

typedef struct ArrayFile {
  const char *path;
  int64_t first, count;  // among the folder's samples
} ArrayFile;

typedef struct ArrayFolder {
  LIST(ArrayFile) files;
  size_t open;
  Samples current;
} ArrayFolder;

static kiln_status list_files(Samples *samples, ArrayFolder *folder) {
  struct dirent **entries = NULL;
  const int count = scandir(samples->name, &entries, NULL, alphasort);
  kiln_status status = KILN_OK;
  for (int i = 0; i < count; i++) {
    const char *path = arena_printf(&samples->arena, "%s/%s", samples->name, entries[i]->d_name);
    if (!path) status = error_status();
    if (status == KILN_OK && entries[i]->d_name[0] != '.' && kiln_is_array_file(path))
      status = LIST_PUSH(&folder->files, (ArrayFile){path});
    free(entries[i]);
  }
  free(entries);
  return status;
}

static kiln_status open_file(Samples *samples, size_t index) {
  ArrayFolder *folder = samples->folder;
  samples_close(&folder->current);
  folder->open = index;
  const kiln_status status =
      samples_open(samples->plan, &(SampleSource){folder->files.items[index].path}, &folder->current);
  samples->graph = folder->current.graph;
  return status;
}

static bool has_images(const char *path) {
  kiln_image_list images = {0};
  const bool found = kiln_image_list_add(&images, path) == KILN_OK;
  kiln_image_list_free(&images);
  return found;
}

kiln_status array_folder_open(Samples *samples) {
  if (!graph_has_free_sizes(samples->plan->graph) || has_images(samples->name)) return KILN_OK;
  ArrayFolder *folder = samples->folder = ARENA_NEW(&samples->arena, ArrayFolder, 1);
  TRY(folder ? list_files(samples, folder) : error_status());
  if (!folder->files.count) samples->folder = NULL;
  for (size_t i = 0; i < folder->files.count; i++) {
    TRY(open_file(samples, i));
    folder->files.items[i].first = samples->count;
    samples->count += folder->files.items[i].count = folder->current.count;
  }
  return folder->files.count > 1 ? open_file(samples, 0) : KILN_OK;
}

void array_folder_close(ArrayFolder *folder) {
  if (!folder) return;
  samples_close(&folder->current);
  free(folder->files.items);
}

kiln_status array_folder_load(Samples *samples, int64_t index, Simulator *simulator) {
  ArrayFolder *folder = samples->folder;
  const ArrayFile *files = folder->files.items;
  size_t at = index < files[folder->open].first ? 0 : folder->open;
  while (index >= files[at].first + files[at].count) at++;
  if (at != folder->open) TRY(open_file(samples, at));
  if (folder->current.count != files[at].count)
    return fail(KILN_ERROR_FILE, "%s: it changed while it was being read", files[at].path);
  return samples_load(&folder->current, index - files[at].first, simulator);
}

const Samples *array_folder_current(const ArrayFolder *folder) { return &folder->current; }
