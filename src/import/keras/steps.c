// Lays nested models out flat, and finds steps by name.
#include "import/keras/steps.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "import/keras/arguments.h"
#include "import/keras/order.h"

typedef struct Layout {
  Arena *arena;
  Steps *steps;
  Expansion *expansion;
  bool order_matters;
} Layout;

static Source *sources_of(Layout *layout, Step *steps, const Reference *references, size_t count) {
  Source *sources = ARENA_NEW(layout->arena, Source, count);
  for (size_t i = 0; sources && i < count; i++)
    sources[i] =
        (Source){&steps[references[i].layer->first_call + (size_t)references[i].call], (size_t)references[i].result};
  return sources;
}

// A dict feeds a nested model by name, and anything else by position.
static size_t tensor_for_input(const Argument *argument, const KerasPorts *inputs, size_t index) {
  const Argument *named = argument_item(argument, inputs->names[index]);
  if (named && named->kind == ARGUMENT_TENSOR) return named->first_tensor;
  return index < argument->tensor_count ? argument->first_tensor + index : SIZE_MAX;
}

static kiln_status lay_out_model(Layout *layout, const KerasLayer *model, const char *prefix, bool training,
                                 Instance *instance);

// The call's `mask` has an entry for each input, which is a tensor or None.
static const Argument *mask_for_input(const Step *step, const KerasPorts *inputs, size_t index) {
  const Argument *masks = argument_named(step->call, parameters_of(step->layer), "mask"), *mask = masks;
  if (masks && masks->kind == ARGUMENT_LIST) mask = index < masks->count ? &masks->items[index] : NULL;
  if (masks && masks->kind == ARGUMENT_DICT)
    mask = argument_item(masks, inputs->names[index]) ? argument_item(masks, inputs->names[index])
           : index < masks->count                     ? &masks->items[index]
                                                      : NULL;
  return mask && mask->kind == ARGUMENT_TENSOR ? mask : NULL;
}

// An input that is given a mask cannot just forward its tensor, and becomes Identity()(tensor, mask=mask).
static kiln_status attach_mask(Layout *layout, Step *input, Source tensor, Source mask) {
  static Argument arguments[] = {{ARGUMENT_TENSOR, .tensor_count = 1},
                                 {ARGUMENT_TENSOR, .key = "mask", .first_tensor = 1, .tensor_count = 1}};
  static const KerasCall call = {
      {ARGUMENT_LIST, .items = arguments, .count = 1, .tensor_count = 1},
      {ARGUMENT_DICT, .items = arguments + 1, .count = 1, .first_tensor = 1, .tensor_count = 1},
      .reference_count = 2};
  const Source sources[] = {tensor, mask};
  KerasLayer identity = {input->layer->name, "Identity", .dialect = input->layer->dialect};
  identity.kind = keras_find_kind(&identity);
  input->layer = arena_copy(layout->arena, &identity, sizeof identity);
  input->sources = arena_copy(layout->arena, sources, sizeof sources);
  input->call = &call;
  input->replaces_mask = dialect_is_at_least(identity.dialect, 2, 4);
  return input->layer && input->sources ? KILN_OK : error_status();
}

static kiln_status lay_out_nested(Layout *layout, Step *step) {
  const KerasLayer *model = step->layer;
  const char *prefix = arena_printf(layout->arena, "%s/", step->name);
  if (!prefix) return error_status();
  Instance inner;
  TRY(lay_out_model(layout, model, prefix, step->training, &inner));
  const Argument *positional = &step->call->positional;
  const Argument *argument = positional->count ? positional->items : argument_item(&step->call->keywords, "inputs");
  if (!argument) argument = &step->call->keywords;
  for (size_t i = 0; i < model->inputs.count; i++) {
    const size_t tensor = tensor_for_input(argument, &model->inputs, i);
    if (tensor == SIZE_MAX)
      return fail(KILN_ERROR_FORMAT, "model %s has %zu inputs, but is called with %zu", step->name, model->inputs.count,
                  argument->tensor_count);
    const Argument *mask = mask_for_input(step, &model->inputs, i);
    if (mask) {
      TRY(attach_mask(layout, inner.inputs[i].step, step->sources[tensor], step->sources[mask->first_tensor]));
    } else {
      inner.inputs[i].step->forwards = &step->sources[tensor];
      inner.inputs[i].step->forward_count = 1;
    }
  }
  step->forwards = inner.outputs;
  step->forward_count = model->outputs.count;
  step->inner = arena_copy(layout->arena, &inner, sizeof inner);
  return step->inner ? KILN_OK : error_status();
}

// A nested model's own layers are counted as they are laid out.
static size_t bulk_of(const KerasLayer *layer, const KerasCall *call, const char *prefix) {
  return (strlen(prefix) + strlen(layer->name)) / JSON_BYTES_PER_VALUE + call->bulk +
         (layer->form == FORM_MODEL ? 0 : json_bulk(layer->config));
}

