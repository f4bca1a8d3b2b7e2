// The host's steps. Every tensor is held to its node's shape where it changes hands, so a damaged plan cannot make a
// partition read past the end of one.
#include "engine/partitions/dispatcher.h"

#include <stdlib.h>
#include <string.h>

#include "engine/checked_run.h"
#include "graph/bind.h"
#include "graph/counts.h"

static const char *name_of(const Node *node) { return node->layer ? node->layer : "the network"; }
static int32_t slot_of(const Dispatcher *dispatcher, const Node *node) {
  return dispatcher->partitioning->slots[node->index];
}
static Tensor *tensor_in(const Dispatcher *dispatcher, int32_t slot) { return &dispatcher->tensors.slots[slot].tensor; }
static Tensor *tensor_of(const Dispatcher *dispatcher, const Node *node) {
  return tensor_in(dispatcher, slot_of(dispatcher, node));
}

// Gives each count its place in the order in which a run binds them, from 1.
static void order_counts(const SizeTable *sizes, const HostSteps *steps, int32_t *places, int32_t *last) {
  for (size_t i = 0; i < steps->count; i++) {
    const HostStep *step = &steps->items[i];
    for (size_t c = 0; step->kind == HOST_RUN && c < step->partition->own_counts.count; c++)
      places[step->partition->own_counts.items[c]] = ++*last;
    if (step->kind == HOST_COUNT) places[node_bound_count(sizes, step->node)] = ++*last;
    for (int32_t b = 0; step->bodies && b < flow_body_count(step->node); b++)
      order_counts(sizes, &step->bodies[b], places, last);
  }
}

// NO_COUNT if it has none, or one that is never bound.
static int32_t last_count_of(const SizeTable *sizes, const SizeRule *rule, const int32_t *places) {
  const CountSet sides[] = {size_counts(sizes, rule->left), size_counts(sizes, rule->right)};
  int32_t last = NO_COUNT;
  for (const CountSet *side = sides; side < sides + COUNT_OF(sides); side++) {
    for (int32_t i = 0; i < side->length; i++) {
      if (!places[side->numbers[i]]) return NO_COUNT;
      if (last == NO_COUNT || places[side->numbers[i]] > places[last]) last = side->numbers[i];
    }
  }
  return last;
}

static kiln_status schedule_stated_rules(Dispatcher *dispatcher) {
  const SizeTable *sizes = dispatcher->sizes;
  if (!(dispatcher->rule_counts = HEAP_NEW(int32_t, sizes->stated.count))) return error_status();
  int32_t *places = dispatcher->counts;
  order_counts(sizes, &dispatcher->partitioning->steps, places, &(int32_t){0});
  for (size_t i = 0; i < sizes->stated.count; i++)
    dispatcher->rule_counts[i] = last_count_of(sizes, &sizes->stated.items[i], places);
  return KILN_OK;
}

kiln_status dispatcher_open(Dispatcher *dispatcher) {
  const Partitioning *partitioning = dispatcher->partitioning;
  const Graph *graph = partitioning->graph;
  dispatcher->bindings = HEAP_NEW(Binding, partitioning_most_ports(partitioning));
  dispatcher->counts = HEAP_NEW(int32_t, dispatcher->sizes->counts.count);
  dispatcher->given.counts = HEAP_NEW(int32_t, dispatcher->sizes->counts.count);
  dispatcher->values = HEAP_NEW(double, 3 * dispatcher->sizes->expressions.count);
  if (!dispatcher->bindings || !dispatcher->counts || !dispatcher->given.counts || !dispatcher->values)
    return error_status();
  dispatcher->bounds = dispatcher->values + dispatcher->sizes->expressions.count;
  TRY(schedule_stated_rules(dispatcher));
  TRY(tensors_open(&dispatcher->tensors, partitioning->slot_count));
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (slot_of(dispatcher, node) >= 0 && node_is_host_constant(node))
      *tensor_of(dispatcher, node) = (Tensor){{(void *)node->data, KILN_HOST}, node->type, node->shape};
  }
  return KILN_OK;
}

void dispatcher_close(Dispatcher *dispatcher) {
  tensors_close(&dispatcher->tensors);
  free(dispatcher->bindings);
  free(dispatcher->counts);
  free(dispatcher->given.counts);
  free(dispatcher->values);
  free(dispatcher->rule_counts);
}

// ---- Sizes

static const double *values_of(Dispatcher *dispatcher) {
  if (dispatcher->values_are_stale)
    sizes_evaluate_with(dispatcher->sizes, &dispatcher->symbols, dispatcher->counts, dispatcher->values);
  dispatcher->values_are_stale = false;
  return dispatcher->values;
}

