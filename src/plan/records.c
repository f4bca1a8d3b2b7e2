// The small sections of a plan, as one table.
#include <math.h>
#include <string.h>

#include "graph/bind.h"
#include "graph/input_limits.h"
#include "plan/sections.h"

static void write_target(const Plan *plan, Writer *writer) {
  write_text(writer, precision_name(plan->precision));
  write_text(writer, plan->backend);
  write_u64(writer, plan->workspace);
  write_u32(writer, (uint32_t)plan->batch_count);
  for (int i = 0; i < plan->batch_count; i++) write_u32(writer, (uint32_t)plan->batches[i]);
  if (!graph_has_free_sizes(plan->graph)) return;
  write_u32(writer, (uint32_t)plan->tuned_sizes.count);
  for (size_t i = 0; i < plan->tuned_sizes.count; i++)
    symbol_values_write(plan->graph->sizes, &plan->tuned_sizes.items[i], writer);
}

static kiln_status read_tuned_sizes(Reader *reader, Plan *plan) {
  int32_t left = graph_has_free_sizes(plan->graph) ? read_count(reader, sizeof(uint32_t)) : 0;
  if (left > PLAN_MAX_TUNED_SIZES) reader->failed = true;
  for (; left > 0 && !reader->failed; left--)
    TRY(LIST_PUSH(&plan->tuned_sizes, symbol_values_read(reader, plan->graph->sizes)));
  return KILN_OK;
}

static kiln_status read_target(Reader *reader, Plan *plan) {
  const char *name = read_text(reader);
  while (precision_name(plan->precision) && strcmp(precision_name(plan->precision), name) != 0) plan->precision++;
  if (!precision_name(plan->precision)) return fail_unknown(reader, "precision", name);
  plan->backend = read_text(reader);
  plan->workspace = read_u64(reader);
  const int32_t count = read_count(reader, sizeof(uint32_t));
  if (count < 1 || count > PLAN_MAX_BATCHES) reader->failed = true;
  for (int32_t previous = 0; plan->batch_count < count && !reader->failed; plan->batch_count++) {
    const int32_t batch = (int32_t)read_u32(reader);
    if (batch <= previous || (batch > 1 && !graph_has_free_batch(plan->graph))) reader->failed = true;
    plan->batches[plan->batch_count] = previous = batch;
  }
  TRY(read_tuned_sizes(reader, plan));
  return reader->failed ? KILN_OK : plan_check_batches(plan);
}

static void write_preprocess(const Plan *plan, Writer *writer) {
  attributes_write(&plan->preprocess, preprocess_fields, writer);
}

static kiln_status read_preprocess(Reader *reader, Plan *plan) {
  TRY(attributes_read(reader, preprocess_fields, &plan->preprocess));
  if (!preprocess_is_sound(&plan->preprocess)) reader->failed = true;
  return KILN_OK;
}

static void write_names(const char *const *names, int32_t count, Writer *writer) {
  write_u32(writer, (uint32_t)count);
  for (int i = 0; i < count; i++) write_text(writer, names[i]);
}

static kiln_status read_names(Reader *reader, Arena *arena, const char *const **result, int32_t *count) {
  *count = read_count(reader, TEXT_BYTES);
  const char **names = ARENA_NEW(arena, const char *, *count);
  if (!names) return error_status();
  for (int i = 0; i < *count; i++) names[i] = read_text(reader);
  *result = *count ? names : NULL;
  return KILN_OK;
}

static void write_labels(const Plan *plan, Writer *writer) {
  for (size_t i = 0; i < plan->graph->outputs.count; i++)
    write_names(plan->labels ? plan->labels[i].names : NULL, plan->labels ? plan->labels[i].count : 0, writer);
}

static kiln_status read_labels(Reader *reader, Plan *plan) {
  const PortList *outputs = &plan->graph->outputs;
  plan->labels = ARENA_NEW(&plan->arena, ClassNames, outputs->count);
  if (!plan->labels) return error_status();
  for (size_t i = 0; i < outputs->count; i++) {
    ClassNames *labels = &plan->labels[i];
    TRY(read_names(reader, &plan->arena, &labels->names, &labels->count));
    const int64_t scores = shape_last(&outputs->items[i].node->shape);
    if (labels->count && labels->count != scores && !(labels->count == 2 && scores == 1)) reader->failed = true;
  }
  return KILN_OK;
}

