// Reads the helper's listing, which is trusted no more than the file that it came from, and the datasets' elements.
#include "formats/hdf5.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/types.h"
#include "formats/hdf5_helper.h"
#include "formats/hdf5_listing.h"

typedef struct Source {
  int descriptor;
  int64_t bytes, claimed;  // the second is what the arrays take up together
} Source;

struct Hdf5File {
  Source input, output;
  LIST(Hdf5Object *) objects;
  LIST(Hdf5Attribute) attributes;  // those of one object are together, sorted by name
  Table paths;
  Hdf5File *next_shard;
  Arena arena;
};

static kiln_status fail_listing(void) {
  return fail(KILN_ERROR_FORMAT, "the HDF5 file is too damaged for libhdf5 to read; copy or download it again");
}

static kiln_status read_at(int descriptor, int64_t offset, void *data, size_t bytes) {
  return file_read_at(descriptor, (size_t)offset, data, bytes);
}

static kiln_status measure(Source *source) {
  struct stat about;
  if (fstat(source->descriptor, &about) != 0) return fail(KILN_ERROR_FILE, "cannot read it: %s", strerror(errno));
  source->bytes = about.st_size;
  return KILN_OK;
}

// The string stays in the listing, which the arena owns.
static char *read_text(Reader *reader) {
  const Span text = read_span(reader, (size_t)read_u32(reader) + 1);
  if (reader->failed || text.data[text.size - 1]) return NULL;
  return (char *)text.data;
}

static kiln_status add_object(Hdf5File *file, char *path, Hdf5Object **added) {
  Hdf5Object *object = *added = ARENA_NEW(&file->arena, Hdf5Object, 1);
  if (!object) return error_status();
  for (char *c = strchr(path, '\\'); c; c = strchr(c, '\\')) *c = '/';
  *object = (Hdf5Object){path, file->attributes.count, .file = file};
  TRY(LIST_PUSH(&file->objects, object));
  return table_set(&file->paths, path, object);
}

static kiln_status read_array(Hdf5File *file, Reader *reader, Hdf5Object *object) {
  Hdf5Array array;
  const Span record = read_span(reader, sizeof array);
  if (reader->failed) return fail_listing();
  memcpy(&array, record.data, sizeof array);
  if (array.place == HDF5_NOWHERE) return KILN_OK;
  if (array.rank > MAX_RANK || !type_is_known((kiln_type)array.type)) return fail_listing();
  for (uint64_t axis = 0; axis < array.rank; axis++) shape_append(&object->shape, (Dim){(int64_t)array.dims[axis]});
  if (shape_check(&object->shape) != KILN_OK) return error_context("%s", object->path);
  Source *source = array.place == HDF5_IN_INPUT ? &file->input : &file->output;
  object->type = (kiln_type)array.type;
  const int64_t bytes = shape_elements(&object->shape) * (int64_t)type_size(object->type);
  if (bytes > source->bytes || array.offset > (uint64_t)(source->bytes - bytes))
    return fail(KILN_ERROR_FORMAT, "the HDF5 file is damaged: %s lies past its end", object->path);
  // Each array is read into memory of its own, so those that share their elements could make a small file vast.
  if ((source->claimed += bytes) > source->bytes)
    return fail(KILN_ERROR_LIMIT, "its datasets overlap, and are together over the limit of the file's own size");
  object->is_array = true;
  object->descriptor = source->descriptor;
  object->offset = (int64_t)array.offset;
  return KILN_OK;
}

static kiln_status read_attribute(Hdf5File *file, Reader *reader, const char *name, Hdf5Object *group) {
  const size_t count = read_u32(reader);
  if (!group || count > reader->rest.size) return fail_listing();
  const char **strings = ARENA_NEW(&file->arena, const char *, count);
  if (!strings) return error_status();
  for (size_t i = 0; i < count; i++)
    if (!(strings[i] = read_text(reader))) return fail_listing();
  group->attribute_count++;
  return LIST_PUSH(&file->attributes, (Hdf5Attribute){name, strings, count});
}

static int compare_attributes(const void *a, const void *b) {
  return strcmp(((const Hdf5Attribute *)a)->name, ((const Hdf5Attribute *)b)->name);
}

static kiln_status read_records(Hdf5File *file, Reader *reader) {
  Hdf5Object *object = NULL;
  while (reader->rest.size) {
    const uint32_t kind = read_u32(reader);
    char *text = read_text(reader);
    if (!text || kind > HDF5_RECORD_FAILURE || (kind == HDF5_RECORD_FAILURE && !*text)) return fail_listing();
    if (kind == HDF5_RECORD_FAILURE)
      return read_u32(reader) == KILN_ERROR_LIMIT ? fail(KILN_ERROR_LIMIT, "%s", text)
                                                  : fail(KILN_ERROR_FORMAT, "%s", text);
    TRY(kind == HDF5_RECORD_ATTRIBUTE ? read_attribute(file, reader, text, object) : add_object(file, text, &object));
    if (kind == HDF5_RECORD_DATASET) TRY(read_array(file, reader, object));
  }
  for (size_t i = 0; i < file->objects.count; i++)
    if ((object = file->objects.items[i])->attribute_count)
      qsort(file->attributes.items + object->first_attribute, object->attribute_count, sizeof(Hdf5Attribute),
            compare_attributes);
  return hdf5_object(file, 0) ? KILN_OK : fail_listing();
}

