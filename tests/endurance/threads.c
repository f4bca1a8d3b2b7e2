// Eight callers with their own contexts on one engine must get what a lone caller gets, to the bit: threads PLAN...
// An engine with one thread to a context may cut its layers otherwise, and must agree but for rounding. Random graphs
// of every family follow the plans.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "endurance/exercise.h"
#include "plan/discrepancy.h"
#include "support/plans.h"
#include "support/random_graph.h"

enum { CALLERS = 8, ROUNDS = 3, THREADS_PER_CONTEXT = 3 };

typedef struct Caller {
  kiln_engine *engine;
  int32_t number;
  uint64_t hashes[ROUNDS];
} Caller;

// A batch that is smaller than the pool has its steps split, and a larger one is spread sample by sample.
static void *call(void *argument) {
  Caller *caller = argument;
  Exercise exercise = exercise_open(caller->engine, 1 + caller->number, (uint64_t)caller->number);
  for (int round = 0; round < ROUNDS; round++) {
    caller->hashes[round] = exercise_run(&exercise);
    size_t bytes;
    if (caller->number % 4 == 0) require(kiln_engine_save_memory(caller->engine, NULL, 0, &bytes));
  }
  exercise_close(&exercise);
  return NULL;
}

// From a file if there is a path, and else from memory.
static kiln_engine *open_with(const char *path, Span bytes, int32_t threads) {
  const kiln_open_options options = {sizeof options, "cpu", threads};
  kiln_engine *engine;
  require(path ? kiln_engine_open(path, &options, &engine)
               : kiln_engine_open_memory(bytes.data, bytes.size, &options, &engine));
  return engine;
}

static double worst_error(const Exercise *got, const Exercise *want) {
  double worst = 0;
  for (int i = 0; i < want->engine->output_count; i++) {
    const kiln_buffer *a = &got->outputs[i], *b = &want->outputs[i];
    Discrepancy discrepancy = {0};
    if (b->type == KILN_FLOAT32)
      discrepancy_add(&discrepancy, a->data, b->data, b->bytes / sizeof(float));
    else if (memcmp(a->data, b->data, b->bytes) != 0)
      return INFINITY;
    worst = fmax(worst, discrepancy_error(&discrepancy, true));
  }
  return worst;
}

static bool agrees(const char *name, const char *path, Span bytes) {
  kiln_engine *single = open_with(path, bytes, 1), *shared = open_with(path, bytes, THREADS_PER_CONTEXT);
  Caller callers[CALLERS];
  pthread_t threads[CALLERS];
  for (int i = 0; i < CALLERS; i++) {
    callers[i] = (Caller){shared, i};
    if (pthread_create(&threads[i], NULL, call, &callers[i]) != 0) abort();
  }
  for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);

  bool same = true;
  double error = 0;
  for (int i = 0; i < CALLERS; i++) {
    Exercise alone = exercise_open(shared, 1 + i, (uint64_t)i), plain = exercise_open(single, 1 + i, (uint64_t)i);
    const uint64_t want = exercise_run(&alone);
    for (int round = 0; round < ROUNDS; round++) same = same && callers[i].hashes[round] == want;
    exercise_run(&plain);
    error = fmax(error, worst_error(&alone, &plain));
    exercise_close(&alone);
    exercise_close(&plain);
  }
  kiln_engine_close(single);
  kiln_engine_close(shared);
  printf("%s: %s, and %.2g from one thread's\n", same ? "same" : "DIFFERENT", name, error);
  return same && error <= 1e-5;
}

int main(int count, char **paths) {
  int failures = 0;
  for (int i = 1; i < count; i++) failures += !agrees(paths[i], paths[i], (Span){0});
  for (int i = 0; i < 4 * FAMILY_COUNT; i++) {
    const GraphFamily family = (GraphFamily)(i % FAMILY_COUNT);
    Plan plan;
    Writer bytes = {0};
    require(plan_around((i < 2 * FAMILY_COUNT ? random_graph : random_int8_graph)(family, (uint64_t)i), &plan));
    require(plan_to_bytes(&plan, &bytes));
    failures += !agrees(graph_family_name(family), NULL, writer_span(&bytes));
    writer_free(&bytes);
    plan_free(&plan);
  }
  return failures > 0;
}
