// The sensitivity search: ranks the layers by the error that each causes when it alone is in reduced precision, and
// keeps as few of the most sensitive in FP32 as will meet the limits.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "builder/precision/check.h"
#include "graph/convolution.h"

// Floating-point operations for ranking all the layers, which decides how many samples each is tried on.
#define RANKING_BUDGET 1e12
// FP16 rounds alike on every sample, where INT8 also clips on some.
enum { MOST_FP16_RANKING_SAMPLES = 4 };
// The search picks the choice that does best on these very samples, so it aims below the limits.
#define MARGIN 0.85

// A layer that could fall back to FP32.
typedef struct Candidate {
  double sensitivity;
  size_t order;
  bool kept;
} Candidate;

typedef struct Search {
  AccuracyCheck *check;
  Limits targets;
  Candidate *candidates, **ranked, **of_node;  // NULL for a node that is part of none
  size_t count;
  bool *keep_float;  // for each node, in the choice that is being tried
} Search;

// In FP16 any node may be at fault. In INT8 only convolutions and dense layers are tried, and activations follow them.
static bool is_candidate(const AccuracyCheck *check, const Node *node) {
  Convolution c;
  if (check->keep_float[node->index] || !node->input_count || !node_is_narrow_real(node)) return false;
  return !check_is_int8(check) || convolution_of(node, &c);
}

// A kernel computes both, so they fall back together.
static bool is_activation_of_gemm(const Node *node) {
  return node->op == OP_MAP && node->input_count == 1 && node_is_product(node->inputs[0]) && node->inputs[0]->uses == 1;
}

static kiln_status list_candidates(Search *search, Table *by_layer) {
  const Graph *graph = search->check->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (!is_candidate(search->check, node)) continue;
    const char *layer = node->layer ? node->layer : "";
    search->of_node[i] = table_get(by_layer, layer);
    if (!search->of_node[i] && is_activation_of_gemm(node))
      search->of_node[i] = search->of_node[node->inputs[0]->index];
    if (search->of_node[i]) continue;
    search->of_node[i] = search->ranked[search->count] = &search->candidates[search->count];
    search->of_node[i]->order = search->count++;
    TRY(table_set(by_layer, layer, search->of_node[i]));
  }
  return KILN_OK;
}

static const bool *mark_kept_nodes(Search *search) {
  for (size_t i = 0; i < search->check->graph->nodes.count; i++)
    search->keep_float[i] = search->check->keep_float[i] || (search->of_node[i] && search->of_node[i]->kept);
  return search->keep_float;
}

// The greatest of the errors, each as a share of its target. Layers are ranked on a few samples, on which a top class
// seldom changes and a confident softmax shows nothing, so the logits count even where they have no target.
static double sensitivity_of(const Search *search, const Measurement *alone) {
  const double *worst = alone->worst, *targets = search->targets.most;
  return fmax(fmax(worst[METRIC_ERROR], worst[METRIC_LOGIT_ERROR]) / targets[METRIC_ERROR],
              worst[METRIC_SPREAD_ERROR] / targets[METRIC_SPREAD_ERROR]);
}

static int most_sensitive_first(const void *left, const void *right) {
  const Candidate *a = *(Candidate *const *)left, *b = *(Candidate *const *)right;
  return a->sensitivity != b->sensitivity ? (a->sensitivity < b->sensitivity) - (a->sensitivity > b->sensitivity)
                                          : (a->order > b->order) - (a->order < b->order);
}

static kiln_status show_progress(const Search *search, const char *stage, size_t done) {
  return report_progress(search->check->build->options.callbacks, stage, (int64_t)done, (int64_t)search->count);
}