static kiln_status list_steps(Layout *layout, const KerasLayer *model, Step *steps, Instance *instance) {
  instance->count = model->total_calls;
  instance->order = layout->order_matters ? steps_in_keras_order(layout->arena, steps, instance->count,
                                                                 instance->outputs, model->outputs.count)
                                          : NULL;
  if (layout->order_matters && !instance->order) return error_status();
  for (Step *step = steps; step < steps + instance->count; step++) {
    if (step->layer->form == FORM_MODEL && !step->layer->may_have_own_call) TRY(lay_out_nested(layout, step));
    TRY(LIST_PUSH(&layout->steps->all, step));
  }
  return KILN_OK;
}

// In Keras 3.16.0 a call's `training` also holds for all that runs later, until another call gives it.
static void let_training_spill(Step *step, bool *training) {
  if (!dialect_is_3_16_0(step->layer->dialect)) return;
  const Argument *given = argument_item(&step->call->keywords, "training");
  if (given) *training = !given->tensor_count && json_is_true(given->json);
  step->training = training_within(step->layer, step->call, *training);
}

static kiln_status list_in_order(Steps *steps, const Instance *instance, bool *training) {
  for (size_t i = 0; instance->order && i < instance->count; i++) {
    let_training_spill(instance->order[i], training);
    if (instance->order[i]->inner) TRY(list_in_order(steps, instance->order[i]->inner, training));
    TRY(LIST_PUSH(&steps->order, instance->order[i]));
  }
  return KILN_OK;
}

static kiln_status lay_out_model(Layout *layout, const KerasLayer *model, const char *prefix, bool training,
                                 Instance *instance) {
  TRY(expand_by(layout->expansion, model->total_calls, model->part_count + model->inputs.count + model->outputs.count));
  Step *steps = ARENA_NEW(layout->arena, Step, model->total_calls);
  if (!steps) return error_status();
  for (size_t i = 0; i < model->part_count; i++) {
    const KerasLayer *layer = model->parts[i];
    for (size_t c = 0; c < layer->call_count; c++) {
      const KerasCall *call = &layer->calls[c];
      TRY(expand_by(layout->expansion, 0, bulk_of(layer, call, prefix)));
      Step *step = &steps[layer->first_call + c];
      *step = (Step){layer,
                     call,
                     arena_printf(layout->arena, "%s%s", prefix, layer->name),
                     c,
                     training_within(layer, call, training),
                     sources_of(layout, steps, call->references, call->reference_count)};
      if (!step->name || !step->sources) return error_status();
    }
  }
  instance->inputs = sources_of(layout, steps, model->inputs.references, model->inputs.count);
  instance->outputs = sources_of(layout, steps, model->outputs.references, model->outputs.count);
  return instance->inputs && instance->outputs ? list_steps(layout, model, steps, instance) : error_status();
}

static bool affects_later_layers(const KerasLayer *layer) {
  bool affects = erases_masks(layer);
  for (size_t i = 0; i < layer->call_count && dialect_is_at_least(layer->dialect, 2, 4); i++) {
    const Argument *mask = argument_named(&layer->calls[i], parameters_of(layer), "mask");
    affects |= layer->form == FORM_MODEL && mask && mask->tensor_count;
    affects |= dialect_is_3_16_0(layer->dialect) && argument_item(&layer->calls[i].keywords, "training");
  }
  for (size_t i = 0; i < layer->part_count && !affects; i++) affects = affects_later_layers(layer->parts[i]);
  return affects;
}

kiln_status steps_lay_out(Session *session, const KerasLayer *model, const char *prefix, bool training, Steps *steps) {
  Instance instance;
  *steps = (Steps){0};
  Layout layout = {&session->arena, steps, &session->expansion, affects_later_layers(model)};
  TRY(lay_out_model(&layout, model, prefix, training, &instance));
  steps->inputs = instance.inputs;
  steps->outputs = instance.outputs;
  return list_in_order(steps, &instance, &training);
}

void steps_free(Steps *steps) {
  free(steps->all.items);
  free(steps->order.items);
  *steps = (Steps){0};
}

static bool forwards(Source source) { return source.step->forwards && !source.step->is_cut; }

// Every step on the way is then pointed at the end, so that a long way is walked only once.
kiln_status steps_resolve(Source *source) {
  Source end = *source;
  for (int hops = 0; forwards(end); hops++) {
    if (end.result >= end.step->forward_count)
      return fail(KILN_ERROR_FORMAT, "layer %s has no result %zu", end.step->name, end.result);
    if (hops > LIMIT_KERAS_VALUES) return fail(KILN_ERROR_FORMAT, "layer %s depends on itself", end.step->name);
    end = end.step->forwards[end.result];
  }
  for (Source at = *source; forwards(at);) {
    Source *next = &at.step->forwards[at.result];
    at = *next;
    *next = end;
  }
  *source = end;
  return KILN_OK;
}

// ---- Names

// Takes a trailing MARK and number off the name.
static bool take_number(const char *name, size_t *length, char mark, size_t *number) {
  size_t start = *length;
  while (start && name[start - 1] >= '0' && name[start - 1] <= '9') start--;
  if (!start || start == *length || name[start - 1] != mark) return false;
  *number = strtoul(name + start, NULL, 10);
  *length = start - 1;
  return true;
}

