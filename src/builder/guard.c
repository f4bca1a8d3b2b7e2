// Lowers a graph's precision.
#include <stdlib.h>

#include "builder/build.h"
#include "passes/precision.h"

kiln_status build_reduce_precision(Build *build) {
  Graph *graph = build->plan.graph;
  if (build->plan.precision == KILN_PRECISION_FP32) return KILN_OK;
  if (build->plan.precision == KILN_PRECISION_INT8)
    return fail(KILN_ERROR_UNSUPPORTED, "this version cannot build INT8 engines");
  bool *keep_float = HEAP_NEW(bool, graph->nodes.count);
  const kiln_status status = keep_float ? precision_lower_to_half(graph, keep_float) : error_status();
  free(keep_float);
  TRY(status);
  build->plan.self_test.tolerance = 2e-2f;
  TRY(graph_tidy(graph));
  return graph_verify(graph);
}
