// Loads compiled kernels, and launches them as CUDA graphs. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_LAUNCH_H
#define KILN_BACKENDS_CUDA_LAUNCH_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/driver/device.h"

typedef struct Function {
  void *module, *entry;
} Function;

// Fails with KILN_ERROR_LIMIT when the compiled kernel needs more registers or shared memory than a block may have,
// and with KILN_ERROR_UNSUPPORTED when the driver does not accept the code.
kiln_status function_load(const Device *device, const Kernel *kernel, Span code, Function *function);
// The same for code that `key` identifies, which then stays loaded and is shared for as long as the context lives.
// Before CUDA 12 contexts cannot be told apart, and this is function_load.
kiln_status function_load_once(const Device *device, const Kernel *kernel, Span code, uint64_t key, Function *function);
void function_unload(Function *function);  // accepts a zeroed one

typedef struct Launch {
  const Kernel *kernel;
  const Function *function;
  const DevicePointer *pointers;  // one for each argument; a tensor map's is its node's first element
  const int32_t *after;           // the earlier launches that it must wait for
  int32_t after_count;
  // With dependent launch a kernel lets its successors start once its own inputs are there, and an eager one at once.
  // That hides more of their start, but leaves them waiting for longer on registers and memory that others could use.
  bool eager;
  // Blocks take the pixels from the last to the first. After a kernel that went forwards, they start on what is still
  // in the cache.
  bool backwards;
} Launch;

// Launches, ready to be replayed. With dependent launch, every edge lets the later kernel start early.
typedef struct Replay Replay;

// With `in_order` each launch waits for the one before it, and `after` is not read.
kiln_status replay_create(const Device *device, const Launch *launches, size_t count, bool in_order, Replay **replay);
// Gives one launch other pointers for later replays; those already started keep theirs.
kiln_status replay_update(Replay *replay, size_t index, const Launch *launch);
kiln_status replay_start(Replay *replay, void *stream);
// Replays back to back on a stream of its own, waits, and gives the time for all of them on the device's clock.
kiln_status replay_time(Replay *replay, int32_t repeats, double *seconds);
// The time of one replay: the best of a few trials, each of about `trial_seconds`.
kiln_status replay_best_time(Replay *replay, double trial_seconds, double *seconds);
void replay_free(Replay *replay);  // accepts NULL

#endif
