// A nest of loops over several strided tensors at once, cut into two-dimensional blocks that fit the nearest cache.
#ifndef KILN_BACKENDS_CPU_SELECT_TACTICS_LOOPS_H
#define KILN_BACKENDS_CPU_SELECT_TACTICS_LOOPS_H

#include "backends/cpu/select/tactics/tactic.h"

enum { MAX_LOOP_TENSORS = 8, BLOCK_ELEMENTS = 2048 };

typedef struct Loop {
  int64_t count;
  int64_t strides[MAX_LOOP_TENSORS];  // in elements
} Loop;

// The last two loops are a block's rows and columns.
typedef struct Loops {
  Loop items[MAX_RANK];
  int32_t count, tensors;
  int64_t block_rows, block_columns, block_count;
} Loops;

typedef struct LoopBlock {
  int64_t offsets[MAX_LOOP_TENSORS];
  int32_t rows, columns;
} LoopBlock;

// Row-major strides for the operand's layout, with 0 for an axis of size 1.
void operand_strides(const Operand *operand, int64_t strides[MAX_RANK]);

// Drops loops of one turn, and joins neighbours that every tensor walks as one. At least two loops remain.
void loops_simplify(Loops *loops);
void loops_cut(Loops *loops, int64_t most_columns);
// The cut loops of an element-wise step, whose tensor 0 is the output, and tensor i + 1 is input i.
void loops_over_operands(Loops *loops, const Step *step);
LoopBlock loops_block(const Loops *loops, int64_t index);

// Room for one tensor's block without gaps, and which block it holds. It starts with no rows.
typedef struct DenseBlock {
  void *room;  // for BLOCK_ELEMENTS elements
  int64_t offset;
  int32_t rows, columns;
} DenseBlock;

bool loops_block_is_dense(const Loops *loops, int32_t tensor);
// The block's elements of a tensor at `data`, without gaps. Those of a strided or broadcast tensor are spread out in
// `dense`, unless it holds them already.
const void *loops_dense_block(const Loops *loops, const LoopBlock *block, int32_t tensor, const void *data,
                              size_t element_size, DenseBlock *dense);

static inline const Loop *loops_rows(const Loops *loops) { return &loops->items[loops->count - 2]; }
static inline const Loop *loops_columns(const Loops *loops) { return &loops->items[loops->count - 1]; }

#endif
