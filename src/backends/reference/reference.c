// Runs nodes and graphs through the reference loops.
#include <stdlib.h>
#include <string.h>

#include "backends/reference/loops.h"

static const struct {
  void (*run)(const Operands *operands);
  int spare_rows;  // spare doubles, in multiples of the result's last axis
} loops[OP_COUNT] = {
    [OP_MAP] = {loop_map},           [OP_CAST] = {loop_cast},
    [OP_RESHAPE] = {loop_copy},      [OP_BROADCAST] = {loop_strided},
    [OP_TRANSPOSE] = {loop_strided}, [OP_SLICE] = {loop_strided},
    [OP_PAD] = {loop_pad},           [OP_CONCAT] = {loop_concat},
    [OP_GATHER] = {loop_gather},     [OP_SCATTER] = {loop_scatter},
    [OP_REDUCE] = {loop_reduce},     [OP_SCAN] = {loop_scan},
    [OP_TOP_K] = {loop_top_k},       [OP_CONV] = {loop_conv},
    [OP_MATMUL] = {loop_matmul},     [OP_POOL] = {loop_pool},
    [OP_SOFTMAX] = {loop_softmax},   [OP_NORMALIZE] = {loop_normalize},
    [OP_RESIZE] = {loop_resize},     [OP_RECURRENT] = {loop_recurrent, 6},
    [OP_QUANTIZE] = {loop_quantize}, [OP_COMPACT] = {loop_compact},
    [OP_SUPPRESS] = {loop_suppress}, [OP_ATTENTION] = {loop_attention},
    [OP_MOMENTS] = {loop_moments},
};

// The scratch holds a pointer for each input, the inputs' values, the result's, and the spare.
size_t reference_scratch_bytes(const Node *node) {
  int64_t doubles = node->input_count + node_elements(node) + loops[node->op].spare_rows * shape_last(&node->shape);
  if (node->op == OP_SUPPRESS) doubles += suppress_spare(node);
  for (int i = 0; i < node->input_count; i++) doubles += node_elements(node->inputs[i]);
  return (size_t)doubles * sizeof(double);
}

void reference_node(const Node *node, const void *const *inputs, void *result, void *scratch) {
  const size_t count = (size_t)node_elements(node);
  if (count == 0) return;
  const double **values = scratch;
  double *next = (double *)scratch + node->input_count;
  for (int i = 0; i < node->input_count; i++) {
    const size_t elements = (size_t)node_elements(node->inputs[i]);
    if (node_is_real(node->inputs[i]))
      node_load(node->inputs[i], inputs[i], 0, elements, next);
    else
      elements_to_integers(node->inputs[i]->type, inputs[i], elements, (void *)next);
    values[i] = next;
    next += elements;
  }
  memset(next, 0, count * sizeof *next);
  loops[node->op].run(&(Operands){node, values, next, next + count});
  if (node_is_real(node))
    node_store(node, next, 0, count, result);
  else
    elements_from_integers(node->type, (void *)next, count, result);
}

// A node's elements during a run, and the readers that are still to come.
typedef struct Slot {
  const void *data;
  void *owned;
  int32_t readers;
} Slot;

static kiln_status compute(const Node *node, Slot *slots) {
  const void **inputs = HEAP_NEW(const void *, node->input_count);
  void *scratch = heap_aligned(reference_scratch_bytes(node)), *result = heap_aligned(node_bytes(node));
  const bool ready = inputs && scratch && result;
  slots[node->index].data = slots[node->index].owned = result;
  if (ready) {
    for (int i = 0; i < node->input_count; i++) inputs[i] = slots[node->inputs[i]->index].data;
    reference_node(node, inputs, result, scratch);
  }
  for (int i = 0; i < node->input_count; i++) {
    Slot *slot = &slots[node->inputs[i]->index];
    if (--slot->readers > 0) continue;
    free(slot->owned);
    slot->owned = NULL;
  }
  free(inputs);
  free(scratch);
  return ready ? KILN_OK : error_status();
}

static kiln_status run_nodes(const Graph *graph, const void *const *inputs, const Observer *observer, Slot *slots) {
  for (size_t i = 0; i < graph->inputs.count; i++) slots[graph->inputs.items[i].node->index].data = inputs[i];
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    slots[i].readers = node->uses;
    if (node->op == OP_CONSTANT) slots[i].data = node->data;
    if (loops[node->op].run) TRY(compute(node, slots));
    if (observer && observer->disturb && loops[node->op].run) observer->disturb(observer->user, node, slots[i].owned);
    if (observer && node->op != OP_CONSTANT) TRY(observer->see(observer->user, node, slots[i].data));
  }
  return KILN_OK;
}

kiln_status reference_run(const Graph *graph, const void *const *inputs, void *const *outputs,
                          const Observer *observer) {
  Slot *slots = HEAP_NEW(Slot, graph->nodes.count);
  if (!slots) return error_status();
  const kiln_status status = run_nodes(graph, inputs, observer, slots);
  for (size_t i = 0; i < graph->outputs.count && outputs && status == KILN_OK; i++) {
    const Node *node = graph->outputs.items[i].node;
    if (slots[node->index].data) memcpy(outputs[i], slots[node->index].data, node_bytes(node));
  }
  for (size_t i = 0; i < graph->nodes.count; i++) free(slots[i].owned);
  free(slots);
  return status;
}
