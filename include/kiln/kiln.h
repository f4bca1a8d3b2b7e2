// Kiln's runtime: open a plan and run it. Link with -lkiln. To make plans from models, see <kiln/build.h>.
//
// A function that can fail returns a kiln_status and leaves its results untouched; kiln_error_message() then says why.
// The library never prints, exits or aborts. An option struct starts with its own size, so that it can grow: begin
// from its KILN_*_INIT macro. Zero is the default of every other field, and NULL stands for all the defaults.
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_API __attribute__((visibility("default")))
#define KILN_VERSION "0.1.0"
#define KILN_MAX_RANK 8

// Later versions may add values to any enumeration here; none is ever renumbered.
typedef enum kiln_status {
  KILN_OK = 0,
  KILN_ERROR_ARGUMENT = 1,     // an option or argument makes no sense
  KILN_ERROR_FILE = 2,         // a file cannot be read or written
  KILN_ERROR_FORMAT = 3,       // a file is damaged, or of another kind
  KILN_ERROR_UNSUPPORTED = 4,  // the model or plan is sound, but this version cannot run it
  KILN_ERROR_SHAPE = 5,        // a shape or type does not fit, or a size is missing
  KILN_ERROR_LIMIT = 6,        // one of the documented limits is exceeded
  KILN_ERROR_MEMORY = 7,       // host or device memory ran out
  KILN_ERROR_DEVICE = 8,       // the device is missing or failed
  KILN_ERROR_ACCURACY = 9,     // a check of the results failed
  KILN_ERROR_CANCELLED = 10,   // the cancel callback asked to stop
  KILN_ERROR_INTERNAL = 11     // a fault in Kiln
} kiln_status;

// The version of the library in use, which may be newer than KILN_VERSION.
KILN_API const char *kiln_version(void);
// Why this thread's last failed call failed. Valid until the thread's next call into Kiln.
KILN_API const char *kiln_error_message(void);

// ---- Tensors

typedef enum kiln_type {
  KILN_FLOAT32 = 0,
  KILN_FLOAT16 = 1,
  KILN_FLOAT64 = 2,
  KILN_INT8 = 3,
  KILN_UINT8 = 4,
  KILN_INT16 = 5,
  KILN_UINT16 = 6,
  KILN_INT32 = 7,
  KILN_UINT32 = 8,
  KILN_INT64 = 9,
  KILN_UINT64 = 10,
  KILN_BOOL = 11  // one byte, 0 or 1
} kiln_type;

// Bytes per element, and NumPy's name. An unknown type gives 0 and NULL.
KILN_API size_t kiln_type_size(kiln_type type);
KILN_API const char *kiln_type_name(kiln_type type);

typedef enum kiln_place { KILN_HOST = 0, KILN_DEVICE = 1 } kiln_place;

#define KILN_FREE (-1)  // a dimension that is known only when the inputs are

typedef struct kiln_shape {
  int32_t rank;
  int64_t dims[KILN_MAX_RANK];
} kiln_shape;

// A dense row-major array. Host buffers may have any type and are converted; device buffers must have the tensor's own.
typedef struct kiln_buffer {
  void *data;
  size_t bytes;  // how much memory `data` points to
  kiln_type type;
  kiln_place place;
  kiln_shape shape;
} kiln_buffer;

// ---- Callbacks. They are called on the thread that called into Kiln, and only during that call.

typedef enum kiln_level { KILN_LOG_DEBUG = 0, KILN_LOG_NOTICE = 1, KILN_LOG_WARNING = 2 } kiln_level;

typedef struct kiln_callbacks {
  size_t struct_size;
  void *user;
  void (*log)(void *user, kiln_level level, const char *message);
  void (*progress)(void *user, const char *stage, int64_t done, int64_t total);
  int (*cancelled)(void *user);  // non-zero stops the work with KILN_ERROR_CANCELLED
} kiln_callbacks;
#define KILN_CALLBACKS_INIT \
  { sizeof(kiln_callbacks) }

// ---- Engines. An engine is immutable: any number of threads may use it at once.

typedef struct kiln_engine kiln_engine;

typedef enum kiln_precision {
  KILN_PRECISION_FP32 = 0,
  KILN_PRECISION_FP16 = 1,
  KILN_PRECISION_INT8 = 2
} kiln_precision;

typedef struct kiln_open_options {
  size_t struct_size;
  const char *device;  // "auto" (the default), "cpu", "cuda" or "cuda:I". A named device never falls back
  int32_t threads;     // CPU threads per context; the default is what affinity and the cgroup allow
  const kiln_callbacks *callbacks;
} kiln_open_options;
#define KILN_OPEN_OPTIONS_INIT \
  { sizeof(kiln_open_options) }

// A plan may hold GPU code: trust it as you would trust a program. The file stays open, so it may be deleted or have
// another renamed over it. Only saving, and the first run that fails a run-time check, read it again.
KILN_API kiln_status kiln_engine_open(const char *path, const kiln_open_options *options, kiln_engine **engine);
// Copies what it needs, so `plan` may be freed afterwards.
KILN_API kiln_status kiln_engine_open_memory(const void *plan, size_t bytes, const kiln_open_options *options,
                                             kiln_engine **engine);
// Replaces `path` in one step: a failure leaves the file that was there. It refuses to replace a file that the engine
// was built from, or any model, array, picture or archive.
KILN_API kiln_status kiln_engine_save(const kiln_engine *engine, const char *path);
// Sets `*bytes` to the plan's size and, unless `plan` is NULL, writes the plan there.
KILN_API kiln_status kiln_engine_save_memory(const kiln_engine *engine, void *plan, size_t capacity, size_t *bytes);
// Accepts NULL. The engine lives on until its last context is closed.
KILN_API void kiln_engine_close(kiln_engine *engine);

