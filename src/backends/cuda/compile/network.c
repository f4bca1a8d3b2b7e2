// The GPU's policy for aliases. src/lower decides where tensors lie.
#include "backends/cuda/compile/network.h"

#include "backends/cuda/compile/magnitudes.h"
#include "base/numbers.h"
#include "base/types.h"
#include "lower/group.h"

enum { VECTOR_BYTES = 16, LINE_BYTES = 128, WIDE_BYTES = 4 * LINE_BYTES };

static bool accepts_placement(const void *context, const Node *node, Placement placement) {
  (void)context;
  return placement_is_aligned(placement, node, VECTOR_BYTES);
}

// An input's slices are left to be copied, since layers take whatever lies in an input for pixels. An injective node
// that is only sliced is better computed for the slice alone.
static bool accepts_slice(const void *context, const Node *slice, Placement placement) {
  (void)context;
  const Node *source = slice->inputs[0];
  return placement.owner->op != OP_INPUT && (source->uses > 1 || !node_is_injective(source));
}

// A wide row that ends inside a cache line would make every later one straddle lines.
static int64_t padded_pitch(const Node *node) {
  const int64_t width = shape_last(&node->shape), size = (int64_t)type_size(node->type);
  const bool pads =
      width * size > WIDE_BYTES && width * size % VECTOR_BYTES == 0 && node_elements(node) < INT32_MAX / 2;
  return pads ? round_up(width, LINE_BYTES / size) : width;
}

static kiln_status describe(Network *network) {
  static const AliasPolicy policy = {NULL, accepts_placement, accepts_slice, padded_pitch};
  Arena *arena = &network->graph->arena;
  Uses *uses = ARENA_NEW(arena, Uses, 1);
  network->magnitudes = find_magnitudes(network->graph);
  if (!uses || !network->magnitudes) return error_status();
  network->uses = uses;
  TRY(uses_find(network->graph, arena, uses));
  return aliases_find(uses, &policy, arena, &network->aliases);
}

kiln_status network_create(const Target *target, const Graph *graph, int32_t batch, Network *network) {
  *network = (Network){target, graph_copy(graph, batch)};
  const kiln_status status = network->graph ? describe(network) : error_status();
  if (status != KILN_OK) network_free(network);
  return status;
}

void network_free(Network *network) {
  graph_free(network->graph);
  *network = (Network){0};
}
