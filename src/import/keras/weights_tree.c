// The weights of .keras and .weights.h5 files, at paths such as layers/lstm_1/cell/vars/0. The members of a list are
// named after their class and numbered within it; a layer's own name plays no part.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "import/keras/layer.h"
#include "import/keras/weights.h"

typedef struct Walker {
  Arena *arena;
  const Hdf5File *file;
  const char *layers;  // what the list of a model's layers is called
  bool numbers_twice;
  Table holders;  // if it does, the paths of the groups that have an array somewhere below them
  LIST(const Hdf5Object *) arrays;
  Table seen;  // layers by name, for those that are shared and so saved only once
} Walker;

// Keras 2.12 to 2.14 reach a model's layers through this dict, which has each layer with weights twice. Before 2.14 the
// second entry takes a number too, so Dense layers are dense, dense_2 and dense_4.
#define OLD_LIST "_layer_checkpoint_dependencies"

static bool has_list(const Hdf5File *file, const char *name) {
  const Hdf5Object *object;
  for (size_t i = 0; (object = hdf5_object(file, i)); i++)
    if (strncmp(object->path, name, strlen(name)) == 0 && strstr(object->path, "/vars")) return true;
  return false;
}

bool keras_has_weight_tree(const Hdf5File *file) {
  return hdf5_find(file, "vars") || has_list(file, "layers") || has_list(file, OLD_LIST);
}

// A .weights.h5 file has no version, but the two ways of numbering differ only where one leaves a gap.
static bool has_gap(const Hdf5File *file) {
  const Hdf5Object *object;
  for (size_t i = 0; (object = hdf5_object(file, i)); i++) {
    const char *mark = strrchr(object->path, '_');
    char *rest = NULL;
    const unsigned long number = mark && isdigit((unsigned char)mark[1]) ? strtoul(mark + 1, &rest, 10) : 0;
    if (!number || strcmp(rest, "/vars") != 0) continue;
    const int length = (int)(mark - object->path);
    if (!(number > 1 ? hdf5_find(file, "%.*s_%lu/vars", length, object->path, number - 1)
                     : hdf5_find(file, "%.*s/vars", length, object->path)))
      return true;
  }
  return false;
}

static kiln_status index_holders(Walker *walker) {
  const Hdf5Object *object;
  for (size_t i = 0; (object = hdf5_object(walker->file, i)); i++) {
    for (size_t length = object->is_array ? strlen(object->path) : 0; length; length--) {
      if (object->path[length - 1] != '/') continue;
      if (table_find(&walker->holders, object->path, length)) break;
      TRY(table_store(&walker->holders, object->path, length, walker));
    }
  }
  return KILN_OK;
}

static bool has_weights(const KerasLayer *layer) {
  bool has = layer->weight_count;
  for (size_t i = 0; i < layer->part_count && !has; i++) has = has_weights(layer->parts[i]);
  return has;
}

// As Keras does it: "Conv2DTranspose" gives "conv2d_transpose", and "PReLU" gives "p_re_lu".
static char *snake_case(Arena *arena, const char *class_name) {
  if (strcmp(class_name, "GroupQueryAttention") == 0) class_name = "GroupedQueryAttention";  // its name in Python
  const char *package_end = strrchr(class_name, '>');
  const unsigned char *name = (const unsigned char *)(package_end ? package_end + 1 : class_name);
  char *snake = ARENA_NEW(arena, char, 2 * strlen(class_name) + 1);
  for (size_t i = 0, length = 0; snake && name[i]; i++) {
    if (i && isupper(name[i]) && (islower(name[i - 1]) || islower(name[i + 1]))) snake[length++] = '_';
    snake[length++] = (char)tolower(name[i]);
  }
  return snake;
}

static kiln_status gather_variables(Walker *walker, const char *path, const char *group, int length) {
  for (size_t i = 0;; i++) {
    const Hdf5Object *array = hdf5_find(walker->file, "%s%.*s%svars/%zu", path, length, group, length ? "/" : "", i);
    if (!array) return KILN_OK;
    TRY(LIST_PUSH(&walker->arrays, array));
  }
}

