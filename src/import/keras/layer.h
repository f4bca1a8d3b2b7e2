// The table of layers, and what a layer's builder works with.
#ifndef KILN_IMPORT_KERAS_LAYER_H
#define KILN_IMPORT_KERAS_LAYER_H

#include "base/hash.h"
#include "import/importer.h"
#include "import/keras/expansion.h"
#include "import/keras/model.h"

typedef struct KerasTensor {
  Node *node;
  Node *mask;  // bools over the node's leading axes, or NULL
  // Stands for Keras's tensor object, which a layer may hand on. Equal nodes need not be one object.
  const struct KerasTensor *object;
} KerasTensor;

// A build that only shows whether the model makes sense in one image format.
typedef struct FormatTrial {
  ImageFormat format;
  bool contradicts_shapes;
} FormatTrial;

// What the calls of one import share.
typedef struct Session {
  Importer *importer;
  const KerasLayer *model;
  ImageFormat image_format;
  FormatTrial *trial;  // NULL in the import itself
  Arena arena;
  Table constants;     // the weights that have been read, by their Hdf5Object
  Table listed;        // the layers whose parameters have been counted
  Table mask_changes;  // by tensor object, the last change that a layer made to its mask
  int64_t turn;        // counts the steps that have been built
  Expansion expansion;
  int64_t python_steps;
  struct LayerCall *quantize_wrapper;  // the one being built, which holds the ranges of the activation inside it
  LIST(const Node *) doubtful_masks;   // copies of the masks that a formula may or may not pass on
} Session;

// One call of a layer, while it is built.
typedef struct LayerCall {
  Session *session;
  Graph *graph;
  const KerasLayer *layer;
  const char *name;  // with the models that it is nested in

  const KerasCall *arguments;
  const KerasTensor *tensors;  // one for each of the arguments' references
  bool training;               // as the call says, or else that of the model or wrapper round it
  const KerasTensor *inputs;   // those within the first argument; there is at least one unless it TAKES_ANYTHING
  size_t input_count;

  Node *mask;                      // of the first result
  const KerasTensor *object;       // likewise, if it is one of the call's own tensors
  LIST(KerasTensor) more_results;  // after the first
  const char *problem;             // the first mistake in the options; see call_refuse
} LayerCall;

typedef struct WeightCount {
  size_t trainable, fixed;  // a layer creates the trainable ones first
} WeightCount;

enum LayerFlags {
  PASSES_MASK = 1 << 0,     // `mask` starts as the first input's
  TAKES_LIST = 1 << 1,      // several tensors, rather than one
  TAKES_ANYTHING = 1 << 2,  // a function, which may depend on the size of the batch; it checks its own arguments
  ANY_OPTIONS = 1 << 3,
  ANY_WEIGHTS = 1 << 4,
  RANDOM_IN_TRAINING = 1 << 5,
  KERAS_3_PASSES_MASK = 1 << 6,
  ERASES_MASKS = 1 << 7,         // see erases_masks
  KERAS_3_KEEPS_TYPES = 1 << 8,  // its inputs are not cast to its dtype
  NAMES_ITS_ARRAYS = 1 << 9      // see keras_is_wrapper_array
};

// Lists in a row are words with a space between them.
typedef struct LayerKind {
  const char *classes;
  // Gives the first result. KILN_ERROR_UNSUPPORTED lists the layer with the others that cannot run.
  Node *(*build)(LayerCall *call);
  // Those that it honours or may ignore, by their newest names. Any other that is set, and is not plainly for training,
  // marks a later Keras or somebody's own class of the same name, and the layer is refused.
  const char *options;
  unsigned flags;
  WeightCount (*count_weights)(const KerasLayer *layer);  // its own; NULL if it has none
  const char *groups;  // in a .keras file, the built-in sublayers that hold its weights, in order
  kiln_status (*check)(const KerasLayer *layer);  // what else can be told without its inputs; may be NULL
  // For a class whose name people also give to layers of their own: an option that Keras always saves.
  const char *hallmark;
  // Those of its call after the first, in Keras 3's order; Keras 2 saves them all by keyword. NULL stands for
  // "training mask", which any layer may be given. Any other keyword that is set has the layer refused.
  const char *parameters;
} LayerKind;

// ---- The table (layer_table.c). Each family ends with an empty row.

