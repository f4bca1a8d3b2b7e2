// Layers: the work that tuned kernels do. A layer is a convolution, a dense GEMM or a pool, together with its epilogue:
// the element-wise nodes after it, which run on its accumulators before they leave the registers. Attention is tuned as
// a layer too, with tactics of its own and no epilogue: see compile/attention/.
#ifndef KILN_BACKENDS_CUDA_LAYERS_LAYERS_H
#define KILN_BACKENDS_CUDA_LAYERS_LAYERS_H

#include <string.h>

#include "backends/cuda/compile/network.h"
#include "base/half.h"
#include "lower/group.h"

enum { MAX_SEGMENTS = 2, MAX_PARTS = 4, MAX_EPILOGUE = 16 };

// Any tensor seen as images: [n, c] is n images of one pixel, [n, t, c] has one row, and further axes add to the batch.
typedef struct ImageSizes {
  Size batch, height, width, channels;
} ImageSizes;

// The numbers are those at the network's typical sizes, for estimates. A layer's channels are always fixed.
typedef struct ImageShape {
  int32_t batch, height, width, channels;
  ImageSizes sizes;
} ImageShape;

ImageShape image_of(const Network *network, const Node *node);
static inline int64_t image_pixels(ImageShape image) { return (int64_t)image.batch * image.height * image.width; }
Size image_pixel_count(const Network *network, ImageShape image);
static inline Size image_side(ImageShape image, int axis) { return axis ? image.sizes.width : image.sizes.height; }
static inline bool image_has_free_side(ImageShape image) {
  return size_is_free(image.sizes.height) || size_is_free(image.sizes.width);
}
static inline bool image_equal(ImageShape a, ImageShape b) { return !memcmp(&a.sizes, &b.sizes, sizeof a.sizes); }

typedef enum LayerKind { LAYER_GEMM, LAYER_DEPTHWISE, LAYER_POOL, LAYER_ATTENTION } LayerKind;

// One input and the window over it. Two convolutions whose results are added, such as a block's last and its shortcut,
// are two K segments of one GEMM.
typedef struct KSegment {
  const Node *input;
  ImageShape image;
  Window window;  // its padding may be free
  int32_t groups;
} KSegment;

static inline int32_t segment_taps(const KSegment *segment) {
  return segment->window.size[0] * segment->window.size[1];
}
// The most padding that either end of the axis can have.
double segment_greatest_padding(const Network *network, const KSegment *segment, int axis);
// How many weights one filter has.
static inline int32_t segment_depth(const KSegment *segment) {
  return segment_taps(segment) * (segment->image.channels / segment->groups);
}

typedef enum OperandKind {
  OPERAND_SCALAR,    // a constant
  OPERAND_CHANNELS,  // a constant with one value for each channel
  OPERAND_TENSOR,    // one element for each of the layer's; pixel (y, x) is at start + (y, x) * step in `source`
  OPERAND_BROADCAST  // anything else
} OperandKind;

// What an epilogue reads besides the layer's own values.
typedef struct EpilogueOperand {
  OperandKind kind;
  const Node *node, *source;  // they differ when `node` is a slice that the epilogue does itself
  int32_t start[2], step[2];
} EpilogueOperand;

// The data movement that ends a transposed convolution or a pixel shuffle: each pixel's channels are spread over
// `phases` rows and columns, of which the first `skipped` are dropped. Without it the phases are 0.
typedef struct PixelShuffle {
  int32_t phases[2], skipped[2];
} PixelShuffle;

// A range of the layer's filters with its own epilogue. Sibling convolutions of one input are parts of one GEMM, and
// then each has a multiple of 8 filters, or else each has fewer.
typedef struct LayerPart {
  const Node *anchors[MAX_SEGMENTS];  // the convolution or pool of each K segment
  int32_t first_filter, filters;
  const Node *values[MAX_EPILOGUE + 1];  // the node that the accumulators hold, and then the epilogue's
  bool escapes[MAX_EPILOGUE + 1];        // whether something outside the layer reads it
  int32_t value_count;
  PixelShuffle pixel_shuffle;  // what the last values do
  EpilogueOperand operands[2 * MAX_EPILOGUE];
  int32_t operand_count;
  // Where an int8 result is only the accumulators plus int8 tensors, clamped, the requantisation is folded into the
  // weights and biases, which saves scaling each element. This is then one over the result's scale, and else 0.
  float gain;
} LayerPart;

typedef struct Layer {
  LayerKind kind;
  Reduction reduction;  // of a pool
  ImageShape result;    // its channels are the filters of all parts
  bool is_fp16;         // its inputs and weights may be taken as float16
  bool is_int8;         // its inputs and any weights may be multiplied as integers, into one int32 accumulator
  bool pools_each_pixel_once;
  KSegment segments[MAX_SEGMENTS];
  LayerPart *parts;
  int32_t segment_count, part_count;
  int32_t position;    // as Kernel.position
  const Group *group;  // the first part's, in the Fusion that find_layers made
} Layer;

typedef LIST(Layer) LayerList;

// Element-wise work that no earlier layer could take, such as a gate or a pre-activation, is a layer of its own when a
// convolution follows, so that the two can be fused. So is quantising an image to int8. It poses as a pool of one
// pixel whose result is not used.
static inline bool layer_only_maps(const Layer *layer) { return layer->parts->anchors[0]->op == OP_MAP; }

// Whether a vector of filters may span several parts, so that the epilogue must take one filter at a time.
static inline bool layer_has_narrow_parts(const Layer *layer) {
  return layer->part_count > 1 && layer->parts->filters < 8;
}

static inline bool layer_only_quantizes(const Layer *layer) {
  return layer_only_maps(layer) && layer->parts->anchors[0]->type == KILN_INT8;
}
static inline const Node *part_result(const LayerPart *part) { return part->values[part->value_count - 1]; }

// The blocks of a kernel that gives `across` of them to every `pixels` of the result.
Size layer_blocks(const Network *network, const Layer *layer, int64_t pixels, int64_t across);

// Calls `visit` for each node that the layer computes.
void layer_visit_nodes(const Layer *layer, void (*visit)(void *user, const Node *node), void *user);

// The place of a node among a part's values, or -1.
int part_value_index(const LayerPart *part, const Node *node);

// What one unit of an int8 GEMM's accumulator stands for.
static inline float accumulator_scale(const Node *gemm, int32_t filter) {
  const Quantization *weights = &gemm->inputs[1]->quantization;
  return gemm->inputs[0]->quantization.scales[0] * weights->scales[filter % weights->scale_count];
}

// What a new part's `gain` should be.
float layer_gain(const Layer *layer, const LayerPart *part);

// Weight `k` of a filter, where k counts rows, columns and then channels. Past the last filter these give zero.
float layer_weight(const Layer *layer, int segment, int64_t k, int32_t filter);
float layer_bias(const Layer *layer, int32_t filter);
// For an int8 layer: a weight's quantised value, and the scale of a filter's accumulator.
int8_t layer_int8_weight(const Layer *layer, int segment, int64_t k, int32_t filter);
float layer_scale(const Layer *layer, int32_t filter);

#endif
