// A file does not record the setting, so the model is built on trial in each format. The wrong one usually shows:
// weights do not fit, or tensors have other shapes than Keras 3 recorded. If it does not, and no layer is channels
// first, Kiln takes channels last, as Keras does when it loads the file.
#include "import/keras/image_format.h"

#include "import/import.h"
#include "import/keras/ports.h"

// The batch is left out, since the user may choose another.
static bool has_recorded_shapes(const Argument *argument, const KerasTensor *tensors) {
  bool agrees = true;
  for (size_t i = 0; argument->tensor_count && i < argument->count; i++)
    agrees &= has_recorded_shapes(&argument->items[i], tensors);
  const Json *recorded = keras_unwrap(json_get(json_get(argument->json, "config"), "shape"));
  if (argument->kind != ARGUMENT_TENSOR || json_kind(recorded) != JSON_ARRAY) return agrees;
  const Shape *shape = &tensors[argument->first_tensor].node->shape;
  int64_t size;
  for (int axis = 1; axis < shape->rank; axis++)
    agrees &= !json_to_integer(json_at(recorded, (size_t)axis), &size) || size == shape->dims[axis] ||
              size_is_free(shape->dims[axis]);
  return agrees;
}

void image_format_check_shapes(Session *session, const KerasCall *call, const KerasTensor *tensors) {
  if (session->trial &&
      !(has_recorded_shapes(&call->positional, tensors) && has_recorded_shapes(&call->keywords, tensors)))
    session->trial->contradicts_shapes = true;
}

static bool has_channels_first(const KerasLayer *layer) {
  bool has = is_channels_first(layer);
  for (size_t i = 0; i < layer->part_count && !has; i++) has = has_channels_first(layer->parts[i]);
  return has;
}

// Sets `*misfit` to 0 if all goes well. A contradiction weighs more than a failure, which may have another cause.
static kiln_status try_format(const Session *session, ImageFormat format, int *misfit) {
  const Importer *importer = session->importer;
  kiln_build_options options = *importer->options;
  options.callbacks = NULL;
  if (!options.inputs || !*options.inputs) options.outputs = NULL;  // the layers after a cut are evidence too
  Importer scratch = {.path = importer->path,
                      .options = &options,
                      .fixed_batch = importer->fixed_batch,
                      .shapes_are_the_models = importer->shapes_are_the_models,
                      .graph = graph_create()};
  FormatTrial trial = {format};
  const kiln_status status = scratch.graph ? keras_try_model(&scratch, session->model, &trial) : error_status();
  import_free(&scratch);
  *misfit = 2 * trial.contradicts_shapes + (status != KILN_OK);
  return status == KILN_ERROR_MEMORY ? status : KILN_OK;
}

static kiln_status find_format(Session *session) {
  const bool in_doubt = has_channels_first(session->model);
  int last = 0, first = 0;
  if (in_doubt || session->model->dialect->major >= 3) TRY(try_format(session, FORMAT_CHANNELS_LAST, &last));
  if (in_doubt || last) TRY(try_format(session, FORMAT_CHANNELS_FIRST, &first));
  // Both trials may have failed for want of a fixed batch, and then so will the import.
  const bool is_futile =
      last % 2 && first % 2 && error_status() == STATUS_NEEDS_FIXED_BATCH && !session->importer->fixed_batch;
  if (is_futile && in_doubt) return error_status();
  *kiln_internal_error() = (ErrorState){0};
  session->image_format = first < last                ? FORMAT_CHANNELS_FIRST
                          : first == last && in_doubt ? FORMAT_IN_DOUBT
                                                      : FORMAT_CHANNELS_LAST;
  return KILN_OK;
}

kiln_status image_format_is_first(Session *session, bool *is_first) {
  if (session->image_format == FORMAT_UNKNOWN) TRY(find_format(session));
  *is_first = session->image_format == FORMAT_CHANNELS_FIRST;
  if (session->image_format != FORMAT_IN_DOUBT) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "it follows Keras's global image_data_format, which the file does not record, and some layers are "
              "channels first; give a formula that makes the layout explicit");
}
