// Frames to an input on the GPU, in one kernel.
#ifndef KILN_BACKENDS_CUDA_FRAME_H
#define KILN_BACKENDS_CUDA_FRAME_H

#include "backends/backend.h"

// An executor's memory for frames, from its first frame on.
typedef struct FrameStage FrameStage;

kiln_status cuda_executor_take_frame(Executor *executor, const FrameRequest *request, void **input);
void frame_stage_free(FrameStage *stage);  // accepts NULL; the device must be entered

#endif
