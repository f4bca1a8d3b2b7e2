// Runs on arrays: one run for all the --feed files together, or one for each .npy or .npz file.
#include <stdlib.h>
#include <string.h>

#include "output/text.h"
#include "run/run.h"

// A slice, which is read and judged as a whole, holds at least this much of both. It is run in parts whose results are
// about so large, unless that would be too few rows to fill the threads.
enum { SLICE_BYTES = 4 << 20, SLICE_ROWS = 256, PART_BYTES = 16 << 20, FEWEST_PART_ROWS = 16 };

typedef struct Feed {
  char *name;  // NULL when the data does not say which input it is for
  const char *path;
  kiln_arrays *file;
  const kiln_buffer *buffer;  // without data while the array is on disk
} Feed;

// The data of one run.
typedef struct Feeds {
  Feed *items;
  size_t count;
  kiln_arrays **files;
  size_t file_count;
} Feeds;

static void feeds_free(Feeds *feeds) {
  for (size_t i = 0; i < feeds->count; i++) free(feeds->items[i].name);
  for (size_t i = 0; i < feeds->file_count; i++) kiln_arrays_free(feeds->files[i]);
  free(feeds->items);
  free(feeds->files);
}

// `name` may be NULL. A .npz file names its arrays, unless it has only one.
static Exit feeds_read(Feeds *feeds, const char *name, const char *path) {
  kiln_arrays *file;
  TRY(check(kiln_arrays_open_in_order(path, &file)));
  feeds->files = reallocate(feeds->files, feeds->file_count + 1, sizeof(kiln_arrays *));
  feeds->files[feeds->file_count++] = file;
  const size_t before = feeds->count;
  for (const kiln_array *array = file->items; array < file->items + file->count; array++) {
    if (name && file->count > 1 && strcmp(name, array->name) != 0) continue;
    const char *own = name || file->count == 1 ? name : array->name;
    feeds->items = reallocate(feeds->items, feeds->count + 1, sizeof(Feed));
    feeds->items[feeds->count++] = (Feed){own ? format_text("%s", own) : NULL, path, file, &array->buffer};
  }
  return feeds->count > before ? EXIT_OK : failure("%s: it has several arrays, and none is named %s", path, name);
}

static Exit feeds_from_flags(Feeds *feeds, const Words *values) {
  Exit status = EXIT_OK;
  for (size_t i = 0; i < values->count && status == EXIT_OK; i++) {
    const char *value = values->items[i], *sign = strchr(value, '=');
    char *name = sign ? format_text("%.*s", (int)(sign - value), value) : NULL;
    status = feeds_read(feeds, name, sign ? sign + 1 : value);
    free(name);
  }
  return status;
}

static Exit fail_feeding(const Run *run, Exit status, char *problem) {
  Words inputs = {0};
  for (int32_t i = 0; i < kiln_engine_input_count(run->engine); i++) {
    const kiln_tensor_info *input = kiln_engine_input(run->engine, i);
    words_add(&inputs, "%s (%s)", input->name, shape_as_text(&input->shape).text);
  }
  char *list = words_join(inputs.items, inputs.count, ", ");
  console_error("%s; %s takes %s", problem, run->arguments->model, inputs.count ? list : "no input");
  free(list);
  free(problem);
  words_free(&inputs);
  return status;
}

// A lone sample may lack the batch axis.
static kiln_buffer with_batch_axis(kiln_buffer buffer, const kiln_shape *wanted) {
  bool lacks = buffer.shape.rank + 1 == wanted->rank;
  for (int axis = 0; lacks && axis < buffer.shape.rank; axis++)
    lacks = buffer.shape.dims[axis] == wanted->dims[axis + 1] || wanted->dims[axis + 1] == KILN_FREE;
  if (!lacks) return buffer;
  memmove(buffer.shape.dims + 1, buffer.shape.dims, (size_t)buffer.shape.rank++ * sizeof *buffer.shape.dims);
  buffer.shape.dims[0] = 1;
  return buffer;
}

