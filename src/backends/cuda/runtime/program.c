// Compiles a program: kernels and weights for each batch size, then all the code at once, then the schedules.
#include "backends/cuda/runtime/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "backends/cuda/compile/choose.h"
#include "backends/cuda/runtime/frame.h"
#include "base/numbers.h"

static const double launch_and_wait_seconds = 7e-6;

static kiln_status make_variant(CudaProgram *program, const CompileRequest *request, Store *store, Variant *variant) {
  bool restored = false;
  TRY(network_create(&program->device.target, request->graph, variant->batch, &variant->network));
  const Tuning tuning = {&variant->network,  store,           request->tune, request->workspace,
                         request->callbacks, &program->device};
  TRY(choose_kernels(&tuning, &variant->kernels, &restored));
  program->base.restored &= restored;
  return device_weights_add(&program->weights, &variant->network, &variant->kernels);
}

kiln_status transfer_kernel_make(Kernel *kernel) {
  *kernel = (Kernel){"transfer", .blocks = 1, .threads = TRANSFER_THREADS};
  for (int i = 0; i < 5; i++) kernel_scratch(kernel, 0);
  emit(kernel, "#include \"transfer.cuh\"\nKERNEL(%d, 1) { transfer(a.p0, a.p1, a.p2, a.p3, a.p4); }\n",
       TRANSFER_THREADS);
  return kernel_finish(kernel);
}

// A variant may take fewer samples than its size, with the rest as padding.
static kiln_status find_covers(CudaProgram *program) {
  const int32_t most = program->base.max_samples;
  program->first_variant = ARENA_NEW(&program->arena, int32_t, (size_t)most + 1);
  double *costs = program->first_variant ? HEAP_NEW(double, (size_t)most + 1) : NULL;
  if (!costs) return error_status();
  for (int64_t samples = 1; samples <= most; samples++) {
    for (int32_t i = 0; i < program->variant_count; i++) {
      const Variant *variant = &program->variants[i];
      const double cost = launch_and_wait_seconds + variant->seconds + costs[max64(0, samples - variant->batch)];
      if (i && cost >= costs[samples]) continue;
      costs[samples] = cost;
      program->first_variant[samples] = i;
    }
  }
  free(costs);
  return KILN_OK;
}

static kiln_precision arithmetic_of(const Graph *graph, const Device *device) {
  kiln_precision lowest = KILN_PRECISION_FP32;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (node_is_quantized(graph->nodes.items[i]) && device->target.architecture >= FIRST_INT8_ARCHITECTURE)
      return KILN_PRECISION_INT8;
    if (graph->nodes.items[i]->type == KILN_FLOAT16) lowest = KILN_PRECISION_FP16;
  }
  return lowest;
}

static void describe(CudaProgram *program) {
  static const char *const tiers[] = {[TIER_SIMT] = "SIMT", [TIER_MMA] = "mma.sync", [TIER_WGMMA] = "wgmma"};
  const Device *device = &program->device;
  snprintf(program->base.description, sizeof program->base.description, "%s (sm_%d, %s)", device->target.name,
           device->target.architecture, tiers[device->target.tier]);
  program->base.arithmetic = arithmetic_of(program->graph, device);
}

static kiln_status build(CudaProgram *program, const CompileRequest *request, Store *store) {
  program->variants = ARENA_NEW(&program->arena, Variant, request->batch_count);
  if (!program->variants) return error_status();
  for (int32_t i = 0; i < request->batch_count; i++) {
    Variant *variant = &program->variants[program->variant_count++];
    variant->batch = program->base.max_samples = request->batches[i];
    TRY(make_variant(program, request, store, variant));
  }
  TRY(transfer_kernel_make(&program->transfer));
  if (request->takes_frames) TRY(frame_kernel_make(&program->device.target, &program->frame));
  TRY(program_load_modules(program, store, request->callbacks));
  for (int32_t i = 0; i < program->variant_count; i++) {
    Variant *variant = &program->variants[i];
    if (program_order_variant(program, request, store, variant) != KILN_OK)
      return error_context("batch %d", variant->batch);
    for (size_t j = 0; j < variant->kernels.count; j++) writer_free(&variant->kernels.items[j].source);
  }
  describe(program);
  TRY(find_covers(program));
  return store_save(store, &program->saved);
}

static kiln_status build_on_device(CudaProgram *program, const CompileRequest *request) {
  Store *store = NULL;
  TRY(device_open(request->device_index, &program->device));
  TRY(device_enter(&program->device));
  kiln_status status = store_open(request->saved, &store);
  if (status == KILN_OK) status = build(program, request, store);
  store_close(store);
  device_leave(&program->device);
  return status;
}

kiln_status cuda_program_compile(const CompileRequest *request, Program **result) {
  CudaProgram *program = HEAP_NEW(CudaProgram, 1);
  if (!program) return error_status();
  program->graph = request->graph;
  program->base.restored = true;  // until something is missing
  const kiln_status status = build_on_device(program, request);
  if (status == KILN_OK)
    *result = &program->base;
  else
    cuda_program_release(&program->base);
  return status;
}

void cuda_program_release(Program *base) {
  CudaProgram *program = (CudaProgram *)base;
  const bool entered = program->device.context && device_enter(&program->device) == KILN_OK;
  device_weights_free(&program->weights);
  program_unload_modules(program);
  if (entered) device_leave(&program->device);
  device_close(&program->device);
  for (int32_t i = 0; i < program->variant_count; i++) {
    schedule_free(&program->variants[i].schedule);
    kernel_list_free(&program->variants[i].kernels);
    network_free(&program->variants[i].network);
  }
  kernel_free(&program->transfer);
  kernel_free(&program->frame);
  writer_free(&program->saved);
  arena_free(&program->arena);
  free(program);
}

double variant_kernel_flops(const Variant *variant, size_t index) {
  const Kernel *kernel = &variant->kernels.items[index];
  double flops = 0;
  for (size_t i = 0; i < kernel->nodes.count; i++)
    flops += node_flops(variant->network.graph->nodes.items[kernel->nodes.items[i]]);
  return flops;
}

double variant_kernel_bytes(const Variant *variant, size_t index) {
  const Kernel *kernel = &variant->kernels.items[index];
  double bytes = 0;
  for (size_t i = 0; i < kernel->arguments.count; i++) {
    const Argument *argument = &kernel->arguments.items[i];
    if (argument->kind != ARGUMENT_SCRATCH)
      bytes += (double)(argument->node ? node_bytes(argument->node) : argument->bytes);
  }
  return bytes;
}
