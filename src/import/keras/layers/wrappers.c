// Layers that call another: Bidirectional, TimeDistributed and SpectralNormalization.
#include "import/keras/layers/recurrence.h"

static Node *merge_directions(LayerCall *call, Node *forward, Node *backward) {
  Graph *g = call->graph;
  const KerasLayer *layer = call->layer;
  if (json_has(layer->config, "merge_mode") && !option_value(layer, "merge_mode"))
    return call_add_result(call, backward, call->mask) == KILN_OK ? forward : NULL;
  if (option_is(layer, "merge_mode", "mul")) return op_multiply(g, forward, backward);
  if (!option_is(layer, "merge_mode", "sum ave")) return op_concat(g, (Node *[]){forward, backward}, 2, -1);
  Node *sum = op_add(g, forward, backward);
  return option_is(layer, "merge_mode", "ave") ? op_multiply(g, sum, op_real(g, 0.5)) : sum;
}

static Node *build_bidirectional(LayerCall *call) {
  const KerasLayer *layer = layer_part(call->layer, "forward_layer"),
                   *opposite = layer_part(call->layer, "backward_layer");
  if (!is_recurrent(layer) || !is_recurrent(opposite))
    return call_refuse(call, "it wraps a %s, which is not recurrent", layer->class_name);
  const bool reverse = option_flag(layer, "go_backwards", false);
  Recurrence both[2];
  if (recurrent_run(call, layer, reverse, 0, &both[0]) != KILN_OK ||
      recurrent_run(call, opposite, !reverse, both[0].state_count, &both[1]) != KILN_OK)
    return NULL;
  if (option_flag(layer, "return_sequences", false)) {
    pass_on_sequence_mask(call, call_mask(call, 0));
    for (int i = 0; i < 2 && reverse; i++)
      both[i].output = op_reverse(call->graph, both[i].output, recurrent_time_axis(layer));
  }
  Node *merged = merge_directions(call, both[0].output, both[1].output);
  for (int i = 0; i < 2 && option_flag(layer, "return_state", false); i++)
    for (size_t s = 0; s < both[i].state_count; s++)
      if (call_add_result(call, both[i].states[s], NULL) != KILN_OK) return NULL;
  return merged;
}

Node *split_time(Graph *graph, Node *x, const Node *like) {
  if (!x) return NULL;
  Shape shape = SCALAR_SHAPE;
  for (int axis = 0; axis < 2; axis++) shape_append(&shape, shape_dim(&like->shape, axis));
  for (int axis = 1; axis < x->shape.rank; axis++) shape_append(&shape, shape_dim(&x->shape, axis));
  if (shape.rank > MAX_RANK) return fail_null(KILN_ERROR_LIMIT, "its result is over the limit of %d axes", MAX_RANK);
  return op_reshape(graph, x, shape);
}

// Before Keras 3: the inner layer's own mask, or else which of the input's steps have anything in them.
static Node *mask_over_time(LayerCall *call, Node *inner) {
  Node *mask = call_mask(call, 0);
  if (call->layer->dialect->major >= 3) return mask;
  if (inner) return split_time(call->graph, inner, call->inputs[0].node);
  return mask && mask->shape.rank > 2 ? op_reduce(call->graph, REDUCE_MAX, mask, (1u << mask->shape.rank) - 4, false)
                                      : mask;
}

// Every step of every sample becomes a sample of the inner layer.
static Node *build_time_distributed(LayerCall *call) {
  Graph *g = call->graph;
  const KerasLayer *inner = layer_part(call->layer, "layer");
  KerasTensor *frames = ARENA_NEW(&call->session->arena, KerasTensor, call->input_count);
  if (!inner) return call_refuse(call, "it wraps nothing");
  for (size_t i = 0; frames && i < call->input_count; i++) {
    Node *x = call->inputs[i].node, *mask = call_mask(call, i);
    if (x->shape.rank < 2)
      return fail_null(KILN_ERROR_SHAPE, "its input is %s, which has no steps", shape_text(&x->shape).text);
    frames[i] =
        (KerasTensor){op_merge_axes(g, x, 0, 2), mask && mask->shape.rank > 2 ? op_merge_axes(g, mask, 0, 2) : NULL};
  }
  size_t count;
  const KerasTensor *results = frames ? call_part(call, inner, frames, call->input_count, &count) : NULL;
  if (!results) return NULL;
  for (size_t i = 1; i < count; i++)
    if (call_add_result(call, split_time(g, results[i].node, call->inputs[0].node), NULL) != KILN_OK) return NULL;
  pass_on_sequence_mask(call, mask_over_time(call, results->mask));
  return split_time(g, results->node, call->inputs[0].node);
}

// Training has already normalised the saved kernel, with the vector that is this layer's own weight.
static WeightCount count_spectral(const KerasLayer *layer) {
  (void)layer;
  return (WeightCount){0, 1};
}

static Node *build_spectral(LayerCall *call) {
  const KerasLayer *inner = layer_part(call->layer, "layer");
  size_t count;
  if (!inner) return call_refuse(call, "it wraps nothing");
  const KerasTensor *results = call_part(call, inner, call->inputs, 1, &count);
  if (!results) return NULL;
  call->mask = results->mask;
  return results->node;
}

const LayerKind keras_wrapper_layers[] = {
    {"Bidirectional", build_bidirectional, "layer backward_layer merge_mode num_constants", TAKES_LIST,
     RECURRENT_PARAMETERS},
    {"TimeDistributed", build_time_distributed, "layer", TAKES_LIST},
    {"SpectralNormalization", build_spectral, "layer power_iterations", 0, count_spectral},
    {0},
};
