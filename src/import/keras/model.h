// One description of a model, whichever Keras saved it. A model is a layer whose parts are its layers.
#ifndef KILN_IMPORT_KERAS_MODEL_H
#define KILN_IMPORT_KERAS_MODEL_H

#include "base/arena.h"
#include "formats/hdf5.h"
#include "formats/json.h"
#include "import/keras/dialect.h"

typedef struct KerasLayer KerasLayer;

// One result of one call of a layer of the same model.
typedef struct Reference {
  KerasLayer *layer;
  int64_t call, result;
} Reference;

// An argument of a call: Python's nested lists and dicts, with tensors among the leaves.
typedef struct Argument {
  enum { ARGUMENT_VALUE, ARGUMENT_TENSOR, ARGUMENT_LIST, ARGUMENT_DICT } kind;  // a value holds no tensor
  const Json *json;  // as the file has it. A serialised object that holds tensors is a list or dict of its contents
  const char *key;   // in a dict, whose items are sorted by key
  struct Argument *items;
  size_t count;
  size_t first_tensor, tensor_count;  // which of the call's references lie within
} Argument;

typedef struct KerasCall {
  Argument positional, keywords;  // a list and a dict
  Reference *references;
  size_t reference_count;
  size_t bulk;  // of the arguments, as json_bulk counts
} KerasCall;

// A model's inputs or outputs, flattened as Keras flattens them.
typedef struct KerasPorts {
  const char **names;
  Reference *references;
  size_t count;
} KerasPorts;

typedef enum LayerForm {
  FORM_LAYER,
  FORM_INPUT,  // has one call, with no arguments
  FORM_MODEL,
  FORM_ACTIVATION,  // a function that an option names, and that Kiln does not know
  FORM_OPERATION    // one of Keras 3's keras.ops, whose class may have the name of a layer
} LayerForm;

struct KerasLayer {
  const char *name, *class_name;
  LayerForm form;
  const struct LayerKind *kind;  // NULL for a model, an input, and a layer that Kiln does not know
  const char *formula;           // the user's, which stands for the layer
  bool formula_is_by_name;       // and not by class
  const Json *entry, *config;
  const Dialect *dialect;
  int rank;  // the digit in a class such as Conv2D, or 0

  // The layers inside: a model's own, the one that a wrapper wraps, a recurrent cell, or an activation.
  KerasLayer **parts;
  size_t part_count;
  const char *role;  // the attribute of its owner that holds this layer: "layers", "cell", "forward_layer"

  KerasCall *calls;
  size_t call_count;
  size_t first_call;  // the calls of one model are numbered together

  KerasPorts inputs, outputs;  // of a model
  bool may_have_own_call;      // a model of the user's own class, unless the user has said that it has none
  size_t total_calls;          // of a model's layers
  const Json *shape, *type;    // of an input; either may be missing

  const Hdf5Object **weights;  // its own, without its parts', in the order in which the layer creates them
  size_t weight_count;
  const Hdf5Object **lora_factors;  // two, whose product is to be added to the first weight; or NULL
  const char *tree_path;       // where a .keras file keeps its state, with a slash at the end; NULL for other files
  const char *weight_problem;  // why they could not be found, which matters only if the layer is needed
};

// The description borrows `architecture` and `dialect`, and notes in the latter what the layers betray of their age.
KerasLayer *keras_read_model(Arena *arena, const Json *architecture, Dialect *dialect);

const KerasLayer *layer_part(const KerasLayer *layer, const char *role);  // NULL if it has none

// The contents of a tuple, array or shape, which each Keras wraps in its own way. Any other value is returned as it is.
const Json *keras_unwrap(const Json *value);

#endif