extern const LayerKind keras_activation_layers[], keras_attention_layers[], keras_convolution_layers[],
    keras_dense_layers[], keras_function_layers[], keras_image_layers[], keras_merge_layers[],
    keras_normalization_layers[], keras_pooling_layers[], keras_preprocessing_layers[], keras_recurrent_layers[],
    keras_reshape_layers[], keras_tensorflow_layers[], keras_wrapper_layers[], keras_category_layers[],
    keras_model_optimization_layers[], keras_qkeras_layers[];

extern const LayerKind keras_operation_kind, keras_formula_kind;  // no class names these

// False when the file marks a layer or function as somebody's own, whatever its name.
bool keras_made(const Json *entry);
const LayerKind *keras_kind_at(size_t index);  // NULL past the last
const LayerKind *keras_find_kind(const KerasLayer *layer);
bool keras_count_weights(const KerasLayer *layer, WeightCount *count);  // false when that is not known
int word_position(const char *words, const char *word);                 // -1 if it is not among them
static inline bool words_contain(const char *words, const char *word) { return word_position(words, word) >= 0; }

// ---- Options (options.c), by their newest names. A missing or null option gives the fallback.

// Finds what keeps a layer from running, as far as that can be told without its inputs.
kiln_status keras_check_layer(const KerasLayer *layer);
// Refuses a model that may compute something other than its layers do.
kiln_status keras_check_model_class(const KerasLayer *model);

const Json *option_value(const KerasLayer *layer, const char *name);
bool option_flag(const KerasLayer *layer, const char *name, bool fallback);
bool option_is(const KerasLayer *layer, const char *name, const char *words);
bool is_channels_first(const KerasLayer *layer);
// These note a value of the wrong kind through call_refuse, and give the fallback. Integers are within 32 bits.
int64_t option_integer(LayerCall *call, const char *name, int64_t fallback);
double option_real(LayerCall *call, const char *name, double fallback);
// One positive size for each spatial axis; a lone number stands for them all.
void option_sizes(LayerCall *call, const char *name, int64_t fallback, int64_t sizes[3]);
int option_list(LayerCall *call, const char *name, int64_t values[MAX_RANK]);  // gives the count; null items are -1
uint32_t option_axes(LayerCall *call, const char *name, int rank);             // the last axis by default
int option_axis(LayerCall *call, const char *name, int rank);                  // likewise

// ---- Within a call (call.c)

// Notes a problem that fails the call once its builder returns, whatever that gives. Returns NULL.
Node *call_refuse(LayerCall *call, const char *format, ...) PRINTF_LIKE(2);

kiln_type layer_real_type(const KerasLayer *layer);  // of its weights and its arithmetic: float32 or float64
Node *call_real_input(LayerCall *call);              // the first input, cast to reals
// The same for a layer that works on integers too, except that those which float32 cannot hold stay as they are.
Node *call_exact_input(LayerCall *call);
// The same with the layer's number of spatial axes, moved to channels last if need be; and the way back.
Node *call_spatial_input(LayerCall *call);
Node *call_channels_last(LayerCall *call, Node *x);  // the same, for an input that is not cast
Node *call_restore_layout(LayerCall *call, Node *y);
Node *call_weight(LayerCall *call, size_t index);
// A layer that prunes or quantises a weight reads it as it was saved, and says what call_weight is to give in its
// place.
Node *call_saved_array(LayerCall *call, const Hdf5Object *array);
kiln_status call_replace_array(LayerCall *call, const Hdf5Object *array, Node *replacement);  // accepts NULL, and fails
// Fails unless the size that the weights have is the one that the option gives.
bool call_check_size(LayerCall *call, const char *option, int64_t size);
kiln_status call_add_result(LayerCall *call, Node *node, Node *mask);
kiln_status call_add_tensor(LayerCall *call, KerasTensor result);

