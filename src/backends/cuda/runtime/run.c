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
typedef struct Leg {
  CudaExecutor *executor;
  const RunRequest *request;
  const Schedule *schedule;
  void *stream;
  size_t first, count;
  size_t padded_count;  // above `count` when the padding is to repeat the real samples
} Leg;

// One port's share of a leg.
typedef struct Cargo {
  char *caller;
  kiln_place place;
  DevicePointer device;
  char *staged;  // NULL for an output that is an input or a constant
  size_t bytes;
} Cargo;

static Cargo cargo_of(const Leg *leg, Region side, size_t index) {
  const Graph *graph = leg->executor->program->graph;
  const bool is_input = side == REGION_INPUTS;
  const Node *node = (is_input ? &graph->inputs : &graph->outputs)->items[index].node;
  const Binding binding = (is_input ? leg->request->inputs : leg->request->outputs)[index];
  const Location location = (is_input ? leg->schedule->inputs : leg->schedule->outputs)[index];
  const size_t bytes = node_bytes(node);
  if (!bytes) return (Cargo){0};
  return (Cargo){(char *)binding.data + (node->shape.batched ? leg->first * bytes : 0), binding.place,
                 regions_address(&leg->executor->regions, location),
                 location.region == side ? leg->executor->staging[side] + location.offset : NULL,
                 node->shape.batched ? leg->count * bytes : bytes};
}

// Each chunk costs a call to the driver, and only the last one's journey is not hidden.
static size_t chunk_bytes(const Cargo *cargo, size_t done) {
  enum { CHUNKS = 4, SMALLEST = 128 << 10, LARGEST = 2 << 20, PAGE = 4096 };
  const int64_t even = round_up(divide_up((int64_t)cargo->bytes, CHUNKS), PAGE);
  return (size_t)min64(min64(max64(even, SMALLEST), LARGEST), (int64_t)(cargo->bytes - done));
}

static kiln_status upload(const Leg *leg, const Cargo *cargo) {
  for (size_t done = 0, bytes; done < cargo->bytes; done += bytes) {
    bytes = chunk_bytes(cargo, done);
    stage_bytes(cargo->staged + done, cargo->caller + done, bytes);
    staging_publish();
    TRY(driver_check(cuda_driver.start_upload(cargo->device + done, cargo->staged + done, bytes, leg->stream),
                     "copy an input to the GPU"));
  }
  return KILN_OK;
}

static Half *staged_halves(const Leg *leg, size_t input) {
  return (Half *)leg->executor->staging[REGION_INPUTS] + leg->schedule->inputs[input].offset / sizeof(float);
}

static kiln_status bring_input(const Leg *leg, Mirror mirror, size_t index, const Cargo *cargo) {
  CudaExecutor *executor = leg->executor;
  if (cargo->place == KILN_DEVICE) {
    if ((uintptr_t)cargo->caller == cargo->device) return KILN_OK;  // a frame's input was made in its place
    return driver_check(cuda_driver.start_copy(cargo->device, (uintptr_t)cargo->caller, cargo->bytes, leg->stream),
                        "copy an input from its device buffer");
  }
  if (!mirror.inputs) return upload(leg, cargo);
  if (!mirror.halves)
    stage_bytes(cargo->staged, cargo->caller, cargo->bytes);
  else if (!stage_halves(staged_halves(leg, index), (const float *)cargo->caller, cargo->bytes / sizeof(float)))
    checks_record(&executor->base.failed, CHECK_FP16_RANGE, executor->program->graph->inputs.items[index].node->index);
  return KILN_OK;
}

