// A graph with its program and an executor on the CUDA backend, and the small graphs that the backend's tests share.
#ifndef KILN_TESTS_SUPPORT_CUDA_RIG_H
#define KILN_TESTS_SUPPORT_CUDA_RIG_H

#include "backends/cuda/runtime/program.h"
#include "support/backend_check.h"

#define RIG_TOLERANCE 2e-5

// Three branches of convolutions into one concat, and two outputs; FP32 with a free batch.
Graph *branching_graph(void);
// One dense layer, which has kernels to tune.
Graph *dense_graph(void);
// One map over [N, width].
Graph *wide_graph(int64_t width);

typedef struct Rig {
  CudaProgram *program;
  Executor *executor;
} Rig;

// An untuned request for these batch sizes.
#define RIG_REQUEST(for_graph, ...) \
  ((CompileRequest){(for_graph), (int32_t[]){__VA_ARGS__}, DIMS_COUNT(__VA_ARGS__), .tune = KILN_TUNE_NONE})

// A failure leaves nothing to close.
kiln_status rig_open(CompileRequest request, Rig *rig);
void rig_close(Rig *rig);
// Runs that many samples from host to host, and compares the results with the reference's.
kiln_status rig_check(const Rig *rig, int32_t samples);
// Opens, checks one sample, and closes.
kiln_status rig_try(CompileRequest request);

#endif
