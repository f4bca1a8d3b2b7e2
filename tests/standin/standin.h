// The stand-in: one library that passes for both libcuda and NVRTC, and runs kernels on the host. docs/cuda.md says how
// to use it. Its parts share this header. Every entry point of the driver holds one lock, and so does a running kernel.
#ifndef KILN_STANDIN_STANDIN_H
#define KILN_STANDIN_STANDIN_H

#include <stdint.h>

#include "backends/cuda/compile/nvrtc.h"
#include "backends/cuda/driver/driver.h"
#include "standin/controls.h"
#include "standin/kernels/machine.h"

// The backend's own tables declare the entry points.
#define DECLARE_ENTRY(member, symbol, need, parameters) KILN_API int symbol parameters;
DRIVER_FUNCTIONS(DECLARE_ENTRY)
NVRTC_FUNCTIONS(DECLARE_ENTRY)
#undef DECLARE_ENTRY

// ---- What it poses as (poses/)

typedef struct Pose {
  const char *name;
  int version, architecture, multiprocessors;
  int opt_in_shared_bytes, multiprocessor_shared_bytes, block_registers;
  int ptx_architectures[8];  // what its NVRTC takes, ending with 0
  bool integrated;
} Pose;
extern const Pose pose;

// ---- The lock and the context (context.c)

// Takes the lock, and says whether the calling thread may use the device.
int enter_driver(void);
// Releases the lock, and hands on the result.
int leave_driver(int result);
#define IN_DRIVER(expression) leave_driver(enter_driver() ? DRIVER_ERROR_INVALID_CONTEXT : (expression))
// Counts a new object, or says that this creation is the one to fail.
bool object_may_be_created(void);
// Zeroed and counted; NULL when it is to fail.
void *object_create(size_t bytes);
int object_destroy(void *object);
// Says why on standard error, since a result code cannot, and gives DRIVER_ERROR_INVALID_VALUE.
int refuse(const char *format, ...) PRINTF_LIKE(1);

// ---- Memory (memory.c)

// Poisoned memory whose end, rounded up to the alignment, touches a page that cannot be used.
typedef struct Guarded {
  char *data, *pages;
  size_t bytes, page_bytes;
} Guarded;
enum { POISON = 0xff };  // a NaN, as a half or a float
bool guarded_create(size_t bytes, size_t alignment, Guarded *memory);
bool guarded_is_intact(const Guarded *memory);  // whether the slack on each side is still poison
void guarded_destroy(Guarded *memory);

bool memory_is_allocated(const void *address, size_t bytes);
bool memory_is_intact(void);
// Hides or shows all device memory but that which was only ever uploaded to.
void memory_hide_variables(bool hidden);

// ---- Streams (streams.c). Work waits in its stream until the host asks for it, as late as a real driver may do it.

typedef struct StreamWork {
  int (*perform)(const struct StreamWork *work);
  void *to;
  const void *from;
  size_t bytes;
  void (*discard)(const struct StreamWork *work);  // optional; called when it will not be performed again
} StreamWork;
int stream_add(void *stream, StreamWork work);
int stream_perform(void *stream);
int streams_perform_all(void);
void stream_clock_advance(double milliseconds);
// Whether a capture forbids this thread to allocate, to free or to wait.
bool capture_forbids_call(void);
bool stream_is_capturing(void *stream);

// ---- Modules (graphs.c), which go with the context

void modules_unload_all(void);

// ---- Kernels (threads.c, fiber.c, matrices.c)

typedef struct Grid {
  KernelEntry entry;
  const void *arguments;
  unsigned blocks, threads, shared_bytes;
  const char *name;  // for messages
} Grid;
extern Machine standin_machine;
int grid_run(const Grid *grid);
void check_shared(const void *address, unsigned bytes);  // and that it is aligned to that size

void ldmatrix(unsigned *matrices, int count, const void *row);
void mma_sync(float *accum, const unsigned *x, unsigned y0, unsigned y1);
unsigned short fma_half(unsigned short x, unsigned short y, unsigned short z);

// ---- Code (compiler.c). What the stand-in's NVRTC hands out is this label and the path of a shared library.
#define CODE_LABEL "// stand-in code in "
#define VERSION_LABEL "// oldest driver "

#endif
