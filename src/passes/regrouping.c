// The axes on the two sides of a reshape fall into runs that hold the same elements, and the reshape works within each
// run. So whole runs can be put in any order before it, and put back after it.
#include "passes/regrouping.h"

#include "passes/view.h"

// Each axis has the number of its run, or -1 if its size is 1.
typedef struct Runs {
  const Node *reshape;
  int before[MAX_RANK], after[MAX_RANK];
  int count;
} Runs;

static int number_axes(const Shape *shape, int first, int end, int run, int *runs) {
  for (int axis = first; axis < end; axis++) runs[axis] = dim_is_one(shape_dim(shape, axis)) ? -1 : run;
  return end;
}

static bool find_runs(SizeTable *sizes, const Node *reshape, Runs *runs) {
  if (reshape->op != OP_RESHAPE || reshape->inputs[0]->op != OP_TRANSPOSE || !node_elements(reshape)) return false;
  const Shape *from = &reshape->inputs[0]->shape, *to = &reshape->shape;
  *runs = (Runs){reshape};
  int first = 0, start = 0;
  for (int end = 1; end <= from->rank; end++) {
    if (dim_is_one(shape_dim(from, end - 1))) continue;
    const Dim count = shape_count(sizes, from, 0, end);
    int stop = start + 1;
    while (stop <= to->rank && !dim_equal(shape_count(sizes, to, 0, stop), count)) stop++;
    if (stop > to->rank) continue;
    first = number_axes(from, first, end, runs->count, runs->before);
    start = number_axes(to, start, stop, runs->count++, runs->after);
  }
  number_axes(from, first, from->rank, -1, runs->before);
  number_axes(to, start, to->rank, -1, runs->after);
  return dim_is_one(shape_product(from, first, from->rank)) && dim_is_one(shape_product(to, start, to->rank));
}

// Lists the runs as they come when the axes are taken in that order. False if that takes any apart, or turns it round.
static bool list_runs(const int *runs, const int *axes, int rank, int *listed) {
  uint32_t seen = 0;
  for (int i = 0, count = 0, last = -1; i < rank; i++) {
    const int axis = axes[i], run = runs[axis];
    if (run < 0) continue;
    if (!(seen >> run & 1))
      listed[count++] = run;
    else if (run != listed[count - 1] || axis < last)
      return false;
    seen |= 1u << run;
    last = axis;
  }
  return true;
}

// Axes of size 1 may be anywhere, and go first, where a batch of 1 is expected.
static void list_axes(const int *runs, int rank, const int *listed, int count, int *axes) {
  int next = 0;
  for (int i = -1; i < count; i++)
    for (int axis = 0; axis < rank; axis++)
      if (runs[axis] == (i < 0 ? -1 : listed[i])) axes[next++] = axis;
}

static void invert(const int *order, int rank, int *inverse) {
  for (int axis = 0; axis < rank; axis++) inverse[order[axis]] = axis;
}

// The reshape's value, with the reshape done while the runs are in the listed order.
static Node *reshape_in_order(Graph *graph, const Runs *runs, const int *listed) {
  const Node *reshape = runs->reshape;
  int before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, back[MAX_RANK] = {0};
  list_axes(runs->before, reshape->inputs[0]->shape.rank, listed, runs->count, before);
  list_axes(runs->after, reshape->shape.rank, listed, runs->count, after);
  invert(after, reshape->shape.rank, back);
  Shape shape = SCALAR_SHAPE;
  for (int axis = 0; axis < reshape->shape.rank; axis++) shape_append(&shape, shape_dim(&reshape->shape, after[axis]));
  return op_transpose(graph, op_reshape(graph, op_transpose(graph, reshape->inputs[0], before), shape), back);
}

// Whether the result is a planar image whose channels, and only those, are the last axes of the transpose's source in
// another order. `sources` has the transpose's axes in its source's order.
static bool shuffles_channels(const Runs *runs, const int *sources, int *listed) {
  const int rank = runs->reshape->shape.rank;
  if (rank < 4 || runs->after[1] < 0) return false;
  const int channels = runs->after[1];
  int last = -1;
  bool has_reached_channels = false;
  for (int i = 0; i < runs->reshape->inputs[0]->shape.rank; i++) {
    const int run = runs->before[sources[i]];
    has_reached_channels |= run == channels;
    if (run < 0 || run == channels) continue;
    if (has_reached_channels || sources[i] < last) return false;
    last = sources[i];
  }
  for (int run = 0; run < runs->count; run++) listed[run == channels ? runs->count - 1 : run - (run > channels)] = run;
  return runs->after[0] != channels && runs->after[2] != channels && channels < runs->count - 1;
}

Node *sink_past_reshape(Graph *graph, Node *node, void *context) {
  (void)context;
  Runs runs;
  View view;
  if (!find_runs(graph->sizes, node, &runs) || !view_of(graph->sizes, node->inputs[0], &view) ||
      !view_is_worth_sinking(&view))
    return node;
  int sources[MAX_RANK] = {0}, listed[MAX_RANK] = {0};
  invert(view.axes, view.node->shape.rank, sources);
  const bool can_sink =
      list_runs(runs.before, sources, view.node->shape.rank, listed) || shuffles_channels(&runs, sources, listed);
  return can_sink ? reshape_in_order(graph, &runs, listed) : node;
}

// A transpose that puts the channels first is on its way down, and will meet its inverse.
Node *merge_across_reshape(Graph *graph, Node *node, void *context) {
  (void)context;
  Runs runs;
  View view;
  int listed[MAX_RANK] = {0};
  if (node->op != OP_TRANSPOSE || !find_runs(graph->sizes, node->inputs[0], &runs) ||
      !view_of(graph->sizes, node, &view) || view.puts_channels_first ||
      !list_runs(runs.after, view.axes, node->shape.rank, listed))
    return node;
  return op_transpose(graph, reshape_in_order(graph, &runs, listed), view.axes);
}
