// A graph compiled for one GPU: a variant for each tuned batch size, over shared code and weights.
#ifndef KILN_BACKENDS_CUDA_PROGRAM_H
#define KILN_BACKENDS_CUDA_PROGRAM_H

#include "backends/backend.h"
#include "backends/cuda/driver/launch.h"
#include "backends/cuda/driver/store.h"
#include "backends/cuda/runtime/schedule.h"

typedef struct Variant {
  int32_t batch;
  Network network;
  KernelList kernels;          // without their sources and data, once the program is complete
  const Function **functions;  // one for each kernel
  Schedule schedule;
  int32_t patient_period;  // one kernel in so many is not eager; with 0 all are
  double seconds;          // of one run: measured when tuned, and else a rough estimate
} Variant;

typedef struct CudaProgram {
  Program base;
  const Graph *graph;
  Device device;
  Arena arena;
  DeviceWeights weights;
  LIST(struct Module *) modules;
  Variant *variants;  // ascending
  int32_t variant_count;
  int32_t *first_variant;  // by a number of samples: the one that starts their cheapest cover
  Kernel transfer;         // of kernels/transfer.cuh
  const Function *transfer_function;
  Kernel frame;  // of kernels/frame.cuh; empty unless the program takes frames
  const Function *frame_function;
  Writer saved;
} CudaProgram;

enum { TRANSFER_THREADS = 512 };  // at most
// Its size comes with each launch, so one module serves all ports.
kiln_status transfer_kernel_make(Kernel *kernel);

kiln_status cuda_program_compile(const CompileRequest *request, Program **program);
void cuda_program_release(Program *program);

// ---- The stages of compiling, for which the device is entered

// Compiles and loads each distinct kernel once. Clears `restored` unless all the code came from the plan.
kiln_status program_load_modules(CudaProgram *program, Store *store, const kiln_callbacks *callbacks);
void program_unload_modules(CudaProgram *program);
// Gives the variant its schedule and its time.
kiln_status program_order_variant(CudaProgram *program, const CompileRequest *request, Store *store, Variant *variant);

// ---- What one of a variant's kernels costs

double variant_kernel_flops(const Variant *variant, size_t index);
double variant_kernel_bytes(const Variant *variant, size_t index);  // that its arguments point to, scratch aside

#endif
