// Steering and collision from DroNet for each frame of a camera, on the GPU if there is one:
//   ffmpeg -i /dev/video0 -s 320x240 -f rawvideo -pix_fmt bgr24 - | dronet model_struct.json model_weights.h5
#include <kiln/build.h>
#include <stdio.h>

enum { WIDTH = 320, HEIGHT = 240 };
static unsigned char pixels[HEIGHT][WIDTH][3];

int main(int count, char **words) {
  if (count != 3) {
    fputs("usage: dronet MODEL.json WEIGHTS.h5 < 320x240 BGR frames\n", stderr);
    return 2;
  }
  kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
  options.weights = words[2];
  options.preprocess = "unit";
  options.fit = "bottom-crop";

  kiln_engine *engine = NULL;
  kiln_context *context = NULL;
  kiln_status status = kiln_build(words[1], &options, &engine);
  if (status == KILN_OK) status = kiln_context_create(engine, &context);

  const kiln_frame frame = {sizeof frame, pixels, WIDTH, HEIGHT, .pixels = KILN_BGR};
  float steering, collision;
  kiln_buffer outputs[] = {{&steering, sizeof steering, KILN_FLOAT32}, {&collision, sizeof collision, KILN_FLOAT32}};
  while (status == KILN_OK && fread(pixels, sizeof pixels, 1, stdin) == 1) {
    status = kiln_context_run_frame(context, &frame, NULL, 1, outputs, 2);
    if (status == KILN_OK) printf("steering %+.4f  collision %.4f\n", steering, collision);
    fflush(stdout);
  }

  if (status != KILN_OK) fprintf(stderr, "dronet: %s\n", kiln_error_message());
  kiln_context_close(context);
  kiln_engine_close(engine);
  return status != KILN_OK;
}
