// Scales arrays of pixels, with the arithmetic of backends/frame.h and no resize.
#include "preprocess/arrays.h"

#include "base/types.h"
#include "preprocess/cuts.h"
#include "preprocess/quad.h"

static bool is_real_image(const Preprocess *preprocess, const Node *input, ImageInput *image) {
  return node_is_real(input) && preprocess_image_input(preprocess, &input->shape, image) == KILN_OK;
}

static bool holds_levels(const Preprocess *preprocess, kiln_type type) {
  return type == KILN_UINT8 || (type == KILN_UINT16 && preprocess_levels(preprocess) == LEVELS_STORED);
}

static bool find_pixels(const Preprocess *preprocess, const Node *input, kiln_type type, ImageInput *image) {
  return preprocess->scaling_known && holds_levels(preprocess, type) && is_real_image(preprocess, input, image);
}

bool array_is_pixels(const Preprocess *preprocess, const Node *input, kiln_type type) {
  return find_pixels(preprocess, input, type, &(ImageInput){0});
}

PixelRecipe array_recipe(const Preprocess *preprocess, const Node *input) {
  ImageInput image = {0};
  is_real_image(preprocess, input, &image);
  return pixel_recipe(preprocess, &image);
}

kiln_status array_check_type(const Preprocess *preprocess, const Node *input, kiln_type type) {
  const bool scales = preprocess_changes_levels(preprocess), recolours = preprocess->colour != COLOUR_RGB;
  ImageInput image;
  if (!type_is_integer(type) || !(scales || recolours) || !is_real_image(preprocess, input, &image)) return KILN_OK;
  if (!scales && image.channels == 1) return KILN_OK;
  TRY(preprocess_require_scaling(preprocess));
  if (holds_levels(preprocess, type)) return KILN_OK;
  return fail(KILN_ERROR_SHAPE,
              "an array of %s may hold pixels or values that are preprocessed already; give pixels as %s, and "
              "preprocessed values as float32",
              type_name(type), holds_levels(preprocess, KILN_UINT16) ? "uint8 or uint16" : "uint8, from 0 to 255");
}

static void store_quad(float *target, Quad quad) { memcpy(target, &quad, sizeof quad); }

static void scale_plane(const uint8_t *levels, size_t count, float multiplier, float offset, float *values) {
  size_t i = 0;
  for (; i + 4 <= count; i += 4) store_quad(values + i, quad_from_bytes(levels + i) * multiplier + offset);
  for (; i < count; i++) values[i] = (float)levels[i] * multiplier + offset;
}

// A quad holds a pixel and the first level of the next, whose place the next store fills again.
static inline __attribute__((always_inline)) void scale_colours(const PixelRecipe *recipe, bool reversed,
                                                                const uint8_t *levels, size_t count, float *values) {
  const Quad multiplier = {recipe->multiplier[0], recipe->multiplier[1], recipe->multiplier[2]};
  const Quad offset = {recipe->offset[0], recipe->offset[1], recipe->offset[2]};
  size_t i = 0;
  for (; i + 4 <= count; i += 3) {
    const Quad pixel = quad_from_bytes(levels + i);
    store_quad(values + i, (reversed ? (Quad){pixel[2], pixel[1], pixel[0], pixel[3]} : pixel) * multiplier + offset);
  }
  for (size_t c = 0; c < 3; c++) values[i + c] = (float)levels[i + (reversed ? 2 - c : c)] * multiplier[c] + offset[c];
}

static bool treats_channels_alike(const PixelRecipe *recipe) {
  bool alike = !recipe->reversed;
  for (int c = 1; c < 3; c++)
    alike = alike && recipe->multiplier[c] == recipe->multiplier[0] && recipe->offset[c] == recipe->offset[0];
  return alike;
}

// The usual case: one image, from bytes to float32, with no mixing of channels.
static void scale_bytes(const PixelRecipe *recipe, const uint8_t *levels, size_t area, float *values) {
  if (recipe->channels == 1 || treats_channels_alike(recipe))
    scale_plane(levels, area * (size_t)recipe->channels, recipe->multiplier[0], recipe->offset[0], values);
  else if (recipe->planar)
    for (size_t c = 0; c < 3; c++)
      scale_plane(levels + (recipe->reversed ? 2 - c : c) * area, area, recipe->multiplier[c], recipe->offset[c],
                  values + c * area);
  else if (recipe->reversed)
    scale_colours(recipe, true, levels, 3 * area, values);
  else
    scale_colours(recipe, false, levels, 3 * area, values);
}

static void scale_any(const PixelRecipe *recipe, kiln_type from, const uint8_t *levels, size_t area, kiln_type to,
                      uint8_t *values) {
  const size_t channels = (size_t)recipe->channels, from_size = type_size(from), to_size = type_size(to);
  const size_t channel_step = recipe->planar ? area : 1, pixel_step = recipe->planar ? 1 : channels;
  for (size_t i = 0; i < area; i++) {
    uint32_t pixel[3] = {0};
    for (size_t c = 0; c < channels; c++)
      pixel[c] = load_level(levels + (i * pixel_step + c * channel_step) * from_size, from_size);
    if (recipe->grey && channels == 3) pixel[0] = grey_level(pixel[0], pixel[1], pixel[2]);
    for (size_t c = 0; c < channels; c++) {
      const uint32_t level = pixel[recipe->grey ? 0 : recipe->reversed ? 2 - c : c];
      const double value = (float)level * recipe->multiplier[c] + recipe->offset[c];
      elements_from_doubles(to, &value, 1, values + (i * pixel_step + c * channel_step) * to_size);
    }
  }
}

void array_to_input(const Preprocess *preprocess, const Node *input, kiln_type type, const void *array, void *values,
                    size_t count) {
  ImageInput image;
  if (!find_pixels(preprocess, input, type, &image)) {
    elements_convert(type, array, input->type, values, count);
    return;
  }
  const PixelRecipe recipe = pixel_recipe(preprocess, &image);
  const size_t area = (size_t)image.width * (size_t)image.height;
  const bool is_usual = type == KILN_UINT8 && input->type == KILN_FLOAT32 && !(recipe.grey && image.channels == 3);
  for (size_t first = 0; first < count; first += area * (size_t)image.channels) {
    const uint8_t *levels = (const uint8_t *)array + first * type_size(type);
    if (is_usual)
      scale_bytes(&recipe, levels, area, (float *)values + first);
    else
      scale_any(&recipe, type, levels, area, input->type, (uint8_t *)values + first * type_size(input->type));
  }
}
