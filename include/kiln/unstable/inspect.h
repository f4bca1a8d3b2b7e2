// What is in a model, a plan or an engine. Link with -lkiln-build. Unstable: any version may change this header.
#ifndef KILN_UNSTABLE_INSPECT_H
#define KILN_UNSTABLE_INSPECT_H

#include <kiln/build.h>

#ifdef __cplusplus
extern "C" {
#endif

// A layer or op, as the model has it. In every shape here a free size is KILN_FREE.
typedef struct kiln_layer_info {
  const char *name;
  const char *kind;  // "Conv2D"; from a plan, the op that does most of the layer's work
  int has_shape;
  kiln_shape shape;
  int64_t parameters;
  double flops;                           // for one sample, with a multiply-add as two
  const char *problem;                    // why Kiln cannot run it, or NULL
  const char *size_names[KILN_MAX_RANK];  // as in kiln_tensor_info
} kiln_layer_info;

// A node of the optimised graph. Nodes refer to each other by position, and a node's inputs come before it.
typedef struct kiln_node_info {
  const char *op;         // "input", "constant", "conv", or an element-wise function such as "add"
  const char *layer;      // where it came from; may be empty
  const char *result_of;  // the layer whose value it is exactly, or NULL
  kiln_type type;
  kiln_shape shape;
  int32_t input_count;
  const int32_t *inputs;
  double flops;
  const char *size_names[KILN_MAX_RANK];
} kiln_node_info;

// A build flag, without its dashes, and its value as the command line spells it: "precision", "fp16".
typedef struct kiln_setting {
  const char *flag, *value;
} kiln_setting;

// What the accuracy check measured in the build of an FP16 or INT8 engine.
typedef struct kiln_accuracy_check {
  int64_t samples;        // 0 for an FP32 engine, and then nothing else is set
  int generated;          // the samples were generated, for lack of data
  int own_ranges;         // the model carried INT8 ranges of its own
  double error;           // the worst output's relative error against FP32
  double top1_agreement;  // from 0 to 1, or -1 when no output looks like a classifier's
  double reduced_share;   // of the multiply-adds, from 0 to 1, that are in the engine's precision
  int32_t kept_count;
  const char *const *kept;  // the layers that stay in higher precision
  // The rest is -1 where it was not measured.
  int64_t held_out_samples;  // how many of the samples took no part in an INT8 calibration
  double spread_error;       // the worst output's error against its spread over the samples
  double logit_error;  // the worst error of probabilities that their logits allow, on a sample between two classes
} kiln_accuracy_check;

// Where an output that is an image keeps its channels. Plans store these numbers.
typedef enum kiln_channels { KILN_CHANNELS_UNKNOWN = 0, KILN_CHANNELS_LAST = 1, KILN_CHANNELS_FIRST = 2 } kiln_channels;

typedef struct kiln_summary {
  const char *format;  // "Keras 2.0.5 HDF5", "Kiln plan 1"
  // NULL, or the message with which a build would fail. Then only `format` and the layers are sure to be filled in.
  const char *problem;

  int32_t input_count, output_count;
  const kiln_tensor_info *inputs, *outputs;
  int32_t state_count;  // tensors of recurrent state
  int32_t layer_count;
  const kiln_layer_info *layers;
  int32_t node_count;
  const kiln_node_info *nodes;
  const int32_t *input_nodes, *output_nodes;  // the node behind each input and output

  int64_t parameters;
  double flops;           // of the layers, for one sample
  uint64_t weight_bytes;  // of the optimised graph, in its precision

  // The rest is for plans and engines.
  int is_plan;
  kiln_precision precision;
  const char *built_for;  // the kind of device: "cpu" or "cuda"
  // "precision", "batch", "tune" and "input-layout" are always there, and other flags when they were given. A flag that
  // may be repeated, or takes a list of names, has a row for each value.
  int32_t setting_count;
  const kiln_setting *settings;
  kiln_accuracy_check guard;             // named as in the JSON
  const char *preprocessing;             // every step, in one line for people; NULL when the engine takes no images
  int is_bgr;                            // images reach the network as blue, green and red
  const kiln_channels *output_channels;  // one for each output

  const char *sizes;  // the values of the free sizes at which all flops are counted, as "H=224,W=224"; else NULL
} kiln_summary;

// Non-zero when the file starts as a plan does, whatever its version and state. It records no error.
KILN_API int kiln_is_plan(const char *path);

// Checks how the options are spelled, without reading any file.
KILN_API kiln_status kiln_check_spelling(const kiln_build_options *options);

// Reads a model or a plan, and touches no device. Unsupported layers and missing sizes do not make it fail: they are
// reported in `problem`. The options, which may be NULL, apply to models only.
KILN_API kiln_status kiln_inspect(const char *path, const kiln_build_options *options, kiln_summary **summary);
KILN_API kiln_status kiln_inspect_engine(const kiln_engine *engine, kiln_summary **summary);
// Sets `*same` to whether "FILE" or "OUTPUT=FILE" holds just the names that some output has, or that output.
KILN_API kiln_status kiln_summary_has_labels(const kiln_summary *summary, const char *assignment, int *same);
KILN_API void kiln_summary_free(kiln_summary *summary);  // accepts NULL

#ifdef __cplusplus
}
#endif
#endif
