// Compiles an engine's fallback.
#include "engine/fallback.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "graph/bind.h"

// The weights stay rounded to 8 bits, and a large input magnifies that. So the fallback has limits of its own, which
// are some times as wide.
static void widen_pair(float *low, float *high) {
  const double factor = 8, middle = ((double)*low + *high) / 2, reach = factor * (*high - middle);
  *low = (float)fmax(middle - reach, -FLT_MAX);
  *high = (float)fmin(middle + reach, FLT_MAX);
}

static kiln_status widen_limits(Graph *graph, Node *input) {
  InputAttributes *limits = &input->as.input;
  *limits = (InputAttributes){limits->low, limits->high, .takes_nan = true};
  widen_pair(&limits->low, &limits->high);
  if (!input->channel_limits) return KILN_OK;
  const size_t count = 2 * (size_t)shape_last(&input->shape);
  float *pairs = arena_copy(&graph->arena, input->channel_limits, count * sizeof(float));
  for (size_t i = 0; pairs && i < count; i += 2) widen_pair(pairs + i, pairs + i + 1);
  input->channel_limits = pairs;
  return pairs ? KILN_OK : error_status();
}

// Weights keep the values that the plan rounded them to.
static kiln_status widen_to_fp32(Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    if (node->op == OP_INPUT) TRY(widen_limits(graph, node));
    if (node->type != KILN_FLOAT16 && !node_is_quantized(node)) continue;
    if (node->op == OP_CONSTANT) {
      float *values = ARENA_NEW(&graph->arena, float, node_elements(node));
      if (!values) return error_status();
      constant_to_floats(node, values);
      node->data = values;
    }
    node->type = KILN_FLOAT32;
    node->quantization = (Quantization){0};
  }
  return KILN_OK;
}

// INT8 scales a ReLU6's channels up and leaves its limit at 6, which is right only within the calibrated range.
static kiln_status scale_limit(Graph *graph, Node *clamp, const float *factors) {
  if (!node_is_map(clamp, MAP_CLAMP) || isinf(clamp->as.map.b)) return KILN_OK;
  Shape shape = {.rank = clamp->shape.rank};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = axis < shape.rank - 1 ? 1 : shape_last(&clamp->shape);
  void *limits;
  Node **inputs = ARENA_NEW(&graph->arena, Node *, 2);
  if (!inputs) return error_status();
  inputs[0] = graph_add(graph, &(Node){OP_MAP, .as.map = {MAP_CLAMP, clamp->as.map.a, INFINITY}, clamp->inputs, 1});
  inputs[1] = graph_add_constant(graph, KILN_FLOAT32, &shape, &limits);
  if (!inputs[0] || !inputs[1]) return error_status();
  for (int64_t c = 0; c < shape_last(&shape); c++) ((float *)limits)[c] = clamp->as.map.b * factors[c];
  clamp->as.map = (Map){MAP_MINIMUM};
  clamp->inputs = inputs;
  clamp->input_count = 2;
  return KILN_OK;
}

static kiln_status undo_reduction(const Plan *plan, Graph *graph) {
  TRY(widen_to_fp32(graph));
  for (size_t i = 0; i < plan->equalised.count; i++)
    TRY(scale_limit(graph, graph->nodes.items[plan->equalised.items[i].node->index], plan->equalised.items[i].factors));
  return graph->nodes.count > plan->graph->nodes.count ? graph_tidy(graph) : KILN_OK;
}

static kiln_status make_fp32_graph(kiln_engine *engine) {
  if (engine->fp32_graph) return KILN_OK;
  TRY(plan_file_restore(engine->plan.file));
  Graph *graph = graph_copy(engine->plan.graph, 0);
  if (!graph || undo_reduction(&engine->plan, graph) != KILN_OK) {
    graph_free(graph);
    return error_status();
  }
  engine->fp32_graph = graph;
  return KILN_OK;
}

static kiln_status compile(const kiln_engine *engine, const Specialization *specialization, const Fallback *donor,
                           Fallback *fallback) {
  const bool is_unbound = engine_binds_counts(engine) || (engine->has_free_sizes && !specialization->values);
  if (specialization->values && !is_unbound &&
      !(fallback->bound = graph_bind(engine->fp32_graph, specialization->values, 0)))
    return error_status();
  CompileRequest request = specialization_request(engine, specialization);
  request.graph = fallback->bound ? fallback->bound : engine->fp32_graph;
  request.direct_convolutions = true;
  request.donor = donor ? donor->program : NULL;
  if (engine->first_is_template && !donor && specialization == engine->cache.permanent.items[0] && request.sizes)
    request.workspace = 0;
  fallback->backend = donor ? donor->backend : engine->device.backend;
  const kiln_status status = fallback->backend->compile(&request, &fallback->program);

  if (status == KILN_OK || !engine->device.has_own_memory || is_unbound) return status;
  fallback->backend = &cpu_backend;
  request.donor = NULL;
  return cpu_backend.compile(&request, &fallback->program);
}

// Where sizes can share weights, the first specialization's fallback packs them for all the others. On a GPU that one
// needs a compiler, without which each size falls back on the CPU.
static kiln_status provide(kiln_engine *engine, Specialization *specialization) {
  if (specialization->fallback) return KILN_OK;
  Specialization *first = engine->cache.permanent.items[0];
  TRY(make_fp32_graph(engine));
  const bool may_borrow = sizes_share_kernels(engine) && specialization != first;
  const bool borrows = may_borrow && provide(engine, first) == KILN_OK;
  Fallback *fallback = HEAP_NEW(Fallback, 1);
  if (!fallback || compile(engine, specialization, borrows ? first->fallback : NULL, fallback) != KILN_OK) {
    fallback_free(fallback);
    return error_status();
  }
  specialization->fallback = fallback;
  return KILN_OK;
}

kiln_status engine_fallback(kiln_engine *engine, Specialization *specialization, const Fallback **fallback) {
  pthread_mutex_lock(&engine->fallback_lock);
  const kiln_status status = provide(engine, specialization);
  *fallback = specialization->fallback;
  pthread_mutex_unlock(&engine->fallback_lock);
  return status;
}

void fallback_free(Fallback *fallback) {
  if (!fallback) return;
  if (fallback->program) fallback->backend->release(fallback->program);
  graph_free(fallback->bound);
  free(fallback);
}
