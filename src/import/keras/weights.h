// Gives each layer its arrays. Keras has several schemes, and each may come with any architecture.
#ifndef KILN_IMPORT_KERAS_WEIGHTS_H
#define KILN_IMPORT_KERAS_WEIGHTS_H

#include "import/keras/model.h"

// In .h5 files: lists of names in attributes. This gives the group that has them, or NULL.
const Hdf5Object *keras_listed_weights(const Hdf5File *file);
// Also notes in the dialect who saved the weights.
kiln_status keras_assign_listed(Arena *arena, const Hdf5File *file, KerasLayer *model, Dialect *dialect);

// One such list.
typedef struct SavedLayer {
  const char *name;
  const Hdf5Object **arrays;
  const char **array_names;
  size_t count;
  bool taken;  // by a layer of its name
} SavedLayer;
kiln_status keras_assign_nested(Arena *arena, const SavedLayer *all, KerasLayer *layer);  // for a layer with parts

// In TensorFlow.js's files: arrays in any order, each with a path such as "conv1/kernel" that names its layer.
kiln_status keras_assign_named(Arena *arena, const Hdf5Object *arrays, size_t count, KerasLayer *model);

// In .keras and .weights.h5 files: a tree of groups that follows the layers' classes and attributes.
bool keras_has_weight_tree(const Hdf5File *file);
kiln_status keras_assign_tree(Arena *arena, const Hdf5File *file, KerasLayer *model);

// In a TensorFlow checkpoint of Keras 2: a graph of objects that follows the layers' attributes.
kiln_status keras_assign_checkpoint(Arena *arena, const char *prefix, KerasLayer *model);

#endif
