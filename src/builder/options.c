// Checks a build's options, and records them in its plan.
#include <math.h>
#include <string.h>

#include "base/callbacks.h"
#include "builder/build.h"
#include "builder/labels.h"
#include "builder/sizes.h"

static const char *const tune_names[] = {
    [KILN_TUNE_QUICK] = "quick", [KILN_TUNE_NONE] = "none", [KILN_TUNE_FULL] = "full"};
static const char *const calibration_names[] = {
    [KILN_CALIBRATION_LEAST_ERROR] = "least-error",
    [KILN_CALIBRATION_MIN_MAX] = "min-max",
    [KILN_CALIBRATION_PERCENTILE] = "percentile",
    [KILN_CALIBRATION_ENTROPY] = "entropy",
};

static kiln_status add_batch(Plan *plan, int32_t batch) {
  if (batch < 0) return fail(KILN_ERROR_ARGUMENT, "a batch size of %d makes no sense", batch);
  int place = 0;
  while (place < plan->batch_count && plan->batches[place] < batch) place++;
  if (place < plan->batch_count && plan->batches[place] == batch) return KILN_OK;
  if (plan->batch_count == PLAN_MAX_BATCHES)
    return fail(KILN_ERROR_LIMIT, "the limit is %d batch sizes", PLAN_MAX_BATCHES);
  memmove(&plan->batches[place + 1], &plan->batches[place], (size_t)(plan->batch_count++ - place) * sizeof(int32_t));
  plan->batches[place] = batch;
  return KILN_OK;
}

kiln_status build_check_options(Build *build) {
  const kiln_build_options *options = &build->options;
  Plan *plan = &build->plan;
  TRY(callbacks_check(options->callbacks));
  if (!precision_name(options->precision))
    return fail(KILN_ERROR_ARGUMENT, "unknown precision %d", (int)options->precision);
  if ((size_t)options->tune >= COUNT_OF(tune_names))
    return fail(KILN_ERROR_ARGUMENT, "unknown tuning effort %d", (int)options->tune);
  if ((size_t)options->calibration >= COUNT_OF(calibration_names))
    return fail(KILN_ERROR_ARGUMENT, "unknown calibration method %d", (int)options->calibration);
  if (!(options->tolerance >= 0) || !isfinite(options->tolerance))
    return fail(KILN_ERROR_ARGUMENT, "a tolerance of %g makes no sense", options->tolerance);
  if (options->calibrate && options->calibration_data)
    return fail(KILN_ERROR_ARGUMENT, "give calibration data either as a path or as buffers, and not both");
  if (options->target && options->tune == KILN_TUNE_FULL)
    report(options->callbacks, KILN_LOG_WARNING,
           "--tune has no effect with --target, since tuning needs the GPU itself");
  for (const int32_t *batch = options->batches; batch && *batch; batch++) TRY(add_batch(plan, *batch));
  plan->precision = options->precision;
  plan->workspace = options->workspace;
  plan->tolerance = options->tolerance;
  return preprocess_from_options(options, &plan->preprocess);
}

kiln_status build_choose_batches(Build *build) {
  Plan *plan = &build->plan;
  if (!graph_has_free_batch(plan->graph)) {
    const int64_t fixed = graph_fixed_batch(plan->graph);
    if (!graph_samples_symbol(plan->graph) &&
        (plan->batch_count > 1 || (plan->batch_count && plan->batches[0] != fixed)))
      report(build->options.callbacks, KILN_LOG_NOTICE,
             "--batch has no effect, since the batch is fixed at %lld; --shape with a leading N may free it",
             (long long)fixed);
    plan->batch_count = 0;
  }
  plan->chooses_batches = !build->options.batches && graph_has_free_batch(plan->graph);
  if (!plan->batch_count) TRY(add_batch(plan, 1));
  return plan_check_batches(plan);
}

kiln_status build_choose_sizes(Build *build) {
  TRY(sizes_add_tuned(&build->plan, &build->options));
  return sizes_typical(&build->plan, &build->sizes);
}

