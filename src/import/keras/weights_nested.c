// In an .h5 file a nested model or a wrapper has the arrays of everything inside it in one list: first those that
// training changes, and then the others. This deals them out.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "import/keras/lora.h"
#include "import/keras/weights.h"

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

typedef struct Dealer {
  Arena *arena;
  LIST(Owner) owners;
  Table index;  // of whatever the current stage looks up
} Dealer;

// Indexes how many arrays have each scope, such as "base" and "conv1" in "base/conv1/kernel:0".
static kiln_status count_scopes(Dealer *dealer, const SavedLayer *saved) {
  table_free(&dealer->index);
  for (size_t i = 0; i < saved->count; i++) {
    for (const char *part = saved->array_names[i], *end; (end = strchr(part, '/')); part = end + 1) {
      Scope *scope = table_find(&dealer->index, part, (size_t)(end - part));
      if (!scope && !(scope = ARENA_NEW(dealer->arena, Scope, 1))) return error_status();
      TRY(table_store(&dealer->index, part, (size_t)(end - part), scope));
      if (!scope->arrays || scope->last != i) *scope = (Scope){scope->arrays + 1, i};
    }
  }
  return KILN_OK;
}

static bool names_its_arrays(const KerasLayer *layer) { return layer->kind && layer->kind->flags & NAMES_ITS_ARRAYS; }

static bool lies_in_scope(const char *name, const char *scope) {
  const char *end = strrchr(name, '/');
  const size_t length = strlen(scope);
  if (!end || (size_t)(end - name) < length) return false;
  const char *start = end - length;
  return memcmp(start, scope, length) == 0 && (start == name || start[-1] == '/');
}

// Gives pruning and quantising wrappers their own arrays, and leaves the rest to be dealt as if they were not there.
static kiln_status take_wrapper_arrays(Arena *arena, SavedLayer *saved, KerasLayer *layer, bool is_top) {
  if (names_its_arrays(layer)) {
    LIST(const Hdf5Object *) own = {0};
    kiln_status status = KILN_OK;
    size_t kept = 0;
    for (size_t i = 0; i < saved->count && status == KILN_OK; i++) {
      if ((is_top || lies_in_scope(saved->array_names[i], layer->name)) && keras_is_wrapper_array(saved->arrays[i])) {
        status = LIST_PUSH(&own, saved->arrays[i]);
      } else {
        saved->arrays[kept] = saved->arrays[i];
        saved->array_names[kept++] = saved->array_names[i];
      }
    }
    saved->count = kept;
    layer->weight_count = own.count;
    layer->weights = arena_copy(arena, own.items, own.count * sizeof(Hdf5Object *));
    free(own.items);
    TRY(layer->weights ? status : error_status());
    if (!layer->weight_count) layer->weight_problem = "its own arrays cannot be found among the weights";
  }
  for (size_t i = 0; i < layer->part_count; i++) TRY(take_wrapper_arrays(arena, saved, layer->parts[i], false));
  return KILN_OK;
}

static kiln_status gather_owners(Dealer *dealer, const SavedLayer *saved, KerasLayer *layer, bool frozen, bool is_top) {
  // Freezing a whole Keras 2 model does not reorder the weights of layers that were thawed since.
  if (!is_top || layer->dialect->major >= 3) frozen |= !option_flag(layer, "trainable", true);
  Owner owner = {layer, .frozen = frozen};
  if (!keras_count_weights(layer, &owner.count) && !names_its_arrays(layer)) {
    const Scope *scope = table_get(&dealer->index, layer->name);
    owner.count.trainable += is_top ? saved->count : scope ? scope->arrays : 0;
  } else {
    owner.count = lora_count_listed(layer, owner.count);
  }
  if (owner.count.trainable + owner.count.fixed) TRY(LIST_PUSH(&dealer->owners, owner));
  for (size_t i = 0; i < layer->part_count; i++) TRY(gather_owners(dealer, saved, layer->parts[i], frozen, false));
  return KILN_OK;
}

static size_t total_of(const Owner *owner) { return owner->twin ? 0 : owner->count.trainable + owner->count.fixed; }

static size_t total_wanted(const Dealer *dealer) {
  size_t total = 0;
  for (size_t i = 0; i < dealer->owners.count; i++) total += total_of(&dealer->owners.items[i]);
  return total;
}

// A layer that two nested models share is described twice and saved once.
static kiln_status find_twins(Dealer *dealer) {
  table_free(&dealer->index);
  for (size_t i = 0; i < dealer->owners.count; i++) {
    Owner *owner = &dealer->owners.items[i];
    const KerasLayer *first = table_get(&dealer->index, owner->layer->name);
    if (first && strcmp(first->role, owner->layer->role) == 0) owner->twin = first;
    if (!first) TRY(table_set(&dealer->index, owner->layer->name, owner->layer));
  }
  return KILN_OK;
}

