// Layers that are Python functions: Lambda, the ops that Keras records as layers, and the user's formulas.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "import/keras/image_format.h"
#include "import/keras/python_values.h"

typedef PyValue *Evaluation(Python *python, LayerCall *call);

// ---- Arguments and results

static PyValue *positional_of(Python *python, const LayerCall *call) {
  return keras_python_argument(python, call, &call->arguments->positional);
}

// Unlike a dict among the arguments, this one is never a slice.
static PyValue *with_keywords(Python *python, const LayerCall *call, PyValue *dict) {
  const Argument *keywords = &call->arguments->keywords;
  for (size_t i = 0; dict && i < keywords->count; i++)
    dict = py_store(python, dict, py_string(python, keywords->items[i].key),
                    keras_python_argument(python, call, &keywords->items[i]));
  return dict;
}

static PyValue *with_item(Python *python, PyValue *dict, const char *key, PyValue *value) {
  return py_store(python, dict, py_string(python, key), value);
}

static PyValue *with_members(Python *python, PyValue *dict, const Json *object, const char *but) {
  for (JsonMember member = json_first(object); dict && member.key; member = json_next(member))
    if (!words_contain(but, member.key))
      dict = with_item(python, dict, member.key, keras_python_value(python, member.value));
  return dict;
}

static PyValue *inputs_of(Python *python, const LayerCall *call) {
  const Argument *inputs = call_first_argument(call);
  return inputs ? keras_python_argument(python, call, inputs) : fail_null(KILN_ERROR_FORMAT, "it has no input");
}

static PyValue *mask_of(Python *python, LayerCall *call) {
  PyValue *masks = py_new(python, PY_LIST);
  bool masked = false;
  for (size_t i = 0; i < call->input_count; i++) {
    Node *mask = call_mask(call, i);
    masked |= mask != NULL;
    masks = py_append(python, masks, mask ? py_tensor(python, mask) : py_new(python, PY_NONE));
  }
  return !masked ? py_new(python, PY_NONE) : masks && masks->count == 1 ? masks->items[0] : masks;
}

static int compare_pairs(const void *a, const void *b) {
  return strcmp((*(PyValue *const *)a)->string, (*(PyValue *const *)b)->string);
}

// Appends the leaves of nested lists and dicts to `leaves`, in Keras's order.
static PyValue *flatten(Python *python, PyValue *value, PyValue *leaves, int depth) {
  if (!value || !leaves) return NULL;
  if (value->kind != PY_DICT && !py_is_sequence(value)) return py_append(python, leaves, value);
  if (py_spend(python, (int64_t)value->count)) return NULL;
  if (depth > LIMIT_NESTING)
    return fail_null(KILN_ERROR_LIMIT, "its result nests deeper than the limit of %d levels", LIMIT_NESTING);
  const size_t stride = value->kind == PY_DICT ? 2 : 1;
  for (size_t i = 0; stride == 2 && i < value->count; i += 2)
    if (value->items[i]->kind != PY_STRING) return fail_null(KILN_ERROR_UNSUPPORTED, "its result's keys are not names");
  if (stride == 2 && value->count) qsort(value->items, value->count / 2, 2 * sizeof(PyValue *), compare_pairs);
  for (size_t i = stride - 1; i < value->count; i += stride)
    leaves = flatten(python, value->items[i], leaves, depth + 1);
  return leaves;
}

// From TensorFlow 2 on, an argument that comes back as it is still has its mask.
static KerasTensor result_of(Python *python, PyValue *result) {
  const KerasTensor *origin = result->origin;
  if (origin && (python->era == PY_ERA_KERAS_3 || python->era == PY_ERA_TENSORFLOW_2)) return *origin;
  return (KerasTensor){py_to_node(python, result)};
}

static Node *take_results(Python *python, LayerCall *call, PyValue *result) {
  const PyValue *leaves = flatten(python, result, py_new(python, PY_LIST), 0);
  if (!leaves) return NULL;
  if (leaves->count == 0) return fail_null(KILN_ERROR_UNSUPPORTED, "it returns nothing");
  for (size_t i = 1; i < leaves->count; i++)
    if (call_add_tensor(call, result_of(python, leaves->items[i]))) return NULL;
  const KerasTensor first = result_of(python, leaves->items[0]);
  if (first.mask) call->mask = first.mask;
  call->object = first.object;
  return first.node;
}

static kiln_status is_first_globally(void *session, bool *is_first) { return image_format_is_first(session, is_first); }

static Node *build_with(LayerCall *call, Evaluation *evaluation) {
  Python python = keras_python(call->layer, call->graph, call->session->importer->options->callbacks);
  python.is_channels_first = is_first_globally;
  python.owner = call->session;
  Node *result = take_results(&python, call, evaluation(&python, call));
  call->session->python_steps += python.steps;
  python_free(&python);
  if (call->session->python_steps <= LIMIT_MODEL_PYTHON_STEPS) return result;
  return fail_null(KILN_ERROR_LIMIT, "the model's functions are together over the limit of %d steps",
                   LIMIT_MODEL_PYTHON_STEPS);
}

