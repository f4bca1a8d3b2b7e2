// Builds and saves the engines of the partitions.
#include "engine/partitions/partitions.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "engine/built_sizes.h"
#include "engine/frames.h"
#include "engine/partitions/executor.h"
#include "graph/counts.h"

// What a partition's engine is built for.
typedef struct Recipe {
  const SymbolValues *tuned;
  size_t tuned_count;
  SymbolValues usual;  // for when there are none
  const int32_t *counts;
  kiln_open_options options;
  kiln_tune tune;
} Recipe;

// ---- Saved kernels: for each partition its fingerprint, a length, and what its engine saved

// Another version may cut the graph elsewhere, and kernels must never be taken for another partition's.
static uint64_t fingerprint(const Partition *partition) {
  const size_t count = partition->graph->nodes.count;
  const uint64_t nodes =
      hash_bytes(partition->origins, count * sizeof *partition->origins, (uint64_t)partition->number);
  return nodes + partition->outputs.count;
}

static Span find_saved(const kiln_engine *whole, const Partition *partition) {
  const Plan *plan = &whole->plan;
  const uint64_t wanted = fingerprint(partition);
  Reader reader = {{0}};
  for (size_t i = 0; i < plan->kernels.count; i++)
    if (strcmp(plan->kernels.items[i].backend, whole->device.backend->name) == 0)
      reader.rest = plan->kernels.items[i].bytes;
  while (reader.rest.size && !reader.failed) {
    const uint64_t stored = read_u64(&reader);
    const Span bytes = read_span(&reader, read_u64(&reader));
    if (!reader.failed && stored == wanted) return bytes;
  }
  return (Span){0};
}

kiln_status partitions_save(const kiln_engine *engine, Writer *saved) {
  Partitions *partitions = engine->partitions;
  kiln_status status = KILN_OK;
  pthread_mutex_lock(&partitions->lock);
  for (size_t i = 0; i < partitions->partitioning.partitions.count && status == KILN_OK; i++) {
    if (!partitions->engines[i]) continue;
    Writer bytes = {0};
    status = built_sizes_save(partitions->engines[i], &bytes);
    write_u64(saved, fingerprint(partitions->partitioning.partitions.items[i]));
    write_u64(saved, bytes.size);
    write_bytes(saved, bytes.data, bytes.size);
    writer_free(&bytes);
  }
  pthread_mutex_unlock(&partitions->lock);
  return status == KILN_OK ? writer_status(saved) : status;
}

// ---- One partition

static SymbolValues with_one_sample(const Partition *partition, SymbolValues sizes) {
  if (partition->samples_symbol) sizes.of[partition->samples_symbol] = 1;
  return sizes;
}

// The fallback finds these by their nodes.
static kiln_status copy_equalised(const Plan *whole, const Partition *partition, Plan *plan) {
  for (size_t i = 0; i < whole->equalised.count; i++) {
    EqualisedLayer layer = whole->equalised.items[i];
    const int32_t index = layer.node->index;
    for (size_t j = 0; j < plan->graph->nodes.count; j++) {
      layer.node = plan->graph->nodes.items[j];
      if (partition->origins[j] == index && layer.node->op == OP_MAP) TRY(LIST_PUSH(&plan->equalised, layer));
    }
  }
  return KILN_OK;
}

static kiln_status make_plan(const kiln_engine *engine, const Partition *partition, const Recipe *recipe, Plan *plan) {
  const Plan *whole = &engine->plan;
  *plan = (Plan){graph_copy(partition->graph, 0), whole->precision, .batches = {1}, .batch_count = 1,
                 .workspace = whole->workspace};
  if (!plan->graph) return error_status();
  if (graph_has_free_batch(plan->graph)) {
    memcpy(plan->batches, whole->batches, sizeof plan->batches);
    plan->batch_count = whole->batch_count;
  }
  if (partition == engine->partitions->intake) plan->preprocess = whole->preprocess;
  plan->self_test.sizes = recipe->usual;
  for (size_t i = 0; i < recipe->tuned_count; i++) TRY(LIST_PUSH(&plan->tuned_sizes, recipe->tuned[i]));
  TRY(LIST_PUSH(&plan->kernels, (SavedKernels){engine->device.backend->name, find_saved(engine, partition)}));
  return copy_equalised(whole, partition, plan);
}

