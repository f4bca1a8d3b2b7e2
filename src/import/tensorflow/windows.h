// The attributes of ops that slide a window: layout, strides, dilations and padding.
#ifndef KILN_IMPORT_TENSORFLOW_WINDOWS_H
#define KILN_IMPORT_TENSORFLOW_WINDOWS_H

#include "import/tensorflow/op_table.h"

typedef struct TfWindow {
  int axes;  // spatial ones
  bool channels_first;
  Sliding sliding;
} TfWindow;

// `rank` counts the batch and the channels. Reads all but the strides and the window's size.
kiln_status tf_read_window(const TfNode *node, int rank, TfWindow *window);
// Picks the spatial entries from a list that has one for every axis, and checks that the others are `neutral`.
// An empty list leaves `spatial` alone.
kiln_status tf_spatial_entries(const TfWindow *window, const int64_t *list, int count, int64_t neutral,
                               int64_t *spatial);
kiln_status tf_spatial_attribute(const TfNode *node, const char *name, const TfWindow *window, int64_t *spatial);

// The convolution of a Conv2D, Conv3D or DepthwiseConv2dNative node, with a window that may not be the node's own
// (op_convolutions.c).
Node *tf_convolve(Graph *graph, const TfNode *node, Node *x, Node *kernel, const TfWindow *window);

#endif