static kiln_status set_count(Dispatcher *dispatcher, int32_t number, int32_t value) {
  const SizeTable *sizes = dispatcher->sizes;
  dispatcher->values_are_stale |= dispatcher->counts[number] != value;
  dispatcher->counts[number] = value;
  for (size_t i = 0; i < sizes->stated.count && !dispatcher->is_generated; i++)
    if (dispatcher->rule_counts[i] == number)
      TRY(size_rules_check_counts(sizes, &(SizeRules){&sizes->stated.items[i], 1}, NULL, values_of(dispatcher)));
  return KILN_OK;
}

Shape dispatcher_shape(Dispatcher *dispatcher, const Node *node) {
  return shape_has_free_size(&node->shape) ? shape_bind(&node->shape, values_of(dispatcher)) : node->shape;
}

static Shape whole_shape(Dispatcher *dispatcher, const Node *node) {
  const Shape shape = dispatcher_shape(dispatcher, node);
  return shape_with_batch(&shape, dispatcher->samples);
}

static kiln_status check_shape(const Node *node, const Shape *wanted, const Tensor *tensor) {
  if (shape_equal(wanted, &tensor->shape)) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "%s gets a tensor of %s, where it needs %s", name_of(node),
              shape_text(&tensor->shape).text, shape_text(wanted).text);
}

// ---- Partitions

// Conditions, counts and counters come to the host. Everything else stays where the partitions are.
static kiln_place place_for(const Dispatcher *dispatcher, const Node *node) {
  const bool steers = !node_is_real(node) && !node->shape.batched && node_elements(node) == 1;
  return dispatcher->tensors.memory && !dispatcher->stays_on_host && !steers ? KILN_DEVICE : KILN_HOST;
}

static kiln_status enter(Dispatcher *dispatcher, const Partition *partition) {
  PartitionSizes *given = &dispatcher->given;
  const SizeTable *sizes = dispatcher->sizes;
  for (int32_t s = 0; s < MAX_SYMBOLS; s++)
    given->symbols.of[s] =
        partition->symbols >> s & 1 ? dispatcher->symbols.of[s] : s < partition->graph->sizes->symbol_count;
  if (partition->samples_symbol) given->symbols.of[partition->samples_symbol] = dispatcher->samples;
  given->samples = graph_has_free_batch(partition->graph) ? dispatcher->samples : 1;
  memset(given->counts, 0, sizes->counts.count * sizeof *given->counts);
  for (size_t i = 0; i < partition->given_counts.count; i++) {
    const int32_t number = partition->given_counts.items[i];
    given->counts[number] = (int32_t)size_value(values_of(dispatcher), sizes->counts.items[number]);
  }
  return dispatcher->runner.enter(dispatcher->runner.user, partition, given);
}

// The greatest values that the sizes can have, whatever the counts that the partition itself binds.
static const double *room_for(Dispatcher *dispatcher, const Partition *partition) {
  if (!partition->own_counts.count) return values_of(dispatcher);
  double *least = dispatcher->bounds, *greatest = least + dispatcher->sizes->expressions.count;
  for (size_t i = 0; i < partition->own_counts.count; i++) dispatcher->counts[partition->own_counts.items[i]] = -1;
  dispatcher->values_are_stale = true;
  sizes_evaluate_bounds_with(dispatcher->sizes, &dispatcher->symbols, dispatcher->counts, least, greatest);
  return greatest;
}

static kiln_status make_outputs(Dispatcher *dispatcher, const Partition *partition, Binding *bindings, size_t *bytes) {
  const double *values = room_for(dispatcher, partition);
  *bytes = 0;
  for (size_t i = 0; i < partition->outputs.count; i++) {
    const Node *node = partition->outputs.items[i];
    const Shape one = shape_bind(&node->shape, values), shape = shape_with_batch(&one, dispatcher->samples);
    if (shape_check(&shape) != KILN_OK) return error_context("%s", name_of(node));
    const kiln_place place =
        partition->is_last && dispatcher->delivers_to_host ? KILN_HOST : place_for(dispatcher, node);
    TRY(tensors_make(&dispatcher->tensors, slot_of(dispatcher, node), node_port_type(node), &shape, place));
    bindings[i] = tensor_of(dispatcher, node)->at;
    *bytes += tensor_bytes(tensor_of(dispatcher, node));
  }
  return KILN_OK;
}

// The backend has given back its counts, so the outputs shrink from their room to their true shapes.
static kiln_status take_counts(Dispatcher *dispatcher, const Partition *partition) {
  for (size_t i = 0; i < partition->own_counts.count; i++) {
    const int32_t number = partition->own_counts.items[i];
    TRY(set_count(dispatcher, number, dispatcher->given.counts[number]));
  }
  for (size_t i = 0; partition->own_counts.count && i < partition->outputs.count; i++) {
    const Node *node = partition->outputs.items[i];
    const Shape shape = whole_shape(dispatcher, node);
    if (shape_check(&shape) != KILN_OK) return error_context("%s", name_of(node));
    tensor_of(dispatcher, node)->shape = shape;
  }
  return KILN_OK;
}

