// A plan with fixed sizes stores what its backend saved. One with free sizes stores a record for each built size: the
// symbols' values, a length, and what the backend saved. The record of a program for every size comes first, and has
// no values; it is empty if the backend takes free sizes and could not take these.
#include "engine/built_sizes.h"

#include <string.h>

#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/processors.h"
#include "lower/partitions.h"
#include "plan/sections.h"

static bool is_unbound(const Specialization *built) { return !built->sizes.of[BATCH_SYMBOL]; }

static Span find_saved(const kiln_engine *engine, const Specialization *wanted) {
  const Plan *plan = &engine->plan;
  Reader reader = {{0}};
  for (size_t i = 0; i < plan->kernels.count; i++)
    if (strcmp(plan->kernels.items[i].backend, engine->device.backend->name) == 0)
      reader.rest = plan->kernels.items[i].bytes;
  if (!engine->has_free_sizes) return reader.rest;
  if (engine->device.backend->takes_free_sizes) {
    const Span unbound = read_span(&reader, read_u64(&reader));
    if (is_unbound(wanted)) return reader.failed ? (Span){0} : unbound;
  }
  while (reader.rest.size && !reader.failed) {
    const SymbolValues stored = symbol_values_read(&reader, &engine->sizes);
    const Span bytes = read_span(&reader, read_u64(&reader));
    if (!reader.failed && sizes_are_equal(&stored, &wanted->sizes)) return bytes;
  }
  return (Span){0};
}

static kiln_status save_record(const kiln_engine *engine, const Specialization *built, Writer *saved) {
  Writer bytes = {0};
  const kiln_status status = engine->device.backend->save(built->program, &bytes);
  if (!is_unbound(built)) symbol_values_write(&engine->sizes, &built->sizes, saved);
  write_u64(saved, bytes.size);
  write_bytes(saved, bytes.data, bytes.size);
  writer_free(&bytes);
  return status;
}

kiln_status built_sizes_save(const kiln_engine *engine, Writer *saved) {
  const Backend *backend = engine->device.backend;
  if (!engine->has_free_sizes)
    TRY(backend->save(engine->program, saved));
  else if (backend->takes_free_sizes && !engine->first_is_template)
    write_u64(saved, 0);
  for (size_t i = 0; engine->has_free_sizes && i < engine->cache.permanent.count; i++)
    TRY(save_record(engine, engine->cache.permanent.items[i], saved));
  return writer_status(saved);
}

static void drop_from_file(void *file, const Node *constant) {
  plan_file_drop(file, (Span){constant->data, node_bytes(constant)});
}

// It takes over the specialization, which is NULL after a failure.
static kiln_status compile(kiln_engine *engine, Specialization *built, const kiln_open_options *options,
                           kiln_tune tune) {
  if (!built || LIST_PUSH(&engine->cache.permanent, built) != KILN_OK) {
    specialization_free(engine, built);
    return error_status();
  }
  built->is_permanent = true;
  CompileRequest request = specialization_request(engine, built);
  request.callbacks = options->callbacks;
  request.tune = tune;
  request.is_built_for = true;
  request.saved = find_saved(engine, built);
  request.borrowed = engine->borrowed;
  if (engine->plan.file && !engine->has_free_sizes)
    request.weight_owner = (WeightOwner){drop_from_file, engine->plan.file};
  // Each is the next one's donor, so that no weights are packed twice in the same form.
  if (engine->program) request.donor = engine->cache.permanent.items[engine->cache.permanent.count - 2]->program;
  if (engine->first_is_template && !engine->program) request.workspace = 0;
  if (engine->device.backend->compile(&request, &built->program) != KILN_OK)
    return built->values ? error_at_sizes(engine, &built->sizes) : error_status();
  if (!engine->program) engine->program = built->program;
  return KILN_OK;
}

static kiln_status compile_at(kiln_engine *engine, const SymbolValues *sizes, const kiln_open_options *options,
                              kiln_tune tune) {
  for (size_t i = 0; i < engine->cache.permanent.count; i++)
    if (sizes_are_equal(&engine->cache.permanent.items[i]->sizes, sizes)) return KILN_OK;
  return compile(engine, specialization_bind(engine, sizes, engine->built_counts), options, tune);
}

// In the form that runs give them: a symbol that no input has is 1.
static SymbolValues as_given_by_inputs(const kiln_engine *engine, const SymbolValues *wanted) {
  SymbolValues sizes = engine->unit_sizes;
  const PortList *inputs = &engine->plan.graph->inputs;
  for (int32_t symbol = 0; engine->partition && symbol < MAX_SYMBOLS; symbol++)
    if (engine->partition->symbols >> symbol & 1) sizes.of[symbol] = max64(wanted->of[symbol], 1);
  for (size_t i = 0; i < inputs->count; i++) {
    const Shape *shape = &inputs->items[i].node->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
      const int32_t symbol = size_symbol_number(&engine->sizes, shape->dims[axis]);
      if (symbol >= 0) sizes.of[symbol] = max64(wanted->of[symbol], 1);
    }
  }
  return sizes;
}

