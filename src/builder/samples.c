// Matches arrays to ports, and hands other kinds of data to their readers.
#include "builder/samples.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/types.h"
#include "builder/array_folder.h"
#include "builder/array_range.h"
#include "builder/pictures.h"
#include "builder/sample_images.h"
#include "builder/sizes.h"
#include "graph/bind.h"
#include "import/assignments.h"
#include "plan/ports.h"
#include "preprocess/arrays.h"

static bool ends_like(const Shape *given, const Shape *port, int axes) {
  for (int i = 1; i <= axes; i++)
    if (given->dims[given->rank - i] != port->dims[port->rank - i]) return false;
  return true;
}

static kiln_status fetch(const Column *column, size_t offset, size_t bytes, void **data) {
  if (kiln_arrays_fetch(column->source, &column->array, offset, bytes, data) == KILN_OK) return KILN_OK;
  return error_context("%s", column->file);
}

// For going through all of an array, which may be larger than memory. The last part takes the remainder too, so that
// none is too small for its range to be judged.
static kiln_status fetch_part(const Column *column, size_t offset, kiln_buffer *part) {
  enum { PART_BYTES = 16 << 20 };
  *part = column->array;
  part->bytes -= offset;
  if (!part->data && part->bytes / 2 >= PART_BYTES) part->bytes = PART_BYTES;
  return fetch(column, offset, part->bytes, &part->data);
}

static kiln_status check_numbers(const Column *column, const Port *port) {
  kiln_buffer part;
  for (size_t offset = 0; node_is_integer(port->node) && offset < column->array.bytes; offset += part.bytes) {
    TRY(fetch_part(column, offset, &part));
    if (port_check_numbers(port->node, &part, port->node->op != OP_INPUT) == KILN_OK) continue;
    if (offset) error_prefix("counting from element %zu", offset / type_size(part.type));
    return error_context("%s: %s", column->file, port->name);
  }
  return KILN_OK;
}

kiln_status samples_bind(Samples *samples, const SymbolValues *sizes) {
  if (!graph_needs_binding(samples->plan->graph)) return KILN_OK;
  if (samples->bound && memcmp(sizes, &samples->sizes, sizeof *sizes) == 0) return KILN_OK;
  Graph *bound = sizes_bind(samples->plan->graph, sizes);
  if (!bound) return error_status();
  graph_free(samples->bound);
  samples->graph = samples->bound = bound;
  samples->sizes = *sizes;
  return KILN_OK;
}

// Gives the port's free sizes the values that they have in the array, whose last axes are the port's. The first array
// to give a symbol decides it, and fit_column refuses any that disagrees.
static void read_sizes(const SizeTable *table, const Shape *port, const kiln_shape *array, SymbolValues *sizes) {
  for (int i = 1; i <= port->rank && i <= array->rank && array->rank <= MAX_RANK; i++) {
    const int32_t symbol = size_symbol_number(table, port->dims[port->rank - i]);
    if (symbol > BATCH_SYMBOL && !sizes->of[symbol]) sizes->of[symbol] = max64(array->dims[array->rank - i], 1);
  }
}

// The array is rows along the port's first axis, or a stack of whole values, or one sample without that axis.
static kiln_status fit_column(const Port *port, Column *column) {
  const char *file = column->file;
  const kiln_buffer *array = &column->array;
  const Shape *shape = &port->node->shape;
  Shape given = {.rank = array->shape.rank};
  if (given.rank < 0 || given.rank > MAX_RANK) return fail(KILN_ERROR_ARGUMENT, "%s: its rank is %d", file, given.rank);
  memcpy(given.dims, array->shape.dims, (size_t)given.rank * sizeof(int64_t));
  column->count = 1;
  if (given.rank == shape->rank + 1 && ends_like(&given, shape, shape->rank))
    column->count = given.dims[0];
  else if (given.rank == shape->rank && ends_like(&given, shape, shape->rank - 1))
    column->count = given.rank && shape->dims[0] ? given.dims[0] / shape->dims[0] : 1;
  else if (given.rank != shape->rank - 1 || shape->dims[0] != 1 || !ends_like(&given, shape, given.rank))
    return fail(KILN_ERROR_SHAPE, "%s: its array is %s, but %s is %s", file, shape_text(&given).text, port->name,
                shape_text(shape).text);
  if (column->count < 1)
    return fail(KILN_ERROR_SHAPE, "%s: its array is %s, which holds no sample of %s", file, shape_text(&given).text,
                shape_text(shape).text);
  size_t bytes;
  if (array->place != KILN_HOST || !type_is_known(array->type) || !(array->data || column->source) ||
      !checked_multiply(column->count, node_elements(port->node) * (int64_t)type_size(array->type), &bytes) ||
      bytes > array->bytes)
    return fail(KILN_ERROR_ARGUMENT, "%s: the buffer for %s must be host memory that holds its whole shape", file,
                port->name);
  column->array.bytes = bytes;
  return check_numbers(column, port);
}

