// Finds a tensor bundle's tensors in its shards.
#include "formats/bundle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "formats/bundle_table.h"
#include "formats/protobuf.h"
#include "formats/tensorflow_schema.h"

enum { HEADER_SHARDS = 1, HEADER_BIG_ENDIAN = 2, MOST_SHARDS = 99999 };
enum { ENTRY_DTYPE = 1, ENTRY_SHAPE, ENTRY_SHARD, ENTRY_OFFSET, ENTRY_SIZE, ENTRY_CHECKSUM, ENTRY_SLICES };
enum { SHAPE_DIM = 2, DIM_SIZE = 1, SLICE_EXTENT = 1, EXTENT_START = 1, EXTENT_LENGTH = 2 };

typedef struct Shard {
  size_t size;  // known once it has been opened
  size_t bytes_read;
} Shard;

struct Bundle {
  const char *prefix;
  Span index;
  Table entries;  // each holds a BundleEntryProto; the empty key has the header
  Shard *shards;
  int64_t shard_count;
  size_t stored_bytes;  // of the shards that have been opened
  Arena arena;
  Arena latest;  // the elements of the tensor that was read last
};

// The first field of a V1 file's header is a message, where a bundle's is a number.
static bool has_version_1_header(const Table *entries) {
  const BundleEntry *header = table_get(entries, "");
  ProtoField first;
  return header && proto_find(header->value, HEADER_SHARDS, &first) && first.wire == WIRE_BYTES;
}

bool bundle_is_version_1(Span content) {
  Arena arena = {0};
  Table entries = {0};
  const bool is_old = bundle_read_table(content, &arena, &entries) == KILN_OK && has_version_1_header(&entries);
  table_free(&entries);
  arena_free(&arena);
  return is_old;
}

static kiln_status read_index(Bundle *bundle, const char *path) {
  TRY(file_read(path, &bundle->index));
  TRY(bundle_read_table(bundle->index, &bundle->arena, &bundle->entries));
  const BundleEntry *header = table_get(&bundle->entries, "");
  const int64_t shard_count = header ? proto_integer(header->value, HEADER_SHARDS) : 0;
  if (shard_count < 1 || shard_count > MOST_SHARDS) return fail(KILN_ERROR_FORMAT, "it is damaged: it has no header");
  if (proto_integer(header->value, HEADER_BIG_ENDIAN))
    return fail(KILN_ERROR_UNSUPPORTED, "it was written on a big-endian machine");
  bundle->shards = ARENA_NEW(&bundle->arena, Shard, shard_count);
  if (!bundle->shards) return error_status();
  bundle->shard_count = shard_count;
  return KILN_OK;
}

kiln_status bundle_open(const char *prefix, Bundle **bundle) {
  Bundle *opened = HEAP_NEW(Bundle, 1);
  if (!opened) return error_status();
  opened->prefix = arena_string(&opened->arena, prefix);
  const char *path = opened->prefix ? arena_printf(&opened->arena, "%s.index", prefix) : NULL;
  if (!path || read_index(opened, path) != KILN_OK) {
    bundle_close(opened);
    return error_context("%s.index", prefix);
  }
  *bundle = opened;
  return KILN_OK;
}

void bundle_close(Bundle *bundle) {
  if (!bundle) return;
  arena_free(&bundle->latest);
  file_release(&bundle->index);
  table_free(&bundle->entries);
  arena_free(&bundle->arena);
  free(bundle);
}

bool bundle_has(const Bundle *bundle, const char *key) { return *key && table_get(&bundle->entries, key); }

static kiln_status fail_entry(void) {
  return fail(KILN_ERROR_FORMAT, "its entry in the checkpoint's index is damaged");
}

static kiln_status read_shape(Span entry, Shape *shape) {
  *shape = SCALAR_SHAPE;
  Reader reader = {proto_bytes(entry, ENTRY_SHAPE)};
  for (Span dim; proto_next_bytes(&reader, SHAPE_DIM, &dim);)
    shape_append(shape, (Dim){proto_integer(dim, DIM_SIZE), false});
  return shape_check(shape);
}

