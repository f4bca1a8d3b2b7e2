// The block is cut into pieces, which threads take in order from one counter, and into larger chunks for the copy
// engine. Only the caller's thread talks to the driver. It copies pieces too, so a transfer never depends on a worker
// that is asleep or has lost its processor before it took one.
#include "backends/cuda/runtime/transfer.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "backends/cuda/driver/driver.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/types.h"

enum { SEGMENT_ALIGNMENT = 256, CACHE_LINE = 64 };
// Measured on an H100's host with 16 cores, where halving or doubling any of them changes a call by under 3%.
enum {
  PIECE_BYTES = 32 << 10,
  SMALLEST_CHUNK = 128 << 10,
  LARGEST_DOWNLOAD_CHUNK = 2 << 20,
  BYTES_PER_COPIER = 256 << 10,
  FEWEST_SHARED_BYTES = 1 << 20
};

int32_t copiers_wanted(size_t bytes) {
  return bytes < FEWEST_SHARED_BYTES ? 1 : (int32_t)min64((int64_t)bytes / BYTES_PER_COPIER, MOST_COPIERS);
}

// ---- The list and its memory

void transfer_clear(Transfer *transfer) { transfer->segments.count = transfer->bytes = transfer->copied_bytes = 0; }

kiln_status transfer_add(Transfer *transfer, Segment segment) {
  segment.offset = transfer->bytes;
  transfer->bytes += (size_t)round_up((int64_t)segment.bytes, SEGMENT_ALIGNMENT);
  if (!segment.is_direct)
    transfer->copied_bytes += segment.bytes / type_size(segment.staged_type) * type_size(segment.caller_type);
  return LIST_PUSH(&transfer->segments, segment);
}

const Segment *transfer_find(const Transfer *transfer, int32_t port) {
  for (size_t i = 0; i < transfer->segments.count; i++)
    if (transfer->segments.items[i].port == port) return &transfer->segments.items[i];
  return NULL;
}

static void release_blocks(Transfer *transfer) {
  if (transfer->pinned) cuda_driver.pinned_release(transfer->pinned);
  device_free(transfer->twin);
  transfer->pinned = NULL;
  transfer->twin = transfer->capacity = 0;
}

// Blocks that grow get room to spare, since pictures change in size from run to run.
kiln_status transfer_reserve(Transfer *transfer, size_t bytes, bool downloads) {
  if (bytes <= transfer->capacity) return KILN_OK;
  const size_t capacity = (size_t)max64((int64_t)bytes, (int64_t)(transfer->capacity + transfer->capacity / 2));
  release_blocks(transfer);
  for (void **event = transfer->events; downloads && event < transfer->events + MOST_DOWNLOAD_CHUNKS; event++)
    if (!*event) TRY(device_create_event(event));
  void *pinned;
  TRY(driver_check(cuda_driver.pinned_allocate(&pinned, capacity, DRIVER_MEMHOSTALLOC_DEVICEMAP),
                   "allocate pinned host memory"));
  transfer->pinned = pinned;
  TRY(device_allocate(capacity, &transfer->twin));
  transfer->capacity = capacity;
  return KILN_OK;
}

void transfer_free(Transfer *transfer) {
  release_blocks(transfer);
  for (int i = 0; i < MOST_DOWNLOAD_CHUNKS; i++)
    if (transfer->events[i]) cuda_driver.event_destroy(transfer->events[i]);
  free(transfer->segments.items);
}

// ---- Ranges of the block

// The part of a segment that lies in a range, counted from the segment's start.
typedef struct Overlap {
  const Segment *segment;
  size_t first, end;
} Overlap;

// Steps through the segments that have bytes in the range. Start with a zeroed overlap.
static bool next_overlap(const Transfer *transfer, size_t first, size_t end, Overlap *overlap) {
  const Segment *segment = transfer->segments.items, *last = segment + transfer->segments.count;
  for (size_t count = overlap->segment ? 0 : transfer->segments.count; count;) {
    const Segment *middle = segment + count / 2;
    const bool is_before = middle->offset + middle->bytes <= first;
    count = is_before ? count - count / 2 - 1 : count / 2;
    if (is_before) segment = middle + 1;
  }
  if (overlap->segment) segment = overlap->segment + 1;
  if (segment == last || segment->offset >= end) return false;
  *overlap = (Overlap){segment, first > segment->offset ? first - segment->offset : 0,
                       (size_t)min64((int64_t)segment->bytes, (int64_t)(end - segment->offset))};
  return true;
}

