// Tells the kinds of Keras file apart by their content, and takes out the architecture and the weights.
#include "import/keras/container.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/file_kind.h"
#include "base/limits.h"
#include "formats/yaml_document.h"
#include "formats/zip_archive.h"
#include "import/keras/shards.h"

#define ARCHITECTURE_ENTRY "config.json"
#define METADATA_ENTRY "metadata.json"
#define SETTINGS_ENTRY "keras.json"
#define WEIGHTS_ENTRY "model.weights.h5"
#define SHARD_LIST_ENTRY "model.weights.json"

enum { OPENING_BYTES = 4096 };

static bool mentions(Span content, size_t within, const char *text) {
  return content.size && memmem(content.data, content.size < within ? content.size : within, text, strlen(text));
}

static bool is_json(Span content) {
  size_t start = span_starts_with(content, "\xef\xbb\xbf", 3) ? 3 : 0;
  while (start < content.size && isspace(content.data[start])) start++;
  const Span rest = {content.data + start, content.size - start};
  return span_starts_with(rest, "{", 1) || span_starts_with(rest, "\"{", 2);
}

static bool is_yaml(Span content) {
  return span_starts_with(content, "class_name:", 11) || mentions(content, OPENING_BYTES, "\nclass_name:");
}

static const char *join(char path[PATH_MAX], const char *folder, const char *name) {
  return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX ? path : "";
}

// Other archives have a config.json too, beside a model of another format. One that cannot be opened is Keras's if its
// start shows so, since that is where the names of its entries are when it has been cut short.
bool keras_is_archive(const char *path) {
  Archive *archive = NULL;
  FileStart buffer;
  if (archive_open(path, &archive, &(int64_t){0}) != KILN_OK)
    return mentions(file_read_start(path, &buffer), OPENING_BYTES, "keras_version") ||
           mentions(file_read_start(path, &buffer), OPENING_BYTES, ARCHITECTURE_ENTRY);
  const bool fits = archive_has(archive, ARCHITECTURE_ENTRY) &&
                    (archive_entry_count(archive) == 1 || archive_has(archive, METADATA_ENTRY) ||
                     archive_has(archive, WEIGHTS_ENTRY) || archive_has(archive, SHARD_LIST_ENTRY));
  archive_close(archive);
  return fits;
}

bool keras_recognises(const char *path, Span content) {
  char entry[PATH_MAX];
  if (content.size) return is_json(content) || is_yaml(content);
  if (file_is_folder(path))
    return file_exists(join(entry, path, ARCHITECTURE_ENTRY)) &&
           (file_exists(join(entry, path, WEIGHTS_ENTRY)) || file_exists(join(entry, path, SHARD_LIST_ENTRY)));
  const FileKind kind = file_kind(path);
  return kind == FILE_HDF5 || (kind == FILE_ZIP && keras_is_archive(path));
}

// People who pass model.to_json() to json.dump encode it twice.
static kiln_status parse_architecture(Span text, Json **architecture) {
  TRY(json_parse(text, architecture));
  if (json_kind(*architecture) != JSON_STRING) return KILN_OK;
  Json *outer = *architecture;
  *architecture = NULL;
  const kiln_status status = json_parse(json_span(outer), architecture);
  json_free(outer);
  return status;
}

static kiln_status open_weights(const char *path, Container *container) {
  int descriptor;
  size_t size;
  TRY(file_open(path, &descriptor, &size));
  return hdf5_open(descriptor, 0, &container->weights);
}

static kiln_status open_hdf5(const char *path, Container *container) {
  container->kind = "HDF5";
  TRY(open_weights(path, container));
  const Hdf5Object *root = hdf5_object(container->weights, 0);
  container->version = hdf5_text(root, "keras_version");
  container->backend = hdf5_text(root, "backend");
  const char *config = hdf5_text(root, "model_config");
  if (config &&
      parse_architecture((Span){(const uint8_t *)config, strlen(config)}, &container->architecture) != KILN_OK)
    return error_context("model_config");
  return KILN_OK;
}

static kiln_status parse_entry(Archive *archive, const char *name, Json **root) {
  Writer text = {0};
  kiln_status status = archive_read(archive, name, LIMIT_DOCUMENT_BYTES, &text);
  if (status == KILN_OK && json_parse(writer_span(&text), root) != KILN_OK) status = error_context("%s", name);
  writer_free(&text);
  return status;
}

