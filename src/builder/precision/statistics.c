// The first sweep over the data: extremes and means.
#include "builder/precision/statistics.h"

#include <math.h>

#include "base/callbacks.h"
#include "graph/convolution.h"
#include "plan/ports.h"

enum { BLOCK = 8 };
static const ValueRange empty_range = {INFINITY, -INFINITY};

static kiln_status check_finite(const Statistics *statistics, int64_t sample) {
  const Graph *graph = statistics->simulator->graph;
  for (int i = 0; i < ports_fed(graph); i++) {
    const kiln_buffer *input = &statistics->simulator->inputs[i];
    for (size_t j = 0; input->type == KILN_FLOAT32 && j < input->bytes / sizeof(float); j++)
      if (!isfinite(((const float *)input->data)[j]))
        return fail(KILN_ERROR_FORMAT,
                    "%s: sample %lld of input %s holds a NaN or an infinity; calibrate on finite data",
                    samples_file(statistics->samples, sample, i), (long long)sample, graph->inputs.items[i].name);
  }
  return KILN_OK;
}

kiln_status statistics_sweep(const Statistics *statistics, const char *stage, const Observer *observer) {
  Samples *samples = statistics->samples;
  simulator_reset(statistics->simulator);
  for (int64_t i = 0; i < samples->count; i++) {
    TRY(report_progress(statistics->options->callbacks, stage, i, samples->count));
    TRY(samples_load(samples, i, statistics->simulator));
    TRY(check_finite(statistics, i));
    if (statistics_holds_out(statistics, i)) continue;
    TRY(simulator_run(statistics->simulator, observer));
    if (statistics->results.see) TRY(statistics->results.see(statistics->results.user, statistics->simulator, i));
  }
  return report_progress(statistics->options->callbacks, stage, samples->count, samples->count);
}

static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }

// Blocks of a fixed length, with a result for each place in them, are what compilers turn into vector code.
static bool extend_by_blocks(ValueRange *extent, const float *values, size_t blocks) {
  float lows[BLOCK], highs[BLOCK], poisons[BLOCK] = {0};
  for (int j = 0; j < BLOCK; j++) lows[j] = extent->low, highs[j] = extent->high;
  for (size_t block = 0; block < blocks; block++, values += BLOCK) {
    for (int j = 0; j < BLOCK; j++) {
      lows[j] = lesser(values[j], lows[j]);
      highs[j] = greater(values[j], highs[j]);
      poisons[j] += values[j] - values[j];
    }
  }
  for (int j = 0; j < BLOCK; j++)
    if (poisons[j] != 0) return false;
  for (int j = 0; j < BLOCK; j++) *extent = (ValueRange){lesser(lows[j], extent->low), greater(highs[j], extent->high)};
  return true;
}

static inline void observe_channels(const float *restrict values, float *restrict lows, float *restrict highs,
                                    double *restrict sums, size_t count) {
  for (size_t c = 0; c < count; c++) {
    lows[c] = lesser(values[c], lows[c]);
    highs[c] = greater(values[c], highs[c]);
    sums[c] += values[c];
  }
}

static kiln_status observe(void *user, const Node *node, const void *data) {
  TensorStatistics *seen = &((TensorStatistics *)user)[node->index];
  const float *values = data;
  const size_t count = (size_t)node_elements(node), channels = (size_t)shape_last(&node->shape);
  for (size_t i = extend_by_blocks(&seen->extent, values, count / BLOCK) ? count / BLOCK * BLOCK : 0; i < count; i++) {
    if (isfinite(values[i]))
      seen->extent = (ValueRange){lesser(values[i], seen->extent.low), greater(values[i], seen->extent.high)};
    else
      seen->saw_non_finite = true;
  }
  for (const float *row = values; seen->channel_sums && row < values + count; row += channels, seen->rows++) {
    size_t c = 0;
    for (; c + BLOCK <= channels; c += BLOCK)
      observe_channels(row + c, seen->channel_lows + c, seen->channel_highs + c, seen->channel_sums + c, BLOCK);
    observe_channels(row + c, seen->channel_lows + c, seen->channel_highs + c, seen->channel_sums + c, channels - c);
  }
  return KILN_OK;
}

static kiln_status watch_channels(Arena *arena, TensorStatistics *observed, int32_t channels) {
  if (observed->channel_sums) return KILN_OK;
  observed->channel_lows = ARENA_NEW(arena, float, channels);
  observed->channel_highs = ARENA_NEW(arena, float, channels);
  observed->channel_sums = ARENA_NEW(arena, double, channels);
  return observed->channel_lows && observed->channel_highs && observed->channel_sums ? KILN_OK : error_status();
}

// Only float32 inputs are watched, so data with an input of another type is given the benefit of the doubt.
static kiln_status check_varies(const Statistics *statistics) {
  const Graph *graph = statistics->simulator->source;
  for (int i = 0; i < ports_fed(graph); i++)
    if (!node_is_narrow_real(graph->inputs.items[i].node) ||
        statistics->nodes[i].extent.low < statistics->nodes[i].extent.high)
      return KILN_OK;
  if (statistics->samples->generated || !ports_fed(graph)) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, "%s: every value is %g; calibrate on data like what the model will see",
              statistics->samples->name, statistics->nodes[0].extent.low);
}

kiln_status statistics_collect(Statistics *statistics) {
  const Graph *graph = statistics->simulator->source;
  statistics->nodes = ARENA_NEW(statistics->arena, TensorStatistics, graph->nodes.count);
  if (!statistics->nodes) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    statistics->nodes[i].extent = empty_range;
    Convolution c;
    if (convolution_of(graph->nodes.items[i], &c))
      TRY(watch_channels(statistics->arena, &statistics->nodes[c.input->index], c.channels));
  }
  TRY(statistics_sweep(statistics, "statistics", &(Observer){observe, statistics->nodes}));
  return check_varies(statistics);
}

kiln_status statistics_take_means(const Statistics *statistics, Calibration *calibration) {
  const Graph *graph = statistics->simulator->graph;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const TensorStatistics *seen = &statistics->nodes[i];
    if (!seen->rows || seen->saw_non_finite) continue;
    const int64_t channels = shape_last(&graph->nodes.items[i]->shape);
    float *means = ARENA_NEW(statistics->arena, float, channels);
    if (!means) return error_status();
    for (int64_t c = 0; c < channels; c++) means[c] = (float)(seen->channel_sums[c] / seen->rows);
    calibration->nodes[i].means = means;
  }
  return KILN_OK;
}
