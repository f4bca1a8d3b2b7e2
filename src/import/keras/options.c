// Reads a layer's options, whatever its Keras called them, and finds those that Kiln cannot honour.
#include <string.h>

#include "import/keras/layer.h"

// Each option's newest name, and its earlier ones.
static const struct {
  const char *name, *earlier[3];
} renamed[] = {
    {"units", {"output_dim"}},
    {"filters", {"nb_filter"}},
    {"use_bias", {"bias"}},
    {"kernel_size", {"filter_length"}},
    {"strides", {"subsample", "subsample_length", "stride"}},
    {"dilation_rate", {"atrous_rate"}},
    {"padding", {"border_mode"}},
    {"data_format", {"dim_ordering"}},
    {"pool_size", {"pool_length"}},
    {"size", {"length"}},
    {"recurrent_activation", {"inner_activation"}},
    {"negative_slope", {"alpha"}},
};

static const char common_options[] =
    "name trainable dtype autocast dynamic batch_input_shape batch_shape input_shape input_dtype input_dim "
    "input_length seed init inner_init";
// Parts of the names of options that matter only to training.
static const char *const training_options[] = {"initializer", "regularizer", "constraint", "dropout", "_init", "lora_"};

// The values that an option may have.
static const struct {
  const char *option, *values;
} choices[] = {
    {"padding", "valid same causal full VALID SAME"},
    {"data_format", "channels_last channels_first tf th"},
    {"interpolation", "nearest bilinear bicubic area lanczos3 lanczos5 gaussian mitchellcubic"},
    {"merge_mode", "concat sum mul ave"},
    {"score_mode", "dot concat"},
    {"mode", "sum mul ave max concat dot cos"},
    {"fill_mode", "constant"},
};

const Json *option_value(const KerasLayer *layer, const char *name) {
  if (json_has(layer->config, name)) return keras_unwrap(json_get(layer->config, name));
  for (size_t i = 0; i < COUNT_OF(renamed); i++)
    for (size_t j = 0; j < 3 && renamed[i].earlier[j] && strcmp(renamed[i].name, name) == 0; j++)
      if (json_has(layer->config, renamed[i].earlier[j]))
        return keras_unwrap(json_get(layer->config, renamed[i].earlier[j]));
  return NULL;
}

static const char *newest_name(const char *name) {
  for (size_t i = 0; i < COUNT_OF(renamed); i++)
    for (size_t j = 0; j < 3 && renamed[i].earlier[j]; j++)
      if (strcmp(renamed[i].earlier[j], name) == 0) return renamed[i].name;
  return name;
}

static bool is_harmless(const char *name, const Json *value) {
  bool flag = true;
  if (!value || (json_kind(value) == JSON_OBJECT && !json_first(value).key) || (json_to_bool(value, &flag) && !flag) ||
      words_contain(common_options, name))
    return true;
  for (size_t i = 0; i < COUNT_OF(training_options); i++)
    if (strstr(name, training_options[i])) return true;
  return false;
}

static bool is_known_value(const KerasLayer *layer, const char *name, const Json *value) {
  if (layer_part(layer, name)) return true;  // which is checked in its turn
  if (words_contain("activation recurrent_activation", name)) return keras_knows_activation(layer->dialect, value);
  // Other layers give these two names to options that are numbers, or functions.
  const bool is_other =
      strcmp(name, "mode") == 0 || (strcmp(name, "padding") == 0 && !words_contain(layer->kind->options, "strides"));
  for (size_t i = 0; i < COUNT_OF(choices); i++)
    if (strcmp(choices[i].option, name) == 0)
      return json_text(value) ? words_contain(choices[i].values, json_text(value)) : is_other;
  return true;
}

static void check_options(const KerasLayer *layer, Writer *problems) {
  for (JsonMember option = json_first(layer->config); option.key; option = json_next(option)) {
    if (is_harmless(option.key, option.value)) continue;
    const char *name = words_contain(layer->kind->options, option.key) ? option.key : newest_name(option.key);
    const char *separator = problems->size ? ", " : "";
    if (!words_contain(layer->kind->options, name)) {
      write_format(problems, "%sunknown option %s", separator, option.key);
    } else if (!is_known_value(layer, name, option.value)) {
      write_format(problems, "%sunknown %s %.80s", separator, option.key, json_describe(option.value));
    }
  }
}

kiln_status keras_check_model_class(const KerasLayer *model) {
  if (!model->may_have_own_call) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "the class %.100s is not Keras's own, and the file does not say whether it has its own call or "
              "predict_step. If it has neither, say so with --layer '%.100s=Functional'; otherwise give the live model "
              "to kilnrt.build",
              model->class_name, model->class_name);
}

