// Takes the mean of a large image in two steps: a pool, and the mean of what that leaves. One sum over thousands of
// pixels keeps only a few threads busy, while a pool spreads over the device and can fuse with the layer before it.
#include "base/numbers.h"
#include "graph/convolution.h"
#include "passes/rewrite.h"

enum { MOST_TERMS = 256 };  // in either step

// A window that tiles the image: small and square, but leaving few pixels. False if there is none.
static bool choose_window(int64_t height, int64_t width, Sliding *window) {
  int64_t least = INT64_MAX;
  for (int64_t rows = 1; rows <= min64(height, MOST_TERMS); rows++) {
    for (int64_t columns = 1; height % rows == 0 && rows * columns <= MOST_TERMS; columns++) {
      const int64_t left = height / rows * (width / columns), cost = (rows + columns) * (rows + columns) / 2 + left;
      if (width % columns || left > MOST_TERMS || cost >= least) continue;
      least = cost;
      *window = (Sliding){{rows, columns}, {rows, columns}};
    }
  }
  return least < INT64_MAX;
}

static Node *split_mean(Graph *graph, Node *node, void *care) {
  if (!node_is_image_mean(node) || !node_is_narrow_real(node) || !node_elements(node) || is_brittle(care, node))
    return node;
  // The pool's results must be no coarser than what it reads: not INT8, and not FP16 for a float32 input.
  const kiln_precision precision = ((const Care *)care)->precision;
  if (precision == KILN_PRECISION_INT8 || (precision == KILN_PRECISION_FP16 && node->inputs[0]->op == OP_INPUT))
    return node;
  const Shape *image = &node->inputs[0]->shape;
  Sliding window;
  if (image->batched > 1 || size_is_free(image->dims[1]) || size_is_free(image->dims[2]) ||
      image->dims[1] * image->dims[2] <= MOST_TERMS || !choose_window(image->dims[1], image->dims[2], &window))
    return node;
  return rewrite_like(graph, node, (Node *[]){op_pool(graph, REDUCE_MEAN, node->inputs[0], &window)}, 1);
}

kiln_status pass_split_means(Optimiser *optimiser) {
  return rewrite_with_care(optimiser, (const Rule[]){split_mean, NULL});
}
