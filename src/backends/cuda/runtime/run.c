// A run: bring the inputs to the device, launch one graph, and take the outputs away.
//
// From host to host, small ports pass through mapped memory, moved by kernels of the graph itself, and the last of
// those raises a signal that the host spins on. Large ones go through the copy engines in chunks, so that the host
// copies one chunk while the bus carries another. A whole batch in device memory is not copied at all.
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/executor.h"
#include "backends/cuda/runtime/staging.h"
#include "base/clock.h"
#include "base/numbers.h"

// The samples of a request that one variant runs.
typedef struct SubBatch {
  CudaExecutor *executor;
  const RunRequest *request;
  const Variant *variant;
  void *stream;
  size_t first, count;
  size_t padded_count;  // above `count` when the padding is to repeat the real samples
} SubBatch;

// One port's share of a sub-batch.
typedef struct Transfer {
  char *caller;
  kiln_place place;
  DevicePointer device;
  char *staged;  // NULL for an output that is an input or a constant
  size_t bytes;
} Transfer;

static Transfer transfer_of(const SubBatch *sub, MemoryRegion side, size_t index) {
  const Graph *graph = sub->executor->program->graph;
  const bool is_input = side == REGION_INPUTS;
  const Node *node = (is_input ? &graph->inputs : &graph->outputs)->items[index].node;
  const Binding binding = (is_input ? sub->request->inputs : sub->request->outputs)[index];
  const Location location = (is_input ? sub->variant->inputs : sub->variant->outputs)[index];
  const size_t bytes = node_bytes(node);
  if (!bytes) return (Transfer){0};
  return (Transfer){(char *)binding.data + (node->shape.batched ? sub->first * bytes : 0), binding.place,
                    regions_address(&sub->executor->regions, location),
                    location.region == side ? sub->executor->staging[side] + location.offset : NULL,
                    node->shape.batched ? sub->count * bytes : bytes};
}

// Each chunk costs a call to the driver, and only the last one's journey is not hidden.
static size_t chunk_bytes(const Transfer *transfer, size_t done) {
  enum { CHUNKS = 4, SMALLEST = 128 << 10, LARGEST = 2 << 20, PAGE = 4096 };
  const int64_t even = round_up(divide_up((int64_t)transfer->bytes, CHUNKS), PAGE);
  return (size_t)min64(min64(max64(even, SMALLEST), LARGEST), (int64_t)(transfer->bytes - done));
}

static kiln_status upload(const SubBatch *sub, const Transfer *transfer) {
  for (size_t done = 0, bytes; done < transfer->bytes; done += bytes) {
    bytes = chunk_bytes(transfer, done);
    stage_bytes(transfer->staged + done, transfer->caller + done, bytes);
    staging_publish();
    TRY(driver_check(cuda_driver.start_upload(transfer->device + done, transfer->staged + done, bytes, sub->stream),
                     "copy an input to the GPU"));
  }
  return KILN_OK;
}

static Half *staged_fp16(const SubBatch *sub, size_t input) {
  return (Half *)sub->executor->staging[REGION_INPUTS] + sub->variant->inputs[input].offset / sizeof(float);
}

static kiln_status bring_input(const SubBatch *sub, Mirror mirror, size_t index, const Transfer *transfer) {
  CudaExecutor *executor = sub->executor;
  if (transfer->place == KILN_DEVICE) {
    if ((uintptr_t)transfer->caller == transfer->device) return KILN_OK;  // a frame's input was made in its place
    return driver_check(
        cuda_driver.start_copy(transfer->device, (uintptr_t)transfer->caller, transfer->bytes, sub->stream),
        "copy an input from its device buffer");
  }
  if (!mirror.inputs) return upload(sub, transfer);
  if (!mirror.fp16)
    stage_bytes(transfer->staged, transfer->caller, transfer->bytes);
  else if (!stage_fp16(staged_fp16(sub, index), (const float *)transfer->caller, transfer->bytes / sizeof(float)))
    checks_record(&executor->base.failed, CHECK_FP16_RANGE, executor->program->graph->inputs.items[index].node->index);
  return KILN_OK;
}

