// Streams and events. Nothing runs until the host waits for it, so a missing wait shows as a wrong result.
//
// The clock is made up, so that tuning gives the same choices every time.
#include <stdlib.h>

#include "standin/standin.h"

typedef struct Queued {
  StreamWork work;
  struct Queued *next;
} Queued;

typedef struct Stream {
  Queued *first, *last;
  bool blocking;     // ordered with the default stream
  uint64_t capture;  // the number of the one that it is in, or 0
  Queued *captured;
  struct Stream *next;
} Stream;

typedef struct Event {
  Stream *pending_in;  // NULL once the latest record has happened
  size_t records;
  double milliseconds;
} Event;

static Stream default_stream;  // and the head of the list
static double now;
static _Thread_local int capture_mode;

void stream_clock_advance(double milliseconds) { now += milliseconds; }

// The handles 1 and 2 are CUDA's names for the default streams.
static Stream *stream_of(void *handle) { return (uintptr_t)handle <= 2 ? &default_stream : handle; }

static bool stream_exists(const Stream *stream) {
  const Stream *each = &default_stream;
  while (each && each != stream) each = each->next;
  return each;
}

static void discard(Queued *queued) {
  if (queued->work.discard) queued->work.discard(&queued->work);
  free(queued);
}

// Gives the first failure: `result`, or else the work's.
static int perform_first(Stream *stream, int result) {
  Queued *queued = stream->first;
  stream->first = queued->next;
  const int outcome = queued->work.perform(&queued->work);
  discard(queued);
  return result == DRIVER_SUCCESS ? outcome : result;
}

// Performs the stream's work, or only up to the latest record of `until`. In reverse, the other streams keep pace.
static int perform(Stream *stream, const Event *until) {
  int result = DRIVER_SUCCESS;
  while (stream->first && (!until || until->pending_in)) {
    result = perform_first(stream, result);
    for (Stream *other = &default_stream; other && standin_controls.reverse; other = other->next)
      if (other != stream && other->first) result = perform_first(other, result);
  }
  return result;
}

static int perform_streams(bool only_blocking) {
  int result = DRIVER_SUCCESS;
  for (Stream *each = default_stream.next; each; each = each->next) {
    const int outcome = each->blocking || !only_blocking ? perform(each, NULL) : DRIVER_SUCCESS;
    if (result == DRIVER_SUCCESS) result = outcome;
  }
  return result;
}

int streams_perform_all(void) { return perform(&default_stream, NULL) ?: perform_streams(false); }

int stream_perform(void *handle) {
  Stream *stream = stream_of(handle);
  if (!stream_exists(stream)) return refuse("%p is not a stream", handle);
  return stream->capture ? refuse("a wait for a stream that is being captured") : perform(stream, NULL);
}

int stream_add(void *handle, StreamWork work) {
  Stream *stream = stream_of(handle);
  if (!stream_exists(stream)) return refuse("%p is not a stream", handle);
  const int result = stream == &default_stream ? perform_streams(true)
                     : stream->blocking        ? perform(&default_stream, NULL)
                                               : DRIVER_SUCCESS;
  Queued *queued = malloc(sizeof *queued);
  if (!queued) return DRIVER_ERROR_OUT_OF_MEMORY;
  *queued = (Queued){work, NULL};
  if (stream->capture) {
    Queued **end = &stream->captured;
    while (*end) end = &(*end)->next;
    *end = queued;
    return result;
  }
  *(stream->first ? &stream->last->next : &stream->first) = queued;
  stream->last = queued;
  return result;
}

static int create_stream(void **handle, unsigned flags) {
  Stream *stream = object_create(sizeof *stream);
  if (!stream) return DRIVER_ERROR_OUT_OF_MEMORY;
  *stream = (Stream){.blocking = flags != DRIVER_STREAM_NON_BLOCKING, .next = default_stream.next};
  *handle = default_stream.next = stream;
  return DRIVER_SUCCESS;
}

static int destroy_stream(Stream *stream) {
  Stream **link = &default_stream.next;
  while (*link && *link != stream) link = &(*link)->next;
  if (!*link) return refuse("%p is not a stream", (void *)stream);
  const int result = perform(stream, NULL);
  *link = stream->next;
  for (Queued *queued = stream->captured, *next; queued; queued = next) {
    next = queued->next;
    discard(queued);
  }
  object_destroy(stream);
  return result;
}

int cuStreamCreate(void **stream, unsigned flags) { return IN_DRIVER(create_stream(stream, flags)); }
int cuStreamDestroy_v2(void *stream) { return IN_DRIVER(destroy_stream(stream)); }
int cuStreamSynchronize(void *stream) { return IN_DRIVER(stream_perform(stream)); }

