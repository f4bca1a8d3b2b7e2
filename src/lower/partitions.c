// Cuts the main graph, and each body, on its own.
//
// A sweep backwards from the yields finds a body's members, and what it reads from outside. A sweep forwards gives each
// member a level: the number of cuts that it has to wait for. A level is one partition, followed by the host's steps.
#include "lower/partitions.h"

#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "graph/counts.h"
#include "graph/input_limits.h"

// Each body has arrays as long as the graph.
#define MOST_SWEPT_NODES 2e8

typedef struct Cutter {
  Partitioning *partitioning;
  const Graph *graph;
  AcceptsCount accepts_count;
  Nesting *nesting;
  Node **binders;
} Cutter;

typedef struct Member {
  bool is_needed;
  bool is_on_host;     // the host's step computes it
  bool is_read_later;  // by the host or by a later partition, so it needs a slot
  int32_t level;
  int32_t ready;      // the first level whose partition can read it
  int32_t copied_to;  // one more than the last level whose partition has it
  NodeList needs;     // of a loop or a branch: what it and its bodies read
  HostSteps *bodies;
} Member;

// The main graph or a body, while it is being cut.
typedef struct Region {
  const Cutter *cutter;
  const Node *flow, *body;  // NULL for the main graph
  Member *members;          // by index in the graph
  NodeList order;           // the members, last first
  NodeList *outside;        // gets what it reads from the regions around it
  HostSteps *steps;
} Region;

static kiln_status cut_region(const Cutter *cutter, const Node *flow, int32_t body, NodeList *outside,
                              HostSteps *steps);

static bool is_flow(const Node *node) { return node->op == OP_LOOP || node->op == OP_BRANCH; }
static bool floats(const Region *region, const Node *node) { return region->cutter->nesting[node->index].floats; }

static bool is_member(const Region *region, const Node *node) {
  return floats(region, node) || region->cutter->nesting[node->index].body == region->body;
}

static int32_t slot_of(const Region *region, const Node *node) {
  Partitioning *partitioning = region->cutter->partitioning;
  int32_t *slot = &partitioning->slots[node->index];
  if (*slot < 0) {
    *slot = partitioning->slot_count;
    partitioning->slot_count += is_flow(node) ? flow_result_count(node) : 1;
  }
  return *slot;
}

// ---- Backwards

static kiln_status need(const Region *region, const Node *node, bool by_host) {
  Member *member = &region->members[node->index];
  if (!is_member(region, node) && !member->is_needed) TRY(LIST_PUSH(region->outside, node));
  member->is_needed = true;
  member->is_read_later |= by_host;
  if (by_host) slot_of(region, node);
  return KILN_OK;
}

// A loop over the rows of a large tensor would otherwise hand all of it to the backend in every iteration.
static bool takes_a_row(const Region *region, const Node *node) {
  return region->flow && region->flow->op == OP_LOOP && node->op == OP_GATHER && node->as.gather.axis == 0 &&
         node->inputs[0]->op == OP_ARGUMENT && node->inputs[1]->op == OP_ARGUMENT && !node->inputs[1]->shape.rank;
}

static bool is_hosts(const Region *region, const Node *node) {
  const Cutter *cutter = region->cutter;
  if (node->op == OP_BIND_COUNT) return !cutter->accepts_count || !cutter->accepts_count(cutter->graph, node);
  return node->op == OP_INPUT || op_is_control_flow(node->op) || takes_a_row(region, node);
}

static kiln_status cut_bodies(const Region *region, const Node *flow) {
  Partitioning *partitioning = region->cutter->partitioning;
  Member *member = &region->members[flow->index];
  if (!(member->bodies = ARENA_NEW(&partitioning->arena, HostSteps, flow_body_count(flow)))) return error_status();
  slot_of(region, flow);
  TRY(LIST_PUSH(&member->needs, flow_condition(flow)));
  const CountSet counts =
      flow->op == OP_LOOP ? size_counts(region->cutter->graph->sizes, flow->as.loop.limit) : (CountSet){0};
  for (int32_t i = 0; i < counts.length; i++)
    TRY(LIST_PUSH(&member->needs, region->cutter->binders[counts.numbers[i]]));
  for (int32_t b = 0; b < flow_body_count(flow); b++) {
    TRY(LIST_PUSH(&partitioning->bodies, &member->bodies[b]));
    TRY(cut_region(region->cutter, flow, b, &member->needs, &member->bodies[b]));
  }
  for (size_t i = 0; i < member->needs.count; i++) TRY(need(region, member->needs.items[i], true));
  return KILN_OK;
}