// A string is stored as its length, a checksum of that, and its bytes. The entry's checksum takes the length as four
// bytes rather than as a varint. This gives what that checksum covers, and leaves the string itself in `*data`.
static kiln_status unwrap_string(Arena *arena, Span *data, Span *summed) {
  Reader reader = {*data};
  const uint64_t length = read_varint(&reader);
  if (reader.failed || length > UINT32_MAX || reader.rest.size != length + sizeof(uint32_t))
    return fail(KILN_ERROR_FORMAT, "it is damaged, or holds strings where Kiln reads at most one");
  uint8_t *bytes = arena_array(arena, reader.rest.size + sizeof(uint32_t), 1);
  if (!bytes) return error_status();
  for (size_t i = 0; i < sizeof(uint32_t); i++) bytes[i] = (uint8_t)(length >> 8 * i);
  memcpy(bytes + sizeof(uint32_t), reader.rest.data, reader.rest.size);
  *summed = (Span){bytes, reader.rest.size + sizeof(uint32_t)};
  *data = (Span){reader.rest.data + sizeof(uint32_t), length};
  return KILN_OK;
}

static kiln_status read_shard(int descriptor, const struct stat *opened, Shard *shard, BundleEntry *stored,
                              Arena *arena, Span *data) {
  const Span entry = stored->value;
  const size_t offset = (size_t)proto_integer(entry, ENTRY_OFFSET), size = (size_t)proto_integer(entry, ENTRY_SIZE);
  if (offset > shard->size || size > shard->size - offset) return fail(KILN_ERROR_FORMAT, "it is cut short");
  // Otherwise a small file could stand for any amount of weights.
  if (!stored->was_read) shard->bytes_read += size;
  stored->was_read = true;
  if (shard->bytes_read > shard->size)
    return fail(KILN_ERROR_FORMAT, "the checkpoint's index is damaged: tensors share their bytes");
  uint8_t *bytes = arena_array(arena, size, 1);
  if (!bytes) return error_status();
  TRY(file_read_unchanged(descriptor, opened, offset, bytes, size));
  Span summed = *data = (Span){bytes, size};
  if (proto_integer(entry, ENTRY_DTYPE) == TF_STRING) TRY(unwrap_string(arena, data, &summed));
  if (bundle_checksum(summed) != (uint32_t)proto_integer(entry, ENTRY_CHECKSUM))
    return fail(KILN_ERROR_FORMAT, "it is damaged, or belongs to another checkpoint: the checksum is wrong");
  return KILN_OK;
}

