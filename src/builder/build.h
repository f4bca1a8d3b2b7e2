// A build in progress, and its stages. build.c lists them in order.
#ifndef KILN_BUILDER_BUILD_H
#define KILN_BUILDER_BUILD_H

#include "builder/simulator.h"
#include "builder/totals.h"
#include "engine/engine.h"
#include "import/metadata.h"

typedef struct Build {
  const char *path;
  const struct ModelFormat *format;
  kiln_build_options options;  // complete
  FoundDevice device;          // the likely one: "auto" may still fall back
  Plan plan;
  ModelMetadata metadata;
  SymbolValues sizes;   // typical ones, if any are free
  bool knows_expected;  // the self-test has its values
  bool is_quantized;    // the model is quantised already, and keeps its own scales
  kiln_engine *engine;  // once it is there, it has the plan
} Build;

// kiln_build, with the model's format given; NULL tells it from the file.
kiln_status build_engine(const struct ModelFormat *format, const char *model, const kiln_build_options *options,
                         kiln_engine **engine);

// The stages before compiling, with options that are complete. Free the plan even after a failure.
kiln_status build_plan(const char *model, const kiln_build_options *options, Plan *plan);

// options.c
kiln_status build_check_options(Build *build);
kiln_status build_choose_batches(Build *build);
kiln_status build_choose_sizes(Build *build);
kiln_status build_record_settings(Build *build);

// attachments.c
kiln_status build_attach_preprocessing(Build *build);

// labels.c
kiln_status build_attach_labels(Build *build);

// checks.c
// Gives the test its ranges and its tolerance. `graph` is the plan's, at the test's sizes.
kiln_status build_create_self_test(Build *build, const Graph *graph);
kiln_status build_prepare_self_test(Build *build);
kiln_status build_simulate_self_test(Build *build);
kiln_status build_run_self_test(Build *build);
// Takes the self-test's expected values from a simulator of the FP32 graph.
kiln_status build_expect_from(Build *build, Simulator *simulator);

// size_check.c
// For a graph with free sizes or counts: creates the self-test, with expected values from an import at fixed sizes.
kiln_status build_expect_at_fixed_sizes(Build *build);
// Holds the optimised graph to those values.
kiln_status build_check_size_arithmetic(Build *build);

// input_range.c
// Withdraws the range of 0 to 255 that the model's leading ops suggest, if its activations speak against it.
kiln_status build_check_own_scaling(Build *build);

// precision/detectors.c
kiln_status build_exempt_selected_outputs(Build *build);

// precision/quantized.c
// Makes the build an INT8 one if the model is quantised already.
kiln_status build_adopt_quantization(Build *build);
kiln_status build_lower_quantized_model(Build *build);

// precision/reduce.c
kiln_status build_reduce_precision(Build *build);

#endif
