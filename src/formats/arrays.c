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

// A large array in a .npz file, which is unpacked as it is fetched.
typedef struct Member {
  zip_file_t *file;
  size_t position;  // among its elements' bytes
  size_t header_bytes;
  Span part;  // that was fetched last
} Member;

typedef struct Arrays {
  kiln_arrays public;
  Span content;  // the file, or the part of it that was fetched last
  // Of an array that stays on disk.
  int descriptor;
  struct stat opened;
  // Of a .npz file whose large arrays stay on disk.
  zip_t *archive;
  Member *members;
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

static kiln_status fail_for_damage(const kiln_array *array) {
  return fail(KILN_ERROR_FORMAT, "array %s is damaged; copy or save the file again", array->name);
}

// libzip checks the checksum when a read meets the entry's end.
static bool skip_to_end(zip_file_t *file, uint64_t left) {
  char passed[1 << 16];
  zip_int64_t count;
  while ((count = zip_fread(file, passed, sizeof passed)) > 0 && (uint64_t)count <= left) left -= (uint64_t)count;
  return count == 0 && left == 0;
}

// Leaves `header_bytes` at 0 if the array's rows cannot be used as they are stored. Otherwise it reads the whole entry
// once, so that damage is found before any result is given.
static kiln_status describe_member(zip_t *archive, const zip_stat_t *about, kiln_array *array, Member *member) {
  zip_file_t *file = zip_fopen_index(archive, about->index, 0);
  if (!file) return archive_fail_to_open(archive, about->name);
  FileStart start;
  bool has_plain_rows = false;
  kiln_status status =
      zip_fread(file, start.bytes, sizeof start.bytes) == sizeof start.bytes ? KILN_OK : fail_for_damage(array);
  if (status == KILN_OK &&
      npy_describe((Span){start.bytes, sizeof start.bytes}, about->size, &array->buffer, &has_plain_rows) != KILN_OK)
    status = error_context("array %s", array->name);
  if (status == KILN_OK && has_plain_rows && !skip_to_end(file, about->size - sizeof start.bytes))
    status = fail_for_damage(array);
  zip_fclose(file);
  const size_t header_bytes = about->size - array->buffer.bytes;
  if (has_plain_rows && header_bytes <= sizeof start.bytes) member->header_bytes = header_bytes;
  return status;
}

// With a `member` a large array may stay on disk.
static kiln_status read_member(zip_t *archive, zip_uint64_t index, Arena *arena, kiln_array *array, Member *member) {
  zip_stat_t about;
  if (zip_stat_index(archive, index, 0, &about) != 0) return fail(KILN_ERROR_FORMAT, "%s", zip_strerror(archive));
  char *name = arena_string(arena, about.name);
  if (!name) return error_status();
  char *extension = strrchr(name, '.');
  if (extension && strcmp(extension, ".npy") == 0) *extension = '\0';
  array->name = name;
  if (member && about.size > LARGEST_IN_MEMORY) TRY(describe_member(archive, &about, array, member));
  if (member && member->header_bytes) return KILN_OK;
  uint8_t *bytes = arena_array(arena, about.size + 1, 1);
  if (!bytes) return error_status();
  zip_file_t *file = zip_fopen_index(archive, index, 0);
  if (!file) return archive_fail_to_open(archive, about.name);
  const bool whole = zip_fread(file, bytes, about.size + 1) == (zip_int64_t)about.size;
  zip_fclose(file);
  if (!whole) return fail_for_damage(array);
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

static kiln_status read_npz(const char *path, bool in_order, Arrays *arrays) {
  zip_t *archive;
  int64_t bytes;
  TRY(archive_open(path, &archive, &bytes));
  const int32_t count = (int32_t)zip_get_num_entries(archive, 0);
  kiln_array *items =
      count ? ARENA_NEW(&arrays->arena, kiln_array, count) : fail_null(KILN_ERROR_FORMAT, "it has no arrays");
  kiln_status status =
      items ? check_unpacked_size("its arrays", declared_bytes(archive, count), bytes, LIMIT_NPZ_UNPACKED_BYTES)
            : error_status();
  if (status == KILN_OK && in_order && !(arrays->members = ARENA_NEW(&arrays->arena, Member, count)))
    status = error_status();
  for (int32_t i = 0; i < count && status == KILN_OK; i++)
    status = read_member(archive, (zip_uint64_t)i, &arrays->arena, &items[i], in_order ? &arrays->members[i] : NULL);
  if (in_order)
    arrays->archive = archive;
  else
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

static kiln_status read_arrays(const char *path, bool in_order, Arrays *arrays) {
  if (is_zip(file_read_start(path, &(FileStart){0}))) return read_npz(path, in_order, arrays);
  kiln_array *item = ARENA_NEW(&arrays->arena, kiln_array, 1);
  arrays->public = (kiln_arrays){1, item};
  return item ? open_npy(path, arrays, &item->buffer) : error_status();
}

static kiln_status open_arrays(const char *path, bool in_order, kiln_arrays **arrays) {
  Arrays *result = HEAP_NEW(Arrays, 1);
  if (!result) return error_context("%s", path);
  result->descriptor = -1;
  Sources sources = {0};
  sources_watch(&sources);
  if (sources_check_whole(&sources, read_arrays(path, in_order, result)) != KILN_OK) {
    kiln_arrays_free((kiln_arrays *)result);
    return error_context("%s", path);
  }
  *arrays = &result->public;
  return KILN_OK;
}

kiln_status kiln_arrays_open(const char *path, kiln_arrays **arrays) { return open_arrays(path, false, arrays); }
kiln_status kiln_arrays_open_in_order(const char *path, kiln_arrays **arrays) {
  return open_arrays(path, true, arrays);
}

static kiln_status make_room(Span *part, size_t bytes) {
  if (part->size >= bytes && part->data) return KILN_OK;
  file_release(part);
  if (!(part->data = heap_aligned(bytes))) return error_status();
  part->size = bytes;
  return KILN_OK;
}

static kiln_status fetch_member(Arrays *self, const kiln_buffer *buffer, size_t offset, size_t bytes, void **data) {
  int32_t index = 0;
  while (index < self->public.count && buffer != &self->public.items[index].buffer) index++;
  Member *member = &self->members[index];
  if (index == self->public.count || offset != member->position)
    return fail(KILN_ERROR_ARGUMENT, "the parts of a .npz file's own arrays must be fetched in order");
  const kiln_array *array = &self->public.items[index];
  FileStart header;
  if (!member->file &&
      (!(member->file = zip_fopen_index(self->archive, (zip_uint64_t)index, 0)) ||
       zip_fread(member->file, header.bytes, member->header_bytes) != (zip_int64_t)member->header_bytes))
    return fail_for_damage(array);
  TRY(make_room(&member->part, bytes));
  *data = (void *)member->part.data;
  member->position += bytes;
  if (zip_fread(member->file, *data, bytes) != (zip_int64_t)bytes ||
      (member->position == buffer->bytes && !skip_to_end(member->file, 0)))
    return fail(KILN_ERROR_FILE, "array %s changed while it was being read", array->name);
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
  if (self->archive) return fetch_member(self, array, offset, bytes, data);
  TRY(make_room(&self->content, bytes));
  const size_t start = (size_t)self->opened.st_size - self->public.items[0].buffer.bytes;
  TRY(file_read_unchanged(self->descriptor, &self->opened, start + offset, (void *)self->content.data, bytes));
  *data = (void *)self->content.data;
  return KILN_OK;
}

void kiln_arrays_free(kiln_arrays *arrays) {
  Arrays *self = (Arrays *)arrays;
  if (!self) return;
  if (self->descriptor >= 0) close(self->descriptor);
  for (int32_t i = 0; self->members && i < self->public.count; i++) {
    if (self->members[i].file) zip_fclose(self->members[i].file);
    file_release(&self->members[i].part);
  }
  archive_close(self->archive);
  file_release(&self->content);
  arena_free(&self->arena);
  free(self);
}
