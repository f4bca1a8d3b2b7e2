// Resized crops of images. This follows the conventions of ops.h.
#ifndef KILN_OPS_CROPS_H
#define KILN_OPS_CROPS_H

#include "ops/ops.h"

typedef struct Crops {
  Node *boxes;   // [count, 4]: top, left, bottom and right, where 0 and 1 are the centres of the outermost pixels
  Node *images;  // int32 [count]: the image that each box is in
  Size height, width;
  Interpolation interpolation;
  double outside;  // the value of a place beyond the outermost pixels
} Crops;

// As tf.image.crop_and_resize, from [n, h, w, c] to float32 [count, height, width, c].
Node *op_crop_and_resize(Graph *graph, Node *x, const Crops *crops);

#endif
