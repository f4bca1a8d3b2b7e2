// Writes .npz files, from a spool file for each array.
#include <errno.h>
#include <kiln/unstable/files.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "base/destination.h"
#include "base/file.h"
#include "base/types.h"
#include "formats/npy.h"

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

static kiln_status check_destination(const char *path) {
  return destination_check(path, KILN_PRODUCT_NPZ, NULL) == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status kiln_npz_create(const char *path, kiln_npz **npz) {
  TRY(check_destination(path));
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
  const char *copy = arena_string(&npz->arena, name);
  if (!copy) return error_status();
  TRY(LIST_PUSH(&npz->spools, (Spool){copy, NULL, rows->type, rows->shape}));
  NewFile beside;
  if (new_file_open(npz->path, &beside) != KILN_OK) return error_context("%s", npz->path);
  FILE *file = npz->spools.items[npz->spools.count - 1].file = fdopen(beside.descriptor, "w+b");
  const kiln_status status =
      file && fseek(file, NPY_HEADER_BYTES, SEEK_SET) == 0 ? KILN_OK : fail_write(npz, strerror(errno));
  if (file) beside.descriptor = -1;
  new_file_close(&beside);
  return status;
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

// libzip's view of a NewFile: an empty archive to read, and a new one to write.
typedef struct Sink {
  NewFile file;
  zip_error_t error;
} Sink;

static zip_int64_t serve_sink(void *user, void *data, zip_uint64_t size, zip_source_cmd_t command) {
  Sink *sink = user;
  const zip_source_args_seek_t *seek = data;
  zip_int64_t result = 0;
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&sink->error, data, size);
    case ZIP_SOURCE_STAT: ((zip_stat_t *)data)->size = 0, ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE; break;
    case ZIP_SOURCE_WRITE:
      result = new_file_write(&sink->file, (Span){data, size}) == KILN_OK ? (zip_int64_t)size : -1;
      break;
    case ZIP_SOURCE_SEEK_WRITE: result = lseek(sink->file.descriptor, seek->offset, seek->whence) < 0 ? -1 : 0; break;
    case ZIP_SOURCE_TELL_WRITE: result = lseek(sink->file.descriptor, 0, SEEK_CUR); break;
    default: break;
  }
  if (result < 0) zip_error_set(&sink->error, ZIP_ER_WRITE, errno);
  return result;
}

static kiln_status write_archive(kiln_npz *npz, Sink *sink) {
  zip_source_t *source = zip_source_function_create(serve_sink, sink, &sink->error);
  zip_t *archive = source ? zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, &sink->error) : NULL;
  if (!archive) {
    zip_source_free(source);
    return fail_write(npz, zip_error_strerror(&sink->error));
  }
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < npz->spools.count && status == KILN_OK; i++)
    status = add_spool(npz, archive, &npz->spools.items[i]);
  if (status == KILN_OK && zip_close(archive) != 0) status = fail_write(npz, zip_strerror(archive));
  if (status != KILN_OK) zip_discard(archive);
  return status;
}

kiln_status kiln_npz_finish(kiln_npz *npz) {
  if (npz->spools.count == 0) return fail(KILN_ERROR_ARGUMENT, "%s: there are no results to save", npz->path);
  TRY(check_destination(npz->path));
  Sink sink;
  if (new_file_open(npz->path, &sink.file) != KILN_OK) return error_context("%s", npz->path);
  zip_error_init(&sink.error);
  kiln_status status = write_archive(npz, &sink);
  if (status == KILN_OK && new_file_commit(&sink.file, false) != KILN_OK) status = error_context("%s", npz->path);
  zip_error_fini(&sink.error);
  new_file_close(&sink.file);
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
