// Hands each run's outputs to the printer, the .npz file and the pictures.
#include "run/results.h"

#include <stdlib.h>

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
  return pictures_begin(&results->pictures, engine);
}

static Origin origin_at(Origins origins, int64_t sample) {
  return origins.paths ? (Origin){origins.paths[sample], -1}
                       : (Origin){origins.first.path, origins.first.index + sample};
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

Exit results_add(Results *results, const kiln_buffer *outputs, int64_t samples, Origins origins) {
  bool divides = true;
  for (int32_t i = 0; i < results->output_count; i++) {
    const kiln_tensor_info *info = kiln_engine_output(results->engine, i);
    divides = divides && output_divides(info, &outputs[i], samples);
    if (results->npz) TRY(save_output(results, info->name, &outputs[i]));
  }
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
  const Exit status = results->npz && keep ? check(kiln_npz_finish(results->npz)) : EXIT_OK;
  kiln_npz_close(results->npz);
  free(results->views);
  return status;
}
