// Parses preprocessing, and checks it against an input.
#include "preprocess/preprocess.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/numbers.h"

// Plans store these names, and each list ends with NULL.
static const char *const sampling_names[] = {[SAMPLING_PILLOW_BILINEAR] = "pillow-bilinear",
                                             [SAMPLING_PILLOW_NEAREST] = "pillow-nearest",
                                             [SAMPLING_PILLOW_BICUBIC] = "pillow-bicubic",
                                             [SAMPLING_OPENCV_LINEAR] = "opencv-linear",
                                             [SAMPLING_OPENCV_AREA] = "opencv-area",
                                             [SAMPLING_TF_BILINEAR] = "tf-bilinear",
                                             NULL};
static const char *const fit_names[] = {[FIT_STRETCH] = "stretch",
                                        [FIT_CENTRE_CROP] = "centre-crop",
                                        [FIT_BOTTOM_CROP] = "bottom-crop",
                                        [FIT_LETTERBOX] = "letterbox",
                                        [FIT_PAD] = "pad",
                                        NULL};
static const char *const colour_names[] = {[COLOUR_RGB] = "rgb", [COLOUR_BGR] = "bgr", [COLOUR_GREY] = "grey", NULL};

static const char *const preset_names[] = {"raw", "unit", "tf", "torch", "caffe", NULL};

// In the order of preset_names. The last three are the modes of Keras's preprocess_input.
static const struct Preset {
  const char *meaning;
  Colour colour;
  float scale, mean[3], deviation[3];
} presets[] = {
    {"0 to 255", COLOUR_RGB, 1, {0, 0, 0}, {1, 1, 1}},
    {"0 to 1", COLOUR_RGB, 1 / 255.0f, {0, 0, 0}, {1, 1, 1}},
    {"-1 to 1", COLOUR_RGB, 1 / 127.5f, {1, 1, 1}, {1, 1, 1}},
    {"0 to 1, then ImageNet's mean and deviation",
     COLOUR_RGB,
     1 / 255.0f,
     {0.485f, 0.456f, 0.406f},
     {0.229f, 0.224f, 0.225f}},
    {"BGR, less ImageNet's mean", COLOUR_BGR, 1, {103.939f, 116.779f, 123.68f}, {1, 1, 1}},
};

static const char *british(const char *word) {
  static const char *const spellings[][2] = {{"gray", "grey"}, {"center-crop", "centre-crop"}};
  for (size_t i = 0; i < COUNT_OF(spellings); i++)
    if (strcmp(word, spellings[i][0]) == 0) return spellings[i][1];
  return word;
}

// Leaves `*choice` alone when `word` is NULL.
static kiln_status parse_choice(const char *flag, const char *word, const char *const *names, int *choice) {
  if (!word) return KILN_OK;
  for (int i = 0; names[i]; i++) {
    if (strcmp(british(word), names[i]) != 0) continue;
    *choice = i;
    return KILN_OK;
  }
  Writer known = {0};
  for (int i = 0; names[i]; i++) write_format(&known, "%s%s", i == 0 ? "" : names[i + 1] ? ", " : " or ", names[i]);
  error_record(KILN_ERROR_ARGUMENT, "--%s takes %s, not '%s'", flag, writer_text(&known), word);
  writer_free(&known);
  return KILN_ERROR_ARGUMENT;
}

// A number or a fraction such as 1/255. The host program's locale must not turn the list's commas into decimal points.
static float parse_number(const char *text, char **end) {
  const locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
  *end = (char *)text;
  if (!plain) return NAN;
  double value = strtod_l(text, end, plain);
  if (*end == text) value = NAN;
  if (**end == '/') value /= strtod_l(*end + 1, end, plain);
  freelocale(plain);
  return (float)value;
}

// One number for every channel, or `count` of them.
static kiln_status parse_numbers(const char *flag, const char *text, int count, float *values) {
  if (!text) return KILN_OK;
  int found = 0;
  bool finite = true;
  char *end;
  for (const char *next = text;; next = end + 1) {
    values[found] = parse_number(next, &end);
    finite = finite && isfinite(values[found]);
    if (++found == count || *end != ',') break;
  }
  if (!finite || *end || (found != 1 && found != count))
    return fail(KILN_ERROR_ARGUMENT, "--%s takes %s, not '%s'", flag,
                count == 1 ? "a number or a fraction such as 1/255" : "one number, or three with commas between", text);
  while (found < count) values[found++] = values[0];
  return KILN_OK;
}

