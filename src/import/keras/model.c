// Reads an architecture into the description of model.h. The depth of its recursion is that of the JSON text.
#include "import/keras/model.h"

#include <stdlib.h>
#include <string.h>

#include "import/keras/arguments.h"
#include "import/keras/layer.h"

typedef struct Parser {
  Arena *arena;
  Dialect *dialect;
  Expansion expansion;
  size_t path_bytes;  // of the names and classes of the layers that are being read, which paths repeat
} Parser;

typedef LIST(KerasLayer *) LayerList;

static KerasLayer *read_layer(Parser *parser, const Json *entry, const char *role);

const Json *keras_unwrap(const Json *value) {
  static const char *const wrappers[] = {"__tuple__", "__numpy__", "__tensor__", "TensorShape"};
  if (json_has(value, "type") && json_has(value, "value")) return json_get(value, "value");
  for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
    if (!json_is(json_get(value, "class_name"), wrappers[i])) continue;
    const Json *config = json_get(value, json_has(value, "items") ? "items" : "config");
    return json_has(config, "value") ? json_get(config, "value") : config;
  }
  return value;
}

const KerasLayer *layer_part(const KerasLayer *layer, const char *role) {
  for (size_t i = 0; i < layer->part_count; i++)
    if (strcmp(layer->parts[i]->role, role) == 0) return layer->parts[i];
  return NULL;
}

static bool is_class(const KerasLayer *layer, const char *name) { return strcmp(layer->class_name, name) == 0; }

static kiln_status add_part(Parser *parser, const Json *entry, const char *role, LayerList *parts) {
  KerasLayer *part = read_layer(parser, entry, role);
  return part ? LIST_PUSH(parts, part) : error_status();
}

static kiln_status add_parts(Parser *parser, const Json *config, const char *role, LayerList *parts) {
  const Json *entries = json_get(config, role);
  for (size_t i = 0; i < json_count(entries); i++) TRY(add_part(parser, json_at(entries, i), role, parts));
  return KILN_OK;
}

static kiln_status keep_parts(Parser *parser, const LayerList *parts, KerasLayer *owner) {
  owner->part_count = parts->count;
  owner->parts = arena_copy(parser->arena, parts->items, parts->count * sizeof(KerasLayer *));
  return owner->parts ? KILN_OK : error_status();
}

// ---- Sequential models

static void read_declaration(const Json *config, KerasLayer *input) {
  input->shape = keras_unwrap(json_get(config, json_has(config, "batch_shape") ? "batch_shape" : "batch_input_shape"));
  input->type = json_get(config, json_has(config, "input_dtype") ? "input_dtype" : "dtype");
}

// The input that Keras makes for a Sequential that starts with an ordinary layer.
static KerasLayer *implied_input(Parser *parser, const Json *model, const KerasLayer *first) {
  KerasLayer *input = ARENA_NEW(parser->arena, KerasLayer, 1);
  const char *name = arena_printf(parser->arena, "%s_input", first->name);
  if (!input || !name) return NULL;
  *input = (KerasLayer){name, "InputLayer", FORM_INPUT, .dialect = parser->dialect, .role = "layers"};
  read_declaration(first->config, input);
  if (first->form == FORM_MODEL) {
    input->shape = first->inputs.references[0].layer->shape;
    input->type = first->inputs.references[0].layer->type;
  }
  if (!input->shape) input->shape = keras_unwrap(json_get(json_get(model, "config"), "build_input_shape"));
  if (!input->shape) input->shape = keras_unwrap(json_get(json_get(model, "build_config"), "input_shape"));
  return keras_wire_call(parser->arena, input, NULL, 0) == KILN_OK ? input : NULL;
}

static kiln_status read_chain(Parser *parser, const Json *model, LayerList *parts);

// A Keras 1 Sequential may start by merging others, whose layers then count as its own.
static kiln_status read_branches(Parser *parser, KerasLayer *merge, LayerList *parts) {
  const Json *branches = json_get(merge->config, "layers");
  Reference *ends = ARENA_NEW(parser->arena, Reference, json_count(branches));
  if (!ends) return error_status();
  for (size_t i = 0; i < json_count(branches); i++) {
    TRY(read_chain(parser, json_at(branches, i), parts));
    ends[i].layer = parts->items[parts->count - 1];
  }
  return keras_wire_call(parser->arena, merge, ends, json_count(branches));
}

// Every result of a layer that has one call.
static Reference *results_of(Parser *parser, KerasLayer *layer, size_t *count) {
  *count = layer->form == FORM_MODEL ? layer->outputs.count : 1;
  Reference *results = ARENA_NEW(parser->arena, Reference, *count);
  for (size_t i = 0; results && i < *count; i++) results[i] = (Reference){layer, 0, (int64_t)i};
  return results;
}

