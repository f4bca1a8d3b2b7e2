// An Executable is where the compiler and the runtime meet: the code for a graph and every decision about running it,
// as plain data that holds no address and no handle. In bytes it is the CUDA section of a plan.
//
// For a graph with free sizes its variants are dynamic: grids, size arguments, the shapes of tensor maps and the sizes
// of buffers are expressions. binding.h makes an ordinary variant of one.
#ifndef KILN_BACKENDS_CUDA_EXECUTABLE_EXECUTABLE_H
#define KILN_BACKENDS_CUDA_EXECUTABLE_EXECUTABLE_H

#include "backends/checks.h"
#include "backends/cuda/executable/target.h"
#include "base/bytes.h"
#include "graph/graph.h"

// ---- Memory

// An executor has a block of memory for each region before the weights. Ports share their memory with nothing else.
// REGION_CHECKS lies in mapped host memory, and has a flag for each run-time check and then an int32 for each count.
// REGION_ABSOLUTE starts at 0. It is for sizes and for another program's weights, and so is never stored.
typedef enum MemoryRegion {
  REGION_INPUTS,
  REGION_OUTPUTS,
  REGION_SCRATCH,
  REGION_CHECKS,
  REGION_WEIGHTS,
  REGION_ABSOLUTE,
  REGION_COUNT
} MemoryRegion;
enum { EXECUTOR_REGIONS = REGION_WEIGHTS, DEVICE_ALIGNMENT = 256 };

typedef struct Location {
  MemoryRegion region;
  uint64_t offset;  // in bytes
  int32_t buffer;   // in a dynamic variant, one more than the index of a Buffer. The offset is then a Size within that
} Location;

// Memory whose size or place depends on free sizes. A variant's buffers are sorted by region, and then by where they
// start at its typical sizes. At any size a buffer ends before `first_above` and all later ones start, so those that
// lie apart at the typical sizes always do, and the order among the launches holds at every size.
typedef struct Buffer {
  MemoryRegion region;
  Size bytes;
  int32_t first_above;
  int32_t node;  // in REGION_WEIGHTS, the OP_TAPS whose elements it holds
} Buffer;

// A part of REGION_WEIGHTS. executable/weights.h explains recipes.
typedef struct WeightBuffer {
  uint64_t offset, bytes;
  Span recipe;
} WeightBuffer;

// ---- Kernels

// One kernel's machine code or PTX, whose entry is named "step", with the largest block that it is launched with.
typedef struct Module {
  const char *name;  // for messages
  uint64_t key;      // equal for equal code
  Span code;
  int32_t threads, shared_bytes;
  bool dependent_launch;  // it waits for its inputs itself, so it may start before its predecessors end
} Module;

// How TMA reads a float16 [n, height, width, channels] tensor: boxes of `pixels` by `box_channels`, swizzled by the
// bytes in a box's row. With a pointwise window the map is a tiled one of rank 2 over [all pixels, channels]; otherwise
// it is an im2col one of rank 4. With a zeroed window it is for attention: a tiled one of rank 4, where `width` counts
// heads that lie side by side, `pitch` is that of a token, and a box has `pixels` tokens of one head.
typedef struct TensorMapShape {
  int32_t batch, height, width, channels;
  int64_t pitch;
  int32_t pixels, box_channels;
  Window window;
} TensorMapShape;

// Only a dynamic variant has the last two, which take a pointer's place in the kernel's struct.
typedef enum ParameterKind { PARAMETER_POINTER, PARAMETER_TENSOR_MAP, PARAMETER_SIZE, PARAMETER_REAL } ParameterKind;

typedef struct Parameter {
  ParameterKind kind;
  Location location;   // a tensor map's is that of its first element
  TensorMapShape map;  // of a tensor map
  Size size;           // the value of a size or a real. For a pointer it is the bytes that a profile counts
} Parameter;

