// Making, opening, saving and describing engines.
#include "engine/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/destination.h"
#include "base/file.h"
#include "base/options.h"
#include "engine/built_sizes.h"
#include "engine/partitions/partitions.h"
#include "graph/bind.h"
#include "graph/counts.h"
#include "plan/ports.h"

static kiln_status describe_ports(kiln_engine *engine) {
  Plan *plan = &engine->plan;
  engine->input_count = ports_fed(plan->graph);
  engine->output_count = ports_received(plan->graph);
  engine->inputs = ports_describe(plan->graph, &plan->graph->inputs, &plan->arena);
  engine->outputs = ports_describe(plan->graph, &plan->graph->outputs, &plan->arena);
  if (!engine->inputs || !engine->outputs) return error_status();
  for (int i = 0; plan->labels && i < engine->output_count; i++) {
    engine->outputs[i].labels = plan->labels[i].names;
    engine->outputs[i].label_count = plan->labels[i].count;
  }
  return KILN_OK;
}

static kiln_status set_up_free_sizes(kiln_engine *engine) {
  Graph *graph = engine->plan.graph;
  const Partition *partition = engine->partition;
  engine->has_free_sizes =
      partition ? partition->symbols || partition->given_counts.count : graph_has_free_sizes(graph);
  if (!engine->has_free_sizes && !graph_has_counts(graph)) return KILN_OK;
  for (int32_t i = 0; i < graph->sizes->symbol_count; i++) engine->unit_sizes.of[i] = 1;
  // A width of 1 or 3 must not make planes pass for channels.
  ImageInput image;
  if (graph->inputs.count &&
      preprocess_image_input(&engine->plan.preprocess, &graph->inputs.items[0].node->shape, &image) == KILN_OK)
    engine->plan.preprocess.planar |= image.planar;
  TRY(graph_find_rules(graph, &engine->rules));
  return sizes_copy(graph->sizes, &engine->sizes);
}

static kiln_status compile_on(kiln_engine *engine, const char *device, const kiln_open_options *options,
                              kiln_tune tune) {
  if (!engine->device.is_target) TRY(kiln_internal_find_device(device, engine->plan.backend, &engine->device));
  if (*engine->device.passed_over)
    report(options->callbacks, KILN_LOG_WARNING, "the GPU cannot be used: %s", engine->device.passed_over);
  const kiln_status status =
      (graph_has_cuts(engine->plan.graph) ? partitions_create : built_sizes_compile)(engine, options, tune);
  if (status != KILN_OK) size_cache_clear(engine);
  return status;
}

static kiln_status compile(kiln_engine *engine, const kiln_open_options *options, kiln_tune tune) {
  TRY(callbacks_check(options->callbacks));
  if (options->threads < 0) return fail(KILN_ERROR_ARGUMENT, "the number of threads is %d", options->threads);
  engine->borrowed = ARENA_NEW(&engine->plan.arena, bool, engine->plan.graph->nodes.count);
  if (!engine->borrowed) return error_status();
  const bool automatic = device_is_automatic(options->device) && !engine->device.is_target;
  kiln_status status = compile_on(engine, options->device, options, tune);
  if (status == KILN_ERROR_DEVICE && automatic && engine->device.has_own_memory) {
    report(options->callbacks, KILN_LOG_WARNING, "%s cannot be used: %s", engine->device.name, kiln_error_message());
    status = compile_on(engine, "cpu", options, tune);
  }
  TRY(status);
  const Program *program = engine->program;
  if (automatic)
    report(options->callbacks, KILN_LOG_NOTICE, "using %s (%s)", engine->device.name, program->description);
  if (program->arithmetic < engine->plan.precision)
    report(options->callbacks, KILN_LOG_NOTICE, "%s stores this network's weights in %s, but computes in %s",
           engine->device.name, precision_name(engine->plan.precision), precision_name(program->arithmetic));
  return KILN_OK;
}

