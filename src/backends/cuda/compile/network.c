// The GPU's policy for aliases. src/lower decides where tensors lie.
#include "backends/cuda/compile/network.h"

#include <math.h>
#include <stdlib.h>

#include "backends/cuda/compile/magnitudes.h"
#include "base/numbers.h"
#include "base/types.h"

#include "graph/counts.h"
#include "graph/size_rules.h"
#include "lower/group.h"

enum { VECTOR_BYTES = 16, LINE_BYTES = 128, WIDE_BYTES = 4 * LINE_BYTES };

// A rule on counts is checked only by the kernels that need it, so a view must stay inside its buffer without one.
static bool stays_inside(const Network *network, const Node *node, const Node *owner) {
  SizeTable *sizes = sizes_of(network);
  if (owner->op == OP_CONCAT && node_last_binder(network, owner) && node->index < owner->index) return false;
  if (!node_last_binder(network, node)) return true;
  bool inside = node->op != OP_RESHAPE || element_count(network, node) == element_count(network, node->inputs[0]);
  for (int axis = 0; node->op == OP_SLICE && axis < node->shape.rank; axis++) {
    const Size start = node->as.slice.start[axis];
    inside &=
        node->as.slice.step[axis] == 1 && size_is_at_least(sizes, start, 0) &&
        size_is_at_least(sizes, node->inputs[0]->shape.dims[axis], size_add(sizes, start, node->shape.dims[axis]));
  }
  return inside;
}

// A pitch with gaps is built into the kernels, and the host works out every address before it knows any count.
static bool accepts_placement(const void *context, const Node *node, Placement placement) {
  const Network *network = context;
  const bool has_fixed_rows = !size_is_free(placement.pitch) && !size_is_free(shape_last(&node->shape));
  return (has_fixed_rows || placement_is_dense(placement, node)) && !is_counted(network, placement.offset) &&
         placement_is_aligned(sizes_of(network), placement, node, VECTOR_BYTES) &&
         stays_inside(network, node, placement.owner);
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
  const bool pads = !shape_has_free_size(&node->shape) && width * size > WIDE_BYTES &&
                    width * size % VECTOR_BYTES == 0 && node_elements(node) < INT32_MAX / 2;
  return pads ? round_up(width, LINE_BYTES / size) : width;
}

// A count is typically well below its bound, though some rules hold only there.
static kiln_status describe_sizes(Network *network) {
  enum { FEW = 16, TYPICAL_SHARE = 4 };
  const SizeTable *sizes = sizes_of(network);
  TRY(graph_find_rules(network->graph, &network->rules));
  network->binders = graph_find_binders(network->graph);
  network->value_count = sizes->expressions.count;
  double *values = ARENA_NEW(&network->graph->arena, double, network->value_count);
  int32_t *counts = ARENA_NEW(&network->graph->arena, int32_t, sizes->counts.count);
  network->given_counts = ARENA_NEW(&network->graph->arena, int32_t, sizes->counts.count);
  if (!network->binders || !values || !counts || !network->given_counts) return error_status();
  network->values = values;
  sizes_evaluate(sizes, &network->typical, values);
  for (size_t i = 0; i < sizes->counts.count; i++)
    counts[i] =
        network->binders[i] ? (int32_t)max64(size_value(values, sizes->counts.items[i]) / TYPICAL_SHARE, FEW) : FEW;
  for (int attempt = 0; attempt < 2 && !network->keeps_rules; attempt++) {
    sizes_evaluate_with(sizes, &network->typical, attempt ? NULL : counts, values);
    network->keeps_rules = size_rules_check_counts(sizes, &network->rules, NULL, values) == KILN_OK;
  }
  for (size_t i = 0; i < sizes->counts.count; i++)
    network->given_counts[i] = network->binders[i] ? -1 : (int32_t)size_value(values, sizes->counts.items[i]);
  return KILN_OK;
}

static kiln_status describe(Network *network) {
  const AliasPolicy policy = {network, accepts_placement, accepts_slice, padded_pitch};
  Arena *arena = &network->graph->arena;
  Uses *uses = ARENA_NEW(arena, Uses, 1);
  network->magnitudes = find_magnitudes(network->graph);
  if (!uses || !network->magnitudes) return error_status();
  if (network->has_free_sizes) TRY(describe_sizes(network));
  network->uses = uses;
  TRY(uses_find(network->graph, arena, uses));
  return aliases_find(uses, &policy, arena, &network->aliases);
}

kiln_status network_create(const Target *target, const Graph *graph, int32_t batch, const SymbolValues *typical,
                           Network *network) {
  *network = (Network){target, graph_copy(graph, batch), .has_free_sizes = typical};
  if (typical) network->typical = *typical;
  const kiln_status status = network->graph ? describe(network) : error_status();
  if (status != KILN_OK) network_free(network);
  return status;
}

void network_free(Network *network) {
  free(network->binders);
  free(network->rules.items);
  graph_free(network->graph);
  *network = (Network){0};
}

Size byte_count(const Network *network, const Node *node) {
  return size_multiply(sizes_of(network), element_count(network, node), (Size)type_size(node->type));
}

bool is_always_at_least(const Network *network, Size a, Size b) {
  for (size_t i = 0; i < network->rules.count && !is_counted(network, a) && !is_counted(network, b); i++) {
    const SizeRule *rule = &network->rules.items[i];
    if (rule->equal && ((rule->left == a && rule->right == b) || (rule->left == b && rule->right == a))) return true;
  }
  return size_is_at_least(sizes_of(network), a, b);
}

const Node *size_last_binder(const Network *network, Size size) {
  const CountSet counts = size_counts(sizes_of(network), size);
  const Node *last = NULL;
  for (int32_t i = 0; i < counts.length; i++) last = later_binder(last, network->binders[counts.numbers[i]]);
  return last;
}

const Node *node_last_binder(const Network *network, const Node *node) {
  const Node *last = NULL;
  FOR_EACH_COUNT (count, sizes_of(network), node) last = later_binder(last, network->binders[count]);
  return last;
}

// A later expression is a short sum of products of earlier ones, so the recursion is shallow.
double typical_real(const Network *network, Size size) {
  const SizeExpression *e = size_expression(sizes_of(network), size);
  if (!e) return size_is_free(size) ? 1 : (double)size;
  if (size_index(size) < network->value_count) return network->values[size_index(size)];
  if (e->op == SIZE_SYMBOL) return (double)network->typical.of[(int)e->number];
  if (e->op == SIZE_NUMBER) return e->number;
  return size_op_value(e->op, e->type, typical_real(network, e->operands[0]), typical_real(network, e->operands[1]),
                       typical_real(network, e->operands[2]));
}

int64_t typical_size(const Network *network, Size size) {
  return size_is_free(size) ? (int64_t)fmin(fmax(typical_real(network, size), 1), (double)MANY_ELEMENTS) : size;
}

int64_t typical_elements(const Network *network, const Node *node) {
  int64_t elements = 1;
  for (int axis = 0; axis < node->shape.rank; axis++) elements *= typical_size(network, node->shape.dims[axis]);
  return elements;
}

size_t typical_bytes(const Network *network, const Node *node) {
  return (size_t)typical_elements(network, node) * type_size(node->type);
}

size_t spanned_bytes(const Network *network, const Node *node) {
  if (is_dense(network, node)) return typical_bytes(network, node);
  return placement_span_bytes(*placement_of(network, node), node, network->values);
}