static kiln_status rank(Search *search) {
  AccuracyCheck *check = search->check;
  const double affordable = RANKING_BUDGET / ((double)search->count * check->cost);
  // Two at the least, since the first generated sample is noise.
  const int64_t most = check_is_int8(check) ? check->test_count : min64(check->test_count, MOST_FP16_RANKING_SAMPLES);
  const int64_t samples = (int64_t)fmin(fmax(affordable, 2), (double)most);
  for (size_t i = 0; i < search->count; i++) {
    TRY(show_progress(search, "rank layers", i));
    for (size_t j = 0; j < search->count; j++) search->candidates[j].kept = j != i;
    Measurement alone;
    TRY(check_measure(check, mark_kept_nodes(search), samples, NULL, &alone));
    search->candidates[i].sensitivity = sensitivity_of(search, &alone);
  }
  qsort(search->ranked, search->count, sizeof(Candidate *), most_sensitive_first);
  return show_progress(search, "rank layers", search->count);
}

static const bool *keep_most_sensitive(Search *search, size_t kept) {
  for (size_t i = 0; i < search->count; i++) search->ranked[i]->kept = i < kept;
  return mark_kept_nodes(search);
}

// The errors of FP16 weights are the same on every sample, so in some choices they cancel by luck on the test samples,
// and not on others. This is how many layers must be kept if the errors of the rest add up as independent ones do.
static size_t fewest_without_luck(const Search *search) {
  size_t kept = search->count;
  for (double variance = 0; kept > 1; kept--) {
    const double sensitivity = search->ranked[kept - 1]->sensitivity * MARGIN;
    if ((variance += sensitivity * sensitivity) > 1) break;
  }
  return kept;
}

// Steps that double, since a few layers are usually enough, and then bisection. Keeping them all gives the FP32 graph.
static kiln_status choose_fallback(Search *search, Measurement *measurement) {
  AccuracyCheck *check = search->check;
  size_t too_few = check_is_int8(check) || !search->count ? 0 : fewest_without_luck(search) - 1, enough = search->count;
  for (size_t step = 1; too_few + 1 < enough; step *= 2) {
    const size_t halfway = (too_few + enough) / 2, kept = too_few + step < halfway ? too_few + step : halfway;
    TRY(show_progress(search, "choose layers", search->count - (enough - too_few)));
    Measurement tried;
    TRY(check_measure(check, keep_most_sensitive(search, kept), check->test_count, &search->targets, &tried));
    const bool meets = limits_find_excess(&search->targets, &tried) == METRIC_COUNT;
    *(meets ? &enough : &too_few) = kept;
    if (meets) *measurement = tried;
  }
  memcpy(check->keep_float, keep_most_sensitive(search, enough), check->graph->nodes.count * sizeof(bool));
  if (enough == search->count) TRY(check_measure(check, check->keep_float, check->test_count, NULL, measurement));
  return show_progress(search, "choose layers", search->count);
}

// A count of changed classes is noisy, so its target lies a standard error below the limit where that is further.
static Limits targets_for(const AccuracyCheck *check, const Limits *limits) {
  Limits targets;
  for (int i = 0; i < METRIC_COUNT; i++) targets.most[i] = limits->most[i] * MARGIN;
  const double share = limits->most[METRIC_DISAGREEMENT];
  if (isfinite(share)) {
    const double standard_error = sqrt(share * (1 - share) / (double)check->test_count);
    targets.most[METRIC_DISAGREEMENT] = fmax(0, fmin(share * MARGIN, share - standard_error));
  }
  return targets;
}

kiln_status sensitivity_search(AccuracyCheck *check, const Limits *limits, Measurement *measurement) {
  const size_t count = check->graph->nodes.count;
  Search search = {
      .check = check,
      .targets = targets_for(check, limits),
      .candidates = ARENA_NEW(&check->arena, Candidate, count),
      .ranked = ARENA_NEW(&check->arena, Candidate *, count),
      .of_node = ARENA_NEW(&check->arena, Candidate *, count),
      .keep_float = ARENA_NEW(&check->arena, bool, count),
  };
  if (!search.candidates || !search.ranked || !search.of_node || !search.keep_float) return error_status();
  Table by_layer = {0};
  const kiln_status status = list_candidates(&search, &by_layer);
  table_free(&by_layer);
  TRY(status);
  TRY(rank(&search));
  return choose_fallback(&search, measurement);
}