kiln_engine *engine_from_plan(Plan *plan, const Partition *partition) {
  kiln_engine *engine = HEAP_NEW(kiln_engine, 1);
  if (!engine) return plan_free(plan), NULL;
  atomic_init(&engine->references, 1);
  pthread_mutex_init(&engine->fallback_lock, NULL);
  pthread_mutex_init(&engine->cache.lock, NULL);
  engine->partition = partition;
  engine->plan = *plan;
  *plan = (Plan){0};
  if (describe_ports(engine) == KILN_OK && set_up_free_sizes(engine) == KILN_OK) return engine;
  kiln_engine_close(engine);
  return NULL;
}

static kiln_status create_engine(Plan *plan, const kiln_open_options *options, kiln_tune tune,
                                 const FoundDevice *target, kiln_engine **result) {
  kiln_engine *engine = engine_from_plan(plan, NULL);
  if (!engine) return error_status();
  if (target) engine->device = *target;
  const kiln_status status = compile(engine, options, tune);
  if (status != KILN_OK) {
    kiln_engine_close(engine);
    return status;
  }
  // The reference is only for finding faults, so "auto" must not take it for a plan that it built.
  const char *name = engine->device.backend->name;
  if (!engine->plan.backend) engine->plan.backend = name == reference_backend.name ? cpu_backend.name : name;
  *result = engine;
  return KILN_OK;
}

kiln_status kiln_internal_create_engine(Plan *plan, const kiln_open_options *options, kiln_tune tune,
                                        kiln_engine **engine) {
  return create_engine(plan, options, tune, NULL, engine);
}

kiln_status kiln_internal_create_target_engine(Plan *plan, const kiln_open_options *options, const FoundDevice *target,
                                               kiln_engine **engine) {
  return create_engine(plan, options, KILN_TUNE_NONE, target, engine);
}

kiln_status kiln_internal_test_extra_batch(kiln_engine *engine, const kiln_callbacks *callbacks) {
  const int32_t extra = engine->program->extra_batch;
  return extra ? self_test_check(&engine->plan.self_test, engine->plan.graph, engine, extra, callbacks) : KILN_OK;
}

// Kernels that were built on this kind of device passed the self-test then; any others must pass it now. On a GPU each
// batch size has kernels of its own.
static kiln_status test_new_kernels(kiln_engine *engine, const kiln_callbacks *callbacks) {
  const Plan *plan = &engine->plan;
  if (engine->program->restored && !engine->program->never_ran) return KILN_OK;
  if (!engine->program->restored)
    report(callbacks, KILN_LOG_NOTICE,
           "the plan has no kernels for this %s, so it runs untuned; build it here for full speed",
           engine->device.backend->name);
  if (!engine->device.has_own_memory) return self_test_check(&plan->self_test, plan->graph, engine, 1, callbacks);
  for (int i = 0; i < plan->batch_count; i++)
    TRY(self_test_check(&plan->self_test, plan->graph, engine, plan->batches[i], callbacks));
  TRY(kiln_internal_test_extra_batch(engine, callbacks));
  if (engine->program->never_ran)
    report(callbacks, KILN_LOG_NOTICE, "the plan was built for a target, and its kernels pass their self-test here");
  return KILN_OK;
}

static kiln_status open_plan(Plan *plan, const kiln_open_options *options, kiln_engine **result) {
  kiln_engine *engine;
  TRY(kiln_internal_create_engine(plan, options, KILN_TUNE_NONE, &engine));
  const kiln_status status = test_new_kernels(engine, options->callbacks);
  if (status != KILN_OK) {
    kiln_engine_close(engine);
    return status;
  }
  // A new size may read any weight.
  if (!engine->has_free_sizes && !engine->partitions) plan_drop_weights(&engine->plan, engine->borrowed);
  *result = engine;
  return KILN_OK;
}

