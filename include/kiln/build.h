// Kiln's builder: turn a Keras, TensorFlow, TensorFlow.js, TFLite or ONNX model into an engine. Link with
// -lkiln-build -lkiln. The conventions of <kiln/kiln.h> hold here too. A list of strings ends with NULL, and each
// string is spelled as the value of the command-line flag of the same name.
#ifndef KILN_BUILD_H
#define KILN_BUILD_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kiln_tune {
  KILN_TUNE_QUICK = 0,  // time a few kernels for each step
  KILN_TUNE_NONE = 1,   // trust the cost model
  KILN_TUNE_FULL = 2    // time many
} kiln_tune;

typedef enum kiln_layout {
  KILN_LAYOUT_MODEL = 0,  // inputs as the model takes them
  KILN_LAYOUT_NCHW = 1    // image inputs are planar
} kiln_layout;

// How an INT8 activation's range is chosen from the values seen.
typedef enum kiln_calibration {
  KILN_CALIBRATION_LEAST_ERROR = 0,  // the range with the least squared error
  KILN_CALIBRATION_MIN_MAX = 1,      // all that was seen
  KILN_CALIBRATION_PERCENTILE = 2,   // all but the outer 0.001% on each side
  KILN_CALIBRATION_ENTROPY = 3       // the range that loses the least information
} kiln_calibration;

typedef struct kiln_build_options {
  size_t struct_size;

  // What to read.
  const char *weights;               // the weights, when the architecture is a separate file
  const char *signature;             // of a SavedModel
  const char *const *tags;           // of a SavedModel
  const char *const *inputs;         // cut the graph at these layers or tensors
  const char *const *outputs;        // likewise
  const char *const *shapes;         // "NAME=NxHxWx3"; capitals are free sizes. A lone input needs no "NAME="
  const char *const *sample_shapes;  // "NAME=8x224x224x3": shapes of data at hand, to fill what the model leaves free
  const char *const *constants;      // "keep_prob=1", "training=false"
  const char *const *layers;         // "NAME=x / 255 - 0.5": formulas for layers that Kiln does not know
  kiln_layout input_layout;

  // What to build.
  const char *device;  // as in kiln_open_options
  int32_t threads;
  kiln_precision precision;
  // Sizes to tune for, ending with 0. The default is 1, with untuned kernels for a large batch too; an empty list is
  // just 1.
  const int32_t *batches;
  kiln_tune tune;
  uint64_t workspace;  // cap on a context's scratch memory in bytes; the default is no cap
  double tolerance;    // the relative error allowed to reduced precision

  // What to store beside the network.
  const char *preprocess;  // "tf", "caffe", "torch", "unit" or "raw"
  const char *scale;       // with `mean` and `std`, overrides the preset: (pixel * scale - mean) / std. "1/255"
  const char *mean, *std;  // one number, or one for each channel: "0.485,0.456,0.406"
  const char *colour;      // "rgb", "bgr" or "grey"; the default follows the preset and the input's channels
  const char *fit;     // "stretch" (the default), "centre-crop", "bottom-crop", "letterbox[:LEVEL]" or "pad:MULTIPLE"
  const char *resize;  // "tf-bilinear", "pillow-nearest", "pillow-bilinear", "pillow-bicubic", "opencv-linear" or
                       // "opencv-area"; the default is what the model's framework does, "tf-bilinear"
  const char *labels;  // a file of class names: "FILE", or "OUTPUT=FILE" to say which output they are for

  const kiln_callbacks *callbacks;

  // Reduced precision. INT8 needs sample data, unless the model carries its ranges; FP16 is checked on it if given.
  const char *calibrate;                // a folder of images, a .npy file, or a .npz file with an array for each input
  const kiln_buffer *calibration_data;  // or one host buffer for each input, with any number of samples
  int32_t calibration_data_count;
  kiln_calibration calibration;
  const char *const *keep_float;  // layers to leave in higher precision
  int32_t symmetric;              // non-zero gives INT8 activations no zero point, as TensorRT requires
  int32_t generate_calibration;   // non-zero lets INT8 go without data, for an engine that is only good for timing

  const char *const *output_labels;  // more files like `labels`, for a model with classes in several outputs

  // A GPU to build for that need not be in this machine: "nano", "xavier", "orin" or "sm_NN", perhaps with its version
  // of CUDA, as in "orin:12.2". The engine is untuned and cannot run: save it, and open the plan on that GPU.
  const char *target;

  const char *const *sizes;  // values of the free sizes to tune for, each as "H=480,W=640"
} kiln_build_options;
#define KILN_BUILD_OPTIONS_INIT \
  { sizeof(kiln_build_options) }

// Imports, optimises, tunes and checks the model. Keep the result with kiln_engine_save.
KILN_API kiln_status kiln_build(const char *model, const kiln_build_options *options, kiln_engine **engine);

#ifdef __cplusplus
}
#endif
#endif