// A branch need not take every size that the whole is tuned for.
static kiln_status drop_unfit_sizes(kiln_engine *engine) {
  size_t kept = 0;
  for (size_t i = 0; engine->has_free_sizes && i < engine->plan.tuned_sizes.count; i++) {
    Specialization *bound = specialization_bind(engine, &engine->plan.tuned_sizes.items[i], engine->built_counts);
    if (!bound && error_status() == KILN_ERROR_MEMORY) return KILN_ERROR_MEMORY;
    if (bound) engine->plan.tuned_sizes.items[kept++] = engine->plan.tuned_sizes.items[i];
    specialization_free(engine, bound);
  }
  engine->plan.tuned_sizes.count = kept;
  return KILN_OK;
}

static kiln_status compile(kiln_engine *engine, const Recipe *recipe) {
  const size_t bytes = engine->sizes.counts.count * sizeof *recipe->counts;
  if (engine->partition->given_counts.count &&
      !(engine->built_counts = arena_copy(&engine->plan.arena, recipe->counts, bytes)))
    return error_status();
  TRY(drop_unfit_sizes(engine));
  return built_sizes_compile(engine, &recipe->options, engine->built_counts ? KILN_TUNE_NONE : recipe->tune);
}

static kiln_engine *build(const kiln_engine *whole, const Partition *partition, const Recipe *recipe) {
  Plan plan;
  if (make_plan(whole, partition, recipe, &plan) != KILN_OK) return plan_free(&plan), NULL;
  kiln_engine *engine = engine_from_plan(&plan, partition);
  if (!engine) return NULL;
  engine->device = whole->partitions->device;
  if (compile(engine, recipe) == KILN_OK) return engine;
  kiln_engine_close(engine);
  return NULL;
}

kiln_engine *partitions_engine(const kiln_engine *whole, const Partition *partition, const SymbolValues *symbols,
                               const int32_t *counts) {
  Partitions *partitions = whole->partitions;
  const Recipe recipe = {symbols,
                         1,
                         *symbols,
                         counts,
                         {sizeof recipe.options, .threads = partitions->engines[partitions->anchor->number]->threads},
                         KILN_TUNE_NONE};
  pthread_mutex_lock(&partitions->lock);
  kiln_engine **engine = &partitions->engines[partition->number];
  if (!*engine) *engine = build(whole, partition, &recipe);
  kiln_engine *found = *engine;
  pthread_mutex_unlock(&partitions->lock);
  return found;
}

// ---- All of them

// Any sizes that suit the partition will do for choosing its kernels and packing its weights. If none of these do, it
// is left for the first run that needs it.
static kiln_status build_ahead(const kiln_engine *whole, const Partition *partition, Recipe recipe, int32_t *counts) {
  static const int32_t tried_counts[] = {24, 1, NO_BOUND};
  const SymbolValues tried_sizes[] = {recipe.usual, whole->plan.self_test.sizes};
  SymbolValues tuned[PLAN_MAX_TUNED_SIZES];
  for (size_t i = 0; i < recipe.tuned_count; i++) tuned[i] = with_one_sample(partition, recipe.tuned[i]);
  recipe.tuned = tuned;
  recipe.counts = counts;
  memset(counts, 0, whole->sizes.counts.count * sizeof *counts);
  for (size_t s = 0; s < (partition->symbols ? COUNT_OF(tried_sizes) : 1); s++) {
    for (size_t c = 0; c < (partition->given_counts.count ? COUNT_OF(tried_counts) : 1); c++) {
      recipe.usual = with_one_sample(partition, tried_sizes[s]);
      for (size_t i = 0; i < partition->given_counts.count; i++) {
        const int32_t number = partition->given_counts.items[i];
        const Size bound = size_count_bound(partition->graph->sizes, number);
        counts[number] = tried_counts[c] < bound ? tried_counts[c] : bound == NO_BOUND ? 0 : (int32_t)bound;
      }
      if ((whole->partitions->engines[partition->number] = build(whole, partition, &recipe))) return KILN_OK;
      if (error_status() != KILN_ERROR_SHAPE && error_status() != KILN_ERROR_LIMIT) return error_status();
    }
  }
  return partition->symbols || partition->given_counts.count ? KILN_OK : error_status();
}

