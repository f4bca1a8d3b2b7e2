// Decodes a batch of image files, and runs it.
#include "run/batch.h"

#include <kiln/unstable/files.h>
#include <stdlib.h>
#include <string.h>

#include "memory.h"

// Photographs that are far larger than the network's input are shrunk at once. That keeps the memory constant, and
// costs little more than copying them for the GPU would.
enum { MOST_FRAME_BYTES = 64 << 20 };

void batch_open(Batch *batch, kiln_preprocessor *preprocessor, size_t capacity, bool is_for_gpu) {
  *batch = (Batch){preprocessor, capacity, is_for_gpu, allocate(capacity, sizeof(char *)),
                   .frames = allocate(capacity, sizeof(kiln_frame))};
}

static void empty(Batch *batch) {
  for (int32_t i = 0; batch->holds_frames && i < batch->count; i++) kiln_image_free(&batch->frames[i]);
  words_free(&batch->problems);
  batch->count = 0;
  batch->frame_bytes = 0;
  batch->holds_frames = batch->is_for_gpu;
}

void batch_close(Batch *batch) {
  empty(batch);
  kiln_preprocessor_close(batch->preprocessor);
  free(batch->paths);
  free(batch->frames);
  free(batch->samples);
}

// The first picture of a batch decides the sizes that are free.
static kiln_status preprocess(Batch *batch, const kiln_frame *image) {
  if (!batch->count) {
    const kiln_status status = kiln_preprocessor_fit(batch->preprocessor, image, NULL);
    if (status != KILN_OK) return status;
  }
  const size_t bytes = kiln_preprocessor_input(batch->preprocessor, 1).bytes;
  if (bytes > batch->sample_room) {
    batch->samples = reallocate(batch->samples, batch->capacity, bytes);
    batch->sample_room = bytes;
  }
  return kiln_preprocessor_run(batch->preprocessor, image, NULL, 1,
                               (float *)(batch->samples + bytes * (size_t)batch->count));
}

static void add_sample(Batch *batch, const char *path, kiln_frame *image) {
  if (preprocess(batch, image) == KILN_OK)
    batch->paths[batch->count++] = path;
  else
    words_add(&batch->problems, "%s: %s", path, kiln_error_message());
  kiln_image_free(image);
}

static void preprocess_frames(Batch *batch) {
  const int32_t held = batch->count;
  batch->holds_frames = false;
  batch->count = 0;
  for (int32_t i = 0; i < held; i++) add_sample(batch, batch->paths[i], &batch->frames[i]);
}

static void add_picture(Batch *batch, const char *path, kiln_frame *image) {
  batch->frame_bytes += (size_t)image->width * (size_t)image->height * (image->pixels == KILN_GREY ? 1 : 3);
  if (batch->holds_frames && (image->max_level || batch->frame_bytes > MOST_FRAME_BYTES)) preprocess_frames(batch);
  if (!batch->holds_frames) {
    add_sample(batch, path, image);
    return;
  }
  batch->frames[batch->count] = *image;
  batch->paths[batch->count++] = path;
}

void batch_decode(Batch *batch, char *const *paths, size_t count) {
  empty(batch);
  for (size_t i = 0; i < count; i++) {
    kiln_frame image = {0};
    if (kiln_image_read(paths[i], &image) == KILN_OK)
      add_picture(batch, paths[i], &image);
    else
      words_add(&batch->problems, "%s", kiln_error_message());
  }
}

// Frames that fail are taken one by one on the CPU. That finds the picture which does not fit the input, and gives
// floats, which can go to a fallback on the CPU.
kiln_status batch_run(Batch *batch, kiln_context *context, kiln_buffer *outputs, int32_t output_count) {
  if (batch->count && batch->holds_frames) {
    const kiln_status status = kiln_context_run_frames(context, batch->frames, batch->count, outputs, output_count);
    if (status != KILN_ERROR_SHAPE && status != KILN_ERROR_ACCURACY) return status;
    preprocess_frames(batch);
  }
  if (!batch->count) return KILN_OK;
  kiln_buffer input = kiln_preprocessor_input(batch->preprocessor, batch->count);
  input.data = batch->samples;
  return kiln_context_run(context, &input, 1, outputs, output_count);
}
