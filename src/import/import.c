// Finds a file's format, and runs its importer: with a free batch first, and with a fixed one if that cannot be.
#include "import/import.h"

#include <stdlib.h>

#include "base/callbacks.h"
#include "base/file.h"
#include "base/sources.h"
#include "graph/bodies.h"
#include "import/archives.h"
#include "import/assignments.h"
#include "import/keras/keras.h"
#include "import/onnx/onnx.h"
#include "import/symbols.h"
#include "import/tensorflow/tensorflow.h"
#include "import/tfjs/tfjs.h"
#include "import/tflite/tflite.h"
#include "import/uff/uff.h"
#include "passes/if_conversion.h"
#include "passes/passes.h"

static const ModelFormat *const formats[] = {
    &tfjs_format, &keras_format, &onnx_format, &tflite_format, &uff_format, &tensorflow_format, NULL,
};

// The weights may also be a checkpoint's prefix or folder, which the importer knows how to find.
static kiln_status check_weights(const char *path) {
  return !path || import_refuse_foreign(file_kind(path)) == KILN_OK ? KILN_OK : error_context("weights %s", path);
}

// These hold weights, and their readers take them from the file a piece at a time.
static bool is_read_in_pieces(FileKind kind) {
  return kind == FILE_HDF5 || kind == FILE_ZIP || kind == FILE_CHECKPOINT_SHARD;
}

static kiln_status find_format(const char *path, Span *content, const ModelFormat **format) {
  const bool is_file = file_exists(path) && !file_is_folder(path);
  const FileKind kind = file_kind(path);
  TRY(import_refuse_foreign(kind));
  if (is_file && !is_read_in_pieces(kind)) TRY(file_read(path, content));
  for (size_t i = 0; formats[i]; i++) {
    if (!formats[i]->recognises(path, *content)) continue;
    *format = formats[i];
    return KILN_OK;
  }
  if (file_is_folder(path))
    return fail(KILN_ERROR_FORMAT,
                "this folder holds no SavedModel, checkpoint or model.json; give the model's own file");
  if (!is_file) TRY(file_read(path, content));  // for its account of why the file is not there
  return fail(
      KILN_ERROR_FORMAT,
      "it is not a model that Kiln knows, or its start is damaged. Kiln reads Keras files (.h5, .keras, JSON or "
      "YAML with weights), TensorFlow graphs, SavedModels and checkpoints, UFF, ONNX, TFLite and TensorFlow.js");
}

static kiln_status attempt(const ModelFormat *format, Importer *importer) {
  importer->graph = graph_create();
  if (!importer->graph) return error_status();
  *kiln_internal_error() = (ErrorState){0};
  const kiln_status status = format->import(importer);
  // With a fixed batch the importer gets further, and so lists all the layers that cannot run.
  if (status == STATUS_NEEDS_FIXED_BATCH && !importer->fixed_batch) return status;
  if (status != KILN_ERROR_CANCELLED) TRY(import_refuse_unsupported(importer));
  TRY(status);
  TRY(import_finish_ports(importer));
  TRY(graph_tidy(importer->graph));
  TRY(passes_convert_branches(importer->graph, CHEAP_BODY_FLOPS));
  if (importer->options->input_layout == KILN_LAYOUT_NCHW) TRY(import_make_inputs_planar(importer));
  TRY(graph_verify(importer->graph));
  return passes_narrow_types(importer->graph);
}

static int64_t batch_to_fix(const Importer *importer) {
  if (importer->likely_batch) return importer->likely_batch;
  const int32_t *batches = importer->options->batches;
  return batches && batches[0] > 0 ? batches[0] : 1;
}

// A model that loops over its batch, or counts across it, is cut at run time anyway. It takes any batch, as the size n.
// Any other is faster with a fixed one, unless its format does not say that a first axis is a batch: that may then be
// time, or a list of boxes. The data, where there is some, fixes the batch as well as anything can.
static bool imports_with_batch_as_size(const ModelFormat *format, Importer untried, Importer *failed) {
  if (failed->likely_batch && untried.options->sample_shapes) return false;
  kiln_build_options quiet = *untried.options;
  const kiln_build_options *options = untried.options;
  kiln_callbacks silent = options->callbacks ? *options->callbacks : (kiln_callbacks)KILN_CALLBACKS_INIT;
  silent.log = NULL;
  quiet.callbacks = &silent;
  untried.batch_is_a_size = true;
  Importer trial = untried;
  trial.options = &quiet;
  const bool gains = attempt(format, &trial) == KILN_OK && (format->names_free_sizes || graph_has_cuts(trial.graph));
  import_free(&trial);
  if (!gains) return false;
  const bool fits = attempt(format, &untried) == KILN_OK;  // now with its notices
  import_free(fits ? failed : &untried);
  if (fits) *failed = untried;
  return fits;
}

