// A vocabulary that the layer was given is among its options. One that adapt() found is an asset of a .keras file,
// with one token on each line.
#include "import/keras/vocabulary.h"

#include "import/keras/container.h"

static Node *tokens_in_asset(LayerCall *call) {
  const Importer *importer = call->session->importer;
  const char *name = arena_printf(&call->session->arena, "assets/%svocabulary.txt", call->layer->tree_path);
  Writer text = {0};
  Json *list = NULL;
  write_format(&text, "[");
  kiln_status status =
      name ? container_read_asset(importer->options->weights ? importer->options->weights : importer->path, name, &text)
           : error_status();
  write_format(&text, "]");
  for (size_t i = 0; i < text.size; i++)
    if (text.data[i] == '\n') text.data[i] = ',';
  if (status == KILN_OK) status = json_parse(writer_span(&text), &list);
  Node *tokens = status == KILN_OK ? keras_constant(call->graph, list, KILN_INT64) : NULL;
  if (!tokens) error_prefix("its vocabulary");
  json_free(list);
  writer_free(&text);
  return tokens;
}

static Node *saved_tokens(LayerCall *call) {
  const KerasLayer *layer = call->layer;
  const Json *listed = option_value(layer, "vocabulary");
  if (json_kind(listed) == JSON_ARRAY) return keras_constant(call->graph, listed, KILN_INT64);
  if (!listed && layer->tree_path) return tokens_in_asset(call);
  return fail_null(KILN_ERROR_UNSUPPORTED, "the file does not hold its vocabulary; give the layer that as a list");
}

static bool starts_with_special_tokens(const Vocabulary *vocabulary) {
  if (node_elements(vocabulary->tokens) < vocabulary->first_token) return false;
  const int64_t *tokens = vocabulary->tokens->data;
  for (int64_t i = 0; i < vocabulary->first_token; i++)
    if (tokens[i] != (i < vocabulary->first_oov ? vocabulary->mask_token : vocabulary->oov_token)) return false;
  return true;
}

kiln_status keras_read_vocabulary(LayerCall *call, Vocabulary *vocabulary) {
  const KerasLayer *layer = call->layer;
  *vocabulary = (Vocabulary){saved_tokens(call), .oov_token = -1};
  if (!vocabulary->tokens) return error_status();
  const int64_t buckets = option_integer(call, "num_oov_indices", 1);
  if (vocabulary->tokens->shape.rank != 1 || buckets < 0)
    return fail(KILN_ERROR_FORMAT, "its vocabulary is not a list, or its num_oov_indices is negative");
  json_to_integer(option_value(layer, "oov_token"), &vocabulary->oov_token);
  vocabulary->has_mask = json_to_integer(option_value(layer, "mask_token"), &vocabulary->mask_token);
  vocabulary->first_oov = vocabulary->has_mask && option_is(layer, "output_mode", "int");
  vocabulary->first_token = vocabulary->first_oov + buckets;
  const int64_t skipped = starts_with_special_tokens(vocabulary) ? vocabulary->first_token : 0;
  vocabulary->tokens =
      op_slice(call->graph, vocabulary->tokens, 0, skipped, node_elements(vocabulary->tokens) - skipped);
  return vocabulary->tokens ? KILN_OK : error_status();
}
