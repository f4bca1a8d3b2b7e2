// Places tensors in two sweeps. Concats hand their place to their inputs, so they go from the last node to the first,
// and an inner concat knows its own place by its turn. Reshapes and slices take their place from their input, so they
// go from the first to the last. A tensor is placed at most once, and so buffers never nest in a circle.
#include "lower/aliases.h"

#include <stdlib.h>

typedef struct Analysis {
  const AliasPolicy *policy;
  const Uses *uses;
  Aliases *aliases;
  bool *becomes_output;  // by node index: it is an output, or reshapes make one of it
} Analysis;

static Alias *alias_of(const Analysis *analysis, const Node *node) { return &analysis->aliases->nodes[node->index]; }
static Placement placement_of(const Analysis *analysis, const Node *node) {
  return alias_of(analysis, node)->placement;
}
static bool owns_buffer(const Analysis *analysis, const Node *node) {
  return placement_of(analysis, node).owner == node;
}

static bool is_reshaped(const Uses *uses, const Node *node) {
  const Readers *readers = uses_readers(uses, node);
  for (int i = 0; i < readers->count; i++)
    if (readers->nodes[i]->op == OP_RESHAPE) return true;
  return false;
}

static Placement own_buffer(const Analysis *analysis, const Node *node) {
  Placement placement = placement_dense(node);
  if (analysis->policy->padded_pitch && node->input_count && node->op != OP_RESHAPE &&
      !uses_is_output(analysis->uses, node) && !is_reshaped(analysis->uses, node))
    placement.pitch = analysis->policy->padded_pitch(node);
  return placement;
}

static bool is_addressable(const Analysis *analysis, const Node *node, Placement placement) {
  return analysis->policy->accepts_placement(analysis->policy->context, node, placement);
}

// Whether a tensor may take a part of a larger one's buffer. The caller's own buffer may stand in for an output's, so
// an output must span it. Reshapes of a dense tensor are views, and that holds for what they make an output of too.
static bool can_lie_inside(const Analysis *analysis, const Node *node, const Node *whole, Placement placement) {
  if (!owns_buffer(analysis, node) || !stored_alike(node, whole) || uses_is_output(analysis->uses, node)) return false;
  if (placement_is_dense(placement, node) && analysis->becomes_output[node->index]) return false;
  return is_addressable(analysis, node, placement);
}

// ---- Reshapes and slices

// Where the node would lie as a view of its input, if it can be one.
static bool find_view(const Analysis *analysis, const Node *node, Placement *placement) {
  if ((node->op != OP_RESHAPE && node->op != OP_SLICE) || node_is_empty(node)) return false;
  const Node *input = node->inputs[0];
  if (node_is_table(input)) return false;
  if (node->op == OP_SLICE) {
    const AliasPolicy *policy = analysis->policy;
    return policy->accepts_slice &&
           placement_of_slice(analysis->uses->graph->sizes, node, placement_of(analysis, input), placement) &&
           can_lie_inside(analysis, node, input, *placement) &&
           policy->accepts_slice(policy->context, node, *placement);
  }
  return owns_buffer(analysis, node) && stored_alike(node, input) &&
         placement_of_reshape(node, placement_of(analysis, input), placement) &&
         (placement_is_dense(*placement, node) || !uses_is_output(analysis->uses, node)) &&
         is_addressable(analysis, node, *placement);
}

static void place_view(const Analysis *analysis, const Node *node) {
  Placement placement;
  if (find_view(analysis, node, &placement)) *alias_of(analysis, node) = (Alias){placement, .is_view = true};
}

// ---- Concats

static bool place_concat_input(const Analysis *analysis, const Node *concat, const Node *input, Placement placement) {
  if (input->op == OP_INPUT || node_is_table(input)) return false;
  // What can be a view needs no kernel of its own while the concat's kernel copies it.
  if (analysis->policy->partial_concats && find_view(analysis, input, &(Placement){0})) return false;
  if (!can_lie_inside(analysis, input, concat, placement)) return false;
  alias_of(analysis, input)->placement = placement;
  return true;
}

// An input that appears twice lies at its first place, and is refused at the second.
static void place_concat(const Analysis *analysis, const Node *concat) {
  const bool partial = analysis->policy->partial_concats;
  Size cursor = 0;
  bool all = true;
  for (int32_t i = 0; i < concat->input_count; i++) {
    Placement placement;
    if (node_is_empty(concat->inputs[i]) ||
        (placement_of_concat_input(analysis->uses->graph->sizes, concat, placement_of(analysis, concat), i, &cursor,
                                   &placement) &&
         place_concat_input(analysis, concat, concat->inputs[i], placement)))
      continue;
    all = false;
    if (partial) continue;
    while (i-- > 0) alias_of(analysis, concat->inputs[i])->placement = own_buffer(analysis, concat->inputs[i]);
    break;
  }
  alias_of(analysis, concat)->is_view = all;
}

static void analyse(const Analysis *analysis) {
  const size_t count = analysis->uses->graph->nodes.count;
  Node *const *nodes = analysis->uses->graph->nodes.items;
  for (size_t i = count; i-- > 0;) {
    alias_of(analysis, nodes[i])->placement = own_buffer(analysis, nodes[i]);
    analysis->becomes_output[i] |= uses_is_output(analysis->uses, nodes[i]);
    if (nodes[i]->op == OP_RESHAPE) analysis->becomes_output[nodes[i]->inputs[0]->index] |= analysis->becomes_output[i];
  }
  for (size_t i = count; i-- > 0;)
    if (nodes[i]->op == OP_CONCAT && !node_is_empty(nodes[i])) place_concat(analysis, nodes[i]);
  for (size_t i = 0; i < count; i++) place_view(analysis, nodes[i]);
  for (size_t i = 0; i < count; i++)
    if (!owns_buffer(analysis, nodes[i])) alias_of(analysis, placement_of(analysis, nodes[i]).owner)->is_shared = true;
}

kiln_status aliases_find(const Uses *uses, const AliasPolicy *policy, Arena *arena, Aliases *aliases) {
  const size_t count = uses->graph->nodes.count;
  *aliases = (Aliases){uses, ARENA_NEW(arena, Alias, count)};
  const Analysis analysis = {policy, uses, aliases, aliases->nodes ? HEAP_NEW(bool, count) : NULL};
  if (!analysis.becomes_output) return error_status();
  analyse(&analysis);
  free(analysis.becomes_output);
  return KILN_OK;
}
