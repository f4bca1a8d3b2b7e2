// Reads `inbound_nodes`, `input_layers` and `output_layers` in the forms of Keras 1, 2 and 3.
#include "import/keras/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "import/keras/layer.h"

typedef struct Wiring {
  Arena *arena;
  Table layers;
  LIST(Reference) references;  // of the call that is being read
  bool in_history;             // tensors are Keras 3's objects, not lists of a name and two numbers
  const Json *keywords;        // Keras 2 repeats them in every leaf of the first argument
} Wiring;

static kiln_status read_argument(Wiring *wiring, const Json *json, Argument *argument);

static bool is_triple(const Json *json) {
  return json_count(json) >= 3 && json_count(json) <= 4 && json_text(json_at(json, 0)) &&
         json_kind(json_at(json, 1)) == JSON_INTEGER;
}

static kiln_status read_tensor(Wiring *wiring, const Json *triple, Argument *argument) {
  Reference reference = {0};
  if (!is_triple(triple) || !json_to_integer(json_at(triple, 1), &reference.call) ||
      !json_to_integer(json_at(triple, 2), &reference.result) || reference.call < 0 || reference.result < 0)
    return fail(KILN_ERROR_FORMAT, "%.100s does not name a tensor", json_describe(triple));
  const char *name = json_text(json_at(triple, 0));
  reference.layer = table_get(&wiring->layers, name);
  if (!reference.layer) return fail(KILN_ERROR_FORMAT, "it reads the layer %s, which the model lacks", name);
  argument->kind = ARGUMENT_TENSOR;
  return LIST_PUSH(&wiring->references, reference);
}

static kiln_status read_list(Wiring *wiring, const Json *json, Argument *list) {
  list->kind = ARGUMENT_LIST;
  list->count = json_count(json);
  if (!(list->items = ARENA_NEW(wiring->arena, Argument, list->count))) return error_status();
  for (size_t i = 0; i < list->count; i++) TRY(read_argument(wiring, json_at(json, i), &list->items[i]));
  return KILN_OK;
}

static int compare_keys(const void *a, const void *b) {
  return strcmp(((const Argument *)a)->key, ((const Argument *)b)->key);
}

const Argument *argument_item(const Argument *dict, const char *key) {
  if (dict->kind != ARGUMENT_DICT || !dict->count) return NULL;
  return bsearch(&(Argument){.key = key}, dict->items, dict->count, sizeof(Argument), compare_keys);
}

const Argument *argument_named(const KerasCall *call, const char *parameters, const char *keyword) {
  const Argument *found = argument_item(&call->keywords, keyword);
  const int position = word_position(parameters, keyword) + 1;
  if (!found && position && (size_t)position < call->positional.count) found = &call->positional.items[position];
  return found && (found->kind != ARGUMENT_VALUE || found->json) ? found : NULL;
}

static kiln_status read_dict(Wiring *wiring, const Json *json, Argument *dict) {
  dict->kind = ARGUMENT_DICT;
  for (JsonMember member = json_first(json); member.key; member = json_next(member)) dict->count++;
  Argument *item = dict->items = ARENA_NEW(wiring->arena, Argument, dict->count);
  if (!item) return error_status();
  for (JsonMember member = json_first(json); member.key; member = json_next(member))
    *item++ = (Argument){.json = member.value, .key = member.key};
  qsort(dict->items, dict->count, sizeof *item, compare_keys);
  for (size_t i = 0; i < dict->count; i++) TRY(read_argument(wiring, dict->items[i].json, &dict->items[i]));
  return KILN_OK;
}

static kiln_status read_contents(Wiring *wiring, const Json *json, Argument *argument) {
  const Json *class_name = json_get(json, "class_name"), *config = json_get(json, "config");
  if (json_is(class_name, "__keras_tensor__"))
    return read_tensor(wiring, keras_unwrap(json_get(config, "keras_history")), argument);
  if (json_is(class_name, "__numpy__") || json_is(class_name, "__tensor__")) return KILN_OK;
  if (!wiring->in_history && is_triple(json)) {
    if (!wiring->keywords) wiring->keywords = json_at(json, 3);
    if (!json_is(json_at(json, 0), "_CONSTANT_VALUE")) return read_tensor(wiring, json, argument);
    argument->json = json_at(json, 2);
    return KILN_OK;
  }
  const Json *contents = json_is(class_name, "__slice__") ? config : keras_unwrap(json);
  if (json_kind(contents) == JSON_ARRAY) return read_list(wiring, contents, argument);
  return json_kind(contents) == JSON_OBJECT ? read_dict(wiring, contents, argument) : KILN_OK;
}

