// Decodes by taking the best class of each step.
#include "ops/ctc.h"

#include "ops/arithmetic.h"
#include "ops/counts.h"

kiln_status op_ctc_best_path(Graph *graph, Node *scores, Node *lengths, int64_t blank, bool merges_repeats,
                             CtcPath *path) {
  if (!scores) return error_status();
  if (scores->shape.rank != 3)
    return fail(KILN_ERROR_SHAPE, "scores need 3 axes, unlike %s", shape_text(&scores->shape).text);
  const Size steps = scores->shape.dims[1];
  Node *is_inside = op_binary(graph, MAP_LESS, op_iota(graph, steps), op_expand_dims(graph, lengths, -1));
  Node *blanks = op_size(graph, blank < 0 ? size_add(graph->sizes, scores->shape.dims[2], blank) : blank);
  path->labels = op_reduce_axis(graph, REDUCE_ARG_MAX, scores, 2, false);
  path->is_kept = op_binary(graph, MAP_MINIMUM, is_inside, op_binary(graph, MAP_NOT_EQUAL, path->labels, blanks));
  if (merges_repeats) {
    Node *earlier = op_pad(graph, path->labels, (const int64_t[]){0, 1}, (const int64_t[]){0, -1}, PAD_CONSTANT, -1);
    path->is_kept =
        op_binary(graph, MAP_MINIMUM, path->is_kept, op_binary(graph, MAP_NOT_EQUAL, path->labels, earlier));
  }
  Node *best = op_select(graph, is_inside, op_reduce_axis(graph, REDUCE_MAX, scores, 2, false), op_real(graph, 0));
  path->cost = op_unary(graph, MAP_NEGATE, op_reduce_axis(graph, REDUCE_SUM, best, 1, true));
  return path->is_kept && path->cost ? KILN_OK : error_status();
}

Node *op_ctc_labels(Graph *graph, const CtcPath *path, Node *padding) {
  Node *steps = op_compact(graph, path->is_kept);
  return op_select(graph, op_compare(graph, steps, MAP_LESS, 0), padding, op_gather(graph, path->labels, steps, 1, 1));
}
