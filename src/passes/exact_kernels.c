// Finds the integers behind a kernel's weights.
//
// Importers hand over weights as reals, since a kernel is transposed, cut into the phases of a transposed convolution
// and scaled by what is folded into it before it gets here. All of that keeps each filter's weights whole multiples of
// one step, so the step is read off the weights, and every one of them is checked against it.
#include "passes/exact_kernels.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "passes/affine.h"

// Of a filter's largest weight: what a few roundings to float32 may have moved a weight by.
#define SLACK (8 * FLT_EPSILON)

static bool are_multiples(const Convolution *c, int32_t filter, double step, double slack) {
  const float *weight = (const float *)c->kernel->data + filter;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++, weight += c->filters)
    if (!(fabs(*weight - rint(*weight / step) * step) <= slack)) return false;
  return true;
}

// Replaces each filter's peak by its largest step, of which the peak is at most `most_steps`. A wrong guess fails
// at one of the first weights that it meets.
static bool find_steps(const Convolution *c, int most_steps, float *peaks) {
  for (int32_t f = 0; f < c->filters; f++) {
    const double peak = peaks[f] ? peaks[f] : 1;
    int steps = 1;
    while (steps <= most_steps && !are_multiples(c, f, peak / steps, peak * SLACK)) steps++;
    peaks[f] = (float)(peak / steps);
    if (steps > most_steps || !isnormal(peaks[f])) return false;
  }
  return true;
}

// A kernel as the sum of two in int8 with the same scales. The second is NULL where the first is all of it.
typedef struct Split {
  Node *parts[2];
  bool is_known;
} Split;

static Node *add_part(Graph *graph, const Convolution *c, const float *scales, int8_t **weights) {
  Node *part = graph_add_constant(graph, KILN_INT8, &c->kernel->shape, (void **)weights);
  if (!part) return NULL;
  part->layer = c->kernel->layer;
  part->quantization = (Quantization){scales, c->filters, 0};
  return part;
}

// The integer kernels take weights from -127 to 127. Those of uint8 with a zero point reach up to twice as far, and
// what lies beyond goes into the second part. Both are NULL if int8 cannot hold the kernel even so.
static kiln_status split_kernel(Graph *graph, const Convolution *c, Split *split) {
  float *scales = ARENA_NEW(&graph->arena, float, c->filters);
  if (!scales) return error_status();
  split->is_known = true;
  kernel_peaks(c, scales);
  if (!find_steps(c, 2 * INT8_MAX, scales)) return KILN_OK;
  int8_t *first, *second = NULL;
  if (!(split->parts[0] = add_part(graph, c, scales, &first))) return error_status();
  const float *weights = c->kernel->data;
  for (int64_t row = 0, rows = kernel_rows(c), i = 0; row < rows; row++) {
    for (int32_t f = 0; f < c->filters; f++, i++) {
      const long steps = lrintf(weights[i] / scales[f]);
      first[i] = (int8_t)max64(min64(steps, INT8_MAX), -INT8_MAX);
      if (steps == first[i]) continue;
      if (!second && !(split->parts[1] = add_part(graph, c, scales, &second))) return error_status();
      second[i] = (int8_t)(steps - first[i]);
    }
  }
  return KILN_OK;
}

// The GEMM's own node becomes the sum, so that its readers need no rewiring. Their accumulators have the same scales,
// so a device can keep one set for both.
static kiln_status become_sum(Graph *graph, Node *gemm, const Split *split) {
  Node *inputs[] = {gemm->inputs[0], NULL, gemm->input_count > 2 ? gemm->inputs[2] : NULL}, *terms[2];
  for (int i = 0; i < 2; i++) {
    inputs[1] = split->parts[i];
    terms[i] =
        graph_add(graph, &(Node){gemm->op, .as = gemm->as, inputs, i ? 2 : gemm->input_count, .layer = gemm->layer});
    if (!terms[i]) return error_status();
  }
  gemm->op = OP_MAP;
  gemm->as = (Attributes){.map = {MAP_ADD}};
  gemm->inputs[0] = terms[0];
  gemm->inputs[1] = terms[1];
  gemm->input_count = 2;
  return KILN_OK;
}

// GEMMs that shared a kernel still do.
static kiln_status replace_kernels(Graph *graph, Split *splits) {
  for (size_t i = 0, count = graph->nodes.count; i < count; i++) {
    Node *gemm = graph->nodes.items[i];
    Convolution c;
    if (!convolution_of(gemm, &c) || !node_is_quantized(c.input) || c.kernel->type != KILN_FLOAT32) continue;
    Split *split = &splits[c.kernel->index];
    if (!split->is_known) TRY(split_kernel(graph, &c, split));
    if (split->parts[1])
      TRY(become_sum(graph, gemm, split));
    else if (split->parts[0])
      gemm->inputs[1] = split->parts[0];
  }
  return graph_tidy(graph);
}

kiln_status kernels_make_exact_int8(Graph *graph) {
  Split *splits = HEAP_NEW(Split, graph->nodes.count);
  const kiln_status status = splits ? replace_kernels(graph, splits) : error_status();
  free(splits);
  return status;
}
