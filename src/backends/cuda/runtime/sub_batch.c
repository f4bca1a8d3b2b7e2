// What the inputs and the outputs of a sub-batch have in common.
#include "backends/cuda/runtime/sub_batch.h"

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/kernels/convert_kinds.cuh"
#include "base/half.h"
#include "base/numbers.h"
#include "base/types.h"

PortShare port_share(const SubBatch *sub, MemoryRegion side, size_t index) {
  const Graph *graph = sub->executor->program->graph;
  const bool is_input = side == REGION_INPUTS;
  const Node *node = (is_input ? &graph->inputs : &graph->outputs)->items[index].node;
  PortShare share = {node, (is_input ? sub->request->inputs : sub->request->outputs)[index]};
  share.type = share.binding.source ? share.binding.source->type : node->type;
  share.elements = (size_t)node_elements(node);
  if (node->shape.batched && share.binding.data)
    share.binding.data = (char *)share.binding.data + sub->first * share.elements * type_size(share.type);
  if (node->shape.batched) share.elements *= sub->count;
  share.bytes = share.elements * type_size(node->type);
  share.location = (is_input ? sub->variant->inputs : sub->variant->outputs)[index];
  if (share.bytes) share.device = regions_address(&sub->bound->regions, share.location);
  return share;
}

// A run that is left in a stream would read the caller's memory after its return.
bool goes_directly(const SubBatch *sub, MemoryRegion side, const void *data, size_t bytes) {
  const Pipeline *pipeline = &sub->executor->pipeline;
  if (sub->is_deferred) return false;
  return (side == REGION_INPUTS ? pipeline->uploads_directly : pipeline->downloads_directly) ||
         device_finds_pinned(data, bytes);
}

static void describe_pixels(const PixelRecipe *recipe, DevicePointer arguments[CONVERT_PARAMETERS]) {
  enum { KIND = 4, CHANNEL_STEP, SCALES };
  for (int c = 0; c < 3; c++)
    arguments[SCALES + c] =
        recipe ? float_bits(recipe->multiplier[c]) | (uint64_t)float_bits(recipe->offset[c]) << 32 : float_bits(1);
  if (!recipe || recipe->channels == 1) return;
  arguments[KIND] |= recipe->grey ? CONVERT_GREY : recipe->reversed ? CONVERT_REVERSED : 0;
  arguments[CHANNEL_STEP] = recipe->planar ? (uint64_t)recipe->width * (uint64_t)recipe->height : 1;
}

kiln_status start_conversion(const SubBatch *sub, Conversion conversion) {
  enum { ELEMENTS_PER_THREAD = 8 };
  const CudaProgram *program = sub->executor->program;
  DevicePointer arguments[CONVERT_PARAMETERS] = {conversion.from, conversion.to, conversion.elements,
                                                 sub->executor->overflow_address, (uint64_t)conversion.kind};
  if (conversion.kind == CONVERT_PIXELS) describe_pixels(conversion.recipe, arguments);
  Launch launch = program->executable.convert;
  launch.blocks = (int32_t)divide_up((int64_t)conversion.elements, (int64_t)launch.threads * ELEMENTS_PER_THREAD);
  return cuda_kernel_launch(&(BoundLaunch){launch, &program->functions[launch.module], arguments}, sub->stream);
}

kiln_status start_device_copy(const SubBatch *sub, DevicePointer to, DevicePointer from, size_t bytes) {
  return driver_check(cuda_driver.start_copy(to, from, bytes, sub->stream), "copy a buffer on the device");
}

kiln_status order_streams(void *first, void *event, void *waiting) {
  TRY(driver_check(cuda_driver.event_record(event, first), "use the stream"));
  return driver_check(cuda_driver.stream_wait(waiting, event, 0), "use the stream");
}
