// The weights of .h5 files, which have one list of arrays for each of the model's own layers.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "import/keras/lora.h"
#include "import/keras/weights.h"

typedef LIST(const char *) NameList;

typedef struct Assigner {
  Arena *arena;
  const Hdf5File *file;
  LIST(SavedLayer) saved;  // only those that have arrays
  NameList layer_names, names;
  Table index;  // the groups that have been read, and later the saved layers by name
} Assigner;

const Hdf5Object *keras_listed_weights(const Hdf5File *file) {
  const Hdf5Object *groups[] = {hdf5_find(file, "model_weights"), hdf5_object(file, 0)};
  for (size_t i = 0; i < COUNT_OF(groups); i++)
    if (hdf5_attribute(groups[i], "layer_names") || hdf5_attribute(groups[i], "layer_names0")) return groups[i];
  return NULL;
}

// Keras splits a list that outgrows an attribute into NAME0, NAME1 and so on.
static kiln_status read_names(const Hdf5Object *group, const char *list, NameList *names) {
  names->count = 0;
  for (int part = -1;; part++) {
    char name[32];
    snprintf(name, sizeof name, "%s%d", list, part);
    const Hdf5Attribute *attribute = hdf5_attribute(group, part < 0 ? list : name);
    for (size_t i = 0; attribute && i < attribute->count; i++) TRY(LIST_PUSH(names, attribute->strings[i]));
    if (part < 0 ? attribute != NULL : !attribute) return KILN_OK;
  }
}

static kiln_status read_saved_layer(Assigner *assigner, const Hdf5Object *root, const char *name) {
  const Hdf5Object *group = hdf5_child(root, name);
  if (!group)
    return fail(KILN_ERROR_FORMAT, "the weights of layer %s are listed, but missing; save the model again", name);
  if (table_find(&assigner->index, &group, sizeof(Hdf5Object *)))
    return fail(KILN_ERROR_FORMAT, "the weights of layer %s are listed twice; save the model again", name);
  TRY(read_names(group, "weight_names", &assigner->names));
  const size_t count = assigner->names.count;
  if (!count) return KILN_OK;
  TRY(table_store(&assigner->index, &group, sizeof(Hdf5Object *), assigner));
  const SavedLayer saved = {name, ARENA_NEW(assigner->arena, const Hdf5Object *, count),
                            arena_copy(assigner->arena, assigner->names.items, count * sizeof(char *)), count};
  if (!saved.arrays || !saved.array_names) return error_status();
  for (size_t i = 0; i < count; i++)
    if (!(saved.arrays[i] = hdf5_child(group, saved.array_names[i])))
      return fail(KILN_ERROR_FORMAT, "the weight %s of layer %s is listed, but missing; save the model again",
                  saved.array_names[i], name);
  return LIST_PUSH(&assigner->saved, saved);
}

// Keras 1 records no backend, but TensorFlow's variables have names that end in ":0".
static void note_origin(const Assigner *assigner, const Hdf5Object *root, Dialect *dialect) {
  const char *version = hdf5_text(root, "keras_version"), *backend = hdf5_text(root, "backend");
  if (!version) version = hdf5_text(hdf5_object(assigner->file, 0), "keras_version");
  dialect->keras_1_weights = !version || *version == '1';
  dialect->flipped_kernels = backend ? strcmp(backend, "theano") == 0
                                     : dialect->keras_1_weights && assigner->saved.count &&
                                           !strchr(assigner->saved.items[0].array_names[0], ':');
  if (dialect->major == 1) dialect->theano = dialect->flipped_kernels;
}

// ---- Pairing the saved layers with the model's

typedef enum Need { NEEDS_NONE, NEEDS_PERHAPS, NEEDS_WEIGHTS } Need;

static Need need_of(const KerasLayer *layer) {
  WeightCount count;
  Need need = !keras_count_weights(layer, &count) ? NEEDS_PERHAPS
              : count.trainable + count.fixed     ? NEEDS_WEIGHTS
                                                  : NEEDS_NONE;
  for (size_t i = 0; i < layer->part_count && need != NEEDS_WEIGHTS; i++) {
    const Need inner = need_of(layer->parts[i]);
    if (inner > need) need = inner;
  }
  return need;
}

static size_t count_needing(const KerasLayer *model, Need least) {
  size_t count = 0;
  for (size_t i = 0; i < model->part_count; i++) count += need_of(model->parts[i]) >= least;
  return count;
}

// Sets `pairs[i]` to the saved layer of part i. False unless every saved layer and every need is met.
static bool pair_by_name(const Assigner *assigner, const KerasLayer *model, const SavedLayer **pairs) {
  size_t found = 0;
  bool met = true;
  for (size_t i = 0; i < model->part_count; i++) {
    const Need need = need_of(model->parts[i]);
    SavedLayer *saved = table_get(&assigner->index, model->parts[i]->name);
    pairs[i] = saved && !saved->taken ? saved : NULL;
    if (saved) saved->taken = true;
    found += pairs[i] != NULL;
    met &= pairs[i] || need != NEEDS_WEIGHTS;
  }
  return met && found == assigner->saved.count;
}

static bool pair_by_position(const Assigner *assigner, const KerasLayer *model, Need least, const SavedLayer **pairs) {
  if (count_needing(model, least) != assigner->saved.count) return false;
  const SavedLayer *next = assigner->saved.items;
  for (size_t i = 0; i < model->part_count; i++) pairs[i] = need_of(model->parts[i]) >= least ? next++ : NULL;
  return true;
}

static kiln_status assign(Assigner *assigner, KerasLayer *model, Dialect *dialect) {
  const Hdf5Object *root = keras_listed_weights(assigner->file);
  TRY(read_names(root, "layer_names", &assigner->layer_names));
  for (size_t i = 0; i < assigner->layer_names.count; i++)
    TRY(read_saved_layer(assigner, root, assigner->layer_names.items[i]));
  note_origin(assigner, root, dialect);

  table_free(&assigner->index);
  for (size_t i = 0; i < assigner->saved.count; i++)
    TRY(table_set(&assigner->index, assigner->saved.items[i].name, &assigner->saved.items[i]));
  const SavedLayer **pairs = ARENA_NEW(assigner->arena, const SavedLayer *, model->part_count);
  if (!pairs) return error_status();
  if (!pair_by_name(assigner, model, pairs) && !pair_by_position(assigner, model, NEEDS_WEIGHTS, pairs) &&
      !pair_by_position(assigner, model, NEEDS_PERHAPS, pairs))
    return fail(KILN_ERROR_FORMAT,
                "the architecture has %zu layers with weights, but the weights are of %zu layers; they must come from "
                "one model",
                count_needing(model, NEEDS_WEIGHTS), assigner->saved.count);
  for (size_t i = 0; i < model->part_count; i++) {
    KerasLayer *layer = model->parts[i];
    if (pairs[i] && layer->part_count) {
      TRY(keras_assign_nested(assigner->arena, pairs[i], layer));
    } else if (pairs[i]) {
      layer->weights = pairs[i]->arrays;
      layer->weight_count = pairs[i]->count;
    }
  }
  lora_take_factors(model);
  return KILN_OK;
}

kiln_status keras_assign_listed(Arena *arena, const Hdf5File *file, KerasLayer *model, Dialect *dialect) {
  Assigner assigner = {arena, file};
  const kiln_status status = assign(&assigner, model, dialect);
  free(assigner.saved.items);
  free(assigner.layer_names.items);
  free(assigner.names.items);
  table_free(&assigner.index);
  return status;
}
