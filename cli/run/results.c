// Hands each run's outputs to the printer, the .npz file and the pictures.
#include "run/results.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

Exit results_open(Results *results, const Arguments *arguments) {
  *results = (Results){0};
  TRY(printer_open(&results->printer, arguments));
  TRY(pictures_open(&results->pictures, arguments));
  return given(arguments, FLAG_SAVE) ? check(kiln_npz_create(text_of(arguments, FLAG_SAVE), &results->npz)) : EXIT_OK;
}

Exit results_begin(Results *results, const kiln_engine *engine) {
  results->engine = engine;
  results->output_count = kiln_engine_output_count(engine);
  results->views = allocate((size_t)results->output_count, sizeof(View));
  results->saved = allocate((size_t)results->output_count, sizeof(SavedArray));
  return pictures_begin(&results->pictures, engine);
}

static Origin origin_at(Origins origins, int64_t sample) {
  return origins.paths ? (Origin){origins.paths[sample], -1}
                       : (Origin){origins.first.path, origins.first.index + sample};
}

static void note_split(Results *results, const char *output, const char *array) {
  if (results->has_split) return;
  results->has_split = true;
  console_log(KILN_LOG_NOTICE,
              "%s changes its shape, so --save goes on in the array %s, named after its first sample, and likewise at "
              "each change",
              output, array);
  // Each array holds a file open until the end.
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

// Results are joined along their first axis for as long as their shape stays the same.
static const char *array_for(Results *results, int32_t index, const kiln_buffer *output, int64_t samples) {
  const kiln_tensor_info *info = kiln_engine_output(results->engine, index);
  if (!engine_has_free_sizes(results->engine) && !info->data_dependent_axes) return info->name;
  SavedArray *saved = &results->saved[index];
  kiln_shape shape = output->shape;
  if (info->batched) shape.dims[0] = samples ? shape.dims[0] / samples : 1;
  if (has_rows_from_data(info)) shape.dims[0] = 0;
  if (!saved->name) {
    saved->name = format_text("%s", info->name);
  } else if (memcmp(shape.dims, saved->sample_shape.dims, (size_t)shape.rank * sizeof *shape.dims) != 0) {
    free(saved->name);
    saved->name = format_text("%s@%lld", info->name, (long long)results->count);
    note_split(results, info->name, saved->name);
  }
  saved->sample_shape = shape;
  return saved->name;
}

// After a failure the arrays may differ in length, so the file is given up.
static Exit save_output(Results *results, const char *name, const kiln_buffer *output) {
  const Exit status = check(kiln_npz_append(results->npz, name, output));
  if (status != EXIT_OK) {
    kiln_npz_close(results->npz);
    results->npz = NULL;
  }
  return status;
}

static void note_rows(Results *results, int32_t index, const kiln_buffer *output) {
  int64_t **rows = &results->saved[index].rows;
  *rows = allocated(realloc(*rows, (results->runs + 1) * sizeof **rows));
  (*rows)[results->runs] = output->shape.dims[0];
}

// The rows of several runs are joined, and these numbers tell them apart again.
static Exit save_rows(Results *results) {
  for (int32_t i = 0; results->runs > 1 && i < results->output_count; i++) {
    if (!results->saved[i].rows) continue;
    const kiln_buffer rows = {
        results->saved[i].rows, results->runs * sizeof(int64_t), KILN_INT64, KILN_HOST, {1, {(int64_t)results->runs}}};
    char *name = format_text("%s@rows", kiln_engine_output(results->engine, i)->name);
    const Exit status = save_output(results, name, &rows);
    free(name);
    TRY(status);
  }
  return EXIT_OK;
}

Exit results_add(Results *results, const kiln_buffer *outputs, int64_t samples, Origins origins) {
  bool divides = true;
  for (int32_t i = 0; i < results->output_count; i++) {
    const kiln_tensor_info *info = kiln_engine_output(results->engine, i);
    divides = divides && output_divides(info, &outputs[i], samples);
    if (results->npz) TRY(save_output(results, array_for(results, i, &outputs[i], samples), &outputs[i]));
    if (results->npz && has_rows_from_data(info)) note_rows(results, i, &outputs[i]);
  }
  results->runs++;
  // When samples cannot be told apart in every output, the run is shown as a whole.
  const bool whole = !divides && samples != 1;
  for (int64_t sample = 0; sample < (whole ? 1 : samples); sample++, results->count++) {
    for (int32_t i = 0; i < results->output_count; i++)
      results->views[i] =
          view_of_sample(kiln_engine_output(results->engine, i), &outputs[i], whole ? 0 : samples, sample);
    Origin origin = origin_at(origins, sample);
    if (whole) origin.index = -1;
    printer_add(&results->printer, origin, results->views, results->output_count);
    TRY(pictures_add(&results->pictures, results->count, origin, results->views, results->output_count));
  }
  return ferror(stdout) ? EXIT_FAILED : EXIT_OK;
}

Exit results_close(Results *results, bool keep) {
  printer_close(&results->printer);
  pictures_close(&results->pictures);
  Exit status = results->npz && keep ? save_rows(results) : EXIT_OK;
  if (results->npz && keep) status = check(kiln_npz_finish(results->npz));
  kiln_npz_close(results->npz);
  for (int32_t i = 0; i < results->output_count; i++) {
    free(results->saved[i].name);
    free(results->saved[i].rows);
  }
  free(results->saved);
  free(results->views);
  return status;
}
