// Only the graph that a run launches is updated for its size.
#include "backends/cuda/runtime/variant_graphs.h"

#include <stdlib.h>
#include <string.h>

static const Variant *origin_of(const CudaProgram *program, int32_t variant) {
  return program->origins ? program->origins[variant] : &program->executable.variants[variant];
}

// Gives the link to them, or the list's last link.
static VariantGraphs **find(VariantGraphs **list, const Variant *origin) {
  while (*list && (*list)->origin != origin) list = &(*list)->next;
  return list;
}

VariantGraphs *variant_graphs_take(VariantGraphs **list, const CudaProgram *program, int32_t variant) {
  const size_t port_count = program->graph->inputs.count + program->graph->outputs.count;
  list = find(list, origin_of(program, variant));
  if (!*list) {
    DevicePointer *ports = HEAP_NEW(DevicePointer, port_count);
    if (!ports || !(*list = HEAP_NEW(VariantGraphs, 1))) return free(ports), NULL;
    **list = (VariantGraphs){origin_of(program, variant), .ports = ports};
  }
  VariantGraphs *graphs = *list;
  for (int kind = 0; kind < GRAPH_KIND_COUNT; kind++) graphs->is_stale[kind] = graphs->of[kind];
  memset(graphs->ports, 0, port_count * sizeof *graphs->ports);
  return graphs;
}

kiln_status variant_graphs_provide(VariantGraphs *graphs, const BindRequest *request, GraphKind kind, Mirror mirror) {
  return graphs->of[kind] ? KILN_OK : bind_variant(request, mirror, &graphs->of[kind]);
}

kiln_status variant_graphs_refresh(VariantGraphs *graphs, const BindRequest *request, GraphKind kind, Mirror mirror) {
  if (graphs->is_stale[kind]) TRY(rebind_variant(request, mirror, graphs->of[kind]));
  graphs->is_stale[kind] = false;
  return KILN_OK;
}

static void free_first(VariantGraphs **list) {
  VariantGraphs *graphs = *list;
  *list = graphs->next;
  for (int kind = 0; kind < GRAPH_KIND_COUNT; kind++) cuda_graph_free(graphs->of[kind]);
  free(graphs->ports);
  free(graphs);
}

void variant_graphs_drop(VariantGraphs **list, const CudaProgram *program, int32_t variant) {
  list = find(list, origin_of(program, variant));
  if (*list) free_first(list);
}

void variant_graphs_free(VariantGraphs **list) {
  while (*list) free_first(list);
}
