// What builders ask of their call: inputs, arguments, weights and constants.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "import/keras/arguments.h"
#include "import/keras/lora.h"

static const char first_parameters[] = "inputs x sequence sequences query data";

const char *parameters_of(const KerasLayer *layer) {
  return layer->kind && layer->kind->parameters ? layer->kind->parameters : "training mask";
}

Node *call_refuse(LayerCall *call, const char *format, ...) {
  if (call->problem) return NULL;
  char problem[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  const char *copy = arena_string(&call->session->arena, problem);
  call->problem = copy ? copy : "out of memory";
  return NULL;
}

kiln_type layer_real_type(const KerasLayer *layer) {
  kiln_type type;
  return keras_type(json_get(layer->config, "dtype"), &type) && type == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32;
}

Node *call_real_input(LayerCall *call) {
  Node *x = call->inputs[0].node;
  return x && node_is_real(x) ? x : op_cast(call->graph, x, layer_real_type(call->layer));
}

Node *call_exact_input(LayerCall *call) {
  Node *x = call->inputs[0].node;
  return x && !type_holds(KILN_FLOAT32, x->type) ? x : call_real_input(call);
}

Node *call_spatial_input(LayerCall *call) { return call_channels_last(call, call_real_input(call)); }

Node *call_channels_last(LayerCall *call, Node *x) {
  if (x && x->shape.rank != call->layer->rank + 2)
    return fail_null(KILN_ERROR_SHAPE, "it takes %d axes, but its input is %s", call->layer->rank + 2,
                     shape_text(&x->shape).text);
  return is_channels_first(call->layer) ? op_move_axis(call->graph, x, 1, -1) : x;
}

Node *call_restore_layout(LayerCall *call, Node *y) {
  return is_channels_first(call->layer) ? op_move_axis(call->graph, y, -1, 1) : y;
}

// The elements go from the file into the constant with no copy between.
Node *call_saved_array(LayerCall *call, const Hdf5Object *array) {
  Table *constants = &call->session->constants;
  Node *constant = table_find(constants, &array, sizeof(Hdf5Object *));
  if (constant) return constant;
  if (!array->is_array) return fail_null(KILN_ERROR_FORMAT, "the weight %s is not an array of numbers", array->path);
  void *elements;
  constant = graph_add_constant(call->graph, layer_real_type(call->layer), &array->shape, &elements);
  if (!constant || hdf5_read(array, constant->type, elements) != KILN_OK) return NULL;
  return table_store(constants, &array, sizeof(Hdf5Object *), constant) == KILN_OK ? constant : NULL;
}

// The table of constants has a replacement under a longer key than the array's own.
typedef struct ReplacementKey {
  const Hdf5Object *array, *zero;
} ReplacementKey;

kiln_status call_replace_array(LayerCall *call, const Hdf5Object *array, Node *replacement) {
  return replacement
             ? table_store(&call->session->constants, &(ReplacementKey){array}, sizeof(ReplacementKey), replacement)
             : error_status();
}

static Node *read_array(LayerCall *call, const Hdf5Object *array) {
  Node *replacement = table_find(&call->session->constants, &(ReplacementKey){array}, sizeof(ReplacementKey));
  return replacement ? replacement : call_saved_array(call, array);
}

Node *call_weight(LayerCall *call, size_t index) {
  const KerasLayer *layer = call->layer;
  if (index >= layer->weight_count)
    return fail_null(KILN_ERROR_FORMAT, "it has only %zu arrays of weights", layer->weight_count);
  Node *weight = read_array(call, layer->weights[index]);
  if (index > 0 || !layer->lora_factors) return weight;
  return lora_merge(call, weight, read_array(call, layer->lora_factors[0]), read_array(call, layer->lora_factors[1]));
}

bool call_check_size(LayerCall *call, const char *option, int64_t size) {
  const int64_t described = option_integer(call, option, size);
  if (described != size)
    error_record(KILN_ERROR_FORMAT,
                 "the architecture has %s=%lld, but the weights are for %lld; they must come from one model", option,
                 (long long)described, (long long)size);
  return described == size;
}

kiln_status call_add_result(LayerCall *call, Node *node, Node *mask) {
  return call_add_tensor(call, (KerasTensor){node, mask});
}

kiln_status call_add_tensor(LayerCall *call, KerasTensor result) {
  return result.node ? LIST_PUSH(&call->more_results, result) : error_status();
}

const Argument *call_argument(const LayerCall *call, const char *keyword) {
  return argument_named(call->arguments, parameters_of(call->layer), keyword);
}

const Argument *call_first_argument(const LayerCall *call) {
  const Argument *keywords = &call->arguments->keywords;
  if (call->arguments->positional.count) return call->arguments->positional.items;
  for (size_t i = 0; i < keywords->count; i++)
    if (words_contain(first_parameters, keywords->items[i].key)) return &keywords->items[i];
  return NULL;
}

kiln_status call_check_arguments(const LayerCall *call) {
  const Argument *keywords = &call->arguments->keywords;
  for (size_t i = 0; i < keywords->count; i++) {
    const char *key = keywords->items[i].key;
    if (call_argument(call, key) && !words_contain(parameters_of(call->layer), key) &&
        !words_contain("mask training", key) && !words_contain(first_parameters, key))
      return fail(KILN_ERROR_UNSUPPORTED, "it is called with the unknown argument %.80s", key);
  }
  return KILN_OK;
}

KerasTensor call_tensor(LayerCall *call, const Argument *argument) {
  if (!argument) return (KerasTensor){0};
  if (argument->tensor_count) return call->tensors[argument->first_tensor];
  Node *constant = keras_constant(call->graph, argument->json, KILN_FLOAT32);
  if (!constant) call_refuse(call, "%s", kiln_error_message());
  return (KerasTensor){constant};
}

bool call_flag(const LayerCall *call, const char *keyword) {
  const Argument *argument = call_argument(call, keyword);
  return argument && !argument->tensor_count && json_is_true(argument->json);
}

// When it predicts, Keras 3.0 to 3.15 overrules what a call says.
bool training_within(const KerasLayer *layer, const KerasCall *call, bool outside) {
  const Argument *argument = argument_named(call, parameters_of(layer), "training");
  const bool training = argument ? !argument->tensor_count && json_is_true(argument->json) : outside;
  return training && (layer->dialect->major < 3 || dialect_is_at_least(layer->dialect, 3, 16));
}

Node *call_mask(LayerCall *call, size_t input) {
  const Argument *named = call_argument(call, "mask");
  if (named && named->kind == ARGUMENT_LIST) named = input < named->count ? &named->items[input] : NULL;
  const Json *leaf = named && !named->tensor_count ? keras_unwrap(named->json) : NULL;
  while (json_kind(leaf) == JSON_ARRAY) leaf = keras_unwrap(json_at(leaf, 0));
  if (leaf && json_kind(leaf) != JSON_OBJECT)
    return call_refuse(call, "its mask is a constant, which is not supported");
  if (!named || !named->tensor_count) return call->inputs[input].mask;
  Node *mask = op_cast(call->graph, call_tensor(call, named).node, KILN_BOOL);
  return mask ? mask : call_refuse(call, "mask: %s", kiln_error_message());
}

bool erases_masks(const KerasLayer *layer) {
  return layer->kind && layer->kind->flags & ERASES_MASKS && dialect_is_at_least(layer->dialect, 3, 8);
}

typedef struct MaskChange {
  int64_t turn;
  Node *mask;
} MaskChange;

kiln_status change_mask(Session *session, const KerasTensor *object, Node *mask) {
  MaskChange *change = arena_copy(&session->arena, &(MaskChange){session->turn, mask}, sizeof *change);
  return change ? table_store(&session->mask_changes, &object, sizeof(KerasTensor *), change) : error_status();
}

Node *current_mask(const Session *session, const KerasTensor *tensor, int64_t turn) {
  const MaskChange *change = table_find(&session->mask_changes, &tensor->object, sizeof(KerasTensor *));
  return change && change->turn > turn ? change->mask : tensor->mask;
}

// Each element of a constant, in both forms, since a double cannot hold every integer.
typedef struct Elements {
  double *reals;
  int64_t *integers;
  size_t count;
} Elements;

static bool read_element(const Json *value, Elements *elements) {
  double *real = &elements->reals[elements->count];
  int64_t *integer = &elements->integers[elements->count++];
  bool flag;
  if (json_to_bool(value, &flag))
    *real = flag;
  else if (!json_to_real(value, real))
    return false;
  if (!json_to_integer(value, integer)) elements_from_doubles(KILN_INT64, real, 1, integer);
  return true;
}

static bool read_elements(const Json *value, const Shape *shape, int axis, Elements *elements) {
  if (axis == shape->rank) return read_element(value, elements);
  if (json_kind(value) != JSON_ARRAY || json_count(value) != (size_t)shape->dims[axis]) return false;
  for (size_t i = 0; i < json_count(value); i++)
    if (!read_elements(keras_unwrap(json_at(value, i)), shape, axis + 1, elements)) return false;
  return true;
}

// JSON's numbers are Python's, so with the default types they are a literal.
static Node *constant_of(Graph *graph, const Json *value, Shape shape, kiln_type type, Elements *elements) {
  if (!read_elements(value, &shape, 0, elements))
    return fail_null(KILN_ERROR_UNSUPPORTED, "%.80s is not an array of numbers", json_describe(value));
  if (!type_is_integer(type)) return op_cast(graph, op_real_literal(graph, shape, elements->reals), type);
  return type == KILN_INT32 ? op_integer_literal(graph, shape, elements->integers)
                            : op_cast(graph, op_constant(graph, KILN_INT64, shape, elements->integers), type);
}

Node *keras_constant(Graph *graph, const Json *value, kiln_type type) {
  value = keras_unwrap(value);
  Shape shape = SCALAR_SHAPE;
  for (const Json *level = value; json_kind(level) == JSON_ARRAY; level = keras_unwrap(json_at(level, 0)))
    shape_append(&shape, (Dim){(int64_t)json_count(level)});
  if (shape_check(&shape) != KILN_OK) return NULL;
  const size_t count = (size_t)shape_elements(&shape);
  Elements elements = {HEAP_NEW(double, count), HEAP_NEW(int64_t, count)};
  Node *constant = elements.reals && elements.integers ? constant_of(graph, value, shape, type, &elements) : NULL;
  free(elements.reals);
  free(elements.integers);
  return constant;
}

bool keras_type(const Json *value, kiln_type *type) {
  const char *name = json_text(json_has(value, "config") ? json_get(json_get(value, "config"), "name") : value);
  *type = KILN_FLOAT32;
  if (!name || words_contain("mixed_float16 mixed_bfloat16 bfloat16 float _infer", name)) return true;
  for (int candidate = 0; type_is_known((kiln_type)candidate); candidate++)
    if (strcmp(type_name(*type = (kiln_type)candidate), name) == 0) return true;
  return false;
}

Node *expand_mask(Graph *graph, Node *mask, int rank) {
  while (mask && mask->shape.rank < rank) mask = op_expand_dims(graph, mask, -1);
  return mask;
}

Node *spread_over_axes(Graph *graph, Node *x, const Node *like, uint32_t axes) {
  if (!x || !like) return NULL;
  Shape shape = SCALAR_SHAPE;
  for (int axis = 0; axis < like->shape.rank; axis++)
    shape_append(&shape, (Dim){axes >> axis & 1 ? like->shape.dims[axis] : 1});
  if (shape_has_free_size(&shape)) return (void)fail_needs_fixed_size("an axis with a weight for each position"), NULL;
  if (shape_elements(&shape) != node_elements(x))
    return fail_null(KILN_ERROR_SHAPE, "its weights are %s, which does not fit the input of %s",
                     shape_text(&x->shape).text, shape_text(&like->shape).text);
  return op_reshape(graph, x, shape);
}
