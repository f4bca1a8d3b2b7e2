// Makes a partition's own graph from some nodes of the whole.
#include <math.h>
#include <stdlib.h>

#include "base/limits.h"
#include "graph/counts.h"
#include "graph/unknowns.h"
#include "lower/partitions.h"

// Each partition has a copy of the size expressions.
#define MOST_COPIED_EXPRESSIONS 4e6

typedef struct Copier {
  Partition *partition;
  Table copies;        // by the original's address
  NodeList originals;  // by a copy's index, until the graph is tidied
} Copier;

static Node *noted(Copier *copier, const Node *original, Node *copy) {
  return copy && LIST_PUSH(&copier->originals, original) == KILN_OK ? copy : NULL;
}

static Node *add_conversion(Copier *copier, const Node *original, Node *x, kiln_type type, Quantization quantization) {
  const Node copy = {OP_MAP,
                     type,
                     .as.map = {MAP_COPY},
                     .inputs = &x,
                     .input_count = 1,
                     .quantization = quantization,
                     .layer = original->layer};
  return noted(copier, original, graph_add(copier->partition->graph, &copy));
}

// A tensor of reduced precision crosses as float32, which holds its values exactly, and is then stored as before.
static Node *add_input(Copier *copier, const Node *original) {
  Partition *partition = copier->partition;
  if (LIST_PUSH(&partition->inputs, original) != KILN_OK) return NULL;
  const char *name = original->layer ? original->layer : "tensor";
  Node *input =
      noted(copier, original, graph_add_input(partition->graph, name, node_port_type(original), &original->shape));
  if (input && original->op == OP_INPUT) {
    input->as.input = original->as.input;
    input->channel_limits = original->channel_limits;
  }
  if (!input || input->type == original->type) return input;
  return add_conversion(copier, original, input, original->type, original->quantization);
}

static Node *remember(Copier *copier, const Node *original, Node *copy) {
  return copy && table_store(&copier->copies, &original, sizeof(Node *), copy) == KILN_OK ? copy : NULL;
}

static Node *copy_of(Copier *copier, const Node *original) {
  Node *copy = table_find(&copier->copies, &original, sizeof(Node *));
  return copy ? copy : remember(copier, original, add_input(copier, original));
}

static kiln_status copy_node(Copier *copier, const Node *original) {
  Graph *graph = copier->partition->graph;
  Node node = *original;
  node.block = NULL;
  if (!(node.inputs = ARENA_NEW(&graph->arena, Node *, node.input_count))) return error_status();
  for (int i = 0; i < node.input_count; i++) node.inputs[i] = copy_of(copier, original->inputs[i]);
  return remember(copier, original, noted(copier, original, graph_add(graph, &node))) ? KILN_OK : error_status();
}

// Backends want each output to be a computed node.
static kiln_status add_output(Copier *copier, const Node *original) {
  Node *copy = copy_of(copier, original);
  if (copy && (!copy->input_count || copy->op == OP_BIND_COUNT || copy->type != node_port_type(original)))
    copy = add_conversion(copier, original, copy, node_port_type(original), (Quantization){0});
  TRY(graph_add_output(copier->partition->graph, original->layer ? original->layer : "tensor", copy));
  return LIST_PUSH(&copier->partition->outputs, original);
}

static kiln_status tidy(Copier *copier, Arena *arena) {
  Graph *graph = copier->partition->graph;
  const size_t count = graph->nodes.count;
  Node **made = arena_copy(&graph->arena, graph->nodes.items, count * sizeof(Node *));
  int32_t *origins = copier->partition->origins = ARENA_NEW(arena, int32_t, count);
  TRY(made && origins ? graph_tidy(graph) : error_status());
  for (size_t i = 0; i < count; i++)
    if (made[i]->index >= 0) origins[made[i]->index] = copier->originals.items[i]->index;
  return KILN_OK;
}

// ---- The batch

static bool has_odd_port(const PortList *ports) {
  for (size_t i = 0; i < ports->count; i++) {
    const Shape *shape = &ports->items[i].node->shape;
    if (shape->batched > 1 || (shape->batched && shape->dims[0] <= 0)) return true;
  }
  return false;
}