static Exit match_inputs(const Run *run, const Feeds *feeds, const Feed **chosen) {
  const int32_t count = kiln_engine_input_count(run->engine);
  for (const Feed *feed = feeds->items; feed < feeds->items + feeds->count; feed++) {
    if (!feed->name && count != 1)
      return fail_feeding(run, EXIT_FAILED,
                          format_text("%s: say which input it is for, with --feed NAME=FILE", feed->path));
    int32_t index = 0;
    while (feed->name && index < count && !input_names_match(feed->name, kiln_engine_input(run->engine, index)->name))
      index++;
    if (index == count)
      return fail_feeding(run, EXIT_FAILED, format_text("%s: there is no input %s", feed->path, feed->name));
    if (chosen[index]) return misuse("input %s is fed twice", kiln_engine_input(run->engine, index)->name);
    chosen[index] = feed;
  }
  if (count && !feeds->count)
    return fail_feeding(run, EXIT_USAGE, format_text("give images, a folder, arrays or --stream to run on"));
  for (int32_t i = 0; i < count; i++)
    if (!chosen[i])
      return fail_feeding(
          run, EXIT_FAILED,
          format_text("input %s has no data; add --feed %s=FILE.npy", kiln_engine_input(run->engine, i)->name,
                      kiln_engine_input(run->engine, i)->name));
  return EXIT_OK;
}

// 0 when the first axis cannot be taken for the batch.
static int64_t count_samples(const kiln_engine *engine, const kiln_buffer *inputs) {
  for (int32_t i = 0; i < kiln_engine_input_count(engine); i++) {
    const kiln_shape *shape = &kiln_engine_input(engine, i)->shape;
    if (shape->rank > 1 || (shape->rank == 1 && kiln_engine_input(engine, i)->batched)) return inputs[i].shape.dims[0];
  }
  return 0;
}

// Keras would cast them too, but whoever passes bytes to a network for images has most likely forgotten the scaling.
static Exit note_unscaled_bytes(const Run *run, const kiln_tensor_info *input, const Feed *feed) {
  if (feed->buffer->type != KILN_UINT8 || input->type != KILN_FLOAT32 || input->shape.rank != 4) return EXIT_OK;
  kiln_summary *summary;
  TRY(check(kiln_inspect_engine(run->engine, &summary)));
  if (!summary->preprocessing)
    console_log(KILN_LOG_NOTICE, "%s holds bytes, which are fed as they are since the engine has no preprocessing",
                feed->path);
  kiln_summary_free(summary);
  return EXIT_OK;
}

// Whether every input and output has a row for each sample, so that the samples may be run a few at a time.
static bool can_be_divided(const kiln_engine *engine, const kiln_buffer *arrays, int64_t samples) {
  bool can = samples > 0;
  for (int32_t i = 0; i < kiln_engine_input_count(engine); i++) {
    const kiln_tensor_info *input = kiln_engine_input(engine, i);
    can = can && input->batched && arrays[i].shape.rank == input->shape.rank && arrays[i].shape.dims[0] == samples;
  }
  for (int32_t i = 0; i < kiln_engine_output_count(engine); i++) can = can && kiln_engine_output(engine, i)->batched;
  return can;
}

// How many samples to read at a time, so that an array on disk need not fit in memory; 0 for all at once.
static int64_t choose_slice(const kiln_engine *engine, const kiln_buffer *arrays, int64_t samples) {
  size_t on_disk = 0;
  for (int32_t i = 0; i < kiln_engine_input_count(engine); i++) on_disk += arrays[i].data ? 0 : arrays[i].bytes;
  if (!on_disk) return 0;
  const size_t slice_bytes = on_disk / (size_t)samples * SLICE_ROWS;
  return (int64_t)((SLICE_BYTES + slice_bytes - 1) / slice_bytes * SLICE_ROWS);
}

