// Nodes. Each has one result, so a node also stands for the tensor that it computes.
//
// Types. A node is real, an integer of 8 to 64 bits, or a bool, and OP_CAST goes between them.
//
// The narrow reals are float32, float16, and int8 with a scale. An op reads the real values of such operands, however
// they are stored, and rounds its result to its own type, to the nearest even. So precisions mix with no casts, and a
// pass lowers a node's precision by setting its type. A backend that fuses nodes may skip the roundings to float16
// between them. A float64 node is never lowered, and meets the narrow reals only through a cast.
//
// Arithmetic on integers is exact in 64 bits, and its result wraps round to the node's type, as in TensorFlow.
// The ops from OP_CONV on take only narrow reals; ops/ decomposes them for the other types.
#ifndef KILN_GRAPH_NODE_H
#define KILN_GRAPH_NODE_H

#include "base/types.h"
#include "graph/functions.h"
#include "graph/shape.h"

// Plans store the names of ops and of their attributes' values, so these enumerations may be reordered.
typedef enum Op {
  OP_INPUT,
  OP_CONSTANT,
  OP_SIZES,       // a small tensor of numbers that depend on free sizes, such as a shape: see Node.sizes
  OP_IOTA,        // int32 0, 1, 2... of a free length
  OP_TAPS,        // see TapsAttributes; one of its sizes is free
  OP_BIND_COUNT,  // see BindCountAttributes
  OP_MAP,         // (x[, y[, z]]) of one rank; axes of size 1 broadcast
  OP_CAST,        // (x); a real rounds towards zero to an integer, and saturates; to a bool it is x != 0
  OP_RESHAPE,     // (x)
  OP_BROADCAST,   // (x) of the result's rank
  OP_TRANSPOSE,   // (x)
  OP_SLICE,       // (x)
  OP_PAD,         // (x)
  OP_CONCAT,      // (x...)
  OP_GATHER,      // (x, int32 indices); an index outside the axis gives zeros
  OP_SCATTER,     // (x[rows, ...], int32 indices[n], updates[n, ...]), applied in order; an index outside is skipped
  OP_REDUCE,      // (x); the axes are kept, with size 1
  OP_SCAN,        // (x)
  OP_TOP_K,       // (x): int32 positions along the last axis: greatest and then earliest first, and NaN last
  OP_COMPACT,     // (bool x): the int32 positions along the last axis that are true, in order, and then -1
  OP_SUPPRESS,    // see SuppressAttributes
  OP_CONV,        // (x[n, h, w, c], kernel[kh, kw, c / groups, f][, bias[f]])
  OP_MATMUL,      // (x[..., m, k], y[k, f] or y[..., k, f] of x's rank[, bias[f]]); leading axes broadcast
  OP_POOL,        // (x[n, h, w, c])
  OP_SOFTMAX,     // (x), along the last axis
  OP_NORMALIZE,   // (x), along the last axis: (x - mean) / sqrt(variance + epsilon)
  OP_MOMENTS,     // see MomentsAttributes
  OP_RESIZE,      // (x[n, h, w, c])
  OP_RECURRENT,   // see RecurrentAttributes
  OP_ATTENTION,   // see AttentionAttributes
  OP_QUANTIZE,    // see QuantizeAttributes
  OP_BODY,        // ([enclosing body]); bodies.h explains this op and the five after it
  OP_ARGUMENT,    // (body, x)
  OP_CARRY,       // (argument, its value in the next iteration)
  OP_LOOP,        // (body, bool starts, bool goes on, yields...)
  OP_BRANCH,      // (selector, bodies..., and then for each result the value in each body)
  OP_RESULT,      // (loop or branch)
  OP_COUNT
} Op;

// Whether it only steers the run, or hands a value into or out of a body. No backend sees such a node.
static inline bool op_is_control_flow(Op op) { return op >= OP_BODY && op <= OP_RESULT; }

// Whether its elements follow from the sizes alone, so that binding them (bind.h) makes the node a constant.
static inline bool op_is_made_by_binding(Op op) { return op == OP_SIZES || op == OP_IOTA || op == OP_TAPS; }

// Gives a count (sizes.h) the value of its input, an int32 scalar, brought into the range from 0 to the count's bound.
// Its result is its input, and is seldom read: a node depends on it by having the count in its shape, its attributes or
// its `sizes`, and graph/counts.h finds those. The first `count` rows of a padded result are then an ordinary slice.
typedef struct BindCountAttributes {
  int32_t count;
} BindCountAttributes;

