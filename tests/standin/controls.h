// What a test may change and observe in the stand-in, which exports one of these as `standin_controls`.
#ifndef KILN_STANDIN_CONTROLS_H
#define KILN_STANDIN_CONTROLS_H

#include <kiln/kiln.h>
#include <stdbool.h>

typedef struct StandinControls {
  bool reverse;            // run blocks, threads and independent graph nodes last to first, and streams in turns;
                           // from STANDIN_REVERSE
  int failing_allocation;  // counts down with each allocation of memory or of an object, and that which ends it fails;
                           // from STANDIN_FAILING_ALLOCATION
  int refused_modules;     // how many modules to refuse next, as if their code were too new
  bool quiet;              // faults are expected, so keep them off standard error

  char fault[256];       // the last one
  int64_t live_objects;  // memory, modules, graphs, streams, events and holds on the context
  int64_t live_bytes;    // of device memory
  int64_t allocations, compilations, loaded_modules, graph_launches, kernel_launches, copies;
  int64_t link_bytes;  // that copies have moved between the host and the device
} StandinControls;

KILN_API extern StandinControls standin_controls;

// Stream capture, with less ceremony than CUDA's. Work that comes between the first two calls is kept and not
// performed. The stream then holds it until it is destroyed, and each replay performs it.
KILN_API void standin_begin_capture(void *stream);
KILN_API void standin_end_capture(void *stream);
KILN_API int standin_replay(void *stream);

#endif