// `value` may be NULL after a failure.
static kiln_status record(Plan *plan, const char *flag, const char *value) {
  const char *copy = value ? arena_string(&plan->arena, value) : NULL;
  return copy ? LIST_PUSH(&plan->settings, (kiln_setting){flag, copy}) : error_status();
}

// Plans get passed around, and should not tell of the folders of whoever built them.
static const char *last_name(const char *path, Arena *arena) {
  size_t end = strlen(path);
  while (end > 1 && path[end - 1] == '/') end--;
  const char *slash = memrchr(path, '/', end), *start = slash ? slash + 1 : path;
  return arena_copy(arena, start, (size_t)(path + end - start));
}

static kiln_status record_strings(Plan *plan, const kiln_build_options *o) {
  const struct {
    const char *flag, *value;
    const char *const *values;
    bool is_path;
  } strings[] = {
      {"weights", o->weights, .is_path = true},
      {"signature", o->signature},
      {"tags", .values = o->tags},
      {"inputs", .values = o->inputs},
      {"outputs", .values = o->outputs},
      {"shape", .values = o->shapes},
      {"set", .values = o->constants},
      {"layer", .values = o->layers},
      {"target", o->target},
      {"preprocess", o->preprocess},
      {"scale", o->scale},
      {"mean", o->mean},
      {"std", o->std},
      {"colour", o->colour},
      {"fit", o->fit},
      {"resize", o->resize},
      {"calibrate", o->calibrate, .is_path = true},
      {"keep-float", .values = o->keep_float},
  };
  for (size_t i = 0; i < COUNT_OF(strings); i++) {
    const char *lone = strings[i].value;
    if (lone) TRY(record(plan, strings[i].flag, strings[i].is_path ? last_name(lone, &plan->arena) : lone));
    for (const char *const *value = strings[i].values; value && *value; value++)
      TRY(record(plan, strings[i].flag, *value));
  }
  return KILN_OK;
}

static kiln_status record_labels(Plan *plan, const char *assignment) {
  Span output;
  const char *name = last_name(labels_path(assignment, &output), &plan->arena);
  if (name && output.size) name = arena_printf(&plan->arena, "%.*s=%s", (int)output.size, assignment, name);
  return record(plan, "labels", name);
}

kiln_status build_record_settings(Build *build) {
  const kiln_build_options *options = &build->options;
  Plan *plan = &build->plan;
  TRY(record(plan, "precision", precision_name(options->precision)));
  Writer batches = {0};
  if (!graph_has_free_batch(plan->graph)) write_format(&batches, "%lld", (long long)graph_fixed_batch(plan->graph));
  for (int i = 0; graph_has_free_batch(plan->graph) && i < plan->batch_count; i++)
    write_format(&batches, i ? ",%d" : "%d", plan->batches[i]);
  const kiln_status status = record(plan, "batch", writer_status(&batches) == KILN_OK ? writer_text(&batches) : NULL);
  writer_free(&batches);
  TRY(status);
  for (size_t i = 0; i < plan->tuned_sizes.count; i++)
    TRY(record(plan, "sizes", sizes_spell(plan->graph, &plan->tuned_sizes.items[i], &plan->arena)));
  TRY(record(plan, "tune", tune_names[options->target ? KILN_TUNE_NONE : options->tune]));
  TRY(record(plan, "input-layout", options->input_layout == KILN_LAYOUT_NCHW ? "nchw" : "model"));
  if (options->workspace)
    TRY(record(plan, "workspace", arena_printf(&plan->arena, "%llu", (unsigned long long)options->workspace)));
  if (options->tolerance > 0) TRY(record(plan, "tolerance", arena_printf(&plan->arena, "%.15g", options->tolerance)));
  if (options->precision == KILN_PRECISION_INT8 && !build->is_quantized)
    TRY(record(plan, "calibration", calibration_names[options->calibration]));
  if (options->symmetric) TRY(record(plan, "symmetric", "true"));
  TRY(record_strings(plan, options));
  if (options->labels) TRY(record_labels(plan, options->labels));
  for (const char *const *more = options->output_labels; more && *more; more++) TRY(record_labels(plan, *more));
  return KILN_OK;
}