// Fills the padding with copies of the real samples, doubling their number each time.
static kiln_status repeat_samples(const SubBatch *sub, Mirror mirror, size_t index, const Transfer *transfer) {
  char *staged = mirror.fp16 ? (char *)staged_fp16(sub, index) : transfer->staged;
  const size_t sample_bytes = transfer->bytes / sub->count / (mirror.fp16 ? 2 : 1);
  for (size_t filled = sub->count; filled < sub->padded_count; filled *= 2) {
    const size_t offset = filled * sample_bytes,
                 bytes = (size_t)min64(filled, sub->padded_count - filled) * sample_bytes;
    if (mirror.inputs)
      memcpy(staged + offset, staged, bytes);
    else
      TRY(driver_check(cuda_driver.start_copy(transfer->device + offset, transfer->device, bytes, sub->stream),
                       "pad an input"));
  }
  return KILN_OK;
}

static kiln_status bring_inputs(const SubBatch *sub, Mirror mirror) {
  const PortList *inputs = &sub->executor->program->graph->inputs;
  for (size_t i = 0; i < inputs->count; i++) {
    const Transfer transfer = transfer_of(sub, REGION_INPUTS, i);
    if (!transfer.bytes) continue;
    TRY(bring_input(sub, mirror, i, &transfer));
    if (inputs->items[i].node->shape.batched) TRY(repeat_samples(sub, mirror, i, &transfer));
  }
  staging_publish();
  return KILN_OK;
}

// Two chunks are under way at most. One with no bytes is free.
typedef struct Download {
  Transfer chunks[2];
  int next;
} Download;

static kiln_status finish_chunk(const SubBatch *sub, Download *download, int index) {
  Transfer *chunk = &download->chunks[index];
  if (!chunk->bytes) return KILN_OK;
  TRY(driver_check(cuda_driver.event_synchronize(sub->executor->chunk_events[index]), "run the network"));
  if (chunk->staged) memcpy(chunk->caller, chunk->staged, chunk->bytes);
  chunk->bytes = 0;
  return KILN_OK;
}

static kiln_status start_chunks(const SubBatch *sub, const Transfer *transfer, Download *download) {
  const char *action = "copy an output from the GPU";
  for (size_t done = 0, bytes; done < transfer->bytes; done += bytes, download->next ^= 1) {
    bytes = chunk_bytes(transfer, done);
    const Transfer chunk = {transfer->caller + done, KILN_HOST, transfer->device + done,
                            transfer->staged ? transfer->staged + done : NULL, bytes};
    TRY(finish_chunk(sub, download, download->next));
    TRY(driver_check(
        cuda_driver.start_download(chunk.staged ? chunk.staged : chunk.caller, chunk.device, bytes, sub->stream),
        action));
    TRY(driver_check(cuda_driver.event_record(sub->executor->chunk_events[download->next], sub->stream), action));
    download->chunks[download->next] = chunk;
  }
  return KILN_OK;
}

static kiln_status copy_outputs(const SubBatch *sub) {
  Download download = {0};
  for (size_t i = 0; i < sub->executor->program->graph->outputs.count; i++) {
    const Transfer transfer = transfer_of(sub, REGION_OUTPUTS, i);
    if (transfer.place == KILN_DEVICE)
      TRY(driver_check(cuda_driver.start_copy((uintptr_t)transfer.caller, transfer.device, transfer.bytes, sub->stream),
                       "copy an output to its device buffer"));
    else
      TRY(start_chunks(sub, &transfer, &download));
  }
  TRY(finish_chunk(sub, &download, download.next));
  return finish_chunk(sub, &download, download.next ^ 1);
}

static kiln_status finish_stream(const SubBatch *sub) {
  return driver_check(cuda_driver.stream_synchronize(sub->stream), "run the network");
}

// A long run gains nothing from the spin, and a failed one never signals, so the driver takes over after a while.
static kiln_status await_signal(const SubBatch *sub) {
  const double deadline = clock_seconds() + 1e-3;
  while (!__atomic_load_n(sub->executor->signal, __ATOMIC_ACQUIRE))
    if (clock_seconds() > deadline) return finish_stream(sub);
  return KILN_OK;
}

