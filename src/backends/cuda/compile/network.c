// Finds each node's readers, and places tensors so that reshapes and joins move no data.
#include "backends/cuda/compile/network.h"

#include "base/numbers.h"
#include "base/types.h"

static kiln_status find_readers(Network *network) {
  Graph *graph = network->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    network->readers[i].nodes = ARENA_NEW(&graph->arena, const Node *, node->uses);
    if (!network->readers[i].nodes) return error_status();
    for (int j = 0; j < node->input_count; j++) {
      Readers *readers = &network->readers[node->inputs[j]->index];
      readers->nodes[readers->count++] = node;
    }
  }
  return KILN_OK;
}

bool stored_alike(const Node *a, const Node *b) {
  return a->type == b->type && (!node_is_quantized(a) || (a->quantization.scales[0] == b->quantization.scales[0] &&
                                                          a->quantization.zero_point == b->quantization.zero_point));
}

static bool is_output(const Network *network, const Node *node) {
  return network->readers[node->index].count < node->uses;
}

// Whether whatever computes the part can write it straight into the join.
static bool can_lie_inside(const Network *network, const Node *part, const Node *join) {
  const Readers *readers = &network->readers[part->index];
  int appearances = 0;
  for (int i = 0; i < readers->count; i++) appearances += readers->nodes[i] == join;
  return part->op != OP_INPUT && part->op != OP_CONSTANT && stored_alike(part, join) && appearances == 1 &&
         !is_output(network, part) && placement_of(network, part)->owner == part &&
         (size_t)shape_last(&part->shape) * type_size(part->type) % 16 == 0;
}

static void place_join(Network *network, const Node *join) {
  if (join->as.concat.axis != join->shape.rank - 1) return;
  for (int i = 0; i < join->input_count; i++)
    if (!can_lie_inside(network, join->inputs[i], join)) return;
  Placement part = network->placements[join->index];
  network->placements[join->index].is_view = true;
  for (int i = 0; i < join->input_count; i++) {
    network->placements[join->inputs[i]->index] = part;
    part.offset += shape_last(&join->inputs[i]->shape);
  }
}

static void place_reshape(Network *network, const Node *reshape) {
  const Node *x = reshape->inputs[0];
  const Placement *source = placement_of(network, x);
  if (placement_of(network, reshape)->owner != reshape || x->op == OP_CONSTANT || !stored_alike(x, reshape)) return;
  if (is_dense(network, x)) {
    network->placements[reshape->index] = (Placement){source->owner, source->offset, shape_last(&reshape->shape), true};
  } else if (shape_last(&x->shape) == shape_last(&reshape->shape) && !is_output(network, reshape)) {
    network->placements[reshape->index] = (Placement){source->owner, source->offset, source->pitch, true};
  }
}

// A wide row that ends inside a cache line would make every later one straddle lines.
static int64_t own_pitch(const Network *network, const Node *node) {
  enum { LINE_BYTES = 128, WIDE_BYTES = 4 * LINE_BYTES };
  const Readers *readers = &network->readers[node->index];
  const int64_t width = shape_last(&node->shape), size = (int64_t)type_size(node->type);
  bool pads = width * size > WIDE_BYTES && width * size % 16 == 0 && node->input_count && node->op != OP_RESHAPE &&
              !is_output(network, node);
  for (int i = 0; i < readers->count; i++) pads &= readers->nodes[i]->op != OP_RESHAPE;
  return pads && node_elements(node) < INT32_MAX / 2 ? round_up(width, LINE_BYTES / size) : width;
}

size_t spanned_bytes(const Network *network, const Node *node) {
  const int64_t rows = shape_product(&node->shape, 0, node->shape.rank - 1).size;
  return (size_t)(rows * placement_of(network, node)->pitch) * type_size(node->type);
}

static kiln_status describe(Network *network) {
  Graph *graph = network->graph;
  const size_t count = graph->nodes.count;
  Node *const *nodes = graph->nodes.items;
  network->placements = ARENA_NEW(&graph->arena, Placement, count);
  network->readers = ARENA_NEW(&graph->arena, Readers, count);
  if (!network->placements || !network->readers) return error_status();
  TRY(find_readers(network));
  for (size_t i = 0; i < count; i++) network->placements[i] = (Placement){nodes[i], 0, own_pitch(network, nodes[i])};
  // Outer joins come first, so that those inside them know their own place.
  for (size_t i = count; i-- > 0;)
    if (nodes[i]->op == OP_CONCAT) place_join(network, nodes[i]);
  for (size_t i = 0; i < count; i++)
    if (nodes[i]->op == OP_RESHAPE) place_reshape(network, nodes[i]);
  return KILN_OK;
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
