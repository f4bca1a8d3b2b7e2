// Tells from the nodes that compute an output whether it holds the scores of classes.
#include "builder/class_outputs.h"

#include "plan/ports.h"

enum { BOX_SIZE = 4 };

const Node *output_source(const Node *output) {
  while (output->op == OP_RESHAPE || node_is_map(output, MAP_COPY)) output = output->inputs[0];
  return output;
}

static bool ends_in_sigmoid(const Node *output) {
  const Node *source = output_source(output);
  return node_is_map(source, MAP_SIGMOID) || node_is_map(source, MAP_HARD_SIGMOID);
}

int64_t output_last_size(const Node *output) {
  const Shape *shape = &output->shape;
  return shape->rank > 0 && !shape_is_batched(shape, shape->rank - 1) && !size_is_free(shape_last(shape))
             ? shape_last(shape)
             : 0;
}

bool is_lone_sigmoid(const Node *output) {
  const bool one_each =
      output_last_size(output) <= 1 && (!output->shape.rank || node_elements(output) == output->shape.dims[0]);
  return one_each && ends_in_sigmoid(output);
}

// A box's four coordinates often come from a sigmoid too.
static bool gives_probabilities(const Node *output) {
  return output_source(output)->op == OP_SOFTMAX || (ends_in_sigmoid(output) && output_last_size(output) != BOX_SIZE);
}

// An output of probabilities is preferred. Beside one that does not fit, an output that is short enough to be a box or
// a point is not taken either: it is likelier that the classes are miscounted.
int choose_class_output(const Graph *graph, const bool *fits) {
  bool has_probabilities = false, probabilities_fit = false;
  for (int i = 0; i < ports_received(graph); i++) {
    has_probabilities |= gives_probabilities(graph->outputs.items[i].node);
    probabilities_fit |= fits[i] && gives_probabilities(graph->outputs.items[i].node);
  }
  int chosen = -1;
  for (int i = 0; i < ports_received(graph); i++) {
    const Node *output = graph->outputs.items[i].node;
    const bool is_outranked = probabilities_fit || (has_probabilities && output_last_size(output) <= BOX_SIZE);
    if (!fits[i] || (is_outranked && !gives_probabilities(output))) continue;
    if (chosen >= 0) return -1;
    chosen = i;
  }
  return chosen;
}