static bool hides_batch(const Graph *graph) {
  for (size_t i = 0; !graph_has_free_batch(graph) && i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->shape.batched) return true;
  return has_odd_port(&graph->inputs) || has_odd_port(&graph->outputs);
}

static kiln_status make_batch_a_size(Partition *partition) {
  Graph *graph = partition->graph;
  const Size samples = size_symbol(graph->sizes, "the number of samples");
  if (samples == SIZE_UNKNOWN)
    return fail(KILN_ERROR_LIMIT, "the graph is over the limit of %d free sizes", MAX_SYMBOLS - 1);
  partition->samples_symbol = size_symbol_number(graph->sizes, samples);
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Shape *shape = &graph->nodes.items[i]->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape_is_batched(shape, axis))
        shape_set(shape, axis, (Dim){size_multiply(graph->sizes, shape->dims[axis], samples), false});
  }
  return KILN_OK;
}

// ---- What its sizes depend on

// A count that is given has been held to its bound already. That bound becomes a number, so that the partition does not
// depend on the sizes in it.
static kiln_status find_sizes(Partition *partition) {
  const Graph *graph = partition->graph;
  SizeTable *sizes = graph->sizes;
  partition->symbols = graph_unknowns(graph).symbols;
  Node **binders = graph_find_binders(graph);
  kiln_status status = binders ? KILN_OK : error_status();
  for (size_t i = 0; i < graph->nodes.count && status == KILN_OK; i++) {
    Node *node = graph->nodes.items[i];
    if (node->op == OP_BIND_COUNT) status = LIST_PUSH(&partition->own_counts, node_bound_count(sizes, node));
    FOR_EACH_COUNT (number, sizes, node) {
      if (binders[number] || status != KILN_OK) continue;
      binders[number] = node;  // so that it is listed once
      const Size count = sizes->counts.items[number];
      sizes->expressions.items[size_index(count)].operands[0] = (Size)fmin(size_greatest(sizes, count), NO_BOUND);
      status = LIST_PUSH(&partition->given_counts, number);
    }
  }
  free(binders);
  return status;
}

// ---- The whole

static kiln_status fill(Copier *copier, Partitioning *partitioning, const NodeList *nodes, const NodeList *outputs) {
  const Graph *whole = partitioning->graph;
  Graph *graph = copier->partition->graph = graph_create();
  TRY(graph ? sizes_copy(whole->sizes, graph->sizes) : error_status());
  graph->sizes->stated.count = 0;  // they are the whole's to check
  graph->needs_fp32_accumulators = whole->needs_fp32_accumulators;
  for (size_t i = 0; i < nodes->count; i++) TRY(copy_node(copier, nodes->items[i]));
  for (size_t i = 0; i < outputs->count; i++) TRY(add_output(copier, outputs->items[i]));
  TRY(tidy(copier, &partitioning->arena));
  if (hides_batch(graph)) TRY(make_batch_a_size(copier->partition));
  return find_sizes(copier->partition);
}

Partition *partition_add(Partitioning *partitioning, const NodeList *nodes, const NodeList *outputs) {
  const size_t number = partitioning->partitions.count;
  if (number >= LIMIT_PARTITIONS ||
      (double)number * (double)partitioning->graph->sizes->expressions.count > MOST_COPIED_EXPRESSIONS)
    return fail_null(KILN_ERROR_LIMIT,
                     "its loops, branches and counts cut the graph into more than the limit of %zu partitions", number);
  Copier copier = {ARENA_NEW(&partitioning->arena, Partition, 1)};
  if (!copier.partition || LIST_PUSH(&partitioning->partitions, copier.partition) != KILN_OK) return NULL;
  copier.partition->number = (int32_t)number;
  const kiln_status status = fill(&copier, partitioning, nodes, outputs);
  table_free(&copier.copies);
  free(copier.originals.items);
  return status == KILN_OK ? copier.partition : NULL;
}

Partition *partition_add_copy(Partitioning *partitioning, const Node *like) {
  return partition_add(partitioning, &(NodeList){0}, &(NodeList){&like, 1});
}

void partition_free(Partition *partition) {
  graph_free(partition->graph);
  free(partition->inputs.items);
  free(partition->outputs.items);
  free(partition->given_counts.items);
  free(partition->own_counts.items);
}