static bool is_named(const Step *step, Span name, bool whole) {
  const size_t length = strlen(step->name);
  if (length < name.size || memcmp(step->name + length - name.size, name.data, name.size) != 0) return false;
  return length == name.size || (!whole && step->name[length - name.size - 1] == '/');
}

// Counts the steps of that name, and gives the one at `wanted` among them.
static size_t match(const Steps *steps, Span name, size_t wanted, Step **found) {
  size_t count = 0;
  for (int whole = 1; whole >= 0 && !count; whole--)
    for (size_t i = 0; i < steps->all.count; i++)
      if (is_named(steps->all.items[i], name, whole) && count++ == wanted) *found = steps->all.items[i];
  return count;
}

static kiln_status fail_unknown(const Steps *steps, const char *name) {
  const char **names = HEAP_NEW(const char *, steps->all.count);
  if (!names) return error_status();
  size_t count = 0;
  for (size_t i = 0; i < steps->all.count; i++)
    if (!steps->all.items[i]->call_index) names[count++] = steps->all.items[i]->name;
  const kiln_status status = import_unknown_name("layer", name, names, count);
  free(names);
  return status;
}

static bool find_port(const KerasPorts *ports, const Source *sources, const char *name, Source *source) {
  for (size_t i = 0; i < ports->count; i++) {
    if (strcmp(ports->names[i], name) != 0) continue;
    *source = sources[i];
    return true;
  }
  return false;
}

// Whether TensorFlow gives that name to the op that computes the layer's result.
static bool ends_with_op(const KerasLayer *layer, const char *op) {
  if (!words_contain("Activation Dense Conv2D", layer->class_name)) return false;
  const char *activation = json_text(option_value(layer, "activation"));
  if (!activation) return false;
  if (strcmp(activation, "linear") == 0) return strcmp(op, "BiasAdd") == 0 && option_flag(layer, "use_bias", false);
  return words_contain("relu sigmoid softmax tanh", activation) && isupper((unsigned char)*op) &&
         strcasecmp(op, activation) == 0;
}

// TensorFlow names a tensor LAYER/OP. Of those, only a layer's last is one that a Keras model has.
static kiln_status find_tensor(const Steps *steps, const char *name, size_t length, Source *source) {
  const char *slash = memrchr(name, '/', length);
  char op[32];
  if (!slash || match(steps, (Span){(const uint8_t *)name, (size_t)(slash - name)}, 0, &source->step) != 1 ||
      source->step->layer->form != FORM_LAYER)
    return fail_unknown(steps, name);
  snprintf(op, sizeof op, "%.*s", (int)(name + length - slash - 1), slash + 1);
  if (ends_with_op(source->step->layer, op)) return KILN_OK;
  return fail(KILN_ERROR_ARGUMENT,
              "no layer is named %.200s, and a Keras model is cut only between layers; the result of that tensor's "
              "layer, after any activation, is %s",
              name, source->step->name);
}

static kiln_status find_layer(const Steps *steps, const char *name, Source *source) {
  *source = (Source){0};
  size_t length = strlen(name), call = 0;
  take_number(name, &length, ':', &source->result);
  const bool chosen = take_number(name, &length, '@', &call);
  const size_t count = match(steps, (Span){(const uint8_t *)name, length}, call, &source->step);
  if (!count) return chosen ? fail_unknown(steps, name) : find_tensor(steps, name, length, source);
  if (!source->step || (count > 1 && !chosen))
    return fail(KILN_ERROR_ARGUMENT, "layer %.*s is called %zu time%s; choose a call, from %.*s@0 to @%zu", (int)length,
                name, count, count == 1 ? "" : "s", (int)length, name, count - 1);
  return KILN_OK;
}

static bool is_same_tensor(Source a, Source b) {
  return steps_resolve(&a) == KILN_OK && steps_resolve(&b) == KILN_OK && a.step == b.step && a.result == b.result;
}

// Keras's names for the further outputs of a layer, such as lstm_1, may be those of other layers.
kiln_status steps_find(const Steps *steps, const KerasLayer *model, const char *name, bool as_input, Source *source) {
  Source input, output;
  const bool is_input = find_port(&model->inputs, steps->inputs, name, &input);
  const bool is_output = !(as_input && is_input) && find_port(&model->outputs, steps->outputs, name, &output);
  if (!is_input && !is_output) return find_layer(steps, name, source);
  const Source port = is_output ? output : input;
  const bool is_layer = find_layer(steps, name, source) == KILN_OK && strcmp(source->step->name, name) == 0;
  if (is_layer && !is_same_tensor(*source, port) && source->step->layer->form != FORM_INPUT)
    return fail(KILN_ERROR_ARGUMENT,
                "%s names both a layer and another tensor among the model's %s; write %s:0 for the first, or %s:%zu "
                "for the second",
                name, is_output ? "outputs" : "inputs", name, port.step->name, port.result);
  *source = port;
  return KILN_OK;
}
