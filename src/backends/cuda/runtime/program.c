// Reads an executable, and loads it on a GPU.
#include "backends/cuda/runtime/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/executable/binding.h"
#include "backends/cuda/runtime/staging.h"
#include "base/numbers.h"
#include "graph/bind.h"

static const double launch_and_wait_seconds = 7e-6;

static kiln_precision arithmetic_of(const Graph *graph, const Target *target) {
  kiln_precision lowest = KILN_PRECISION_FP32;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (node_is_quantized(graph->nodes.items[i]) && target->architecture >= FIRST_INT8_ARCHITECTURE)
      return KILN_PRECISION_INT8;
    if (graph->nodes.items[i]->type == KILN_FLOAT16) lowest = KILN_PRECISION_FP16;
  }
  return lowest;
}

static void describe(CudaProgram *program, const char *gpu) {
  static const char *const tiers[] = {[TIER_SIMT] = "SIMT", [TIER_MMA] = "mma.sync", [TIER_WGMMA] = "wgmma"};
  const Executable *executable = &program->executable;
  const Target *target = &executable->target;
  snprintf(program->base.description, sizeof program->base.description, "%s (sm_%d, %s)", gpu, target->architecture,
           tiers[target->tier]);
  program->base.arithmetic = arithmetic_of(program->graph, target);
  program->base.max_samples = executable->variants[executable->variant_count - 1].batch;
  program->base.never_ran = !executable->device_kind;
}

kiln_status cuda_program_read(const Graph *graph, Writer *saved, CudaProgram **result) {
  CudaProgram *program = HEAP_NEW(CudaProgram, 1);
  if (!program) {
    writer_free(saved);
    return error_status();
  }
  program->graph = graph;
  program->saved = *saved;
  *saved = (Writer){0};
  kiln_status status = writer_status(&program->saved);
  if (status == KILN_OK) status = executable_read(writer_span(&program->saved), &program->executable);
  if (status == KILN_OK) status = executable_check(&program->executable, graph);
  if (status == KILN_OK && cuda_program_is_template(program) && !(program->own_graph = graph_copy(graph, 0)))
    status = error_status();
  if (status != KILN_OK) {
    cuda_program_release(&program->base);
    return status;
  }
  describe(program, program->executable.target.name);
  *result = program;
  return KILN_OK;
}

// A variant may take fewer samples than its size, with the rest as padding.
static kiln_status split_batches(CudaProgram *program) {
  const int32_t most = program->base.max_samples;
  program->first_variant = HEAP_NEW(int32_t, (size_t)most + 1);
  double *costs = program->first_variant ? HEAP_NEW(double, (size_t)most + 1) : NULL;
  if (!costs) return error_status();
  for (int64_t samples = 1; samples <= most; samples++) {
    for (int32_t i = 0; i < program->executable.variant_count; i++) {
      const Variant *variant = &program->executable.variants[i];
      const double cost = launch_and_wait_seconds + variant->seconds + costs[max64(0, samples - variant->batch)];
      if (i && cost >= costs[samples]) continue;
      costs[samples] = cost;
      program->first_variant[samples] = i;
    }
  }
  free(costs);
  return KILN_OK;
}

// On an H100, driver 580 keeps 2.5 KB for good each time it loads a kernel with a system fence, as the transfer has.
static kiln_status load_modules(CudaProgram *program) {
  const Executable *executable = &program->executable;
  if (!(program->functions = HEAP_NEW(CudaFunction, executable->module_count))) return error_status();
  for (int32_t i = 0; i < executable->module_count; i++)
    TRY((i == executable->transfer.module ? function_load_once : function_load)(
        &program->device, &executable->modules[i], &program->functions[i]));
  return KILN_OK;
}

static kiln_status plan_transfers(CudaProgram *program) {
  const PortList *outputs = &program->graph->outputs;
  const bool narrows = program->device.mapped_bytes > 0;
  // Beyond its true size an output may hold anything, which must not pass for an overflow.
  const bool binds_counts = program->executable.variants[0].count_count;
  program->inputs_cross_as_fp16 = narrows && inputs_transfer_as_fp16(program->graph);
  if (!(program->outputs_cross_as_fp16 = HEAP_NEW(bool, outputs->count))) return error_status();
  for (size_t i = 0; i < outputs->count; i++)
    program->outputs_cross_as_fp16[i] = narrows && !binds_counts && output_transfers_as_fp16(outputs->items[i].node);
  return KILN_OK;
}

