// kiln run: tells what kind of data it was given, and sets up the engine.
#include "run/run.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"

void run_offer_frame(Run *run, const kiln_frame *frame) {
  const int channels = frame->pixels == KILN_GREY ? 1 : 3;
  const char *fit = run->settings.options.fit;
  // The spelling has been checked.
  const int multiple = fit && strncmp(fit, "pad:", 4) == 0 ? (int)strtol(fit + 4, NULL, 10) : 1;
  const int height = (frame->height + multiple - 1) / multiple * multiple;
  const int width = (frame->width + multiple - 1) / multiple * multiple;
  if (run->settings.options.input_layout == KILN_LAYOUT_NCHW)
    words_add(&run->sample_shapes, "1x%dx%dx%d", channels, height, width);
  else
    words_add(&run->sample_shapes, "1x%dx%dx%d", height, width, channels);
}

Exit run_start(Run *run, int64_t samples) {
  enum { FEWEST_BATCHED_SAMPLES = 64 };
  static const int32_t none[] = {0};
  if (!run->settings.options.batches && samples < FEWEST_BATCHED_SAMPLES) run->settings.options.batches = none;
  run->settings.options.sample_shapes = run->sample_shapes.items;
  TRY(model_open(run->arguments, &run->settings.options, &run->engine));
  TRY(check(kiln_context_create(run->engine, &run->context)));
  run->outputs = allocate((size_t)kiln_engine_output_count(run->engine), sizeof(kiln_buffer));
  return results_begin(&run->results, run->engine);
}

Exit run_failure(const char *path) { return failure("%s: %s", path, kiln_error_message()); }

bool input_names_match(const char *a, const char *b) {
  const size_t common = strlen(a) < strlen(b) ? strlen(a) : strlen(b);
  const char *rest = a[common] ? a + common : b + common;
  return strncmp(a, b, common) == 0 && (!*rest || strcmp(rest, ":0") == 0);
}

// A lone input may be fed an image, as well as an array.
static Exit run_feed_flags(Run *run) {
  const Words *feeds = &run->arguments->values[FLAG_FEED];
  const char *sign = feeds->count == 1 ? strchr(feeds->items[0], '=') : NULL;
  if (!sign || !kiln_is_image_file(sign + 1)) return run_arrays(run);
  char *input = format_text("%.*s", (int)(sign - feeds->items[0]), feeds->items[0]);
  const Exit status = run_images(run, &(Words){(const char *[]){sign + 1, NULL}, 1}, input);
  free(input);
  return status;
}

static Exit run_data(Run *run) {
  const Arguments *arguments = run->arguments;
  const Words *data = &arguments->data;
  if (given(arguments, FLAG_STREAM) + given(arguments, FLAG_FEED) + (data->count > 0) > 1)
    return misuse("give the data in one way: as files, with --feed, or with --stream");
  if (given(arguments, FLAG_STREAM)) return run_stream(run);
  if (data->count == 0) return run_feed_flags(run);
  if (access(data->items[0], R_OK) != 0) return run_arrays(run);  // for the library's account of why it cannot be read
  // The first file decides, and one of another kind is then an error that names it.
  return kiln_is_array_file(data->items[0]) ? run_arrays(run) : run_images(run, data, NULL);
}

Exit command_run(const Arguments *arguments) {
  Run run = {arguments};
  settings_from_flags(arguments, &run.settings);
  if (!given(arguments, FLAG_TUNE)) run.settings.options.tune = KILN_TUNE_NONE;
  Exit status = results_open(&run.results, arguments);
  if (status == EXIT_OK) status = run_data(&run);
  // Files can be run again, but a stream's frames are gone, so its results are kept however it ends.
  const bool keep = run.results.count > 0 && (status == EXIT_OK || given(arguments, FLAG_STREAM));
  const Exit closed = results_close(&run.results, keep);
  free(run.outputs);
  kiln_context_close(run.context);
  kiln_engine_close(run.engine);
  words_free(&run.sample_shapes);
  return status != EXIT_OK ? status : run.incomplete ? EXIT_FAILED : closed;
}