// How many to run at a time, so that the results need not. An error is left for the run to report.
static int64_t choose_part(const Run *run, const kiln_buffer *arrays, int64_t samples) {
  const int32_t count = kiln_engine_input_count(run->engine);
  double bytes = 0;
  for (int32_t i = 0; i < run->results.output_count; i++) {
    kiln_shape shape;
    if (kiln_context_output_shape(run->context, arrays, count, i, &shape) != KILN_OK) return 0;
    double own = (double)kiln_type_size(kiln_engine_output(run->engine, i)->type);
    for (int axis = 0; axis < shape.rank; axis++) own *= (double)shape.dims[axis];
    bytes += own;
  }
  int64_t rows = FEWEST_PART_ROWS;
  while (rows < samples && 2 * (double)rows * bytes <= (double)samples * PART_BYTES) rows *= 2;
  // One sample may be several rows.
  kiln_buffer *part = memcpy(allocate((size_t)count, sizeof *part), arrays, (size_t)count * sizeof *part);
  for (int32_t i = 0; i < count; i++) part[i].shape.dims[0] = rows;
  const bool is_whole = kiln_context_output_shape(run->context, part, count, 0, &(kiln_shape){0}) == KILN_OK;
  free(part);
  return is_whole ? rows : 0;
}

// With `rows` 0 it gives the whole array.
static Exit fetch_rows(const Feed *feed, int64_t first, int64_t rows, kiln_buffer *input) {
  const size_t row_bytes = rows ? feed->buffer->bytes / (size_t)feed->buffer->shape.dims[0] : 0;
  if (rows) {
    input->shape.dims[0] = rows;
    input->bytes = (size_t)rows * row_bytes;
  }
  if (kiln_arrays_fetch(feed->file, feed->buffer, (size_t)first * row_bytes, input->bytes, &input->data) != KILN_OK)
    return run_failure(feed->path);
  return EXIT_OK;
}

// With `part` 0 it runs them all at once.
static Exit run_slice(Run *run, const kiln_buffer *slices, int64_t rows, int64_t part, Origin origin) {
  const int32_t count = kiln_engine_input_count(run->engine);
  kiln_buffer *inputs = memcpy(allocate((size_t)count, sizeof *inputs), slices, (size_t)count * sizeof *inputs);
  Exit status = EXIT_OK;
  int64_t done = 0;
  do {
    const int64_t taken = part && rows - done > part ? part : rows - done;
    for (int32_t i = 0; part && i < count; i++) {
      const size_t row_bytes = slices[i].bytes / (size_t)rows;
      inputs[i].data = (char *)slices[i].data + (size_t)done * row_bytes;
      inputs[i].bytes = (size_t)taken * row_bytes;
      inputs[i].shape.dims[0] = taken;
    }
    status = kiln_context_run(run->context, inputs, count, run->outputs, run->results.output_count) == KILN_OK
                 ? results_add(&run->results, run->outputs, taken, (Origins){NULL, {origin.path, origin.index + done}})
                 : run_failure(origin.path);
    done += taken;
  } while (status == EXIT_OK && done < rows);
  free(inputs);
  return status;
}