static kiln_status need_from_outside(const Region *region, const Node *node) {
  slot_of(region, node);
  return LIST_PUSH(region->outside, node);
}

static kiln_status visit(Region *region, const Node *node) {
  const Cutter *cutter = region->cutter;
  Member *member = &region->members[node->index];
  member->is_on_host = is_hosts(region, node);
  TRY(LIST_PUSH(&region->order, node));
  if (is_flow(node)) return cut_bodies(region, node);
  const bool is_hosts_own = member->is_on_host || (node->op == OP_SIZES && member->is_read_later);
  FOR_EACH_COUNT (count, cutter->graph->sizes, node) TRY(need(region, cutter->binders[count], is_hosts_own));
  if (node->op == OP_ARGUMENT) return need_from_outside(region, node->inputs[1]);
  for (int i = 0; i < node->input_count; i++) TRY(need(region, node->inputs[i], member->is_on_host));
  return KILN_OK;
}

static kiln_status need_yields(const Region *region, int32_t body) {
  const Node *flow = region->flow;
  const PortList *outputs = &region->cutter->graph->outputs;
  for (size_t i = 0; !flow && i < outputs->count; i++) TRY(need(region, outputs->items[i].node, true));
  for (int32_t k = 0; flow && k < flow_result_count(flow); k++) {
    Node *yield = flow_yield(flow, body, k);
    TRY(need(region, yield_value(yield), true));
    if (yield->op == OP_CARRY) TRY(need_from_outside(region, yield->inputs[0]->inputs[1]));
  }
  return flow && flow->op == OP_LOOP ? need(region, flow->inputs[LOOP_GOES_ON], true) : KILN_OK;
}

static kiln_status find_members(Region *region, int32_t body) {
  const Graph *graph = region->cutter->graph;
  TRY(need_yields(region, body));
  for (size_t i = region->flow ? (size_t)region->flow->index : graph->nodes.count; i-- > 0;)
    if (region->members[i].is_needed && is_member(region, graph->nodes.items[i]))
      TRY(visit(region, graph->nodes.items[i]));
  return KILN_OK;
}

// ---- Forwards

static bool host_evaluates(const Node *node) {
  return node->op == OP_SIZES ? node->type == node_port_type(node) : node_is_host_constant(node);
}

static void wait_for(const Region *region, const Node *needed, Member *member) {
  if (!is_member(region, needed)) return;
  const Member *other = &region->members[needed->index];
  member->level = (int32_t)max64(member->level, other->level);
  member->ready = (int32_t)max64(member->ready, other->ready);
}

// A body's arguments, and what comes from outside, are there at level -1, before the first partition. The host has a
// partition's results at the same level, and a partition has the host's at the next.
static void find_level(const Region *region, const Node *node) {
  const Cutter *cutter = region->cutter;
  Member *member = &region->members[node->index];
  member->level = -1;
  for (size_t i = 0; i < member->needs.count; i++) wait_for(region, member->needs.items[i], member);
  for (int i = 0; !is_flow(node) && node->op != OP_ARGUMENT && i < node->input_count; i++)
    wait_for(region, node->inputs[i], member);
  if (!is_flow(node))
    FOR_EACH_COUNT (count, cutter->graph->sizes, node) wait_for(region, cutter->binders[count], member);
  if (member->is_on_host)
    member->ready = member->level + 1;
  else if (!host_evaluates(node))
    member->level = member->ready;
}

static bool is_computed(const Region *region, const Node *node) {
  return !region->members[node->index].is_on_host && !host_evaluates(node);
}

// Whether the node has a place of its own in a partition. One that floats has that only if the host reads it.
static bool is_placed(const Region *region, const Node *node) {
  return is_computed(region, node) && (!floats(region, node) || region->members[node->index].is_read_later);
}

// ---- Partitions

// Brings the operand into the partition if it floats, and else notes whether it comes from an earlier one.
static void reach(const Region *region, const Node *operand, int32_t level) {
  Member *member = &region->members[operand->index];
  if (floats(region, operand) || (is_member(region, operand) && !member->is_on_host && member->level == level))
    member->copied_to = level + 1;
  else
    member->is_read_later = true;
}

