// Reads the shards of each group, and cuts the weights out of them.
#include "import/tfjs/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/types.h"
#include "import/beside.h"

// A shard that is listed twice would let a small model fill the memory.
static kiln_status append_shard(Table *shards, int descriptor, const struct stat *opened, Writer *bytes) {
  const uint64_t key[] = {opened->st_dev, opened->st_ino};
  if (table_find(shards, key, sizeof key)) return fail(KILN_ERROR_FORMAT, "the manifest lists it twice");
  TRY(table_store(shards, key, sizeof key, shards));
  void *room = write_space(bytes, (size_t)opened->st_size);
  TRY(writer_status(bytes));
  return file_read_unchanged(descriptor, opened, 0, room, (size_t)opened->st_size);
}

static kiln_status read_shards(const char *model, const Json *paths, Table *shards, Writer *bytes) {
  for (size_t i = 0; i < json_count(paths); i++) {
    const char *name = json_text(json_at(paths, i));
    if (!name) return fail(KILN_ERROR_FORMAT, "a path in the manifest of its weights is not a string");
    int descriptor;
    struct stat opened;
    if (import_open_beside(&shards->keys, model, name, &descriptor, &opened) != KILN_OK)
      return error_context("weights %.200s", name);
    const kiln_status status = append_shard(shards, descriptor, &opened, bytes);
    close(descriptor);
    if (status != KILN_OK) return error_context("weights %.200s", name);
  }
  return KILN_OK;
}

static kiln_status read_type(const Json *name, kiln_type *type) {
  static const kiln_type types[] = {KILN_FLOAT32, KILN_INT32, KILN_BOOL, KILN_UINT8, KILN_UINT16, KILN_FLOAT16};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    *type = types[i];
    if (json_is(name, type_name(*type))) return KILN_OK;
  }
  return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not know its type, %.40s", json_describe(name));
}

static kiln_status read_shape(const Json *sizes, Shape *shape) {
  *shape = SCALAR_SHAPE;
  bool is_sound = json_kind(sizes) == JSON_ARRAY;
  for (size_t i = 0; is_sound && i < json_count(sizes); i++) {
    int64_t size = -1;
    is_sound = json_to_integer(json_at(sizes, i), &size) && size >= 0;
    shape_append(shape, (Dim){size, false});
  }
  return is_sound ? shape_check(shape) : fail(KILN_ERROR_FORMAT, "its shape is not a list of sizes");
}

// An integer q stands for q * scale + min, which is rounded if the weight is itself of integers.
static kiln_status dequantize(const Json *quantization, kiln_type stored, Span bytes, Hdf5Object *array,
                              void *elements) {
  enum { PART = 1024 };
  double scale = 1, least = 0, values[PART];
  if (!type_is_real(stored) &&
      !(json_to_real(json_get(quantization, "scale"), &scale) && json_to_real(json_get(quantization, "min"), &least)))
    return fail(KILN_ERROR_FORMAT, "it is quantised, but has no scale or no minimum");
  for (size_t first = 0, count = bytes.size / type_size(stored); first < count; first += PART) {
    const size_t part = count - first < PART ? count - first : PART;
    elements_to_doubles(stored, bytes.data + first * type_size(stored), part, values);
    for (size_t i = 0; i < part; i++) values[i] = values[i] * scale + least;
    for (size_t i = 0; !type_is_real(array->type) && i < part; i++) values[i] = floor(values[i] + 0.5);
    elements_from_doubles(array->type, values, part, (uint8_t *)elements + first * type_size(array->type));
  }
  return KILN_OK;
}

static kiln_status read_numbers(const Json *entry, Reader *reader, Hdf5Object array, TfjsWeights *weights) {
  const Json *quantization = json_get(entry, "quantization");
  const size_t count = (size_t)shape_elements(&array.shape);
  kiln_type stored;
  TRY(read_type(json_get(entry, "dtype"), &array.type));
  TRY(read_type(json_get(quantization ? quantization : entry, "dtype"), &stored));
  const Span bytes = read_span(reader, count * type_size(stored));
  // An optimiser's own variables are saved with a model whose training is to go on.
  if (reader->failed || json_is(json_get(entry, "group"), "optimizer")) return KILN_OK;
  void *elements = quantization ? arena_array(&weights->arena, count, type_size(array.type))
                                : arena_copy(&weights->arena, count ? bytes.data : (const void *)"", bytes.size);
  if (!(array.elements = elements)) return error_status();
  if (quantization) TRY(dequantize(quantization, stored, bytes, &array, elements));
  return LIST_PUSH(&weights->arrays, array);
}

static kiln_status read_weight(const Json *entry, const char *name, Reader *reader, TfjsWeights *weights) {
  const Json *type = json_get(entry, "dtype");
  Hdf5Object array = {name, .is_array = true};
  TRY(read_shape(json_get(entry, "shape"), &array.shape));
  const size_t count = (size_t)shape_elements(&array.shape);
  if (json_is(type, "string"))
    for (size_t i = 0; i < count && !reader->failed; i++) read_span(reader, read_u32(reader));
  else if (json_is(type, "complex64"))
    read_span(reader, count * 2 * sizeof(float));
  else
    return read_numbers(entry, reader, array, weights);
  return table_set(&weights->others, name, weights);
}

// Shards have no signature, so only their size shows that they are this model's.
static kiln_status read_group(const Json *group, Span bytes, TfjsWeights *weights) {
  const Json *entries = json_get(group, "weights");
  Reader reader = {bytes};
  for (size_t i = 0; i < json_count(entries) && !reader.failed; i++) {
    const char *name = json_text(json_get(json_at(entries, i), "name"));
    if (!name) return fail(KILN_ERROR_FORMAT, "a weight in its manifest has no name");
    if (read_weight(json_at(entries, i), name, &reader, weights) != KILN_OK)
      return error_context("weight %.200s", name);
  }
  if (!reader.failed && !reader.rest.size) return KILN_OK;
  return fail(KILN_ERROR_FORMAT,
              "the weights in %.200s are %s than the manifest says; download the model's files again",
              json_describe(json_get(group, "paths")), reader.failed ? "shorter" : "longer");
}

kiln_status tfjs_read_weights(const char *path, const Json *manifest, TfjsWeights *weights) {
  Table shards = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < json_count(manifest) && status == KILN_OK; i++) {
    Writer bytes = {0};
    status = read_shards(path, json_get(json_at(manifest, i), "paths"), &shards, &bytes);
    if (status == KILN_OK) status = read_group(json_at(manifest, i), writer_span(&bytes), weights);
    writer_free(&bytes);
  }
  table_free(&shards);
  return status;
}

void tfjs_weights_free(TfjsWeights *weights) {
  free(weights->arrays.items);
  table_free(&weights->others);
  arena_free(&weights->arena);
}
