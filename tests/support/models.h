// Small models that are written in C, and engines built from them through the whole pipeline.
#ifndef KILN_TESTS_SUPPORT_MODELS_H
#define KILN_TESTS_SUPPORT_MODELS_H

#include "import/importer.h"
#include "support/layers.h"

typedef kiln_status (*TestModel)(Importer *importer);

// An input of float32 whose declared sizes follow; -1 is free.
#define MODEL_INPUT(importer, name, ...) \
  import_input((importer), (name), KILN_FLOAT32, &(DeclaredShape){DIMS_COUNT(__VA_ARGS__), {__VA_ARGS__}})

enum { CLASSIFIER_INPUTS = 6 * 6 * 3, CLASSIFIER_OUTPUTS = 5 };
// From "image", Nx6x6x3, through the layers "stem", "depthwise", "pointwise", "pool" and "scores", to "scores", Nx5.
kiln_status model_classifier(Importer *importer);

// Collects what is logged. A zeroed one is empty.
typedef struct Log {
  kiln_callbacks callbacks;
  char text[8192];
} Log;
const kiln_callbacks *log_callbacks(Log *log);

// The model is called "model.h5" in messages, and the device is the CPU unless the options name one.
kiln_status model_build(TestModel model, kiln_build_options options, kiln_engine **engine);
// Runs an engine with one input and one output, both float32, in a context of its own.
kiln_status model_run(kiln_engine *engine, const float *input, int64_t samples, float *output);
// What the reference gives for the model as it is imported.
void model_reference(TestModel model, const float *input, int64_t samples, float *output);

kiln_buffer host_floats(const float *data, kiln_shape shape);
void fill_floats(float *values, size_t count, float low, float high, uint64_t seed);

#endif