static kiln_status check_own(const KerasLayer *layer) {
  if (layer->form == FORM_MODEL) return keras_check_model_class(layer);
  if (layer->form == FORM_INPUT) return KILN_OK;
  if (!layer->kind && !keras_made(layer->entry))
    return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not know this layer, whose class is not one of Keras's own");
  if (!layer->kind && words_contain("StringLookup TextVectorization", layer->class_name))
    return fail(
        KILN_ERROR_UNSUPPORTED,
        "it works on strings, and Kiln has no strings; look them up yourself, and feed the result with --inputs %.100s",
        layer->name);
  if (!layer->kind) return fail(KILN_ERROR_UNSUPPORTED, "Kiln does not know this layer");
  if (layer->kind->flags & ANY_OPTIONS) return KILN_OK;
  if (layer->kind->hallmark && !json_has(layer->config, layer->kind->hallmark))
    return fail(KILN_ERROR_UNSUPPORTED, "it lacks the option %s, so it is another class of the same name as Keras's",
                layer->kind->hallmark);
  const Json *policy = json_get(layer->config, "dtype");
  const bool is_quantized =
      json_has(json_get(policy, "config"), "mode") || (json_text(policy) && strstr(json_text(policy), "_from_"));
  if (is_quantized && !keras_int8_kind(layer))
    return fail(KILN_ERROR_UNSUPPORTED,
                "Keras has quantised it, and Kiln reads that only for Dense and Embedding in int8; give the model as "
                "it was before");
  Writer problems = {0};
  check_options(layer, &problems);
  const kiln_status status =
      problems.size ? fail(KILN_ERROR_UNSUPPORTED, "%s", writer_text(&problems)) : writer_status(&problems);
  writer_free(&problems);
  return status;
}

kiln_status keras_check_layer(const KerasLayer *layer) {
  TRY(check_own(layer));
  if (layer->kind && layer->kind->check) TRY(layer->kind->check(layer));
  for (size_t i = 0; i < layer->part_count; i++) {
    const KerasLayer *part = layer->parts[i];
    if (part->form == FORM_ACTIVATION && !keras_made(part->entry))
      return fail(KILN_ERROR_UNSUPPORTED,
                  "its %s \"%s\" is a function from outside Keras, of which the file holds only the name; --layer can "
                  "define it by that name",
                  part->role, part->name);
    if (part->form == FORM_ACTIVATION)
      return fail(KILN_ERROR_UNSUPPORTED, "unknown %s \"%s\", which --layer can define by that name", part->role,
                  part->name);
    if (keras_check_layer(part) != KILN_OK) return error_context("%s (%s)", part->name, part->class_name);
  }
  return KILN_OK;
}

bool option_flag(const KerasLayer *layer, const char *name, bool fallback) {
  const Json *value = option_value(layer, name);
  return value ? json_is_true(value) : fallback;
}

bool option_is(const KerasLayer *layer, const char *name, const char *words) {
  const char *value = json_text(option_value(layer, name));
  return value && words_contain(words, value);
}

// Keras 1 does not save the layout of padding, cropping and upsampling, so those follow the model's other layers.
bool is_channels_first(const KerasLayer *layer) {
  if (option_value(layer, "data_format")) return option_is(layer, "data_format", "channels_first th");
  return layer->rank > 1 && layer->dialect->says_th && !layer->dialect->says_tf;
}

static int64_t read_integer(LayerCall *call, const char *name, const Json *value, int64_t fallback) {
  int64_t integer;
  if (!value) return fallback;
  if (json_to_integer(keras_unwrap(value), &integer) && integer > INT32_MIN && integer <= INT32_MAX)
    return plain_size(integer);
  call_refuse(call, "%s has %.80s where an integer belongs", name, json_describe(value));
  return fallback;
}

int64_t option_integer(LayerCall *call, const char *name, int64_t fallback) {
  return read_integer(call, name, option_value(call->layer, name), fallback);
}

double option_real(LayerCall *call, const char *name, double fallback) {
  const Json *value = option_value(call->layer, name);
  if (value && !json_to_real(value, &fallback))
    call_refuse(call, "%s has %.80s where a number belongs", name, json_describe(value));
  return fallback;
}

int option_list(LayerCall *call, const char *name, int64_t values[MAX_RANK]) {
  const Json *list = option_value(call->layer, name);
  const bool lone = list && json_kind(list) != JSON_ARRAY;
  const size_t count = lone ? 1 : json_count(list);
  if (count > MAX_RANK) call_refuse(call, "%s is over the limit of %d axes", name, MAX_RANK);
  for (size_t i = 0; i < count && i < MAX_RANK; i++)
    values[i] = read_integer(call, name, lone ? list : json_at(list, i), -1);
  return count > MAX_RANK ? MAX_RANK : (int)count;
}

void option_sizes(LayerCall *call, const char *name, int64_t fallback, int64_t sizes[3]) {
  int64_t values[MAX_RANK];
  const int count = option_list(call, name, values), rank = call->layer->rank;
  bool valid = count <= 1 || count == rank || (count == 2 && rank == 1);  // SeparableConv1D once saved two strides
  for (int axis = 0; axis < rank; axis++) {
    sizes[axis] = count && valid ? values[count == 1 ? 0 : axis] : fallback;
    valid = valid && sizes[axis] > 0;
    if (sizes[axis] < 1) sizes[axis] = 1;
  }
  if (!valid)
    call_refuse(call, "%s is %.80s, where %d positive sizes belong", name,
                json_describe(option_value(call->layer, name)), rank);
}

uint32_t option_axes(LayerCall *call, const char *name, int rank) {
  int64_t axes[MAX_RANK] = {-1};
  const int count = option_list(call, name, axes);
  uint32_t set = 0;
  if (resolve_axes(axes, count ? count : 1, rank, &set) != KILN_OK)
    call_refuse(call, "%s: %s", name, kiln_error_message());
  return set;
}

int option_axis(LayerCall *call, const char *name, int rank) {
  const uint32_t set = option_axes(call, name, rank);
  if (set & (set - 1)) call_refuse(call, "%s names several axes", name);
  return set ? __builtin_ctz(set) : 0;
}
