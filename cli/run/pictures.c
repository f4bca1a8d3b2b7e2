// One or three channels of real numbers are levels. Class numbers, and other counts of scores, get a colour a class.
#include "run/pictures.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <kiln/unstable/files.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output/text.h"

// The folder itself is made only with the first picture.
static Exit check_folder(const char *folder) {
  char *path = format_text("%s/000000.png", folder);
  if (access(folder, F_OK) != 0) {
    size_t length = strlen(folder);
    while (length > 1 && folder[length - 1] == '/') length--;
    path[length] = '\0';
  }
  const Exit status = check(kiln_file_check_writable(path));
  free(path);
  return status;
}

Exit pictures_open(Pictures *pictures, const Arguments *arguments) {
  const char *range = text_of(arguments, FLAG_IMAGE_RANGE);
  *pictures = (Pictures){text_of(arguments, FLAG_SAVE_IMAGES), 0, 1, range != NULL};
  if (pictures->folder) TRY(check_folder(pictures->folder));
  if (!range) return EXIT_OK;
  char *comma, *end = NULL;
  pictures->black = strtod(range, &comma);
  if (comma != range && *comma == ',' && comma[1]) pictures->white = strtod(comma + 1, &end);
  if (!end || *end || !isfinite(pictures->white - pictures->black) || pictures->white == pictures->black)
    return misuse("--image-range takes two different numbers, such as -1,1, not '%s'", range);
  return EXIT_OK;
}

static bool is_picture(const View *view) { return (view->shape.rank == 2 || view->shape.rank == 3) && view->count > 0; }
static int64_t channels_of(const View *view) { return view->shape.rank == 3 ? view->shape.dims[2] : 1; }

static void paint_levels(Pictures *pictures, const View *view, uint8_t *pixels) {
  const bool bytes = !view_is_real(view) && view->type != KILN_BOOL && !pictures->range_given;
  const double black = bytes ? 0 : pictures->black, white = bytes ? 255 : pictures->white;
  bool clipped = false;
  for (int64_t i = 0; i < view->count; i++) {
    const double level = floor((view_element(view, i) - black) / (white - black) * 255 + 0.5);
    clipped = clipped || !(level >= 0 && level <= 255);
    pixels[i] = level > 255 ? 255 : level > 0 ? (uint8_t)level : 0;
  }
  if (clipped && !pictures->warned)
    console_log(KILN_LOG_WARNING, "%s has values outside %g to %g, which the pictures clip; see --image-range",
                view->info->name, black, white);
  pictures->warned = pictures->warned || clipped;
}

static int64_t class_at(const View *view, int64_t pixel) {
  const int64_t channels = channels_of(view), first = pixel * channels;
  if (channels == 1) return (int64_t)fmod(view_element(view, pixel), 1 << 24);
  int64_t best = 0;
  for (int64_t c = 1; c < channels; c++)
    if (view_element(view, first + c) > view_element(view, first + best)) best = c;
  return best;
}

// The colours of PASCAL VOC: a class's bits are dealt out to red, green and blue, from their highest bit down.
static void paint_classes(const View *view, uint8_t *pixels) {
  for (int64_t pixel = 0; pixel < view->count / channels_of(view); pixel++) {
    const uint64_t number = (uint64_t)class_at(view, pixel);
    for (int bit = 0; bit < 24; bit++) pixels[3 * pixel + bit % 3] |= (uint8_t)((number >> bit & 1) << (7 - bit / 3));
  }
}

static Exit save_picture(Pictures *pictures, const View *view, const char *path) {
  const int64_t channels = channels_of(view);
  const bool has_levels =
      view_is_real(view) || view->type == KILN_UINT8 || view->type == KILN_BOOL || pictures->range_given;
  const bool levels = channels == 3 || (channels == 1 && has_levels);
  uint8_t *pixels = allocate((size_t)(view->count / channels), 3);
  if (levels)
    paint_levels(pictures, view, pixels);
  else
    paint_classes(view, pixels);
  const kiln_frame frame = {sizeof frame, pixels, (int32_t)view->shape.dims[1], (int32_t)view->shape.dims[0],
                            .pixels = levels && channels == 1 ? KILN_GREY : KILN_RGB};
  const Exit status = check(kiln_image_write_png(path, &frame));
  free(pixels);
  return status;
}

// "FOLDER/000012-road-mask.png". An output's name comes from the model, so it must not be able to lead elsewhere.
static char *picture_path(const char *folder, int64_t number, Origin origin, const char *output) {
  const char *name = origin.path ? basename(origin.path) : "frame", *extension = strrchr(name, '.');
  const size_t stem = extension ? (size_t)(extension - name) : strlen(name);
  char *safe = format_text("%.60s", output);
  for (char *c = safe; *c; c++)
    if (!isalnum((unsigned char)*c) && !(*c & 0x80)) *c = '_';
  char *path = format_text("%s/%06" PRId64 "-%.*s-%s.png", folder, number, (int)(stem < 150 ? stem : 150), name, safe);
  free(safe);
  return path;
}

Exit pictures_add(Pictures *pictures, int64_t number, Origin origin, const View *views, int32_t count) {
  if (!pictures->folder) return EXIT_OK;
  bool any = false;
  for (int32_t i = 0; i < count; i++) any = any || is_picture(&views[i]);
  if (!any)
    return failure("--save-images needs an output with a height and a width, but a sample of %s is %s",
                   views[0].info->name, shape_as_text(&views[0].shape).text);
  if (number == 0 && mkdir(pictures->folder, 0777) != 0 && errno != EEXIST)
    return failure("%s: cannot create it: %s", pictures->folder, strerror(errno));
  Exit status = EXIT_OK;
  for (int32_t i = 0; i < count && status == EXIT_OK; i++) {
    if (!is_picture(&views[i])) continue;
    char *path = picture_path(pictures->folder, number, origin, views[i].info->name);
    status = save_picture(pictures, &views[i], path);
    free(path);
  }
  return status;
}