kiln_status cuda_program_load(CudaProgram *program, int32_t device_index, const CudaProgram *donor,
                              const kiln_callbacks *callbacks) {
  program->donor = donor;
  TRY(split_batches(program));
  TRY(device_open(device_index, &program->device));
  TRY(plan_transfers(program));
  describe(program, program->device.target.name);
  TRY(device_enter(&program->device));
  kiln_status status = program_upload_weights(program, callbacks);
  if (status == KILN_OK && !program->source) status = load_modules(program);
  device_leave(&program->device);
  return status;
}

// ---- Binding

// Each shape is the greatest that the counts allow. Of the nodes' contents only the tables of taps are needed.
static kiln_status bind_graph(const Graph *graph, const BindingRequest *request, Graph **bound) {
  const size_t count = graph->sizes->expressions.count;
  double *least = HEAP_NEW(double, 2 * count);
  if (!least) return error_status();
  sizes_evaluate_bounds_with(graph->sizes, request->sizes, request->counts, least, least + count);
  kiln_status status = (*bound = graph_copy_at(graph, least + count, 0)) ? KILN_OK : error_status();
  for (size_t i = 0; status == KILN_OK && i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_TAPS)
      status = node_bind((*bound)->nodes.items[i], least + count, &(*bound)->arena);
  free(least);
  return status;
}

static kiln_status bind_program(CudaProgram *program, BindingRequest request) {
  const CudaProgram *source = program->source;
  TRY(bind_graph(source->own_graph, &request, &program->own_graph));
  request.graph = program->graph = program->own_graph;
  TRY(executable_bind(&request, &program->executable));
  program->origins =
      arena_copy(&program->executable.arena, request.variants, (size_t)request.variant_count * sizeof(Variant *));
  if (!program->origins) return error_status();
  program->base.restored = source->base.restored;
  program->functions = source->functions;
  describe(program, program->executable.target.name);
  return source->device.context ? cuda_program_load(program, source->device.index, NULL, NULL) : KILN_OK;
}

kiln_status cuda_program_bind_variants(const CudaProgram *source, const SymbolValues *sizes, const int32_t *counts,
                                       const Variant *const *variants, int32_t count, CudaProgram **bound) {
  const size_t count_count = source->own_graph->sizes->counts.count;
  int32_t *known = HEAP_NEW(int32_t, count_count);
  CudaProgram *program = known ? HEAP_NEW(CudaProgram, 1) : NULL;
  if (!program) return free(known), error_status();
  for (size_t i = 0; i < count_count; i++) known[i] = counts ? counts[i] : 1;
  for (int32_t i = 0; i < variants[0]->count_count; i++) known[variants[0]->counts[i]] = -1;
  program->source = source;
  const kiln_status status = bind_program(
      program, (BindingRequest){&source->executable, source->weights, sizes, known, NULL, variants, count});
  free(known);
  if (status == KILN_OK)
    *bound = program;
  else
    cuda_program_release(&program->base);
  return status;
}

void cuda_program_release(Program *base) {
  CudaProgram *program = (CudaProgram *)base;
  if (program->source) program->functions = NULL;
  const bool entered = program->device.context && device_enter(&program->device) == KILN_OK;
  device_free(program->weights);
  for (int32_t i = 0; program->functions && i < program->executable.module_count; i++)
    function_unload(&program->functions[i]);
  if (entered) device_leave(&program->device);
  device_close(&program->device);
  free(program->functions);
  free(program->first_variant);
  free(program->weight_addresses);
  graph_free(program->own_graph);
  if (program->owns_source) cuda_program_release((Program *)&program->source->base);
  free(program->outputs_cross_as_fp16);
  executable_free(&program->executable);
  writer_free(&program->saved);
  free(program);
}
