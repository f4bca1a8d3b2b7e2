// Forms the fusion groups, each of which becomes one kernel, in one pass over the graph for each rule. A rule is a
// backend's description of what one family of kernels can fuse. A group starts at a node, its root, and grows by
// consumers (epilogue fusion), by producers, which are inlined where they are read, and by siblings, which read the
// same tensor (horizontal fusion). The first of some siblings is their leader. A group's values are its root and its
// consumers, and its position is the index of the node at which it runs.
//
// As in TVM, a node is injective when each element can be computed from its index with no loop, and is otherwise an
// anchor, such as a convolution. A view is a node that needs no kernel, because it shares memory with its inputs.
//
// Every pass does the same at each node that is not yet assigned. If all its readers have their groups, it is offered
// to them as a producer. Otherwise it may be the root of a new group, which at once takes the consumers that it can and
// looks for a sibling. Rules that choose their roots go forwards, so that the earliest root gets a contested consumer.
// The last rule takes any root and goes backwards, so that a node's readers are always assigned by its turn.
#include "lower/fusion.h"

#include <stdlib.h>

#include "base/numbers.h"

enum {
  MAX_SITES = 4,       // a node that is needed at more sites is materialised
  ASSUMED_REUSE = 16,  // a guess at how often GEMMs, convolutions and pools read each element
  SIBLING_SEARCH = 8,  // how many earlier readers of a tensor are tried, which keeps the time linear
};

// A site is one place in a kernel where a node's value is needed. Readers that need it at the same index share one
// evaluation.
typedef struct Site {
  Group *group;
  int32_t index_expression;  // a number that names it; 0 is where the group computes its values
  int32_t copies;            // how often the node is duplicated in the generated code
  float evaluations;         // how often each element is computed at run time
} Site;

typedef struct NodeState {
  Group *group;
  bool assigned;  // it has a group, or needs none
  bool inlined;
  bool materialized;  // some reader needs it in memory
  Site sites[MAX_SITES];
  int32_t site_count;
  Group *last_leader;      // the latest group that reads only this tensor and may take siblings,
  Group *previous_leader;  // and for that one's root, the one before it
} NodeState;

typedef struct Fuser {
  Fusion *fusion;
  int32_t last_index_expression;  // the last number that was given to an index expression
} Fuser;

static NodeState *state_of(const Fusion *fusion, const Node *node) { return &fusion->nodes[node->index]; }
const Group *fusion_group_of(const Fusion *fusion, const Node *node) { return state_of(fusion, node)->group; }
bool fusion_is_inlined(const Fusion *fusion, const Node *node) { return state_of(fusion, node)->inlined; }

// ---- Sites

// How many elements of each input one element of an injective node takes.
static int32_t taps_of(const Node *node) {
  return node->op == OP_RESIZE && node->as.resize.interpolation == RESIZE_LINEAR ? 4 : 1;
}

// How often each element of the input is read when the node is evaluated once.
static float reads_of(const Fusion *fusion, const Node *node, const Node *input) {
  static const bool reads_once[OP_COUNT] = {
      [OP_PAD] = true,     [OP_CONCAT] = true,    [OP_REDUCE] = true, [OP_SCAN] = true,
      [OP_SOFTMAX] = true, [OP_NORMALIZE] = true, [OP_MOMENTS] = true};
  if (reads_once[node->op]) return 1;
  return node_is_injective(node) ? node_elements_ratio(node, input, fusion->policy.size_values) * (float)taps_of(node)
                                 : ASSUMED_REUSE;
}

static void add_site(NodeState *state, Site site) {
  for (int32_t i = 0; i < state->site_count; i++)
    if (state->sites[i].group == site.group && state->sites[i].index_expression == site.index_expression) return;
  if (state->site_count < MAX_SITES)
    state->sites[state->site_count++] = site;
  else
    state->materialized = true;
}

// Makes a group compute the node at a site, from its inputs `first` up to `end`, which are then needed in their turn.
static void compute_at(Fuser *fuser, const Node *node, Site site, int32_t first, int32_t end) {
  Group *group = site.group;
  NodeState *state = state_of(fuser->fusion, node);
  state->group = group;
  state->assigned = true;
  if (!node_is_injective(node)) group->anchors[group->anchor_count++] = node;
  const int32_t copies = site.copies * taps_of(node);
  group->operands += (end - first) * copies;
  for (int32_t i = first; i < end; i++) {
    const Node *input = node->inputs[i];
    if (state_of(fuser->fusion, input)->assigned) continue;
    const int32_t index_expression =
        node_reads_elementwise(node, input) ? site.index_expression : ++fuser->last_index_expression;
    add_site(state_of(fuser->fusion, input),
             (Site){group, index_expression, copies, site.evaluations * reads_of(fuser->fusion, node, input)});
  }
}

