// Reads .npy and .npz files for the tools, and writes .npz files from a spool file for each array.
#include <errno.h>
#include <fcntl.h>
#include <kiln/unstable/files.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/types.h"
#include "formats/npy.h"

typedef struct Arrays {
  kiln_arrays public;
  Span content;
  Arena arena;
} Arrays;

static bool is_zip(Span content) {
  return span_starts_with(content, "PK\3\4", 4) || span_starts_with(content, "PK\5\6", 4);
}

int kiln_is_array_file(const char *path) {
  Span content = {0};
  const bool found = file_map(path, &content) == KILN_OK && (npy_detect(content) || is_zip(content));
  file_unmap(&content);
  return found;
}

static kiln_status read_member(zip_t *archive, zip_uint64_t index, Arena *arena, kiln_array *array) {
  zip_stat_t about;
  if (zip_stat_index(archive, index, 0, &about) != 0) return fail(KILN_ERROR_FORMAT, "%s", zip_strerror(archive));
  char *name = arena_string(arena, about.name);
  uint8_t *bytes =
      about.size < LIMIT_FILE_BYTES ? arena_array(arena, about.size + 1, 1) : fail_null(KILN_ERROR_LIMIT, "too large");
  if (!name || !bytes) return error_status();
  char *extension = strrchr(name, '.');
  if (extension && strcmp(extension, ".npy") == 0) *extension = '\0';
  array->name = name;
  zip_file_t *file = zip_fopen_index(archive, index, 0);
  const bool whole = file && zip_fread(file, bytes, about.size + 1) == (zip_int64_t)about.size;
  if (file) zip_fclose(file);
  if (!whole) return fail(KILN_ERROR_FORMAT, "array %s is damaged; copy or save the file again", name);
  return npy_parse((Span){bytes, about.size}, arena, &array->buffer) == KILN_OK ? KILN_OK
                                                                                : error_context("array %s", name);
}

static kiln_status read_npz(const char *path, Arrays *arrays) {
  zip_t *archive = zip_open(path, ZIP_RDONLY, NULL);
  if (!archive) return fail(KILN_ERROR_FORMAT, "the .npz file is truncated or damaged; copy or save it again");
  const int32_t count = (int32_t)zip_get_num_entries(archive, 0);
  kiln_array *items =
      count ? ARENA_NEW(&arrays->arena, kiln_array, count) : fail_null(KILN_ERROR_FORMAT, "it has no arrays");
  kiln_status status = items ? KILN_OK : error_status();
  for (int32_t i = 0; i < count && status == KILN_OK; i++)
    status = read_member(archive, (zip_uint64_t)i, &arrays->arena, &items[i]);
  zip_discard(archive);
  arrays->public = (kiln_arrays){count, items};
  return status;
}

static kiln_status read_arrays(const char *path, Arrays *arrays) {
  TRY(file_map(path, &arrays->content));
  if (is_zip(arrays->content)) return read_npz(path, arrays);
  kiln_array *item = ARENA_NEW(&arrays->arena, kiln_array, 1);
  arrays->public = (kiln_arrays){1, item};
  return item ? npy_parse(arrays->content, &arrays->arena, &item->buffer) : error_status();
}

kiln_status kiln_arrays_read(const char *path, kiln_arrays **arrays) {
  Arrays *result = HEAP_NEW(Arrays, 1);
  if (!result || read_arrays(path, result) != KILN_OK) {
    kiln_arrays_free((kiln_arrays *)result);
    return error_context("%s", path);
  }
  *arrays = &result->public;
  return KILN_OK;
}

void kiln_arrays_free(kiln_arrays *arrays) {
  Arrays *self = (Arrays *)arrays;
  if (!self) return;
  file_unmap(&self->content);
  arena_free(&self->arena);
  free(self);
}

// A whole .npy file, but for its header, which is known only at the end.
typedef struct Spool {
  const char *name;
  FILE *file;
  kiln_type type;
  kiln_shape shape;
} Spool;

struct kiln_npz {
  const char *path;
  LIST(Spool) spools;
  Arena arena;
};

static kiln_status fail_write(const kiln_npz *npz, const char *cause) {
  return fail(KILN_ERROR_FILE, "%s: cannot write it: %s", npz->path, cause);
}