static void give(KerasLayer *layer, const Hdf5Object *array) { layer->weights[layer->weight_count++] = array; }

static void take_back(Dealer *dealer) {
  for (size_t i = 0; i < dealer->owners.count; i++) dealer->owners.items[i].layer->weight_count = 0;
}

static kiln_status index_owners(Dealer *dealer) {
  table_free(&dealer->index);
  for (size_t i = 0; i < dealer->owners.count; i++) {
    Owner *owner = &dealer->owners.items[i];
    if (!owner->twin) TRY(table_set(&dealer->index, owner->layer->name, owner));
  }
  return KILN_OK;
}

// TensorFlow 1 adds a number to the scope of a layer that is built for a second time.
static const Owner *owner_of_scope(const Dealer *dealer, const char *scope, size_t length, bool renumbered) {
  size_t end = length;
  while (renumbered && end && isdigit((unsigned char)scope[end - 1])) end--;
  return table_find(&dealer->index, scope, end && end < length && scope[end - 1] == '_' ? end - 1 : length);
}

// Names hold whatever was frozen when the file was saved, so they decide if they account for every array. A layer's
// own name may have slashes in it.
static bool deal_by_name(Dealer *dealer, const SavedLayer *saved, bool renumbered) {
  take_back(dealer);
  for (size_t i = 0; i < saved->count; i++) {
    const char *name = saved->array_names[i];
    const Owner *owner = NULL;
    for (const char *part = name, *end; (end = strchr(part, '/')); part = end + 1) {
      const Owner *inner = owner_of_scope(dealer, part, (size_t)(end - part), renumbered);
      if (!inner) inner = owner_of_scope(dealer, name, (size_t)(end - name), renumbered);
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

static bool deal_by_position(Dealer *dealer, const SavedLayer *saved, Freezing freezing) {
  take_back(dealer);
  size_t next = 0;
  for (int half = 0; half < 2; half++) {
    for (size_t i = 0; i < dealer->owners.count; i++) {
      const Owner *owner = &dealer->owners.items[i];
      const bool frozen = freezing == FROZEN_AS_DESCRIBED ? owner->frozen : freezing == FROZEN_EVERYWHERE;
      const size_t end = half ? total_of(owner) : frozen || owner->twin ? 0 : owner->count.trainable;
      while (owner->layer->weight_count < end) give(owner->layer, saved->arrays[next++]);
      if (half && !is_plausible(owner)) return false;
    }
  }
  return true;
}

static bool deal_somehow(Dealer *dealer, const SavedLayer *saved) {
  return deal_by_name(dealer, saved, false) || deal_by_name(dealer, saved, true) ||
         deal_by_position(dealer, saved, FROZEN_AS_DESCRIBED) || deal_by_position(dealer, saved, FROZEN_NOWHERE) ||
         deal_by_position(dealer, saved, FROZEN_EVERYWHERE);
}

static kiln_status blame_owners(Dealer *dealer, const SavedLayer *saved, const char *problem) {
  const char *message = arena_printf(dealer->arena, "the weights of %s cannot be told apart: %s", saved->name, problem);
  for (size_t i = 0; i < dealer->owners.count; i++) dealer->owners.items[i].layer->weight_problem = message;
  return message ? KILN_OK : error_status();
}

static kiln_status deal(Dealer *dealer, const SavedLayer *saved) {
  if (total_wanted(dealer) > saved->count) TRY(find_twins(dealer));
  if (total_wanted(dealer) != saved->count)
    return blame_owners(dealer, saved, "the architecture calls for another number of arrays than were saved");
  for (size_t i = 0; i < dealer->owners.count; i++) {
    const Owner *owner = &dealer->owners.items[i];
    if (!(owner->layer->weights = ARENA_NEW(dealer->arena, const Hdf5Object *, total_of(owner)))) return error_status();
  }
  TRY(index_owners(dealer));
  if (!deal_somehow(dealer, saved))
    return blame_owners(dealer, saved, "other layers were frozen when they were saved than the architecture says");
  for (size_t i = 0; i < dealer->owners.count; i++) {
    const Owner *owner = &dealer->owners.items[i];
    if (!owner->twin) continue;
    owner->layer->weights = owner->twin->weights;
    owner->layer->weight_count = owner->twin->weight_count;
  }
  return KILN_OK;
}

kiln_status keras_assign_nested(Arena *arena, const SavedLayer *all, KerasLayer *layer) {
  SavedLayer rest = *all, *saved = &rest;
  TRY(take_wrapper_arrays(arena, saved, layer, true));
  Dealer dealer = {arena};
  kiln_status status = count_scopes(&dealer, saved);
  if (status == KILN_OK) status = gather_owners(&dealer, saved, layer, false, true);
  if (status == KILN_OK) status = deal(&dealer, saved);
  free(dealer.owners.items);
  table_free(&dealer.index);
  return status;
}
