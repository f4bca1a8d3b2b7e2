// Removes OP_QUANTIZE. In an INT8 build, one that INT8 can stand for gives its tensor a range; any other is decomposed.
#include <math.h>

#include "ops/quantization.h"
#include "passes/int8_choice.h"
#include "passes/rewrite.h"

// With fewer steps the rounding is too coarse to be dropped from a layer that stays in FP32.
enum { FEWEST_STEPS = 100, MOST_STEPS = INT8_MAX - INT8_MIN };

// The quantised values are the multiples of `scale` from `first` to `last`.
typedef struct Grid {
  double scale, first, last;
} Grid;

static bool has_int8_grid(const Node *node, Grid *grid) {
  double scale, zero_point;
  if (node->as.quantize.form == QUANTIZE_TO_INTEGERS) return false;
  if (!is_uniform(node->inputs[QUANTIZE_SCALE], &scale) || !is_uniform(node->inputs[QUANTIZE_ZERO_POINT], &zero_point))
    return false;
  *grid = (Grid){scale, node->as.quantize.least - zero_point, node->as.quantize.greatest - zero_point};
  const double steps = grid->last - grid->first;
  return shape_equal(&node->inputs[QUANTIZE_X]->shape, &node->shape) && scale > 0 && isfinite((float)(scale * steps)) &&
         zero_point == rint(zero_point) && grid->first <= 0 && grid->last >= 0 && steps >= FEWEST_STEPS &&
         steps <= MOST_STEPS;
}

static Node *decompose(Graph *graph, Node *node, void *context) {
  const Optimiser *optimiser = context;
  if (node->op != OP_QUANTIZE || (optimiser->precision == KILN_PRECISION_INT8 && has_int8_grid(node, &(Grid){0})))
    return node;
  return op_quantize_decomposed(graph, node->as.quantize, node->inputs, node->input_count);
}

kiln_status pass_decompose_quantization(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){decompose, NULL}, optimiser);
}

// A rectifier before it becomes part of the same clamp, so that the layer's epilogue has one activation.
static Node *lift(Graph *graph, Node *node, void *context) {
  (void)context;
  Grid grid;
  if (node->op != OP_QUANTIZE || !has_int8_grid(node, &grid)) return node;
  const float scale = (float)grid.scale, low = (float)grid.first * scale, high = (float)grid.last * scale;
  Map clamp = {MAP_CLAMP, low, high};
  Node *x = node->inputs[QUANTIZE_X];
  if (node_is_map(x, MAP_CLAMP) && x->uses == 1 && !x->quantization.scale_count) {
    clamp.a = fminf(fmaxf(x->as.map.a, low), high);
    clamp.b = fminf(fmaxf(x->as.map.b, low), high);
    x = x->inputs[0];
  }
  const Quantization own = {arena_copy(&graph->arena, &scale, sizeof scale), 1, INT8_MIN - (int32_t)grid.first};
  Node *lifted = own.scales ? graph_add(graph, &(Node){OP_MAP, .as.map = clamp, .inputs = &x, .input_count = 1}) : NULL;
  if (lifted) lifted->quantization = own;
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