// Fills the padding with copies of the real samples, doubling their number each time.
static kiln_status repeat_samples(const Leg *leg, Mirror mirror, size_t index, const Cargo *cargo) {
  char *staged = mirror.halves ? (char *)staged_halves(leg, index) : cargo->staged;
  const size_t sample_bytes = cargo->bytes / leg->count / (mirror.halves ? 2 : 1);
  for (size_t filled = leg->count; filled < leg->padded_count; filled *= 2) {
    const size_t offset = filled * sample_bytes,
                 bytes = (size_t)min64(filled, leg->padded_count - filled) * sample_bytes;
    if (mirror.inputs)
      memcpy(staged + offset, staged, bytes);
    else
      TRY(driver_check(cuda_driver.start_copy(cargo->device + offset, cargo->device, bytes, leg->stream),
                       "pad an input"));
  }
  return KILN_OK;
}

static kiln_status bring_inputs(const Leg *leg, Mirror mirror) {
  const PortList *inputs = &leg->executor->program->graph->inputs;
  for (size_t i = 0; i < inputs->count; i++) {
    const Cargo cargo = cargo_of(leg, REGION_INPUTS, i);
    if (!cargo.bytes) continue;
    TRY(bring_input(leg, mirror, i, &cargo));
    if (inputs->items[i].node->shape.batched) TRY(repeat_samples(leg, mirror, i, &cargo));
  }
  staging_publish();
  return KILN_OK;
}

// Two chunks are under way at most. A slot with no bytes is free.
typedef struct Download {
  Cargo chunks[2];
  int next;
} Download;

static kiln_status finish_chunk(const Leg *leg, Download *download, int slot) {
  Cargo *chunk = &download->chunks[slot];
  if (!chunk->bytes) return KILN_OK;
  TRY(driver_check(cuda_driver.event_finish(leg->executor->chunk_events[slot]), "run the network"));
  if (chunk->staged) memcpy(chunk->caller, chunk->staged, chunk->bytes);
  chunk->bytes = 0;
  return KILN_OK;
}

static kiln_status start_chunks(const Leg *leg, const Cargo *cargo, Download *download) {
  const char *action = "copy an output from the GPU";
  for (size_t done = 0, bytes; done < cargo->bytes; done += bytes, download->next ^= 1) {
    bytes = chunk_bytes(cargo, done);
    const Cargo chunk = {cargo->caller + done, KILN_HOST, cargo->device + done,
                         cargo->staged ? cargo->staged + done : NULL, bytes};
    TRY(finish_chunk(leg, download, download->next));
    TRY(driver_check(
        cuda_driver.start_download(chunk.staged ? chunk.staged : chunk.caller, chunk.device, bytes, leg->stream),
        action));
    TRY(driver_check(cuda_driver.event_record(leg->executor->chunk_events[download->next], leg->stream), action));
    download->chunks[download->next] = chunk;
  }
  return KILN_OK;
}

static kiln_status copy_outputs(const Leg *leg) {
  Download download = {0};
  for (size_t i = 0; i < leg->executor->program->graph->outputs.count; i++) {
    const Cargo cargo = cargo_of(leg, REGION_OUTPUTS, i);
    if (cargo.place == KILN_DEVICE)
      TRY(driver_check(cuda_driver.start_copy((uintptr_t)cargo.caller, cargo.device, cargo.bytes, leg->stream),
                       "copy an output to its device buffer"));
    else
      TRY(start_chunks(leg, &cargo, &download));
  }
  TRY(finish_chunk(leg, &download, download.next));
  return finish_chunk(leg, &download, download.next ^ 1);
}

static kiln_status finish_stream(const Leg *leg) {
  return driver_check(cuda_driver.stream_finish(leg->stream), "run the network");
}

// A long run gains nothing from the spin, and a failed one never signals, so the driver takes over after a while.
static kiln_status await_signal(const Leg *leg) {
  const double deadline = clock_seconds() + 1e-3;
  while (!__atomic_load_n(leg->executor->signal, __ATOMIC_ACQUIRE))
    if (clock_seconds() > deadline) return finish_stream(leg);
  return KILN_OK;
}