static kiln_status link_layer(Parser *parser, const Json *model, KerasLayer *layer, bool is_first, LayerList *parts) {
  if (layer->form == FORM_INPUT) return keras_wire_call(parser->arena, layer, NULL, 0);
  if (is_first && is_class(layer, "Merge") && json_count(json_get(layer->config, "layers")))
    return read_branches(parser, layer, parts);
  if (is_first) {
    KerasLayer *input = implied_input(parser, model, layer);
    TRY(input ? LIST_PUSH(parts, input) : error_status());
  }
  size_t count;
  const Reference *results = results_of(parser, parts->items[parts->count - 1], &count);
  return results ? keras_wire_call(parser->arena, layer, results, count) : error_status();
}

static kiln_status read_chain(Parser *parser, const Json *model, LayerList *parts) {
  const Json *config = json_get(model, "config");
  const Json *entries = json_kind(config) == JSON_ARRAY ? config : json_get(config, "layers");
  if (json_has(config, "input_layers")) return fail(KILN_ERROR_UNSUPPORTED, "it starts by merging a functional model");
  if (!json_count(entries)) return fail(KILN_ERROR_FORMAT, "it has no layers");
  for (size_t i = 0; i < json_count(entries); i++) {
    KerasLayer *layer = read_layer(parser, json_at(entries, i), "layers");
    if (!layer) return error_status();
    TRY(link_layer(parser, model, layer, i == 0, parts));
    TRY(LIST_PUSH(parts, layer));
  }
  return KILN_OK;
}

static kiln_status read_sequential(Parser *parser, KerasLayer *model, LayerList *parts) {
  TRY(read_chain(parser, model->entry, parts));
  TRY(keep_parts(parser, parts, model));
  size_t input_count = 0, output_count;
  Reference *inputs = ARENA_NEW(parser->arena, Reference, parts->count);
  const Reference *outputs = results_of(parser, parts->items[parts->count - 1], &output_count);
  if (!inputs || !outputs) return error_status();
  for (size_t i = 0; i < parts->count; i++)
    if (parts->items[i]->form == FORM_INPUT) inputs[input_count++].layer = parts->items[i];
  TRY(expand_by(&parser->expansion, 0, output_count * (1 + strlen(outputs->layer->name) / JSON_BYTES_PER_VALUE)));
  TRY(keras_name_ports(parser->arena, inputs, NULL, input_count, &model->inputs));
  return keras_name_ports(parser->arena, outputs, NULL, output_count, &model->outputs);
}

// ---- Layers

static kiln_status read_model(Parser *parser, KerasLayer *model, LayerList *parts) {
  if (json_has(model->config, "input_layers")) {
    TRY(add_parts(parser, model->config, "layers", parts));
    TRY(keep_parts(parser, parts, model));
    TRY(keras_wire_functional(parser->arena, model));
  } else {
    TRY(read_sequential(parser, model, parts));
  }
  for (size_t i = 0; i < model->part_count; i++) {
    model->parts[i]->first_call = model->total_calls;
    model->total_calls += model->parts[i]->call_count;
  }
  return KILN_OK;
}

static bool is_serialised_layer(const Json *value) {
  return json_kind(json_get(value, "config")) == JSON_OBJECT && json_text(json_get(value, "class_name"));
}

// An activation function that Kiln does not know, or that is not Keras's own, becomes a part with no kind, so that
// --layer can give its formula.
static kiln_status add_unknown_activation(Parser *parser, const KerasLayer *owner, const char *role, LayerList *parts) {
  const Json *config = owner->config;
  const char *name = keras_activation_name(json_get(config, role));
  if (!name || keras_knows_activation(parser->dialect, json_get(config, role))) return KILN_OK;
  KerasLayer *part = ARENA_NEW(parser->arena, KerasLayer, 1);
  if (!part) return error_status();
  *part = (KerasLayer){name,        name, FORM_ACTIVATION, .entry = json_get(config, role), .dialect = parser->dialect,
                       .role = role};
  if ((part->kind = qkeras_activation_kind(owner, name))) part->form = FORM_LAYER;
  return LIST_PUSH(parts, part);
}

