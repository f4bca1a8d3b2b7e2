// Where an image keeps its channels, as told by the ops that read or make it. Sizes cannot tell: 8x8x8 is either.
#ifndef KILN_PASSES_LAYOUT_H
#define KILN_PASSES_LAYOUT_H

#include "graph/graph.h"

typedef enum ImageLayout {
  IMAGE_LAYOUT_UNKNOWN,  // no convolution, pool or resize reaches the tensor, or they disagree, or it is no image
  IMAGE_LAYOUT_CHANNELS_LAST,
  IMAGE_LAYOUT_PLANAR
} ImageLayout;

// The layout of a port of a tidy graph. An image has four axes, or three and no batch. Ask before simplifying, which
// may remove the very op that tells. These fail only for want of memory.
kiln_status layout_of_input(const Graph *graph, size_t input, ImageLayout *layout);
kiln_status layout_of_output(const Graph *graph, size_t output, ImageLayout *layout);

#endif
