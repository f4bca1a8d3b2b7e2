// Describes a layer to a kernel, as a struct of constants with the epilogue as functions:
//
//   struct NAME {
//     enum { BATCH, HEIGHT, WIDTH, FILTERS, PIXELS, TERMS, IS_MEAN };  // of the result
//     struct First, Second {                                           // the K segments; with one, Second is First
//       enum { HEIGHT, WIDTH, CHANNELS, PITCH, GROUPS };
//       enum { ROWS, COLUMNS, STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X, TOP, LEFT };
//       typedef ... Element;
//       static const Element *input(a);
//       enum { ZERO }; static float scale();  // of an int8 input
//       static void check_input(a, failed);   // see range_checks.h
//     };
//     template <int N> static Operands<N> fetch(a, at);
//     template <int N> static void finish(a, at, Operands<N> fetched, Floats<N> sums);
//     static void foresee(a, at);
//   };
//
// `finish` takes the sums, bias included, of N (1, 2, 4 or 8) neighbouring filters at one pixel, and stores the
// results. `fetch` starts the loads that it needs, so that a kernel can hide them, and `foresee` only brings them into
// the cache, which takes no registers. `at` is like a Where of kernels/layer.cuh, and must lie inside the result, at a
// channel that is a multiple of N.
#ifndef KILN_BACKENDS_CUDA_TACTICS_EPILOGUE_H
#define KILN_BACKENDS_CUDA_TACTICS_EPILOGUE_H

#include "backends/cuda/compile/kernel.h"
#include "backends/cuda/compile/layers/layers.h"

// For kernels that keep some tensors out of global memory. Their `at` also has a `peak` (see kernels/checks.cuh).
typedef struct Redirection {
  void *user;
  bool (*holds)(void *user, const Node *node);
  // An expression of type Floats<N>; for an int8 tensor, of levels less the zero point, times `level`.
  void (*emit_read)(void *user, const Part *part, const EpilogueOperand *operand);
  void (*emit_write)(void *user, const Node *node, const char *value);  // a statement; it gets int8 values likewise
  float level;
  const Node *exposed;       // a value that is held and also stored, or NULL
  bool accumulates_in_fp16;  // all of a sum, and checks that
} Redirection;

// What a kernel must multiply the part's sums by, beyond layer_scale and layer_bias, when its result is held.
static inline float held_gain(const Part *part, float level) { return part->gain ? level : 1; }

// The redirection may be NULL. When it holds a K segment's input, that K segment has no `input` function.
void emit_layer(Kernel *kernel, const Network *network, const Layer *layer, const char *name,
                const Redirection *redirection);

// Adds the biases as an argument: `count` floats, padded with zeros.
int kernel_biases(Kernel *kernel, const Layer *layer, int64_t count);
// The same for a kernel that sums an int8 layer as integers. Such a layer's biases are followed by as many scales,
// and a result is its scale times the sum of levels times levels, plus its bias. They allow for the input's zero point,
// so padding must count as that level.
int kernel_accumulator_biases(Kernel *kernel, const Layer *layer, int64_t count);

// Registers that `fetch` fills for 8 channels, and instructions that `finish` takes for one element.
int32_t epilogue_registers(const Layer *layer);
double epilogue_instructions(const Layer *layer);

#endif