// A kernel takes one struct. The tensor maps come first, 128 bytes each, and then the pointers, each in the order of
// the list. Its last members are `early`, `backwards`, and a zero that the compiler cannot know.
// Fusion keeps a kernel within MAX_POINTERS, and the rest of the 4 KiB that a launch may pass is for sizes.
enum { TENSOR_MAP_BYTES = 128, MAX_POINTERS = 256, MAX_ARGUMENTS = 472 };

typedef struct Launch {
  int32_t module;
  int32_t blocks, threads, shared_bytes;
  int32_t cluster_blocks;  // the fewest that can be launched
  Parameter *parameters;
  int32_t parameter_count;
  int32_t *after;  // the earlier launches that it waits for, unless its variant is in order
  int32_t after_count;
  // With dependent launch a kernel lets its successors start once its own inputs are there, and an early one at once.
  // That hides more of their start, but leaves them waiting for longer on registers and memory that others could use.
  bool early;
  // Blocks take the pixels from the last to the first. After a kernel that went forwards, they start on what is still
  // in the cache.
  bool backwards;
  bool writes_sizes;  // later kernels read those as they start, so none may start before it has ended

  // For profiles.
  const char *tactic;
  int32_t *nodes;  // those that it computes
  int32_t node_count;
  double flops, bytes;
} Launch;

// The graph at one batch size.
typedef struct Variant {
  int32_t batch;
  Launch *launches;
  int32_t launch_count;
  bool in_order;               // each launch waits for the one before it
  Location *inputs, *outputs;  // an output that is also an input or a constant lies in that region
  int32_t input_count, output_count;
  size_t bytes[EXECUTOR_REGIONS];  // multiples of 16
  NodeCheck *checks;               // what each flag of REGION_CHECKS stands for
  int32_t check_count;
  double seconds;   // of one run: measured when tuned, and else a rough estimate
  int32_t *counts;  // the numbers of those in REGION_CHECKS
  int32_t count_count;

  // These are of a dynamic variant, whose kernels are right at every size, and were chosen at the typical ones.
  SizeExpression *expressions;
  int32_t expression_count;
  SymbolValues typical;
  Buffer *buffers;
  int32_t buffer_count;
} Variant;

static inline bool variant_is_dynamic(const Variant *variant) { return variant->expression_count > 0; }
static inline size_t variant_counts_offset(const Variant *variant) {
  return ((size_t)variant->check_count + 15) / 16 * 16;
}

// A zeroed one is empty. Its arrays lie in the arena; code and recipes may lie in the bytes that it was read from.
typedef struct Executable {
  Target target;
  uint64_t device_kind;  // the target_kind of the GPU that it was built on, or 0 if there was none
  Module *modules;
  int32_t module_count;
  WeightBuffer *weights;
  int32_t weight_count;
  uint64_t weight_bytes;
  Variant *variants;  // ascending by batch size, of which each may have several dynamic ones
  int32_t variant_count;
  // The runtime gives these their pointers and their grids. Each is of the file in kernels/ that has its name.
  Launch transfer, convert, frame;
  bool takes_frames;  // without this there is no `frame`
  bool is_bound;      // binding.h made it of a dynamic one, whose modules it borrows
  Arena arena;
} Executable;

enum { TRANSFER_PARAMETERS = 5, CONVERT_PARAMETERS = 9, FRAME_PARAMETERS = 1 };

// In serialise.c. Writing starts with an empty writer, and only the same version of Kiln reads the bytes.
// Free the executable after a failure too.
kiln_status executable_write(const Executable *executable, Writer *bytes);
kiln_status executable_read(Span bytes, Executable *executable);
static inline void executable_free(Executable *executable) { arena_free(&executable->arena); }

// In check.c. Fails if scratch memory of that size is over the workspace, which is 0 for no limit.
kiln_status workspace_check(size_t bytes, uint64_t workspace);
// The first checks that every index and offset is within the executable and the graph. The second says why,
// if the executable is not for this GPU.
kiln_status executable_check(const Executable *executable, const Graph *graph);
kiln_status executable_check_fit(const Executable *executable, const Target *gpu);

#endif
