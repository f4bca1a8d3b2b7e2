// Finds a layer's LoRA factors among its arrays, by their names, and merges them into its kernel.
#include "import/keras/lora.h"

#include <string.h>

static bool has_lora(const KerasLayer *layer) { return layer->kind && option_flag(layer, "lora_rank", false); }

// The factors train, and the kernel no longer does.
WeightCount lora_count_listed(const KerasLayer *layer, WeightCount count) {
  return has_lora(layer) && count.trainable ? (WeightCount){count.trainable + 1, count.fixed + 1} : count;
}

static const Hdf5Object *array_named(const KerasLayer *layer, const char *names) {
  for (size_t i = 0; i < layer->weight_count; i++) {
    const char *path = layer->weights[i]->path, *slash = strrchr(path, '/');
    if (words_contain(names, slash ? slash + 1 : path)) return layer->weights[i];
  }
  return NULL;
}

void lora_take_factors(KerasLayer *model) {
  for (size_t i = 0; i < model->part_count; i++) lora_take_factors(model->parts[i]);
  if (!has_lora(model)) return;
  KerasLayer *layer = model;
  const Hdf5Object *kernel = array_named(layer, "kernel embeddings"), *bias = array_named(layer, "bias");
  const Hdf5Object *a = array_named(layer, "lora_kernel_a lora_embeddings_a");
  const Hdf5Object *b = array_named(layer, "lora_kernel_b lora_embeddings_b");
  if (!kernel || !a || !b || layer->weight_count != (bias ? 4 : 3)) return;
  // A layer that two nested models share has one list, so the factors stay in it, after the weights that count.
  const Hdf5Object *const sorted[] = {kernel, bias ? bias : a, bias ? a : b, b};
  memcpy(layer->weights, sorted, layer->weight_count * sizeof(Hdf5Object *));
  layer->weight_count -= 2;
  layer->lora_factors = layer->weights + layer->weight_count;
}

Node *lora_merge(LayerCall *call, Node *kernel, Node *a, Node *b) {
  Graph *g = call->graph;
  const double rank = option_real(call, "lora_rank", 1);
  Node *scale = op_real(g, option_real(call, "lora_alpha", rank) / rank);
  return op_add(g, kernel, op_multiply(g, op_matmul(g, a, b), scale));
}
