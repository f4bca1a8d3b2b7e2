// Many pictures as one batch, and an engine's preprocessing on its own, on the CPU. Link with -lkiln.
// Unstable: any version may change this header.
#ifndef KILN_UNSTABLE_FRAMES_H
#define KILN_UNSTABLE_FRAMES_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

// As kiln_context_run_frame, with each whole frame as one sample. They may differ in size, format and place. A GPU
// takes 8-bit frames as they are, and preprocesses each sub-batch in one launch.
KILN_API kiln_status kiln_context_run_frames(kiln_context *context, const kiln_frame *frames, int32_t count,
                                             kiln_buffer *outputs, int32_t output_count);

// How many threads affinity and the cgroup allow.
KILN_API int32_t kiln_default_threads(void);
// Calls `work` for each index below `count`, on up to that many threads of which the caller's is one, and returns when
// all calls have. A call must not wait for one that has not begun.
KILN_API kiln_status kiln_run_on_threads(int32_t count, void (*work)(void *user, int32_t index), void *user);

// It serves one caller at a time.
typedef struct kiln_preprocessor kiln_preprocessor;

// Fails, as kiln_context_run_frame would, unless the engine has one image input whose scaling is known.
KILN_API kiln_status kiln_preprocessor_create(const kiln_engine *engine, kiln_preprocessor **preprocessor);
KILN_API void kiln_preprocessor_close(kiln_preprocessor *preprocessor);  // accepts NULL

// Gives an input whose height or width is free the size of this picture, or of that box of it unless the box is NULL.
// The two calls below then work at that size. It does nothing to an input of fixed size.
KILN_API kiln_status kiln_preprocessor_fit(kiln_preprocessor *preprocessor, const kiln_frame *frame,
                                           const kiln_box *box);
// The type, shape and size of the input that holds `count` pictures. Its `data` is NULL.
KILN_API kiln_buffer kiln_preprocessor_input(const kiln_preprocessor *preprocessor, int32_t count);
// Writes one picture's floats for each box of a frame in host memory; with NULL and 1, for the whole frame.
KILN_API kiln_status kiln_preprocessor_run(kiln_preprocessor *preprocessor, const kiln_frame *frame,
                                           const kiln_box *boxes, int32_t box_count, float *samples);

#ifdef __cplusplus
}
#endif
#endif