// ---- Producers

// An anchor runs loops of its own, so it can be inlined only where the kernel computes its values, and only once.
static bool can_inline_anchor(const NodeState *state) {
  const Group *group = state->sites[0].group;
  return state->site_count == 1 && state->sites[0].index_expression == 0 &&
         group->anchor_count < min64(group->rule->max_anchors, MAX_ANCHORS);
}

// Inlining only delays a node's reads to where its readers run, so it can close no cycle.
static bool should_inline(const Fusion *fusion, const Node *node) {
  const NodeState *state = state_of(fusion, node);
  if (state->materialized || !(node_is_injective(node) || can_inline_anchor(state))) return false;
  int64_t added_operands = 0;
  float evaluations = 0;
  for (const Site *site = state->sites; site < state->sites + state->site_count; site++) {
    added_operands += (int64_t)node->input_count * site->copies * taps_of(node);
    evaluations += site->evaluations;
  }
  for (const Site *site = state->sites; site < state->sites + state->site_count; site++) {
    const FusionRule *rule = site->group->rule;
    if (rule->max_operands && site->group->operands + added_operands > rule->max_operands) return false;
    if (!rule->accepts_producer || !rule->accepts_producer(fusion, site->group, node, evaluations)) return false;
  }
  return true;
}

static kiln_status inline_producer(Fuser *fuser, const Node *node) {
  NodeState *state = state_of(fuser->fusion, node);
  state->inlined = true;
  for (const Site *site = state->sites; site < state->sites + state->site_count; site++) {
    TRY(LIST_PUSH(&site->group->producers, node));
    compute_at(fuser, node, *site, 0, node->input_count);
  }
  return KILN_OK;
}

// ---- Consumers

// The first reader of the group's values that comes after node `after`.
static const Node *next_reader(const Uses *uses, const Group *group, const Node *after) {
  const Node *next = NULL;
  for (int32_t i = 0; i < group->value_count; i++) {
    const Readers *readers = uses_readers(uses, group->values[i]);
    int32_t j = 0;
    while (j < readers->count && readers->nodes[j]->index <= after->index) j++;
    if (j < readers->count && (!next || readers->nodes[j]->index < next->index)) next = readers->nodes[j];
  }
  return next;
}

static void take_consumers(Fuser *fuser, Group *group) {
  const Fusion *fusion = fuser->fusion;
  const FusionRule *rule = group->rule;
  const Node *node = group_root(group);
  while (group->value_count <= rule->max_consumers && (node = next_reader(fusion->uses, group, node))) {
    if (state_of(fusion, node)->assigned || !group_can_take_consumer(fusion->uses, group, node, rule->multi_output) ||
        !rule->accepts_consumer(fusion, group, node)) {
      if (rule->multi_output) continue;
      return;
    }
    if (group_must_wait_for(group, node)) group->position = node->index;
    group->reindexed |= node->op == OP_TRANSPOSE || node->op == OP_SLICE;
    group->values[group->value_count++] = node;
    compute_at(fuser, node, (Site){group, 0, 1, 1}, 0, node->input_count);
  }
}

// ---- Siblings

// The group moves up to the position of an earlier one. Both read a single tensor, so neither can need the other.
static bool join_sibling(const Fusion *fusion, Group *group) {
  const FusionRule *rule = group->rule;
  if (!rule->accepts_sibling || !group_reads_one_tensor(group)) return false;
  NodeState *input = state_of(fusion, group_root(group)->inputs[0]);
  Group *leader = input->last_leader;
  for (int tried = 0; leader && leader->rule == rule && tried < SIBLING_SEARCH; tried++) {
    Group *last = leader;
    int32_t siblings = 0;
    for (; last->next_sibling; last = last->next_sibling) siblings++;
    if (siblings < rule->max_siblings && leader->position < group->position &&
        rule->accepts_sibling(fusion, leader, group)) {
      last->next_sibling = group;
      group->position = leader->position;
      return true;
    }
    leader = state_of(fusion, group_root(leader))->previous_leader;
  }
  state_of(fusion, group_root(group))->previous_leader = input->last_leader;
  input->last_leader = group;
  return false;
}

// ---- Roots

static kiln_status start_group(Fuser *fuser, const FusionRule *rule, const Node *root, int32_t first, int32_t end) {
  Fusion *fusion = fuser->fusion;
  Group *group = ARENA_NEW(&fusion->arena, Group, 1);
  const Node **values = ARENA_NEW(&fusion->arena, const Node *, 1 + rule->max_consumers);
  if (!group || !values) return error_status();
  values[0] = root;
  *group = (Group){rule, values, 1, .position = root->index, .first_input = first, .end_input = end};
  compute_at(fuser, root, (Site){group, 0, 1, 1}, first, end);
  const bool whole = end - first == root->input_count;
  if (whole && rule->accepts_consumer) take_consumers(fuser, group);
  return whole && join_sibling(fusion, group) ? KILN_OK : LIST_PUSH(&fusion->groups, group);
}

