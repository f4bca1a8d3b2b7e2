// Makes the cases of support/frames.h.
#include "support/frames.h"

#include "backends/frame.h"
#include "base/random.h"
#include "support/testing.h"

static int32_t between(Random *random, int32_t low, int32_t high) { return (int32_t)random_between(random, low, high); }

static void make_frame(FrameCase *made, kiln_pixels pixels, Random *random) {
  const int32_t width = 2 * between(random, 1, 30), height = 2 * between(random, 1, 30);
  const size_t row = (size_t)width * (size_t)frame_pixel_bytes(pixels), stride = row + (size_t)between(random, 0, 5);
  made->bytes = (size_t)(height + (pixels == KILN_NV12 ? height / 2 : 0) - 1) * stride + row;
  uint8_t *data = malloc(made->bytes);
  if (!data) fail_msg("out of memory");
  for (size_t i = 0; i < made->bytes; i++) data[i] = (uint8_t)random_bits(random);
  made->frame = (kiln_frame){sizeof(kiln_frame), data, width, height, stride, pixels};
  made->boxes[0] = (kiln_box){0, 0, width, height};
  for (int i = 1; i < FRAME_CASE_BOXES; i++) {
    const int32_t x = between(random, 0, width - 1), y = between(random, 0, height - 1);
    made->boxes[i] = (kiln_box){x, y, between(random, 1, width - x), between(random, 1, height - y)};
  }
}

FrameCase frame_case(uint64_t seed) {
  Random random = {seed};
  FrameCase made = {{.scaling_known = true, .scale = 0.5f, .sampling = (Sampling)(seed % 6)}};
  made.preprocess.planar = between(&random, 0, 1);
  made.preprocess.colour = (Colour)between(&random, COLOUR_RGB, COLOUR_GREY);
  made.preprocess.fit = (Fit)between(&random, FIT_STRETCH, FIT_LETTERBOX);
  made.preprocess.padding = (uint8_t)between(&random, 0, 255);
  const int32_t channels = between(&random, 0, 2) ? 3 : 1, width = between(&random, 4, 19),
                height = between(&random, 4, 19);
  for (int c = 0; c < 3; c++) {
    made.preprocess.mean[c] = channels == 1 ? 10 : 10 * (float)(c + 1);
    made.preprocess.deviation[c] = channels == 1 ? 2 : (float)(c + 1);
  }
  made.shape =
      made.preprocess.planar ? BATCHED_SHAPE(1, channels, height, width) : BATCHED_SHAPE(1, height, width, channels);
  make_frame(&made, (kiln_pixels)(seed / 6 % 5), &random);
  return made;
}

kiln_context *open_echo(const char *device, const char *shape, kiln_build_options options) {
  static const int32_t four[] = {4, 0};
  options.struct_size = sizeof options;
  options.shapes = (const char *[]){shape, NULL};
  if (!options.batches) options.batches = four;
  options.tune = KILN_TUNE_NONE;
  options.device = device;
  kiln_engine *engine;
  kiln_context *context;
  assert_ok(kiln_build(SOURCE_FOLDER "/tests/cli/fixtures/identity.h5", &options, &engine));
  assert_ok(kiln_context_create(engine, &context));
  kiln_engine_close(engine);
  return context;
}

kiln_context *frame_echo(const char *device, const char *shape) {
  const int32_t batches[] = {1, *shape == 'N' ? 4 : 0, 0};
  return open_echo(device, shape, (kiln_build_options){.batches = batches, .preprocess = "raw"});
}
