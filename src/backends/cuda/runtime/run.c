// A run is a series of sub-batches. For each, the inputs come to the device, one graph is launched, and the outputs go.
//
// From host to host, small ports pass through mapped memory, moved by kernels of the graph itself, and the last of
// those raises a signal that the host spins on. Large ones go through the pipeline: while one sub-batch's kernels run,
// the host stages the next one's inputs and delivers the last one's outputs. A whole batch in device memory is not
// copied at all.
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/sub_batch.h"
#include "base/numbers.h"

// ---- In the caller's device buffers

static PortShare share_of_port(const SubBatch *sub, size_t port) {
  const size_t inputs = sub->executor->program->graph->inputs.count;
  return port < inputs ? port_share(sub, REGION_INPUTS, port) : port_share(sub, REGION_OUTPUTS, port - inputs);
}

// Kernels touch every sample of their batch, in accesses of up to 16 bytes.
static bool can_run_in_place(const SubBatch *sub) {
  const Graph *graph = sub->executor->program->graph;
  bool can = sub->bound->ports_can_move && sub->count == (size_t)sub->variant->batch && !sub->is_captured;
  for (size_t i = 0; can && i < graph->inputs.count + graph->outputs.count; i++) {
    const Binding binding = share_of_port(sub, i).binding;
    can = binding.place == KILN_DEVICE && !binding.source && (uintptr_t)binding.data % 16 == 0;
  }
  return can;
}

static kiln_status start_in_place(const SubBatch *sub) {
  const CudaProgram *program = sub->executor->program;
  DevicePointer *ports = sub->bound->graphs->ports;
  CudaGraph *kernels;
  TRY(cuda_executor_graph(sub->executor, sub->bound, GRAPH_IN_PLACE, (Mirror){0}, &kernels));
  bool moved = false;
  for (size_t i = 0; i < program->graph->inputs.count + program->graph->outputs.count; i++) {
    const DevicePointer address = (uintptr_t)share_of_port(sub, i).binding.data;
    moved |= address != ports[i];
    ports[i] = address;
  }
  if (moved && move_ports(&(BindRequest){program, sub->variant, &sub->bound->regions}, ports, kernels) != KILN_OK) {
    ports[0] = 0;  // so that the next run moves them again
    return error_status();
  }
  transfer_clear(&sub->slot->download);
  return cuda_graph_launch(kernels, sub->stream);
}

// ---- Sub-batches

static bool all_are(const Binding *bindings, size_t count, kiln_place place) {
  for (size_t i = 0; i < count; i++)
    if (bindings[i].place != place || bindings[i].source) return false;
  return true;
}

// Mapped memory serves one sub-batch at a time, so a series uses it only where there is little to overlap.
static const Mirror *choose_route(const SubBatch *sub) {
  const CudaProgram *program = sub->executor->program;
  const Mirror *routes = sub->bound->routes;
  if (!all_are(sub->request->outputs, program->graph->outputs.count, KILN_HOST)) return &routes[ROUTE_ON_DEVICE];
  const Mirror *route =
      &routes[all_are(sub->request->inputs, program->graph->inputs.count, KILN_HOST) ? ROUTE_HOST_TO_HOST
                                                                                     : ROUTE_TO_HOST];
  const bool is_small =
      route->inputs && route->outputs && sub->variant->bytes[REGION_INPUTS] <= (size_t)program->device.mapped_bytes;
  return sub->overlaps && !is_small ? &routes[ROUTE_ON_DEVICE] : route;
}

static kiln_status start_sub_batch(const SubBatch *sub, const Mirror *route) {
  if (can_run_in_place(sub)) return start_in_place(sub);
  CudaGraph *kernels;
  TRY(bring_inputs(sub, *route));
  TRY(cuda_executor_graph(sub->executor, sub->bound, graph_kind_of(*route), *route, &kernels));
  __atomic_store_n(sub->executor->signal, 0, __ATOMIC_RELEASE);
  TRY(sub->is_captured
          ? capture_variant(&(BindRequest){sub->executor->program, sub->variant, &sub->bound->regions}, sub->stream)
          : cuda_graph_launch(kernels, sub->stream));
  return start_outputs(sub, *route);
}

// Moves on to the samples after those of `sub`.
static kiln_status take_next_samples(SubBatch *sub, int32_t widest) {
  CudaExecutor *executor = sub->executor;
  const CudaProgram *program = executor->program;
  sub->first += sub->count;
  const int32_t left = sub->request->samples - (int32_t)sub->first;
  int32_t chosen = left > program->executable.variants[widest].batch ? widest : program->first_variant[left];
  TRY(cuda_executor_ready_variant(executor, &chosen));
  sub->variant = &program->executable.variants[chosen];
  sub->bound = &executor->variants[chosen];
  sub->count = (size_t)min64(left, sub->variant->batch);
  sub->slot = &executor->pipeline.slots[sub->slot == executor->pipeline.slots];
  sub->overlaps = sub->count < (size_t)sub->request->samples;
  return KILN_OK;
}

// Each sub-batch is finished after the next one has started, and so before its slot is needed again. `sub` is left as
// the last one.
static kiln_status run_sub_batches(SubBatch *sub, int32_t widest, bool pads) {
  SubBatch unfinished = {0};
  const Mirror *route;
  sub->first = sub->count = 0;
  sub->slot = NULL;
  do {
    TRY(take_next_samples(sub, widest));
    sub->pads = (pads || sub->overlaps) && sub->variant->check_count;
    route = choose_route(sub);
    TRY(start_sub_batch(sub, route));
    if (unfinished.count) TRY(finish_outputs(&unfinished, (Mirror){0}));
    unfinished = route->outputs ? (SubBatch){0} : *sub;
    if (route->outputs) TRY(finish_outputs(sub, *route));
  } while (sub->first + sub->count < (size_t)sub->request->samples);
  if (!unfinished.count || sub->is_deferred) return KILN_OK;
  TRY(finish_outputs(sub, *route));
  if (sub->slot->download.bytes) return KILN_OK;  // which came after all else in the stream
  return driver_check(cuda_driver.stream_synchronize(sub->stream), "run the network");
}