static Exit run_matched(Run *run, const Feed *const *chosen, kiln_buffer *inputs, const char *source) {
  const int32_t count = kiln_engine_input_count(run->engine);
  for (int32_t i = 0; i < count; i++) {
    const kiln_tensor_info *input = kiln_engine_input(run->engine, i);
    inputs[i] = with_batch_axis(*chosen[i]->buffer, &input->shape);
    TRY(note_unscaled_bytes(run, input, chosen[i]));
  }
  const int64_t samples = count_samples(run->engine, inputs);
  const bool divides = can_be_divided(run->engine, inputs, samples);
  const int64_t slice = divides ? choose_slice(run->engine, inputs, samples) : 0,
                part = divides ? choose_part(run, inputs, samples) : 0;
  run->results.printer.origin_width = plain_width(source) + (size_t)snprintf(NULL, 0, "[%lld]", (long long)samples - 1);
  for (int64_t first = 0, rows = 0; first == 0 || first < samples; first += rows) {
    // The last slice takes the remainder too, so that none is too small for its range to be judged.
    rows = slice && samples - first >= 2 * slice ? slice : samples - first;
    for (int32_t i = 0; i < count; i++) {
      TRY(fetch_rows(chosen[i], first, rows < samples ? rows : 0, &inputs[i]));
      if (kiln_array_check_range(run->engine, &inputs[i]) != KILN_OK) return run_failure(chosen[i]->path);
    }
    TRY(run_slice(run, inputs, rows, part, (Origin){source, first}));
    if (rows == samples) break;
  }
  return EXIT_OK;
}

static bool have_one_size(const kiln_shape *a, const kiln_shape *b) {
  const int first = a->rank > 1;  // the number of samples may differ
  return a->rank != b->rank ||
         memcmp(a->dims + first, b->dims + first, (size_t)(a->rank - first) * sizeof *a->dims) == 0;
}

// Files of one size give it to a model that leaves sizes free. A file that cannot be read is reported in its turn.
static bool files_have_one_size(const Words *files, const Feeds *first) {
  bool same = true;
  for (size_t i = 1; same && i < files->count; i++) {
    kiln_arrays *file;
    if (kiln_arrays_open_in_order(files->items[i], &file) != KILN_OK) continue;
    for (const kiln_array *array = file->items; array < file->items + file->count; array++)
      for (const Feed *feed = first->items; feed < first->items + first->count; feed++)
        if (!feed->name || !array->name || strcmp(feed->name, array->name) == 0)
          same = same && have_one_size(&feed->buffer->shape, &array->buffer.shape);
    kiln_arrays_free(file);
  }
  return same;
}

static Exit run_feeds(Run *run, const Feeds *feeds) {
  if (!run->engine) {
    const bool one_size = model_source(run->arguments) && files_have_one_size(&run->arguments->data, feeds);
    for (const Feed *feed = feeds->items; one_size && feed < feeds->items + feeds->count; feed++)
      words_add(&run->sample_shapes, "%s%s%s", feed->name ? feed->name : "", feed->name ? "=" : "",
                shape_as_text(&feed->buffer->shape).text);
    const kiln_shape *first = feeds->count ? &feeds->items[0].buffer->shape : NULL;
    TRY(run_start(run, first && first->rank ? first->dims[0] : 1));
    console_end_on_interrupt();
  }
  const size_t count = (size_t)kiln_engine_input_count(run->engine);
  const Feed **chosen = allocate(count, sizeof(Feed *));
  kiln_buffer *inputs = allocate(count, sizeof(kiln_buffer));
  Exit status = match_inputs(run, feeds, chosen);
  if (status == EXIT_OK) {
    Words paths = {0};
    for (size_t i = 0; i < count; i++)
      if (i == 0 || chosen[i]->path != chosen[i - 1]->path) words_add(&paths, "%s", chosen[i]->path);
    char *source = count ? words_join(paths.items, paths.count, "+") : format_text("%s", run->arguments->model);
    status = run_matched(run, chosen, inputs, source);
    free(source);
    words_free(&paths);
  }
  free(inputs);
  free(chosen);
  return status;
}

Exit run_arrays(Run *run) {
  const Words *files = &run->arguments->data;
  Exit status = EXIT_OK;
  for (size_t i = 0; (i == 0 || i < files->count) && status == EXIT_OK; i++) {
    Feeds feeds = {0};
    status = files->count ? feeds_read(&feeds, NULL, files->items[i])
                          : feeds_from_flags(&feeds, &run->arguments->values[FLAG_FEED]);
    if (status == EXIT_OK) status = run_feeds(run, &feeds);
    feeds_free(&feeds);
  }
  return status;
}