// ---- Lambda

static PyValue *call_saved_function(Python *python, LayerCall *call, const char *key) {
  const Json *config = call->layer->config;
  PyValue *function = keras_python_function(python, config, key);
  if (!function) return NULL;
  PyValue *keywords = with_members(python, py_new(python, PY_DICT), json_get(config, "arguments"), "");
  if (py_function_takes(function, "mask")) keywords = with_item(python, keywords, "mask", mask_of(python, call));
  // Multi-backend Keras leaves `training` to its default.
  if (py_function_takes(function, "training") && !call->layer->dialect->standalone)
    keywords = with_item(python, keywords, "training", py_bool(python, call->training));
  return py_call(python, function, py_container(python, PY_TUPLE, PY_ITEMS(inputs_of(python, call))), keywords);
}

// Keras 3 records masks as layers of their own.
static PyValue *evaluate_lambda(Python *python, LayerCall *call) {
  const Json *config = call->layer->config;
  if (json_get(config, "mask") && call->layer->dialect->major < 3) {
    PyValue *arguments = py_container(python, PY_TUPLE, PY_ITEMS(inputs_of(python, call), mask_of(python, call)));
    PyValue *mask = py_call(python, keras_python_function(python, config, "mask"), arguments, py_new(python, PY_NONE));
    if (!mask || (mask->kind != PY_NONE && !(call->mask = op_cast(call->graph, py_to_node(python, mask), KILN_BOOL))))
      return (void)error_context("mask"), NULL;
  }
  return call_saved_function(python, call, "function");
}

static PyValue *evaluate_merge(Python *python, LayerCall *call) { return call_saved_function(python, call, "mode"); }

static Node *build_lambda(LayerCall *call) { return build_with(call, evaluate_lambda); }
Node *build_merge_by_function(LayerCall *call) { return build_with(call, evaluate_merge); }

// ---- Ops

// "RGBToGrayscale" is ops.image.rgb_to_grayscale.
static PyValue *operation_named(Python *python, const char *class_name) {
  static const char *const irregular[][2] = {{"ReLU", "activations.relu"},
                                             {"BatchNorm", "ops.batch_normalization"},
                                             {"LayerNorm", "ops.layer_normalization"},
                                             {"RMSNorm", "ops.rms_normalization"}};
  static const char *const modules[] = {"activations", "ops.image", "ops"};
  for (size_t i = 0; i < COUNT_OF(irregular); i++)
    if (strcmp(class_name, irregular[i][0]) == 0) return py_path(python, irregular[i][1]);

  char *name = ARENA_NEW(&python->arena, char, 2 * strlen(class_name) + 1), *end = name;
  if (!name) return NULL;
  for (const unsigned char *c = (const unsigned char *)class_name; *c; c++) {
    if (end > name && isupper(*c) && (!isupper(c[-1]) || islower(c[1]))) *end++ = '_';
    *end++ = (char)tolower(*c);
  }
  for (size_t i = COUNT_OF(modules); i-- > 0;) {
    PyValue *path = py_path(python, arena_printf(&python->arena, "%s.%s", modules[i], name));
    if (!path || py_is_known_function(python, path)) return path;
  }
  return fail_null(KILN_ERROR_UNSUPPORTED, "the function keras.ops.%s is not supported", name);
}

static PyValue *op_function(Python *python, const KerasLayer *layer) {
  if (layer->form == FORM_OPERATION) return operation_named(python, layer->class_name);
  const char *name = json_text(json_get(layer->config, "function"));
  PyValue *path = py_path(python, arena_printf(&python->arena, "tf.%s", name ? name : ""));
  return path && py_check_function(python, path) == KILN_OK ? path : NULL;
}

static kiln_status check_op(const KerasLayer *layer) {
  Python python = keras_python(layer, NULL, NULL);
  const kiln_status status = op_function(&python, layer) ? KILN_OK : error_status();
  python_free(&python);
  return status;
}

// An operation of Keras 3 has some of its arguments in its configuration, where a dtype policy is not one of them.
static PyValue *evaluate_op(Python *python, LayerCall *call) {
  const KerasLayer *layer = call->layer;
  PyValue *function = op_function(python, layer), *keywords = function ? py_new(python, PY_DICT) : NULL;
  if (layer->form == FORM_OPERATION)
    keywords = with_members(python, keywords, layer->config,
                            json_text(json_get(layer->config, "dtype")) ? "name" : "name dtype");
  keywords = with_keywords(python, call, keywords);
  return keywords ? py_call(python, function, positional_of(python, call), keywords) : NULL;
}

static PyValue *evaluate_member(Python *python, LayerCall *call) {
  const Json *config = call->layer->config, *method = json_get(config, "method_name");
  const char *name = json_text(method ? method : json_get(config, "attr_name"));
  PyValue *member = py_attribute(python, inputs_of(python, call), name ? name : "");
  if (!member || !method) return member;
  const Argument *given = call_argument(call, "args"), *named = call_argument(call, "kwargs");
  PyValue *positional = given ? keras_python_argument(python, call, given) : py_new(python, PY_TUPLE);
  PyValue *keywords = named ? keras_python_argument(python, call, named) : py_new(python, PY_DICT);
  return py_call(python, member, positional, keywords);
}

