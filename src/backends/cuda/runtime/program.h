// An Executable loaded on one GPU: its modules and its weights, which all executors share.
#ifndef KILN_BACKENDS_CUDA_PROGRAM_H
#define KILN_BACKENDS_CUDA_PROGRAM_H

#include "backends/backend.h"
#include "backends/cuda/driver/cuda_graph.h"

typedef struct CudaProgram {
  Program base;
  const Graph *graph;
  Writer saved;           // the plan's section,
  Executable executable;  // and what was read from it

  // These are zeros until it is loaded.
  Device device;
  CudaFunction *functions;  // one for each module
  DevicePointer weights;
  int32_t *first_variant;  // by a number of samples: the one that starts their cheapest split into sub-batches
} CudaProgram;

// Reads and checks an executable in bytes, with no device. It takes the writer over, even when it fails.
kiln_status cuda_program_read(const Graph *graph, Writer *saved, CudaProgram **program);
// Fails with KILN_ERROR_UNSUPPORTED when the driver refuses the code. After any failure, release the program.
kiln_status cuda_program_load(CudaProgram *program, int32_t device_index, const kiln_callbacks *callbacks);
void cuda_program_release(Program *program);

// In weights.c. The device must be entered.
kiln_status program_upload_weights(CudaProgram *program, const kiln_callbacks *callbacks);

#endif
