// Finds the integers behind a kernel's weights.
//
// Importers hand over weights as reals, since a kernel is transposed, cut into the phases of a transposed convolution
// and scaled by what is folded into it before it gets here. All of that keeps each filter's weights whole multiples of
// one step, so the step is read off the weights, and every one of them is checked against it.
#include "passes/exact_kernels.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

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

// Gives the kernel itself if int8 cannot hold it.
static Node *exact_kernel(Graph *graph, Node *kernel, const Convolution *c) {
  float *scales = ARENA_NEW(&graph->arena, float, c->filters);
  if (!scales) return NULL;
  kernel_peaks(c, scales);
  if (!find_steps(c, INT8_MAX, scales)) return kernel;
  void *data;
  Node *exact = graph_add_constant(graph, KILN_INT8, &kernel->shape, &data);
  if (!exact) return NULL;
  exact->layer = kernel->layer;
  exact->quantization = (Quantization){scales, c->filters, 0};
  const float *weight = kernel->data;
  int8_t *quantised = data;
  for (int64_t row = 0, rows = kernel_rows(c); row < rows; row++)
    for (int32_t f = 0; f < c->filters; f++) *quantised++ = (int8_t)lrintf(*weight++ / scales[f]);
  return exact;
}

// GEMMs that shared a kernel still do.
static kiln_status replace_kernels(Graph *graph, Node **replacements) {
  for (size_t i = 0, count = graph->nodes.count; i < count; i++) {
    Node *gemm = graph->nodes.items[i];
    Convolution c;
    if (!convolution_of(gemm, &c) || !node_is_quantized(c.input) || c.kernel->type != KILN_FLOAT32) continue;
    Node **replacement = &replacements[c.kernel->index];
    if (!*replacement && !(*replacement = exact_kernel(graph, gemm->inputs[1], &c))) return error_status();
    gemm->inputs[1] = *replacement;
  }
  return graph_tidy(graph);
}

kiln_status kernels_make_exact_int8(Graph *graph) {
  Node **replacements = HEAP_NEW(Node *, graph->nodes.count);
  const kiln_status status = replacements ? replace_kernels(graph, replacements) : error_status();
  free(replacements);
  return status;
}
