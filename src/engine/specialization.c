// Binds an engine's graph at given sizes.
#include "engine/specialization.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "engine/fallback.h"
#include "engine/frames.h"
#include "engine/partitions/executor.h"
#include "graph/bind.h"

bool sizes_are_equal(const SymbolValues *a, const SymbolValues *b) { return memcmp(a, b, sizeof *a) == 0; }

bool specialization_is_at(const kiln_engine *engine, const Specialization *specialization, const SymbolValues *sizes,
                          const int32_t *counts) {
  return sizes_are_equal(&specialization->sizes, sizes) &&
         (!counts || memcmp(specialization->counts, counts, engine->sizes.counts.count * sizeof *counts) == 0);
}

kiln_status error_at_sizes(const kiln_engine *engine, const SymbolValues *sizes) {
  const uint32_t symbols = engine->partition ? engine->partition->symbols : UINT32_MAX;
  if (!engine->has_free_sizes || !symbols) return error_status();
  Writer text = {0};
  for (int32_t i = BATCH_SYMBOL + 1; i < engine->sizes.symbol_count; i++)
    if (symbols >> i & 1)
      write_format(&text, "%s%s=%lld", text.size ? ", " : "", engine->sizes.names[i], (long long)sizes->of[i]);
  const kiln_status status = error_context("at %s", writer_text(&text));
  writer_free(&text);
  return status;
}

// A large picture may fit alone where the largest batch of them would not. Runs are then split into smaller batches.
static int32_t count_fitting_batches(const Plan *plan, const Graph *graph) {
  int32_t count = plan->batch_count;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    while (count && node->shape.batched && node_elements(node) * plan->batches[count - 1] > LIMIT_TENSOR_ELEMENTS)
      count--;
  }
  return count;
}

bool engine_binds_counts(const kiln_engine *engine) { return engine->partition && engine->partition->own_counts.count; }

// Its backend binds the graph itself, so this one only has the greatest shapes. The rules on counts wait for the run.
static kiln_status bind_to_bounds(const kiln_engine *engine, Specialization *specialization) {
  const size_t count = engine->sizes.expressions.count;
  int32_t *counts = HEAP_NEW(int32_t, engine->sizes.counts.count);
  bool *is_given = HEAP_NEW(bool, engine->sizes.counts.count);
  double *least = HEAP_NEW(double, count);
  kiln_status status = counts && is_given && least ? KILN_OK : error_status();
  for (size_t i = 0; status == KILN_OK && i < engine->sizes.counts.count; i++) counts[i] = -1;
  for (size_t i = 0; status == KILN_OK && i < engine->partition->given_counts.count; i++) {
    const int32_t number = engine->partition->given_counts.items[i];
    counts[number] = specialization->counts[number];
    is_given[number] = true;
  }
  if (status == KILN_OK) {
    sizes_evaluate_bounds_with(&engine->sizes, &specialization->sizes, counts, least, specialization->values);
    status = size_rules_check_counts(&engine->sizes, &engine->rules, is_given, specialization->values);
  }
  free(counts);
  free(is_given);
  free(least);
  TRY(status);
  specialization->graph = graph_copy_at(engine->plan.graph, specialization->values, 0);
  return specialization->graph ? KILN_OK : error_at_sizes(engine, &specialization->sizes);
}

static kiln_status bind_graph(const kiln_engine *engine, Specialization *specialization) {
  specialization->values = HEAP_NEW(double, engine->sizes.expressions.count);
  if (!specialization->values) return error_status();
  TRY(size_rules_check(&engine->sizes, &engine->rules, &specialization->sizes, specialization->values));
  if (specialization->counts && !engine_binds_counts(engine)) {
    sizes_evaluate_with(&engine->sizes, &specialization->sizes, specialization->counts, specialization->values);
    TRY(size_rules_check_counts(&engine->sizes, &engine->rules, NULL, specialization->values));
  }
  if (engine->partitions) return partitions_bind(engine, specialization);
  if (engine_binds_counts(engine))
    TRY(bind_to_bounds(engine, specialization));
  else if (!(specialization->graph = graph_bind(engine->plan.graph, specialization->values, 0)))
    return error_at_sizes(engine, &specialization->sizes);
  specialization->batch_count = count_fitting_batches(&engine->plan, specialization->graph);
  return KILN_OK;
}

static kiln_status keep_counts(const kiln_engine *engine, Specialization *specialization, const int32_t *counts) {
  if (!counts) return KILN_OK;
  if (!(specialization->counts = HEAP_NEW(int32_t, engine->sizes.counts.count))) return error_status();
  memcpy(specialization->counts, counts, engine->sizes.counts.count * sizeof *counts);
  return KILN_OK;
}

Specialization *specialization_bind(const kiln_engine *engine, const SymbolValues *sizes, const int32_t *counts) {
  Specialization *specialization = HEAP_NEW(Specialization, 1);
  if (!specialization) return NULL;
  *specialization = (Specialization){*sizes, .graph = engine->plan.graph, .batch_count = engine->plan.batch_count};
  if (!engine->has_free_sizes && !engine->partitions) return specialization;
  if (keep_counts(engine, specialization, counts) == KILN_OK && bind_graph(engine, specialization) == KILN_OK)
    return specialization;
  specialization_free(engine, specialization);
  return NULL;
}

CompileRequest specialization_request(const kiln_engine *engine, const Specialization *specialization) {
  static const int32_t one = 1;
  return (CompileRequest){
      .graph = engine_binds_counts(engine) ? engine->plan.graph : specialization->graph,
      .batches = specialization->batch_count ? engine->plan.batches : &one,
      .batch_count = specialization->batch_count ? specialization->batch_count : 1,
      .chooses_batches = engine->plan.chooses_batches && !engine->has_free_sizes,
      .device_index = engine->device.index,
      .threads = engine->threads,
      .tune = KILN_TUNE_NONE,
      .workspace = engine->plan.workspace,
      .takes_frames = frames_go_to_device(engine),
      .target = engine->device.is_target ? engine->device.name : NULL,
      .sizes = specialization->values ? &specialization->sizes : NULL,
      .counts = specialization->counts,
  };
}

void specialization_free(const kiln_engine *engine, Specialization *specialization) {
  if (!specialization) return;
  fallback_free(specialization->fallback);
  if (specialization->program) engine->device.backend->release(specialization->program);
  if (specialization->graph != engine->plan.graph) graph_free((Graph *)specialization->graph);
  free(specialization->values);
  free(specialization->counts);
  free(specialization);
}