static bool is_in_both_blocks(const Segment *segment) { return !segment->device && !segment->is_direct; }

// Hands a range to the copy engine. Neighbours that lie in both blocks go in one copy.
static kiln_status start_copies(const Transfer *transfer, size_t first, size_t end, bool uploads, void *stream) {
  for (Overlap part = {0}; next_overlap(transfer, first, end, &part);) {
    const Segment *segment = part.segment;
    char *host = (segment->is_direct ? segment->caller : transfer->pinned + segment->offset) + part.first;
    const DevicePointer device = (segment->device ? segment->device : transfer->twin + segment->offset) + part.first;
    const size_t start = segment->offset + part.first;
    for (Overlap next = part;
         is_in_both_blocks(segment) && next_overlap(transfer, first, end, &next) && is_in_both_blocks(next.segment);)
      part = next;
    const size_t bytes = part.segment->offset + part.end - start;
    TRY(uploads ? driver_check(cuda_driver.start_upload(device, host, bytes, stream), "copy an input to the GPU")
                : driver_check(cuda_driver.start_download(host, device, bytes, stream), "copy an output from the GPU"));
  }
  return KILN_OK;
}

static int32_t count_copiers(const Transfer *transfer, Copiers copiers) {
  return (int32_t)min64(max64(copiers.count, 1), copiers_wanted(transfer->copied_bytes));
}

// A wait here is over in microseconds. A thread that yielded to a busy neighbour, such as a spinning thread of NumPy's,
// would be gone for milliseconds, so it yields only once the wait has turned out to be long. Start with a deadline of
// 0.
static void wait_briefly(double *deadline) {
  const double patience_seconds = 1e-3;
  if (*deadline == 0) *deadline = clock_seconds() + patience_seconds;
  if (clock_seconds() < *deadline)
    pool_relax();
  else
    sched_yield();
}

typedef struct SharedCopy {
  PoolTask task;
  void *context;
  atomic_int at_work;
} SharedCopy;

// The caller waits for the others here, since the pool would have it yield at once.
static void take_part(void *context, int32_t part, int32_t thread) {
  SharedCopy *copy = context;
  atomic_fetch_add(&copy->at_work, 1);
  copy->task(copy->context, part, thread);
  atomic_fetch_sub(&copy->at_work, 1);
  for (double deadline = 0; part == 0 && atomic_load(&copy->at_work);) wait_briefly(&deadline);
}

static void run_copiers(Copiers copiers, int32_t count, PoolTask task, void *context) {
  if (count > 1)
    pool_run(copiers.pool, take_part, &(SharedCopy){task, context}, count);
  else
    task(context, 0, 0);
}

// ---- Uploads

typedef struct Upload {
  const Transfer *transfer;
  void *stream;
  int32_t threads;
  size_t sent;
  kiln_status status;
  atomic_bool overflowed;
  _Alignas(CACHE_LINE) atomic_size_t next;  // the first piece that nobody has taken
  struct {
    _Alignas(CACHE_LINE)
        atomic_size_t from;  // the thread has no unfinished piece before this; SIZE_MAX when it has left
  } busy[MOST_COPIERS];
} Upload;

static size_t staged_bytes(const Upload *upload) {
  size_t bytes = atomic_load(&upload->next);
  for (int32_t i = 0; i < upload->threads; i++) {
    const size_t from = atomic_load(&upload->busy[i].from);
    if (from < bytes) bytes = from;
  }
  return bytes < upload->transfer->bytes ? bytes : upload->transfer->bytes;
}

static void send(Upload *upload, size_t end) {
  if (upload->status == KILN_OK && end > upload->sent)
    upload->status = start_copies(upload->transfer, upload->sent, end, true, upload->stream);
  upload->sent = end;
}

// Each chunk costs a call to the driver. The link waits for the first one, and the kernels for the last, so chunks are
// small at both ends.
static void send_if_worthwhile(Upload *upload) {
  const size_t staged = staged_bytes(upload), left = upload->transfer->bytes - upload->sent;
  const int64_t chunk = max64(SMALLEST_CHUNK, min64((int64_t)upload->sent, (int64_t)left / 2));
  if (staged >= upload->sent + (size_t)chunk) send(upload, staged);
}

