// Decides which runs of layers one kernel may compute.
#include "backends/cuda/compile/tactics/problem.h"

int32_t problem_writer(const Problem *problem, const Node *node) {
  for (int32_t i = 0; i + 1 < problem->layer_count; i++)
    if (part_value_index(problem->layers[i].parts, node) >= 0) return i;
  return -1;
}

static bool reads(const Layer *layer, const Node *node, const Node *reader) {
  for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (int i = 0; i < layer->term_count; i++)
      if (part->anchors[i] == reader) return true;
    for (int i = 0; i < part->operand_count; i++)
      if (part->operands[i].source == node && (part->operands[i].node == reader || part_value_index(part, reader) >= 0))
        return true;
  }
  return false;
}

// The index of the first node outside the problem that reads a value of layer `writer`, or INT32_MAX if none does. The
// caller reads an output, and counts as coming before all.
static int32_t first_outside_reader(const Problem *problem, int32_t writer, const Node *value) {
  const Readers *readers = uses_readers(problem->network->uses, value);
  if (readers->count < value->uses) return -1;
  for (int i = 0; i < readers->count; i++) {
    if (part_value_index(problem->layers[writer].parts, readers->nodes[i]) >= 0) continue;
    int32_t reader = writer + 1;
    while (reader < problem->layer_count && !reads(&problem->layers[reader], value, readers->nodes[i])) reader++;
    if (reader == problem->layer_count) return readers->nodes[i]->index;
  }
  return INT32_MAX;
}

static bool pools_each_pixel_once(const Layer *layer) {
  const Term *term = layer->terms;
  const int32_t inputs[] = {term->image.height, term->image.width},
                results[] = {layer->result.height, layer->result.width};
  bool once = layer->kind == LAYER_POOL && term_taps(term) > 1;
  for (int i = 0; i < 2; i++)
    once &= term->window.before[i] == 0 && term->window.dilation[i] == 1 &&
            (term->window.stride[i] == term->window.size[i] || results[i] == 1) &&
            (int64_t)results[i] * term->window.size[i] >= inputs[i];
  return once;
}

const Node *problem_exposed_value(const Problem *problem) {
  const int32_t writer = problem->layer_count - 2;
  const Layer *last = &problem->layers[writer + 1];
  const Node *value = last->terms->input;
  if (writer < 0 || !pools_each_pixel_once(last) || part_value_index(problem->layers[writer].parts, value) < 0)
    return NULL;
  const int32_t reader = first_outside_reader(problem, writer, value);
  return reader > last->position && reader < INT32_MAX ? value : NULL;
}

bool problem_can_fuse(const Problem *problem) {
  if (problem_stages(problem) > MAX_STAGES) return false;
  const Node *exposed = problem_exposed_value(problem);
  for (int32_t writer = 0; writer + 1 < problem->layer_count; writer++) {
    const Part *part = problem->layers[writer].parts;
    if (problem->layers[writer].part_count > 1) return false;
    for (int32_t i = 0; i < part->value_count; i++)
      if (part->values[i] != exposed && first_outside_reader(problem, writer, part->values[i]) < INT32_MAX)
        return false;
  }
  return true;
}