// A list of Keras 2's constants keeps its items, since its own text is not their values.
static bool is_plain(const Argument *argument) {
  if (argument->kind == ARGUMENT_LIST)
    for (size_t i = 0; i < argument->count; i++)
      if (argument->items[i].kind != ARGUMENT_VALUE ||
          argument->items[i].json != json_at(keras_unwrap(argument->json), i))
        return false;
  return !argument->tensor_count;
}

static kiln_status read_argument(Wiring *wiring, const Json *json, Argument *argument) {
  argument->json = json;
  argument->first_tensor = wiring->references.count;
  TRY(read_contents(wiring, json, argument));
  argument->tensor_count = wiring->references.count - argument->first_tensor;
  if (is_plain(argument)) argument->kind = ARGUMENT_VALUE;
  return KILN_OK;
}

// Keras 2 lists only the first positional argument, and wraps a lone tensor in a list, except for an op's layer.
static kiln_status read_first_argument(Wiring *wiring, const KerasLayer *layer, const Json *node,
                                       Argument *positional) {
  static const char *const op_layers[] = {"TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty",
                                          "ClassMethod"};
  bool wrapped = json_count(node) == 1 && is_triple(json_at(node, 0));
  for (size_t i = 0; i < COUNT_OF(op_layers); i++) wrapped &= strcmp(layer->class_name, op_layers[i]) != 0;
  *positional = (Argument){ARGUMENT_LIST, .items = ARENA_NEW(wiring->arena, Argument, 1), .count = 1};
  return positional->items ? read_argument(wiring, wrapped ? json_at(node, 0) : node, positional->items)
                           : error_status();
}

static kiln_status take_references(Wiring *wiring, KerasCall *call) {
  call->reference_count = wiring->references.count;
  call->references = arena_copy(wiring->arena, wiring->references.items, call->reference_count * sizeof(Reference));
  wiring->references.count = 0;
  return call->references ? KILN_OK : error_status();
}

static kiln_status read_call(Wiring *wiring, const KerasLayer *layer, const Json *node, KerasCall *call) {
  wiring->in_history = json_has(node, "args") && json_has(node, "kwargs");
  wiring->keywords = wiring->in_history ? json_get(node, "kwargs") : NULL;
  TRY(wiring->in_history ? read_list(wiring, keras_unwrap(json_get(node, "args")), &call->positional)
                         : read_first_argument(wiring, layer, node, &call->positional));
  call->positional.tensor_count = call->keywords.first_tensor = wiring->references.count;
  call->bulk = json_bulk(node);
  call->keywords.json = wiring->keywords;
  TRY(read_dict(wiring, wiring->keywords, &call->keywords));
  call->keywords.tensor_count = wiring->references.count - call->keywords.first_tensor;
  return take_references(wiring, call);
}

static kiln_status read_calls(Wiring *wiring, KerasLayer *layer) {
  if (layer->form == FORM_INPUT) return keras_wire_call(wiring->arena, layer, NULL, 0);
  const Json *nodes = json_get(layer->entry, "inbound_nodes");
  layer->call_count = json_count(nodes);
  if (!(layer->calls = ARENA_NEW(wiring->arena, KerasCall, layer->call_count))) return error_status();
  for (size_t i = 0; i < layer->call_count; i++) TRY(read_call(wiring, layer, json_at(nodes, i), &layer->calls[i]));
  return KILN_OK;
}

kiln_status keras_wire_call(Arena *arena, KerasLayer *layer, const Reference *references, size_t count) {
  KerasCall *call = layer->calls = ARENA_NEW(arena, KerasCall, 1);
  Argument *list = ARENA_NEW(arena, Argument, count + 1);
  Reference *copy = arena_copy(arena, references, count * sizeof *references);
  if (!call || !list || !copy) return error_status();
  layer->call_count = 1;
  *list = (Argument){ARGUMENT_LIST, .items = list + 1, .count = count, .tensor_count = count};
  for (size_t i = 0; i < count; i++) list->items[i] = (Argument){ARGUMENT_TENSOR, .first_tensor = i, .tensor_count = 1};
  const Argument positional = {ARGUMENT_LIST, .items = count == 1 ? list->items : list, .count = 1,
                               .tensor_count = count};
  *call = (KerasCall){positional, {ARGUMENT_DICT, .first_tensor = count}, copy, count, count};
  return KILN_OK;
}

