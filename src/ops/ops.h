// The NumPy-like functions through which importers and passes add nodes to a graph.
//
// Each returns the resulting node, or NULL with the error recorded. Given a NULL operand it returns NULL at once, so
// calls nest and only the last result needs a check. What is known is evaluated on the spot, and what does nothing
// adds no node. Negative axes count from the end. An operation that would let samples see each other fails through
// fail_needs_fixed_batch. Tensors with spatial axes are channels last.
#ifndef KILN_OPS_OPS_H
#define KILN_OPS_OPS_H

#include "graph/graph.h"

// For functions that return a node.
#define TRY_OR_NULL(call)               \
  do {                                  \
    if ((call) != KILN_OK) return NULL; \
  } while (0)

// graph_add, with evaluation of what is known.
Node *op_node(Graph *graph, const Node *description);
// Turns a negative axis into a plain one, and checks it.
kiln_status resolve_axis(int64_t axis, int rank, int *resolved);

// ---- Constants (constants.c)

// The node type that holds a model's type: its own, except that float16 is computed as float32.
kiln_type storage_type(kiln_type declared);
// Copies `data`, converting it from `type` to storage_type(type).
Node *op_constant(Graph *graph, kiln_type type, Shape shape, const void *data);
// Plain numbers, which take the type of the tensor beside them. On their own they are float32, or else int32 or, if
// they need it, int64.
Node *op_real_literal(Graph *graph, Shape shape, const double *values);
Node *op_integer_literal(Graph *graph, Shape shape, const int64_t *values);
// The constant as a literal with those values, or with NULL, as a tensor that keeps its type and its rounding.
Node *op_with_literal(Graph *graph, Node *constant, const double *literal);
Node *op_scalar(Graph *graph, kiln_type type, double value);
Node *op_real(Graph *graph, double value);                               // a literal
Node *op_integers(Graph *graph, const int64_t *values, int64_t count);   // int32
Node *op_full(Graph *graph, kiln_type type, Shape shape, double value);  // the shape may be batched
// An int32 vector of sizes. The batch and free sizes stay expressions through the model's arithmetic on them.
Node *op_sizes(Graph *graph, const Dim *sizes, int count);
Node *op_size(Graph *graph, Size size);  // a scalar
Node *op_shape_of(Graph *graph, Node *x);

// These read a constant's elements, and fail with KILN_ERROR_UNSUPPORTED when the node depends on the data.
// Sizes and integers stop at -2^30 and at the end of int32, so that sums of them cannot overflow and none passes for a
// free size. Only known_sizes and known_shape take numbers that depend on the batch or on free sizes.
kiln_status known_sizes(Graph *graph, const Node *node, Dim *sizes, int capacity, int *count);
kiln_status known_integers(const Node *node, int64_t *values, int capacity, int *count);
kiln_status known_scalar(const Node *node, double *value);
kiln_status known_shape(Graph *graph, const Node *node, Shape *shape);  // may hold a -1, for op_reshape
// True for a constant whose elements are all the same number, which a double holds exactly.
bool is_uniform(const Node *node, double *value);

// ---- Types (casts.c)

// The type in which the operands meet, as Keras promotes them: a real wins over any integer, and integers meet in the
// narrowest type that holds both.
kiln_type common_type(Node *const *operands, int count);
// Whether the constant and the type are integers, and the type holds every element.
bool constant_fits(const Node *constant, kiln_type type);
Node *op_cast(Graph *graph, Node *x, kiln_type type);             // to storage_type(type); integers wrap round
Node *op_saturating_cast(Graph *graph, Node *x, kiln_type type);  // integers stop at the ends
// A real stays as it is. A computed integer of 64 bits becomes float64, and all else float32.
Node *op_as_real(Graph *graph, Node *x);
// As int32, where an index that is too large stays outside every axis.
Node *op_as_indices(Graph *graph, Node *x);

