// Binds a dynamic executable to given sizes. That only evaluates expressions and adds up buffers, and needs no
// compiler.
#ifndef KILN_BACKENDS_CUDA_EXECUTABLE_BINDING_H
#define KILN_BACKENDS_CUDA_EXECUTABLE_BINDING_H

#include "backends/cuda/executable/executable.h"

typedef struct BindingRequest {
  const Executable *dynamic;
  uint64_t weights;  // the address at which its weights are loaded
  const SymbolValues *sizes;
  const int32_t *counts;           // as sizes_evaluate_bounds_with takes them
  const Graph *graph;              // at those sizes, with room for every count
  const Variant *const *variants;  // those to bind, one for each batch size
  int32_t variant_count;
} BindingRequest;

// The result borrows from the dynamic executable. Its own weights are only the tables that depend on the sizes. Grids
// and buffers cover the bounds of the counts. Free it after a failure too.
kiln_status executable_bind(const BindingRequest *request, Executable *bound);
// The dynamic variant for that batch size whose typical sizes are nearest to these, or NULL if there is none.
const Variant *executable_nearest_variant(const Executable *dynamic, int32_t batch, const SymbolValues *sizes);

// Gives a launch's grid, sizes and tensor maps their values in `launch` itself, and leaves its locations alone.
void launch_bind_sizes(Launch *launch, const double *values);
// The eight bytes that a kernel takes for a PARAMETER_SIZE or a PARAMETER_REAL.
uint64_t size_argument(ParameterKind kind, double value);
// A rough estimate of one run. Only the ratios between variants matter.
double variant_estimate_seconds(const Variant *variant, const Target *target);

#endif
