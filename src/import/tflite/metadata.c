// The metadata is a FlatBuffer of its own inside the model's, with an entry for each input and output of the first
// subgraph. The files that it names are in a zip archive at the end of the model's file.
#include "import/tflite/metadata.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "formats/zip_archive.h"

enum { MODEL_SUBGRAPHS = 3 };
enum { SUBGRAPH_INPUTS = 2, SUBGRAPH_OUTPUTS };
enum { TENSOR_PROCESS_UNITS = 4, TENSOR_FILES = 6 };
enum { UNIT_KIND, UNIT_OPTIONS, KIND_NORMALIZATION = 1 };
enum { NORMALIZATION_MEAN, NORMALIZATION_DEVIATION };
enum { FILE_NAME, FILE_KIND = 2, KIND_AXIS_LABELS = 2 };

// The first table of the list whose field has that number.
static FlatTable find_kind(FlatVector tables, int field, int64_t kind) {
  for (size_t i = 0; i < tables.count && i < LIMIT_TFLITE_OPERANDS; i++)
    if (flat_integer(flat_table_at(tables, i), field, KILN_UINT8, 0) == kind) return flat_table_at(tables, i);
  return (FlatTable){tables.file};
}

static FlatTable entry_for(FlatVector entries, LiteTensors ports, const LiteTensor *tensor) {
  for (int i = 0; entries.count == (size_t)ports.count && i < ports.count; i++)
    if (ports.items[i] == tensor) return flat_table_at(entries, (size_t)i);
  return (FlatTable){entries.file};
}

// One number for all the channels, or one for each.
static bool read_channels(FlatTable options, int field, float values[3]) {
  const FlatVector numbers = flat_numbers(options, field, KILN_FLOAT32);
  bool is_sound = numbers.count == 1 || numbers.count == 3;
  for (size_t c = 0; is_sound && c < 3; c++) {
    values[c] = flat_float_at(numbers, c % numbers.count);
    is_sound = isfinite(values[c]) && (field == NORMALIZATION_MEAN || values[c] > 0);
  }
  return is_sound;
}

static void read_normalization(FlatTable entry, ModelMetadata *metadata) {
  const FlatTable unit = find_kind(flat_tables(entry, TENSOR_PROCESS_UNITS), UNIT_KIND, KIND_NORMALIZATION);
  const FlatTable options = flat_table(unit, UNIT_OPTIONS);
  metadata->has_normalization = read_channels(options, NORMALIZATION_MEAN, metadata->mean) &&
                                read_channels(options, NORMALIZATION_DEVIATION, metadata->deviation);
}

static kiln_status read_labels(Importer *importer, const char *file, const char *output) {
  Archive *archive = NULL;
  Writer content = {0};
  Labels labels;
  kiln_status status = archive_open(importer->path, &archive, &(int64_t){0});
  if (status == KILN_OK) status = archive_read(archive, file, LIMIT_LABEL_FILE_BYTES, &content);
  if (status == KILN_OK) status = labels_parse(writer_span(&content), &importer->metadata.arena, &labels);
  if (status == KILN_OK) status = model_metadata_add_labels(&importer->metadata, output, labels);
  writer_free(&content);
  archive_close(archive);
  return import_excuse_labels(importer, file, status);
}

// The tensor behind the graph's only input, or NULL.
static const LiteTensor *find_lone_input(const Graph *graph, const LiteInterface *interface) {
  const LitePorts *lists[] = {&interface->inputs, &interface->own_inputs};
  for (size_t list = 0; graph->inputs.count == 1 && list < COUNT_OF(lists); list++)
    for (int i = 0; i < lists[list]->tensors.count; i++)
      if (strcmp(lists[list]->names[i], graph->inputs.items[0].name) == 0) return lists[list]->tensors.items[i];
  return NULL;
}

kiln_status lite_read_metadata(Importer *importer, LiteModel *model, const LiteInterface *interface) {
  enum { MOST_LABEL_FILES = 16 };
  ModelMetadata *metadata = &importer->metadata;
  const LiteTensor *input = find_lone_input(importer->graph, interface);
  if (lite_is_quantized(input) && lite_scales(input).count == 1) {
    metadata->input_scale = flat_float_at(lite_scales(input), 0);
    metadata->input_zero_point = (float)lite_zero_point(input);
  }
  FlatFile file = {lite_metadata(model, "TFLITE_METADATA")};
  if (!file.bytes.size) return KILN_OK;
  const FlatVector subgraphs = flat_tables(flat_root(&file), MODEL_SUBGRAPHS);
  const FlatTable first = subgraphs.count ? flat_table_at(subgraphs, 0) : (FlatTable){&file};
  read_normalization(entry_for(flat_tables(first, SUBGRAPH_INPUTS), model->subgraphs->inputs, input), metadata);
  for (int i = 0, files = 0; i < interface->outputs.tensors.count && files < MOST_LABEL_FILES; i++) {
    const FlatTable entry =
        entry_for(flat_tables(first, SUBGRAPH_OUTPUTS), model->subgraphs->outputs, interface->outputs.tensors.items[i]);
    const FlatTable labels = find_kind(flat_tables(entry, TENSOR_FILES), FILE_KIND, KIND_AXIS_LABELS);
    if (!labels.is_present) continue;
    const char *name = lite_copy_string(model, flat_bytes(labels, FILE_NAME));
    TRY(name ? read_labels(importer, name, interface->outputs.names[i]) : error_status());
    files++;
  }
  model->file.damaged |= file.damaged;
  return KILN_OK;
}