static void describe(Partitions *partitions) {
  Program *program = &partitions->program;
  *program = *partitions->engines[partitions->anchor->number]->program;
  program->max_samples = INT32_MAX;
  for (size_t i = 0; i < partitions->partitioning.partitions.count; i++) {
    const Program *own = partitions->engines[i] ? partitions->engines[i]->program : program;
    program->restored &= own->restored;
    program->never_ran |= own->never_ran;
    if (own->arithmetic > program->arithmetic) program->arithmetic = own->arithmetic;
  }
}

// What a backend has to say of the device, it says once, for the anchor.
static kiln_status build_all(kiln_engine *engine, AcceptsCount accepts_count, const kiln_open_options *options,
                             kiln_tune tune) {
  Partitions *partitions = engine->partitions;
  Partitioning *partitioning = &partitions->partitioning;
  static const Node scalar = {OP_INPUT, KILN_FLOAT32};
  const Graph *graph = engine->plan.graph;
  TRY(partitioning_create(graph, accepts_count, partitioning));
  if (frames_go_to_device(engine) &&
      !(partitions->intake = partition_add_copy(partitioning, graph->inputs.items[0].node)))
    return error_status();
  if (!(partitions->anchor = partition_add_copy(partitioning, &scalar))) return error_status();
  partitions->engines = HEAP_NEW(kiln_engine *, partitioning->partitions.count);
  int32_t *counts = ARENA_NEW(&partitioning->arena, int32_t, engine->sizes.counts.count);
  if (!partitions->engines || !counts) return error_status();

  const Plan *plan = &engine->plan;
  const bool needs_test_sizes = !partitions->device.backend->rebind || partitions->device.backend->takes_free_sizes;
  Recipe recipe = {plan->tuned_sizes.items, plan->tuned_sizes.count,
                   needs_test_sizes ? plan->self_test.sizes : built_sizes_usual(engine, 0), .options = *options,
                   KILN_TUNE_NONE};
  TRY(build_ahead(engine, partitions->anchor, recipe, counts));
  kiln_callbacks silent = KILN_CALLBACKS_INIT;
  if (options->callbacks) silent = *options->callbacks;
  silent.log = NULL;
  recipe.options.callbacks = &silent;
  recipe.options.threads = partitions->engines[partitions->anchor->number]->threads;
  recipe.tune = tune;
  for (int32_t i = 0; i < partitions->anchor->number; i++)
    TRY(build_ahead(engine, partitioning->partitions.items[i], recipe, counts));
  describe(partitions);
  return KILN_OK;
}

static kiln_status create(kiln_engine *engine, AcceptsCount accepts_count, const kiln_open_options *options,
                          kiln_tune tune) {
  Partitions *partitions = engine->partitions = HEAP_NEW(Partitions, 1);
  if (!partitions) return error_status();
  pthread_mutex_init(&partitions->lock, NULL);
  partitions->device = engine->device;
  if (build_all(engine, accepts_count, options, tune) != KILN_OK) {
    partitions_free(partitions);
    engine->partitions = NULL;
    return error_status();
  }
  partitions->backend = partitioned_backend;
  partitions->backend.name = engine->device.backend->name;
  engine->device.backend = &partitions->backend;
  engine->program = &partitions->program;
  return KILN_OK;
}

// A backend that accepts a count may still find that it cannot compile what depends on it. It can once that is known.
kiln_status partitions_create(kiln_engine *engine, const kiln_open_options *options, kiln_tune tune) {
  const AcceptsCount accepts_count =
      graph_has_counts(engine->plan.graph) ? engine->device.backend->accepts_count : NULL;
  const kiln_status status = create(engine, accepts_count, options, tune);
  if (!accepts_count || status == KILN_OK || status == KILN_ERROR_CANCELLED) return status;
  report(options->callbacks, KILN_LOG_DEBUG, "the host will bind every count: %s", kiln_error_message());
  return create(engine, NULL, options, tune);
}

void partitions_free(Partitions *partitions) {
  if (!partitions) return;
  for (size_t i = 0; partitions->engines && i < partitions->partitioning.partitions.count; i++)
    kiln_engine_close(partitions->engines[i]);
  free(partitions->engines);
  partitioning_free(&partitions->partitioning);
  pthread_mutex_destroy(&partitions->lock);
  free(partitions);
}