// ---- Run-time checks

static bool has_raised_flag(const CudaExecutor *executor) {
  const Executable *executable = &executor->program->executable;
  for (int32_t i = 0; i < executable->variant_count; i++)
    if (memchr(executor->variants[i].flags, 1, (size_t)executable->variants[i].check_count)) return true;
  return false;
}

// All runs must be complete. It lowers the flags.
static void collect_flags(CudaExecutor *executor, FailedChecks *failed) {
  const Executable *executable = &executor->program->executable;
  executor->unfinished = false;
  if (!has_raised_flag(executor)) return;
  for (int32_t i = 0; i < executable->variant_count; i++) {
    const Variant *variant = &executable->variants[i];
    char *flags = executor->variants[i].flags;
    for (int32_t j = 0; j < variant->check_count; j++)
      if (flags[j]) checks_record(failed, variant->checks[j].kind, variant->checks[j].node);
    memset(flags, 0, (size_t)variant->check_count);
  }
}

static kiln_status await_last_run(CudaExecutor *executor) {
  return executor->unfinished ? driver_check(cuda_driver.event_synchronize(executor->last_event), "run the network")
                              : KILN_OK;
}

kiln_status cuda_executor_collect(Executor *base, bool wait) {
  CudaExecutor *executor = (CudaExecutor *)base;
  if (!executor->unfinished && !base->was_captured) return KILN_OK;
  if (!wait && !has_raised_flag(executor)) return KILN_OK;
  TRY(device_enter(&executor->program->device));
  const kiln_status status = await_last_run(executor);
  device_leave(&executor->program->device);
  if (status == KILN_OK) collect_flags(executor, &base->failed);
  return status;
}

bool cuda_executor_is_busy(Executor *base) {
  CudaExecutor *executor = (CudaExecutor *)base;
  if (!executor->unfinished || device_enter(&executor->program->device) != KILN_OK) return false;
  const bool is_busy = cuda_driver.event_query(executor->last_event) == DRIVER_ERROR_NOT_READY;
  device_leave(&executor->program->device);
  return is_busy;
}

// ---- The three kinds of run
//
// Padding holds zeros or the samples of an earlier run, and those must not fail a check for this one. A lone sub-batch
// that is complete on return finds out first, and runs again if need be. Any other pads with its own samples.

static kiln_status run_to_completion(SubBatch *sub, int32_t widest) {
  CudaExecutor *executor = sub->executor;
  TRY(run_sub_batches(sub, widest, false));
  if (!sub->pads && sub->count < (size_t)sub->variant->batch && has_raised_flag(executor)) {
    collect_flags(executor, &(FailedChecks){0});
    TRY(run_sub_batches(sub, widest, true));
  }
  collect_flags(executor, &executor->base.failed);
  const int32_t *counts = (const int32_t *)(sub->bound->flags + variant_counts_offset(sub->variant));
  for (int32_t i = 0; sub->request->counts && i < sub->variant->count_count; i++)
    sub->request->counts[sub->variant->counts[i]] = counts[i];
  return KILN_OK;
}

static kiln_status leave_in_stream(SubBatch *sub, int32_t widest) {
  TRY(run_sub_batches(sub, widest, true));
  sub->executor->unfinished = true;
  return driver_check(cuda_driver.event_record(sub->executor->last_event, sub->stream), "use the stream");
}

kiln_status fail_for_capture(void) {
  return fail(KILN_ERROR_ARGUMENT,
              "the stream is being captured, and a replay could not repeat the host's part of this run; only a run "
              "with all its inputs and outputs in device buffers, and with no frames, recurrent state, loops, branches "
              "or sizes that depend on data, can be captured");
}

// A replay repeats only what the device does, and no event can order it after this executor's earlier runs.
static kiln_status leave_in_capture(SubBatch *sub, int32_t widest) {
  const Graph *graph = sub->executor->program->graph;
  if (!sub->is_deferred || !all_are(sub->request->inputs, graph->inputs.count, KILN_DEVICE)) return fail_for_capture();
  TRY(await_last_run(sub->executor));
  sub->executor->base.was_captured = true;
  return run_sub_batches(sub, widest, true);
}

static kiln_status run_entered(SubBatch *sub, int32_t widest) {
  CudaExecutor *executor = sub->executor;
  uint64_t capture;
  TRY(device_find_capture(sub->request->stream, &capture));
  if ((sub->is_captured = capture != 0)) return leave_in_capture(sub, widest);
  if (executor->unfinished)
    TRY(driver_check(cuda_driver.stream_wait(sub->stream, executor->last_event, 0), "use the stream"));
  const kiln_status status = (sub->is_deferred ? leave_in_stream : run_to_completion)(sub, widest);
  if (status == KILN_OK) return KILN_OK;
  // What a failed run did start must not reach into the next one, or into the caller's memory.
  cuda_driver.stream_synchronize(sub->stream);
  pipeline_drain(&executor->pipeline);
  return status;
}

kiln_status cuda_executor_run(Executor *base, const RunRequest *request) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  if (!request->samples) return KILN_OK;
  SubBatch sub = {executor, request, request->stream ? request->stream : executor->stream,
                  run_is_deferred(program->graph, request)};
  TRY(device_enter(&program->device));
  const kiln_status status = run_entered(&sub, choose_widest_variant(program, request));
  device_leave(&program->device);
  return status;
}