static kiln_status read_archive(Archive *archive, int64_t bytes, Container *container) {
  TRY(parse_entry(archive, ARCHITECTURE_ENTRY, &container->architecture));
  if (archive_has(archive, METADATA_ENTRY)) TRY(parse_entry(archive, METADATA_ENTRY, &container->metadata));
  if (archive_has(archive, SETTINGS_ENTRY)) TRY(parse_entry(archive, SETTINGS_ENTRY, &container->settings));
  if (!archive_has(archive, WEIGHTS_ENTRY) && archive_has(archive, SHARD_LIST_ENTRY))
    return fail(KILN_ERROR_UNSUPPORTED, "its weights are sharded; unzip it, and give Kiln the folder");
  int descriptor;
  TRY(archive_unpack(archive, WEIGHTS_ENTRY, bytes, &descriptor));
  return hdf5_open(descriptor, bytes, &container->weights) == KILN_OK ? KILN_OK : error_context(WEIGHTS_ENTRY);
}

static kiln_status open_archive(const char *path, Container *container) {
  container->kind = "archive";
  Archive *archive;
  int64_t bytes;
  TRY(archive_open(path, &archive, &bytes));
  const kiln_status status = read_archive(archive, bytes, container);
  archive_close(archive);
  return status;
}

static kiln_status parse_file(const char *folder, const char *name, Json **root) {
  char path[PATH_MAX];
  Span content = {0};
  kiln_status status = file_read(join(path, folder, name), &content);
  if (status == KILN_OK) status = json_parse(content, root);
  file_release(&content);
  return status == KILN_OK ? KILN_OK : error_context("%s", name);
}

static kiln_status open_folder(const char *folder, Container *container) {
  char path[PATH_MAX];
  container->kind = "folder";
  TRY(parse_file(folder, ARCHITECTURE_ENTRY, &container->architecture));
  if (file_exists(join(path, folder, METADATA_ENTRY))) TRY(parse_file(folder, METADATA_ENTRY, &container->metadata));
  if (!file_exists(join(path, folder, WEIGHTS_ENTRY)) && file_exists(join(path, folder, SHARD_LIST_ENTRY))) {
    Json *list = NULL;
    kiln_status status = parse_file(folder, SHARD_LIST_ENTRY, &list);
    if (status == KILN_OK) status = keras_open_shards(join(path, folder, SHARD_LIST_ENTRY), list, &container->weights);
    json_free(list);
    return status;
  }
  return open_weights(join(path, folder, WEIGHTS_ENTRY), container) == KILN_OK ? KILN_OK : error_context(WEIGHTS_ENTRY);
}

static kiln_status parse_text(Span content, Container *container) {
  if (!is_json(content) && !is_yaml(content))
    return fail(KILN_ERROR_FORMAT, "it is not one of Keras's own files (.h5, .weights.h5 or .keras)");
  container->kind = is_json(content) ? "JSON" : "YAML";
  return is_json(content) ? parse_architecture(content, &container->architecture)
                          : yaml_to_json(content, &container->architecture);
}

static kiln_status open_file(const char *path, Container *container) {
  const FileKind kind = file_kind(path);
  if (kind == FILE_HDF5) return open_hdf5(path, container);
  if (kind == FILE_ZIP) return open_archive(path, container);
  Span content;
  TRY(file_read(path, &content));
  const kiln_status status = parse_text(content, container);
  file_release(&content);
  return status;
}

kiln_status container_open(const char *path, Container *container) {
  *container = (Container){0};
  TRY(file_is_folder(path) ? open_folder(path, container) : open_file(path, container));
  if (json_has(container->architecture, "weight_map") && !container->weights) {
    TRY(keras_open_shards(path, container->architecture, &container->weights));
    json_free(container->architecture);
    container->architecture = NULL;
  }
  const Json *about = container->metadata ? container->metadata : container->architecture;
  if (!container->version) container->version = json_text(json_get(about, "keras_version"));
  if (!container->backend) container->backend = json_text(json_get(about, "backend"));
  return KILN_OK;
}

kiln_status container_read_asset(const char *path, const char *name, Writer *content) {
  if (file_is_folder(path)) {
    char entry[PATH_MAX];
    Span file;
    TRY(file_read(join(entry, path, name), &file));
    write_bytes(content, file.data, file.size);
    file_release(&file);
    return writer_status(content);
  }
  Archive *archive;
  TRY(archive_open(path, &archive, &(int64_t){0}));
  const kiln_status status = archive_read(archive, name, LIMIT_DOCUMENT_BYTES, content);
  archive_close(archive);
  return status;
}

void container_close(Container *container) {
  json_free(container->architecture);
  json_free(container->metadata);
  json_free(container->settings);
  hdf5_close(container->weights);
  *container = (Container){0};
}