static kiln_status run_partition(Dispatcher *dispatcher, const Partition *partition) {
  Binding *inputs = dispatcher->bindings, *outputs = inputs + partition->inputs.count;
  size_t bytes;
  TRY(enter(dispatcher, partition));
  for (size_t i = 0; i < partition->inputs.count; i++) {
    const Node *node = partition->inputs.items[i];
    const Shape shape = whole_shape(dispatcher, node);
    TRY(check_shape(node, &shape, tensor_of(dispatcher, node)));
    inputs[i] = tensor_of(dispatcher, node)->at;
  }
  TRY(make_outputs(dispatcher, partition, outputs, &bytes));
  if (bytes) TRY(dispatcher->runner.run(dispatcher->runner.user, partition, &dispatcher->given, inputs, outputs));
  return take_counts(dispatcher, partition);
}

// ---- Single nodes

// Of a bool or an int32.
static kiln_status read_scalar(const Dispatcher *dispatcher, const Node *node, int32_t *value) {
  const Tensor *tensor = tensor_of(dispatcher, node);
  union {
    int32_t number;
    uint8_t truth;
  } element = {0};
  TRY(check_shape(node, &SCALAR_SHAPE, tensor));
  TRY(tensors_copy(&dispatcher->tensors, (Binding){&element, KILN_HOST}, tensor->at, type_size(node->type)));
  *value = node->type == KILN_BOOL ? element.truth != 0 : element.number;
  return KILN_OK;
}

static kiln_status evaluate_sizes(Dispatcher *dispatcher, const Node *node) {
  TRY(tensors_make(&dispatcher->tensors, slot_of(dispatcher, node), node->type, &node->shape, KILN_HOST));
  for (int64_t i = 0; i < node_elements(node); i++) {
    const double value = size_real_value(values_of(dispatcher), node->sizes[i]);
    node_store(node, &value, (size_t)i, 1, tensor_of(dispatcher, node)->at.data);
  }
  return KILN_OK;
}

static kiln_status bind_count(Dispatcher *dispatcher, const Node *node) {
  int32_t value;
  TRY(read_scalar(dispatcher, node->inputs[0], &value));
  TRY(set_count(dispatcher, node_bound_count(dispatcher->sizes, node), value));
  tensors_hold(&dispatcher->tensors, slot_of(dispatcher, node), *tensor_of(dispatcher, node->inputs[0]));
  return KILN_OK;
}

// A loop that made no iteration has joined nothing, and leaves its slot empty.
static kiln_status forward(Dispatcher *dispatcher, const HostStep *step) {
  const Node *node = step->node;
  const Shape shape = whole_shape(dispatcher, node);
  const Tensor *tensor = tensor_in(dispatcher, step->source);
  if (tensor->shape.rank < 0 && shape_check(&shape) == KILN_OK && !shape_elements(&shape))
    return tensors_make(&dispatcher->tensors, slot_of(dispatcher, node), node->type, &shape, KILN_HOST);
  TRY(check_shape(node, &shape, tensor));
  tensors_hold(&dispatcher->tensors, slot_of(dispatcher, node), *tensor);
  return KILN_OK;
}

static kiln_status take_row(Dispatcher *dispatcher, const Node *gather) {
  const int32_t slot = slot_of(dispatcher, gather);
  Tensor row = *tensor_of(dispatcher, gather->inputs[0]);
  const int64_t rows = row.shape.dims[0];
  int32_t index;
  TRY(read_scalar(dispatcher, gather->inputs[1], &index));
  row.shape = whole_shape(dispatcher, gather);
  if (index >= 0 && index < rows) {
    row.at.data = (char *)row.at.data + (size_t)index * tensor_bytes(&row);
    tensors_hold(&dispatcher->tensors, slot, row);
    return KILN_OK;
  }
  if (gather->as.gather.checked && !dispatcher->is_generated) return fail_for_index(gather, rows);
  TRY(shape_check(&row.shape));
  TRY(tensors_make(&dispatcher->tensors, slot, row.type, &row.shape, KILN_HOST));
  memset(tensor_in(dispatcher, slot)->at.data, 0, tensor_bytes(&row));
  return KILN_OK;
}

// ---- Loops and branches

static kiln_status run_steps(Dispatcher *dispatcher, const HostSteps *steps);

static kiln_status take_yields(Dispatcher *dispatcher, const Node *flow, int32_t body) {
  for (int32_t k = 0; k < flow_result_count(flow); k++) {
    Node *yield = flow_yield(flow, body, k);
    const Tensor *value = tensor_of(dispatcher, yield_value(yield));
    if (flow->op == OP_BRANCH || yield->op == OP_CARRY)
      tensors_hold(&dispatcher->tensors, slot_of(dispatcher, flow) + k, *value);
    else if (tensors_append(&dispatcher->tensors, slot_of(dispatcher, flow) + k, value) != KILN_OK)
      return error_context("%s", name_of(flow));
  }
  return KILN_OK;
}