static Specialization *bind_nearest(const kiln_engine *engine, SymbolValues sizes) {
  sizes = as_given_by_inputs(engine, &sizes);
  if (size_rules_satisfy(&engine->sizes, &engine->rules, &sizes) != KILN_OK) return NULL;
  return specialization_bind(engine, &sizes, engine->built_counts);
}

SymbolValues built_sizes_usual(const kiln_engine *engine, int halvings) {
  enum { USUAL_LENGTH = 128, USUAL_PICTURE_SIDE = 512, USUAL_VOLUME_SIDE = 32 };
  const int32_t samples = graph_samples_symbol(engine->plan.graph);
  int most_axes = 0;
  for (int32_t i = 0; i < engine->input_count; i++) {
    int axes = 0;
    for (int axis = engine->inputs[i].batched || samples; axis < MAX_RANK; axis++)
      axes += !!engine->inputs[i].size_names[axis];
    most_axes = (int)max64(most_axes, axes);
  }
  const int64_t side = most_axes == 1 ? USUAL_LENGTH : most_axes == 2 ? USUAL_PICTURE_SIDE : USUAL_VOLUME_SIDE;
  SymbolValues sizes;
  for (int symbol = 0; symbol < MAX_SYMBOLS; symbol++)
    sizes.of[symbol] = symbol == samples ? 1 : max64(side >> halvings, 1);
  return sizes;
}

// With no sizes to tune for, the kernels are chosen for a usual length, picture or volume. That size is never run, and
// costs no working memory. A partition is told the whole's usual sizes, as its self-test's.
static Specialization *bind_template(const kiln_engine *engine) {
  enum { MOST_HALVINGS = 9 };
  for (int halvings = 0; !engine->partition && halvings <= MOST_HALVINGS; halvings++) {
    const SymbolValues sizes = built_sizes_usual(engine, halvings);
    Specialization *bound = bind_nearest(engine, sizes);
    if (bound || error_status() == KILN_ERROR_MEMORY) return bound;
  }
  return bind_nearest(engine, engine->plan.self_test.sizes);
}

// It has the graph as it is, and its sizes are all 0. A network that the backend cannot take so is compiled for each
// size.
static kiln_status compile_unbound(kiln_engine *engine, const kiln_open_options *options, kiln_tune tune) {
  Specialization *unbound = HEAP_NEW(Specialization, 1);
  if (unbound) *unbound = (Specialization){.graph = engine->plan.graph, .batch_count = engine->plan.batch_count};
  const kiln_status status = compile(engine, unbound, options, tune);
  engine->first_is_template = status == KILN_OK;
  if (status != KILN_ERROR_UNSUPPORTED || engine_binds_counts(engine)) return status;
  report(options->callbacks, KILN_LOG_NOTICE, "each new size will be compiled when it first comes: %s",
         kiln_error_message());
  size_cache_clear(engine);
  return KILN_OK;
}

kiln_status built_sizes_compile(kiln_engine *engine, const kiln_open_options *options, kiln_tune tune) {
  const Plan *plan = &engine->plan;
  engine->threads = options->threads ? options->threads : processor_count();
  const Backend *backend = engine->device.backend;
  const bool selects_at_each_size = backend->rebind && !backend->takes_free_sizes;
  engine->first_is_template = engine->has_free_sizes && selects_at_each_size && !plan->tuned_sizes.count;
  if (!engine->has_free_sizes) return compile_at(engine, &engine->unit_sizes, options, tune);
  if (engine->first_is_template) return compile(engine, bind_template(engine), options, KILN_TUNE_NONE);
  if (backend->takes_free_sizes) TRY(compile_unbound(engine, options, tune));
  // Given counts are seldom those that it is built with.
  for (size_t i = 0; i < plan->tuned_sizes.count && !(engine->first_is_template && engine->built_counts); i++) {
    const SymbolValues sizes = as_given_by_inputs(engine, &plan->tuned_sizes.items[i]);
    TRY(compile_at(engine, &sizes, options, tune));
  }
  if (selects_at_each_size || engine->first_is_template) return KILN_OK;
  // A GPU with no compiler must still be able to run the self-test.
  SymbolValues tested = as_given_by_inputs(engine, &plan->self_test.sizes);
  TRY(size_rules_satisfy(&engine->sizes, &engine->rules, &tested));
  return compile_at(engine, &tested, options, KILN_TUNE_NONE);
}
