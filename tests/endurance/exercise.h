// One round of all that a caller does with a context, on seeded data.
#ifndef KILN_TESTS_ENDURANCE_EXERCISE_H
#define KILN_TESTS_ENDURANCE_EXERCISE_H

#include "engine/engine.h"

// Ends the program with the message unless the status is KILN_OK.
void require(kiln_status status);

typedef struct Exercise {
  kiln_engine *engine;
  kiln_context *context;
  kiln_buffer *inputs, *outputs;
  const uint8_t *pixels;  // NULL unless the engine takes frames
  int64_t runs;           // so far
  Arena arena;
} Exercise;

// `samples` is the size of the batch, where that is free.
Exercise exercise_open(kiln_engine *engine, int32_t samples, uint64_t seed);
// Resets the state, and runs some boxes of a frame and then the inputs twice. Gives a hash of all the results.
uint64_t exercise_run(Exercise *exercise);
void exercise_close(Exercise *exercise);

#endif
