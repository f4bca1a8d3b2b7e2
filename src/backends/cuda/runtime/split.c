// Chooses the size of a run's sub-batches. Smaller ones make less use of the GPU, but the kernels can start sooner, and
// the last results have less far to go.
#include <math.h>

#include "backends/cuda/runtime/sub_batch.h"
#include "base/numbers.h"
#include "base/types.h"

// Measured on an H100's host. The rates are of the caller's bytes.
static const double one_thread_bytes_per_second = 8e9, link_bytes_per_second = 70e9;
static const double host_seconds_per_sub_batch = 40e-6, device_seconds_per_sub_batch = 15e-6;

static double host_bytes_per_sample(const PortList *ports, const Binding *bindings) {
  double bytes = 0;
  for (size_t i = 0; i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    const Source *source = bindings[i].source;
    if (source && source->cuts && source->cuts->frame->place == KILN_HOST)
      bytes += (double)source->cuts->source.width * source->cuts->source.height *
               frame_pixel_bytes(source->cuts->frame->pixels);
    else if (bindings[i].place == KILN_HOST && node->shape.batched)
      bytes += (double)node_elements(node) * (double)type_size(source ? source->type : node->type);
  }
  return bytes;
}

// The first sub-batch goes through all stages, and each further one adds the time of the slowest.
static double estimate_seconds(const Variant *variant, int32_t samples, double transfer_seconds_per_sample) {
  const double first = (double)min64(samples, variant->batch), transfer = first * transfer_seconds_per_sample;
  const double period = fmax(variant->seconds + device_seconds_per_sub_batch, transfer + host_seconds_per_sub_batch);
  return transfer + variant->seconds + (samples - first) / first * period;
}

int32_t choose_widest_variant(const CudaProgram *program, const RunRequest *request) {
  const Executable *executable = &program->executable;
  const Graph *graph = program->graph;
  int32_t best = executable->variant_count - 1;
  if (request->samples == 1 || request->is_unsplit || executable->variants[best].count_count) return best;
  const double bytes =
      host_bytes_per_sample(&graph->inputs, request->inputs) + host_bytes_per_sample(&graph->outputs, request->outputs);
  const double transfer = bytes / fmin(link_bytes_per_second, one_thread_bytes_per_second * program->host_threads);
  if (transfer * request->samples < host_seconds_per_sub_batch) return best;
  for (int32_t i = best - 1; i >= 0; i--)
    if (executable->variants[i].batch < request->samples &&
        estimate_seconds(&executable->variants[i], request->samples, transfer) <
            estimate_seconds(&executable->variants[best], request->samples, transfer))
      best = i;
  return best;
}