static kiln_status column_sample(const Column *column, const Node *port, int64_t index, void **sample) {
  const size_t bytes = (size_t)node_elements(port) * type_size(column->array.type);
  return fetch(column, column->count > 1 ? (size_t)index * bytes : 0, bytes, sample);
}

kiln_status column_read(const Column *column, const Node *port, int64_t index, kiln_type type, void *data) {
  void *sample;
  TRY(column_sample(column, port, index, &sample));
  elements_convert(column->array.type, sample, type, data, (size_t)node_elements(port));
  return KILN_OK;
}

kiln_status column_read_rows(const Column *column, int64_t first, const kiln_buffer *rows) {
  const size_t count = (size_t)buffer_elements(rows), size = type_size(column->array.type);
  void *data;
  if (!count) return KILN_OK;
  TRY(fetch(column, (size_t)first * (count / (size_t)rows->shape.dims[0]) * size, count * size, &data));
  elements_convert(column->array.type, data, rows->type, rows->data, count);
  return KILN_OK;
}

static kiln_status find_columns(Samples *samples, const char *path, const Port *ports, int count, Column *columns) {
  kiln_arrays *arrays;
  TRY(kiln_arrays_open(path, &arrays));
  if (LIST_PUSH(&samples->files, arrays) != KILN_OK) {
    kiln_arrays_free(arrays);
    return error_status();
  }
  for (int i = 0; i < count; i++) {
    const kiln_array *found = count == 1 && arrays->count == 1 ? arrays->items : NULL;
    for (int j = 0; j < arrays->count; j++)
      if (arrays->items[j].name && strcmp(arrays->items[j].name, ports[i].name) == 0) found = &arrays->items[j];
    if (!found)
      return fail(KILN_ERROR_SHAPE, "%s: it has no array named %s; save one for each name with numpy.savez", path,
                  ports[i].name);
    columns[i] = (Column){path, arrays, found->buffer};
  }
  return KILN_OK;
}

kiln_status samples_read_columns(Samples *samples, const char *path, const Port *ports, int count, Column *columns) {
  TRY(find_columns(samples, path, ports, count, columns));
  for (int i = 0; i < count; i++)
    if (!shape_has_free_size(&ports[i].node->shape)) TRY(fit_column(&ports[i], &columns[i]));
  return KILN_OK;
}

static kiln_status fit_inputs(Samples *samples) {
  const Graph *graph = samples->plan->graph;
  SymbolValues sizes = {{[BATCH_SYMBOL] = 1}};
  // Each picture is a sample, even where the model loops over its batch.
  if (ports_fed(graph) == 1 && graph->inputs.items[0].node->shape.rank == 4) sizes.of[graph_samples_symbol(graph)] = 1;
  for (int i = 0; i < ports_fed(graph); i++) {
    const Port *port = &graph->inputs.items[i];
    const Column *column = &samples->columns[i];
    read_sizes(graph->sizes, &port->node->shape, &column->array.shape, &sizes);
    if (shape_has_free_size(&port->node->shape) &&
        column->array.shape.rank < port->node->shape.rank - !size_is_free(port->node->shape.dims[0]))
      return fail(KILN_ERROR_SHAPE, "%s: its array has %d axes, but %s is %s", column->file, column->array.shape.rank,
                  port->name, shape_text_in(graph->sizes, &port->node->shape).text);
  }
  if (samples_bind(samples, &sizes) != KILN_OK) return error_context("%s", samples->name);
  for (int i = 0; i < ports_fed(graph); i++) TRY(fit_column(&samples->graph->inputs.items[i], &samples->columns[i]));
  return KILN_OK;
}

static kiln_status open_feeds(Samples *samples, const char *const *feeds) {
  const Graph *graph = samples->graph;
  for (int i = 0; i < ports_fed(graph); i++) {
    const Port *port = &graph->inputs.items[i];
    samples->name = assignments_find(feeds, port->name, ports_fed(graph) == 1);
    if (!samples->name)
      return fail(KILN_ERROR_ARGUMENT, "input %s has no data; add --feed %s=FILE", port->name, port->name);
    TRY(find_columns(samples, samples->name, port, 1, &samples->columns[i]));
  }
  return KILN_OK;
}

static kiln_status open_buffers(Samples *samples, const SampleSource *source) {
  const Graph *graph = samples->graph;
  samples->name = "the calibration data";
  if (source->buffer_count != ports_fed(graph))
    return fail(KILN_ERROR_ARGUMENT, "%s has %d buffers, but the model has %d inputs", samples->name,
                source->buffer_count, ports_fed(graph));
  for (int i = 0; i < source->buffer_count; i++)
    samples->columns[i] = (Column){samples->name, NULL, source->buffers[i]};
  return KILN_OK;
}

