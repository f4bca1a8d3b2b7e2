// Greedy CTC decoding. This follows the conventions of ops.h.
#ifndef KILN_OPS_CTC_H
#define KILN_OPS_CTC_H

#include "ops/ops.h"

typedef struct CtcPath {
  Node *labels;   // int32 [n, T]: the best class of each step
  Node *is_kept;  // bool [n, T]: whether it is within the sequence, no blank and no repeat
  Node *cost;     // [n, 1]: minus the sum of the best scores
} CtcPath;

// Of scores [n, T, classes] and lengths [n]. A negative blank counts from the last class.
kiln_status op_ctc_best_path(Graph *graph, Node *scores, Node *lengths, int64_t blank, bool merges_repeats,
                             CtcPath *path);
// The kept labels at the start of each row of [n, T], and then `padding`.
Node *op_ctc_labels(Graph *graph, const CtcPath *path, Node *padding);

#endif