static void write_channels(const Plan *plan, Writer *writer) {
  const size_t count = plan->output_channels ? plan->graph->outputs.count : 0;
  write_u32(writer, (uint32_t)count);
  for (size_t i = 0; i < count; i++) write_u32(writer, plan->output_channels[i]);
}

static kiln_status read_channels(Reader *reader, Plan *plan) {
  const size_t count = (size_t)read_count(reader, sizeof(uint32_t));
  if (count && count != plan->graph->outputs.count) reader->failed = true;
  if (!count || reader->failed) return KILN_OK;
  plan->output_channels = ARENA_NEW(&plan->arena, kiln_channels, count);
  if (!plan->output_channels) return error_status();
  for (size_t i = 0; i < count; i++) {
    const uint32_t channels = read_u32(reader);
    plan->output_channels[i] = channels <= KILN_CHANNELS_FIRST ? (kiln_channels)channels : KILN_CHANNELS_UNKNOWN;
  }
  return KILN_OK;
}

static void write_self_test(const Plan *plan, Writer *writer) {
  const SelfTest *test = &plan->self_test;
  if (graph_has_free_sizes(plan->graph)) symbol_values_write(plan->graph->sizes, &test->sizes, writer);
  write_float(writer, test->tolerance);
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    write_float(writer, test->ranges[i].low);
    write_float(writer, test->ranges[i].high);
  }
  for (size_t i = 0; i < test->count; i++) write_float(writer, test->expected[i]);
}

// How many values the test has depends on the sizes at which it runs.
static kiln_status create_self_test(Reader *reader, Plan *plan) {
  const Graph *graph = plan->graph;
  Graph *bound = NULL;
  if (graph_has_free_sizes(graph)) plan->self_test.sizes = symbol_values_read(reader, graph->sizes);
  if (graph_needs_binding(graph)) {
    graph = bound = graph_bind_symbols(graph, &plan->self_test.sizes, 0);
    if (!bound && error_status() == KILN_ERROR_MEMORY) return KILN_ERROR_MEMORY;
  }
  const kiln_status status = graph && self_test_value_count(graph) <= reader->rest.size / sizeof(float)
                                 ? self_test_create(graph, &plan->arena, &plan->self_test)
                                 : fail(KILN_ERROR_FORMAT, PLAN_INVALID, "its self-test");
  graph_free(bound);
  return status;
}

static kiln_status read_self_test(Reader *reader, Plan *plan) {
  SelfTest *test = &plan->self_test;
  TRY(create_self_test(reader, plan));
  test->tolerance = read_float(reader);
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    ValueRange *range = &test->ranges[i];
    range->low = read_float(reader);
    range->high = read_float(reader);
    if (!isfinite(range->low) || !isfinite(range->high)) reader->failed = true;
  }
  for (size_t i = 0; i < test->count; i++) test->expected[i] = read_float(reader);
  return KILN_OK;
}

static void write_origin(const Plan *plan, Writer *writer) {
  write_text(writer, KILN_VERSION);
  write_text(writer, plan->source_format);
  write_u64(writer, (uint64_t)plan->parameters);
  write_u32(writer, (uint32_t)plan->settings.count);
  for (size_t i = 0; i < plan->settings.count; i++) {
    write_text(writer, plan->settings.items[i].flag);
    write_text(writer, plan->settings.items[i].value);
  }
}

static kiln_status read_origin(Reader *reader, Plan *plan) {
  read_text(reader);  // the version that wrote it, which is there for whoever examines the file
  plan->source_format = read_text(reader);
  plan->parameters = (int64_t)read_u64(reader);
  for (int32_t left = read_count(reader, 2 * (size_t)TEXT_BYTES); left > 0; left--) {
    const char *flag = read_text(reader), *value = read_text(reader);
    TRY(LIST_PUSH(&plan->settings, (kiln_setting){flag, value}));
  }
  return KILN_OK;
}

static void write_accuracy_check(const Plan *plan, Writer *writer) {
  const kiln_accuracy_check *check = &plan->accuracy_check;
  write_u64(writer, (uint64_t)check->samples);
  write_u32(writer, (uint32_t)check->generated);
  write_u32(writer, (uint32_t)check->own_ranges);
  write_float(writer, (float)plan->tolerance);
  write_float(writer, (float)check->error);
  write_float(writer, (float)check->top1_agreement);
  write_float(writer, (float)check->reduced_share);
  write_names(check->kept, check->kept_count, writer);
  write_u64(writer, (uint64_t)check->held_out_samples);
  write_float(writer, (float)check->spread_error);
  write_float(writer, (float)check->logit_error);
  write_u32(writer, plan->graph->needs_fp32_accumulators);
}