static kiln_status take_mapped_outputs(const Leg *leg) {
  TRY(await_signal(leg));
  for (size_t i = 0; i < leg->executor->program->graph->outputs.count; i++) {
    const Cargo cargo = cargo_of(leg, REGION_OUTPUTS, i);
    if (cargo.staged) memcpy(cargo.caller, cargo.staged, cargo.bytes);
  }
  return KILN_OK;
}

static size_t count_on_host(const Binding *bindings, size_t count) {
  size_t on_host = 0;
  for (size_t i = 0; i < count; i++) on_host += bindings[i].place == KILN_HOST;
  return on_host;
}

// Keeps this leg off the memory that an unfinished one is using.
static kiln_status follow_last_leg(const Leg *leg, bool needs_staging) {
  CudaExecutor *executor = leg->executor;
  if (!executor->unfinished) return KILN_OK;
  if (needs_staging && executor->staging_in_use) {
    executor->staging_in_use = false;
    return driver_check(cuda_driver.event_finish(executor->last_event), "run the network");
  }
  return driver_check(cuda_driver.stream_wait(leg->stream, executor->last_event, 0), "use the stream");
}

static Cargo port_cargo(const Leg *leg, size_t port) {
  const size_t inputs = leg->executor->program->graph->inputs.count;
  return port < inputs ? cargo_of(leg, REGION_INPUTS, port) : cargo_of(leg, REGION_OUTPUTS, port - inputs);
}

// Kernels touch every sample of their batch, in accesses of up to 16 bytes.
static bool can_run_in_place(const Leg *leg, const Variant *variant, const BoundVariant *bound) {
  const Graph *graph = leg->executor->program->graph;
  bool can = bound->in_place && leg->count == (size_t)variant->batch;
  for (size_t i = 0; can && i < graph->inputs.count + graph->outputs.count; i++) {
    const Cargo cargo = port_cargo(leg, i);
    can = cargo.place == KILN_DEVICE && (uintptr_t)cargo.caller % 16 == 0;
  }
  return can;
}

static kiln_status start_in_place(const Leg *leg, const Variant *variant, const BoundVariant *bound) {
  const CudaProgram *program = leg->executor->program;
  bool moved = false;
  for (size_t i = 0; i < program->graph->inputs.count + program->graph->outputs.count; i++) {
    const DevicePointer address = (uintptr_t)port_cargo(leg, i).caller;
    moved |= address != bound->ports[i];
    bound->ports[i] = address;
  }
  if (moved &&
      move_ports(&(BindRequest){program, variant, &bound->regions}, bound->ports, bound->in_place) != KILN_OK) {
    bound->ports[0] = 0;  // so that the next run moves them again
    return error_status();
  }
  return replay_start(bound->in_place, leg->stream);
}

static kiln_status start_with_copies(const Leg *leg, const Route *route, Replay *on_device) {
  TRY(bring_inputs(leg, route->mirror));
  __atomic_store_n(leg->executor->signal, 0, __ATOMIC_RELEASE);
  TRY(replay_start(route->replay ? route->replay : on_device, leg->stream));
  return route->mirror.outputs ? take_mapped_outputs(leg) : copy_outputs(leg);
}

static kiln_status run_leg(const Leg *leg, const Variant *variant, const BoundVariant *bound) {
  CudaExecutor *executor = leg->executor;
  const Graph *graph = executor->program->graph;
  const size_t host_inputs = count_on_host(leg->request->inputs, graph->inputs.count);
  const size_t host_outputs = count_on_host(leg->request->outputs, graph->outputs.count);
  const Route *route = &bound->routes[host_outputs < graph->outputs.count ? ROUTE_ON_DEVICE
                                      : host_inputs < graph->inputs.count ? ROUTE_TO_HOST
                                                                          : ROUTE_HOST_TO_HOST];
  TRY(follow_last_leg(leg, host_inputs));
  TRY(can_run_in_place(leg, variant, bound) ? start_in_place(leg, variant, bound)
                                            : start_with_copies(leg, route, bound->routes[ROUTE_ON_DEVICE].replay));

  if (run_is_deferred(graph, leg->request)) {
    executor->unfinished = true;
    executor->staging_in_use |= host_inputs > 0;
    return driver_check(cuda_driver.event_record(executor->last_event, leg->stream), "use the stream");
  }
  if (!route->mirror.outputs) TRY(finish_stream(leg));
  executor->unfinished = false;
  executor->staging_in_use = false;
  return KILN_OK;
}

