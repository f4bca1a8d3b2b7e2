// Colour, as tf.image defines it: channels are last, and a hue is from 0 to 1. They follow the conventions of ops.h.
#ifndef KILN_OPS_COLOUR_H
#define KILN_OPS_COLOUR_H

#include "ops/ops.h"

Node *op_rgb_to_hsv(Graph *graph, Node *x);
Node *op_hsv_to_rgb(Graph *graph, Node *x);
Node *op_adjust_contrast(Graph *graph, Node *x, Node *factor);
Node *op_adjust_hue(Graph *graph, Node *x, Node *turn);
Node *op_adjust_saturation(Graph *graph, Node *x, Node *factor);

#endif
