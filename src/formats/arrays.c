// Reads .npy and .npz files for the tools.
#include <kiln/unstable/files.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "base/file.h"
#include "base/sources.h"
#include "formats/npy.h"
#include "formats/unpacking.h"
#include "formats/zip_archive.h"

enum { LARGEST_IN_MEMORY = 16 << 20 };

typedef struct Arrays {
  kiln_arrays public;
  Span content;  // the file, or the part of it that was fetched last
  // Of an array that stays on disk.
  int descriptor;
  struct stat opened;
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
static uint64_t declared_bytes(zip_t *archive, int32_t count) {
  uint64_t total = 0;
  for (int32_t i = 0; i < count; i++) {
    zip_stat_t about;
    if (zip_stat_index(archive, (zip_uint64_t)i, 0, &about) != 0) continue;  // reading it will say so
    if (__builtin_add_overflow(total, about.size, &total)) return UINT64_MAX;
  }
  return total;
}

static kiln_status read_npz(const char *path, Arrays *arrays) {
  zip_t *archive;
  int64_t bytes;
  TRY(archive_open(path, &archive, &bytes));
  const int32_t count = (int32_t)zip_get_num_entries(archive, 0);
  kiln_array *items =
      count ? ARENA_NEW(&arrays->arena, kiln_array, count) : fail_null(KILN_ERROR_FORMAT, "it has no arrays");
  kiln_status status =
      items ? check_unpacked_size("its arrays", declared_bytes(archive, count), bytes, LIMIT_NPZ_UNPACKED_BYTES)
            : error_status();
  for (int32_t i = 0; i < count && status == KILN_OK; i++)
    status = read_member(archive, (zip_uint64_t)i, &arrays->arena, &items[i]);
  archive_close(archive);
  arrays->public = (kiln_arrays){count, items};
  return status;
}

// Leaves the file open, and the buffer without data, if the array is to stay on disk.
static kiln_status open_npy(const char *path, Arrays *arrays, kiln_buffer *array) {
  TRY(file_open_status(path, &arrays->descriptor, &arrays->opened));
  if (arrays->opened.st_size > LARGEST_IN_MEMORY) {
    FileStart start;
    bool has_plain_rows;
    TRY(file_read_at(arrays->descriptor, 0, start.bytes, sizeof start.bytes));
    TRY(npy_describe((Span){start.bytes, sizeof start.bytes}, (size_t)arrays->opened.st_size, array, &has_plain_rows));
    if (has_plain_rows) return KILN_OK;
  }
  close(arrays->descriptor);
  arrays->descriptor = -1;
  TRY(file_read(path, &arrays->content));
  return npy_parse(arrays->content, &arrays->arena, array);
}

static kiln_status read_arrays(const char *path, Arrays *arrays) {
  if (is_zip(file_read_start(path, &(FileStart){0}))) return read_npz(path, arrays);
  kiln_array *item = ARENA_NEW(&arrays->arena, kiln_array, 1);
  arrays->public = (kiln_arrays){1, item};
  return item ? open_npy(path, arrays, &item->buffer) : error_status();
}

kiln_status kiln_arrays_open(const char *path, kiln_arrays **arrays) {
  Arrays *result = HEAP_NEW(Arrays, 1);
  if (!result) return error_context("%s", path);
  result->descriptor = -1;
  Sources sources = {0};
  sources_watch(&sources);
  if (sources_check_whole(&sources, read_arrays(path, result)) != KILN_OK) {
    kiln_arrays_free((kiln_arrays *)result);
    return error_context("%s", path);
  }
  *arrays = &result->public;
  return KILN_OK;
}

kiln_status kiln_arrays_fetch(kiln_arrays *arrays, const kiln_buffer *array, size_t offset, size_t bytes, void **data) {
  Arrays *self = (Arrays *)arrays;
  if (offset > array->bytes || bytes > array->bytes - offset)
    return fail(KILN_ERROR_ARGUMENT, "the part lies outside the array");
  if (array->data) {
    *data = (char *)array->data + offset;
    return KILN_OK;
  }
  if (self->content.size < bytes || !self->content.data) {
    file_release(&self->content);
    if (!(self->content.data = heap_aligned(bytes))) return error_status();
    self->content.size = bytes;
  }
  const size_t start = (size_t)self->opened.st_size - self->public.items[0].buffer.bytes;
  TRY(file_read_unchanged(self->descriptor, &self->opened, start + offset, (void *)self->content.data, bytes));
  *data = (void *)self->content.data;
  return KILN_OK;
}

void kiln_arrays_free(kiln_arrays *arrays) {
  Arrays *self = (Arrays *)arrays;
  if (!self) return;
  if (self->descriptor >= 0) close(self->descriptor);
  file_release(&self->content);
  arena_free(&self->arena);
  free(self);
}
