// The weights of .h5 files, which have one list for each of the model's own layers. A nested model or a wrapper has the
// arrays of everything inside it in that list: first those that training changes, and then the others.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "import/keras/layer.h"
#include "import/keras/weights.h"

typedef LIST(const char *) NameList;

typedef struct SavedLayer {
  const char *name;
  const Hdf5Object **arrays;
  const char **array_names;
  size_t count;
  bool taken;  // by a layer of its name
} SavedLayer;

// A layer that has weights of its own, within one saved layer.
typedef struct Owner {
  KerasLayer *layer;
  WeightCount count;
  bool frozen;
  const KerasLayer *twin;  // an earlier owner that is the same Python object
} Owner;

typedef struct Scope {
  size_t arrays, last;  // how many have it in their names, and the last that does
} Scope;

typedef struct Assigner {
  Arena *arena;
  const Hdf5File *file;
  LIST(SavedLayer) saved;  // only those that have arrays
  NameList layer_names, names;
  LIST(Owner) owners;
  Table index;  // of whatever the current stage looks up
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

// ---- Within one saved layer

// Indexes how many arrays have each scope, such as "base" and "conv1" in "base/conv1/kernel:0".
static kiln_status count_scopes(Assigner *assigner, const SavedLayer *saved) {
  table_free(&assigner->index);
  for (size_t i = 0; i < saved->count; i++) {
    for (const char *part = saved->array_names[i], *end; (end = strchr(part, '/')); part = end + 1) {
      Scope *scope = table_find(&assigner->index, part, (size_t)(end - part));
      if (!scope && !(scope = ARENA_NEW(assigner->arena, Scope, 1))) return error_status();
      TRY(table_store(&assigner->index, part, (size_t)(end - part), scope));
      if (!scope->arrays || scope->last != i) *scope = (Scope){scope->arrays + 1, i};
    }
  }
  return KILN_OK;
}

static kiln_status gather_owners(Assigner *assigner, const SavedLayer *saved, KerasLayer *layer, bool frozen,
                                 bool is_top) {
  // Freezing a whole Keras 2 model does not reorder the weights of layers that were thawed since.
  if (!is_top || layer->dialect->major >= 3) frozen |= !option_flag(layer, "trainable", true);
  Owner owner = {layer, .frozen = frozen};
  if (!keras_count_weights(layer, &owner.count)) {
    const Scope *scope = table_get(&assigner->index, layer->name);
    owner.count.trainable += is_top ? saved->count : scope ? scope->arrays : 0;
  }
  if (owner.count.trainable + owner.count.fixed) TRY(LIST_PUSH(&assigner->owners, owner));
  for (size_t i = 0; i < layer->part_count; i++) TRY(gather_owners(assigner, saved, layer->parts[i], frozen, false));
  return KILN_OK;
}

static size_t total_of(const Owner *owner) { return owner->twin ? 0 : owner->count.trainable + owner->count.fixed; }

static size_t total_wanted(const Assigner *assigner) {
  size_t total = 0;
  for (size_t i = 0; i < assigner->owners.count; i++) total += total_of(&assigner->owners.items[i]);
  return total;
}

// A layer that two nested models share is described twice and saved once.
static kiln_status find_twins(Assigner *assigner) {
  table_free(&assigner->index);
  for (size_t i = 0; i < assigner->owners.count; i++) {
    Owner *owner = &assigner->owners.items[i];
    const KerasLayer *first = table_get(&assigner->index, owner->layer->name);
    if (first && strcmp(first->role, owner->layer->role) == 0) owner->twin = first;
    if (!first) TRY(table_set(&assigner->index, owner->layer->name, owner->layer));
  }
  return KILN_OK;
}

static void give(KerasLayer *layer, const Hdf5Object *array) { layer->weights[layer->weight_count++] = array; }

static void take_back(Assigner *assigner) {
  for (size_t i = 0; i < assigner->owners.count; i++) assigner->owners.items[i].layer->weight_count = 0;
}

static kiln_status index_owners(Assigner *assigner) {
  table_free(&assigner->index);
  for (size_t i = 0; i < assigner->owners.count; i++) {
    Owner *owner = &assigner->owners.items[i];
    if (!owner->twin) TRY(table_set(&assigner->index, owner->layer->name, owner));
  }
  return KILN_OK;
}

// TensorFlow 1 adds a number to the scope of a layer that is built for a second time.
static const Owner *owner_of_scope(const Assigner *assigner, const char *scope, size_t length, bool renumbered) {
  size_t end = length;
  while (renumbered && end && isdigit((unsigned char)scope[end - 1])) end--;
  return table_find(&assigner->index, scope, end && end < length && scope[end - 1] == '_' ? end - 1 : length);
}

// Names hold whatever was frozen when the file was saved, so they decide if they account for every array. A layer's
// own name may have slashes in it.
static bool deal_by_name(Assigner *assigner, const SavedLayer *saved, bool renumbered) {
  take_back(assigner);
  for (size_t i = 0; i < saved->count; i++) {
    const char *name = saved->array_names[i];
    const Owner *owner = NULL;
    for (const char *part = name, *end; (end = strchr(part, '/')); part = end + 1) {
      const Owner *inner = owner_of_scope(assigner, part, (size_t)(end - part), renumbered);
      if (!inner) inner = owner_of_scope(assigner, name, (size_t)(end - name), renumbered);
      if (inner) owner = inner;
    }
    if (!owner || owner->layer->weight_count == total_of(owner)) return false;
    give(owner->layer, saved->arrays[i]);
  }
  return true;
}

typedef enum Freezing { FROZEN_AS_DESCRIBED, FROZEN_NOWHERE, FROZEN_EVERYWHERE } Freezing;

static size_t scope_length(const Hdf5Object *array) {
  const char *slash = strrchr(array->path, '/');
  return slash ? (size_t)(slash - array->path) : 0;
}

// A batch normalisation has arrays in both halves of the list, so a wrong idea of what was frozen shows there.
static bool is_plausible(const Owner *owner) {
  const Hdf5Object *const *arrays = owner->layer->weights;
  for (size_t i = 0; i < total_of(owner); i++) {
    const size_t length = scope_length(arrays[i]);
    if (i < owner->count.trainable && strstr(arrays[i]->path + length, "moving_")) return false;
    if (owner->count.fixed &&
        (length != scope_length(arrays[0]) || memcmp(arrays[i]->path, arrays[0]->path, length) != 0))
      return false;
  }
  return true;
}

static bool deal_by_position(Assigner *assigner, const SavedLayer *saved, Freezing freezing) {
  take_back(assigner);
  size_t next = 0;
  for (int half = 0; half < 2; half++) {
    for (size_t i = 0; i < assigner->owners.count; i++) {
      const Owner *owner = &assigner->owners.items[i];
      const bool frozen = freezing == FROZEN_AS_DESCRIBED ? owner->frozen : freezing == FROZEN_EVERYWHERE;
      const size_t end = half ? total_of(owner) : frozen || owner->twin ? 0 : owner->count.trainable;
      while (owner->layer->weight_count < end) give(owner->layer, saved->arrays[next++]);
      if (half && !is_plausible(owner)) return false;
    }
  }
  return true;
}

static bool deal_somehow(Assigner *assigner, const SavedLayer *saved) {
  return deal_by_name(assigner, saved, false) || deal_by_name(assigner, saved, true) ||
         deal_by_position(assigner, saved, FROZEN_AS_DESCRIBED) || deal_by_position(assigner, saved, FROZEN_NOWHERE) ||
         deal_by_position(assigner, saved, FROZEN_EVERYWHERE);
}

static kiln_status blame_owners(Assigner *assigner, const SavedLayer *saved, const char *problem) {
  const char *message =
      arena_printf(assigner->arena, "the weights of %s cannot be told apart: %s", saved->name, problem);
  for (size_t i = 0; i < assigner->owners.count; i++) assigner->owners.items[i].layer->weight_problem = message;
  return message ? KILN_OK : error_status();
}

static kiln_status deal(Assigner *assigner, const SavedLayer *saved) {
  if (total_wanted(assigner) > saved->count) TRY(find_twins(assigner));
  if (total_wanted(assigner) != saved->count)
    return blame_owners(assigner, saved, "the architecture calls for another number of arrays than were saved");
  for (size_t i = 0; i < assigner->owners.count; i++) {
    const Owner *owner = &assigner->owners.items[i];
    if (!(owner->layer->weights = ARENA_NEW(assigner->arena, const Hdf5Object *, total_of(owner))))
      return error_status();
  }
  TRY(index_owners(assigner));
  if (!deal_somehow(assigner, saved))
    return blame_owners(assigner, saved, "other layers were frozen when they were saved than the architecture says");
  for (size_t i = 0; i < assigner->owners.count; i++) {
    const Owner *owner = &assigner->owners.items[i];
    if (!owner->twin) continue;
    owner->layer->weights = owner->twin->weights;
    owner->layer->weight_count = owner->twin->weight_count;
  }
  return KILN_OK;
}

static kiln_status assign_layer(Assigner *assigner, const SavedLayer *saved, KerasLayer *layer) {
  if (!layer->part_count) {
    layer->weights = saved->arrays;
    layer->weight_count = saved->count;
    return KILN_OK;
  }
  assigner->owners.count = 0;
  TRY(count_scopes(assigner, saved));
  TRY(gather_owners(assigner, saved, layer, false, true));
  return deal(assigner, saved);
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
  for (size_t i = 0; i < model->part_count; i++)
    if (pairs[i]) TRY(assign_layer(assigner, pairs[i], model->parts[i]));
  return KILN_OK;
}

kiln_status keras_assign_listed(Arena *arena, const Hdf5File *file, KerasLayer *model, Dialect *dialect) {
  Assigner assigner = {arena, file};
  const kiln_status status = assign(&assigner, model, dialect);
  free(assigner.saved.items);
  free(assigner.layer_names.items);
  free(assigner.names.items);
  free(assigner.owners.items);
  table_free(&assigner.index);
  return status;
}
