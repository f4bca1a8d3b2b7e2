// Finds the layers to keep in FP32: ranks them by the error that each causes alone, and keeps as few of the first as
// do.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/hash.h"
#include "builder/guard/guard.h"
#include "graph/convolution.h"

// Floating-point operations for ranking all the layers, which decides how many samples each is tried on.
#define RANKING_BUDGET 1e12
// The samples are few, so mending aims below the tolerance.
#define MARGIN 0.85

typedef struct Suspect {
  double error;
  size_t order;
  bool kept;
} Suspect;

typedef struct Mending {
  Guard *guard;
  Suspect *suspects, **ranked, **of_node;  // a node that is not in question has none
  size_t count;
  bool *marks;
} Mending;

// In FP16 any node may be at fault. In INT8 only products are in question, and the activations follow them.
static bool is_in_question(const Guard *guard, const Node *node) {
  Convolution c;
  if (guard->keep_float[node->index] || !node->input_count || !node_is_narrow_real(node)) return false;
  return !guard_is_int8(guard) || convolution_of(node, &c);
}

static kiln_status list_suspects(Mending *mending, Table *by_layer) {
  const Graph *graph = mending->guard->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (!is_in_question(mending->guard, node)) continue;
    const char *layer = node->layer ? node->layer : "";
    mending->of_node[i] = table_get(by_layer, layer);
    if (mending->of_node[i]) continue;
    mending->of_node[i] = mending->ranked[mending->count] = &mending->suspects[mending->count];
    mending->of_node[i]->order = mending->count++;
    TRY(table_set(by_layer, layer, mending->of_node[i]));
  }
  return KILN_OK;
}

static kiln_status measure(Mending *mending, int64_t trials, Measurement *measurement) {
  Guard *guard = mending->guard;
  for (size_t i = 0; i < guard->graph->nodes.count; i++)
    mending->marks[i] = guard->keep_float[i] || (mending->of_node[i] && mending->of_node[i]->kept);
  return guard_measure(guard, mending->marks, trials, measurement);
}

static int compare_suspects(const void *left, const void *right) {
  const Suspect *a = *(Suspect *const *)left, *b = *(Suspect *const *)right;
  return a->error != b->error ? (a->error < b->error) - (a->error > b->error)
                              : (a->order > b->order) - (a->order < b->order);
}

static kiln_status rank(Mending *mending) {
  Guard *guard = mending->guard;
  const double affordable = RANKING_BUDGET / ((double)mending->count * graph_cost(guard->graph));
  const int64_t trials = (int64_t)fmax(1, fmin(affordable, (double)guard->trial_count));
  for (size_t i = 0; i < mending->count; i++) {
    TRY(report_progress(guard->build->options.callbacks, "rank layers", (int64_t)i, (int64_t)mending->count));
    for (size_t j = 0; j < mending->count; j++) mending->suspects[j].kept = j != i;
    Measurement alone;
    TRY(measure(mending, trials, &alone));
    mending->suspects[i].error = alone.error;
  }
  qsort(mending->ranked, mending->count, sizeof(Suspect *), compare_suspects);
  return report_progress(guard->build->options.callbacks, "rank layers", (int64_t)mending->count,
                         (int64_t)mending->count);
}

static kiln_status measure_keeping(Mending *mending, size_t kept, Measurement *measurement) {
  for (size_t i = 0; i < mending->count; i++) mending->ranked[i]->kept = i < kept;
  return measure(mending, mending->guard->trial_count, measurement);
}

// Doubling first, since a few layers are usually enough, and then halving. Keeping them all gives the FP32 graph.
static kiln_status search(Mending *mending, double tolerance, Measurement *measurement) {
  size_t too_few = 0, enough = mending->count;
  while (too_few + 1 < enough) {
    const size_t halfway = (too_few + enough) / 2, doubled = 2 * too_few + 1,
                 kept = doubled < halfway ? doubled : halfway;
    TRY(report_progress(mending->guard->build->options.callbacks, "mend",
                        (int64_t)(mending->count - (enough - too_few)), (int64_t)mending->count));
    TRY(measure_keeping(mending, kept, measurement));
    *(measurement->error <= tolerance * MARGIN ? &enough : &too_few) = kept;
  }
  TRY(measure_keeping(mending, enough, measurement));
  memcpy(mending->guard->keep_float, mending->marks, mending->guard->graph->nodes.count * sizeof(bool));
  return report_progress(mending->guard->build->options.callbacks, "mend", (int64_t)mending->count,
                         (int64_t)mending->count);
}

kiln_status guard_mend(Guard *guard, double tolerance, Measurement *measurement) {
  const size_t count = guard->graph->nodes.count;
  Mending mending = {
      .guard = guard,
      .suspects = ARENA_NEW(&guard->arena, Suspect, count),
      .ranked = ARENA_NEW(&guard->arena, Suspect *, count),
      .of_node = ARENA_NEW(&guard->arena, Suspect *, count),
      .marks = ARENA_NEW(&guard->arena, bool, count),
  };
  if (!mending.suspects || !mending.ranked || !mending.of_node || !mending.marks) return error_status();
  Table by_layer = {0};
  const kiln_status status = list_suspects(&mending, &by_layer);
  table_free(&by_layer);
  TRY(status);
  TRY(rank(&mending));
  return search(&mending, tolerance, measurement);
}