static kiln_status read_inner_layers(Parser *parser, KerasLayer *layer, LayerList *parts) {
  static const char *const roles[] = {"layer", "cell", "activation"};
  const Json *config = layer->config;
  if (is_class(layer, "Bidirectional")) {
    TRY(expand_by(&parser->expansion, 0, json_bulk(config)));  // since it may be read twice
    TRY(add_part(parser, json_get(config, "layer"), "forward_layer", parts));
    TRY(add_part(parser, json_get(config, json_get(config, "backward_layer") ? "backward_layer" : "layer"),
                 "backward_layer", parts));
  } else {
    for (size_t i = 0; i < COUNT_OF(roles); i++)
      if (is_serialised_layer(json_get(config, roles[i])))
        TRY(add_part(parser, json_get(config, roles[i]), roles[i], parts));
    TRY(add_parts(parser, config, "cells", parts));
    TRY(add_unknown_activation(parser, layer, "activation", parts));
    TRY(add_unknown_activation(parser, layer, "recurrent_activation", parts));
  }
  return keep_parts(parser, parts, layer);
}

static LayerForm form_of(const KerasLayer *layer) {
  const Json *config = layer->config;
  const char *module = json_text(json_get(layer->entry, "module"));
  if (is_class(layer, "InputLayer")) return FORM_INPUT;
  if (is_class(layer, "Sequential") || is_class(layer, "Pipeline") || json_has(config, "input_layers"))
    return FORM_MODEL;
  if (module)
    return strncmp(module, "keras.src.ops", 13) == 0 || strncmp(module, "keras.ops", 9) == 0 ||
                   strncmp(module, "keras.src.activations", 21) == 0
               ? FORM_OPERATION
               : FORM_LAYER;
  // An .h5 file names no modules, but only layers can be trained.
  const bool called = json_has(json_at(json_get(layer->entry, "inbound_nodes"), 0), "args");
  return called && !json_has(config, "trainable") && !(json_has(config, "dtype") && keras_find_kind(layer))
             ? FORM_OPERATION
             : FORM_LAYER;
}

static int rank_of(const char *class_name) {
  for (const char *c = class_name; *c; c++)
    if (*c >= '1' && *c <= '3' && c[1] == 'D') return *c - '0';
  return 0;
}

static KerasLayer *read_layer(Parser *parser, const Json *entry, const char *role) {
  const Json *config = json_get(entry, "config");
  const char *class_name = json_text(json_get(entry, "class_name"));
  const char *name = json_text(json_get(json_has(entry, "name") ? entry : config, "name"));
  if (!class_name || !config)
    return fail_null(KILN_ERROR_FORMAT, "a layer has no class or no configuration: %.100s", json_describe(entry));
  const size_t outer_bytes = parser->path_bytes;
  parser->path_bytes += strlen(class_name) + strlen(name ? name : class_name);
  if (expand_by(&parser->expansion, 1, parser->path_bytes / JSON_BYTES_PER_VALUE) != KILN_OK) return NULL;
  KerasLayer *layer = ARENA_NEW(parser->arena, KerasLayer, 1);
  if (!layer) return NULL;
  *layer = (KerasLayer){
      name ? name : class_name,    class_name,  .entry = entry, .config = config, .dialect = parser->dialect,
      .rank = rank_of(class_name), .role = role};
  dialect_note_layer(parser->dialect, entry);
  layer->form = form_of(layer);
  if (layer->form == FORM_INPUT) read_declaration(config, layer);
  layer->may_have_own_call = layer->form == FORM_MODEL &&
                             !(keras_made(entry) && words_contain("Model Functional Sequential Pipeline", class_name));
  if (layer->form == FORM_LAYER || layer->form == FORM_OPERATION) layer->kind = keras_find_kind(layer);
  LayerList parts = {0};
  const kiln_status status = layer->form == FORM_MODEL ? read_model(parser, layer, &parts)
                             : layer->kind             ? read_inner_layers(parser, layer, &parts)
                                                       : KILN_OK;
  free(parts.items);
  parser->path_bytes = outer_bytes;
  if (status != KILN_OK) error_prefix("%s %.200s", layer->form == FORM_MODEL ? "model" : "layer", layer->name);
  return status == KILN_OK ? layer : NULL;
}

KerasLayer *keras_read_model(Arena *arena, const Json *architecture, Dialect *dialect) {
  if (!json_has(architecture, "class_name") || !json_has(architecture, "config"))
    return fail_null(KILN_ERROR_FORMAT, "this is not the architecture of a model of Keras 1.0 or later");
  KerasLayer *model = read_layer(&(Parser){arena, dialect}, architecture, "");
  dialect_settle(dialect);
  if (!model || model->form == FORM_MODEL) return model;
  return fail_null(KILN_ERROR_UNSUPPORTED,
                   "the model is of the class %s, whose layers are in Python code and not in this file; export it as a "
                   "SavedModel with model.export(), and give Kiln that",
                   model->class_name);
}
