// Times kiln_context_run_frame for 8 boxes of 200x200 in a 1280x720 BGR frame that is in ordinary memory.
//   kiln build emotion.hdf5 --preprocess tf --precision fp16 --batch 8 -o emotion.plan && build/bench-faces
//   emotion.plan
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

enum { WIDTH = 1280, HEIGHT = 720, SIDE = 200, FACES = 8, WARM_UP = 200, CALLS = 2000 };

static unsigned char pixels[HEIGHT * WIDTH * 3];
static double seconds[CALLS];

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The boxes never overlap, and move from call to call. With `spread` their sizes change too, around the same mean.
static kiln_status time_calls(kiln_context *context, int spread) {
  const kiln_frame frame = {sizeof frame, pixels, WIDTH, HEIGHT, .pixels = KILN_BGR};
  kiln_buffer scores = {NULL};
  for (int call = 0; call < WARM_UP + CALLS; call++) {
    kiln_box boxes[FACES];
    for (int i = 0; i < FACES; i++) {
      const int side = SIDE + (call * 5 + i * 3) % (2 * spread + 1) - spread;
      boxes[i] = (kiln_box){i % 4 * WIDTH / 4 + call % 97, i / 4 * HEIGHT / 2 + call % 131, side, side};
    }
    const double start = clock_seconds();
    const kiln_status status = kiln_context_run_frame(context, &frame, boxes, FACES, &scores, 1);
    if (status != KILN_OK) return status;
    if (call >= WARM_UP) seconds[call - WARM_UP] = clock_seconds() - start;
  }
  qsort(seconds, CALLS, sizeof *seconds, compare);
  printf("sides of %d +- %2d: median %.4f ms, p90 %.4f, p99 %.4f\n", SIDE, spread, 1e3 * seconds[CALLS / 2],
         1e3 * seconds[CALLS * 90 / 100], 1e3 * seconds[CALLS * 99 / 100]);
  return KILN_OK;
}

int main(int count, char **words) {
  if (count != 2) {
    fputs("usage: bench-faces PLAN\n", stderr);
    return 2;
  }
  for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (unsigned char)(i * 2654435761u >> 13);
  kiln_engine *engine = NULL;
  kiln_context *context = NULL;
  kiln_status status = kiln_engine_open(words[1], NULL, &engine);
  if (status == KILN_OK) status = kiln_context_create(engine, &context);
  if (status == KILN_OK) printf("%d faces on %s\n", FACES, kiln_engine_device(engine));
  if (status == KILN_OK) status = time_calls(context, 0);
  if (status == KILN_OK) status = time_calls(context, 20);
  if (status != KILN_OK) fprintf(stderr, "bench-faces: %s\n", kiln_error_message());
  kiln_context_close(context);
  kiln_engine_close(engine);
  return status != KILN_OK;
}
