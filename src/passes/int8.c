// Lowers a graph to INT8: equalises channels, rounds the kernels, corrects the biases, and types the activations.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "passes/affine.h"
#include "passes/int8_choice.h"
#include "passes/rewrite.h"

enum { STEPS = INT8_MAX - INT8_MIN };

typedef struct Lowering {
  Graph *graph;
  const Calibration *calibration;
  const Int8Choice *choices;
  const float **filter_factors;  // for each GEMM whose result is equalised
  float **least_scales;          // for each GEMM that shares its accumulators
  size_t node_count;             // before lowering
  Node **int8_copies;            // of kernels, and of the nodes that stay float32, for the GEMMs that read them
  Arena arena;
} Lowering;

// A tensor that was zero throughout has no range, and any scale will do.
static float usable_scale(float scale) { return scale >= FLT_MIN * STEPS ? scale : 1.0f / STEPS; }

// Of the node itself if it is stored as int8, and else of its int8 copy.
static ValueRange range_of(const Lowering *lowering, const Node *node) {
  const Int8Choice *choice = &lowering->choices[node->index];
  return choice->is_int8 ? choice->range : lowering->calibration->nodes[node->index].range;
}

static float scale_of(const Lowering *lowering, ValueRange range) {
  const float low = fminf(range.low, 0), high = fmaxf(range.high, 0);
  if (lowering->calibration->symmetric) return usable_scale(fmaxf(-low, high) / INT8_MAX);
  // From -1 to 1, zero would lie halfway between two steps, and with it every value of an 8-bit pixel. Those would be
  // rounded as badly as can be, and differently on each device.
  const float scale = usable_scale(high / STEPS - low / STEPS), below = -low / scale;
  return below > 1 && fabsf(below - floorf(below) - 0.5f) < 0.01f ? -low / floorf(below) : scale;
}

static kiln_status store_as_int8(const Lowering *lowering, Node *node, ValueRange range) {
  float *scale = ARENA_NEW(&lowering->graph->arena, float, 1);
  if (!scale) return error_status();
  const float low = fminf(range.low, 0);
  const bool symmetric = lowering->calibration->symmetric;
  *scale = scale_of(lowering, range);
  node->type = KILN_INT8;
  node->quantization = (Quantization){scale, 1, symmetric ? 0 : INT8_MIN + (int32_t)fminf(rintf(-low / *scale), STEPS)};
  return KILN_OK;
}

// `least_scales`, which may be NULL, has a scale for each filter that is to be used if the weights fit it.
static Node *round_kernel(Graph *graph, const Convolution *c, const float *least_scales) {
  void *data;
  float *scales = ARENA_NEW(&graph->arena, float, c->filters);
  Node *kernel = scales ? graph_add_constant(graph, KILN_INT8, &c->kernel->shape, &data) : NULL;
  if (!kernel) return NULL;
  kernel->layer = c->kernel->layer;
  kernel->quantization = (Quantization){scales, c->filters, 0};
  kernel_peaks(c, scales);
  for (int32_t f = 0; f < c->filters; f++)
    scales[f] = usable_scale(fmaxf(scales[f] / INT8_MAX, least_scales ? least_scales[f] : 0));

  const float *weight = c->kernel->data;
  int8_t *quantised = data;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++)
    for (int32_t f = 0; f < c->filters; f++) *quantised++ = (int8_t)lrintf(*weight++ / scales[f]);
  return kernel;
}

// For each filter, the weights' scales that give two GEMMs' accumulators one scale, the coarser of their own.
static kiln_status share_scales(Lowering *lowering, const Node *gemm) {
  const Node *pair[] = {gemm, lowering->choices[gemm->index].shares_accumulators_with};
  float inputs[2], *scales[2];
  Convolution c;
  for (int i = 0; i < 2; i++) {
    convolution_of(pair[i], &c);
    scales[i] = lowering->least_scales[pair[i]->index] = ARENA_NEW(&lowering->arena, float, c.filters);
    if (!scales[i]) return error_status();
    kernel_peaks(&c, scales[i]);
    inputs[i] = scale_of(lowering, range_of(lowering, c.input));
  }
  for (int32_t f = 0; f < c.filters; f++) {
    const double step = fmax((double)scales[0][f] * inputs[0], (double)scales[1][f] * inputs[1]) / INT8_MAX;
    for (int i = 0; i < 2; i++)
      scales[i][f] = (float)fmin((step > 0 ? step : inputs[0] / (double)STEPS) / inputs[i], FLT_MAX);
  }
  return KILN_OK;
}

// GEMMs that shared a kernel still do. An equalised kernel is new, and the GEMM's own.
static Node *int8_kernel(Lowering *lowering, const Node *gemm, const Convolution *c) {
  const float *least_scales = lowering->least_scales[gemm->index];
  if ((size_t)c->kernel->index >= lowering->node_count) return round_kernel(lowering->graph, c, least_scales);
  Node **copy = &lowering->int8_copies[c->kernel->index];
  if (!*copy) *copy = round_kernel(lowering->graph, c, least_scales);
  return *copy;
}

