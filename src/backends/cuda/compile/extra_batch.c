// The limits were chosen on an H100, where they give MobileNetV2 64 samples and a small dense network 4,096.
#include "backends/cuda/compile/extra_batch.h"

#include "base/numbers.h"
#include "graph/unknowns.h"

// A larger batch would take more memory, and pad a few samples with more work, than its speed is worth. These are for
// each multiprocessor: the samples, the elements of the largest tensor, and those times the samples once more.
enum { MOST_SAMPLES = 32, MOST_ELEMENTS = 640 << 10, MOST_PADDED_ELEMENTS = 40 << 20 };
enum { FEWEST_SAMPLES = 4 };
// With fewer bytes in its ports, the halves of a batch lose more in their kernels than they hide of the link's time.
enum { FEWEST_OVERLAPPED_BYTES = 16 << 20 };

static int32_t choose_bulk_batch(const Graph *graph, int64_t multiprocessors) {
  int64_t elements = 1, batch = 1;
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->shape.batched) elements = max64(elements, node_elements(graph->nodes.items[i]));
  for (int64_t next = 2; next <= MOST_SAMPLES * multiprocessors && elements * next <= MOST_ELEMENTS * multiprocessors &&
                         elements * next * next <= MOST_PADDED_ELEMENTS * multiprocessors;
       next *= 2)
    batch = next;
  return batch < FEWEST_SAMPLES ? 0 : (int32_t)batch;
}

static int64_t sample_bytes(const PortList *ports) {
  int64_t bytes = 0;
  for (size_t i = 0; i < ports->count; i++)
    if (ports->items[i].node->shape.batched) bytes += (int64_t)node_bytes(ports->items[i].node);
  return bytes;
}

// With half of the largest batch, one half crosses the link while the other is computed.
static int32_t choose_half_batch(const CompileRequest *request) {
  const int32_t largest = request->batches[request->batch_count - 1];
  const int32_t next = request->batch_count > 1 ? request->batches[request->batch_count - 2] : 0;
  const int64_t bytes = largest * (sample_bytes(&request->graph->inputs) + sample_bytes(&request->graph->outputs));
  const bool has_fraction = next > 1 && 4 * next >= largest;
  return largest >= FEWEST_SAMPLES && !has_fraction && bytes >= FEWEST_OVERLAPPED_BYTES ? (largest + 1) / 2 : 0;
}

// A cap on the workspace must not fail a build for a size that was not asked for, and a fallback is wanted at once.
int32_t choose_extra_batch(const CompileRequest *request, const Target *target) {
  const Graph *graph = request->graph;
  if (!graph_has_free_batch(graph) || !graph_is_bound(graph) || request->sizes || request->workspace ||
      request->direct_convolutions)
    return 0;
  return request->chooses_batches ? choose_bulk_batch(graph, target->multiprocessors) : choose_half_batch(request);
}