// The number in a word such as "pad:32", or -1 if what follows the colon is not a number up to `most`.
static int32_t number_after_colon(const char *word, int32_t most) {
  const char *digits = strchr(word, ':') + 1;
  char *end;
  const long number = strtol(digits, &end, 10);
  return end == digits || *end || number < 0 || number > most ? -1 : (int32_t)number;
}

// A letterbox may name the level of its bars, as in "letterbox:128", and padding names its multiple: "pad:32".
static kiln_status parse_fit(const char *word, int *fit, int32_t *padding, int32_t *multiple) {
  if (word && strncmp(word, "letterbox:", strlen("letterbox:")) == 0) {
    *fit = FIT_LETTERBOX;
    if ((*padding = number_after_colon(word, UINT8_MAX)) >= 0) return KILN_OK;
    return fail(KILN_ERROR_ARGUMENT, "--fit takes letterbox:LEVEL with a level from 0 to 255, not '%s'", word);
  }
  if (word && strncmp(word, "pad", strlen("pad")) == 0) {
    *fit = FIT_PAD;
    if (word[strlen("pad")] == ':' && (*multiple = number_after_colon(word, LIMIT_IMAGE_SIDE)) > 0) return KILN_OK;
    return fail(KILN_ERROR_ARGUMENT, "--fit takes pad:MULTIPLE, such as pad:32, not '%s'", word);
  }
  return parse_choice("fit", word, fit_names, fit);
}

bool preprocess_is_sound(const Preprocess *preprocess) {
  bool usable = (uint32_t)preprocess->scaling_known <= 1 && (uint32_t)preprocess->planar <= 1 &&
                (uint32_t)preprocess->padding <= UINT8_MAX && (uint32_t)preprocess->levels <= LEVELS_UNKNOWN &&
                (uint32_t)preprocess->multiple <= LIMIT_IMAGE_SIDE &&
                (preprocess->multiple > 0) == (preprocess->fit == FIT_PAD) && preprocess->scale != 0;
  for (int c = 0; c < 3; c++)
    usable = usable && isfinite(preprocess->scale / preprocess->deviation[c]) && isfinite(preprocess->deviation[c]) &&
             isfinite(preprocess->mean[c] / preprocess->deviation[c]);
  return usable;
}

// A preset is for levels up to 255, and so is a divisor that names that level or its half. A scale of 1 asks for the
// stored levels, as does a mean or a deviation that 8 bits cannot have. Any other numbers could be meant for either.
static LevelRange levels_of_options(const kiln_build_options *options, const Preprocess *given) {
  if (options->preprocess || !given->scaling_known) return LEVELS_TO_255;
  const float divisor = roundf(fabsf(options->scale ? 1 / given->scale : given->deviation[0]));
  if (divisor == 127 || divisor == 128 || divisor == 255 || divisor == 256) return LEVELS_TO_255;
  const bool is_deep = divisor > 256 || given->mean[0] / given->scale > 256;
  return is_deep || (options->scale && given->scale == 1) ? LEVELS_STORED : LEVELS_UNKNOWN;
}

// A scale such as 1/1023 can only be for levels that go beyond 255, whatever preset or plan it comes with.
LevelRange preprocess_levels(const Preprocess *preprocess) {
  return fabsf(preprocess->scale) * 256.5f < 1 ? LEVELS_STORED : preprocess->levels;
}

PixelRange preprocess_range(const Preprocess *preprocess, int32_t white) {
  PixelRange range = {INFINITY, -INFINITY};
  for (int i = 0; i < 6; i++) {
    const float value =
        ((float)(i % 2 * white) * preprocess->scale - preprocess->mean[i / 2]) / preprocess->deviation[i / 2];
    range = (PixelRange){fmin(range.low, value), fmax(range.high, value)};
  }
  return range;
}

