// The pipeline from a model file to an engine.
#include "builder/build.h"

#include <string.h>

#include "base/callbacks.h"
#include "base/clock.h"
#include "base/options.h"
#include "builder/output_channels.h"
#include "import/import.h"
#include "passes/passes.h"

// The two libraries share structs that are not public.
static kiln_status check_version(Build *build) {
  (void)build;
  if (strcmp(kiln_version(), KILN_VERSION) == 0) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "libkiln-build " KILN_VERSION " has been loaded with libkiln %s; install both from one version",
              kiln_version());
}

static kiln_status find_device(Build *build) {
  const kiln_build_options *options = &build->options;
  if (options->target) return kiln_internal_find_target(options->target, options->device, &build->device);
  return kiln_internal_find_device(options->device, NULL, &build->device);
}

static kiln_status import(Build *build) {
  Plan *plan = &build->plan;
  Importer importer;
  kiln_status status = import_model_as(build->format, build->path, &build->options, &importer);
  if (status == KILN_OK) {
    plan->graph = importer.graph;
    importer.graph = NULL;
    build->metadata = importer.metadata;
    importer.metadata = (ModelMetadata){0};
    if (!build->options.resize) plan->preprocess.sampling = importer.resize;
    for (size_t i = 0; i < importer.layers.count; i++) plan->parameters += importer.layers.items[i].parameters;
    plan->source_format = arena_string(&plan->arena, importer.format ? importer.format : "");
    if (!plan->source_format) status = error_status();
  }
  import_free(&importer);
  return status;
}

static kiln_status optimise(Build *build) { return passes_optimise(build->plan.graph, build->options.precision); }

static kiln_status prepare(Build *build) {
  return passes_prepare_for_engine(build->plan.graph, build->options.precision);
}

static kiln_status compile(Build *build) {
  const kiln_build_options *options = &build->options;
  const kiln_open_options open = {sizeof open, options->device, options->threads, options->callbacks};
  if (options->target) return kiln_internal_create_target_engine(&build->plan, &open, &build->device, &build->engine);
  return kiln_internal_create_engine(&build->plan, &open, options->tune, &build->engine);
}

typedef struct Stage {
  const char *name;
  kiln_status (*run)(Build *build);
  bool about_the_model;  // its failures need the model's name put before them
  bool only_for_engines;
} Stage;

static const Stage stages[] = {
    {"version", check_version},
    {"options", build_check_options},
    {"device", find_device},
    {"import", import},
    {"quantisation", build_adopt_quantization},
    {"batches", build_choose_batches, true},
    {"sizes", build_choose_sizes, true},
    {"settings", build_record_settings},
    {"preprocessing", build_attach_preprocessing, true},
    {"layouts", build_attach_output_channels},
    {"labels", build_attach_labels},
    {"reference", build_prepare_self_test, true},
    {"optimise", optimise, true},
    {"size arithmetic", build_check_size_arithmetic, true},
    {"input range", build_check_own_scaling, true},
    {"simulate", build_simulate_self_test, true},
    {"prepare", prepare, true, true},
    {"own scales", build_lower_quantized_model, true},
    {"precision", build_reduce_precision},
    {"compile", compile, true, true},
    {"self-test", build_run_self_test, true, true},
};

static kiln_status run_stages(Build *build, bool compiles) {
  const kiln_callbacks *callbacks = build->options.callbacks;
  for (size_t i = 0; i < COUNT_OF(stages); i++) {
    if (stages[i].only_for_engines && !compiles) continue;
    TRY(report_progress(callbacks, "build", (int64_t)i, COUNT_OF(stages)));
    const double start = clock_seconds();
    const kiln_status status = stages[i].run(build);
    if (status != KILN_OK) return stages[i].about_the_model ? error_context("%s", build->path) : status;
    report(callbacks, KILN_LOG_DEBUG, "%s took %.1f ms", stages[i].name, (clock_seconds() - start) * 1e3);
  }
  return report_progress(callbacks, "build", COUNT_OF(stages), COUNT_OF(stages));
}

// The plan, which may by then be the engine's, is told which files were read, so that it is never saved over one.
static kiln_status run_pipeline(Build *build, bool compiles) {
  Sources sources = {0};
  sources_watch(&sources);
  const kiln_status status = run_stages(build, compiles);
  sources_unwatch(&sources);
  model_metadata_free(&build->metadata);
  (build->engine ? &build->engine->plan : &build->plan)->sources = sources;
  return status;
}

kiln_status build_engine(const ModelFormat *format, const char *model, const kiln_build_options *options,
                         kiln_engine **engine) {
  if (!model || !engine) return fail(KILN_ERROR_ARGUMENT, "kiln_build needs a model, and a place for the engine");
  Build build = {model, format};
  TRY(options_complete(options, &build.options, sizeof build.options));
  const kiln_status status = run_pipeline(&build, true);
  plan_free(&build.plan);
  if (status == KILN_OK)
    *engine = build.engine;
  else
    kiln_engine_close(build.engine);
  return status;
}

kiln_status build_plan(const char *model, const kiln_build_options *options, Plan *plan) {
  Build build = {model, NULL, *options};
  build.options.target = NULL;  // nothing is compiled
  const kiln_status status = run_pipeline(&build, false);
  *plan = build.plan;
  return status;
}

kiln_status kiln_build(const char *model, const kiln_build_options *options, kiln_engine **engine) {
  return build_engine(NULL, model, options, engine);
}
