// A context: an executor, and the host memory that stands between the caller's buffers and the graph's ports.
#ifndef KILN_ENGINE_CONTEXT_H
#define KILN_ENGINE_CONTEXT_H

#include "engine/checked_run.h"
#include "engine/frames.h"
#include "engine/port_memory.h"

struct kiln_context {
  kiln_engine *engine;
  Runner runner;
  void *stream;
  bool is_unsplit;               // as in a RunRequest, for the self-test
  PortMemory *inputs, *outputs;  // one for each port, the state included
  Binding *input_bindings, *output_bindings;
  double *size_values;  // room to evaluate the size expressions in
  FrameState *frames;
  atomic_flag busy;
  Arena arena;
};

// Checks an output's buffer, or gives it the context's memory. It must overlap no input, and none of the first `others`
// outputs.
kiln_status context_accept_output(kiln_context *context, int index, const kiln_buffer *output, int64_t samples,
                                  int others);

// A run lies between these two, which refuse a NULL context and a second thread.
kiln_status context_claim(kiln_context *context);
void context_release(kiln_context *context);
// Checks the inputs' shapes, and moves a claimed context to their sizes.
kiln_status context_fit_inputs(kiln_context *context, const kiln_buffer *inputs, int32_t input_count, int64_t *samples);
// kiln_context_run, on a claimed context. With `frames`, which the backend makes the only input from, that input's
// buffer has nothing but its shape.
kiln_status context_run(kiln_context *context, const kiln_buffer *inputs, int32_t input_count, const Source *frames,
                        kiln_buffer *outputs, int32_t output_count);
// In batches.c. The second half of that, once the ports have accepted their buffers.
kiln_status context_run_samples(kiln_context *context, const Source *frames, int64_t samples);

// What the shapes of a run's inputs say.
typedef struct RunSizes {
  int64_t samples;  // 1 when the batch is fixed
  SymbolValues symbols;
} RunSizes;

// Checks the inputs' number and shapes, but not the rules for free sizes.
kiln_status buffers_read_sizes(const kiln_engine *engine, const kiln_buffer *inputs, int32_t count, RunSizes *sizes);
// Checks that a buffer can hold the port's elements for so many samples, and gives the bytes that they take in it.
kiln_status buffers_check_memory(const kiln_engine *engine, const Node *port, const kiln_buffer *buffer,
                                 int64_t samples, size_t *bytes);

#endif