// An element-wise function with its parameters.
typedef struct Map {
  MapFunction function;
  float a, b;
} Map;

// The values of an input for which the plan's reduced precision holds. Others fail CHECK_INPUT_RANGE.
typedef struct InputAttributes {
  float low, high;    // for INT8: every element must lie between them. Both are 0 where there is no check
  int32_t takes_nan;  // within that range. Only an engine's fallback does, so plans do not store it
  float least_peak;   // for FP16: the greatest magnitude in each sample must be zero, or at least this
} InputAttributes;

typedef struct CastAttributes {
  int32_t wraps;  // an integer that the result's type cannot hold wraps round, where it would otherwise saturate
} CastAttributes;

typedef struct TransposeAttributes {
  int32_t order[MAX_RANK];  // axis i of the result is axis order[i] of x
} TransposeAttributes;

typedef struct SliceAttributes {
  int32_t start[MAX_RANK], step[MAX_RANK];  // index i reads start + i * step; the node's shape gives the counts
} SliceAttributes;

typedef enum PadMode { PAD_CONSTANT, PAD_REFLECT, PAD_SYMMETRIC, PAD_EDGE } PadMode;
typedef struct PadAttributes {
  int32_t before[MAX_RANK], after[MAX_RANK];
  PadMode mode;
  float value;
} PadAttributes;

typedef struct ConcatAttributes {
  int32_t axis;
} ConcatAttributes;

// What an index outside a gather's axis means, besides zeros. All but the first fail the run (CHECK_INDEX), and the
// ones after the second stand for a check of another op's (ops/checked.c). Plans store the numbers.
typedef enum Checked {
  CHECKED_NOTHING,
  CHECKED_LOOK_UP,
  CHECKED_INDICES,
  CHECKED_DIVISOR,
  CHECKED_ASSERTION,
  CHECKED_FINITE,
  CHECKED_PADDING,
  CHECKED_EXPONENT,
  CHECKED_RANGE
} Checked;

static inline const char *checked_fault(Checked checked) {
  switch (checked) {
    case CHECKED_DIVISOR: return "an integer division by zero";
    case CHECKED_ASSERTION: return "an input that fails the model's assertion";
    case CHECKED_FINITE: return "a NaN or an infinity, which is not allowed there";
    case CHECKED_EXPONENT: return "an integer to a negative power";
    case CHECKED_RANGE: return "a range whose limit lies behind its start";
    case CHECKED_PADDING: return "a negative amount to pad or crop";
    default: return "an index out of range";
  }
}

// As tf.gather: the result is x[:axis] + indices[batch_axes:] + x[axis + 1:], and the first batch_axes axes pair up.
typedef struct GatherAttributes {
  int32_t axis, batch_axes;
  int32_t checked;  // a Checked
} GatherAttributes;

typedef struct ScatterAttributes {
  MapFunction combine;  // MAP_COPY replaces a row; else MAP_ADD, MAP_MULTIPLY, MAP_MINIMUM or MAP_MAXIMUM
} ScatterAttributes;

typedef enum Reduction {
  REDUCE_SUM,
  REDUCE_MEAN,
  REDUCE_PRODUCT,
  REDUCE_MIN,
  REDUCE_MAX,
  REDUCE_ARG_MIN,  // these two give the first such position, as int32
  REDUCE_ARG_MAX
} Reduction;
typedef struct ReduceAttributes {
  Reduction reduction;
  int32_t first_axis, axis_count;  // neighbouring axes
} ReduceAttributes;

typedef struct ScanAttributes {
  Reduction reduction;  // REDUCE_SUM or REDUCE_PRODUCT
  int32_t axis, exclusive, reverse;
} ScanAttributes;

