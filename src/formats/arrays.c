// Reads .npy and .npz files for the tools.
#include <kiln/unstable/files.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/sources.h"
#include "formats/npy.h"
#include "formats/zip_archive.h"

typedef struct Arrays {
  kiln_arrays public;
  Span content;
  Arena arena;
} Arrays;

static bool is_zip(Span content) {
  return span_starts_with(content, "PK\3\4", 4) || span_starts_with(content, "PK\5\6", 4);
}

int kiln_is_array_file(const char *path) {
  FileStart buffer;
  const Span start = file_read_start(path, &buffer);
  return npy_detect(start) || is_zip(start);
}

static kiln_status read_member(zip_t *archive, zip_uint64_t index, Arena *arena, kiln_array *array) {
  zip_stat_t about;
  if (zip_stat_index(archive, index, 0, &about) != 0) return fail(KILN_ERROR_FORMAT, "%s", zip_strerror(archive));
  char *name = arena_string(arena, about.name);
  uint8_t *bytes = arena_array(arena, about.size + 1, 1);
  if (!name || !bytes) return error_status();
  char *extension = strrchr(name, '.');
  if (extension && strcmp(extension, ".npy") == 0) *extension = '\0';
  array->name = name;
  zip_file_t *file = zip_fopen_index(archive, index, 0);
  if (!file) return archive_fail_to_open(archive, about.name);
  const bool whole = zip_fread(file, bytes, about.size + 1) == (zip_int64_t)about.size;
  zip_fclose(file);
  if (!whole) return fail(KILN_ERROR_FORMAT, "array %s is damaged; copy or save the file again", name);
  return npy_parse((Span){bytes, about.size}, arena, &array->buffer) == KILN_OK ? KILN_OK
                                                                                : error_context("array %s", name);
}

// What is declared is also the most that gets read.
static kiln_status check_unpacked_size(zip_t *archive, int32_t count, int64_t file_size) {
  const int64_t allowed = max64(LIMIT_NPZ_UNPACKED_BYTES, LIMIT_UNPACKED_RATIO * file_size);
  uint64_t room = (uint64_t)min64(allowed, LIMIT_FILE_BYTES);
  for (int32_t i = 0; i < count; i++) {
    zip_stat_t about;
    if (zip_stat_index(archive, (zip_uint64_t)i, 0, &about) != 0) continue;  // reading it will say so
    if (about.size > room)
      return fail(KILN_ERROR_LIMIT,
                  "its arrays unpack to more than the limit, which is %d MiB or else %d times the file's size, up to "
                  "%d GiB; save them without compression",
                  LIMIT_NPZ_UNPACKED_BYTES >> 20, LIMIT_UNPACKED_RATIO, (int)(LIMIT_FILE_BYTES >> 30));
    room -= about.size;
  }
  return KILN_OK;
}

static kiln_status read_npz(const char *path, Arrays *arrays) {
  zip_t *archive;
  int64_t bytes;
  TRY(archive_open(path, &archive, &bytes));
  const int32_t count = (int32_t)zip_get_num_entries(archive, 0);
  kiln_array *items =
      count ? ARENA_NEW(&arrays->arena, kiln_array, count) : fail_null(KILN_ERROR_FORMAT, "it has no arrays");
  kiln_status status = items ? check_unpacked_size(archive, count, bytes) : error_status();
  for (int32_t i = 0; i < count && status == KILN_OK; i++)
    status = read_member(archive, (zip_uint64_t)i, &arrays->arena, &items[i]);
  archive_close(archive);
  arrays->public = (kiln_arrays){count, items};
  return status;
}

static kiln_status read_arrays(const char *path, Arrays *arrays) {
  if (is_zip(file_read_start(path, &(FileStart){0}))) return read_npz(path, arrays);
  TRY(file_read(path, &arrays->content));
  kiln_array *item = ARENA_NEW(&arrays->arena, kiln_array, 1);
  arrays->public = (kiln_arrays){1, item};
  return item ? npy_parse(arrays->content, &arrays->arena, &item->buffer) : error_status();
}

kiln_status kiln_arrays_read(const char *path, kiln_arrays **arrays) {
  Arrays *result = HEAP_NEW(Arrays, 1);
  if (!result) return error_context("%s", path);
  Sources sources = {0};
  sources_watch(&sources);
  if (sources_check_whole(&sources, read_arrays(path, result)) != KILN_OK) {
    kiln_arrays_free((kiln_arrays *)result);
    return error_context("%s", path);
  }
  *arrays = &result->public;
  return KILN_OK;
}

void kiln_arrays_free(kiln_arrays *arrays) {
  Arrays *self = (Arrays *)arrays;
  if (!self) return;
  file_release(&self->content);
  arena_free(&self->arena);
  free(self);
}
