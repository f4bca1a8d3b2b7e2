// Reads a UFF file's nodes and outputs.
#include "import/uff/uff.h"

#include <stdlib.h>

#include "base/limits.h"
#include "import/tensorflow/model.h"
#include "import/uff/translation.h"

static const ProtoSchema integers[] = {{"val", UFF_ITEM, PROTO_INTEGER}, {0}};
static const ProtoSchema reals[] = {{"val", UFF_ITEM, PROTO_DOUBLE}, {0}};
static const ProtoSchema data[] = {
    {"d", UFF_REAL, PROTO_DOUBLE},     {"d_list", UFF_REALS, PROTO_MESSAGE, reals},
    {"i", UFF_INTEGER, PROTO_INTEGER}, {"i_list", UFF_INTEGERS, PROTO_MESSAGE, integers},
    {"blob", UFF_BYTES, PROTO_BYTES},  {0},
};
static const ProtoSchema data_entry[] = {
    {"key", PROTO_KEY, PROTO_STRING}, {"value", PROTO_VALUE, PROTO_MESSAGE, data}, {0}};
static const ProtoSchema node_schema[] = {
    {"id", UFF_NODE_ID, PROTO_STRING},
    {"inputs", UFF_NODE_INPUT, PROTO_STRING},
    {"operation", UFF_NODE_OPERATION, PROTO_STRING},
    {"fields", UFF_NODE_FIELD, PROTO_MAP, data_entry},
    {0},
};
static const ProtoSchema graph_schema[] = {{"nodes", UFF_GRAPH_NODE, PROTO_MESSAGE, node_schema}, {0}};
static const ProtoSchema file_schema[] = {
    {"graphs", UFF_FILE_GRAPH, PROTO_MESSAGE, graph_schema},
    {"referenced_data", UFF_FILE_DATA, PROTO_MAP, data_entry},
    {0},
};

typedef LIST(const char *) Names;

// The format's version and the core's, and then a descriptor or the graph.
static bool recognises_uff(const char *path, Span content) {
  (void)path;
  return span_starts_with(content, "\x08\x01\x10\x01\x1a", 5) || span_starts_with(content, "\x08\x01\x10\x01\x22", 5);
}

static kiln_status store_span(Table *table, Span key, Span value) {
  Span *kept = arena_copy(&table->keys, &value, sizeof value);
  return !kept ? error_status() : key.size ? table_store(table, key.data, key.size, kept) : KILN_OK;
}

static kiln_status index_file(UffTranslation *translation, Span file) {
  Span entry;
  for (Reader reader = {file}; proto_next_bytes(&reader, UFF_FILE_DATA, &entry);)
    TRY(store_span(&translation->data, proto_bytes(entry, PROTO_KEY), proto_bytes(entry, PROTO_VALUE)));
  for (Reader reader = {proto_bytes(file, UFF_FILE_GRAPH)}; proto_next_bytes(&reader, UFF_GRAPH_NODE, &entry);)
    TRY(store_span(&translation->nodes, proto_bytes(entry, UFF_NODE_ID), entry));
  return KILN_OK;
}

static kiln_status take_node(UffTranslation *translation, Span node) {
  const Span id = proto_bytes(node, UFF_NODE_ID);
  const size_t count = proto_count(node, UFF_NODE_INPUT);
  if (count > LIMIT_NODES) return fail(KILN_ERROR_LIMIT, "a node has more inputs than the limit of %d", LIMIT_NODES);
  translation->node = node;
  translation->id = arena_copy(&translation->arena, id.data, id.size);
  translation->inputs = ARENA_NEW(&translation->arena, const char *, count);
  translation->input_count = 0;
  if (!translation->id || !translation->inputs) return error_status();
  Reader reader = {node};
  for (Span input; proto_next_bytes(&reader, UFF_NODE_INPUT, &input);)
    if (!(translation->inputs[translation->input_count++] = arena_copy(&translation->arena, input.data, input.size)))
      return error_status();
  return KILN_OK;
}

static kiln_status translate(UffTranslation *translation, Span file, Names *outputs) {
  TRY(proto_check(file, file_schema));
  const size_t graphs = proto_count(file, UFF_FILE_GRAPH);
  if (graphs != 1)
    return fail(KILN_ERROR_FORMAT, "this UFF file has %zu graphs, and Kiln reads those with one", graphs);
  if (proto_count(proto_bytes(file, UFF_FILE_GRAPH), UFF_GRAPH_NODE) > LIMIT_NODES)
    return fail(KILN_ERROR_LIMIT, "it has more nodes than the limit of %d", LIMIT_NODES);
  TRY(index_file(translation, file));
  Reader reader = {proto_bytes(file, UFF_FILE_GRAPH)};
  for (Span node; proto_next_bytes(&reader, UFF_GRAPH_NODE, &node);) {
    TRY(take_node(translation, node));
    if (span_equals(proto_bytes(node, UFF_NODE_OPERATION), "MarkOutput") && translation->input_count == 1)
      TRY(LIST_PUSH(outputs, translation->inputs[0]));
    else if (uff_translate_node(translation) != KILN_OK)
      return error_context("node %s", translation->id);
  }
  TRY(LIST_PUSH(outputs, NULL));
  return writer_status(&translation->graph_def);
}

static kiln_status import_uff(Importer *importer) {
  importer->format = "UFF";
  TRY(import_check_options(importer, 0));
  UffTranslation translation = {.most_referred_bytes = importer->content.size + LIMIT_UFF_REPEATED_BYTES};
  Names outputs = {0};
  kiln_status status = translate(&translation, importer->content, &outputs);
  if (status == KILN_OK)
    status =
        tf_import_model(importer, &(TfModel){.graph = writer_span(&translation.graph_def), .outputs = outputs.items});
  free(outputs.items);
  table_free(&translation.nodes);
  table_free(&translation.data);
  writer_free(&translation.graph_def);
  arena_free(&translation.arena);
  return status;
}

const ModelFormat uff_format = {recognises_uff, import_uff, SAMPLING_TF_BILINEAR};
