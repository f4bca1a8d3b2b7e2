// Takes the ranges from a model that was trained for quantisation. Its FakeQuant ops arrive as a clamp and a staircase.
#include <math.h>

#include "passes/formula.h"
#include "passes/int8_choice.h"
#include "passes/rewrite.h"

// With fewer steps the staircase is too coarse to be dropped from a layer that stays in FP32.
enum { FEWEST_STEPS = 100, MOST_STEPS = INT8_MAX - INT8_MIN };

// The staircase's levels are the multiples of `step` from `first` to `last`.
typedef struct Staircase {
  double step, first, last;
} Staircase;

static bool measure_staircase(const Formula *formula, Map clamp, Staircase *stairs) {
  enum { SEARCH_POINTS = 4 * MOST_STEPS };
  const double low = formula_at(formula, clamp.a), high = formula_at(formula, clamp.b);
  double step = 0;
  for (int i = 1; i < SEARCH_POINTS / FEWEST_STEPS + 2 && step == 0; i++)
    step = formula_at(formula, clamp.a + (double)i * (clamp.b - clamp.a) / SEARCH_POINTS) - low;
  *stairs = (Staircase){step, rint(low / step), rint(high / step)};
  const double steps = stairs->last - stairs->first;
  return step > 0 && stairs->first <= 0 && stairs->last >= 0 && steps >= FEWEST_STEPS && steps <= MOST_STEPS;
}

static bool rounds_to_nearest(const Formula *formula, Map clamp, const Staircase *stairs) {
  for (int level = (int)stairs->first; level <= (int)stairs->last; level++) {
    for (int side = -1; side <= 1; side++) {
      const double x = fmin(fmax((level + 0.45 * side) * stairs->step, clamp.a), clamp.b);
      if (!(fabs(formula_at(formula, x) / stairs->step - level) < 1e-3)) return false;
    }
  }
  return true;
}

static Node *lift(Graph *graph, Node *node, void *context) {
  (void)context;
  Node *clamp = formula_first_operand(node);
  for (int depth = 0; clamp && !node_is_map(clamp, MAP_CLAMP); depth++)
    clamp = depth < DEEPEST_FORMULA ? formula_first_operand(clamp) : NULL;
  const Formula formula = {node, clamp, .may_jump = true};
  Staircase stairs;
  if (!clamp || !shape_equal(&clamp->shape, &node->shape) || !measure_staircase(&formula, clamp->as.map, &stairs) ||
      !rounds_to_nearest(&formula, clamp->as.map, &stairs))
    return node;
  const float scale = (float)stairs.step, *kept = arena_copy(&graph->arena, &scale, sizeof scale);
  Node *lifted = kept ? rewrite_like(graph, clamp, clamp->inputs, 1) : NULL;
  if (lifted) lifted->quantization = (Quantization){kept, 1, INT8_MIN - (int32_t)stairs.first};
  return lifted;
}

kiln_status precision_lift_fake_quantization(Graph *graph, bool *found) {
  Optimiser optimiser = {graph};
  TRY(rewrite_graph(&optimiser, (const Rule[]){lift, NULL}, NULL));
  *found = optimiser.changed;
  return KILN_OK;
}

void precision_adopt_ranges(const Graph *graph, Calibration *calibration) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    const Quantization *own = &node->quantization;
    Calibrated *calibrated = &calibration->nodes[i];
    if (own->scale_count) {
      const ValueRange range = {(float)(INT8_MIN - own->zero_point) * *own->scales,
                                (float)(INT8_MAX - own->zero_point) * *own->scales};
      *calibrated = (Calibrated){true, range, calibrated->means};
    }
    const bool is_mean = node->op == OP_REDUCE && node->as.reduce.reduction == REDUCE_MEAN;
    if (calibrated->has_range || !(is_mean || node_keeps_quantisation(node))) continue;
    calibrated->has_range = true;
    for (int j = 0; j < node->input_count; j++) {
      const Calibrated *part = &calibration->nodes[node->inputs[j]->index];
      calibrated->has_range &= part->has_range;
      calibrated->range = range_hull(calibrated->range, part->range);
    }
  }
}