static kiln_status start_groups(Fuser *fuser, const FusionRule *rule, const Node *root) {
  const int32_t count = root->input_count;
  const int32_t max_inputs = rule->max_concat_inputs;
  if (root->op != OP_CONCAT || !max_inputs) return start_group(fuser, rule, root, 0, count);
  for (int32_t first = 0; first < count; first += max_inputs)
    TRY(start_group(fuser, rule, root, first, (int32_t)min64(first + max_inputs, count)));
  return KILN_OK;
}

// ---- Views

static bool is_view(const Fusion *fusion, const Node *node) {
  return fusion->policy.aliases && aliases_is_view(fusion->policy.aliases, node);
}

// An in-place concat has no kernel: the kernels of its inputs write straight into their parts of it. But one kernel for
// the concat is better when nothing else would store any of its inputs.
static bool is_in_place_concat(const Fusion *fusion, const Node *node) {
  if (node->op != OP_CONCAT || !is_view(fusion, node)) return false;
  for (int32_t i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (state_of(fusion, input)->group || !node_is_injective(input) || input->uses > 1 || input->op == OP_CONCAT)
      return true;
  }
  return false;
}

static void assign_as_view(const Fusion *fusion, const Node *node) {
  state_of(fusion, node)->assigned = true;
  for (int32_t i = 0; i < node->input_count; i++) state_of(fusion, node->inputs[i])->materialized = true;
}

// ---- Passes

static bool readers_are_assigned(const Fusion *fusion, const Node *node) {
  const Readers *readers = uses_readers(fusion->uses, node);
  for (int32_t i = 0; i < readers->count; i++)
    if (!state_of(fusion, readers->nodes[i])->assigned) return false;
  return true;
}

static kiln_status visit(Fuser *fuser, const FusionRule *rule, const Node *node) {
  const Fusion *fusion = fuser->fusion;
  NodeState *state = state_of(fusion, node);
  if (state->assigned) return KILN_OK;
  const bool in_place = is_in_place_concat(fusion, node);
  if (readers_are_assigned(fusion, node)) {
    state->assigned = !state->materialized && !state->site_count;  // it is dead
    if (state->assigned) return KILN_OK;
    if (!in_place && should_inline(fusion, node)) return inline_producer(fuser, node);
  }
  if (rule->accepts_root) return rule->accepts_root(fusion, node) ? start_groups(fuser, rule, node) : KILN_OK;
  if (node->op == OP_CONCAT ? !in_place : !is_view(fusion, node)) return start_groups(fuser, rule, node);
  assign_as_view(fusion, node);
  return KILN_OK;
}

static int by_position(const void *left, const void *right) {
  const Group *a = *(Group *const *)left, *b = *(Group *const *)right;
  return a->position != b->position ? a->position - b->position : b->first_input - a->first_input;
}

kiln_status fusion_find(const Uses *uses, const FusionPolicy *policy, Fusion *fusion) {
  const size_t count = uses->graph->nodes.count;
  Node *const *nodes = uses->graph->nodes.items;
  *fusion = (Fusion){uses, *policy};
  fusion->nodes = ARENA_NEW(&fusion->arena, NodeState, count);
  if (!fusion->nodes) return error_status();
  for (size_t i = 0; i < count; i++) {
    fusion->nodes[i].assigned = nodes[i]->op == OP_INPUT || node_is_table(nodes[i]) || node_is_empty(nodes[i]);
    fusion->nodes[i].materialized = uses_is_output(uses, nodes[i]);
  }
  Fuser fuser = {fusion};
  const FusionRule *const *rule = policy->rules;
  for (; (*rule)->accepts_root; rule++)
    for (size_t i = 0; i < count; i++) TRY(visit(&fuser, *rule, nodes[i]));
  for (size_t i = count; i-- > 0;) TRY(visit(&fuser, *rule, nodes[i]));
  if (fusion->groups.count) qsort(fusion->groups.items, fusion->groups.count, sizeof(Group *), by_position);
  return KILN_OK;
}

void fusion_free(Fusion *fusion) {
  for (size_t i = 0; i < fusion->groups.count; i++)
    for (const Group *group = fusion->groups.items[i]; group; group = group->next_sibling) free(group->producers.items);
  free(fusion->groups.items);
  arena_free(&fusion->arena);
  *fusion = (Fusion){0};
}