static kiln_status list_partition(const Region *region, int32_t level, NodeList *nodes, NodeList *outputs) {
  const Cutter *cutter = region->cutter;
  for (size_t i = 0; i < region->order.count; i++) {
    const Node *node = region->order.items[i];
    Member *member = &region->members[node->index];
    if (member->level == level && is_placed(region, node) && member->is_read_later) {
      member->copied_to = level + 1;
      TRY(LIST_PUSH(outputs, node));
    }
    if (member->copied_to != level + 1) continue;
    TRY(LIST_PUSH(nodes, node));
    for (int j = 0; j < node->input_count; j++) reach(region, node->inputs[j], level);
    FOR_EACH_COUNT (count, cutter->graph->sizes, node) reach(region, cutter->binders[count], level);
  }
  return KILN_OK;
}

static void reverse(NodeList *list) {
  for (size_t i = 0, j = list->count; i + 1 < j--; i++) {
    const Node *first = list->items[i];
    list->items[i] = list->items[j];
    list->items[j] = first;
  }
}

// Leaves `*made` NULL when the level computes nothing.
static kiln_status make_partition(const Region *region, int32_t level, const Partition **made) {
  NodeList nodes = {0}, outputs = {0};
  kiln_status status = list_partition(region, level, &nodes, &outputs);
  reverse(&nodes);
  reverse(&outputs);
  if (status == KILN_OK && outputs.count && !(*made = partition_add(region->cutter->partitioning, &nodes, &outputs)))
    status = error_status();
  for (size_t i = 0; *made && i < (*made)->inputs.count; i++) slot_of(region, (*made)->inputs.items[i]);
  for (size_t i = 0; i < outputs.count; i++) slot_of(region, outputs.items[i]);
  free(nodes.items);
  free(outputs.items);
  return status;
}

// ---- The host's steps

// A loop keeps each variable's current value in the slot of its result.
static int32_t source_of(const Region *region, const Node *node) {
  if (node->op == OP_RESULT) return slot_of(region, node->inputs[0]) + node->as.result.index;
  const Node *flow = region->flow;
  for (int32_t k = 0; flow->op == OP_LOOP && k < flow_result_count(flow); k++)
    if (flow_yield(flow, 0, k)->op == OP_CARRY && flow_yield(flow, 0, k)->inputs[0] == node)
      return slot_of(region, flow) + k;
  return slot_of(region, node->inputs[1]);
}

static kiln_status add_host_step(const Region *region, const Node *node) {
  const Member *member = &region->members[node->index];
  HostStep step = {.node = node, .bodies = member->bodies};
  switch (node->op) {
    case OP_SIZES: step.kind = HOST_SIZES; break;
    case OP_BIND_COUNT: step.kind = HOST_COUNT; break;
    case OP_LOOP: step.kind = HOST_LOOP; break;
    case OP_BRANCH: step.kind = HOST_BRANCH; break;
    case OP_GATHER: step.kind = HOST_ROW; break;
    case OP_ARGUMENT:
    case OP_RESULT: step.kind = HOST_FORWARD, step.source = source_of(region, node); break;
    default: return KILN_OK;
  }
  slot_of(region, node);
  return LIST_PUSH(region->steps, step);
}

static kiln_status add_level(const Region *region, int32_t level, const Partition *partition) {
  if (partition) TRY(LIST_PUSH(region->steps, (HostStep){HOST_RUN, .partition = partition}));
  for (size_t i = region->order.count; i-- > 0;) {
    const Node *node = region->order.items[i];
    const Member *member = &region->members[node->index];
    if (member->level == level && (member->is_on_host || (member->is_read_later && host_evaluates(node))))
      TRY(add_host_step(region, node));
  }
  return KILN_OK;
}

// The partitions are made from the last to the first, since each tells the earlier ones what to give.
static kiln_status add_levels(const Region *region) {
  int32_t levels = 0;
  for (size_t i = region->order.count; i-- > 0;) {
    find_level(region, region->order.items[i]);
    levels = (int32_t)max64(levels, region->members[region->order.items[i]->index].level + 1);
  }
  if (levels > LIMIT_PARTITIONS)
    return fail(KILN_ERROR_LIMIT, "the graph is over the limit of %d partitions", LIMIT_PARTITIONS);
  const Partition **partitions = HEAP_NEW(const Partition *, levels);
  kiln_status status = partitions ? KILN_OK : error_status();
  for (int32_t level = levels; status == KILN_OK && level-- > 0;)
    status = make_partition(region, level, &partitions[level]);
  for (int32_t level = -1; status == KILN_OK && level < levels; level++)
    status = add_level(region, level, level < 0 ? NULL : partitions[level]);
  free(partitions);
  return status;
}