// Sizes that do not fit may do so once N is a number, so such a failure earns a second try too; but if that fails as
// well, the first account stands.
static kiln_status import_with(const ModelFormat *format, Importer *importer) {
  Importer fixed = *importer;
  const kiln_status status = attempt(format, importer);
  if (status == KILN_OK || !importer->graph) return status;
  const ErrorState first = *kiln_internal_error();
  const bool blamed = status == STATUS_NEEDS_FIXED_BATCH;
  if (!blamed && !(status == KILN_ERROR_SHAPE && graph_has_free_batch(importer->graph))) return status;
  if ((blamed || format->names_free_sizes) && imports_with_batch_as_size(format, fixed, importer)) return KILN_OK;

  fixed.fixed_batch = batch_to_fix(importer);
  graph_free(importer->graph);
  importer->graph = NULL;
  kiln_status second = attempt(format, &fixed);
  if (second == STATUS_NEEDS_FIXED_BATCH) second = fail(KILN_ERROR_SHAPE, "%s", kiln_error_message());
  if (second != KILN_OK && !blamed) {
    *kiln_internal_error() = first;
    (void)import_suggest_shapes(&fixed);  // while there is a graph to read them from
    import_free(&fixed);
    return status;
  }
  import_free(importer);
  *importer = fixed;
  if (second == KILN_OK)
    report(importer->options->callbacks, KILN_LOG_NOTICE,
           "the batch is fixed at %lld, and --shape sets another size (%.300s)", (long long)fixed.fixed_batch,
           first.message);
  return second;
}

// Only the model's ops tell whether an input is planar already, and they cannot be built without its shape.
static kiln_status import_in_either_layout(const ModelFormat *format, Importer *importer) {
  Importer planar = *importer;
  const kiln_status status = import_with(format, importer);
  if (status == KILN_OK || status == KILN_ERROR_CANCELLED || !importer->shape_fits_both_ways) return status;
  const ErrorState first = *kiln_internal_error();
  planar.shapes_are_the_models = true;
  const bool fits = import_with(format, &planar) == KILN_OK;
  import_free(fits ? importer : &planar);
  if (fits)
    *importer = planar;
  else
    *kiln_internal_error() = first;
  return fits ? KILN_OK : status;
}

static kiln_status check_options(const kiln_build_options *options) {
  if (options->input_layout != KILN_LAYOUT_MODEL && options->input_layout != KILN_LAYOUT_NCHW)
    return fail(KILN_ERROR_ARGUMENT, "unknown input layout %d", (int)options->input_layout);
  return assignments_check(options);
}

kiln_status import_check_options(const Importer *importer, unsigned taken) {
  const kiln_build_options *options = importer->options;
  const char *misfit = NULL;
  if (options->signature && !(taken & IMPORT_TAKES_SIGNATURE))
    misfit = "--signature chooses within a SavedModel or a TFLite file";
  if (options->tags && *options->tags && !(taken & IMPORT_TAKES_TAGS)) misfit = "--tags chooses within a SavedModel";
  if (options->layers && *options->layers && !(taken & IMPORT_TAKES_LAYERS))
    misfit = "--layer replaces a layer in one of Keras's own files";
  return misfit ? fail(KILN_ERROR_ARGUMENT, "%s, and this file's format is %s; leave it out", misfit, importer->format)
                : KILN_OK;
}

static kiln_status import_file(const ModelFormat *format, Importer *importer) {
  Span content = {0};
  kiln_status status = format ? KILN_OK : find_format(importer->path, &content, &format);
  if (status == KILN_OK) status = check_weights(importer->options->weights);
  importer->content = content;
  if (status == KILN_OK) status = import_in_either_layout(format, importer);
  if (status == KILN_ERROR_SHAPE) status = import_suggest_shapes(importer);
  if (status == KILN_OK) importer->resize = format->resize;
  file_release(&content);
  importer->content = content;
  return status;
}

static kiln_status import_any_file(Importer *importer) { return import_file(NULL, importer); }

kiln_status import_model_as(const ModelFormat *format, const char *path, const kiln_build_options *options,
                            Importer *importer) {
  *importer = (Importer){.path = path, .options = options};
  TRY(check_options(options));
  Sources sources = {0};
  sources_watch(&sources);
  const kiln_status status = !format && is_archive_of_files(path) ? import_from_archive(importer, import_any_file)
                                                                  : import_file(format, importer);
  return sources_check_whole(&sources, status) == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status import_model(const char *path, const kiln_build_options *options, Importer *importer) {
  return import_model_as(NULL, path, options, importer);
}

void import_free(Importer *importer) {
  graph_free(importer->graph);
  free(importer->layers.items);
  free(importer->placeholders.items);
  free(importer->states.items);
  table_free(&importer->given_shapes);
  model_metadata_free(&importer->metadata);
  arena_free(&importer->arena);
  *importer = (Importer){0};
}
