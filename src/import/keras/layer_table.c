// Finds a layer's row among the families of layers/.
#include <string.h>

#include "import/keras/layer.h"

static const LayerKind *const families[] = {
    keras_convolution_layers, keras_normalization_layers, keras_activation_layers, keras_dense_layers,
    keras_merge_layers,       keras_pooling_layers,       keras_reshape_layers,    keras_image_layers,
    keras_recurrent_layers,   keras_wrapper_layers,       keras_attention_layers,  keras_preprocessing_layers,
    keras_tensorflow_layers,  keras_function_layers,      keras_category_layers,   keras_model_optimization_layers,
    keras_qkeras_layers};

int word_position(const char *words, const char *word) {
  const size_t length = strlen(word);
  for (const char *found = words; words && length && (found = strstr(found, word)); found++) {
    if ((found != words && found[-1] != ' ') || (found[length] != ' ' && found[length])) continue;
    int position = 0;
    for (const char *c = words; c < found; c++) position += *c == ' ';
    return position;
  }
  return -1;
}

const LayerKind *keras_kind_at(size_t index) {
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const LayerKind *kind = families[i]; kind->classes; kind++)
      if (index-- == 0) return kind;
  return NULL;
}

// Only a file that names modules can tell.
bool keras_made(const Json *entry) {
  static const char *const packages[] = {"keras.", "tf_keras.", "keras_core.", "tensorflow."};
  const char *module = json_text(json_get(entry, "module"));
  for (size_t i = 0; module && i < COUNT_OF(packages); i++)
    if (strncmp(module, packages[i], strlen(packages[i])) == 0) return true;
  return !json_has(entry, "module") || (module && strcmp(module, "keras") == 0);
}

// The name that the table has for a layer's class, or NULL if the file marks the class as somebody's own.
static const char *listed_name(const KerasLayer *layer) {
  if (keras_made(layer->entry)) return layer->class_name;
  const char *module = json_text(json_get(layer->entry, "module"));
  if (!module) return NULL;
  if (strstr(module, "tensorflow_addons.") == module) return json_text(json_get(layer->entry, "registered_name"));
  return strstr(module, "qkeras.") == module || strstr(module, "tensorflow_model_optimization.") == module
             ? layer->class_name
             : NULL;
}

const LayerKind *keras_find_kind(const KerasLayer *layer) {
  if (layer->form == FORM_OPERATION) return &keras_operation_kind;
  const char *name = listed_name(layer);
  if (!name) return NULL;
  if (keras_int8_kind(layer)) return keras_int8_kind(layer);
  for (size_t i = 0; i < COUNT_OF(families); i++)
    for (const LayerKind *kind = families[i]; kind->classes; kind++)
      if (words_contain(kind->classes, name)) return kind;
  return NULL;
}

bool keras_count_weights(const KerasLayer *layer, WeightCount *count) {
  const LayerKind *kind = layer->kind;
  *count = kind && kind->count_weights ? kind->count_weights(layer) : (WeightCount){0};
  return kind ? !(kind->flags & ANY_WEIGHTS) : layer->form != FORM_LAYER;
}