// Like Keras, this tells the ports of one layer apart as NAME, NAME_1, NAME_2.
kiln_status keras_name_ports(Arena *arena, const Reference *references, const char *const *keys, size_t count,
                             KerasPorts *ports) {
  *ports = (KerasPorts){ARENA_NEW(arena, const char *, count),
                        arena_copy(arena, references, count * sizeof *references), count};
  size_t *repeats = ARENA_NEW(arena, size_t, count);
  Table taken = {0};
  kiln_status status = ports->names && ports->references && repeats ? KILN_OK : error_status();
  for (size_t i = 0; i < count && status == KILN_OK; i++) {
    const char *base = keys && keys[i] ? keys[i] : references[i].layer->name, *name = base;
    size_t *repeat = table_get(&taken, base);
    while (name && repeat && table_get(&taken, name)) name = arena_printf(arena, "%s_%zu", base, ++*repeat);
    ports->names[i] = name;
    status = name ? table_set(&taken, name, &repeats[i]) : error_status();
  }
  table_free(&taken);
  return status;
}

static void gather_keys(const Argument *argument, const char **keys) {
  if (argument->kind == ARGUMENT_TENSOR) keys[argument->first_tensor] = argument->key;
  for (size_t i = 0; i < argument->count; i++) gather_keys(&argument->items[i], keys);
}

static kiln_status read_ports(Wiring *wiring, const Json *config, const char *side, KerasPorts *ports) {
  Argument structure = {0};
  wiring->in_history = false;
  if (read_argument(wiring, json_get(config, side), &structure) != KILN_OK) return error_context("%s", side);
  if (!structure.tensor_count) return fail(KILN_ERROR_FORMAT, "%s names no tensor", side);
  const char **keys = ARENA_NEW(wiring->arena, const char *, structure.tensor_count);
  if (!keys) return error_status();
  gather_keys(&structure, keys);
  wiring->references.count = 0;
  return keras_name_ports(wiring->arena, wiring->references.items, keys, structure.tensor_count, ports);
}

// In Keras 2 a nested model's calls count from 1 if it was built before it was called, which the file does not say.
// But every listed call is used, so they count from 1 exactly when some reference lies past the end.
static kiln_status note_numbering(Table *from_one, Reference *references, size_t count, bool are_ports) {
  (void)are_ports;
  for (size_t i = 0; i < count; i++) {
    KerasLayer *layer = references[i].layer;
    if (layer->form == FORM_MODEL && (size_t)references[i].call == layer->call_count)
      TRY(table_set(from_one, layer->name, layer));
  }
  return KILN_OK;
}

// Keras 3 counts from 1 only in `output_layers`, and only for a Functional.
static kiln_status renumber(Table *from_one, Reference *references, size_t count, bool are_ports) {
  for (Reference *reference = references; reference < references + count; reference++) {
    const KerasLayer *layer = reference->layer;
    if (layer->call_count == 1) {
      reference->call = 0;
    } else if (layer->dialect->major >= 3) {
      reference->call -= are_ports && layer->form == FORM_MODEL && json_has(layer->config, "input_layers");
    } else {
      reference->call -= table_get(from_one, layer->name) != NULL;
    }
    if ((size_t)reference->call >= layer->call_count)
      return fail(KILN_ERROR_FORMAT, "the model reads a call of layer %s that it does not list", layer->name);
  }
  return KILN_OK;
}

static kiln_status for_all_references(KerasLayer *model, kiln_status (*visit)(Table *, Reference *, size_t, bool),
                                      Table *from_one) {
  for (size_t i = 0; i < model->part_count; i++)
    for (size_t c = 0; c < model->parts[i]->call_count; c++)
      TRY(visit(from_one, model->parts[i]->calls[c].references, model->parts[i]->calls[c].reference_count, false));
  TRY(visit(from_one, model->inputs.references, model->inputs.count, true));
  return visit(from_one, model->outputs.references, model->outputs.count, true);
}

static kiln_status wire(Wiring *wiring, KerasLayer *model, Table *from_one) {
  for (size_t i = 0; i < model->part_count; i++) {
    KerasLayer *layer = model->parts[i];
    if (table_get(&wiring->layers, layer->name)) return fail(KILN_ERROR_FORMAT, "two layers are named %s", layer->name);
    TRY(table_set(&wiring->layers, layer->name, layer));
  }
  for (size_t i = 0; i < model->part_count; i++)
    if (read_calls(wiring, model->parts[i]) != KILN_OK) return error_context("layer %s", model->parts[i]->name);
  TRY(read_ports(wiring, model->config, "input_layers", &model->inputs));
  TRY(read_ports(wiring, model->config, "output_layers", &model->outputs));
  TRY(for_all_references(model, note_numbering, from_one));
  return for_all_references(model, renumber, from_one);
}

kiln_status keras_wire_functional(Arena *arena, KerasLayer *model) {
  Wiring wiring = {arena};
  Table from_one = {0};
  const kiln_status status = wire(&wiring, model, &from_one);
  table_free(&from_one);
  table_free(&wiring.layers);
  free(wiring.references.items);
  return status;
}