static kiln_status cut_region(const Cutter *cutter, const Node *flow, int32_t body, NodeList *outside,
                              HostSteps *steps) {
  const size_t count = cutter->graph->nodes.count, bodies = cutter->partitioning->bodies.count;
  if (bodies > LIMIT_PARTITIONS || (double)bodies * (double)count > MOST_SWEPT_NODES)
    return fail(KILN_ERROR_LIMIT, "the graph is over the limit of %zu bodies of loops and branches", bodies - 1);
  Region region = {
      cutter, flow, flow ? flow_body(flow, body) : NULL, HEAP_NEW(Member, count), .outside = outside, .steps = steps};
  kiln_status status = region.members ? find_members(&region, body) : error_status();
  if (status == KILN_OK) status = add_levels(&region);
  for (size_t i = 0; i < region.order.count; i++) free(region.members[region.order.items[i]->index].needs.items);
  free(region.order.items);
  free(region.members);
  return status;
}

// Backends check an input against its limits as they read it, and those are lost on its way into a body. So such an
// input first passes through a partition of its own.
static kiln_status check_inputs_of_bodies(Partitioning *partitioning) {
  const Graph *graph = partitioning->graph;
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const Node *input = graph->inputs.items[i].node;
    if (!input_has_range(input) && !input_has_least_peak(input)) continue;
    bool enters_body = false;
    for (size_t j = 0; j < graph->nodes.count; j++)
      for (int k = 0; op_is_control_flow(graph->nodes.items[j]->op) && k < graph->nodes.items[j]->input_count; k++)
        enters_body |= graph->nodes.items[j]->inputs[k] == input;
    const Partition *copy = enters_body ? partition_add_copy(partitioning, input) : NULL;
    if (enters_body)
      TRY(copy ? LIST_PUSH(&partitioning->steps, (HostStep){HOST_RUN, .partition = copy}) : error_status());
  }
  return KILN_OK;
}

kiln_status partitioning_create(const Graph *graph, AcceptsCount accepts_count, Partitioning *partitioning) {
  *partitioning = (Partitioning){graph};
  if (!(partitioning->slots = ARENA_NEW(&partitioning->arena, int32_t, graph->nodes.count))) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++)
    partitioning->slots[i] = i < graph->inputs.count ? partitioning->slot_count++ : -1;
  TRY(check_inputs_of_bodies(partitioning));
  const Cutter cutter = {partitioning, graph, accepts_count, graph_find_nesting(graph), graph_find_binders(graph)};
  NodeList outside = {0};
  const kiln_status status =
      cutter.nesting && cutter.binders ? cut_region(&cutter, NULL, 0, &outside, &partitioning->steps) : error_status();
  const HostSteps *steps = &partitioning->steps;
  if (status == KILN_OK && steps->count && steps->items[steps->count - 1].kind == HOST_RUN)
    partitioning->partitions.items[steps->items[steps->count - 1].partition->number]->is_last = true;
  free(outside.items);
  free(cutter.nesting);
  free(cutter.binders);
  return status;
}

size_t partitioning_most_ports(const Partitioning *partitioning) {
  size_t most = 0;
  for (size_t i = 0; i < partitioning->partitions.count; i++) {
    const Partition *partition = partitioning->partitions.items[i];
    if (partition->inputs.count + partition->outputs.count > most)
      most = partition->inputs.count + partition->outputs.count;
  }
  return most;
}

void partitioning_free(Partitioning *partitioning) {
  for (size_t i = 0; i < partitioning->partitions.count; i++) partition_free(partitioning->partitions.items[i]);
  for (size_t i = 0; i < partitioning->bodies.count; i++) free(partitioning->bodies.items[i]->items);
  free(partitioning->partitions.items);
  free(partitioning->bodies.items);
  free(partitioning->steps.items);
  arena_free(&partitioning->arena);
  *partitioning = (Partitioning){0};
}
