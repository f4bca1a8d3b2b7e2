// Attention as a layer for the tuner, and as a struct of constants for the kernels in kernels/attention*.cuh:
//
//   struct Attention {
//     enum { HEADS, HEADS_PER_KEY, HEAD_SIZE, VALUE_SIZE, Q_PITCH, K_PITCH, V_PITCH, OUTPUT_PITCH };
//     enum { WIDTH };                           // of the vectors that read_q, read_k and read_v give, as floats
//     enum { READS_VECTORS, WRITES_VECTORS };   // whether heads are whole vectors of float16
//     enum { SKIPS_HIDDEN_KEYS, ZEROES_EMPTY_ROWS, IS_MODIFIED, KEYS_COME_IN_PAIRS };
//     static SIZE queries(a), keys(a);          // see kernel_size
//     static float scale();
//     static T *q(a), *k(a), *v(a), *output(a);
//     static void write(a, place, value);       // one element of the output
//     static void check_scores(a, failed);
//     static Modifiers modifiers(a, sample, head, query);             // where a query's biases and masks are
//     template <int N> static void modify(modifiers, key, exists, scores);  // scales N scores, and applies them
//   };
//
// Keys that SKIPS_HIDDEN_KEYS hides are left to the kernel. Any other causal mask is part of `modify`.
#ifndef KILN_BACKENDS_CUDA_COMPILE_ATTENTION_DESCRIBE_H
#define KILN_BACKENDS_CUDA_COMPILE_ATTENTION_DESCRIBE_H

#include "backends/cuda/compile/tactics/tactic.h"
#include "lower/fusion.h"

// An attention op is a group by itself.
extern const FusionRule attention_rule;
kiln_status describe_attention(const Network *network, const Group *group, Layer *layer);
void emit_attention(Kernel *kernel, const Network *network, const Layer *layer);

// ---- For the tactics

// The sizes are the typical ones, for estimates.
typedef struct AttentionProblem {
  const Network *network;
  const Layer *layer;
  const Node *node;
  int64_t samples, heads, queries, keys, head_size, value_size;
  bool skips_hidden_keys, has_aligned_heads;
  double modifier_cycles;  // what biases and masks add to each score
} AttentionProblem;

// Of a multiprocessor, for one score on its way between the tensor cores' two GEMMs. It was fitted on an H100.
#define SOFTMAX_CYCLES 0.075
// What one split of the keys hands to another for 16 queries: see OnlineSoftmax.
static inline int64_t attention_partial_bytes(int64_t value_size) { return (value_size / 8 + 1) * 32 * 16; }

AttentionProblem attention_problem(const Problem *problem);
static inline int64_t attention_tiles(const AttentionProblem *p, int64_t rows) {
  return p->samples * p->heads * ((p->queries + rows - 1) / rows);
}
// The steps of `keys` keys that a tile of `rows` queries takes, on average.
double attention_steps(const AttentionProblem *p, int64_t rows, int64_t keys);
// The time to move the operands, when each tile of so many queries loads its keys and values for itself.
double attention_traffic_cycles(const AttentionProblem *p, int64_t rows);

Size attention_samples(const Network *network, const Node *node);
// Includes kernels/FILE.cuh, prints the problem, and opens `struct Settings` with the sizes that kernels/attention.cuh
// asks for. Gives the number of tiles.
Size emit_attention_start(Kernel *kernel, const AttentionProblem *p, const char *file, int64_t rows);

#endif