kiln_status kiln_npz_create(const char *path, kiln_npz **npz) {
  TRY(kiln_file_check_writable(path));
  kiln_npz *result = HEAP_NEW(kiln_npz, 1);
  if (result) result->path = arena_string(&result->arena, path);
  if (!result || !result->path) {
    kiln_npz_close(result);
    return error_status();
  }
  *npz = result;
  return KILN_OK;
}

// The spool lies beside the result, since the folder for temporary files may be in memory.
static kiln_status start_spool(kiln_npz *npz, const char *name, const kiln_buffer *rows) {
  char *path = arena_printf(&npz->arena, "%s.XXXXXX", npz->path);
  const char *copy = arena_string(&npz->arena, name);
  if (!path || !copy) return error_status();
  TRY(LIST_PUSH(&npz->spools, (Spool){copy, NULL, rows->type, rows->shape}));
  const int descriptor = mkostemp(path, O_CLOEXEC);
  if (descriptor < 0) return fail_write(npz, strerror(errno));
  unlink(path);
  FILE *file = npz->spools.items[npz->spools.count - 1].file = fdopen(descriptor, "w+b");
  if (!file) close(descriptor);
  return file && fseek(file, NPY_HEADER_BYTES, SEEK_SET) == 0 ? KILN_OK : fail_write(npz, strerror(errno));
}

static kiln_status extend_spool(const kiln_npz *npz, Spool *spool, const kiln_buffer *rows) {
  const int32_t rank = rows->shape.rank;
  if (!spool->file || rank == 0 || rank != spool->shape.rank || rows->type != spool->type ||
      memcmp(rows->shape.dims + 1, spool->shape.dims + 1, (size_t)(rank - 1) * sizeof(int64_t)) != 0)
    return fail(KILN_ERROR_SHAPE,
                "%s: the results for %s cannot be joined along their first axis; save one run at a time", npz->path,
                spool->name);
  spool->shape.dims[0] += rows->shape.dims[0];
  return KILN_OK;
}

kiln_status kiln_npz_append(kiln_npz *npz, const char *name, const kiln_buffer *rows) {
  size_t index = 0;
  while (index < npz->spools.count && strcmp(npz->spools.items[index].name, name) != 0) index++;
  TRY(index < npz->spools.count ? extend_spool(npz, &npz->spools.items[index], rows) : start_spool(npz, name, rows));
  size_t bytes = type_size(rows->type);
  for (int axis = 0; axis < rows->shape.rank; axis++) bytes *= (size_t)rows->shape.dims[axis];
  if (bytes && fwrite(rows->data, bytes, 1, npz->spools.items[index].file) != 1)
    return fail_write(npz, strerror(errno));
  return KILN_OK;
}

static kiln_status add_spool(kiln_npz *npz, zip_t *archive, Spool *spool) {
  char header[NPY_HEADER_BYTES];
  npy_format_header(spool->type, &spool->shape, header);
  const char *name = arena_printf(&npz->arena, "%s.npy", spool->name);
  if (!name || !spool->file || fseek(spool->file, 0, SEEK_SET) != 0 ||
      fwrite(header, sizeof header, 1, spool->file) != 1 || fseek(spool->file, 0, SEEK_SET) != 0)
    return fail_write(npz, strerror(errno));
  zip_source_t *source = zip_source_filep(archive, spool->file, 0, -1);
  if (source) spool->file = NULL;
  const zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) != 0)
    return fail_write(npz, zip_strerror(archive));
  return KILN_OK;
}

// libzip writes to a temporary file and renames it.
kiln_status kiln_npz_finish(kiln_npz *npz) {
  if (npz->spools.count == 0) return fail(KILN_ERROR_ARGUMENT, "%s: there are no results to save", npz->path);
  zip_t *archive = zip_open(npz->path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
  if (!archive) return fail_write(npz, strerror(errno));
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < npz->spools.count && status == KILN_OK; i++)
    status = add_spool(npz, archive, &npz->spools.items[i]);
  if (status == KILN_OK && zip_close(archive) != 0) status = fail_write(npz, zip_strerror(archive));
  if (status != KILN_OK) zip_discard(archive);
  return status;
}

void kiln_npz_close(kiln_npz *npz) {
  if (!npz) return;
  for (size_t i = 0; i < npz->spools.count; i++)
    if (npz->spools.items[i].file) fclose(npz->spools.items[i].file);
  free(npz->spools.items);
  arena_free(&npz->arena);
  free(npz);
}