static kiln_status take_mapped_outputs(const SubBatch *sub) {
  TRY(await_signal(sub));
  for (size_t i = 0; i < sub->executor->program->graph->outputs.count; i++) {
    const Transfer transfer = transfer_of(sub, REGION_OUTPUTS, i);
    if (transfer.staged) memcpy(transfer.caller, transfer.staged, transfer.bytes);
  }
  return KILN_OK;
}

static size_t count_on_host(const Binding *bindings, size_t count) {
  size_t on_host = 0;
  for (size_t i = 0; i < count; i++) on_host += bindings[i].place == KILN_HOST;
  return on_host;
}

// Keeps this sub-batch off the memory that an unfinished one is using.
static kiln_status follow_last_sub_batch(const SubBatch *sub, bool needs_staging) {
  CudaExecutor *executor = sub->executor;
  if (!executor->unfinished) return KILN_OK;
  if (needs_staging && executor->staging_in_use) {
    executor->staging_in_use = false;
    return driver_check(cuda_driver.event_synchronize(executor->last_event), "run the network");
  }
  return driver_check(cuda_driver.stream_wait(sub->stream, executor->last_event, 0), "use the stream");
}

static Transfer port_transfer(const SubBatch *sub, size_t port) {
  const size_t inputs = sub->executor->program->graph->inputs.count;
  return port < inputs ? transfer_of(sub, REGION_INPUTS, port) : transfer_of(sub, REGION_OUTPUTS, port - inputs);
}

// Kernels touch every sample of their batch, in accesses of up to 16 bytes.
static bool can_run_in_place(const SubBatch *sub, const Variant *variant, const BoundVariant *bound) {
  const Graph *graph = sub->executor->program->graph;
  bool can = bound->in_place && sub->count == (size_t)variant->batch;
  for (size_t i = 0; can && i < graph->inputs.count + graph->outputs.count; i++) {
    const Transfer transfer = port_transfer(sub, i);
    can = transfer.place == KILN_DEVICE && (uintptr_t)transfer.caller % 16 == 0;
  }
  return can;
}

static kiln_status start_in_place(const SubBatch *sub, const Variant *variant, const BoundVariant *bound) {
  const CudaProgram *program = sub->executor->program;
  bool moved = false;
  for (size_t i = 0; i < program->graph->inputs.count + program->graph->outputs.count; i++) {
    const DevicePointer address = (uintptr_t)port_transfer(sub, i).caller;
    moved |= address != bound->ports[i];
    bound->ports[i] = address;
  }
  if (moved &&
      move_ports(&(BindRequest){program, variant, &bound->regions}, bound->ports, bound->in_place) != KILN_OK) {
    bound->ports[0] = 0;  // so that the next run moves them again
    return error_status();
  }
  return cuda_graph_launch(bound->in_place, sub->stream);
}

static kiln_status start_with_copies(const SubBatch *sub, const Route *route, CudaGraph *on_device) {
  TRY(bring_inputs(sub, route->mirror));
  __atomic_store_n(sub->executor->signal, 0, __ATOMIC_RELEASE);
  TRY(cuda_graph_launch(route->cuda_graph ? route->cuda_graph : on_device, sub->stream));
  return route->mirror.outputs ? take_mapped_outputs(sub) : copy_outputs(sub);
}

static kiln_status run_sub_batch(const SubBatch *sub, const Variant *variant, const BoundVariant *bound) {
  CudaExecutor *executor = sub->executor;
  const Graph *graph = executor->program->graph;
  const size_t host_inputs = count_on_host(sub->request->inputs, graph->inputs.count);
  const size_t host_outputs = count_on_host(sub->request->outputs, graph->outputs.count);
  const Route *route = &bound->routes[host_outputs < graph->outputs.count ? ROUTE_ON_DEVICE
                                      : host_inputs < graph->inputs.count ? ROUTE_TO_HOST
                                                                          : ROUTE_HOST_TO_HOST];
  TRY(follow_last_sub_batch(sub, host_inputs));
  TRY(can_run_in_place(sub, variant, bound) ? start_in_place(sub, variant, bound)
                                            : start_with_copies(sub, route, bound->routes[ROUTE_ON_DEVICE].cuda_graph));

  if (run_is_deferred(graph, sub->request)) {
    executor->unfinished = true;
    executor->staging_in_use |= host_inputs > 0;
    return driver_check(cuda_driver.event_record(executor->last_event, sub->stream), "use the stream");
  }
  if (!route->mirror.outputs) TRY(finish_stream(sub));
  executor->unfinished = false;
  executor->staging_in_use = false;
  return KILN_OK;
}

