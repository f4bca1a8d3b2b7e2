// The second sweep over the data: how to equalise each activation's channels, and the range to give it.
#include <math.h>
#include <stdlib.h>

#include "builder/precision/histogram.h"
#include "builder/precision/statistics.h"

// A channel is raised towards the tensor's range, but left this much room for values that the data did not show,
#define HEADROOM 1.25f
// and by no more than this, since one that was nearly dead may yet wake.
#define LARGEST_FACTOR 16.0f

typedef struct Calibrator {
  const Statistics *statistics;
  Calibrated *nodes;
  Histogram **histograms;
} Calibrator;

static kiln_status equalise(const Calibrator *calibrator, const Node *node, ValueRange extent) {
  const TensorStatistics *observed = &calibrator->statistics->nodes[node->index];
  const int64_t channels = shape_last(&node->shape);
  float *factors = ARENA_NEW(calibrator->statistics->arena, float, channels);
  if (!factors) return error_status();
  for (int64_t c = 0; c < channels; c++) {
    const ValueRange seen = {observed->channel_lows[c], observed->channel_highs[c]};
    float room = seen.low < seen.high ? INFINITY : 1;
    if (seen.high > 0) room = fminf(room, extent.high / seen.high);
    if (seen.low < 0) room = fminf(room, extent.low / seen.low);
    factors[c] = fminf(fmaxf(room / HEADROOM, 1), LARGEST_FACTOR);
  }
  calibrator->nodes[node->index].factors = factors;
  return KILN_OK;
}

static kiln_status prepare_node(const Calibrator *calibrator, const Node *node, bool may_equalise) {
  const Statistics *statistics = calibrator->statistics;
  const TensorStatistics *observed = &statistics->nodes[node->index];
  Calibrated *calibrated = &calibrator->nodes[node->index];
  ValueRange extent = {fminf(observed->extent.low, 0), fmaxf(observed->extent.high, 0)};
  if (observed->saw_non_finite || observed->extent.low > observed->extent.high || !isfinite(extent.high - extent.low))
    return KILN_OK;
  calibrated->has_range = true;
  calibrated->range = calibrated->equalised_range = extent;
  // A vector's channels are each seen too seldom for their extremes to be known.
  if (observed->channel_sums && may_equalise && node_elements(node) > shape_last(&node->shape))
    TRY(equalise(calibrator, node, extent));
  if (statistics->options->calibration == KILN_CALIBRATION_MIN_MAX || extent.low == extent.high) return KILN_OK;
  Histogram *histogram = calibrator->histograms[node->index] = ARENA_NEW(statistics->arena, Histogram, 1);
  if (!histogram) return error_status();
  histogram->extent = extent;
  return KILN_OK;
}

static kiln_status count_values(void *user, const Node *node, const void *data) {
  const Calibrator *calibrator = user;
  Histogram *histogram = calibrator->histograms[node->index];
  if (histogram)
    histogram_add(histogram, data, (size_t)node_elements(node), calibrator->nodes[node->index].factors,
                  (size_t)shape_last(&node->shape));
  return KILN_OK;
}

static kiln_status calibrate(Calibrator *calibrator, const bool *interior, Node *const *equalisers) {
  const Statistics *statistics = calibrator->statistics;
  const Graph *graph = statistics->simulator->graph;
  const kiln_build_options *options = statistics->options;
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (!interior[i]) TRY(prepare_node(calibrator, graph->nodes.items[i], equalisers[i] != NULL));
  if (options->calibration == KILN_CALIBRATION_MIN_MAX) return KILN_OK;

  TRY(statistics_sweep(statistics, "calibrate", &(Observer){count_values, calibrator}));
  graph = statistics->simulator->graph;  // samples of other sizes replace it
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (!calibrator->histograms[i]) continue;
    Calibrated *calibrated = &calibrator->nodes[i];
    *(calibrated->factors ? &calibrated->equalised_range : &calibrated->range) =
        histogram_choose_range(calibrator->histograms[i], options->calibration, options->symmetric);
  }
  return KILN_OK;
}

kiln_status statistics_calibrate(const Statistics *statistics, const Calibration *calibration) {
  const Graph *graph = statistics->simulator->graph;
  Calibrator calibrator = {
      .statistics = statistics,
      .nodes = calibration->nodes,
      .histograms = ARENA_NEW(statistics->arena, Histogram *, graph->nodes.count),
  };
  bool *interior = find_chain_interiors(statistics->simulator->source);
  Node **equalisers = find_equalisers(statistics->simulator->source);
  const bool ready = calibrator.histograms && interior && equalisers;
  const kiln_status status = ready ? calibrate(&calibrator, interior, equalisers) : error_status();
  free(interior);
  free(equalisers);
  return status;
}
