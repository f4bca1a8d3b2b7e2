// One or three channels of real numbers are levels. Class numbers, and other counts of scores, get a colour a class.
#include "run/pictures.h"

#include <math.h>
#include <stdlib.h>

#include "output/text.h"
#include "run/picture_files.h"

Exit pictures_open(Pictures *pictures, const Arguments *arguments) {
  const char *range = text_of(arguments, FLAG_IMAGE_RANGE);
  *pictures = (Pictures){text_of(arguments, FLAG_SAVE_IMAGES), 0, 1, range != NULL};
  if (pictures->folder) TRY(picture_folder_check(pictures->folder));
  if (!range) return EXIT_OK;
  char *comma, *end = NULL;
  pictures->black = strtod(range, &comma);
  if (comma != range && *comma == ',' && comma[1]) pictures->white = strtod(comma + 1, &end);
  if (!end || *end || !isfinite(pictures->white - pictures->black) || pictures->white == pictures->black)
    return misuse("--image-range takes two different numbers, such as -1,1, not '%s'", range);
  return EXIT_OK;
}

Exit pictures_begin(Pictures *pictures, const kiln_engine *engine) {
  if (!pictures->folder) return EXIT_OK;
  for (int32_t i = 0; i < kiln_engine_output_count(engine); i++)
    picture_name_output(&pictures->names, kiln_engine_output(engine, i)->name);
  return check(kiln_inspect_engine(engine, &pictures->summary));
}

void pictures_close(Pictures *pictures) {
  kiln_summary_free(pictures->summary);
  words_free(&pictures->names);
}

// A sample of an output, seen as an image.
typedef struct Picture {
  const View *view;
  int64_t height, width, channels;
  bool planar;
} Picture;

static bool is_picture(const View *view) { return (view->shape.rank == 2 || view->shape.rank == 3) && view->count > 0; }

static Exit picture_of(const View *view, kiln_channels channels, Picture *picture) {
  const int64_t *dims = view->shape.dims;
  if (view->shape.rank == 2)
    *picture = (Picture){view, dims[0], dims[1], 1};
  else if (channels == KILN_CHANNELS_FIRST)
    *picture = (Picture){view, dims[1], dims[2], dims[0], .planar = true};
  else
    *picture = (Picture){view, dims[0], dims[1], dims[2]};
  if (view->shape.rank == 2 || channels != KILN_CHANNELS_UNKNOWN) return EXIT_OK;
  return failure(
      "--save-images cannot tell whether the channels of %s (%s) come first or last, since no convolution, pool or "
      "resize shows it; save its numbers with --save, or leave it out with --outputs",
      view->info->name, shape_as_text(&view->shape).text);
}

static double value_at(const Picture *picture, int64_t pixel, int64_t channel) {
  return view_element(picture->view, picture->planar ? channel * picture->height * picture->width + pixel
                                                     : pixel * picture->channels + channel);
}

// A network's pictures overshoot a little, and are clipped. When much of one is far out, the range is another.
static Exit judge_clipping(Pictures *pictures, const View *view, double black, double white) {
  enum { FAR_LEVELS = 64, FAR_ONE_IN = 10 };
  int64_t clipped = 0, far = 0;
  double least = INFINITY, greatest = -INFINITY;
  for (int64_t i = 0; i < view->count; i++) {
    const double value = view_element(view, i), level = floor((value - black) / (white - black) * 255 + 0.5);
    if (level >= 0 && level <= 255) continue;
    clipped++;
    far += level < -FAR_LEVELS || level > 255 + FAR_LEVELS;
    least = fmin(least, value);
    greatest = fmax(greatest, value);
  }
  if (!pictures->range_given && far * FAR_ONE_IN > view->count)
    return failure(
        "%s reaches %.4g, far outside the %g to %g that --save-images takes for black to white; give "
        "--image-range, such as -1,1 or 0,255",
        view->info->name, black - least > greatest - white ? least : greatest, black, white);
  if (clipped && !pictures->warned)
    console_log(KILN_LOG_WARNING, "%s has values outside %g to %g, which the pictures clip; see --image-range",
                view->info->name, black, white);
  pictures->warned = pictures->warned || clipped;
  return EXIT_OK;
}

// A network that takes blue, green and red gives its pictures in that order too.
static Exit paint_levels(Pictures *pictures, const Picture *picture, uint8_t *pixels) {
  const View *view = picture->view;
  const bool bytes = !view_is_real(view) && view->type != KILN_BOOL && !pictures->range_given;
  const double black = bytes ? 0 : pictures->black, white = bytes ? 255 : pictures->white;
  TRY(judge_clipping(pictures, view, black, white));
  for (int64_t pixel = 0; pixel < picture->height * picture->width; pixel++) {
    for (int64_t c = 0; c < picture->channels; c++) {
      const double value = value_at(picture, pixel, pictures->summary->is_bgr ? picture->channels - 1 - c : c);
      const double level = floor((value - black) / (white - black) * 255 + 0.5);
      *pixels++ = level > 255 ? 255 : level > 0 ? (uint8_t)level : 0;
    }
  }
  return EXIT_OK;
}

static int64_t class_at(const Picture *picture, int64_t pixel) {
  if (picture->channels == 1) return (int64_t)fmod(value_at(picture, pixel, 0), 1 << 24);
  int64_t best = 0;
  for (int64_t c = 1; c < picture->channels; c++)
    if (value_at(picture, pixel, c) > value_at(picture, pixel, best)) best = c;
  return best;
}

// The colours of PASCAL VOC: a class's bits are dealt out to red, green and blue, from their highest bit down.
static void paint_classes(const Picture *picture, uint8_t *pixels) {
  for (int64_t pixel = 0; pixel < picture->height * picture->width; pixel++) {
    const uint64_t number = (uint64_t)class_at(picture, pixel);
    for (int bit = 0; bit < 24; bit++) pixels[3 * pixel + bit % 3] |= (uint8_t)((number >> bit & 1) << (7 - bit / 3));
  }
}

static Exit add_picture(Pictures *pictures, int64_t number, Origin origin, const View *view, int32_t output) {
  Picture picture;
  TRY(picture_of(view, pictures->summary->output_channels[output], &picture));
  const bool has_levels =
      view_is_real(view) || view->type == KILN_UINT8 || view->type == KILN_BOOL || pictures->range_given;
  const bool levels = picture.channels == 3 || (picture.channels == 1 && has_levels);
  uint8_t *pixels = allocate((size_t)(picture.height * picture.width), 3);
  Exit status = EXIT_OK;
  if (levels)
    status = paint_levels(pictures, &picture, pixels);
  else
    paint_classes(&picture, pixels);
  const kiln_frame frame = {sizeof frame, pixels, (int32_t)picture.width, (int32_t)picture.height,
                            .pixels = levels && picture.channels == 1 ? KILN_GREY : KILN_RGB};
  if (status == EXIT_OK) status = picture_save(pictures->folder, number, origin, pictures->names.items[output], &frame);
  free(pixels);
  return status;
}

Exit pictures_add(Pictures *pictures, int64_t number, Origin origin, const View *views, int32_t count) {
  if (!pictures->folder) return EXIT_OK;
  bool any = false;
  for (int32_t i = 0; i < count; i++) any = any || is_picture(&views[i]);
  if (!any)
    return failure("--save-images needs an output with a height and a width, but a sample of %s is %s",
                   views[0].info->name, shape_as_text(&views[0].shape).text);
  for (int32_t i = 0; i < count; i++)
    if (is_picture(&views[i])) TRY(add_picture(pictures, number, origin, &views[i], i));
  return EXIT_OK;
}
