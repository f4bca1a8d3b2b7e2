// Describes a layer to a kernel, as a struct of constants with the epilogue as functions:
//
//   struct NAME {
//     enum { FILTERS, SEGMENTS, IS_MEAN };
//     static SIZE batch(a), height(a), width(a), area(a), pixels(a);  // of the result; see kernel_size
//     struct First, Second {                                          // the K segments; with one, Second is First
//       enum { CHANNELS, PITCH, GROUPS };
//       enum { ROWS, COLUMNS, STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X };
//       static SIZE height(a), width(a), top(a), left(a);
//       bool OVERHANGS_Y, OVERHANGS_X;  // whether some window may leave the input
//       bool SAME_PIXELS;               // whether the input has a pixel for each of the result's, and no others
//       typedef ... Element;
//       static const Element *input(a);
//       enum { ZERO_POINT }; static float scale();  // of an int8 input
//       static void check_input(a, failed);         // see range_checks.h
//     };
//     template <int N> static Operands<N> fetch(a, at);
//     template <int N> static void epilogue(a, at, Operands<N> fetched, Floats<N> accumulators);
//     static void prefetch_operands(a, at);
//   };
//
// `epilogue` takes the accumulators, bias included, of N (1, 2, 4 or 8) neighbouring filters at one pixel, and stores
// the results. `fetch` starts the loads that it needs, so that a kernel can hide them, and `prefetch_operands` only
// brings them into L2, which takes no registers. `at` is like a Coord of kernels/layer.cuh, and must lie inside the
// result, at a channel that is a multiple of N.
#ifndef KILN_BACKENDS_CUDA_TACTICS_EPILOGUE_H
#define KILN_BACKENDS_CUDA_TACTICS_EPILOGUE_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/layers/layers.h"

// For kernels that keep some tensors in shared memory. Their `at` also has a `amax` (see kernels/checks.cuh).
typedef struct SharedTensors {
  void *user;
  bool (*contains)(void *user, const Node *node);
  // An expression of type Floats<N>; for an int8 tensor, of quantised values less the zero point, times `quantum`.
  void (*emit_read)(void *user, const LayerPart *part, const EpilogueOperand *operand);
  void (*emit_write)(void *user, const Node *node, const char *value);  // a statement; it gets int8 values likewise
  float quantum;
  const Node *exposed;       // a value that is in shared memory and also stored, or NULL
  bool accumulates_in_fp16;  // for the whole of K, and checks the accumulators
} SharedTensors;

// What a kernel must multiply the part's accumulators by, beyond layer_scale and layer_bias, when its result stays in
// shared memory.
static inline float shared_gain(const LayerPart *part, float quantum) { return part->gain ? quantum : 1; }

// `shared` may be NULL. When it contains a K segment's input, that K segment has no `input` function.
void emit_layer(Kernel *kernel, const Network *network, const Layer *layer, const char *name,
                const SharedTensors *shared);

// Adds the biases as an argument: `count` floats, padded with zeros.
int kernel_biases(Kernel *kernel, const Layer *layer, int64_t count);
// The same for a kernel that accumulates an int8 layer in int32. Such a layer's biases are followed by as many scales,
// and a result is its scale times its accumulator, plus its bias. They allow for the input's zero point, so padding
// must count as that value.
int kernel_accumulator_biases(Kernel *kernel, const Layer *layer, int64_t count);

// Registers that `fetch` fills for 8 channels, and instructions that `epilogue` takes for one element.
int32_t epilogue_registers(const Layer *layer);
double epilogue_instructions(const Layer *layer);

#endif
