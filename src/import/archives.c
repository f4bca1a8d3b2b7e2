// Finds the model among an archive's files.
#include "import/archives.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/file_kind.h"
#include "formats/unpacked_folder.h"
#include "import/keras/container.h"
#include "import/tfjs/tfjs.h"

typedef LIST(const char *) Paths;

bool is_archive_of_files(const char *path) {
  const FileKind kind = file_kind(path);
  return kind == FILE_ZIP ? !keras_is_archive(path)
                          : kind == FILE_GZIP || kind == FILE_TAR || kind == FILE_XZ || kind == FILE_7ZIP;
}

static bool matches(const char *pattern, const char *path) { return fnmatch(pattern, path, 0) == 0; }

static bool is_tfjs_model(const char *path) {
  Span content = {0};
  const bool is = matches("*.json", path) && file_read(path, &content) == KILN_OK && tfjs_is_model(content);
  file_release(&content);
  return is;
}

// macOS adds a file of attributes for each file. Raw weights have no signature, and may start like anything. The
// rest are parts of models that are found by another file.
static bool is_model(const char *path) {
  if (matches("*/._*", path) || matches("*/__MACOSX/*", path) || matches("*shard*of*", strrchr(path, '/')) ||
      matches("*weights.bin", path) || matches("*/keras_metadata.pb", path) || matches("*/fingerprint.pb", path) ||
      matches("*/checkpoint", path))
    return false;
  const FileKind kind = file_kind(path);
  return kind == FILE_HDF5 || kind == FILE_TFLITE || kind == FILE_ONNX || kind == FILE_GRAPH ||
         (kind == FILE_ZIP && keras_is_archive(path)) || is_tfjs_model(path);
}

static const char *name_within(const UnpackedFolder *folder, const char *path) {
  return path + strlen(folder->path) + 1;
}

static kiln_status fail_choice(const UnpackedFolder *folder, const Paths *models) {
  enum { MOST_SHOWN = 12 };
  const char *const *paths = models->count ? models->items : folder->files.items;
  const size_t count = models->count ? models->count : folder->files.count;
  Writer names = {0};
  for (size_t i = 0; i < count && i < MOST_SHOWN; i++)
    write_format(&names, "\n  %.200s", name_within(folder, paths[i]));
  if (count > MOST_SHOWN) write_format(&names, "\n  and %zu more", count - MOST_SHOWN);
  if (models->count)
    error_record(KILN_ERROR_FORMAT, "the archive holds %zu models; unpack it, and give one of them:%s", count,
                 writer_text(&names));
  else
    error_record(KILN_ERROR_FORMAT, "the archive holds no model that Kiln reads%s%s", count ? ", among its files:" : "",
                 writer_text(&names));
  writer_free(&names);
  return KILN_ERROR_FORMAT;
}

// A lone file is taken whatever it is, so that the import can say what is wrong with it. Keras 3 saves a model as a
// folder too, where the weights are the only file that looks like one.
static const char *find_model(UnpackedFolder *folder) {
  if (folder->files.count == 1) return folder->files.items[0];
  Paths models = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < folder->files.count && status == KILN_OK; i++)
    if (is_model(folder->files.items[i])) status = LIST_PUSH(&models, folder->files.items[i]);
  if (status == KILN_OK && models.count != 1) status = fail_choice(folder, &models);
  const char *model = status == KILN_OK ? models.items[0] : NULL;
  free(models.items);
  const char *parent = model ? arena_copy(&folder->arena, model, (size_t)(strrchr(model, '/') - model)) : NULL;
  if (!parent) return NULL;
  return keras_recognises(parent, (Span){0}) ? parent : model;
}

// Teachable Machine and many others put this file beside the model, and the user has no path to it.
static kiln_status read_labels(Importer *importer, const UnpackedFolder *folder) {
  const char *found = NULL;
  size_t count = 0;
  for (size_t i = 0; i < folder->files.count; i++)
    if (matches("*/labels.txt", folder->files.items[i])) found = folder->files.items[i], count++;
  if (count != 1 || importer->metadata.labels || !import_has_one_own_output(importer)) return KILN_OK;
  Labels labels;
  kiln_status status = labels_read(found, &importer->metadata.arena, &labels);
  if (status == KILN_OK)
    status = model_metadata_add_labels(&importer->metadata, importer->graph->outputs.items[0].name, labels);
  return import_excuse_labels(importer, "labels.txt", status);
}

// The temporary folder means nothing to the user, so its files are called by their names in the archive.
static kiln_status blame_file(const UnpackedFolder *folder, const char *model) {
  const size_t length = strlen(folder->path);
  for (char *at = kiln_internal_error()->message; (at = strstr(at, folder->path)) && at[length] == '/';)
    memmove(at, at + length + 1, strlen(at + length + 1) + 1);
  return strlen(model) > length ? error_context("%.300s", name_within(folder, model)) : error_status();
}

kiln_status import_from_archive(Importer *importer, kiln_status (*import)(Importer *importer)) {
  const char *archive = importer->path;
  UnpackedFolder folder;
  kiln_status status = unpacked_folder_create(archive, importer->options->callbacks, &folder);
  const char *model = importer->path = status == KILN_OK ? find_model(&folder) : NULL;
  if (!model)
    status = error_status();
  else
    status = import(importer) == KILN_OK ? read_labels(importer, &folder) : blame_file(&folder, model);
  importer->path = archive;
  unpacked_folder_remove(&folder);
  return status;
}