// What the kernel's rounding adds to each filter's mean result, given the means of the input's channels.
static void add_mean_error(const Convolution *c, const Node *rounded, const float *means, double *mean_error) {
  const float *weight = c->kernel->data, *scales = rounded->quantization.scales;
  const int8_t *quantised = rounded->data;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++) {
    const int32_t only_channel = c->groups == 1 ? kernel_channel(c, row, 0) : -1;
    for (int32_t f = 0; f < c->filters; f++, weight++, quantised++)
      mean_error[f] += ((float)*quantised * scales[f] - *weight) *
                       means[only_channel < 0 ? kernel_channel(c, row, f) : only_channel];
  }
}

// Makes the GEMM read and give equalised channels. `means` follows the input.
static kiln_status equalise(Lowering *lowering, Node *gemm, Convolution *c, const float **means) {
  const Calibrated *input = &lowering->calibration->nodes[c->input->index];
  const float *by_filter = lowering->filter_factors[gemm->index];
  float *by_channel = NULL;
  if (lowering->choices[c->input->index].equalised) {
    float *scaled_means = ARENA_NEW(&lowering->arena, float, c->channels);
    by_channel = ARENA_NEW(&lowering->arena, float, c->channels);
    if (!scaled_means || !by_channel) return error_status();
    for (int32_t i = 0; i < c->channels; i++) {
      by_channel[i] = 1 / input->factors[i];
      scaled_means[i] = input->means ? input->means[i] * input->factors[i] : 0;
    }
    *means = scaled_means;
  }
  if (!by_channel && !by_filter) return KILN_OK;
  Graph *graph = lowering->graph;
  c->kernel = gemm->inputs[1] = kernel_scaled(graph, c, by_channel, by_filter);
  if (!c->kernel) return error_status();
  if (!by_filter) return KILN_OK;
  gemm->result_of = NULL;
  if (!c->bias) return KILN_OK;
  c->bias = gemm->inputs[2] =
      op_multiply(graph, gemm->inputs[2], op_constant(graph, KILN_FLOAT32, SHAPE(c->filters), by_filter));
  return c->bias ? KILN_OK : error_status();
}

static Node *int8_operand(Lowering *lowering, Node *x) {
  if (lowering->choices[x->index].is_int8) return x;
  Node **copy = &lowering->int8_copies[x->index];
  if (*copy) return *copy;
  *copy = rewrite_add_copy(lowering->graph, x);
  return *copy && store_as_int8(lowering, *copy, range_of(lowering, x)) == KILN_OK ? *copy : NULL;
}

static kiln_status lower_gemm(Lowering *lowering, Node *gemm) {
  Graph *graph = lowering->graph;
  Convolution c;
  if (!convolution_of(gemm, &c)) return KILN_OK;
  graph->layer = gemm->layer;
  const float *means = lowering->calibration->nodes[c.input->index].means;
  TRY(equalise(lowering, gemm, &c, &means));
  if (!lowering->choices[gemm->index].is_int8_gemm) return KILN_OK;

  double *mean_error = ARENA_NEW(&lowering->arena, double, c.filters);
  Node **inputs = ARENA_NEW(&graph->arena, Node *, 3);
  if (!mean_error || !inputs) return error_status();
  inputs[0] = int8_operand(lowering, gemm->inputs[0]);
  inputs[1] = int8_kernel(lowering, gemm, &c);
  if (inputs[1] && means) add_mean_error(&c, inputs[1], means, mean_error);
  for (int32_t f = 0; f < c.filters; f++) mean_error[f] = (c.bias ? constant_at(c.bias, f) : 0) - mean_error[f];
  inputs[2] = op_real_literal(graph, SHAPE(c.filters), mean_error);
  if (!inputs[0] || !inputs[1] || !inputs[2]) return error_status();
  gemm->inputs = inputs;
  gemm->input_count = 3;
  return KILN_OK;
}

static kiln_status lower(Lowering *lowering, Node *const *equalisers) {
  Graph *graph = lowering->graph;
  const size_t count = lowering->node_count = graph->nodes.count;
  lowering->filter_factors = ARENA_NEW(&lowering->arena, const float *, count);
  lowering->int8_copies = ARENA_NEW(&lowering->arena, Node *, count);
  lowering->least_scales = ARENA_NEW(&lowering->arena, float *, count);
  if (!lowering->filter_factors || !lowering->int8_copies || !lowering->least_scales) return error_status();
  for (size_t i = 0; i < count; i++) {
    if (lowering->choices[i].equalised)
      lowering->filter_factors[equalisers[i]->index] = lowering->calibration->nodes[i].factors;
    if (lowering->choices[i].shares_accumulators_with && !lowering->least_scales[i])
      TRY(share_scales(lowering, graph->nodes.items[i]));
  }
  for (size_t i = 0; i < count; i++) {
    Node *node = graph->nodes.items[i];
    TRY(lower_gemm(lowering, node));
    node->quantization = (Quantization){0};
    if (lowering->choices[i].equalised) node->result_of = NULL;
    if (lowering->choices[i].is_int8) TRY(store_as_int8(lowering, node, lowering->choices[i].range));
  }
  return KILN_OK;
}

kiln_status precision_lower_to_int8(Graph *graph, const bool *keep_float, const Calibration *calibration) {
  Int8Choice *choices = choose_int8(graph, keep_float, calibration);
  Node **equalisers = find_equalisers(graph);
  Lowering lowering = {graph, calibration, choices};
  const kiln_status status = choices && equalisers ? lower(&lowering, equalisers) : error_status();
  arena_free(&lowering.arena);
  free(equalisers);
  free(choices);
  return status;
}