// ---- Element-wise (elementwise.c). Operands broadcast as in NumPy, and meet in their common_type.

Node *op_map(Graph *graph, Map map, Node *const *operands);
Node *op_unary(Graph *graph, MapFunction function, Node *x);
Node *op_activate(Graph *graph, Map map, Node *x);  // a unary function with parameters
// The same for a function that has parameters, which keep all their digits if x is float64.
Node *op_activate_with(Graph *graph, MapFunction function, double a, double b, Node *x);
Node *op_binary(Graph *graph, MapFunction function, Node *x, Node *y);
Node *op_add(Graph *graph, Node *x, Node *y);
Node *op_subtract(Graph *graph, Node *x, Node *y);
Node *op_multiply(Graph *graph, Node *x, Node *y);
Node *op_divide(Graph *graph, Node *x, Node *y);  // always in reals
Node *op_clamp(Graph *graph, Node *x, double low, double high);
Node *op_relu(Graph *graph, Node *x);
Node *op_not(Graph *graph, Node *x);
Node *op_select(Graph *graph, Node *condition, Node *x, Node *y);

// ---- Integers (integers.c)

Node *op_invert(Graph *graph, Node *x);  // every bit
// As TensorFlow's, which bring the count into the range from 0 to one less than the bits of x.
Node *op_shift_left(Graph *graph, Node *x, Node *count);
Node *op_shift_right(Graph *graph, Node *x, Node *count);

// ---- Moving data (movement.c)

// One size may be -1, and takes the batch too when no other size has it.
Node *op_reshape(Graph *graph, Node *x, Shape shape);
Node *op_merge_axes(Graph *graph, Node *x, int first, int end);  // the axes [first, end) become one
Node *op_expand_dims(Graph *graph, Node *x, int64_t axis);
Node *op_squeeze(Graph *graph, Node *x, int64_t axis);
Node *op_broadcast(Graph *graph, Node *x, Shape shape);
Node *op_tile(Graph *graph, Node *x, const Dim *multiples);           // one for each axis
Node *op_repeat(Graph *graph, Node *x, int64_t axis, int64_t times);  // each element, as np.repeat
Node *op_transpose(Graph *graph, Node *x, const int *order);
Node *op_move_axis(Graph *graph, Node *x, int64_t from, int64_t to);
Node *op_concat(Graph *graph, Node *const *parts, int count, int64_t axis);
Node *op_stack(Graph *graph, Node *const *parts, int count, int64_t axis);
// One amount for each axis; a negative one crops.
Node *op_pad(Graph *graph, Node *x, const int64_t *before, const int64_t *after, PadMode mode, double value);
Node *op_pad_with(Graph *graph, Node *x, const int64_t *before, const int64_t *after, Node *value);  // a scalar
// TensorFlow's order: the block's position varies more slowly than the channel.
Node *op_depth_to_space(Graph *graph, Node *x, int64_t block);
Node *op_space_to_depth(Graph *graph, Node *x, int64_t block);

// ---- Indexing (indexing.c)

// One entry of a Python subscript. Bounds are clipped and may be negative, as in Python.
typedef struct Subscript {
  enum { SUBSCRIPT_RANGE, SUBSCRIPT_INDEX, SUBSCRIPT_NEW_AXIS, SUBSCRIPT_ELLIPSIS } kind;
  bool has_start, has_stop;
  Dim start, stop;  // an index is in `start`
  int64_t step;     // 0 means 1
} Subscript;

Node *op_subscript(Graph *graph, Node *x, const Subscript *subscripts, int count);
Node *op_slice(Graph *graph, Node *x, int64_t axis, int64_t start, int64_t count);
Node *op_index(Graph *graph, Node *x, int64_t axis, int64_t index);  // drops the axis
Node *op_reverse(Graph *graph, Node *x, int64_t axis);
Node *op_gather(Graph *graph, Node *x, Node *indices, int64_t axis, int64_t batch_axes);
Node *op_gather_nd(Graph *graph, Node *x, Node *indices);
Node *op_scatter_nd(Graph *graph, Node *x, Node *indices, Node *updates, MapFunction combine);
Node *op_iota(Graph *graph, int64_t count);                    // int32 0, 1, 2...
Node *op_one_hot(Graph *graph, Node *indices, int64_t depth);  // bools, along a new last axis

