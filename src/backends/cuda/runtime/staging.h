// The host's copies between a caller's memory and pinned memory, which take longer than the link does.
#ifndef KILN_BACKENDS_CUDA_STAGING_H
#define KILN_BACKENDS_CUDA_STAGING_H

#include "backends/cuda/driver/device.h"
#include "graph/graph.h"

// Whether the graph's inputs may be transferred as fp16: its first convolutions round them anyway, and the host does so
// fast.
bool inputs_transfer_as_fp16(const Graph *graph);
// The same for a float32 output that only rearranges fp16 values.
bool output_transfers_as_fp16(const Node *output);

enum { STAGING_UNIT = 16 };

// Some of a caller's memory, and its place in a block of pinned memory.
typedef struct Segment {
  char *caller;
  kiln_type caller_type, staged_type;  // they are equal for plain bytes
  size_t bytes;                        // as staged
  // A picture with gaps between its rows has these. Each staged row starts at a multiple of STAGING_UNIT.
  size_t row_bytes, stride;
  size_t offset;  // in the block

  DevicePointer device;  // where it goes to or comes from, or 0 for the same offset in the block's twin on the device
  bool is_direct;        // the copy engines use the caller's memory, and the block's is left alone
  int32_t port;
} Segment;

// These copy the staged bytes from `first`, a multiple of STAGING_UNIT, up to `end`. The block has room up to the next
// such multiple. The first gives false if a value has become an infinite fp16.
bool segment_stage(const Segment *segment, char *block, size_t first, size_t end);
void segment_deliver(const Segment *segment, const char *block, size_t first, size_t end);
// A thread calls this after its copies, before it lets the GPU or another thread read them.
void staging_publish(void);

#endif