static kiln_status run_branch(Dispatcher *dispatcher, const HostStep *step) {
  const Node *branch = step->node;
  int32_t body;
  TRY(read_scalar(dispatcher, flow_condition(branch), &body));
  if (body < 0 || body >= flow_body_count(branch)) body = flow_body_count(branch) - 1;
  TRY(run_steps(dispatcher, &step->bodies[body]));
  return take_yields(dispatcher, branch, body);
}

static kiln_status run_loop(Dispatcher *dispatcher, const HostStep *step) {
  const Node *loop = step->node;
  for (int32_t k = 0; k < flow_result_count(loop); k++) {
    const Node *yield = flow_yield(loop, 0, k);
    tensors_clear(&dispatcher->tensors, slot_of(dispatcher, loop) + k);
    if (yield->op == OP_CARRY)
      tensors_hold(&dispatcher->tensors, slot_of(dispatcher, loop) + k,
                   *tensor_of(dispatcher, yield->inputs[0]->inputs[1]));
  }
  int32_t goes_on;
  TRY(read_scalar(dispatcher, loop->inputs[LOOP_STARTS], &goes_on));
  const int64_t limit = loop_limit(loop, values_of(dispatcher), dispatcher->is_generated);
  for (int64_t done = 0; goes_on && done < limit; done++) {
    if (dispatcher->is_generated) TRY(count_generated_iteration(loop, &dispatcher->iterations));
    TRY(run_steps(dispatcher, step->bodies));
    TRY(read_scalar(dispatcher, loop->inputs[LOOP_GOES_ON], &goes_on));
    TRY(take_yields(dispatcher, loop, 0));
  }
  return KILN_OK;
}

static kiln_status run_step(Dispatcher *dispatcher, const HostStep *step) {
  switch (step->kind) {
    case HOST_RUN: return run_partition(dispatcher, step->partition);
    case HOST_SIZES: return evaluate_sizes(dispatcher, step->node);
    case HOST_COUNT: return bind_count(dispatcher, step->node);
    case HOST_FORWARD: return forward(dispatcher, step);
    case HOST_ROW: return take_row(dispatcher, step->node);
    case HOST_LOOP: return run_loop(dispatcher, step);
    default: return run_branch(dispatcher, step);
  }
}

static kiln_status run_steps(Dispatcher *dispatcher, const HostSteps *steps) {
  for (size_t i = 0; i < steps->count; i++) TRY(run_step(dispatcher, &steps->items[i]));
  return KILN_OK;
}

// ---- A run

static void start(Dispatcher *dispatcher, const SymbolValues *symbols, int32_t samples) {
  dispatcher->symbols = *symbols;
  dispatcher->samples = samples;
  dispatcher->iterations = 0;
  dispatcher->values_are_stale = true;
  memset(dispatcher->counts, 0, dispatcher->sizes->counts.count * sizeof *dispatcher->counts);
  for (int32_t slot = 0; slot < dispatcher->tensors.slot_count; slot++)
    if (tensor_in(dispatcher, slot)->buffer) tensors_clear(&dispatcher->tensors, slot);
}

kiln_status dispatcher_run(Dispatcher *dispatcher, const SymbolValues *symbols, int32_t samples, const Binding *inputs,
                           const Partition *intake) {
  const PortList *ports = &dispatcher->partitioning->graph->inputs;
  start(dispatcher, symbols, samples);
  for (size_t i = 0; i < ports->count; i++) {
    const Node *input = ports->items[i].node;
    *tensor_of(dispatcher, input) = (Tensor){inputs[i], input->type, whole_shape(dispatcher, input)};
  }
  if (intake) TRY(run_partition(dispatcher, intake));
  return run_steps(dispatcher, &dispatcher->partitioning->steps);
}

const Tensor *dispatcher_output(const Dispatcher *dispatcher, size_t output) {
  return tensor_of(dispatcher, dispatcher->partitioning->graph->outputs.items[output].node);
}

kiln_status dispatcher_prepare(Dispatcher *dispatcher, const SymbolValues *symbols, int32_t samples) {
  const HostSteps *steps = &dispatcher->partitioning->steps;
  start(dispatcher, symbols, samples);
  for (const HostStep *step = steps->items; step < steps->items + steps->count; step++) {
    if (step->kind != HOST_RUN || step->partition->given_counts.count) continue;
    TRY(enter(dispatcher, step->partition));
    TRY(make_outputs(dispatcher, step->partition, dispatcher->bindings, &(size_t){0}));
  }
  return KILN_OK;
}
