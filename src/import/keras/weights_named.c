// The weights of TensorFlow.js's layers models, which it looks up by name. Their order in the file means nothing, so
// they are put into the order that an .h5 file would have them in.
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "import/keras/weights.h"

enum { MOST_PARTS = 12 };  // of a path

typedef struct Named {
  const Hdf5Object *array;
  size_t layer;              // of the model's own, the one that it belongs to or lies within
  size_t ranks[MOST_PARTS];  // for each part of its path, its place among its siblings
} Named;

// The names of weights, and of the scopes within a layer, in the order in which layers create them.
static const char *const usual_order[] = {"kernel",
                                          "depthwise_kernel",
                                          "pointwise_kernel",
                                          "embeddings",
                                          "recurrent_kernel",
                                          "bias",
                                          "gamma",
                                          "beta",
                                          "moving_mean",
                                          "moving_variance",
                                          "mean",
                                          "variance",
                                          "count",
                                          "query",
                                          "key",
                                          "value",
                                          "attention_output",
                                          "forward_",
                                          "backward_"};

static kiln_status index_layers(Table *layers, const KerasLayer *layer, KerasLayer **top) {
  if (!table_get(layers, layer->name)) TRY(table_set(layers, layer->name, top));
  // The cells of all recurrent layers may share one name, so only models are looked into.
  for (size_t i = 0; layer->form == FORM_MODEL && i < layer->part_count; i++)
    TRY(index_layers(layers, layer->parts[i], top));
  return KILN_OK;
}

// A layer's name may have slashes in it, and Keras 3 puts the model's before it.
static KerasLayer **find_layer(const Table *layers, const char *path) {
  for (const char *start = path; strchr(start, '/'); start = strchr(start, '/') + 1)
    for (const char *end = strrchr(path, '/'); end && end > start; end = memrchr(start, '/', (size_t)(end - start))) {
      KerasLayer **layer = table_find(layers, start, (size_t)(end - start));
      if (layer) return layer;
    }
  return NULL;
}

// Any other name keeps the place at which the file first has it.
static kiln_status rank_parts(Table *scopes, const Hdf5Object *arrays, Named *named) {
  const char *path = named->array->path, *part = path;
  for (int depth = 0; *part; depth++, part += strcspn(part, "/"), part += *part == '/') {
    if (depth == MOST_PARTS) return fail(KILN_ERROR_LIMIT, "its name is over the limit of %d parts", MOST_PARTS);
    const size_t length = strcspn(part, "/"), scope_length = (size_t)(part - path) + length;
    const Hdf5Object *first = table_find(scopes, path, scope_length);
    if (!first) TRY(table_store(scopes, path, scope_length, (void *)(first = named->array)));
    named->ranks[depth] = COUNT_OF(usual_order) + (size_t)(first - arrays);
    for (size_t i = 0; depth > 0 && i < COUNT_OF(usual_order); i++) {
      const size_t size = strlen(usual_order[i]);
      if (strncmp(part, usual_order[i], size) == 0 && (size == length || part[size - 1] == '_'))
        named->ranks[depth] = i;
    }
  }
  return KILN_OK;
}

static int compare_named(const void *a, const void *b) {
  const Named *first = a, *second = b;
  if (first->layer != second->layer) return first->layer < second->layer ? -1 : 1;
  for (int i = 0; i < MOST_PARTS; i++)
    if (first->ranks[i] != second->ranks[i]) return first->ranks[i] < second->ranks[i] ? -1 : 1;
  return (first->array > second->array) - (first->array < second->array);
}

static kiln_status sort_arrays(Table *layers, Table *scopes, const Hdf5Object *arrays, size_t count, KerasLayer *model,
                               Named *named) {
  for (size_t i = 0; i < model->part_count; i++) TRY(index_layers(layers, model->parts[i], &model->parts[i]));
  for (size_t i = 0; i < count; i++) {
    named[i].array = &arrays[i];
    if (rank_parts(scopes, arrays, &named[i]) != KILN_OK) return error_context("weight %.200s", arrays[i].path);
    KerasLayer **layer = find_layer(layers, arrays[i].path);
    if (!layer) return fail(KILN_ERROR_FORMAT, "the weight %.200s belongs to no layer of the model", arrays[i].path);
    named[i].layer = (size_t)(layer - model->parts);
  }
  qsort(named, count, sizeof *named, compare_named);
  return KILN_OK;
}

static kiln_status give_arrays(Arena *arena, const Named *named, size_t count, KerasLayer *layer) {
  const SavedLayer saved = {layer->name, ARENA_NEW(arena, const Hdf5Object *, count),
                            ARENA_NEW(arena, const char *, count), count};
  if (!saved.arrays || !saved.array_names) return error_status();
  for (size_t i = 0; i < count; i++) {
    saved.arrays[i] = named[i].array;
    saved.array_names[i] = named[i].array->path;
  }
  if (layer->part_count) return keras_assign_nested(arena, &saved, layer);
  layer->weights = saved.arrays;
  layer->weight_count = count;
  return KILN_OK;
}

kiln_status keras_assign_named(Arena *arena, const Hdf5Object *arrays, size_t count, KerasLayer *model) {
  Table layers = {0}, scopes = {0};
  Named *named = ARENA_NEW(arena, Named, count);
  kiln_status status = named ? sort_arrays(&layers, &scopes, arrays, count, model, named) : error_status();
  for (size_t first = 0, end = 0; status == KILN_OK && first < count; first = end) {
    while (end < count && named[end].layer == named[first].layer) end++;
    status = give_arrays(arena, named + first, end - first, model->parts[named[first].layer]);
  }
  table_free(&layers);
  table_free(&scopes);
  return status;
}
