// The Keras importer's pipeline: open the files, describe the model, find the weights, build.
#include "import/keras/keras.h"

#include <string.h>

#include "base/file.h"
#include "import/keras/container.h"
#include "import/keras/formulas.h"
#include "import/keras/layer.h"
#include "import/keras/ports.h"
#include "import/keras/weights.h"
#include "import/tensorflow/model.h"

typedef struct Files {
  Container model, weights;  // the second is empty without --weights
  Dialect dialect;
  Arena arena;
} Files;

static bool holds_weights(const Hdf5File *file) {
  return file && (keras_listed_weights(file) || keras_has_weight_tree(file));
}

static kiln_status explain_no_architecture(const Container *container) {
  if (holds_weights(container->weights))
    return fail(KILN_ERROR_FORMAT,
                "this file holds weights but no architecture; give the model's JSON or YAML, with this file as "
                "--weights, or save the whole model with model.save()");
  if (container->weights && hdf5_attribute(hdf5_object(container->weights, 0), "nb_layers"))
    return fail(KILN_ERROR_UNSUPPORTED, "this file holds weights of Keras 0.x, and Kiln reads Keras 1.0 and later");
  return fail(KILN_ERROR_FORMAT, "this %s file holds no Keras model; give the file that model.save() wrote",
              container->kind);
}

static kiln_status assign_weights(Files *files, const Hdf5File *file, KerasLayer *model) {
  if (!holds_weights(file)) return fail(KILN_ERROR_FORMAT, "it holds no weights of Keras 1.0 or later");
  return keras_listed_weights(file) ? keras_assign_listed(&files->arena, file, model, &files->dialect)
                                    : keras_assign_tree(&files->arena, file, model);
}

// A checkpoint goes by its prefix, its folder or any of its files.
static bool is_checkpoint(const char *path) {
  const char *suffix = strrchr(path, '.');
  if (file_exists(path) && !file_is_folder(path) && suffix && strcmp(suffix, ".index") == 0) return true;
  return tf_is_checkpoint_path(path);
}

static kiln_status find_weights(Importer *importer, Files *files, KerasLayer *model) {
  const char *path = importer->options->weights;
  if (!path && !files->model.weights)
    return fail(KILN_ERROR_ARGUMENT, "this file holds an architecture but no weights; give those with --weights FILE");
  if (!path) return assign_weights(files, files->model.weights, model);
  if (is_checkpoint(path)) {
    const char *prefix = tf_checkpoint_prefix(importer, path);
    return prefix && keras_assign_checkpoint(&files->arena, prefix, model) == KILN_OK
               ? KILN_OK
               : error_context("weights %s", path);
  }
  if (container_open(path, &files->weights) != KILN_OK ||
      assign_weights(files, files->weights.weights, model) != KILN_OK)
    return error_context("weights %s", path);
  dialect_note_weights(&files->dialect, files->weights.version);
  return KILN_OK;
}

static kiln_status build(Importer *importer, KerasLayer *model) {
  importer->advice =
      "Give a layer's formula with --layer NAME='...', stop before it with --outputs, or export the model as a "
      "SavedModel and give Kiln that.";
  TRY(keras_apply_formulas(model, importer->options->layers));
  TRY(keras_check_model_class(model));
  return keras_build_model(importer, model);
}

static kiln_status import_files(Importer *importer, Files *files) {
  const Container *container = &files->model;
  TRY(container_open(importer->path, &files->model));
  if (!container->architecture) return explain_no_architecture(container);
  files->dialect = dialect_of(container->version, container->backend);
  KerasLayer *model = keras_read_model(&files->arena, container->architecture, &files->dialect);
  if (!model) return error_status();
  const Json *image_format = json_get(container->settings, "image_data_format");
  if (image_format)
    files->dialect.image_format =
        json_is(image_format, "channels_first") ? FORMAT_CHANNELS_FIRST : FORMAT_CHANNELS_LAST;

  importer->format = container->version
                         ? arena_printf(&importer->arena, "Keras %.40s %s", container->version, container->kind)
                         : arena_printf(&importer->arena, "Keras %d %s", files->dialect.major, container->kind);
  if (!importer->format) return error_status();
  TRY(import_check_options(importer, IMPORT_TAKES_LAYERS));
  TRY(find_weights(importer, files, model));
  return build(importer, model);
}

kiln_status keras_import_named(Importer *importer, const Json *architecture, Dialect dialect, const Hdf5Object *arrays,
                               size_t count) {
  Arena arena = {0};
  KerasLayer *model = keras_read_model(&arena, architecture, &dialect);
  kiln_status status = model ? keras_assign_named(&arena, arrays, count, model) : error_status();
  if (status == KILN_OK) status = build(importer, model);
  arena_free(&arena);
  return status;
}

static kiln_status import_keras(Importer *importer) {
  Files files = {0};
  const kiln_status status = import_files(importer, &files);
  container_close(&files.model);
  container_close(&files.weights);
  arena_free(&files.arena);
  return status;
}

const ModelFormat keras_format = {keras_recognises, import_keras, SAMPLING_TF_BILINEAR};
