// Lays nested models out flat, and finds steps by name.
#include "import/keras/steps.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

typedef struct Layout {
  Arena *arena;
  Steps *steps;
  size_t *count;
} Layout;

// One call of a model.
typedef struct Instance {
  Source *inputs, *outputs;
} Instance;

static Source *sources_of(Layout *layout, Step *steps, const Reference *references, size_t count) {
  Source *sources = ARENA_NEW(layout->arena, Source, count);
  for (size_t i = 0; sources && i < count; i++)
    sources[i] =
        (Source){&steps[references[i].layer->first_call + (size_t)references[i].call], (size_t)references[i].result};
  return sources;
}

// A dict feeds a nested model by name, and anything else by position.
static size_t tensor_for_input(const Argument *argument, const KerasPorts *inputs, size_t index) {
  for (size_t i = 0; argument->kind == ARGUMENT_DICT && i < argument->count; i++)
    if (argument->items[i].kind == ARGUMENT_TENSOR && strcmp(argument->items[i].key, inputs->names[index]) == 0)
      return argument->items[i].first_tensor;
  return index < argument->tensor_count ? argument->first_tensor + index : SIZE_MAX;
}

static kiln_status lay_out_model(Layout *layout, const KerasLayer *model, const char *prefix, Instance *instance);

static kiln_status lay_out_nested(Layout *layout, Step *step) {
  const KerasLayer *model = step->layer;
  const char *prefix = arena_printf(layout->arena, "%s/", step->name);
  if (!prefix) return error_status();
  Instance inner;
  TRY(lay_out_model(layout, model, prefix, &inner));
  const Argument *positional = &step->call->positional;
  const Argument *argument = positional->count ? positional->items : &step->call->keywords;
  for (size_t i = 0; i < model->inputs.count; i++) {
    const size_t tensor = tensor_for_input(argument, &model->inputs, i);
    if (tensor == SIZE_MAX)
      return fail(KILN_ERROR_FORMAT, "model %s has %zu inputs, but is called with %zu", step->name, model->inputs.count,
                  argument->tensor_count);
    inner.inputs[i].step->forwards = &step->sources[tensor];
    inner.inputs[i].step->forward_count = 1;
  }
  step->forwards = inner.outputs;
  step->forward_count = model->outputs.count;
  return KILN_OK;
}

static kiln_status lay_out_model(Layout *layout, const KerasLayer *model, const char *prefix, Instance *instance) {
  *layout->count += model->total_calls;
  if (*layout->count > LIMIT_NODES)
    return fail(KILN_ERROR_LIMIT, "the model is over the limit of %d calls of layers", LIMIT_NODES);
  Step *steps = ARENA_NEW(layout->arena, Step, model->total_calls);
  if (!steps) return error_status();
  for (size_t i = 0; i < model->part_count; i++) {
    const KerasLayer *layer = model->parts[i];
    for (size_t c = 0; c < layer->call_count; c++) {
      const KerasCall *call = &layer->calls[c];
      Step *step = &steps[layer->first_call + c];
      *step = (Step){layer, call, arena_printf(layout->arena, "%s%s", prefix, layer->name), c,
                     sources_of(layout, steps, call->references, call->reference_count)};
      if (!step->name || !step->sources) return error_status();
      if (layer->form == FORM_MODEL) TRY(lay_out_nested(layout, step));
      TRY(LIST_PUSH(&layout->steps->all, step));
    }
  }
  instance->inputs = sources_of(layout, steps, model->inputs.references, model->inputs.count);
  instance->outputs = sources_of(layout, steps, model->outputs.references, model->outputs.count);
  return instance->inputs && instance->outputs ? KILN_OK : error_status();
}

kiln_status steps_lay_out(Session *session, const KerasLayer *model, const char *prefix, Steps *steps) {
  Instance instance;
  *steps = (Steps){0};
  TRY(lay_out_model(&(Layout){&session->arena, steps, &session->step_count}, model, prefix, &instance));
  steps->inputs = instance.inputs;
  steps->outputs = instance.outputs;
  return KILN_OK;
}

void steps_free(Steps *steps) {
  free(steps->all.items);
  *steps = (Steps){0};
}

kiln_status steps_resolve(Source *source) {
  for (int hops = 0; source->step->forwards && !source->step->is_cut; hops++) {
    const Step *step = source->step;
    if (source->result >= step->forward_count)
      return fail(KILN_ERROR_FORMAT, "layer %s has no result %zu", step->name, source->result);
    if (hops > LIMIT_UNROLLED_STEPS) return fail(KILN_ERROR_FORMAT, "layer %s depends on itself", step->name);
    *source = step->forwards[source->result];
  }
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

kiln_status steps_find(const Steps *steps, const KerasLayer *model, const char *name, Source *source) {
  if (find_port(&model->outputs, steps->outputs, name, source) ||
      find_port(&model->inputs, steps->inputs, name, source))
    return KILN_OK;
  *source = (Source){0};
  size_t length = strlen(name), call = 0;
  take_number(name, &length, ':', &source->result);
  const bool chosen = take_number(name, &length, '@', &call);
  const size_t count = match(steps, (Span){(const uint8_t *)name, length}, call, &source->step);
  if (!count) return fail_unknown(steps, name);
  if (!source->step || (count > 1 && !chosen))
    return fail(KILN_ERROR_ARGUMENT, "layer %.*s is called %zu time%s; choose a call, from %.*s@0 to @%zu", (int)length,
                name, count, count == 1 ? "" : "s", (int)length, name, count - 1);
  return KILN_OK;
}