static Node *build_op(LayerCall *call) { return build_with(call, evaluate_op); }
static Node *build_member(LayerCall *call) { return build_with(call, evaluate_member); }

// ---- Formulas

static PyValue *weights_of(Python *python, LayerCall *call) {
  PyValue *weights = py_new(python, PY_LIST);
  for (size_t i = 0; weights && i < call->layer->weight_count; i++)
    weights = py_append(python, weights, py_tensor(python, call_weight(call, i)));
  return weights;
}

// What the layer's options hold is often why it needs a formula, so those that cannot be read are left out.
static PyValue *options_of(Python *python, const Json *config) {
  PyValue *options = py_new(python, PY_DICT);
  for (JsonMember member = json_first(config); options && member.key; member = json_next(member)) {
    PyValue *value = keras_python_value(python, member.value);
    if (value) options = with_item(python, options, member.key, value);
  }
  return options;
}

// A formula's assignments are evaluated again, for the value that they leave in that name.
static kiln_status take_output_mask(Python *python, LayerCall *call, PyValue *names) {
  const char *formula = call->layer->formula, *end = strrchr(formula, ';');
  const char *text = arena_printf(&call->session->arena, "%.*s; output_mask", (int)(end - formula), formula);
  PyValue *mask = text ? py_evaluate(python, text, names) : NULL;
  if (mask && mask->kind == PY_NONE) return KILN_OK;
  call->mask = mask ? op_cast(call->graph, py_to_node(python, mask), KILN_BOOL) : NULL;
  return call->mask ? KILN_OK : error_status();
}

// A file does not say whether a layer's own class passes its mask on. So it is passed on as a copy, and the import
// fails if a result comes to depend on that. A Lambda has no class of its own, and a mask must fit its tensor.
static kiln_status doubt_mask(LayerCall *call, const PyValue *result) {
  Node *mask = call->input_count ? call_mask(call, 0) : NULL;
  if (!mask || result->kind != PY_TENSOR || result->origin || strcmp(call->layer->class_name, "Lambda") == 0)
    return KILN_OK;
  const Shape *shape = &result->tensor->shape;
  for (int axis = 0; axis < mask->shape.rank; axis++)
    if (axis >= shape->rank - 1 || shape->dims[axis] != mask->shape.dims[axis]) return KILN_OK;
  call->mask = graph_add(call->graph, &(Node){OP_MAP, .as.map = {MAP_COPY}, .inputs = &mask, .input_count = 1});
  return call->mask ? LIST_PUSH(&call->session->doubtful_masks, call->mask) : error_status();
}

static PyValue *evaluate_formula(Python *python, LayerCall *call) {
  const char *formula = call->layer->formula;
  PyValue *names = with_item(python, py_new(python, PY_DICT), "x", inputs_of(python, call));
  names = with_item(python, names, "w", weights_of(python, call));
  names = with_item(python, names, "mask", mask_of(python, call));
  names = with_item(python, names, "args", positional_of(python, call));
  names = with_item(python, names, "kwargs", with_keywords(python, call, py_new(python, PY_DICT)));
  if (strstr(formula, "config")) names = with_item(python, names, "config", options_of(python, call->layer->config));
  PyValue *result = py_evaluate(python, formula, names);
  if (result && (result->kind == PY_FUNCTION || result->kind == PY_PATH))
    result = py_call(python, result, py_container(python, PY_TUPLE, PY_ITEMS(inputs_of(python, call))),
                     py_new(python, PY_NONE));
  if (!result) return NULL;
  const bool states_mask = strstr(formula, "output_mask") && strchr(formula, ';');
  return (states_mask ? take_output_mask(python, call, names) : doubt_mask(call, result)) == KILN_OK ? result : NULL;
}

// A mistake in a formula is the user's to fix, not a layer to list as unsupported.
static Node *build_formula(LayerCall *call) {
  Node *result = build_with(call, evaluate_formula);
  if (result) return result;
  ErrorState *error = kiln_internal_error();
  if (error->status == KILN_ERROR_UNSUPPORTED) error->status = KILN_ERROR_ARGUMENT;
  error_prefix("formula \"%.200s\"", call->layer->formula);
  return NULL;
}

const LayerKind keras_function_layers[] = {
    {"Lambda", build_lambda, "", TAKES_ANYTHING | ANY_OPTIONS, .parameters = "mask training"},
    {"TFOpLambda SlicingOpLambda", build_op, "", TAKES_ANYTHING | ANY_OPTIONS, .check = check_op},
    {"InstanceMethod InstanceProperty", build_member, "", TAKES_ANYTHING | ANY_OPTIONS, .parameters = "args kwargs"},
    {0},
};
const LayerKind keras_operation_kind = {"", build_op, "", TAKES_ANYTHING | ANY_OPTIONS, .check = check_op};
const LayerKind keras_formula_kind = {"", build_formula, "", TAKES_ANYTHING | ANY_OPTIONS | ANY_WEIGHTS};
