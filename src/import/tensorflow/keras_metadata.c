// Keras 2's model.save() turns a list of outputs into a dictionary before TensorFlow sees it. The list's order survives
// in the model's configuration: in keras_metadata.pb from TensorFlow 2.5 on, and before that in the graph of objects.
// tf.saved_model.save() writes neither, and there the order shows only in the traces of the model's own call.
#include <string.h>

#include "base/file.h"
#include "formats/json.h"
#include "formats/protobuf.h"
#include "formats/tensorflow_schema.h"
#include "import/tensorflow/model.h"

enum { METADATA_NODE = 1, METADATA_NODE_PATH = 3, METADATA_NODE_JSON = 5 };
enum { USER_OBJECT_JSON = 3 };

static Span root_of_metadata(Span metadata) {
  Reader reader = {metadata};
  for (Span node; proto_next_bytes(&reader, METADATA_NODE, &node);)
    if (span_equals(proto_bytes(node, METADATA_NODE_PATH), "root")) return proto_bytes(node, METADATA_NODE_JSON);
  return (Span){0};
}

static Span object_at(Span meta_graph, int64_t id) {
  Reader reader = {proto_bytes(meta_graph, TF_META_OBJECT_GRAPH)};
  for (Span object; proto_next_bytes(&reader, TF_OBJECT_GRAPH_NODE, &object);)
    if (id-- == 0) return object;
  return (Span){0};
}

static Span root_of_objects(Span meta_graph) {
  return proto_bytes(proto_bytes(object_at(meta_graph, 0), TF_OBJECT_USER), USER_OBJECT_JSON);
}

// Turns the names of the outputs' layers into their keys. Keras names the later outputs of one layer NAME_1, NAME_2
// and so on.
static kiln_status number_repeats(Arena *arena, const char **names) {
  Table counts = {0};
  kiln_status status = KILN_OK;
  for (const char **name = names; *name && status == KILN_OK; name++) {
    int *earlier = table_get(&counts, *name);
    if (!earlier) earlier = ARENA_NEW(arena, int, 1);
    status = earlier ? table_set(&counts, *name, earlier) : error_status();
    if (status == KILN_OK && (*earlier)++ && !(*name = arena_printf(arena, "%s_%d", *name, *earlier - 1)))
      status = error_status();
  }
  table_free(&counts);
  return status;
}

// Each entry is [layer, call, result].
static kiln_status list_outputs(Arena *arena, const Json *entries, TfModel *model) {
  const size_t count = json_count(entries);
  const char **names = ARENA_NEW(arena, const char *, count + 1);
  if (!names) return error_status();
  for (size_t i = 0; i < count; i++) {
    const char *layer = json_text(json_at(json_at(entries, i), 0));
    if (!layer) return KILN_OK;
    if (!(names[i] = arena_string(arena, layer))) return error_status();
  }
  model->keras_outputs = names;
  return number_repeats(arena, names);
}

static kiln_status read_configuration(Arena *arena, Span text, TfModel *model) {
  if (!text.size) return KILN_OK;
  Json *root = NULL;
  kiln_status status = json_parse(text, &root);
  if (status == KILN_OK) status = list_outputs(arena, json_get(json_get(root, "config"), "output_layers"), model);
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

Reader tf_keras_traces(Span meta_graph) {
  Reader children = {object_at(meta_graph, 0)};
  for (Span child; proto_next_bytes(&children, TF_OBJECT_CHILD, &child);)
    if (span_equals(proto_bytes(child, TF_CHILD_NAME), "call_and_return_all_conditional_losses"))
      return (Reader){
          proto_bytes(object_at(meta_graph, (int64_t)proto_integer(child, TF_CHILD_ID)), TF_OBJECT_FUNCTION)};
  return (Reader){0};
}

bool tf_next_keras_trace(Reader *traces, Span *function) {
  return proto_next_bytes(traces, TF_SAVED_FUNCTION_TRACE, function);
}

// A layer's nodes are named "LAYER/...", and each result is an Identity of one. The model's losses follow its outputs.
const char **tf_keras_outputs_of_trace(Arena *arena, const TfBody *trace, size_t count) {
  const char **names = ARENA_NEW(arena, const char *, count + 1);
  for (size_t i = 0; names && i < count && i < (size_t)trace->result_count; i++) {
    const TfNode *result = trace->results[i].node;
    const char *source = (result->input_count ? result->inputs[0].node : result)->name;
    if (!(names[i] = arena_copy(arena, source, strcspn(source, "/")))) return NULL;
  }
  return names && number_repeats(arena, names) == KILN_OK ? names : NULL;
}