// An input with a single value has it in every sample.
static kiln_status count_rows(Samples *samples) {
  const Column *longest = NULL;
  samples->count = 1;
  for (int i = 0; i < ports_fed(samples->graph); i++) {
    const Column *column = &samples->columns[i];
    if (column->count == 1) continue;
    if (longest && column->count != longest->count)
      return fail(KILN_ERROR_SHAPE, "%s: input %s has %lld samples, but another has %lld", column->file,
                  samples->graph->inputs.items[i].name, (long long)column->count, (long long)longest->count);
    longest = column;
    samples->count = column->count;
  }
  return KILN_OK;
}

static kiln_status check_columns(const Samples *samples, const Plan *plan) {
  for (int i = 0; i < ports_fed(plan->graph); i++) {
    const Column *column = &samples->columns[i];
    const Port *port = &plan->graph->inputs.items[i];
    if (array_check_type(&plan->preprocess, port->node, column->array.type) != KILN_OK)
      return error_context("%s: input %s", column->file, port->name);
    kiln_buffer part;
    for (size_t offset = 0; offset < column->array.bytes; offset += part.bytes) {
      TRY(fetch_part(column, offset, &part));
      if (array_check_range(plan, &part) != KILN_OK) return error_context("%s: input %s", column->file, port->name);
    }
  }
  return KILN_OK;
}

kiln_status samples_bind_given(Samples *samples, const char *text) {
  SymbolValues sizes;
  TRY(sizes_given_or_typical(samples->plan, text, &sizes));
  return samples_bind(samples, &sizes);
}

kiln_status samples_open(const Plan *plan, const SampleSource *source, Samples *samples) {
  const Graph *graph = plan->graph;
  *samples = (Samples){.name = source->path, .graph = graph, .plan = plan};
  const bool has_feeds = source->feeds && *source->feeds;
  if (!source->path && !has_feeds && !source->buffers) {
    samples->name = "the generated data";
    samples->generated = true;
    return samples_bind_given(samples, source->sizes);
  }
  if (source->path && !file_exists(source->path))
    return fail(KILN_ERROR_FILE, "%s: there is no such file or folder", source->path);
  if (source->path && !kiln_is_array_file(source->path)) {
    TRY(array_folder_open(samples));
    return samples->folder ? KILN_OK : sample_images_open(samples);
  }
  samples->columns = ARENA_NEW(&samples->arena, Column, graph->inputs.count);
  if (!samples->columns) return error_status();
  TRY(source->path ? find_columns(samples, source->path, graph->inputs.items, ports_fed(graph), samples->columns)
      : has_feeds  ? open_feeds(samples, source->feeds)
                   : open_buffers(samples, source));
  TRY(fit_inputs(samples));
  TRY(check_columns(samples, plan));
  return count_rows(samples);
}

void samples_close(Samples *samples) {
  array_folder_close(samples->folder);
  for (size_t i = 0; i < samples->files.count; i++) kiln_arrays_free(samples->files.items[i]);
  free(samples->files.items);
  kiln_image_list_free(&samples->images);
  resampler_free(&samples->resampler);
  free(samples->pixels);
  graph_free(samples->bound);
  arena_free(&samples->arena);
  *samples = (Samples){0};
}

kiln_status samples_load(Samples *samples, int64_t index, Simulator *simulator) {
  simulator->has_real_data = !samples->generated;
  if (samples->folder) return array_folder_load(samples, index, simulator);
  if (samples->images.count) return sample_images_load(samples, index, simulator);
  TRY(simulator_bind(simulator, &samples->sizes));
  const Graph *graph = samples->graph;
  const kiln_buffer *inputs = simulator->inputs;
  if (samples->generated) self_test_fill(&samples->plan->self_test, graph, (uint64_t)index, inputs);
  if (samples->generated && index > 0 && samples->plan->precision == KILN_PRECISION_FP16)
    pictures_draw(samples->plan, graph, (uint64_t)index, inputs);
  for (int i = 0; !samples->generated && i < ports_fed(graph); i++) {
    const Node *input = graph->inputs.items[i].node;
    const Column *column = &samples->columns[i];
    void *sample;
    TRY(column_sample(column, input, index, &sample));
    array_to_input(&samples->plan->preprocess, input, column->array.type, sample, inputs[i].data,
                   (size_t)node_elements(input));
  }
  return KILN_OK;
}

const char *samples_file(const Samples *samples, int64_t index, int port) {
  if (samples->folder) samples = array_folder_current(samples->folder);
  return samples->images.count ? sample_images_path(samples, index, 0)
         : samples->generated  ? samples->name
                               : samples->columns[port].file;
}