bool preprocess_changes_levels(const Preprocess *preprocess) {
  bool changes = preprocess->scale != 1;
  for (int c = 0; c < 3; c++) changes |= preprocess->mean[c] != 0 || preprocess->deviation[c] != 1;
  return changes;
}

kiln_status preprocess_from_options(const kiln_build_options *options, Preprocess *preprocess) {
  int preset = 0, fit = FIT_STRETCH, sampling = SAMPLING_TF_BILINEAR;
  TRY(parse_choice("preprocess", options->preprocess, preset_names, &preset));
  int colour = (int)presets[preset].colour;
  TRY(parse_choice("colour", options->colour, colour_names, &colour));
  int32_t padding = 0, multiple = 0;
  TRY(parse_fit(options->fit, &fit, &padding, &multiple));
  TRY(parse_choice("resize", options->resize, sampling_names, &sampling));
  Preprocess result = {.scaling_known = options->preprocess || options->scale || options->mean || options->std,
                       .planar = options->input_layout == KILN_LAYOUT_NCHW,
                       .colour = (Colour)colour,
                       .fit = (Fit)fit,
                       .padding = padding,
                       .multiple = multiple,
                       .sampling = (Sampling)sampling,
                       .scale = presets[preset].scale};
  // A preset's numbers belong to colours, so they follow a change of order.
  const bool reversed = (result.colour == COLOUR_BGR) != (presets[preset].colour == COLOUR_BGR);
  for (int c = 0; c < 3; c++) {
    result.mean[c] = presets[preset].mean[reversed ? 2 - c : c];
    result.deviation[c] = presets[preset].deviation[reversed ? 2 - c : c];
  }
  TRY(parse_numbers("scale", options->scale, 1, &result.scale));
  TRY(parse_numbers("mean", options->mean, 3, result.mean));
  TRY(parse_numbers("std", options->std, 3, result.deviation));
  if (!preprocess_is_sound(&result)) return fail(KILN_ERROR_ARGUMENT, "--scale and --std must not be zero");
  result.levels = levels_of_options(options, &result);
  *preprocess = result;
  return KILN_OK;
}

bool preprocess_preset(size_t index, Preprocess *preprocess) {
  return index < COUNT_OF(presets) &&
         preprocess_from_options(&(kiln_build_options){.preprocess = preset_names[index]}, preprocess) == KILN_OK;
}

bool preprocess_was_requested(const kiln_build_options *options) {
  return options->preprocess || options->mean || options->std || options->scale || options->colour || options->fit ||
         options->resize;
}

static const char *colour_name(int value) { return colour_names[value]; }
static const char *fit_name(int value) { return fit_names[value]; }
const char *sampling_name(int sampling) { return sampling_names[sampling]; }

const Field preprocess_fields[] = {
    {"scaling_known", FIELD_INTEGER, offsetof(Preprocess, scaling_known), 1},
    {"planar", FIELD_INTEGER, offsetof(Preprocess, planar), 1},
    {"colour", FIELD_CHOICE, offsetof(Preprocess, colour), 1, colour_name},
    {"fit", FIELD_CHOICE, offsetof(Preprocess, fit), 1, fit_name},
    {"padding", FIELD_INTEGER, offsetof(Preprocess, padding), 1},
    {"resize", FIELD_CHOICE, offsetof(Preprocess, sampling), 1, sampling_name},
    {"scale", FIELD_REAL, offsetof(Preprocess, scale), 1},
    {"mean", FIELD_REAL, offsetof(Preprocess, mean), 3},
    {"std", FIELD_REAL, offsetof(Preprocess, deviation), 3},
    {"levels", FIELD_INTEGER, offsetof(Preprocess, levels), 1},
    {"multiple", FIELD_INTEGER, offsetof(Preprocess, multiple), 1},
    {NULL},
};

kiln_status picture_check_size(int64_t width, int64_t height) {
  if (width <= LIMIT_IMAGE_SIDE && height <= LIMIT_IMAGE_SIDE && width * height <= LIMIT_IMAGE_PIXELS) return KILN_OK;
  return fail(KILN_ERROR_LIMIT,
              "a picture of %lldx%lld is over the limit of %d pixels a side and %d in all; make it smaller",
              (long long)width, (long long)height, LIMIT_IMAGE_SIDE, (int)LIMIT_IMAGE_PIXELS);
}