// ---- Run-time checks

static bool has_raised_flag(const Variant *variant, const BoundVariant *bound) {
  return memchr(bound->flags, 1, (size_t)variant->check_count);
}

// The variant's runs must be complete.
static void collect_flags(CudaExecutor *executor, const Variant *variant, const BoundVariant *bound) {
  if (!has_raised_flag(variant, bound)) return;
  const NodeCheck *checks = variant->checks;
  for (int32_t i = 0; i < variant->check_count; i++)
    if (bound->flags[i]) checks_record(&executor->base.failed, checks[i].kind, checks[i].node);
  memset(bound->flags, 0, (size_t)variant->check_count);
}

// Padding holds zeros or the samples of an earlier run, and those must not fail a check for this one. A run that is
// complete on return finds out first, and runs again if need be. One that is left in a stream has no second chance, so
// it always pads with its own samples.
static kiln_status run_checked_sub_batch(SubBatch *sub, const Variant *variant, const BoundVariant *bound) {
  const bool is_deferred = run_is_deferred(sub->executor->program->graph, sub->request);
  const size_t batch = (size_t)variant->batch;
  sub->padded_count = is_deferred && variant->check_count ? batch : 0;
  TRY(run_sub_batch(sub, variant, bound));
  if (is_deferred) return KILN_OK;
  if (sub->count < batch && has_raised_flag(variant, bound)) {
    memset(bound->flags, 0, (size_t)variant->check_count);
    sub->padded_count = batch;
    TRY(run_sub_batch(sub, variant, bound));
  }
  collect_flags(sub->executor, variant, bound);
  const int32_t *counts = (const int32_t *)(bound->flags + variant_counts_offset(variant));
  for (int32_t i = 0; sub->request->counts && i < variant->count_count; i++)
    sub->request->counts[variant->counts[i]] = counts[i];
  return KILN_OK;
}

kiln_status cuda_executor_collect(Executor *base, bool wait) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  if (!executor->unfinished) return KILN_OK;
  for (int32_t i = 0; i < program->executable.variant_count; i++)
    wait |= has_raised_flag(&program->executable.variants[i], &executor->variants[i]);
  if (!wait) return KILN_OK;
  TRY(device_enter(&program->device));
  const kiln_status status = driver_check(cuda_driver.event_synchronize(executor->last_event), "run the network");
  device_leave(&program->device);
  TRY(status);
  executor->unfinished = false;
  executor->staging_in_use = false;
  for (int32_t i = 0; i < program->executable.variant_count; i++)
    collect_flags(executor, &program->executable.variants[i], &executor->variants[i]);
  return KILN_OK;
}

kiln_status cuda_executor_run(Executor *base, const RunRequest *request) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  SubBatch sub = {executor, request, .stream = request->stream ? request->stream : executor->stream};
  TRY(device_enter(&program->device));
  kiln_status status = KILN_OK;
  for (int32_t left = request->samples; left > 0 && status == KILN_OK; left -= (int32_t)sub.count) {
    const int32_t chosen = program->first_variant[left];
    sub.variant = &program->executable.variants[chosen];
    sub.first = (size_t)(request->samples - left);
    sub.count = (size_t)min64(left, program->executable.variants[chosen].batch);
    status = run_checked_sub_batch(&sub, &program->executable.variants[chosen], &executor->variants[chosen]);
  }
  // What a failed run did start must not reach into the next one.
  if (status != KILN_OK) cuda_driver.stream_synchronize(sub.stream);
  device_leave(&program->device);
  return status;
}
