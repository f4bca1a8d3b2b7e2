// Finds a TensorFlow.js model's files, and tells which kind of model it is.
#include "import/tfjs/tfjs.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/limits.h"
#include "import/keras/keras.h"
#include "import/tensorflow/model.h"
#include "import/tfjs/graph_model.h"

#define MODEL_FILE "model.json"

bool tfjs_is_model(Span content) {
  static const char key[] = "\"modelTopology\"";
  const size_t start = span_starts_with(content, "\xef\xbb\xbf", 3) ? 3 : 0;
  return content.size > start && strchr("{ \t\r\n", content.data[start]) && content.data[start] &&
         content.size <= LIMIT_DOCUMENT_BYTES && memmem(content.data, content.size, key, strlen(key));
}

static bool recognises_tfjs(const char *path, Span content) {
  char inner[PATH_MAX];
  if (content.size) return tfjs_is_model(content);
  if (snprintf(inner, sizeof inner, "%s/" MODEL_FILE, path) >= PATH_MAX || !file_exists(inner)) return false;
  const bool fits = file_read(inner, &content) == KILN_OK && tfjs_is_model(content);
  file_release(&content);
  return fits;
}

static kiln_status parse_file(const char *path, Json **root) {
  Span content = {0};
  kiln_status status = path ? file_read(path, &content) : error_status();
  if (status == KILN_OK) status = json_parse(content, root);
  file_release(&content);
  return status;
}

// A model that TensorFlow.js has saved by itself has the version "tfjs-layers 4.2.0". Its layers are those of
// Keras 2.4, except that they resize as the standalone Keras did.
static kiln_status import_layers(Importer *importer, const Json *topology, const TfjsWeights *weights) {
  const char *version = json_text(json_get(topology, "keras_version"));
  const bool is_native = version && strncmp(version, "tfjs", strlen("tfjs")) == 0;
  const Dialect dialect = is_native ? (Dialect){2, 4, .standalone = true} : dialect_of(version, NULL);
  const Json *architecture = json_has(topology, "model_config") ? json_get(topology, "model_config") : topology;
  return keras_import_named(importer, architecture, dialect, weights->arrays.items, weights->arrays.count);
}

static kiln_status adopt_labels(Importer *importer, const Json *names) {
  ModelMetadata *metadata = &importer->metadata;
  const Labels labels = {ARENA_NEW(&metadata->arena, const char *, json_count(names)), (int32_t)json_count(names)};
  for (int32_t i = 0; labels.names && i < labels.count; i++) {
    const char *name = json_text(json_at(names, (size_t)i));
    if (!name) return fail(KILN_ERROR_FORMAT, "a label is not a string");
    if (!(labels.names[i] = arena_string(&metadata->arena, name))) return error_status();
  }
  if (!labels.names) return error_status();
  return labels.count ? model_metadata_add_labels(metadata, importer->graph->outputs.items[0].name, labels) : KILN_OK;
}

// Teachable Machine writes this file beside the model, and has another key for the labels of sounds.
static kiln_status read_labels(Importer *importer, const char *model) {
  const char *folder = tf_folder_of(&importer->arena, model);
  const char *path = folder ? arena_printf(&importer->arena, "%s/metadata.json", folder) : NULL;
  if (!path) return error_status();
  if (!file_exists(path) || !import_has_one_own_output(importer)) return KILN_OK;
  Json *root = NULL;
  kiln_status status = parse_file(path, &root);
  if (status == KILN_OK)
    status = adopt_labels(importer, json_get(root, json_has(root, "labels") ? "labels" : "wordLabels"));
  json_free(root);
  return import_excuse_labels(importer, "metadata.json", status);
}

static kiln_status import_parsed(Importer *importer, const char *path, const Json *root, TfjsWeights *weights) {
  const Json *topology = json_get(root, "modelTopology");
  const bool is_graph = json_has(topology, "node");
  importer->format = is_graph ? "TensorFlow.js graph model" : "TensorFlow.js layers model";
  TRY(import_check_options(importer, is_graph ? 0 : IMPORT_TAKES_LAYERS));
  if (importer->options->weights)
    return fail(KILN_ERROR_ARGUMENT, "a TensorFlow.js model names the files of its weights; leave out --weights");
  if (json_kind(topology) != JSON_OBJECT) return fail(KILN_ERROR_FORMAT, "its modelTopology holds no model");
  TRY(tfjs_read_weights(path, json_get(root, "weightsManifest"), weights));
  TRY(is_graph ? tfjs_import_graph(importer, root, weights) : import_layers(importer, topology, weights));
  return read_labels(importer, path);
}

static kiln_status import_tfjs(Importer *importer) {
  const bool is_folder = !importer->content.size;
  const char *path = is_folder ? arena_printf(&importer->arena, "%s/" MODEL_FILE, importer->path) : importer->path;
  Json *root = NULL;
  TfjsWeights weights = {0};
  kiln_status status = is_folder ? parse_file(path, &root) : json_parse(importer->content, &root);
  if (status == KILN_OK) status = import_parsed(importer, path, root, &weights);
  tfjs_weights_free(&weights);
  json_free(root);
  return status;
}

const ModelFormat tfjs_format = {recognises_tfjs, import_tfjs, SAMPLING_TF_BILINEAR};
