// Keras 2's model.save() turns a list of outputs into a dictionary before TensorFlow sees it. The list's order survives
// in the model's configuration: in keras_metadata.pb from TensorFlow 2.5 on, and before that in the graph of objects.
#include <string.h>

#include "base/file.h"
#include "formats/json.h"
#include "formats/protobuf.h"
#include "import/tensorflow/model.h"

enum { METADATA_NODE = 1, METADATA_NODE_PATH = 3, METADATA_NODE_JSON = 5 };
enum { META_OBJECT_GRAPH = 7, OBJECT_GRAPH_NODE = 1, NODE_USER_OBJECT = 4, USER_OBJECT_JSON = 3 };

static Span root_of_metadata(Span metadata) {
  Reader reader = {metadata};
  for (Span node; proto_next_bytes(&reader, METADATA_NODE, &node);)
    if (span_equals(proto_bytes(node, METADATA_NODE_PATH), "root")) return proto_bytes(node, METADATA_NODE_JSON);
  return (Span){0};
}

static Span root_of_objects(Span meta_graph) {
  Reader reader = {proto_bytes(meta_graph, META_OBJECT_GRAPH)};
  Span root = {0};
  return proto_next_bytes(&reader, OBJECT_GRAPH_NODE, &root)
             ? proto_bytes(proto_bytes(root, NODE_USER_OBJECT), USER_OBJECT_JSON)
             : (Span){0};
}

// Each entry is [layer, call, result]. Keras names the later outputs of one layer NAME_1, NAME_2 and so on.
static kiln_status list_outputs(Arena *arena, const Json *entries, Table *counts, TfModel *model) {
  const size_t count = json_count(entries);
  const char **names = ARENA_NEW(arena, const char *, count + 1);
  if (!names) return error_status();
  for (size_t i = 0; i < count; i++) {
    const char *layer = json_text(json_at(json_at(entries, i), 0));
    if (!layer) return KILN_OK;
    int *earlier = table_get(counts, layer);
    if (!earlier && !(earlier = ARENA_NEW(arena, int, 1))) return error_status();
    TRY(table_set(counts, layer, earlier));
    names[i] = *earlier ? arena_printf(arena, "%s_%d", layer, *earlier) : arena_string(arena, layer);
    if (!names[i]) return error_status();
    ++*earlier;
  }
  model->keras_outputs = names;
  return KILN_OK;
}

static kiln_status read_configuration(Arena *arena, Span text, TfModel *model) {
  if (!text.size) return KILN_OK;
  Json *root = NULL;
  Table counts = {0};
  kiln_status status = json_parse(text, &root);
  if (status == KILN_OK)
    status = list_outputs(arena, json_get(json_get(root, "config"), "output_layers"), &counts, model);
  table_free(&counts);
  json_free(root);
  return status;
}

kiln_status tf_read_keras_outputs(Importer *importer, const char *graph_path, TfModel *model) {
  Arena *arena = &importer->arena;
  const char *folder = tf_folder_of(arena, graph_path);
  const char *path = folder ? arena_printf(arena, "%s/keras_metadata.pb", folder) : NULL;
  if (!path) return error_status();
  if (!file_exists(path)) return read_configuration(arena, root_of_objects(model->meta_graph), model);
  Span metadata = {0};
  kiln_status status = file_read(path, &metadata);
  if (status == KILN_OK) status = read_configuration(arena, root_of_metadata(metadata), model);
  file_release(&metadata);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}
