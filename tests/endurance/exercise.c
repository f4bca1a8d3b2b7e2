// Exercises a context.
#include "endurance/exercise.h"

#include <kiln/unstable/frames.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/random.h"
#include "plan/ports.h"

enum { FRAME_WIDTH = 40, FRAME_HEIGHT = 30, FRAME_BYTES = FRAME_WIDTH * FRAME_HEIGHT * 3 };

void require(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_error_message());
  abort();
}

Exercise exercise_open(kiln_engine *engine, int32_t samples, uint64_t seed) {
  const Plan *plan = &engine->plan;
  Exercise exercise = {engine};
  exercise.inputs = ports_allocate(&plan->graph->inputs, samples, &exercise.arena);
  exercise.outputs = ARENA_NEW(&exercise.arena, kiln_buffer, engine->output_count);
  uint8_t *pixels = arena_array(&exercise.arena, FRAME_BYTES, 1);
  if (!exercise.inputs || !exercise.outputs || !pixels) require(error_status());
  self_test_fill(&plan->self_test, plan->graph, seed, exercise.inputs);
  require(kiln_context_create(engine, &exercise.context));

  kiln_preprocessor *preprocessor = NULL;
  if (graph_has_free_batch(plan->graph) && kiln_preprocessor_create(engine, &preprocessor) == KILN_OK) {
    Random random = {seed};
    for (int i = 0; i < FRAME_BYTES; i++) pixels[i] = (uint8_t)random_bits(&random);
    exercise.pixels = pixels;
  }
  kiln_preprocessor_close(preprocessor);
  return exercise;
}

static uint64_t add_results(Exercise *exercise, uint64_t hash) {
  exercise->runs++;
  for (int i = 0; i < exercise->engine->output_count; i++)
    hash = hash_bytes(exercise->outputs[i].data, exercise->outputs[i].bytes, hash);
  return hash;
}

uint64_t exercise_run(Exercise *exercise) {
  static const kiln_box boxes[] = {{0, 0, 40, 30}, {3, 5, 9, 20}, {-4, 11, 30, 30}};
  const kiln_engine *engine = exercise->engine;
  uint64_t hash = 0;
  require(kiln_context_reset(exercise->context));
  if (exercise->pixels) {
    const kiln_frame frame = {sizeof frame, exercise->pixels, FRAME_WIDTH, FRAME_HEIGHT, .pixels = KILN_BGR};
    require(kiln_context_run_frame(exercise->context, &frame, boxes, COUNT_OF(boxes), exercise->outputs,
                                   engine->output_count));
    hash = add_results(exercise, hash);
  }
  for (int i = 0; i < 2; i++) {
    require(kiln_context_run(exercise->context, exercise->inputs, engine->input_count, exercise->outputs,
                             engine->output_count));
    hash = add_results(exercise, hash);
  }
  return hash;
}

void exercise_close(Exercise *exercise) {
  kiln_context_close(exercise->context);
  arena_free(&exercise->arena);
}