static kiln_status read_listing(Hdf5File *file, int64_t archive_bytes) {
  TRY(measure(&file->input));
  TRY(hdf5_run_helper(file->input.descriptor, archive_bytes ? archive_bytes : file->input.bytes,
                      &file->output.descriptor));
  TRY(measure(&file->output));
  Hdf5Trailer trailer;
  const int64_t end = file->output.bytes - (int64_t)sizeof trailer;
  if (end < 0) return fail_listing();
  TRY(read_at(file->output.descriptor, end, &trailer, sizeof trailer));
  if (trailer.magic != HDF5_LISTING_MAGIC || trailer.record_bytes > (uint64_t)end) return fail_listing();
  uint8_t *records = arena_array(&file->arena, trailer.record_bytes, 1);
  if (!records) return error_status();
  TRY(read_at(file->output.descriptor, end - (int64_t)trailer.record_bytes, records, trailer.record_bytes));
  return read_records(file, &(Reader){{records, trailer.record_bytes}});
}

kiln_status hdf5_open(int descriptor, int64_t archive_bytes, Hdf5File **file) {
  Hdf5File *opened = HEAP_NEW(Hdf5File, 1);
  if (!opened) {
    close(descriptor);
    return error_status();
  }
  opened->input.descriptor = descriptor;
  opened->output.descriptor = -1;
  const kiln_status status = read_listing(opened, archive_bytes);
  if (status == KILN_OK) {
    *file = opened;
  } else {
    hdf5_close(opened);
  }
  return status;
}

kiln_status hdf5_join(Hdf5File *file, Hdf5File *shard) {
  shard->next_shard = file->next_shard;
  file->next_shard = shard;
  for (size_t i = 0; i < shard->objects.count; i++) {
    Hdf5Object *object = shard->objects.items[i];
    const Hdf5Object *earlier = table_get(&file->paths, object->path);
    if (earlier && (earlier->is_array || object->is_array))
      return fail(KILN_ERROR_FORMAT, "%s is in another shard too", object->path);
    if (earlier) continue;
    TRY(LIST_PUSH(&file->objects, object));
    TRY(table_set(&file->paths, object->path, object));
  }
  return KILN_OK;
}

void hdf5_close(Hdf5File *file) {
  if (!file) return;
  hdf5_close(file->next_shard);
  close(file->input.descriptor);
  if (file->output.descriptor >= 0) close(file->output.descriptor);
  free(file->objects.items);
  free(file->attributes.items);
  table_free(&file->paths);
  arena_free(&file->arena);
  free(file);
}

const Hdf5Object *hdf5_find(const Hdf5File *file, const char *format, ...) {
  char path[PATH_MAX];
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(path, sizeof path, format, arguments);
  va_end(arguments);
  for (char *c = strchr(path, '\\'); c; c = strchr(c, '\\')) *c = '/';
  return length < (int)sizeof path ? table_get(&file->paths, path) : NULL;
}

const Hdf5Object *hdf5_child(const Hdf5Object *group, const char *name) {
  if (!group) return NULL;
  return *name == '/' ? hdf5_find(group->file, "%s", name + 1)
                      : hdf5_find(group->file, "%s%s%s", group->path, *group->path ? "/" : "", name);
}

const Hdf5Attribute *hdf5_attribute(const Hdf5Object *group, const char *name) {
  if (!group || !group->attribute_count) return NULL;
  return bsearch(&(Hdf5Attribute){name}, group->file->attributes.items + group->first_attribute, group->attribute_count,
                 sizeof(Hdf5Attribute), compare_attributes);
}

const char *hdf5_text(const Hdf5Object *group, const char *name) {
  const Hdf5Attribute *attribute = hdf5_attribute(group, name);
  return attribute && attribute->count == 1 ? attribute->strings[0] : NULL;
}

const Hdf5Object *hdf5_object(const Hdf5File *file, size_t index) {
  return index < file->objects.count ? file->objects.items[index] : NULL;
}

kiln_status hdf5_read(const Hdf5Object *array, kiln_type type, void *elements) {
  const size_t count = (size_t)shape_elements(&array->shape), size = type_size(array->type);
  if (array->elements) {
    elements_convert(array->type, array->elements, type, elements, count);
    return KILN_OK;
  }
  if (type == array->type) return read_at(array->descriptor, array->offset, elements, count * size);
  uint8_t stored[1 << 15];
  for (size_t first = 0; first < count; first += sizeof stored / size) {
    const size_t part = (size_t)min64((int64_t)(count - first), (int64_t)(sizeof stored / size));
    TRY(read_at(array->descriptor, array->offset + (int64_t)(first * size), stored, part * size));
    elements_convert(array->type, stored, type, (uint8_t *)elements + first * type_size(type), part);
  }
  return KILN_OK;
}
