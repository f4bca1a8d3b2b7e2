// Layers: the work that tuned kernels do. A layer is a convolution, a dense product or a pool, together with the
// element-wise nodes after it, which run on its sums before they leave the registers.
#ifndef KILN_BACKENDS_CUDA_LAYERS_LAYERS_H
#define KILN_BACKENDS_CUDA_LAYERS_LAYERS_H

#include "backends/cuda/compile/network.h"
#include "base/half.h"
#include "lower/group.h"

enum { MAX_TERMS = 2, MAX_PARTS = 4, MAX_EPILOGUE = 16 };

// Any tensor seen as images: [n, c] is n images of one pixel, [n, t, c] has one row, and further axes join the batch.
typedef struct Image {
  int32_t batch, height, width, channels;
} Image;

Image image_of(const Node *node);
static inline int64_t image_pixels(Image image) { return (int64_t)image.batch * image.height * image.width; }
static inline bool image_equal(Image a, Image b) {
  return a.batch == b.batch && a.height == b.height && a.width == b.width && a.channels == b.channels;
}

typedef enum LayerKind { LAYER_PRODUCT, LAYER_DEPTHWISE, LAYER_POOL } LayerKind;

// One input and the window over it. Two convolutions whose results are added, such as a block's last and its shortcut,
// are two terms of one product.
typedef struct Term {
  const Node *input;
  Image image;
  Window window;
  int32_t groups;
} Term;

static inline int32_t term_taps(const Term *term) { return term->window.size[0] * term->window.size[1]; }
// How many weights one filter has.
static inline int32_t term_depth(const Term *term) { return term_taps(term) * (term->image.channels / term->groups); }

typedef enum OperandKind {
  OPERAND_SCALAR,    // a constant
  OPERAND_CHANNELS,  // a constant with one value for each channel
  OPERAND_TENSOR,    // one element for each of the layer's; pixel (y, x) is at start + (y, x) * step in `source`
  OPERAND_BROADCAST  // anything else
} OperandKind;

// What an epilogue reads besides the layer's own values.
typedef struct Operand {
  OperandKind kind;
  const Node *node, *source;  // they differ when `node` is a slice that the epilogue does itself
  int32_t start[2], step[2];
} Operand;

// The moves that end a transposed convolution or a pixel shuffle: each pixel's channels are spread over `phases` rows
// and columns, of which the first `skipped` are dropped. Without such moves the phases are 0.
typedef struct Interleaving {
  int32_t phases[2], skipped[2];
} Interleaving;

// A run of the layer's filters with its own epilogue. Sibling convolutions of one input are parts of one product, and
// then each has a multiple of 8 filters.
typedef struct Part {
  const Node *anchors[MAX_TERMS];  // the convolution or pool of each term
  int32_t first_filter, filters;
  const Node *values[MAX_EPILOGUE + 1];  // the node that the sums are, and then maps and moves in order
  bool escapes[MAX_EPILOGUE + 1];        // whether something outside the layer reads it
  int32_t value_count;
  Interleaving interleaving;  // what the last values do
  Operand operands[2 * MAX_EPILOGUE];
  int32_t operand_count;
  // Where an int8 result is only the sums plus int8 tensors, clamped, everything is computed in that result's levels,
  // which saves scaling each element. This is then one over its scale, and the weights and biases include it. Else 0.
  float gain;
} Part;

typedef struct Layer {
  LayerKind kind;
  Reduction reduction;  // of a pool
  Image result;         // its channels are the filters of all parts
  bool in_halves;       // its inputs and weights may be taken as float16
  bool in_bytes;        // its inputs and any weights are int8 levels that may be taken as integers, into one sum
  Term terms[MAX_TERMS];
  Part *parts;
  int32_t term_count, part_count;
  int32_t position;    // as Kernel.position
  const Group *group;  // the first part's, in the Fusion that find_layers made
} Layer;

typedef LIST(Layer) LayerList;

// Element-wise work that no earlier layer could take, such as a gate or a pre-activation, is a layer of its own when a
// convolution follows, so that the two can be fused. So is the rounding of an image to int8. It poses as a pool of one
// pixel whose result is not used.
static inline bool layer_only_maps(const Layer *layer) { return layer->parts->anchors[0]->op == OP_MAP; }

static inline bool layer_only_rounds(const Layer *layer) {
  return layer_only_maps(layer) && layer->parts->anchors[0]->type == KILN_INT8;
}
static inline const Node *part_result(const Part *part) { return part->values[part->value_count - 1]; }

// Calls `visit` for each node that the layer computes.
void layer_visit_nodes(const Layer *layer, void (*visit)(void *user, const Node *node), void *user);

// The place of a node among a part's values, or -1.
int part_value_index(const Part *part, const Node *node);

// Of a product of levels.
static inline float sum_scale(const Node *product, int32_t filter) {
  const Quantization *weights = &product->inputs[1]->quantization;
  return product->inputs[0]->quantization.scales[0] * weights->scales[filter % weights->scale_count];
}

// What a new part's `gain` should be.
float layer_gain(const Layer *layer, const Part *part);

// Weight `k` of a filter, where k counts rows, columns and then channels. Past the last filter these give zero.
float layer_weight(const Layer *layer, int term, int64_t k, int32_t filter);
float layer_bias(const Layer *layer, int32_t filter);
// For a layer in bytes: a weight's level, and what a filter's sum of levels times levels is multiplied by.
int8_t layer_byte_weight(const Layer *layer, int term, int64_t k, int32_t filter);
float layer_scale(const Layer *layer, int32_t filter);

#endif