static kiln_status read_accuracy_check(Reader *reader, Plan *plan) {
  kiln_accuracy_check *check = &plan->accuracy_check;
  check->samples = (int64_t)read_u64(reader);
  check->generated = read_u32(reader) != 0;
  check->own_ranges = read_u32(reader) != 0;
  plan->tolerance = read_float(reader);
  check->error = read_float(reader);
  check->top1_agreement = read_float(reader);
  check->reduced_share = read_float(reader);
  TRY(read_names(reader, &plan->arena, &check->kept, &check->kept_count));
  const bool has_more = reader->rest.size > 0;
  check->held_out_samples = has_more ? (int64_t)read_u64(reader) : -1;
  check->spread_error = has_more ? read_float(reader) : -1;
  check->logit_error = has_more ? read_float(reader) : -1;
  plan->graph->needs_fp32_accumulators = reader->rest.size > 0 && read_u32(reader);
  return KILN_OK;
}

static void write_equalised(const Plan *plan, Writer *writer) {
  write_u32(writer, (uint32_t)plan->equalised.count);
  for (size_t i = 0; i < plan->equalised.count; i++) {
    const EqualisedLayer *layer = &plan->equalised.items[i];
    write_u32(writer, (uint32_t)layer->node->index);
    for (int64_t c = 0; c < shape_last(&layer->node->shape); c++) write_float(writer, layer->factors[c]);
  }
}

static kiln_status read_equalised(Reader *reader, Plan *plan) {
  for (int32_t left = read_count(reader, sizeof(uint32_t)); left > 0; left--) {
    const uint32_t index = read_u32(reader);
    const Node *node = index < plan->graph->nodes.count ? plan->graph->nodes.items[index] : NULL;
    const int64_t channels = node && node->shape.rank ? shape_last(&node->shape) : 0;
    reader->failed |= channels < 1 || (uint64_t)channels > reader->rest.size / sizeof(float);
    if (reader->failed) break;
    float *factors = ARENA_NEW(&plan->arena, float, channels);
    if (!factors) return error_status();
    for (int64_t c = 0; c < channels; c++) factors[c] = read_float(reader);
    TRY(LIST_PUSH(&plan->equalised, (EqualisedLayer){NULL, node, factors}));
  }
  return KILN_OK;
}

static void write_channel_limits(const Plan *plan, Writer *writer) {
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    const Node *input = plan->graph->inputs.items[i].node;
    const int64_t count = input->channel_limits ? 2 * shape_last(&input->shape) : 0;
    write_u32(writer, (uint32_t)count);
    for (int64_t j = 0; j < count; j++) write_float(writer, input->channel_limits[j]);
  }
}

static kiln_status read_channel_limits(Reader *reader, Plan *plan) {
  for (size_t i = 0; i < plan->graph->inputs.count; i++) {
    Node *input = plan->graph->inputs.items[i].node;
    const int32_t count = read_count(reader, sizeof(float));
    reader->failed |=
        count && (!input_has_range(input) || input->shape.rank < 2 || count != 2 * shape_last(&input->shape));
    if (!count || reader->failed) continue;
    float *limits = ARENA_NEW(&plan->graph->arena, float, count);
    if (!limits) return error_status();
    for (int32_t j = 0; j < count; j++) limits[j] = read_float(reader);
    input->channel_limits = limits;
  }
  return KILN_OK;
}

static void write_batching(const Plan *plan, Writer *writer) { write_u32(writer, plan->chooses_batches); }

static kiln_status read_batching(Reader *reader, Plan *plan) {
  plan->chooses_batches = read_u32(reader) && plan->batches[plan->batch_count - 1] == 1;
  return KILN_OK;
}

const RecordKind record_kinds[] = {
    {"TRGT", "its target", write_target, read_target},
    {"PREP", "its preprocessing", write_preprocess, read_preprocess},
    {"TEST", "its self-test", write_self_test, read_self_test},
    {"labl", "its labels", write_labels, read_labels},
    {"chan", "its outputs' layouts", write_channels, read_channels},
    {"orig", "its origin", write_origin, read_origin},
    {"gard", "its accuracy check", write_accuracy_check, read_accuracy_check},
    {"lims", "its inputs' limits", write_channel_limits, read_channel_limits},
    {"equl", "its equalised layers", write_equalised, read_equalised},
    {"bulk", "its choice of batch sizes", write_batching, read_batching},
    {NULL},
};