// ---- Along axes (reductions.c). A set of axes has bit i set for axis i.

kiln_status resolve_axes(const int64_t *axes, int count, int rank, uint32_t *set);
Node *op_reduce(Graph *graph, Reduction reduction, Node *x, uint32_t axes, bool keep_axes);
Node *op_scan(Graph *graph, Reduction reduction, Node *x, int64_t axis, bool exclusive, bool reverse);
Node *op_top_k(Graph *graph, Node *x, int64_t k);  // the positions; gather for the values
Node *op_softmax(Graph *graph, Node *x, uint32_t axes, bool logarithm);
Node *op_normalize(Graph *graph, Node *x, uint32_t axes, double epsilon);
Node *op_rms_normalize(Graph *graph, Node *x, uint32_t axes, double epsilon);  // of a narrow real, with no mean

// ---- Products (products.c). Like convolutions, they compute float64 in FP32, and integers exactly.

Node *op_matmul(Graph *graph, Node *x, Node *y);                  // as np.matmul
Node *op_dense(Graph *graph, Node *x, Node *kernel, Node *bias);  // the bias may be NULL
// A plain sum, except that the bias of a float64 product or convolution is added in FP32.
Node *op_add_bias(Graph *graph, Node *x, Node *bias);
Node *op_einsum(Graph *graph, const char *equation, Node *const *operands, int count);
// `inputs` is indexed by RecurrentInput, and the mask may be NULL.
Node *op_recurrent(Graph *graph, RecurrentAttributes attributes, Node *const *inputs);

// ---- Windows over one to three spatial axes (windows.c, transposed.c, resize.c)

typedef enum Padding { PADDING_EXPLICIT, PADDING_SAME, PADDING_CAUSAL } Padding;

// One entry for each spatial axis. A zeroed Sliding has stride 1, no dilation and no padding.
typedef struct Sliding {
  int64_t size[3];  // of a pool; a convolution's comes from its kernel
  int64_t stride[3], dilation[3];
  Padding padding;
  int64_t before[3], after[3];
} Sliding;

// The kernel is [sizes..., channels / groups, filters], which also tells the groups.
Node *op_conv(Graph *graph, Node *x, Node *kernel, const Sliding *sliding);
// The kernel is [sizes..., channels, multiplier].
Node *op_depthwise_conv(Graph *graph, Node *x, Node *kernel, const Sliding *sliding);
// The gradient of a convolution that slides so over an input of `out_sizes`. The kernel is [sizes..., filters,
// channels].
Node *op_conv_transpose(Graph *graph, Node *x, Node *kernel, const Sliding *sliding, const int64_t *out_sizes);
// The same in groups, where the kernel is [sizes..., filters / groups, channels].
Node *op_grouped_conv_transpose(Graph *graph, Node *x, Node *kernel, int64_t groups, const Sliding *sliding,
                                const int64_t *out_sizes);
Node *op_pool(Graph *graph, Reduction reduction, Node *x, const Sliding *sliding);
// From [n, sizes..., c] to [n, positions..., taps, c]: what each window sees, with `padding` outside the input.
Node *op_taps(Graph *graph, Node *x, const Sliding *sliding, double padding);
Node *op_resize(Graph *graph, Node *x, int64_t height, int64_t width, ResizeAttributes attributes);

// The other ways of tf.image.resize and tf.raw_ops, each a weighted sum of a few rows and then of a few columns.
Node *op_resample(Graph *graph, Node *x, int64_t height, int64_t width, Filter filter, Corners corners, bool antialias);

#endif
