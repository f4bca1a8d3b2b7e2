// Tells TensorFlow's files apart by their content, and reads the graph out of them.
#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#include "base/file.h"
#include "base/numbers.h"
#include "formats/bundle.h"
#include "formats/tensorflow_schema.h"
#include "import/import.h"
#include "import/tensorflow/graph_def.h"
#include "import/tensorflow/model.h"

typedef enum Kind { KIND_GRAPH, KIND_META_GRAPH, KIND_SAVED_MODEL, KIND_CHECKPOINT_STATE, KIND_NONE } Kind;

static const struct {
  const char *title;
  const ProtoSchema *schema;
} kinds[] = {
    [KIND_GRAPH] = {"GraphDef", tf_graph_schema},
    [KIND_META_GRAPH] = {"checkpoint", tf_meta_graph_schema},
    [KIND_SAVED_MODEL] = {"SavedModel", tf_saved_model_schema},
    [KIND_CHECKPOINT_STATE] = {"", tf_checkpoint_state_schema},
};

static Kind text_kind(Span content) {
  const Span name = proto_text_first_name(content);
  for (Kind kind = 0; kind < KIND_NONE; kind++)
    if (proto_member(kinds[kind].schema, name)) return kind;
  return KIND_NONE;
}

static bool is_node(Span message) {
  const Span op = proto_bytes(message, TF_NODE_OP);
  return proto_bytes(message, TF_NODE_NAME).size && op.size && (isalpha(op.data[0]) || op.data[0] == '_');
}

static bool is_graph(Span message) { return is_node(proto_bytes(message, TF_GRAPH_NODE)); }
static bool is_meta_graph(Span message) { return is_graph(proto_bytes(message, TF_META_GRAPH)); }

// The start is enough, so that a file that is cut short is still known for what it is.
static Kind binary_kind(Span content) {
  if (span_starts_with(content, "\x08\x01\x12", 3)) return KIND_SAVED_MODEL;
  if (span_starts_with(content, "\x0a", 1)) {
    Reader reader = {{content.data + 1, content.size - 1}};
    const uint64_t size = read_varint(&reader);
    const Span first = {reader.rest.data, size < reader.rest.size ? size : reader.rest.size};
    if (is_node(first)) return KIND_GRAPH;
    if (span_starts_with(first, "\x12", 1)) return KIND_META_GRAPH;
  }
  if (is_graph(content)) return KIND_GRAPH;
  if (is_meta_graph(content)) return KIND_META_GRAPH;
  return is_meta_graph(proto_bytes(content, TF_SAVED_META_GRAPH)) ? KIND_SAVED_MODEL : KIND_NONE;
}