// The engine owns this struct, and later versions may add fields at its end.
typedef struct kiln_tensor_info {
  const char *name;
  kiln_type type;    // the type that needs no conversion
  kiln_shape shape;  // a free batch, and any other free size, is KILN_FREE
  int32_t label_count;
  // The names of the classes along an output's last axis. A lone sigmoid may have two, and is the second's probability.
  const char *const *labels;
  int32_t batched;  // non-zero when the first axis grows with the number of samples
  // For each KILN_FREE axis, and NULL for the others. An input's is "N" for the batch or a name such as "H", and equal
  // names are equal sizes. An output's may be a formula for people, such as "(H + 1) // 2".
  const char *size_names[KILN_MAX_RANK];
  // Bit i is set when the size of an output's axis i depends on the data, as after non-maximum suppression.
  uint64_t data_dependent_axes;
} kiln_tensor_info;

KILN_API int32_t kiln_engine_input_count(const kiln_engine *engine);
KILN_API int32_t kiln_engine_output_count(const kiln_engine *engine);
// In the model's own order; NULL when `index` is out of range.
KILN_API const kiln_tensor_info *kiln_engine_input(const kiln_engine *engine, int32_t index);
KILN_API const kiln_tensor_info *kiln_engine_output(const kiln_engine *engine, int32_t index);
// "cpu" or "cuda:I".
KILN_API const char *kiln_engine_device(const kiln_engine *engine);
KILN_API kiln_precision kiln_engine_precision(const kiln_engine *engine);
// Non-zero when a context carries recurrent state from one run to the next.
KILN_API int kiln_engine_is_stateful(const kiln_engine *engine);

// ---- Contexts. A context holds the working memory and any recurrent state, and serves one caller at a time.

typedef struct kiln_context kiln_context;

KILN_API kiln_status kiln_context_create(kiln_engine *engine, kiln_context **context);
KILN_API void kiln_context_close(kiln_context *context);

// Runs the network on any number of samples, given one buffer for each input and each output. Free sizes are read from
// the inputs' shapes. Sizes that the network cannot take give KILN_ERROR_SHAPE, with a message that states the rule.
//
// An output whose `data` is NULL receives host memory of the context's, valid until its next run; passing that buffer
// again is the same as passing NULL. Every output receives its shape, and one whose buffer is too small is an error.
// With only host buffers the call returns when the results are there. With any device buffer and a stream set, device
// outputs are ready in that stream's order.
KILN_API kiln_status kiln_context_run(kiln_context *context, const kiln_buffer *inputs, int32_t input_count,
                                      kiln_buffer *outputs, int32_t output_count);
// The shape that output `index` would have for these inputs, of which only the shapes are read. For an axis whose
// size depends on the data it gives the most that it can be, or KILN_FREE if only the data limits that.
KILN_API kiln_status kiln_context_output_shape(const kiln_context *context, const kiln_buffer *inputs,
                                               int32_t input_count, int32_t index, kiln_shape *shape);
// Gets ready for inputs of these shapes, of which nothing else is read. Runs at these sizes, on up to as many samples,
// then compile and allocate nothing, whatever other sizes come between. The context holds each prepared size until it
// is closed. Without this call, a run does the same work when it meets a new size.
KILN_API kiln_status kiln_context_prepare(kiln_context *context, const kiln_buffer *inputs, int32_t input_count);
// Orders later runs in a CUstream or cudaStream_t of the device's primary context. NULL returns to the context's own
// stream, where every run is complete on return; for CUDA's default stream pass cudaStreamLegacy.
KILN_API kiln_status kiln_context_set_stream(kiln_context *context, void *stream);
// Waits for the runs that were left in a stream. Such a run returns before it is known whether its FP16 values
// overflowed (KILN_ERROR_ACCURACY) or an index was out of range (KILN_ERROR_ARGUMENT). This call reports that, and so
// does the first later run that finds it out. After an overflow the context computes in FP32, so repeat the run.
KILN_API kiln_status kiln_context_synchronize(kiln_context *context);
// Zeroes the state of stateful recurrent layers.
KILN_API kiln_status kiln_context_reset(kiln_context *context);

// ---- Frames: pixels in, through the preprocessing stored in the plan.

typedef enum kiln_pixels { KILN_GREY = 0, KILN_RGB = 1, KILN_BGR = 2, KILN_RGBA = 3, KILN_NV12 = 4 } kiln_pixels;

typedef struct kiln_frame {
  size_t struct_size;
  const void *data;
  int32_t width, height;
  size_t stride;  // bytes from one row to the next; the default is no gap
  kiln_pixels pixels;
  kiln_place place;
  const void *chroma;  // NV12's interleaved plane, with the same stride; the default is right after the last row
  // Zero for 8-bit pixels. From 256 to 65535, each level is a uint16_t and this one is white: 4095 for a 12-bit camera.
  // Such a frame is in host memory, and is not NV12.
  int64_t max_level;
} kiln_frame;
#define KILN_FRAME_INIT \
  { sizeof(kiln_frame) }

typedef struct kiln_box {
  int32_t x, y, width, height;
} kiln_box;

// Runs a network with one image input. Each box is one sample of the batch, so a count of 0 gives no results. For the
// whole frame pass NULL and a count of 1. Outputs are as for kiln_context_run.
KILN_API kiln_status kiln_context_run_frame(kiln_context *context, const kiln_frame *frame, const kiln_box *boxes,
                                            int32_t box_count, kiln_buffer *outputs, int32_t output_count);

#ifdef __cplusplus
}
#endif
#endif
