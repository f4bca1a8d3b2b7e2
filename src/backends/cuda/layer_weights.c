// A layer's weights and biases, across its terms and parts, for tactics to pack.
#include "backends/cuda/layers.h"

static const Part *part_of(const Layer *layer, int32_t filter) {
  if (filter >= layer->result.channels) return NULL;
  const Part *part = layer->parts;
  while (filter >= part->first_filter + part->filters) part++;
  return part;
}

float layer_weight(const Layer *layer, int term, int64_t k, int32_t filter) {
  const Part *part = part_of(layer, filter);
  if (!part) return 0;
  const Node *kernel = part->anchors[term]->inputs[1];
  const int64_t index = k * part->filters + filter - part->first_filter;
  if (kernel->type == KILN_FLOAT16) return half_to_float(((const Half *)kernel->data)[index]);
  return kernel->type == KILN_FLOAT32 ? ((const float *)kernel->data)[index] : (float)constant_at(kernel, index);
}

Half layer_half_weight(const Layer *layer, int term, int64_t k, int32_t filter) {
  const Part *part = part_of(layer, filter);
  if (!part) return 0;
  const Node *kernel = part->anchors[term]->inputs[1];
  if (kernel->type != KILN_FLOAT16) return half_from_float(layer_weight(layer, term, k, filter));
  return ((const Half *)kernel->data)[k * part->filters + filter - part->first_filter];
}

float layer_bias(const Layer *layer, int32_t filter) {
  const Part *part = part_of(layer, filter);
  double bias = 0;
  for (int term = 0; part && term < layer->term_count; term++)
    if (part->anchors[term]->input_count > 2)
      bias += constant_at(part->anchors[term]->inputs[2], filter - part->first_filter);
  return (float)bias;
}

int8_t layer_byte_weight(const Layer *layer, int64_t k, int32_t filter) {
  const Part *part = part_of(layer, filter);
  if (!part) return 0;
  return ((const int8_t *)part->anchors[0]->inputs[1]->data)[k * part->filters + filter - part->first_filter];
}

float layer_scale(const Layer *layer, int32_t filter) {
  const Part *part = part_of(layer, filter);
  if (!part) return 0;
  if (layer->kind == LAYER_POOL) return layer->terms[0].input->quantization.scales[0];
  const Quantization *weights = &part->anchors[0]->inputs[1]->quantization;
  return layer->terms[0].input->quantization.scales[0] *
         weights->scales[(filter - part->first_filter) % weights->scale_count];
}

void layer_pack_weight(const Layer *layer, int term, int64_t k, int32_t filter, kiln_type type, void *array,
                       int64_t index) {
  if (type == KILN_INT8) {
    ((int8_t *)array)[index] = layer_byte_weight(layer, k, filter);
  } else if (type == KILN_FLOAT16) {
    ((Half *)array)[index] = layer_half_weight(layer, term, k, filter);
  } else {
    ((float *)array)[index] = layer_weight(layer, term, k, filter);
  }
}