const char *parameters_of(const KerasLayer *layer);
// An argument by its keyword, or else by its place among the `parameters`; NULL if absent or None.
const Argument *call_argument(const LayerCall *call, const char *keyword);
KerasTensor call_tensor(LayerCall *call, const Argument *argument);  // empty for NULL
bool call_flag(const LayerCall *call, const char *keyword);
// The first argument, which Keras 3 lets go by keyword too; NULL if there is none.
const Argument *call_first_argument(const LayerCall *call);
kiln_status call_check_arguments(const LayerCall *call);
// What `training` is within a call, given what it is outside.
bool training_within(const KerasLayer *layer, const KerasCall *call, bool outside);
// The mask of an input: the one that the call names, or else the one that travels with it.
Node *call_mask(LayerCall *call, size_t input);
// Keras keeps a mask on the tensor itself, so one that a layer erases or replaces is so for every layer that runs
// later.
bool erases_masks(const KerasLayer *layer);
kiln_status change_mask(Session *session, const KerasTensor *object, Node *mask);
static inline kiln_status call_erase_mask(LayerCall *call, const KerasTensor *object) {
  return change_mask(call->session, object, NULL);
}
// The mask that a tensor has by now, if it got its own in that turn.
Node *current_mask(const Session *session, const KerasTensor *tensor, int64_t turn);

// A number or nested lists of numbers, as a constant of this type.
Node *keras_constant(Graph *graph, const Json *value, kiln_type type);
// Reads a dtype or a dtype policy. False for a type that Kiln has not, such as a string.
bool keras_type(const Json *value, kiln_type *type);
// Gives a mask trailing axes of size 1, until it has this rank.
Node *expand_mask(Graph *graph, Node *mask, int rank);
// Gives `x` the sizes of `like` along these axes, and 1 along the others.
Node *spread_over_axes(Graph *graph, Node *x, const Node *like, uint32_t axes);

// ---- Running builders (builder.c)

// Gives the call's results, or NULL. Its inputs, mask and problem are filled in here.
KerasTensor *build_call(LayerCall *call, size_t *count);
// Calls a part, which may be a model, on these inputs. Gives its results, or NULL.
const KerasTensor *call_part(LayerCall *call, const KerasLayer *part, const KerasTensor *inputs, size_t count,
                             size_t *result_count);

// ---- Shared by the families

// Applies the layer's `activation` option (layers/activations.c).
Node *call_activate(LayerCall *call, Node *x);
Node *keras_activate(LayerCall *call, const char *option, const char *fallback, Node *x);
// False when the activation is not a single element-wise function.
bool keras_activation_map(const KerasLayer *layer, const char *option, const char *fallback, Map *map);
const char *keras_activation_name(const Json *value);  // NULL if it is not a named function
bool keras_knows_activation(const Dialect *dialect, const Json *value);
const char *keras_activation_names(size_t index);  // NULL past the last
// A softmax that ignores what the mask, which may be NULL, turns off. With `clear`, a row that is all off gives zeros.
Node *masked_softmax(Graph *graph, Node *x, Node *mask, uint32_t axes, bool clear);

// layers/dense.c
WeightCount count_one_weight(const KerasLayer *layer);
WeightCount count_kernel_and_bias(const KerasLayer *layer);   // the bias if `use_bias`
Node *call_add_bias(LayerCall *call, Node *x, size_t index);  // if the layer has a weight at `index`
Node *build_embedding(LayerCall *call);

// The row for a layer that Keras 3 has quantised to int8, or NULL (layers/int8.c).
const LayerKind *keras_int8_kind(const KerasLayer *layer);
// The row for an activation's text, if that is a quantiser and its owner is QKeras's; or NULL (layers/qkeras.c).
const LayerKind *qkeras_activation_kind(const KerasLayer *owner, const char *text);
// Whether an array has a name that a pruning or quantising wrapper gives its own (layers/model_optimization.c).
bool keras_is_wrapper_array(const Hdf5Object *array);

// A convolution's stride, dilation and padding, and its kernel in today's layout (layers/convolution.c).
Sliding convolution_sliding(LayerCall *call, const Node *x, const Node *kernel);
Node *convolution_kernel(LayerCall *call, Node *stored);
// Theano's "same" pads by `before` whatever the stride, and the window then has to reach the end of `size`.
void pad_like_theano(SizeTable *sizes, Sliding *sliding, int axis, Size size, int64_t extent, int64_t before);

// Keras 1's Merge, when its mode is a Python function (layers/functions.c).
Node *build_merge_by_function(LayerCall *call);

// Splits the first axis of `x` into the first two of `like` (layers/wrappers.c).
Node *split_time(Graph *graph, Node *x, const Node *like);

#endif