// Greedy non-maximum suppression, for each of n images and C classes on its own.
//
// The inputs, in the order of SuppressInput, are float32: boxes[n, q, B, 4], where q is C, or 1 if the classes share
// them; scores[n, C, B]; and scalars. A box is two opposite corners, in either order. A box is a candidate while its
// score is above the score threshold. The best candidate is selected, the earliest among equals, and those whose IoU
// with it is above the IoU threshold are dropped. With a sigma above 0, the scores of the others also decay by
// exp(-0.5 * IoU^2 / sigma), which is soft suppression. graph/overlap.h has the arithmetic.
//
// The result is int32 [n, C, K]: the first K boxes that are selected, in order, and then -1. The node's shape gives K.
typedef enum SuppressInput {
  SUPPRESS_BOXES,
  SUPPRESS_SCORES,
  SUPPRESS_IOU_THRESHOLD,
  SUPPRESS_SCORE_THRESHOLD,
  SUPPRESS_SIGMA  // optional
} SuppressInput;
typedef struct SuppressAttributes {
  int32_t classes_last;    // the inputs are boxes[n, B, q, 4] and scores[n, B, C]
  int32_t takes_overlaps;  // in place of the boxes, [n, 1, B, B] gives each candidate's overlap with each selected box
  int32_t gives_scores;    // the result is float32: the score of each box as it was selected, and then 0
} SuppressAttributes;

// A sliding window; index 0 is for rows and 1 for columns.
typedef struct Window {
  int32_t size[2], stride[2], dilation[2], before[2], after[2];
} Window;

typedef struct ConvAttributes {
  Window window;   // padding is zeros
  int32_t groups;  // filter j reads group j / (f / groups), so a depthwise kernel is [kh, kw, 1, c * multiplier]
} ConvAttributes;

typedef struct PoolAttributes {
  Window window;        // padding takes no part, not even in the mean's count
  Reduction reduction;  // REDUCE_MEAN, or REDUCE_MAX, which starts from the lowest finite float as TensorFlow's does
} PoolAttributes;

typedef struct SoftmaxAttributes {
  int32_t logarithm;
} SoftmaxAttributes;

typedef struct NormalizeAttributes {
  float epsilon;
  int32_t uncentred;  // the mean is taken to be zero, as in RMS norm
} NormalizeAttributes;

// The statistics of group norm and of instance norm, for x[n, pixels, c]. The result is [n, 2, c]: each channel has the
// mean of its group of neighbouring channels over all pixels, and then 1 / sqrt(variance + epsilon). Applying them is
// left to maps, which fuse with whatever follows.
typedef struct MomentsAttributes {
  int32_t groups;
  float epsilon;
} MomentsAttributes;

typedef enum Interpolation { RESIZE_NEAREST, RESIZE_LINEAR } Interpolation;
// TensorFlow's three conventions; resize_taps in graph/resize.h defines them.
typedef enum Corners { CORNERS_LEGACY, CORNERS_HALF_PIXEL, CORNERS_ALIGNED } Corners;
typedef struct ResizeAttributes {
  Interpolation interpolation;
  Corners corners;
} ResizeAttributes;

typedef enum Filter {
  FILTER_TRIANGLE,
  FILTER_CUBIC,
  FILTER_AREA,
  FILTER_LANCZOS3,
  FILTER_LANCZOS5,
  FILTER_GAUSSIAN,
  FILTER_MITCHELL,
  FILTER_BOX,
  FILTER_NEAREST
} Filter;

// The taps of a resize by a filter along one axis, as [results, room]. Each row has the int32 pixels that one result
// reads, and then -1; or their weights, and then 0.
typedef struct TapsAttributes {
  Filter filter;
  Corners corners;
  int32_t antialias, gives_weights;
  int32_t from;  // the pixels of the axis, which may be a free size
} TapsAttributes;

// The sequential part of a recurrent layer of U units and G gates. The input's own projection is an OP_MATMUL before
// it.
//
// Inputs, in the order of RecurrentInput: p[n, T, G * U], the projected input with its bias; R[U, G * U]; a bias
// r[G * U]; the first state [n, S, U], where S is 2 for an LSTM (h, then c) and else 1; and perhaps a bool mask[n, T].
// With q = h R + r, `gate` as s and `activation` as f, a step is
//   CELL_SIMPLE           h = f(p + q)
//   CELL_LSTM             i, f', g, o = p + q;  c = s(f') c + s(i) f(g);  h = s(o) f(c)
//   CELL_GRU_RESET_AFTER  z = s(p0 + q0);  t = s(p1 + q1);  h = z h + (1 - z) f(p2 + t q2)
//   CELL_GRU              the same, but with f(p2 + (t h) R2 + r2)
// and a masked step leaves the state as it is. The result is [n, T + S - 1, U]: row t is h after reading step t, also
// when `reverse` reads them from the last to the first, and an LSTM's extra row is its final c.
typedef enum Cell { CELL_SIMPLE, CELL_LSTM, CELL_GRU, CELL_GRU_RESET_AFTER } Cell;
typedef enum RecurrentInput {
  RECURRENT_PROJECTED,
  RECURRENT_KERNEL,
  RECURRENT_BIAS,
  RECURRENT_STATE,
  RECURRENT_MASK
} RecurrentInput;
typedef struct RecurrentAttributes {
  Cell cell;
  Map activation, gate;
  int32_t reverse;
} RecurrentAttributes;