static kiln_status read_data(Bundle *bundle, BundleEntry *entry, Span *data) {
  const int64_t shard = proto_integer(entry->value, ENTRY_SHARD);
  if (shard < 0 || shard >= bundle->shard_count) return fail_entry();
  const char *path =
      arena_printf(&bundle->arena, "%s.data-%05" PRId64 "-of-%05" PRId64, bundle->prefix, shard, bundle->shard_count);
  if (!path) return error_status();
  int descriptor;
  struct stat opened;
  if (file_open_status(path, &descriptor, &opened) != KILN_OK) return error_context("%s", path);
  const size_t size = (size_t)opened.st_size;
  bundle->stored_bytes += size - bundle->shards[shard].size;
  bundle->shards[shard].size = size;
  const kiln_status status = read_shard(descriptor, &opened, &bundle->shards[shard], entry, &bundle->latest, data);
  close(descriptor);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

// ---- Partitioned tensors

typedef struct Part {
  int64_t start[MAX_RANK], size[MAX_RANK], elements;
  Span data;
} Part;

// The order-preserving code of a number from -1 up: as many leading ones as it has bytes, a zero, and then its bits.
static void write_ordered(Writer *key, int64_t value) {
  int size = 1;
  while (value >= INT64_C(1) << (7 * size - 1)) size++;
  const uint64_t code = value < 0 ? 0x7f : (uint64_t)value | ((UINT64_C(1) << size) - 1) << 7 * size;
  for (int i = size - 1; i >= 0; i--) write_bytes(key, &(uint8_t){(uint8_t)(code >> 8 * i)}, 1);
}

// A part has an entry of its own, whose key is made of the tensor's name and the part's extents.
static kiln_status locate_part(const char *name, Span slice, const Shape *whole, Part *part, Writer *key) {
  write_bytes(key, "", 1);
  write_string(key, name);
  write_bytes(key, (uint8_t[]){0, 1, 1, (uint8_t)whole->rank}, 4);
  Reader reader = {slice};
  part->elements = 1;
  for (int axis = 0; axis < whole->rank; axis++) {
    Span extent;
    if (!proto_next_bytes(&reader, SLICE_EXTENT, &extent)) return fail_entry();
    ProtoField length;
    const bool is_cut = proto_find(extent, EXTENT_LENGTH, &length);
    const int64_t start = proto_integer(extent, EXTENT_START),
                  size = is_cut ? (int64_t)length.value : whole->dims[axis];
    if (start < 0 || size < 1 || size > whole->dims[axis] || start > whole->dims[axis] - size) return fail_entry();
    part->start[axis] = start;
    part->elements *= part->size[axis] = size;
    write_ordered(key, start);
    write_ordered(key, is_cut ? size : -1);
  }
  return writer_status(key);
}

static kiln_status read_part(Bundle *bundle, const char *name, Span slice, const Shape *whole, Part *part) {
  Writer key = {0};
  const kiln_status status = locate_part(name, slice, whole, part, &key);
  BundleEntry *entry = status == KILN_OK ? table_find(&bundle->entries, key.data, key.size) : NULL;
  writer_free(&key);
  TRY(status);
  return entry ? read_data(bundle, entry, &part->data) : fail_entry();
}

// `is_placed` has a flag for each element.
static kiln_status place_part(const Part *part, const Shape *whole, size_t element_bytes, uint8_t *data,
                              uint8_t *is_placed) {
  const int64_t row = part->size[whole->rank - 1];
  for (int64_t first = 0; first < part->elements; first += row) {
    int64_t offset = 0, stride = 1, rest = first;
    for (int axis = whole->rank - 1; axis >= 0; axis--) {
      offset += (part->start[axis] + rest % part->size[axis]) * stride;
      rest /= part->size[axis];
      stride *= whole->dims[axis];
    }
    if (memchr(is_placed + offset, true, (size_t)row)) return fail(KILN_ERROR_FORMAT, "its partitions overlap");
    memset(is_placed + offset, true, (size_t)row);
    memcpy(data + (size_t)offset * element_bytes, part->data.data + (size_t)first * element_bytes,
           (size_t)row * element_bytes);
  }
  return KILN_OK;
}

typedef LIST(Part) Parts;

// All are found before the whole is made, so that its size is one that the files bear out.
static kiln_status read_parts(Bundle *bundle, const char *name, Span entry, const Shape *whole, Parts *parts) {
  int64_t found = 0;
  size_t bytes = 0;
  Reader reader = {entry};
  for (Span slice; found < shape_elements(whole) && proto_next_bytes(&reader, ENTRY_SLICES, &slice);) {
    Part part;
    TRY(read_part(bundle, name, slice, whole, &part));
    TRY(LIST_PUSH(parts, part));
    found += part.elements;
    // Each part is read into memory, so one that is listed again and again must not fill it.
    if ((bytes += part.data.size) > bundle->stored_bytes) return fail(KILN_ERROR_FORMAT, "its partitions overlap");
  }
  return found == shape_elements(whole) ? KILN_OK
                                        : fail(KILN_ERROR_FORMAT, "the checkpoint lacks some of its partitions");
}

static kiln_status join_parts(Bundle *bundle, const Parts *parts, BundleTensor *tensor) {
  if (!parts->count || tensor->shape.rank == 0) return fail_entry();
  const size_t elements = (size_t)shape_elements(&tensor->shape);
  const size_t element_bytes = parts->items[0].data.size / (size_t)parts->items[0].elements;
  for (size_t i = 0; i < parts->count; i++)
    if (!element_bytes || parts->items[i].data.size != element_bytes * (size_t)parts->items[i].elements)
      return fail_entry();
  uint8_t *data = arena_array(&bundle->latest, elements, element_bytes);
  uint8_t *is_placed = data ? HEAP_NEW(uint8_t, elements) : NULL;
  kiln_status status = is_placed ? KILN_OK : error_status();
  for (size_t i = 0; i < parts->count && status == KILN_OK; i++)
    status = place_part(&parts->items[i], &tensor->shape, element_bytes, data, is_placed);
  free(is_placed);
  tensor->data = (Span){data, elements * element_bytes};
  return status;
}

kiln_status bundle_read(Bundle *bundle, const char *key, BundleTensor *tensor) {
  if (!bundle_has(bundle, key))
    return fail(KILN_ERROR_FORMAT, "the checkpoint %s has no tensor named '%s'", bundle->prefix, key);
  arena_free(&bundle->latest);
  BundleEntry *entry = table_get(&bundle->entries, key);
  tensor->dtype = proto_integer(entry->value, ENTRY_DTYPE);
  TRY(read_shape(entry->value, &tensor->shape));
  if (!proto_count(entry->value, ENTRY_SLICES)) return read_data(bundle, entry, &tensor->data);
  Parts parts = {0};
  kiln_status status = read_parts(bundle, key, entry->value, &tensor->shape, &parts);
  if (status == KILN_OK) status = join_parts(bundle, &parts, tensor);
  free(parts.items);
  return status;
}
