// Sets up a pipeline, and on an integrated GPU finds out whether staging pays.
#include "backends/cuda/runtime/pipeline.h"

#include <math.h>
#include <stdlib.h>

#include "backends/cuda/driver/driver.h"
#include "base/clock.h"
#include "base/numbers.h"

static kiln_status start_copiers(Copiers *copiers, const CudaProgram *program, size_t bytes) {
  if (copiers->pool || program->host_threads == 1 || copiers_wanted(bytes) == 1) return KILN_OK;
  const int32_t count = (int32_t)min64(program->host_threads, MOST_COPIERS);
  if (!(copiers->pool = pool_create(count, NULL))) return error_status();
  copiers->count = count;
  return KILN_OK;
}

// ---- Integrated GPUs. A Jetson before the Xavier does not cache pinned memory, so its CPU reads that very slowly.

enum { TRIAL_BYTES = 1 << 20, TRIALS = 3 };

static kiln_status cross_once(const Pipeline *pipeline, const Transfer *transfer, bool uploads) {
  void *stream = pipeline->upload_stream;
  TRY(uploads ? transfer_upload(transfer, pipeline->copiers, stream, &(bool){false})
              : transfer_start_download(transfer, stream));
  if (!uploads) TRY(transfer_finish_download(transfer, pipeline->copiers));
  return driver_check(cuda_driver.stream_synchronize(stream), "time a copy");
}

static kiln_status compare_paths(const Pipeline *pipeline, Transfer *transfer, char *pageable, bool uploads,
                                 bool *directly) {
  double best[2] = {INFINITY, INFINITY};
  for (int trial = 0; trial < 2 * TRIALS; trial++) {
    const bool is_direct = trial % 2;
    transfer_clear(transfer);
    TRY(transfer_add(transfer, (Segment){pageable, KILN_UINT8, KILN_UINT8, TRIAL_BYTES, .is_direct = is_direct}));
    const double start = clock_seconds();
    TRY(cross_once(pipeline, transfer, uploads));
    best[is_direct] = fmin(best[is_direct], clock_seconds() - start);
  }
  *directly = best[true] < best[false];
  return KILN_OK;
}

static kiln_status time_paths(Pipeline *pipeline) {
  Transfer transfer = {0};
  char *pageable = HEAP_NEW(char, TRIAL_BYTES);
  kiln_status status = pageable ? transfer_reserve(&transfer, TRIAL_BYTES, true) : error_status();
  if (status == KILN_OK) status = compare_paths(pipeline, &transfer, pageable, true, &pipeline->uploads_directly);
  if (status == KILN_OK) status = compare_paths(pipeline, &transfer, pageable, false, &pipeline->downloads_directly);
  transfer_free(&transfer);
  free(pageable);
  pipeline->is_timed = status == KILN_OK;
  return status;
}

// ---- Setting up and taking down

kiln_status pipeline_reserve(Pipeline *pipeline, const CudaProgram *program, Slot *slot, size_t upload_bytes,
                             size_t download_bytes, size_t copied_bytes) {
  if (!upload_bytes && !download_bytes) return KILN_OK;
  void **streams[] = {&pipeline->upload_stream, &pipeline->download_stream};
  void **events[] = {&slot->uploaded, &slot->consumed, &slot->computed};
  for (size_t i = 0; i < COUNT_OF(streams); i++)
    if (!*streams[i]) TRY(device_create_stream(streams[i]));
  for (size_t i = 0; i < COUNT_OF(events); i++)
    if (!*events[i]) TRY(device_create_event(events[i]));
  if (upload_bytes && slot->is_being_read) {
    slot->is_being_read = false;
    TRY(driver_check(cuda_driver.event_synchronize(slot->consumed), "run the network"));
  }
  TRY(transfer_reserve(&slot->upload, upload_bytes, false));
  TRY(transfer_reserve(&slot->download, download_bytes, true));
  TRY(start_copiers(&pipeline->copiers, program, copied_bytes));
  return program->device.integrated && !pipeline->is_timed ? time_paths(pipeline) : KILN_OK;
}

void pipeline_drain(Pipeline *pipeline) {
  if (pipeline->upload_stream) cuda_driver.stream_synchronize(pipeline->upload_stream);
  if (pipeline->download_stream) cuda_driver.stream_synchronize(pipeline->download_stream);
}

void pipeline_free(Pipeline *pipeline) {
  pipeline_drain(pipeline);
  pool_free(pipeline->copiers.pool);
  for (Slot *slot = pipeline->slots; slot < pipeline->slots + SLOT_COUNT; slot++) {
    transfer_free(&slot->upload);
    transfer_free(&slot->download);
    free(slot->frame_job.items);
    void *events[] = {slot->uploaded, slot->consumed, slot->computed};
    for (size_t i = 0; i < COUNT_OF(events); i++)
      if (events[i]) cuda_driver.event_destroy(events[i]);
  }
  if (pipeline->upload_stream) cuda_driver.stream_destroy(pipeline->upload_stream);
  if (pipeline->download_stream) cuda_driver.stream_destroy(pipeline->download_stream);
}