// ---- Capture. The stream stands for the graph that it fills, too.

bool capture_forbids_call(void) {
  bool any = false;
  for (const Stream *each = &default_stream; each; each = each->next) any |= each->capture != 0;
  return any && capture_mode != DRIVER_STREAM_CAPTURE_MODE_RELAXED;
}

void standin_begin_capture(void *stream) {
  static uint64_t captures;
  stream_of(stream)->capture = ++captures;
}

void standin_end_capture(void *stream) { stream_of(stream)->capture = 0; }

static int replay(const Stream *stream) {
  int result = streams_perform_all();
  for (const Queued *queued = stream->captured; queued && result == DRIVER_SUCCESS; queued = queued->next)
    result = queued->work.perform(&queued->work);
  return result;
}

int standin_replay(void *stream) { return IN_DRIVER(replay(stream_of(stream))); }

int cuThreadExchangeStreamCaptureMode(int *mode) {
  const int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return DRIVER_SUCCESS;
}

static int describe_capture(void *handle, int *status, uint64_t *id) {
  const Stream *stream = stream_of(handle);
  if (!stream_exists(stream)) return refuse("%p is not a stream", handle);
  *status = stream->capture ? DRIVER_STREAM_CAPTURE_STATUS_ACTIVE : DRIVER_STREAM_CAPTURE_STATUS_NONE;
  if (id) *id = stream->capture;
  return DRIVER_SUCCESS;
}

int cuStreamGetCaptureInfo(void *stream, int *status, uint64_t *id) {
  return IN_DRIVER(describe_capture(stream, status, id));
}

int cuStreamGetCaptureInfo_v2(void *stream, int *status, uint64_t *id, void **graph, void *const **after,
                              size_t *count) {
  *graph = stream;
  *after = NULL;
  *count = 0;
  return cuStreamGetCaptureInfo(stream, status, id);
}

int cuStreamUpdateCaptureDependencies(void *stream, void **after, size_t count, unsigned flags) {
  const bool is_sound = stream_of(stream)->capture && after && count && flags == DRIVER_STREAM_SET_CAPTURE_DEPENDENCIES;
  return IN_DRIVER(is_sound ? DRIVER_SUCCESS : refuse("a capture cannot go on from there"));
}

bool stream_is_capturing(void *stream) { return stream_exists(stream_of(stream)) && stream_of(stream)->capture; }

// ---- Events

static int perform_record(const StreamWork *work) {
  Event *event = work->to;
  if (work->bytes != event->records) return DRIVER_SUCCESS;
  event->pending_in = NULL;
  event->milliseconds = now;
  return DRIVER_SUCCESS;
}

static int record(Event *event, void *stream) {
  if (stream_is_capturing(stream)) return refuse("an event was recorded in a capture, where nothing can wait for it");
  const int result = stream_add(stream, (StreamWork){perform_record, event, NULL, event->records + 1});
  if (result != DRIVER_SUCCESS) return result;
  event->records++;
  event->pending_in = stream_of(stream);
  return DRIVER_SUCCESS;
}

static int finish(Event *event) { return event->pending_in ? perform(event->pending_in, event) : DRIVER_SUCCESS; }

static int elapsed(float *milliseconds, const Event *start, const Event *end) {
  if (!start->records || !end->records || start->pending_in || end->pending_in)
    return refuse("an event was read before it happened");
  *milliseconds = (float)(end->milliseconds - start->milliseconds);
  return DRIVER_SUCCESS;
}

static int destroy_event(Event *event) {
  const int result = streams_perform_all();
  object_destroy(event);
  return result;
}

int cuEventCreate(void **event, unsigned flags) {
  (void)flags;
  return IN_DRIVER((*event = object_create(sizeof(Event))) ? DRIVER_SUCCESS : DRIVER_ERROR_OUT_OF_MEMORY);
}

int cuEventDestroy_v2(void *event) { return IN_DRIVER(destroy_event(event)); }
int cuEventRecord(void *event, void *stream) { return IN_DRIVER(record(event, stream)); }
int cuEventQuery(void *event) {
  return IN_DRIVER(((Event *)event)->pending_in ? DRIVER_ERROR_NOT_READY : DRIVER_SUCCESS);
}
int cuEventSynchronize(void *event) { return IN_DRIVER(finish(event)); }
int cuEventElapsedTime(float *milliseconds, void *start, void *end) {
  return IN_DRIVER(elapsed(milliseconds, start, end));
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
  (void)flags;
  return IN_DRIVER(stream_is_capturing(stream) ? refuse("a capture waits for an event outside it")
                   : ((Event *)event)->pending_in == stream_of(stream) ? DRIVER_SUCCESS
                                                                       : finish(event));
}
