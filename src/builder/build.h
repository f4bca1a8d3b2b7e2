// A build in progress, and its stages. build.c lists them in order.
#ifndef KILN_BUILDER_BUILD_H
#define KILN_BUILDER_BUILD_H

#include "builder/totals.h"
#include "engine/engine.h"

typedef struct Build {
  const char *path;
  kiln_build_options options;  // complete
  Device device;               // the likely one: "auto" may still fall back
  Plan plan;
  bool knows_expected;  // the self-test has its values
  kiln_engine *engine;  // once it is there, it has the plan
} Build;

// options.c
kiln_status build_check_options(Build *build);
kiln_status build_choose_batches(Build *build);
kiln_status build_record_settings(Build *build);

// attachments.c
kiln_status build_attach_preprocessing(Build *build);
kiln_status build_attach_labels(Build *build);

// checks.c
kiln_status build_prepare_self_test(Build *build);
kiln_status build_simulate_self_test(Build *build);
kiln_status build_run_self_test(Build *build);

// guard.c
kiln_status build_reduce_precision(Build *build);

#endif
