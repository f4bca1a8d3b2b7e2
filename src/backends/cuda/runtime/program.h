// An Executable loaded on one GPU: its modules and its weights, which all executors share.
//
// A program whose executable is dynamic is a template. It never runs, and lends its modules and weights to the bound
// programs that are made of it for given sizes.
#ifndef KILN_BACKENDS_CUDA_PROGRAM_H
#define KILN_BACKENDS_CUDA_PROGRAM_H

#include "backends/backend.h"
#include "backends/cuda/driver/cuda_graph.h"

typedef struct CudaProgram {
  Program base;
  const Graph *graph;
  Writer saved;           // the plan's section,
  Executable executable;  // and what was read from it

  Graph *own_graph;                  // a template's copy, whose table nothing adds to, or a bound program's graph
  const struct CudaProgram *source;  // a bound program's template,
  const Variant **origins;           // and the variant there that each of its own comes from
  bool owns_source;                  // since only counts are free, so that no other program is bound from it
  bool has_lasting_kernels;          // they outlive every executor, as those of a size that the plan is built for do
  const struct CudaProgram *donor;   // as in CompileRequest

  // These are zeros until it is loaded.
  Device device;
  CudaFunction *functions;  // one for each module
  DevicePointer weights;
  DevicePointer *weight_addresses;  // of each buffer, which may be a donor's
  int32_t *first_variant;           // by a number of samples: the one that starts their cheapest split into sub-batches
  int32_t host_threads;             // the most that an executor may copy with
  bool inputs_cross_as_fp16, *outputs_cross_as_fp16;
} CudaProgram;

// Reads and checks an executable in bytes, with no device. It takes the writer over, even when it fails.
kiln_status cuda_program_read(const Graph *graph, Writer *saved, CudaProgram **program);
// Fails with KILN_ERROR_UNSUPPORTED when the driver refuses the code. After any failure, release the program.
kiln_status cuda_program_load(CudaProgram *program, int32_t device_index, const CudaProgram *donor,
                              const kiln_callbacks *callbacks);
void cuda_program_release(Program *program);

static inline bool cuda_program_is_template(const CudaProgram *program) {
  return variant_is_dynamic(program->executable.variants);
}
// Binds some variants of a template, which must outlive the result. That is loaded if the template is. `counts` may be
// NULL, and is as in CompileRequest.
kiln_status cuda_program_bind_variants(const CudaProgram *source, const SymbolValues *sizes, const int32_t *counts,
                                       const Variant *const *variants, int32_t count, CudaProgram **bound);

// In weights.c. The device must be entered. A buffer that one of the donors has already is not made again.
kiln_status program_upload_weights(CudaProgram *program, const kiln_callbacks *callbacks);

#endif
