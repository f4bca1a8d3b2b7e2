// Hashes layers by the source that is printed for them.
#include "backends/cuda/compile/layer_keys.h"

#include "backends/cuda/compile/attention/describe.h"
#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/kernels/embedded.h"
#include "base/hash.h"

// Layers that differ only in such numbers as their int8 scales are equally fast.
static uint64_t hash_without_floats(const char *source, uint64_t hash) {
  const size_t length = strlen(float_text(0).text);
  for (const char *next; (next = strstr(source, FLOAT_TEXT_START)); source = next + length)
    hash = hash_bytes(source, (size_t)(next - source), hash);
  return hash_bytes(source, strlen(source), hash);
}

kiln_status layer_key(const Network *network, const Layer *layer, uint64_t *key) {
  Kernel kernel = {.network = network};
  const ImageShape result = layer->result;
  if (network->has_free_sizes) emit(&kernel, "typically %d %d %d\n", result.batch, result.height, result.width);
  emit(&kernel, "%d %d %d %d %d\n", layer->kind, layer->reduction, layer->is_fp16, layer->is_int8,
       network->graph->needs_fp32_accumulators);
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    emit(&kernel, "%d %d\n", (int)typical_size(network, segment->window.after[0]),
         (int)typical_size(network, segment->window.after[1]));
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++)
    for (int i = 0; i < part->operand_count; i++) emit(&kernel, "%d\n", part->operands[i].kind);
  if (layer->kind == LAYER_ATTENTION) {
    emit(&kernel, "%zu %zu\n", spanned_bytes(network, part_result(layer->parts)),
         spanned_bytes(network, layer->parts->operands->node));
    emit_attention(&kernel, network, layer);
  } else {
    emit_layer(&kernel, network, layer, "Layer", NULL);
  }
  const kiln_status status = kernel_finish(&kernel);
  *key = target_kind(network->target) ^ embedded_backend_hash;
  if (status == KILN_OK) *key = hash_without_floats(writer_text(&kernel.source), *key);
  kernel_free(&kernel);
  return status;
}

typedef struct LayerWiring {
  Table numbers;  // of tensors, from 1 in the order of their first mention
  uintptr_t count;
  uint64_t key;
} LayerWiring;

static kiln_status mention(LayerWiring *wiring, const Node *node) {
  uintptr_t number = (uintptr_t)table_find(&wiring->numbers, &node->index, sizeof node->index);
  if (!number) TRY(table_store(&wiring->numbers, &node->index, sizeof node->index, (void *)(number = ++wiring->count)));
  wiring->key = hash_bytes(&number, sizeof number, wiring->key);
  return KILN_OK;
}

static kiln_status mention_tensors(LayerWiring *wiring, const Layer *layer) {
  for (int i = 0; i < layer->segment_count; i++) TRY(mention(wiring, layer->segments[i].input));
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (int i = 0; i < part->operand_count; i++)
      if (part->operands[i].kind != OPERAND_SCALAR) TRY(mention(wiring, part->operands[i].source));
    for (int i = 0; i < part->value_count; i++) TRY(mention(wiring, part->values[i]));
  }
  return KILN_OK;
}

kiln_status add_wiring_to_key(const Layer *layers, size_t count, uint64_t *key) {
  LayerWiring wiring = {.key = *key};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < count && status == KILN_OK; i++) status = mention_tensors(&wiring, &layers[i]);
  table_free(&wiring.numbers);
  *key = wiring.key;
  return status;
}