static void stage_pieces(void *context, int32_t part, int32_t thread) {
  (void)thread;
  Upload *upload = context;
  const Transfer *transfer = upload->transfer;
  atomic_size_t *busy = &upload->busy[part].from;
  atomic_store(busy, atomic_load(&upload->next));
  for (size_t first; (first = atomic_fetch_add(&upload->next, PIECE_BYTES)) < transfer->bytes;) {
    atomic_store_explicit(busy, first, memory_order_release);
    for (Overlap piece = {0}; next_overlap(transfer, first, first + PIECE_BYTES, &piece);)
      if (!piece.segment->is_direct && !segment_stage(piece.segment, transfer->pinned, piece.first, piece.end))
        upload->overflowed = true;
    staging_publish();
    atomic_store_explicit(busy, first + PIECE_BYTES, memory_order_release);
    if (part == 0) send_if_worthwhile(upload);
  }
  atomic_store(busy, SIZE_MAX);
}

kiln_status transfer_upload(const Transfer *transfer, Copiers copiers, void *stream, bool *overflowed) {
  Upload upload = {transfer, stream, count_copiers(transfer, copiers)};
  for (int32_t i = 0; i < upload.threads; i++) atomic_init(&upload.busy[i].from, SIZE_MAX);
  if (transfer->copied_bytes) run_copiers(copiers, upload.threads, stage_pieces, &upload);
  send(&upload, transfer->bytes);
  *overflowed = upload.overflowed;
  return upload.status;
}

// ---- Downloads

static size_t download_chunk_bytes(const Transfer *transfer) {
  enum { FEWEST_CHUNKS = 4 };
  const int64_t bytes = (int64_t)transfer->bytes;
  const int64_t usual = min64(max64(bytes / FEWEST_CHUNKS, SMALLEST_CHUNK), LARGEST_DOWNLOAD_CHUNK);
  return (size_t)round_up(transfer->copied_bytes ? max64(usual, divide_up(bytes, MOST_DOWNLOAD_CHUNKS)) : bytes,
                          PIECE_BYTES);
}

kiln_status transfer_start_download(const Transfer *transfer, void *stream) {
  const size_t chunk = download_chunk_bytes(transfer);
  for (size_t i = 0; i * chunk < transfer->bytes; i++) {
    TRY(start_copies(transfer, i * chunk, (i + 1) * chunk, false, stream));
    TRY(driver_check(cuda_driver.event_record(transfer->events[i], stream), "copy an output from the GPU"));
  }
  return KILN_OK;
}

typedef struct Download {
  const Transfer *transfer;
  kiln_status status;
  _Alignas(CACHE_LINE) atomic_size_t arrived;  // bytes
  _Alignas(CACHE_LINE) atomic_size_t next;
} Download;

// Copies pieces as they arrive, until none is left that starts before `end`.
static void deliver_until(Download *download, size_t end) {
  const Transfer *transfer = download->transfer;
  double deadline = 0;
  for (size_t first; (first = atomic_load(&download->next)) < end;) {
    if (first >= atomic_load(&download->arrived)) {
      wait_briefly(&deadline);
    } else if (atomic_compare_exchange_weak(&download->next, &first, first + PIECE_BYTES)) {
      deadline = 0;
      for (Overlap piece = {0}; next_overlap(transfer, first, first + PIECE_BYTES, &piece);)
        if (!piece.segment->is_direct) segment_deliver(piece.segment, transfer->pinned, piece.first, piece.end);
    }
  }
  staging_publish();
}

static kiln_status await_chunk(const Transfer *transfer, size_t index) {
  return driver_check(cuda_driver.event_synchronize(transfer->events[index]), "run the network");
}

// The caller announces each chunk, and then helps only with those before it, so that it is soon back to wait for the
// next one.
static void deliver_pieces(void *context, int32_t part, int32_t thread) {
  (void)thread;
  Download *download = context;
  const Transfer *transfer = download->transfer;
  const size_t chunk = download_chunk_bytes(transfer);
  for (size_t i = 1; part == 0 && i * chunk < transfer->bytes; i++) {
    if ((download->status = await_chunk(transfer, i)) != KILN_OK) {
      atomic_store(&download->next, transfer->bytes);
      return;
    }
    atomic_store(&download->arrived, (i + 1) * chunk);
    deliver_until(download, i * chunk);
  }
  deliver_until(download, transfer->bytes);
}

// The other threads are woken only once the kernels are done, so that they do not spin through those.
kiln_status transfer_finish_download(const Transfer *transfer, Copiers copiers) {
  if (!transfer->bytes) return KILN_OK;
  TRY(await_chunk(transfer, 0));
  Download download = {transfer, .arrived = download_chunk_bytes(transfer)};
  if (transfer->copied_bytes) run_copiers(copiers, count_copiers(transfer, copiers), deliver_pieces, &download);
  return download.status;
}
