// Reads signatures, and finds the tensors that the user names.
#include "import/tflite/ports.h"

#include <string.h>

#include "base/callbacks.h"
#include "base/limits.h"
#include "import/assignments.h"
#include "import/tflite/schema.h"

static kiln_status make_room(LiteModel *model, size_t count, LitePorts *ports) {
  *ports = (LitePorts){{ARENA_NEW(&model->arena, LiteTensor *, count)}, ARENA_NEW(&model->arena, const char *, count)};
  return ports->tensors.items && ports->names ? KILN_OK : error_status();
}

static kiln_status add_port(LitePorts *ports, LiteTensor *tensor, const char *name) {
  if (!tensor || !name) return error_status();
  ports->names[ports->tensors.count] = name;
  ports->tensors.items[ports->tensors.count++] = tensor;
  return KILN_OK;
}

// A model may give one tensor as several of its outputs, and each then needs a name.
static kiln_status list_own(LiteModel *model, LiteTensors tensors, LitePorts *ports) {
  TRY(make_room(model, (size_t)tensors.count, ports));
  for (int i = 0; i < tensors.count; i++) {
    LiteTensor *tensor = tensors.items[i];
    bool is_repeated = false;
    for (int j = 0; j < i; j++) is_repeated |= tensors.items[j] == tensor;
    TRY(add_port(ports, tensor,
                 is_repeated ? arena_printf(&model->arena, "%.200s_%d", tensor->name, i) : tensor->name));
  }
  return KILN_OK;
}

// ---- Signatures

static kiln_status list_aliases(LiteModel *model, const LiteSubgraph *subgraph, FlatVector aliases, LitePorts *ports) {
  model->file.damaged |= aliases.count > LIMIT_TFLITE_OPERANDS;
  TRY(lite_check_whole(model));
  TRY(make_room(model, aliases.count, ports));
  for (size_t i = 0; i < aliases.count; i++) {
    const FlatTable alias = flat_table_at(aliases, i);
    const int64_t index = flat_integer(alias, LITE_ALIAS_TENSOR, KILN_UINT32, 0);
    model->file.damaged |= index >= subgraph->tensor_count;
    TRY(lite_check_whole(model));
    TRY(add_port(ports, &subgraph->tensors[index], lite_copy_string(model, flat_bytes(alias, LITE_ALIAS_NAME))));
  }
  return KILN_OK;
}

static const char **signature_keys(LiteModel *model, FlatVector signatures) {
  model->file.damaged |= signatures.count > LIMIT_TFLITE_OPERANDS;
  TRY_OR_NULL(lite_check_whole(model));
  const char **keys = ARENA_NEW(&model->arena, const char *, signatures.count);
  for (size_t i = 0; keys && i < signatures.count; i++)
    if (!(keys[i] = lite_copy_string(model, flat_bytes(flat_table_at(signatures, i), LITE_SIGNATURE_KEY)))) return NULL;
  return keys;
}

static int64_t subgraph_of(FlatVector signatures, size_t index) {
  return flat_integer(flat_table_at(signatures, index), LITE_SIGNATURE_SUBGRAPH, KILN_UINT32, 0);
}

static void mention_signatures(const Importer *importer, FlatVector signatures, const char *const *keys) {
  enum { MOST_SHOWN = 8 };
  Writer text = {0};
  for (size_t i = 0; i < signatures.count && i < MOST_SHOWN; i++)
    write_format(&text, "%s%.100s%s", i ? ", " : "", keys[i], subgraph_of(signatures, i) ? "" : " (which is run)");
  report(importer->options->callbacks, KILN_LOG_NOTICE, "the model has %zu signatures, and --signature chooses one: %s",
         signatures.count, writer_text(&text));
  writer_free(&text);
}

// Without --signature it is the first subgraph, which LiteRT's interpreter runs too.
static kiln_status choose_subgraph(const Importer *importer, LiteModel *model, LiteInterface *interface) {
  const FlatVector signatures = flat_tables(model->root, LITE_MODEL_SIGNATURES);
  const char **keys = signature_keys(model, signatures), *chosen = importer->options->signature;
  if (!keys) return error_status();
  if (!chosen) {
    if (signatures.count > 1 && !importer->fixed_batch) mention_signatures(importer, signatures, keys);
    if (!(interface->subgraph = lite_subgraph(model, 0))) return error_status();
    TRY(list_own(model, interface->subgraph->inputs, &interface->own_inputs));
    return list_own(model, interface->subgraph->outputs, &interface->own_outputs);
  }
  size_t index = 0;
  while (index < signatures.count && strcmp(keys[index], chosen) != 0) index++;
  if (!signatures.count) return fail(KILN_ERROR_ARGUMENT, "this TFLite file has no signatures; leave out --signature");
  if (index == signatures.count) return import_unknown_name("signature", chosen, keys, signatures.count);
  const FlatTable signature = flat_table_at(signatures, index);
  if (!(interface->subgraph = lite_subgraph(model, subgraph_of(signatures, index)))) return error_status();
  TRY(list_aliases(model, interface->subgraph, flat_tables(signature, LITE_SIGNATURE_INPUTS), &interface->own_inputs));
  return list_aliases(model, interface->subgraph, flat_tables(signature, LITE_SIGNATURE_OUTPUTS),
                      &interface->own_outputs);
}

// ---- Names from the user

static LiteTensor *find_tensor(LiteModel *model, const LiteSubgraph *subgraph, const LitePorts *own, const char *name) {
  const Assignment wanted = {{(const uint8_t *)name, strlen(name)}};
  LiteTensor *exact = table_get(&subgraph->by_name, name);
  for (int i = 0; i < own->tensors.count; i++)
    if (exact ? strcmp(name, own->names[i]) == 0 : assignment_is_for(wanted, own->names[i]))
      return own->tensors.items[i];
  if (exact) return exact;
  const char **names = ARENA_NEW(&model->arena, const char *, subgraph->tensor_count);
  for (int i = 0; names && i < subgraph->tensor_count; i++) names[i] = subgraph->tensors[i].name;
  if (names) (void)import_unknown_name("tensor", name, names, (size_t)subgraph->tensor_count);
  return NULL;
}

// The entries of --set have a value after their names.
static kiln_status list_named(LiteModel *model, const LiteSubgraph *subgraph, const LitePorts *own,
                              const char *const *entries, bool has_values, LitePorts *ports) {
  size_t count = 0;
  while (entries && entries[count]) count++;
  TRY(make_room(model, count, ports));
  for (size_t i = 0; i < count; i++) {
    const size_t length = has_values ? assignment_split(entries[i]).name.size : strlen(entries[i]);
    const char *name = arena_copy(&model->arena, entries[i], length);
    TRY(add_port(ports, name ? find_tensor(model, subgraph, own, name) : NULL, name));
  }
  return KILN_OK;
}

kiln_status lite_choose_interface(const Importer *importer, LiteModel *model, LiteInterface *interface) {
  const kiln_build_options *options = importer->options;
  TRY(choose_subgraph(importer, model, interface));
  const LiteSubgraph *subgraph = interface->subgraph;
  TRY(list_named(model, subgraph, &interface->own_inputs, options->inputs, false, &interface->inputs));
  TRY(list_named(model, subgraph, &interface->own_inputs, options->constants, true, &interface->pinned));
  TRY(list_named(model, subgraph, &interface->own_outputs, options->outputs, false, &interface->outputs));
  interface->is_cut = interface->inputs.tensors.count || interface->outputs.tensors.count;
  if (!interface->outputs.tensors.count) interface->outputs = interface->own_outputs;
  return lite_check_whole(model);
}
