// Compiles an engine's fallback.
#include "engine/fallback.h"

#include <pthread.h>
#include <stdlib.h>

#include "engine/frames.h"

// Weights keep the values that the plan rounded them to.
static kiln_status widen_to_fp32(Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    if (node->type != KILN_FLOAT16) continue;
    if (node->op == OP_CONSTANT) {
      float *values = ARENA_NEW(&graph->arena, float, node_elements(node));
      if (!values) return error_status();
      constant_to_floats(node, values);
      node->data = values;
    }
    node->type = KILN_FLOAT32;
  }
  return KILN_OK;
}

static kiln_status compile(const kiln_engine *engine, Fallback *fallback) {
  const Plan *plan = &engine->plan;
  TRY(plan_file_restore(plan->file));
  fallback->graph = graph_copy(plan->graph, 0);
  TRY(fallback->graph ? widen_to_fp32(fallback->graph) : error_status());
  const CompileRequest request = {
      .graph = fallback->graph,
      .batches = plan->batches,
      .batch_count = plan->batch_count,
      .device_index = engine->device.index,
      .threads = engine->program->threads,
      .tune = KILN_TUNE_NONE,
      .workspace = plan->workspace,
      .takes_frames = frames_go_to_device(engine),
      .plain_sums = true,
  };
  fallback->backend = engine->device.backend;
  const kiln_status status = fallback->backend->compile(&request, &fallback->program);
  if (status == KILN_OK || !engine->device.has_own_memory) return status;
  fallback->backend = &cpu_backend;
  return cpu_backend.compile(&request, &fallback->program);
}

kiln_status engine_fallback(kiln_engine *engine, const Fallback **result) {
  pthread_mutex_lock(&engine->fallback_lock);
  if (!engine->fallback) {
    Fallback *fallback = HEAP_NEW(Fallback, 1);
    if (fallback && compile(engine, fallback) == KILN_OK)
      engine->fallback = fallback;
    else
      fallback_free(fallback);
  }
  *result = engine->fallback;
  pthread_mutex_unlock(&engine->fallback_lock);
  return *result ? KILN_OK : error_status();
}

void fallback_free(Fallback *fallback) {
  if (!fallback) return;
  if (fallback->program) fallback->backend->release(fallback->program);
  graph_free(fallback->graph);
  free(fallback);
}
