// What a context keeps for kiln_context_run_frame, from its first frame on.
#ifndef KILN_ENGINE_FRAMES_H
#define KILN_ENGINE_FRAMES_H

typedef struct FrameState FrameState;

void frame_state_free(FrameState *state);  // accepts NULL

#endif
