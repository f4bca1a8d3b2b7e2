// What engines and contexts need to know of frames.
#ifndef KILN_ENGINE_FRAMES_H
#define KILN_ENGINE_FRAMES_H

#include "base/error.h"

// Whether the engine's device prepares frames itself. The engine needs only its plan and its device so far.
bool frames_go_to_device(const kiln_engine *engine);

// What a context keeps for kiln_context_run_frame, from its first frame on.
typedef struct FrameState FrameState;

void frame_state_free(FrameState *state);  // accepts NULL

#endif