static int compare_paths(const void *a, const void *b) {
  return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

// A class that Kiln does not know may hold layers in any attribute. A formula gets their weights in the order of the
// attributes' names, where a number counts by its value.
static kiln_status gather_inner(Walker *walker, const char *path) {
  LIST(const char *) groups = {0};
  const size_t length = strlen(path);
  const Hdf5Object *object;
  kiln_status status = KILN_OK;
  for (size_t i = 0; status == KILN_OK && (object = hdf5_object(walker->file, i)); i++) {
    const char *last = strncmp(object->path, path, length) == 0 ? strrchr(object->path + length, '/') : NULL;
    if (last && strcmp(last, "/vars") == 0) status = LIST_PUSH(&groups, object->path + length);
  }
  if (groups.count) qsort(groups.items, groups.count, sizeof *groups.items, compare_paths);
  for (size_t i = 0; status == KILN_OK && i < groups.count; i++)
    status = gather_variables(walker, path, groups.items[i], (int)(strlen(groups.items[i]) - strlen("/vars")));
  free(groups.items);
  return status;
}

static kiln_status gather_own(Walker *walker, const char *path, KerasLayer *layer) {
  walker->arrays.count = 0;
  layer->tree_path = path;
  if (layer->kind && layer->kind->flags & NAMES_ITS_ARRAYS)
    layer->weight_problem = "this file does not name its masks or ranges; save the model as an .h5 file";
  TRY(gather_variables(walker, path, "", 0));
  if (!layer->kind && layer->form == FORM_LAYER && hdf5_find(walker->file, "%svars", path))
    TRY(gather_inner(walker, path));
  for (const char *group = layer->kind && layer->kind->groups ? layer->kind->groups : ""; *group;) {
    const size_t length = strcspn(group, " ");
    TRY(gather_variables(walker, path, group, (int)length));
    group += length + (group[length] == ' ');
  }
  layer->weight_count = walker->arrays.count;
  layer->weights = arena_copy(walker->arena, walker->arrays.items, layer->weight_count * sizeof(Hdf5Object *));
  return layer->weights ? KILN_OK : error_status();
}

static void share_weights(const KerasLayer *from, KerasLayer *to) {
  to->tree_path = from->tree_path;
  to->weights = from->weights;
  to->weight_count = from->weight_count;
  for (size_t i = 0; i < from->part_count && i < to->part_count; i++) share_weights(from->parts[i], to->parts[i]);
}

// The first description of a shared layer may lack the mark that the later ones have.
static bool is_same_object(const KerasLayer *earlier, const KerasLayer *later) {
  int64_t first, second;
  return json_to_integer(json_get(later->entry, "shared_object_id"), &second) &&
         (!json_to_integer(json_get(earlier->entry, "shared_object_id"), &first) || first == second);
}

static kiln_status assign_layer(Walker *walker, const char *path, KerasLayer *layer);

static kiln_status assign_member(Walker *walker, const char *owner_path, KerasLayer *layer, Table *classes) {
  const KerasLayer *namesake = table_get(&walker->seen, layer->name);
  // From 2.14 on, Keras 2 gives no number to a layer that it has saved already. The others do, and leave that group
  // out.
  if (namesake && !walker->numbers_twice && layer->dialect->major < 3 && is_same_object(namesake, layer)) {
    share_weights(namesake, layer);
    return KILN_OK;
  }
  const char *snake = snake_case(walker->arena, layer->class_name);
  size_t *number = snake ? table_get(classes, snake) : NULL;
  if (!number && (!snake || !(number = ARENA_NEW(walker->arena, size_t, 1)))) return error_status();
  TRY(table_set(classes, snake, number));
  const bool in_model = strcmp(layer->role, "layers") == 0;
  const char *list = in_model ? walker->layers : layer->role;
  const char *path = *number ? arena_printf(walker->arena, "%s%s/%s_%zu/", owner_path, list, snake, *number)
                             : arena_printf(walker->arena, "%s%s/%s/", owner_path, list, snake);
  if (!path) return error_status();
  ++*number;
  TRY(assign_layer(walker, path, layer));
  const bool missing = !hdf5_find(walker->file, "%svars", path);
  if (missing && namesake && strcmp(namesake->class_name, layer->class_name) == 0) share_weights(namesake, layer);
  *number += in_model && walker->numbers_twice && (table_get(&walker->holders, path) || has_weights(layer));
  return table_set(&walker->seen, layer->name, layer);
}

static kiln_status assign_part(Walker *walker, const char *owner_path, KerasLayer *part, Table *classes) {
  if (part->form == FORM_OPERATION) return KILN_OK;
  if (strcmp(part->role, "layers") == 0 || strcmp(part->role, "cells") == 0)
    return assign_member(walker, owner_path, part, classes);
  const char *path = arena_printf(walker->arena, "%s%s/", owner_path, part->role);
  if (!path) return error_status();
  TRY(assign_layer(walker, path, part));
  const KerasLayer *namesake = table_get(&walker->seen, part->name);
  if (hdf5_find(walker->file, "%svars", path)) return table_set(&walker->seen, part->name, part);
  if (namesake && strcmp(namesake->class_name, part->class_name) == 0) share_weights(namesake, part);
  return KILN_OK;
}

// `path` is empty, or ends with a slash.
static kiln_status assign_layer(Walker *walker, const char *path, KerasLayer *layer) {
  TRY(gather_own(walker, path, layer));
  Table classes = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < layer->part_count && status == KILN_OK; i++)
    status = assign_part(walker, path, layer->parts[i], &classes);
  table_free(&classes);
  return status;
}

kiln_status keras_assign_tree(Arena *arena, const Hdf5File *file, KerasLayer *model) {
  const Dialect *dialect = model->dialect;
  const bool old = has_list(file, OLD_LIST), says_2_14 = dialect->major == 2 && dialect->minor == 14;
  Walker walker = {arena, file, old ? OLD_LIST : "layers", old && !says_2_14 && has_gap(file)};
  kiln_status status = walker.numbers_twice ? index_holders(&walker) : KILN_OK;
  if (status == KILN_OK) status = assign_layer(&walker, "", model);
  table_free(&walker.holders);
  free(walker.arrays.items);
  table_free(&walker.seen);
  return status;
}