static inline int cell_gates(Cell cell) { return cell == CELL_SIMPLE ? 1 : cell == CELL_LSTM ? 4 : 3; }
static inline int cell_states(Cell cell) { return cell == CELL_LSTM ? 2 : 1; }

// Scaled dot-product attention, softmax(scale * q k') v, for each of H heads.
//
// Inputs, in the order of AttentionInput: q[..., queries, H * D], k[..., keys, G * D] and v[..., keys, G * E], as
// projections leave them, where G is `key_heads` and query head h reads key head h / (H / G). The result is
// [..., queries, H * E]. Any further inputs are score modifiers, which broadcast to [..., H, queries, keys] and apply
// in their order: a real one is a bias that is added, and a bool one is a mask that puts `masked_score` wherever it is
// false. The causal mask comes last. Scores are FP32 whatever the node's type, so a bias of -1e9 swallows one, as it
// does in a model. The weights may be rounded to float16 if q, k and v all are.
typedef enum AttentionInput { ATTENTION_QUERY, ATTENTION_KEY, ATTENTION_VALUE, ATTENTION_MODIFIERS } AttentionInput;
enum { MAX_SCORE_MODIFIERS = 6, MAX_HEAD_SIZE = 256 };
typedef struct AttentionAttributes {
  int32_t heads, key_heads;
  float scale;     // positive
  int32_t causal;  // key j is masked for query i when j > i
  float masked_score;
  int32_t zeroes_empty_rows;  // a query whose scores are all -infinity gives zeros, where it would otherwise give NaN
} AttentionAttributes;

// Fake quantisation: x is rounded to an integer q from `least` to `greatest`, and the result is the real number
// (q - zero_point) * scale. The inputs, in the order of QuantizeInput, have one rank and broadcast, so that each
// channel may have parameters of its own. x is divided by the scale, unless there is an inverse scale to multiply it
// by: formats differ in this, as in their rounding, and it decides the elements that lie between two steps.
//
// The passes turn it into an INT8 range or decompose it, so no plan holds one and only the reference runs it.
typedef enum QuantizeInput { QUANTIZE_X, QUANTIZE_SCALE, QUANTIZE_ZERO_POINT, QUANTIZE_INVERSE_SCALE } QuantizeInput;
typedef enum QuantizeRounding {
  QUANTIZE_HALF_EVEN,
  QUANTIZE_HALF_UP,
  QUANTIZE_HALF_UP_FROM_LEAST  // x is measured from the low end of the range, as TensorFlow's FakeQuant measures it
} QuantizeRounding;
typedef enum QuantizeForm {
  QUANTIZE_SIMULATED,   // the model computes in reals, as in quantisation-aware training
  QUANTIZE_STORED,      // the model holds q itself, so in every build the tensor becomes int8 if it can
  QUANTIZE_TO_INTEGERS  // the result is q, as a real number
} QuantizeForm;
typedef struct QuantizeAttributes {
  int32_t least, greatest;
  QuantizeRounding rounding;
  QuantizeForm form;
} QuantizeAttributes;

typedef struct LoopAttributes {
  int32_t has_limit, limit;  // the most iterations, which may be a free size
} LoopAttributes;

// The selector, a bool or an int32 scalar, is the number of the body that runs. One out of range means the last.
typedef struct BranchAttributes {
  int32_t bodies;
} BranchAttributes;

typedef struct ResultAttributes {
  int32_t index;
} ResultAttributes;

