// White noise averages out in a network's first layers, and so do the rounding errors of their weights. A photograph
// has large even regions, in which those errors add up. The dead leaves model (Matheron; Lee, Mumford and Huang) gives
// such regions: opaque discs fall on each other, with radii whose density goes as 1 / r^3, which yields the sharp edges
// and the 1 / f^2 power spectrum of photographs at every scale.
#include "builder/pictures.h"

#include <math.h>

#include "base/numbers.h"
#include "base/random.h"
#include "plan/ports.h"

enum { LEAST_SIDE = 8, MOST_CHANNELS = 3 };
// The radius of the smallest discs, in pixels.
#define LEAST_RADIUS 1.5f
// Each picture draws from these how cluttered it is, as the share that the discs of each octave of sizes cover, and how
// much of the range it uses. Plain, dim pictures are those with the greatest errors.
static const ValueRange covers = {0.03f, 0.3f}, contrasts = {0.3f, 1};
// As shares of the range: how far a disc's colour strays from grey, and the sensor's noise.
#define SATURATION 0.1f
#define GRAIN 0.015f

typedef struct Canvas {
  ImageInput image;
  ValueRange range;
  kiln_type type;
  void *data;
  ValueRange greys;  // of this picture, as shares of the range
  Random random;
} Canvas;

static bool takes_pictures(const Plan *plan, const Node *input, ImageInput *image) {
  return (input->type == KILN_FLOAT32 || input->type == KILN_UINT8) &&
         preprocess_image_input(&plan->preprocess, &input->shape, image) == KILN_OK && image->width >= LEAST_SIDE &&
         image->height >= LEAST_SIDE;
}

static void paint_pixel(Canvas *canvas, int64_t pixel, const float *colour) {
  const ImageInput *image = &canvas->image;
  const float grain = random_uniform(&canvas->random, -GRAIN, GRAIN);
  for (int c = 0; c < image->channels; c++) {
    const float share = colour[c] + grain, clamped = share < 0 ? 0 : share > 1 ? 1 : share;
    const float value = canvas->range.low + clamped * (canvas->range.high - canvas->range.low);
    const int64_t at = image->planar ? (int64_t)c * image->width * image->height + pixel : pixel * image->channels + c;
    if (canvas->type == KILN_UINT8)
      ((uint8_t *)canvas->data)[at] = (uint8_t)value;
    else
      ((float *)canvas->data)[at] = value;
  }
}

static void paint_disc(Canvas *canvas, float radius) {
  const int32_t width = canvas->image.width, height = canvas->image.height;
  const float x = random_uniform(&canvas->random, 0, (float)width);
  const float y = random_uniform(&canvas->random, 0, (float)height);
  const float grey = random_uniform(&canvas->random, canvas->greys.low, canvas->greys.high);
  float colour[MOST_CHANNELS];
  for (int c = 0; c < MOST_CHANNELS; c++) colour[c] = grey + random_uniform(&canvas->random, -SATURATION, SATURATION);
  for (int64_t row = max64(0, (int64_t)ceilf(y - radius)); row < height && (float)row <= y + radius; row++) {
    const float reach = sqrtf(fmaxf(0, radius * radius - ((float)row - y) * ((float)row - y)));
    for (int64_t column = max64(0, (int64_t)ceilf(x - reach)); column < width && (float)column <= x + reach; column++)
      paint_pixel(canvas, row * width + column, colour);
  }
}

// With the density 1 / r^3, every octave of sizes covers the same area. The first disc is the background.
static void paint_picture(Canvas *canvas) {
  const float width = (float)canvas->image.width, height = (float)canvas->image.height;
  const float cover = random_uniform(&canvas->random, covers.low, covers.high);
  const float contrast = random_uniform(&canvas->random, contrasts.low, contrasts.high);
  const float darkest = random_uniform(&canvas->random, 0, 1 - contrast);
  canvas->greys = (ValueRange){darkest, darkest + contrast};
  paint_disc(canvas, width + height);
  for (int32_t side = (int32_t)fminf(width, height); (float)side >= 4 * LEAST_RADIUS; side /= 2) {
    const float largest = (float)side / 2, mean_area = (float)M_PI * largest * largest * 7 / 12;
    const int64_t discs = (int64_t)ceilf(cover * width * height / mean_area);
    for (int64_t i = 0; i < discs; i++) paint_disc(canvas, random_uniform(&canvas->random, largest / 2, largest));
  }
}

void pictures_draw(const Plan *plan, const Graph *graph, uint64_t seed, const kiln_buffer *inputs) {
  Canvas canvas = {.random = {seed}};
  for (int i = 0; i < ports_fed(graph); i++) {
    const Node *input = graph->inputs.items[i].node;
    if (!takes_pictures(plan, input, &canvas.image)) continue;
    canvas.range = plan->self_test.ranges[i];
    canvas.type = input->type;
    for (int32_t n = 0; n < canvas.image.count; n++) {
      canvas.data = (uint8_t *)inputs[i].data + (size_t)n * (node_bytes(input) / (size_t)canvas.image.count);
      paint_picture(&canvas);
    }
  }
}

bool pictures_fit_an_input(const Plan *plan, const Graph *graph) {
  ImageInput image;
  for (int i = 0; i < ports_fed(graph); i++)
    if (takes_pictures(plan, graph->inputs.items[i].node, &image)) return true;
  return false;
}
