// Layers that multiply by a matrix, or look up its rows.
#include "import/keras/layer.h"
#include "ops/checked.h"

WeightCount count_one_weight(const KerasLayer *layer) {
  (void)layer;
  return (WeightCount){1};
}

WeightCount count_kernel_and_bias(const KerasLayer *layer) {
  return (WeightCount){1u + option_flag(layer, "use_bias", true)};
}

Node *call_add_bias(LayerCall *call, Node *x, size_t index) {
  return x && index < call->layer->weight_count ? op_add_bias(call->graph, x, call_weight(call, index)) : x;
}

// The bias, if there is one, is the weight at `bias_index`.
static Node *project(LayerCall *call, size_t kernel_index, size_t bias_index) {
  const bool biased = bias_index < call->layer->weight_count;
  Node *kernel = call_weight(call, kernel_index), *bias = biased ? call_weight(call, bias_index) : NULL;
  if (!kernel || (biased && !bias) || !call_check_size(call, "units", shape_last(&kernel->shape))) return NULL;
  return op_dense(call->graph, call_real_input(call), kernel, bias);
}

static Node *build_dense(LayerCall *call) { return call_activate(call, project(call, 0, 1)); }

static WeightCount count_einsum(const KerasLayer *layer) {
  return (WeightCount){1u + (option_value(layer, "bias_axes") != NULL)};
}

static Node *build_einsum(LayerCall *call) {
  const char *equation = json_text(option_value(call->layer, "equation"));
  if (!equation) return call_refuse(call, "it has no equation");
  Node *const operands[] = {call_real_input(call), call_weight(call, 0)};
  return call_activate(call, call_add_bias(call, op_einsum(call->graph, equation, operands, 2), 1));
}

Node *build_embedding(LayerCall *call) {
  Graph *g = call->graph;
  Node *indices = op_as_indices(g, call->inputs[0].node), *table = call_weight(call, 0);
  if (!table || !call_check_size(call, "output_dim", shape_last(&table->shape))) return NULL;
  if (option_flag(call->layer, "mask_zero", false) && !(call->mask = op_cast(g, call->inputs[0].node, KILN_BOOL)))
    return NULL;
  if (call->layer->dialect->major >= 3 && table->shape.rank) indices = op_from_start(g, indices, table->shape.dims[0]);
  return op_look_up(g, table, indices, 0, 0, NULL);
}

static WeightCount count_highway(const KerasLayer *layer) {
  return (WeightCount){2 * count_kernel_and_bias(layer).trainable};
}

static Node *build_highway(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call), *gate = op_unary(g, MAP_SIGMOID, project(call, 1, 3));
  return op_add(g, x, op_multiply(g, gate, op_subtract(g, call_activate(call, project(call, 0, 2)), x)));
}

static Node *build_maxout(LayerCall *call) {
  Node *const operands[] = {call_real_input(call), call_weight(call, 0)};
  return op_reduce(call->graph, REDUCE_MAX, call_add_bias(call, op_einsum(call->graph, "bi,pio->bpo", operands, 2), 1),
                   1u << 1, false);
}

// ConvNeXt's, from keras.applications.
static Node *build_layer_scale(LayerCall *call) {
  return op_multiply(call->graph, call_real_input(call), call_weight(call, 0));
}

const LayerKind keras_dense_layers[] = {
    {"Dense TimeDistributedDense", build_dense, "units activation use_bias", PASSES_MASK, count_kernel_and_bias},
    {"EinsumDense", build_einsum, "equation output_shape bias_axes activation", 0, count_einsum},
    {"Embedding", build_embedding, "output_dim mask_zero sparse use_one_hot_matmul", 0, count_one_weight},
    {"Highway", build_highway, "activation use_bias transform_bias", 0, count_highway},
    {"MaxoutDense", build_maxout, "units nb_feature use_bias", 0, count_kernel_and_bias},
    {"LayerScale", build_layer_scale, "init_values projection_dim", 0, count_one_weight, .hallmark = "init_values"},
    {0},
};
