// The tuner times candidates on a device, for the compiler to choose among. A build works without it, on estimates.
#ifndef KILN_BACKENDS_CUDA_TUNER_TUNER_H
#define KILN_BACKENDS_CUDA_TUNER_TUNER_H

#include "backends/backend.h"
#include "backends/cuda/compile/compiler.h"
#include "backends/cuda/compile/select.h"
#include "backends/cuda/driver/device.h"

typedef struct DeviceTuner {
  Tuner base;
  const Device *device;  // entered, for as long as the tuner is used
  const Compiler *compiler;
  kiln_tune effort;
  uint64_t workspace;  // cap on the device memory for trials, or 0
  const kiln_callbacks *callbacks;
} DeviceTuner;

// For a request whose effort is not KILN_TUNE_NONE.
DeviceTuner tuner_for(const Device *device, const Compiler *compiler, const CompileRequest *request);
// Of the variants that the compiler offered for each batch size, keeps the fastest, and chooses its early launches.
kiln_status tune_schedules(const DeviceTuner *tuner, const Graph *graph, Executable *executable);

#endif