// Every field is four bytes wide, and the op table describes each, for the printer and the plan. A slice's start, and
// the padding of a pad or a window, may be free sizes.
typedef union Attributes {
  InputAttributes input;
  Map map;
  BindCountAttributes bind_count;
  CastAttributes cast;
  TransposeAttributes transpose;
  SliceAttributes slice;
  PadAttributes pad;
  ConcatAttributes concat;
  GatherAttributes gather;
  ScatterAttributes scatter;
  ReduceAttributes reduce;
  ScanAttributes scan;
  SuppressAttributes suppress;
  ConvAttributes conv;
  PoolAttributes pool;
  SoftmaxAttributes softmax;
  NormalizeAttributes normalize;
  MomentsAttributes moments;
  ResizeAttributes resize;
  TapsAttributes taps;
  RecurrentAttributes recurrent;
  AttentionAttributes attention;
  QuantizeAttributes quantize;
  LoopAttributes loop;
  BranchAttributes branch;
  ResultAttributes result;
} Attributes;

// What an int8 element q means: scale * (q - zero_point). Weights may have one scale for each index of the last axis.
// An int8 node with no scales is a plain integer.
typedef struct Quantization {
  const float *scales;
  int32_t scale_count, zero_point;
} Quantization;

typedef struct Node {
  Op op;
  kiln_type type;
  Shape shape;
  Attributes as;
  struct Node **inputs;
  int32_t input_count;
  Quantization quantization;

  const void *data;  // a constant's elements
  // The elements of OP_SIZES. During import they may depend on the batch, but then only shape arithmetic takes them.
  const Size *sizes;
  // Set for a constant that stands for plain numbers, such as Python's. It takes the type of the tensor beside it, and
  // these are its values with all their digits, in case that is float64.
  const double *literal;
  // NULL, or narrower limits than an input's `low` and `high`: such a pair for each index of its last axis.
  const float *channel_limits;
  struct Block *block;  // the graph's own memory behind `data`, if any

  const char *layer;      // the model's layer or op that the node came from
  const char *result_of;  // set when the node's value is exactly that layer's or tensor's in the model

  int32_t index;  // the position in the graph's list
  int32_t uses;   // how many node inputs and graph outputs read it, as of the last graph_tidy
} Node;

static inline bool node_is_quantized(const Node *node) {
  return node->type == KILN_INT8 && node->quantization.scale_count > 0;
}
static inline bool node_is_real(const Node *node) { return type_is_real(node->type) || node_is_quantized(node); }
static inline bool node_is_narrow_real(const Node *node) { return node_is_real(node) && node->type != KILN_FLOAT64; }
static inline bool node_is_integer(const Node *node) { return type_is_integer(node->type) && !node_is_quantized(node); }
static inline Arithmetic node_arithmetic(const Node *node) {
  if (node_is_real(node)) return node->type == KILN_FLOAT64 ? ARITHMETIC_DOUBLE : ARITHMETIC_FLOAT;
  return node->type == KILN_UINT64 ? ARITHMETIC_UNSIGNED : ARITHMETIC_SIGNED;
}
static inline bool node_is_constant(const Node *node) { return node->op == OP_CONSTANT; }
// Whether its elements follow from the sizes of the inputs, without their data.
static inline bool node_is_known(const Node *node) { return node->op == OP_CONSTANT || node->op == OP_SIZES; }
// Bit s is set when the elements of an OP_SIZES depend on symbol s.
uint32_t node_symbols(const SizeTable *sizes, const Node *node);
static inline bool node_holds_batch_size(const SizeTable *sizes, const Node *node) {
  return node_symbols(sizes, node) >> BATCH_SYMBOL & 1;
}
static inline bool node_is_map(const Node *node, MapFunction function) {
  return node->op == OP_MAP && node->as.map.function == function;
}
static inline int64_t node_elements(const Node *node) { return shape_elements(&node->shape); }
size_t node_bytes(const Node *node);
// Floating-point operations for N = 1, with a multiply-add as two. Only the ops that are made of GEMMs count.
double node_flops(const Node *node);

// Between a node's stored elements and the values that they stand for; `first` counts elements of the whole tensor.
// A double cannot hold every 64-bit integer, so exact work on integers uses elements_to_integers.
void node_load(const Node *node, const void *data, size_t first, size_t count, double *values);
void node_store(const Node *node, const double *values, size_t first, size_t count, void *data);
// What an integer or bool node holds for a real value, as elements_to_integers gives it.
int64_t node_nearest_integer(const Node *node, double value);
// One element of a constant, and all of them as floats.
double constant_at(const Node *constant, int64_t index);
void constant_to_floats(const Node *constant, float *values);

#endif