static bool find_saved_model(const char *folder, char path[PATH_MAX]) {
  static const char *const names[] = {"saved_model.pb", "saved_model.pbtxt"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (snprintf(path, PATH_MAX, "%s/%s", folder, names[i]) < PATH_MAX && file_exists(path)) return true;
  return false;
}

static bool is_part_of_checkpoint(const char *path, Span content) {
  return tf_is_checkpoint_path(path) || bundle_is_table(content) || text_kind(content) == KIND_CHECKPOINT_STATE;
}

bool tf_recognises(const char *path, Span content) {
  char inner[PATH_MAX];
  return text_kind(content) != KIND_NONE || binary_kind(content) != KIND_NONE || find_saved_model(path, inner) ||
         is_part_of_checkpoint(path, content);
}

// ---- A SavedModel's choice of graphs

static bool has_tag(Span meta_graph, const char *tag) {
  Reader reader = {proto_bytes(meta_graph, TF_META_INFO)};
  for (Span found; proto_next_bytes(&reader, TF_INFO_TAG, &found);)
    if (span_equals(found, tag)) return true;
  return false;
}

static bool has_exactly(Span meta_graph, const char *const *tags) {
  size_t count = 0;
  for (; tags[count]; count++)
    if (!has_tag(meta_graph, tags[count])) return false;
  return count == proto_count(proto_bytes(meta_graph, TF_META_INFO), TF_INFO_TAG);
}

static bool find_tagged(Span saved_model, const char *const *tags, Span *meta_graph) {
  for (Reader reader = {saved_model}; proto_next_bytes(&reader, TF_SAVED_META_GRAPH, meta_graph);)
    if (has_exactly(*meta_graph, tags)) return true;
  return false;
}

static kiln_status fail_tags(Span saved_model, const char *complaint) {
  Writer text = {0};
  Reader reader = {saved_model};
  for (Span meta_graph; proto_next_bytes(&reader, TF_SAVED_META_GRAPH, &meta_graph);) {
    const char *separator = text.size ? " or " : "";
    Reader tags = {proto_bytes(meta_graph, TF_META_INFO)};
    for (Span tag; proto_next_bytes(&tags, TF_INFO_TAG, &tag); separator = ",") {
      write_string(&text, separator);
      write_bytes(&text, tag.data, tag.size);
    }
  }
  error_record(KILN_ERROR_ARGUMENT, "%s; --tags may be %s", complaint, writer_text(&text));
  writer_free(&text);
  return KILN_ERROR_ARGUMENT;
}

static kiln_status choose_meta_graph(Span saved_model, const char *const *tags, Span *meta_graph) {
  const size_t count = proto_count(saved_model, TF_SAVED_META_GRAPH);
  if (count == 0) return fail(KILN_ERROR_FORMAT, "this SavedModel holds no graph");
  if (tags && *tags)
    return find_tagged(saved_model, tags, meta_graph) ? KILN_OK : fail_tags(saved_model, "no graph has those tags");
  // A TensorFlow Hub module's graph for inference has no tags.
  if (find_tagged(saved_model, (const char *const[]){"serve", NULL}, meta_graph) ||
      find_tagged(saved_model, (const char *const[]){NULL}, meta_graph))
    return KILN_OK;
  *meta_graph = proto_bytes(saved_model, TF_SAVED_META_GRAPH);
  return count == 1 ? KILN_OK : fail_tags(saved_model, "it holds several graphs, and none is tagged serve");
}

// ---- Opening

static kiln_status read_graph(Importer *importer, Span content, TfModel *model, Kind *kind) {
  const bool is_text = text_kind(content) != KIND_NONE;
  *kind = is_text ? text_kind(content) : binary_kind(content);
  if (*kind >= KIND_CHECKPOINT_STATE)
    return fail(KILN_ERROR_FORMAT, "it holds no TensorFlow graph, or its start is damaged");
  if (is_text) TRY(proto_from_text(content, kinds[*kind].schema, &model->converted));
  const Span message = is_text ? writer_span(&model->converted) : content;
  TRY(proto_check(message, kinds[*kind].schema));
  model->is_saved_model = *kind == KIND_SAVED_MODEL;
  if (model->is_saved_model) TRY(choose_meta_graph(message, importer->options->tags, &model->meta_graph));
  if (*kind == KIND_META_GRAPH) model->meta_graph = message;
  model->graph = *kind == KIND_GRAPH ? message : proto_bytes(model->meta_graph, TF_META_GRAPH);

  const Span version = proto_bytes(proto_bytes(model->meta_graph, TF_META_INFO), TF_INFO_VERSION);
  importer->format = arena_printf(&importer->arena, "TensorFlow %.*s%s%s%s", (int)min64((int64_t)version.size, 32),
                                  version.size ? (const char *)version.data : "", version.size ? " " : "",
                                  kinds[*kind].title, is_text ? " (text)" : "");
  return importer->format ? KILN_OK : error_status();
}

static kiln_status read_other_file(Importer *importer, const char *path, TfModel *model, Kind *kind) {
  if (!path) return error_status();
  kiln_status status = file_read(path, &model->content);
  if (status == KILN_OK) status = import_refuse_foreign(file_kind(path));
  if (status == KILN_OK) status = read_graph(importer, model->content, model, kind);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

static kiln_status find_weights(Importer *importer, const char *graph_path, Kind kind, TfModel *model) {
  const char *weights = importer->options->weights;
  if (weights) {
    model->checkpoint = tf_checkpoint_prefix(importer, weights);
    TRY(tf_check_checkpoint(importer, &model->checkpoint));
    return model->checkpoint
               ? KILN_OK
               : fail(KILN_ERROR_FILE, "weights %s: there is no such checkpoint, which has an .index file", weights);
  }
  if (model->checkpoint || kind == KIND_GRAPH) return KILN_OK;
  const char *folder = tf_folder_of(&importer->arena, graph_path);
  if (!folder) return error_status();
  model->checkpoint = kind == KIND_SAVED_MODEL ? arena_printf(&importer->arena, "%s/variables/variables", folder)
                                               : tf_checkpoint_prefix(importer, graph_path);
  return tf_check_checkpoint(importer, &model->checkpoint);
}

kiln_status tf_model_open(Importer *importer, TfModel *model) {
  *model = (TfModel){0};
  char inner[PATH_MAX];
  const char *path = importer->path;
  Kind kind;
  if (find_saved_model(path, inner)) {
    path = inner;
    TRY(read_other_file(importer, path, model, &kind));
  } else if (is_part_of_checkpoint(path, importer->content)) {
    const char *prefix = model->checkpoint = tf_checkpoint_prefix(importer, path);
    TRY(tf_check_checkpoint(importer, &model->checkpoint));
    path = tf_checkpoint_graph(importer, prefix);
    TRY(read_other_file(importer, path, model, &kind));
  } else {
    TRY(read_graph(importer, importer->content, model, &kind));
  }
  TRY(import_check_options(importer, (model->meta_graph.size ? IMPORT_TAKES_SIGNATURE : 0) |
                                         (model->is_saved_model ? IMPORT_TAKES_TAGS : 0)));
  if (model->is_saved_model) TRY(tf_read_keras_outputs(importer, path, model));
  if (model->is_saved_model) TRY(tf_add_call_signature(importer, model));
  return find_weights(importer, path, kind, model);
}

void tf_model_close(TfModel *model) {
  file_release(&model->content);
  writer_free(&model->converted);
  writer_free(&model->extended_graph);
  writer_free(&model->extended_meta_graph);
}
