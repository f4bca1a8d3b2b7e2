// What the families of ops share.
#ifndef KILN_IMPORT_ONNX_OPS_LOWERING_H
#define KILN_IMPORT_ONNX_OPS_LOWERING_H

#include "import/onnx/attributes.h"
#include "ops/arithmetic.h"
#include "ops/axes.h"
#include "ops/checked.h"
#include "ops/counts.h"

// ---- lowering.c

// The attribute "axis", for a tensor of that rank.
kiln_status onnx_axis(OnnxCall *call, int64_t otherwise, int rank, int *axis);
// The known list of axes in that input or in the attribute "axes". Where there is none, it is 0, 1, 2... up to
// `otherwise`.
kiln_status onnx_axis_list(OnnxCall *call, int input, int rank, int otherwise, int *axes, int *count);
// The same as a set, which is empty where there is no list.
kiln_status onnx_axis_set(OnnxCall *call, int input, int rank, uint32_t *set);
// An operand with exactly `count` elements, which may depend on free sizes or on the data, but not on the batch.
kiln_status onnx_computed_sizes(Graph *graph, Node *node, int count, Size *sizes);
// The same for one element that is not negative.
kiln_status onnx_computed_size(Graph *graph, Node *node, Size *size);
// An operand with one element, which must be a plain number.
kiln_status onnx_known_integer(const Node *node, int64_t *value);
// An operand with one element, as a scalar.
Node *onnx_scalar(Graph *graph, Node *x);
// An operand as float32.
Node *onnx_as_real(const OnnxCall *call, int input);
// Indices count from the end when they are negative, and fail the run when they are out of range.
Node *onnx_look_up(const OnnxCall *call, Node *x, Node *indices, int axis);
// Says that a result has one of the types that a node does not show, such as float16.
void onnx_declare_type(OnnxCall *call, int result, int64_t type);

static inline Node *onnx_channels_last(Graph *graph, Node *x) { return op_move_axis(graph, x, 1, -1); }
static inline Node *onnx_channels_first(Graph *graph, Node *x) { return op_move_axis(graph, x, -1, 1); }
// The axes of a tensor of that rank from `first` on.
static inline uint32_t axes_from(int first, int rank) { return (1u << rank) - (1u << first); }

// ---- Lowerings that the quantised and fused forms of an op build on. They read the call's attributes.

#define ONNX_WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides"
#define ONNX_CONV_ATTRIBUTES ONNX_WINDOW_ATTRIBUTES " group"
#define ONNX_GEMM_ATTRIBUTES "alpha beta transA transB"

// The window over x, which is channels last, with its padding made explicit (convolution.c). Its sizes are those of the
// kernel, or with NULL those of the attribute.
kiln_status onnx_sliding(OnnxCall *call, const Node *x, const Node *kernel, Sliding *sliding);
// x and the result are channels last, and the kernel is as in the file. The bias may be NULL.
Node *onnx_convolve(OnnxCall *call, Node *x, Node *kernel, Node *bias);
// Channels last too (pooling.c).
Node *onnx_average_pool(OnnxCall *call, Node *x);
Node *onnx_global_pool(Graph *graph, Reduction reduction, Node *x);
Node *onnx_gemm(OnnxCall *call, Node *a, Node *b, Node *c);  // products.c; c may be NULL
// Over the axis, or in the old form over all from there on (reductions.c).
Node *onnx_apply_softmax(OnnxCall *call, Node *x, bool flattens, bool logarithm);

// ---- quantization.c

// The scale and the zero point, which may be NULL, are for the whole tensor, for each index of the axis, or with a
// positive `block` for each run of so many along it.
Node *onnx_dequantize(Graph *graph, Node *q, Node *scale, Node *zero_point, int64_t axis, int64_t block);
// Makes the first result, with the scale in that input and the zero point in the next. Without a zero point it has the
// type `otherwise`.
Node *onnx_quantize(OnnxCall *call, Node *x, int scale, OnnxType otherwise);

// An activation that another op names (activations.c).
typedef struct OnnxActivation {
  int row;
  double alpha, beta;
} OnnxActivation;
// It takes its parameters from the front of `alphas` and `betas`, and moves those on. Both lists end with a NAN.
kiln_status onnx_find_activation(Span name, const double **alphas, const double **betas, OnnxActivation *activation);
bool onnx_activation_as_map(OnnxActivation activation, Map *map);
Node *onnx_activate(Graph *graph, OnnxActivation activation, Node *x);

#endif
