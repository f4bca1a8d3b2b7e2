// The limits on a reduced plan's inputs.
//
// INT8 clips what lies outside the calibrated range, and has no NaN, so its inputs get a range. FP16 flushes tiny
// values, which matters only where no bias or offset drowns them. That is tried on the network, so most get no check.
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "builder/precision/check.h"
#include "passes/ranges.h"
#include "plan/ports.h"

// Fresh samples pass the extent of the calibration's by a little, and clipping those is part of INT8's error. This is
// the share of the extent's width by which they may.
#define RANGE_MARGIN 0.5
// A sample this much smaller than those of the build is never taken for too small, so that ordinary ones stay fast.
#define GREATEST_PEAK_RATIO 0x1p-8f
// So far below the least peak, FP16 has lost a fifth of each value.
#define PROBE_RATIO 0x1p-8f

static float peak_of(const Statistics *statistics, size_t node) {
  const ValueRange extent = statistics->nodes[node].extent;
  return fmaxf(fmaxf(-extent.low, extent.high), 0);
}

// Generated samples say nothing of the range, and a model with ranges of its own means to clip.
InputAttributes int8_limits(const AccuracyCheck *check, ValueRange extent) {
  if (check->samples.generated || extent.low > extent.high) return (InputAttributes){-FLT_MAX, FLT_MAX};
  const double low = fminf(extent.low, 0), high = fmaxf(extent.high, 0);
  const double width = extent.low < extent.high ? (double)extent.high - extent.low : fmax(high - low, FLT_MIN);
  return (InputAttributes){(float)fmax(low - RANGE_MARGIN * width, -FLT_MAX),
                           (float)fmin(high + RANGE_MARGIN * width, FLT_MAX)};
}

// The factor on the inputs at which the smallest tensor's greatest value stops being a normal FP16 number.
static float underflow_ratio(const AccuracyCheck *check, const Statistics *statistics) {
  float least = INFINITY;
  for (size_t i = 0; i < check->graph->nodes.count; i++)
    if (!node_is_constant(check->graph->nodes.items[i]) && peak_of(statistics, i) > 0)
      least = fminf(least, peak_of(statistics, i));
  return fminf(HALF_LEAST_NORMAL / least, GREATEST_PEAK_RATIO);
}

static kiln_status run_scaled(AccuracyCheck *check, Simulator *simulator, float factor) {
  TRY(samples_load(&check->samples, 0, simulator));
  simulator_reset(simulator);
  for (int i = 0; i < ports_fed(check->graph); i++) {
    const kiln_buffer *input = &simulator->inputs[i];
    for (size_t j = 0; input->type == KILN_FLOAT32 && j < input->bytes / sizeof(float); j++)
      ((float *)input->data)[j] *= factor;
  }
  return simulator_run(simulator, NULL);
}

// Whether the outputs for a sample times this factor differ from those for zeros by more than the tolerance.
static kiln_status tiny_inputs_matter(AccuracyCheck *check, Simulator *simulator, float factor, bool *matter) {
  const int count = ports_received(check->graph);
  const float **for_zeros = ARENA_NEW(&check->arena, const float *, count);
  if (!for_zeros) return error_status();
  TRY(run_scaled(check, simulator, 0));
  for (int i = 0; i < count; i++)
    if (!(for_zeros[i] = arena_copy(&check->arena, simulator->outputs[i].data, simulator->outputs[i].bytes)))
      return error_status();
  TRY(run_scaled(check, simulator, factor));
  for (int i = 0; i < count; i++) {
    const kiln_buffer *output = &simulator->outputs[i];
    if (output->type != KILN_FLOAT32) {
      *matter |= memcmp(for_zeros[i], output->data, output->bytes) != 0;
      continue;
    }
    Discrepancy discrepancy = {0};
    discrepancy_add(&discrepancy, for_zeros[i], output->data, output->bytes / sizeof(float));
    *matter |= discrepancy_error(&discrepancy, true) > default_tolerance(KILN_PRECISION_FP16);
  }
  return KILN_OK;
}

// Only reals are watched, so an input of another type is known by its cast. Indices have none, and give NULL.
static const Node *as_floats(const Graph *graph, const Node *input) {
  for (size_t i = 0; input->type != KILN_FLOAT32 && i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->op == OP_CAST && node->inputs[0] == input && node->type == KILN_FLOAT32) return node;
  }
  return input->type == KILN_FLOAT32 ? input : NULL;
}

// A type that cannot leave the limits needs no check, and so it is with the bytes of ordinary pictures.
static kiln_status find_int8_limits(AccuracyCheck *check, const Statistics *statistics, const Node *input,
                                    InputLimits *limits) {
  const Node *floats = as_floats(check->graph, input);
  if (!floats || input->type == KILN_BOOL) return KILN_OK;
  limits->attributes = int8_limits(check, statistics->nodes[floats->index].extent);
  TRY(channel_limits_find(check, statistics, floats, limits));
  if (!limits->channels &&
      bounds_within(type_bounds(input->type), (Bounds){limits->attributes.low, limits->attributes.high}))
    *limits = (InputLimits){0};
  return KILN_OK;
}

kiln_status input_limits_find(AccuracyCheck *check, const Statistics *statistics) {
  const int count = ports_fed(check->graph);
  check->input_limits = ARENA_NEW(&check->arena, InputLimits, count);
  if (!check->input_limits) return error_status();
  const float ratio = underflow_ratio(check, statistics);
  bool matter = false;
  if (!check_is_int8(check)) TRY(tiny_inputs_matter(check, statistics->simulator, ratio * PROBE_RATIO, &matter));
  for (int i = 0; i < count; i++) {
    InputLimits *limits = &check->input_limits[i];
    if (matter) limits->attributes.least_peak = ratio * peak_of(statistics, (size_t)i);
    if (check_is_int8(check)) TRY(find_int8_limits(check, statistics, check->graph->inputs.items[i].node, limits));
  }
  return KILN_OK;
}

// An input that leads to nothing in the reduced precision needs no limits.
kiln_status input_limits_attach(AccuracyCheck *check) {
  const Graph *graph = check->graph;
  bool *is_reduced = ARENA_NEW(&check->arena, bool, graph->nodes.count);
  if (!is_reduced) return error_status();
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++)
      is_reduced[i] |= node->inputs[j]->type == KILN_FLOAT16 || node_is_quantized(node->inputs[j]);
    for (int j = 0; j < node->input_count; j++)
      is_reduced[node->inputs[j]->index] |= is_reduced[i] || node->type == KILN_FLOAT16 || node_is_quantized(node);
  }
  for (int i = 0; i < ports_fed(graph); i++) {
    Node *input = graph->inputs.items[i].node;
    if (!is_reduced[input->index]) continue;
    input->as.input = check->input_limits[i].attributes;
    input->channel_limits = check->input_limits[i].channels;
  }
  return KILN_OK;
}