kiln_status kiln_engine_open(const char *path, const kiln_open_options *options, kiln_engine **engine) {
  if (!path || !engine) return fail(KILN_ERROR_ARGUMENT, "kiln_engine_open needs a path, and a place for the engine");
  kiln_open_options complete;
  Plan plan;
  TRY(options_complete(options, &complete, sizeof complete));
  TRY(plan_open(path, &plan));
  return open_plan(&plan, &complete, engine) == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status kiln_engine_open_memory(const void *plan, size_t bytes, const kiln_open_options *options,
                                    kiln_engine **engine) {
  if (!plan || !engine)
    return fail(KILN_ERROR_ARGUMENT, "kiln_engine_open_memory needs a plan, and a place for the engine");
  kiln_open_options complete;
  Plan opened;
  TRY(options_complete(options, &complete, sizeof complete));
  TRY(plan_open_memory((Span){plan, bytes}, &opened));
  return open_plan(&opened, &complete, engine);
}

static kiln_status make_image(const kiln_engine *engine, PlanImage *image) {
  const Backend *backend = engine->device.backend;
  Writer saved = {0};
  kiln_status status = (engine->partitions ? partitions_save : built_sizes_save)(engine, &saved);
  if (status == KILN_OK) status = plan_write(&engine->plan, &(SavedKernels){backend->name, writer_span(&saved)}, image);
  writer_free(&saved);
  return status;
}

kiln_status kiln_engine_save(const kiln_engine *engine, const char *path) {
  if (!engine || !path) return fail(KILN_ERROR_ARGUMENT, "kiln_engine_save needs an engine and a path");
  PlanImage image = {0};
  kiln_status status = destination_check(path, KILN_PRODUCT_PLAN, &engine->plan.sources);
  if (status == KILN_OK) status = make_image(engine, &image);
  if (status == KILN_OK) status = file_replace(path, image.parts.items, image.parts.count);
  plan_image_free(&image);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

kiln_status kiln_engine_save_memory(const kiln_engine *engine, void *plan, size_t capacity, size_t *bytes) {
  if (!engine || !bytes)
    return fail(KILN_ERROR_ARGUMENT, "kiln_engine_save_memory needs an engine, and a place for the size");
  PlanImage image = {0};
  kiln_status status = make_image(engine, &image);
  if (status == KILN_OK && plan && capacity < image.size)
    status = fail(KILN_ERROR_ARGUMENT, "the plan takes %zu bytes, but there is room for %zu", image.size, capacity);
  if (status == KILN_OK) {
    uint8_t *next = plan;
    for (size_t i = 0; plan && i < image.parts.count; i++) {
      memcpy(next, image.parts.items[i].data, image.parts.items[i].size);
      next += image.parts.items[i].size;
    }
    *bytes = image.size;
  }
  plan_image_free(&image);
  return status;
}

void kiln_engine_close(kiln_engine *engine) {
  if (!engine || atomic_fetch_sub(&engine->references, 1) > 1) return;
  size_cache_clear(engine);
  partitions_free(engine->partitions);
  graph_free(engine->fp32_graph);
  sizes_free(&engine->sizes);
  free(engine->rules.items);
  pthread_mutex_destroy(&engine->cache.lock);
  pthread_mutex_destroy(&engine->fallback_lock);
  plan_free(&engine->plan);
  free(engine);
}

int32_t kiln_engine_input_count(const kiln_engine *engine) { return engine ? engine->input_count : 0; }
int32_t kiln_engine_output_count(const kiln_engine *engine) { return engine ? engine->output_count : 0; }

const kiln_tensor_info *kiln_engine_input(const kiln_engine *engine, int32_t index) {
  return index >= 0 && index < kiln_engine_input_count(engine) ? &engine->inputs[index] : NULL;
}

const kiln_tensor_info *kiln_engine_output(const kiln_engine *engine, int32_t index) {
  return index >= 0 && index < kiln_engine_output_count(engine) ? &engine->outputs[index] : NULL;
}

const char *kiln_engine_device(const kiln_engine *engine) { return engine ? engine->device.name : ""; }
kiln_precision kiln_engine_precision(const kiln_engine *engine) {
  return engine ? engine->plan.precision : KILN_PRECISION_FP32;
}
int kiln_engine_is_stateful(const kiln_engine *engine) { return engine && engine->plan.graph->state_count > 0; }