// ---- Run-time checks

static bool has_raised_flag(const Variant *variant, const BoundVariant *bound) {
  return memchr(bound->flags, 1, variant->schedule.check_count);
}

// The variant's runs must be complete.
static void collect_flags(CudaExecutor *executor, const Variant *variant, const BoundVariant *bound) {
  if (!has_raised_flag(variant, bound)) return;
  const NodeCheck *checks = variant->schedule.checks;
  for (size_t i = 0; i < variant->schedule.check_count; i++)
    if (bound->flags[i]) checks_record(&executor->base.failed, checks[i].kind, checks[i].node);
  memset(bound->flags, 0, variant->schedule.check_count);
}

// Padding holds zeros or the samples of an earlier run, and those must not fail a check for this one. A run that is
// complete on return finds out first, and runs again if need be. One that is left in a stream has no second chance, so
// it always pads with its own samples.
static kiln_status run_checked_leg(Leg *leg, const Variant *variant, const BoundVariant *bound) {
  const bool is_deferred = run_is_deferred(leg->executor->program->graph, leg->request);
  const size_t batch = (size_t)variant->batch;
  leg->padded_count = is_deferred && variant->schedule.check_count ? batch : 0;
  TRY(run_leg(leg, variant, bound));
  if (is_deferred) return KILN_OK;
  if (leg->count < batch && has_raised_flag(variant, bound)) {
    memset(bound->flags, 0, variant->schedule.check_count);
    leg->padded_count = batch;
    TRY(run_leg(leg, variant, bound));
  }
  collect_flags(leg->executor, variant, bound);
  return KILN_OK;
}

kiln_status cuda_executor_collect(Executor *base, bool wait) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  if (!executor->unfinished) return KILN_OK;
  for (int32_t i = 0; i < program->variant_count; i++)
    wait |= has_raised_flag(&program->variants[i], &executor->variants[i]);
  if (!wait) return KILN_OK;
  TRY(device_enter(&program->device));
  const kiln_status status = driver_check(cuda_driver.event_finish(executor->last_event), "run the network");
  device_leave(&program->device);
  TRY(status);
  executor->unfinished = false;
  executor->staging_in_use = false;
  for (int32_t i = 0; i < program->variant_count; i++)
    collect_flags(executor, &program->variants[i], &executor->variants[i]);
  return KILN_OK;
}

kiln_status cuda_executor_run(Executor *base, const RunRequest *request) {
  CudaExecutor *executor = (CudaExecutor *)base;
  const CudaProgram *program = executor->program;
  Leg leg = {executor, request, .stream = request->stream ? request->stream : executor->stream};
  TRY(device_enter(&program->device));
  kiln_status status = KILN_OK;
  for (int32_t left = request->samples; left > 0 && status == KILN_OK; left -= (int32_t)leg.count) {
    const int32_t chosen = program->first_variant[left];
    leg.schedule = &program->variants[chosen].schedule;
    leg.first = (size_t)(request->samples - left);
    leg.count = (size_t)min64(left, program->variants[chosen].batch);
    status = run_checked_leg(&leg, &program->variants[chosen], &executor->variants[chosen]);
  }
  // What a failed run did start must not reach into the next one.
  if (status != KILN_OK) cuda_driver.stream_finish(leg.stream);
  device_leave(&program->device);
  return status;
}
