// Handing a model on: ONNX for TensorRT, or a frozen graph for TensorFlow. In libkiln-build; this may change.
#ifndef KILN_UNSTABLE_EXPORT_H
#define KILN_UNSTABLE_EXPORT_H

#include <kiln/build.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_export_format { KILN_EXPORT_ONNX = 0, KILN_EXPORT_GRAPHDEF = 1 } kiln_export_format;

typedef struct kiln_export_options {
  size_t struct_size;
  kiln_export_format format;
  int32_t opset;  // of ONNX: 13 (the default) or 11
  // Where to write INT8's scales for TensorRT 10 and older. The ONNX file is then left in floats.
  const char *calibration_cache;
} kiln_export_options;
#define KILN_EXPORT_OPTIONS_INIT \
  { sizeof(kiln_export_options) }

// As in a TensorRT optimisation profile: the shapes of one input that the model was to be built for.
typedef struct kiln_shape_range {
  kiln_shape least, optimum, greatest;
} kiln_shape_range;

// The file's inputs and outputs. Recurrent state is among them, after the model's own.
typedef struct kiln_exported {
  const kiln_tensor_info *inputs, *outputs;
  int32_t input_count, output_count, state_count;
  kiln_precision precision;
  const kiln_shape_range *input_ranges;
} kiln_exported;

// `source` is a model, which is built with `build` but for no device, or a plan. `exported` may be NULL; release it
// with kiln_exported_free.
KILN_API kiln_status kiln_export(const char *source, const kiln_build_options *build, const char *path,
                                 const kiln_export_options *options, kiln_exported **exported);
KILN_API void kiln_exported_free(kiln_exported *exported);

#ifdef __cplusplus
}
#endif
#endif
