// The weights of a TensorFlow checkpoint, as Keras 2's save_weights() writes by default. Its keys follow whichever path
// reaches a variable first, so they are found by walking its graph of objects, attribute by attribute.
#include <stdio.h>
#include <string.h>

#include "base/types.h"
#include "formats/bundle.h"
#include "import/keras/layer.h"
#include "import/keras/weights.h"
#include "import/tensorflow/attributes.h"

#define OBJECT_GRAPH_KEY "_CHECKPOINTABLE_OBJECT_GRAPH"
enum { OBJECT_TENSOR = 2, TENSOR_KEY = 3, MOST_OWN_ARRAYS = 32 };

// The attributes in which Keras's layers hold their weights, in the order in which they create them.
static const char *const attributes[] = {"kernel",
                                         "depthwise_kernel",
                                         "pointwise_kernel",
                                         "embeddings",
                                         "recurrent_kernel",
                                         "bias",
                                         "gamma",
                                         "beta",
                                         "moving_mean",
                                         "moving_variance",
                                         "alpha",
                                         "scale",
                                         "concat_score_weight",
                                         "adapt_mean",
                                         "adapt_variance",
                                         "count"};

typedef struct Checkpoint {
  Arena *arena;
  Bundle *bundle;
  Span *objects;
  size_t object_count;
  Table arrays;  // by key, so that a shared variable is read once
} Checkpoint;

static const Span *object_of(const Checkpoint *checkpoint, Span child) {
  const uint64_t id = (uint64_t)proto_integer(child, TF_CHILD_ID);
  return id < checkpoint->object_count ? &checkpoint->objects[id] : NULL;
}

// Accepts NULL, and gives it for an attribute that is absent.
static const Span *child_named(const Checkpoint *checkpoint, const Span *object, const char *name) {
  Reader reader = {object ? *object : (Span){0}};
  for (Span child; proto_next_bytes(&reader, TF_OBJECT_CHILD, &child);)
    if (span_equals(proto_bytes(child, TF_CHILD_NAME), name)) return object_of(checkpoint, child);
  return NULL;
}

static const Span *numbered_child(const Checkpoint *checkpoint, const Span *object, const char *prefix, size_t index) {
  char name[64];
  snprintf(name, sizeof name, "%s%zu", prefix, index);
  return child_named(checkpoint, object, name);
}

static const Span *layer_with_weights(const Checkpoint *checkpoint, const Span *model, size_t index) {
  return numbered_child(checkpoint, model, "layer_with_weights-", index);
}

static const Hdf5Object *read_variable(Checkpoint *checkpoint, Span stored) {
  Hdf5Object *array = table_find(&checkpoint->arrays, stored.data, stored.size);
  if (array) return array;
  BundleTensor tensor;
  const char *key = arena_copy(checkpoint->arena, stored.data, stored.size);
  if (!key || !(array = ARENA_NEW(checkpoint->arena, Hdf5Object, 1))) return NULL;
  TRY_OR_NULL(bundle_read(checkpoint->bundle, key, &tensor));
  *array = (Hdf5Object){key, .is_array = true, .shape = tensor.shape};
  TRY_OR_NULL(tf_element_type(tensor.dtype, &array->type));
  if (tensor.dtype == TF_BFLOAT16)
    return fail_null(KILN_ERROR_UNSUPPORTED, "%.200s is bfloat16; save the weights as an .h5 file", key);
  if (tensor.data.size != (size_t)shape_elements(&tensor.shape) * type_size(array->type))
    return fail_null(KILN_ERROR_FORMAT, "the bytes of %.200s do not fit its shape", key);
  if (!(array->elements = arena_copy(checkpoint->arena, tensor.data.data, tensor.data.size))) return NULL;
  return table_store(&checkpoint->arrays, stored.data, stored.size, array) == KILN_OK ? array : NULL;
}

static kiln_status take_variables(Checkpoint *checkpoint, const Span *object, KerasLayer *layer) {
  for (size_t i = 0; i < COUNT_OF(attributes) && layer->weight_count < MOST_OWN_ARRAYS; i++) {
    const Span *variable = child_named(checkpoint, object, attributes[i]);
    const Span key = variable ? proto_bytes(proto_bytes(*variable, OBJECT_TENSOR), TENSOR_KEY) : (Span){0};
    if (key.size && !(layer->weights[layer->weight_count++] = read_variable(checkpoint, key))) return error_status();
  }
  return KILN_OK;
}

