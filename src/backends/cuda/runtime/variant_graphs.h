// The CUDA graphs that an executor has for a variant. At every size that is bound from one dynamic variant they differ
// only in their grids and arguments, so they are made once and then updated. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_VARIANT_GRAPHS_H
#define KILN_BACKENDS_CUDA_VARIANT_GRAPHS_H

#include "backends/cuda/runtime/bind.h"

// Each has the kernels, and the first four have the transfers that their bits say.
typedef enum GraphKind {
  GRAPH_ON_DEVICE = 0,
  GRAPH_FETCHES = 1,
  GRAPH_DELIVERS = 2,
  GRAPH_IN_PLACE = 4,  // works in the caller's own device buffers
  GRAPH_KIND_COUNT
} GraphKind;

static inline GraphKind graph_kind_of(Mirror mirror) {
  return (GraphKind)((mirror.inputs ? GRAPH_FETCHES : 0) | (mirror.outputs ? GRAPH_DELIVERS : 0));
}

typedef struct VariantGraphs {
  const Variant *origin;
  CudaGraph *of[GRAPH_KIND_COUNT];
  bool is_stale[GRAPH_KIND_COUNT];
  DevicePointer *ports;  // the buffers that the one in place points at now
  struct VariantGraphs *next;
} VariantGraphs;

// Finds in the list, or adds to it, those of the variant's origin. Whatever they were last bound to is forgotten.
VariantGraphs *variant_graphs_take(VariantGraphs **list, const CudaProgram *program, int32_t variant);
// Makes the graph if there is none yet.
kiln_status variant_graphs_provide(VariantGraphs *graphs, const BindRequest *request, GraphKind kind, Mirror mirror);
// Brings a graph that was provided up to date, so that it can be launched. This allocates nothing.
kiln_status variant_graphs_refresh(VariantGraphs *graphs, const BindRequest *request, GraphKind kind, Mirror mirror);
// Frees those that were taken for the variant, if any were.
void variant_graphs_drop(VariantGraphs **list, const CudaProgram *program, int32_t variant);
void variant_graphs_free(VariantGraphs **list);

#endif
