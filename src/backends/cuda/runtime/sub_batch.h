// The samples of a request that one variant runs, and how their ports move. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_SUB_BATCH_H
#define KILN_BACKENDS_CUDA_SUB_BATCH_H

#include "backends/cuda/runtime/executor.h"

typedef struct SubBatch {
  CudaExecutor *executor;
  const RunRequest *request;
  void *stream;
  bool is_deferred, is_captured;
  // Other sub-batches come before or after it. Their kernels use the ports' memory while its data is on the link, so
  // that goes through the slot's own device memory, in streams of its own.
  bool overlaps;
  bool pads;  // the padding is to repeat the real samples

  const Variant *variant;
  const BoundVariant *bound;
  size_t first, count;
  Slot *slot;
} SubBatch;

// One port's share of a sub-batch.
typedef struct PortShare {
  const Node *node;
  Binding binding;         // its data starts at the sub-batch
  kiln_type type;          // of the caller's elements
  size_t elements, bytes;  // the bytes are those on the device
  Location location;
  DevicePointer device;
} PortShare;

PortShare port_share(const SubBatch *sub, MemoryRegion side, size_t index);
// Whether host memory that needs no conversion can do without staging.
bool goes_directly(const SubBatch *sub, MemoryRegion side, const void *data, size_t bytes);

// What kernels/convert.cuh is told.
typedef struct Conversion {
  int kind;
  DevicePointer from, to;
  size_t elements;
  const PixelRecipe *recipe;  // for CONVERT_PIXELS; NULL leaves the levels as they are
} Conversion;

kiln_status start_conversion(const SubBatch *sub, Conversion conversion);
kiln_status start_device_copy(const SubBatch *sub, DevicePointer to, DevicePointer from, size_t bytes);
// Makes later work in `waiting` follow what is now in `first`.
kiln_status order_streams(void *first, void *event, void *waiting);

// In inputs.c. Work that follows in the sub-batch's stream finds the inputs in their ports or, as the mirror says, in
// mapped memory.
kiln_status bring_inputs(const SubBatch *sub, Mirror mirror);

// In outputs.c. The first follows the kernels. The host's outputs are there after the second, which for mapped ones
// must come before the next sub-batch starts.
kiln_status start_outputs(const SubBatch *sub, Mirror mirror);
kiln_status finish_outputs(const SubBatch *sub, Mirror mirror);

// In frame.c. The first adds the pixels and their description to the slot's upload, and the second makes the first
// input from that.
kiln_status list_frames(const SubBatch *sub);
kiln_status start_frame_kernel(const SubBatch *sub);

// In split.c. Gives the variant whose sub-batches get the request through the pipeline soonest.
int32_t choose_widest_variant(const CudaProgram *program, const RunRequest *request);

#endif