static kiln_status take_own(Checkpoint *checkpoint, const Span *object, KerasLayer *layer) {
  WeightCount count;
  if (!keras_count_weights(layer, &count) || !(count.trainable + count.fixed)) return KILN_OK;
  if (!(layer->weights = ARENA_NEW(checkpoint->arena, const Hdf5Object *, MOST_OWN_ARRAYS))) return error_status();
  TRY(take_variables(checkpoint, object, layer));
  for (const char *group = layer->kind->groups ? layer->kind->groups : ""; *group; group += *group == ' ') {
    const char *name = arena_copy(checkpoint->arena, group, strcspn(group, " "));
    TRY(name ? take_variables(checkpoint, child_named(checkpoint, object, name), layer) : error_status());
    group += strlen(name);
  }
  return KILN_OK;
}

static bool has_known_weights(const KerasLayer *layer) {
  WeightCount count;
  bool has = keras_count_weights(layer, &count) ? count.trainable + count.fixed > 0 : false;
  for (size_t i = 0; i < layer->part_count && !has; i++) has = has_known_weights(layer->parts[i]);
  return has;
}

static kiln_status assign_layer(Checkpoint *checkpoint, const Span *object, KerasLayer *layer) {
  if (layer->kind && layer->kind->flags & NAMES_ITS_ARRAYS)
    layer->weight_problem = "Kiln finds its masks or ranges only in an .h5 file; save the model as one";
  TRY(take_own(checkpoint, object, layer));
  size_t layers = 0, cells = 0;
  for (size_t i = 0; i < layer->part_count; i++) {
    KerasLayer *part = layer->parts[i];
    if (!has_known_weights(part)) continue;
    const Span *inner = layer->form == FORM_MODEL ? layer_with_weights(checkpoint, object, layers++)
                                                  : child_named(checkpoint, object, part->role);
    if (strcmp(part->role, "cells") == 0) inner = numbered_child(checkpoint, inner, "", cells++);
    if (!inner)
      return fail(KILN_ERROR_FORMAT, "it has no weights for layer %.200s; they must come from one model", part->name);
    TRY(assign_layer(checkpoint, inner, part));
  }
  if (layer->form == FORM_MODEL && layer_with_weights(checkpoint, object, layers))
    return fail(KILN_ERROR_FORMAT,
                "it has weights for more layers of %.200s than Kiln knows to have any. If they come from this model, "
                "load them and save it as an .h5 file",
                layer->name);
  return KILN_OK;
}

// tf.train.Checkpoint keeps a model in an attribute of the root.
static const Span *find_model(const Checkpoint *checkpoint) {
  const Span *root = checkpoint->object_count ? checkpoint->objects : NULL, *found = NULL;
  if (layer_with_weights(checkpoint, root, 0)) return root;
  Reader reader = {root ? *root : (Span){0}};
  for (Span child; proto_next_bytes(&reader, TF_OBJECT_CHILD, &child);) {
    const Span *object = object_of(checkpoint, child);
    if (object == found || !layer_with_weights(checkpoint, object, 0)) continue;
    if (found) return fail_null(KILN_ERROR_FORMAT, "it holds several models; save one with model.save_weights()");
    found = object;
  }
  return found ? found : fail_null(KILN_ERROR_FORMAT, "it holds no Sequential or functional model of Keras 2");
}

static kiln_status assign(Checkpoint *checkpoint, KerasLayer *model) {
  BundleTensor tensor;
  if (!bundle_has(checkpoint->bundle, OBJECT_GRAPH_KEY))
    return fail(KILN_ERROR_UNSUPPORTED, "a TensorFlow 1 Saver wrote it; give Kiln its .meta file as the model");
  TRY(bundle_read(checkpoint->bundle, OBJECT_GRAPH_KEY, &tensor));
  Reader reader = {{arena_copy(checkpoint->arena, tensor.data.data, tensor.data.size), tensor.data.size}};
  const size_t count = proto_count(tensor.data, TF_OBJECT_GRAPH_NODE);
  if (!reader.rest.data || !(checkpoint->objects = ARENA_NEW(checkpoint->arena, Span, count))) return error_status();
  while (checkpoint->object_count < count &&
         proto_next_bytes(&reader, TF_OBJECT_GRAPH_NODE, &checkpoint->objects[checkpoint->object_count]))
    checkpoint->object_count++;
  const Span *object = find_model(checkpoint);
  return object ? assign_layer(checkpoint, object, model) : error_status();
}

kiln_status keras_assign_checkpoint(Arena *arena, const char *prefix, KerasLayer *model) {
  Checkpoint checkpoint = {arena};
  TRY(bundle_open(prefix, &checkpoint.bundle));
  const kiln_status status = assign(&checkpoint, model);
  bundle_close(checkpoint.bundle);
  table_free(&checkpoint.arrays);
  return status;
}