static bool is_uniform(const float values[3]) { return values[0] == values[1] && values[1] == values[2]; }

kiln_status preprocess_image_input(const Preprocess *preprocess, const Shape *shape, ImageInput *input) {
  // NxHxW is a batch of grey images, and HxWx3 is one image in colour.
  const bool has_batch = shape->rank == 4 || (shape->rank == 3 && (shape->batched || shape->dims[2] != 3));
  const int64_t *dims = shape->dims + has_batch;
  const bool has_channels = shape->rank - has_batch == 3;
  const bool planar = has_channels && is_channel_count(dims[0]) && (preprocess->planar || !is_channel_count(dims[2]));
  const int64_t height = max64(dims[planar], 0), width = max64(dims[planar + 1], 0);
  const int64_t channels = has_channels ? dims[planar ? 0 : 2] : 1;
  const bool takes_any = shape->rank == 4 && !shape->batched && size_is_free(shape->dims[0]);  // as the size n
  const int64_t count = has_batch && !takes_any ? shape->dims[0] : 1;
  if ((shape->rank != 3 && shape->rank != 4) || shape->batched > 1 || (shape->batched && count != 1) ||
      size_is_free(count) || !is_channel_count(channels) || shape_elements(shape) == 0)
    return fail(KILN_ERROR_SHAPE, "its shape, %s, is not that of images with one or three channels",
                shape_text(shape).text);
  TRY(picture_check_size(width, height));
  if (channels == 1 && !(is_uniform(preprocess->mean) && is_uniform(preprocess->deviation)))
    return fail(KILN_ERROR_SHAPE,
                "it is grey, but the preprocessing differs between colours; use the preset tf, unit or raw, or one "
                "number each for --mean and --std");
  *input = (ImageInput){(int32_t)width, (int32_t)height, (int32_t)channels, (int32_t)count, planar, has_batch + planar};
  return KILN_OK;
}

static void describe_term(Writer *text, const char *name, const float values[3], float neutral) {
  if (!is_uniform(values))
    write_format(text, ", %s %g,%g,%g", name, values[0], values[1], values[2]);
  else if (values[0] != neutral)
    write_format(text, ", %s %g", name, values[0]);
}

void preprocess_describe(const Preprocess *preprocess, int32_t channels, Writer *text) {
  write_format(text, "colour %s, fit %s", colour_names[channels == 1 ? COLOUR_GREY : preprocess->colour],
               fit_names[preprocess->fit]);
  if (preprocess->padding) write_format(text, ":%d", preprocess->padding);
  if (preprocess->multiple) write_format(text, ":%d", preprocess->multiple);
  const bool divides = fabsf(preprocess->scale) < 1;
  write_format(text, ", resize %s, scale %s%g", sampling_names[preprocess->sampling], divides ? "1/" : "",
               divides ? 1 / preprocess->scale : preprocess->scale);
  describe_term(text, "mean", preprocess->mean, 0);
  describe_term(text, "std", preprocess->deviation, 1);
  const PixelRange range = preprocess_range(preprocess, UINT8_MAX);
  if (preprocess_levels(preprocess) == LEVELS_STORED)
    write_format(text, " (of the levels as they are stored)");
  else
    write_format(text, " (%.4g to %.4g)", range.low, range.high);
}

kiln_status preprocess_require_scaling(const Preprocess *preprocess) {
  if (preprocess->scaling_known) return KILN_OK;
  Writer list = {0};
  for (size_t i = 0; i < COUNT_OF(presets); i++)
    write_format(&list, "\n  %-6s %s", preset_names[i], presets[i].meaning);
  error_record(KILN_ERROR_ARGUMENT,
               "the model does not say how its pixels were scaled in training. Give the model --scale, --mean and "
               "--std, or --preprocess with one of:%s",
               writer_text(&list));
  writer_free(&list);
  return KILN_ERROR_ARGUMENT;
}
