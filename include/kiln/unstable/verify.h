// Measuring an engine's error. Link with -lkiln-build. Unstable: any version may change this header.
//
// Every error is relative: the norm of the difference over the norm of the expected values, over all samples. For
// integers and bools it is the share of elements that differ.
#ifndef KILN_UNSTABLE_VERIFY_H
#define KILN_UNSTABLE_VERIFY_H

#include <kiln/build.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_verify_options {
  size_t struct_size;
  // An image, a folder of images, a .npy file, or a .npz file with an array for each input. A folder with one subfolder
  // for each class also gives the accuracy. With neither this nor `feeds`, inputs are generated.
  const char *data;
  const char *const *feeds;  // "NAME=FILE.npy", ending with NULL
  const char *expect;        // a .npz file with an array for each output, or a .npy file, to compare with as well
} kiln_verify_options;
#define KILN_VERIFY_OPTIONS_INIT \
  { sizeof(kiln_verify_options) }

typedef struct kiln_output_error {
  const char *name;
  double error;
  double largest_difference;
  double top1_agreement;  // from 0 to 1, or -1 when the output does not look like a classifier's
  double expect_error;    // against `expect`, or -1
  int passed;
} kiln_output_error;

typedef struct kiln_layer_error {
  const char *name;
  int32_t node;    // position among the nodes of the engine, and of kiln_inspect for the same plan
  kiln_type type;  // in which the engine holds the layer's value
  double error;    // all that has built up so far
} kiln_layer_error;

typedef struct kiln_verification {
  int passed;  // every output is within the tolerance
  double tolerance;
  const char *device;
  kiln_precision precision;
  const char *baseline;  // what the errors are measured against, for people
  int64_t samples;
  int generated;  // the samples were generated, for lack of data

  // Outputs come from the device itself.
  int32_t output_count;
  const kiln_output_error *outputs;

  // Layers come from a simulation of the engine's arithmetic, on the first `layer_samples` samples, in running order.
  // A layer that was folded into its neighbour has no value of its own, and is left out.
  int64_t layer_samples;
  int32_t layer_count;
  const kiln_layer_error *layers;
  int32_t first_wrong_layer;  // the first that is out of tolerance when an output is; else -1

  double accuracy, baseline_accuracy;  // from 0 to 1, or -1 without class folders

  // A plan no longer has the model's weights, so its outputs' errors leave out their rounding. This is the error that
  // its build measured, which has it, and without `expect`, `passed` holds it to the tolerance too. It is -1 for a
  // model and for FP32.
  double build_error;
} kiln_verification;

// Builds the model with `build`, or opens the plan with its device, threads, tolerance and callbacks, and measures the
// engine. Being out of tolerance is a result and not a failure. Either set of options may be NULL.
KILN_API kiln_status kiln_verify(const char *path, const kiln_build_options *build, const kiln_verify_options *options,
                                 kiln_verification **verification);
// The same for an engine at hand. `model` and `build` are what it was built from; `model` is NULL for a plan's.
KILN_API kiln_status kiln_verify_engine(kiln_engine *engine, const char *model, const kiln_build_options *build,
                                        const kiln_verify_options *options, kiln_verification **verification);
KILN_API void kiln_verification_free(kiln_verification *verification);  // accepts NULL

#ifdef __cplusplus
}
#endif
#endif
