// The geometry of frames, boxes and fits.
#include "preprocess/cuts.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/options.h"
#include "base/types.h"

PixelRecipe pixel_recipe(const Preprocess *preprocess, const ImageInput *input) {
  PixelRecipe recipe = {input->width,
                        input->height,
                        input->channels,
                        input->planar,
                        .grey = input->channels == 1 || preprocess->colour == COLOUR_GREY,
                        .reversed = preprocess->colour == COLOUR_BGR,
                        .padding = (float)preprocess->padding};
  sampling_set_rounding(preprocess->sampling, &recipe);
  for (int c = 0; c < 3; c++) {
    recipe.multiplier[c] = preprocess->scale / preprocess->deviation[c];
    recipe.offset[c] = -preprocess->mean[c] / preprocess->deviation[c];
  }
  return recipe;
}

kiln_status cutter_init(Cutter *cutter, const Preprocess *preprocess, const Shape *shape, kiln_type type) {
  ImageInput input;
  TRY(preprocess_image_input(preprocess, shape, &input));
  TRY(preprocess_require_scaling(preprocess));
  *cutter =
      (Cutter){*preprocess, pixel_recipe(preprocess, &input), !type_is_real(type), !input.width, !input.height, type};
  // The conversion to an integer truncates, and would take a level off a sum that falls just short of it.
  cutter->recipe.round_result |= cutter->fills_integers;
  return KILN_OK;
}

void cutter_free(Cutter *cutter) {
  for (size_t i = 0; i < cutter->tables.count; i++) tap_table_free(&cutter->tables.items[i]);
  free(cutter->tables.items);
  free(cutter->cuts.items);
}

static kiln_status check_depth(const kiln_frame *frame) {
  if (!frame->max_level) return KILN_OK;
  if (frame->max_level <= UINT8_MAX || frame->max_level > UINT16_MAX)
    return fail(KILN_ERROR_ARGUMENT, "the frame's max_level is 0 for 8 bits or else from 256 to 65535, not %lld",
                (long long)frame->max_level);
  if (frame->pixels == KILN_NV12 || frame->place != KILN_HOST)
    return fail(KILN_ERROR_UNSUPPORTED, "a frame of more than 8 bits must be grey, RGB, BGR or RGBA, in host memory");
  return KILN_OK;
}

kiln_status frame_check(const kiln_frame *given, kiln_frame *frame) {
  if (!given || given->struct_size < offsetof(kiln_frame, chroma) + sizeof given->chroma)
    return fail(KILN_ERROR_ARGUMENT, "the frame must start from KILN_FRAME_INIT");
  kiln_frame result;
  TRY(options_complete(given, &result, sizeof result));
  if ((unsigned)result.pixels > KILN_NV12 || (unsigned)result.place > KILN_DEVICE)
    return fail(KILN_ERROR_ARGUMENT, "the frame has an unknown pixel format or place");
  if (!result.data || result.width < 1 || result.height < 1)
    return fail(KILN_ERROR_ARGUMENT, "the frame needs data, a width and a height");
  TRY(check_depth(&result));
  TRY(picture_check_size(result.width, result.height));
  if (result.pixels == KILN_NV12 && (result.width % 2 || result.height % 2))
    return fail(KILN_ERROR_ARGUMENT, "an NV12 frame has an even width and height, not %dx%d", result.width,
                result.height);
  const size_t row_bytes =
      (size_t)result.width * (size_t)frame_pixel_bytes(result.pixels) * (result.max_level ? sizeof(uint16_t) : 1);
  if (result.stride == 0) result.stride = row_bytes;
  if (result.stride < row_bytes || result.stride > INT32_MAX)
    return fail(KILN_ERROR_ARGUMENT, "the frame's stride of %zu bytes does not suit rows of %zu bytes", result.stride,
                row_bytes);
  if (result.pixels == KILN_NV12 && !result.chroma)
    result.chroma = (const uint8_t *)result.data + (size_t)result.height * result.stride;
  *frame = result;
  return KILN_OK;
}

kiln_status boxes_check(const kiln_box *boxes, int32_t count) {
  if (count < 0) return fail(KILN_ERROR_ARGUMENT, "the number of boxes is negative");
  if (!boxes && count > 1)
    return fail(KILN_ERROR_ARGUMENT, "the %d boxes are NULL; the whole frame is NULL with a count of 1", count);
  return KILN_OK;
}

// Detectors often give boxes that reach over the edge.
static kiln_status clip(kiln_box box, const kiln_frame *frame, kiln_box *clipped) {
  const int64_t left = max64(box.x, 0), right = min64((int64_t)box.x + box.width, frame->width);
  const int64_t top = max64(box.y, 0), bottom = min64((int64_t)box.y + box.height, frame->height);
  if (right <= left || bottom <= top)
    return fail(KILN_ERROR_ARGUMENT, "%dx%d at (%d, %d) holds no pixel of the %dx%d frame", box.width, box.height,
                box.x, box.y, frame->width, frame->height);
  *clipped = (kiln_box){(int32_t)left, (int32_t)top, (int32_t)(right - left), (int32_t)(bottom - top)};
  return KILN_OK;
}

// The size of the input that takes this box.
static kiln_box input_for(const Cutter *cutter, kiln_box box) {
  const int64_t multiple = max64(cutter->preprocess.multiple, 1);
  return (kiln_box){0, 0, cutter->has_free_width ? (int32_t)round_up(box.width, multiple) : cutter->recipe.width,
                    cutter->has_free_height ? (int32_t)round_up(box.height, multiple) : cutter->recipe.height};
}

kiln_status cutter_fit(Cutter *cutter, const kiln_frame *frame, const kiln_box *box) {
  kiln_box source = {0, 0, frame->width, frame->height};
  if (box && clip(*box, frame, &source) != KILN_OK) return error_context("box 0");
  const kiln_box input = input_for(cutter, source);
  TRY(picture_check_size(input.width, input.height));
  cutter->recipe.width = input.width;
  cutter->recipe.height = input.height;
  return KILN_OK;
}

static kiln_status check_fit(const Cutter *cutter, kiln_box box) {
  const kiln_box input = input_for(cutter, box);
  const PixelRecipe *recipe = &cutter->recipe;
  if (input.width != recipe->width || input.height != recipe->height)
    return fail(
        KILN_ERROR_SHAPE,
        "this engine takes each picture at its own size, so one of %dx%d cannot share a batch with one of %dx%d; "
        "run them one at a time, or fix the size with --shape",
        input.width, input.height, recipe->width, recipe->height);
  if (cutter->preprocess.fit == FIT_PAD && (box.width > input.width || box.height > input.height))
    return fail(KILN_ERROR_SHAPE,
                "a picture of %dx%d cannot be padded to the input's %dx%d; --fit letterbox shrinks it", box.width,
                box.height, input.width, input.height);
  return KILN_OK;
}

// The largest box of the proportions of `like` in the middle of `outer`. `whole` is how a side is rounded.
static kiln_box inscribe(kiln_box outer, kiln_box like, double (*whole)(double)) {
  const double width = fmax(1, fmin(outer.width, whole((double)outer.height * like.width / like.height)));
  const double height = fmax(1, fmin(outer.height, whole((double)outer.width * like.height / like.width)));
  return (kiln_box){outer.x + (outer.width - (int32_t)width) / 2, outer.y + (outer.height - (int32_t)height) / 2,
                    (int32_t)width, (int32_t)height};
}

// A crop's size rounds down, as Keras's smart_resize does, and a letterbox's to the nearest, as Pillow's ImageOps.pad
// does.
static Cut place(const Cutter *cutter, kiln_box box) {
  const Fit fit = cutter->preprocess.fit;
  Cut cut = {box, {0, 0, cutter->recipe.width, cutter->recipe.height}};
  if (fit == FIT_PAD) cut.target = (kiln_box){0, 0, box.width, box.height};
  if (fit == FIT_LETTERBOX) cut.target = inscribe(cut.target, box, rint);
  if (fit == FIT_CENTRE_CROP || fit == FIT_BOTTOM_CROP) cut.source = inscribe(box, cut.target, floor);
  if (fit == FIT_BOTTOM_CROP) cut.source.y = box.y + box.height - cut.source.height;
  cut.down_first = sampling_sums_down_first(cutter->preprocess.sampling, &cut);
  return cut;
}

// Boxes and pictures are often square, or of one size, so a recent table of this call may serve again.
static kiln_status find_taps(Cutter *cutter, Axis axis, size_t *used, Taps *taps) {
  enum { RECENT_TABLES = 32 };
  size_t index = *used > RECENT_TABLES ? *used - RECENT_TABLES : 0;
  while (index < *used && !axis_equal(cutter->tables.items[index].axis, axis)) index++;
  if (index == cutter->tables.count) TRY(LIST_PUSH(&cutter->tables, (TapTable){{0}}));
  if (index == *used) ++*used;
  TRY(tap_table_fill(&cutter->tables.items[index], cutter->preprocess.sampling, axis));
  *taps = cutter->tables.items[index].taps;
  return KILN_OK;
}

static kiln_status add_cut(Cutter *cutter, const kiln_frame *frame, kiln_box box, size_t *used) {
  TRY(check_fit(cutter, box));
  Cut cut = place(cutter, box);
  cut.frame = frame;
  const bool enlarging = cut.target.width > cut.source.width || cut.target.height > cut.source.height;
  TRY(find_taps(cutter, (Axis){cut.source.width, cut.target.width, enlarging}, used, &cut.across));
  TRY(find_taps(cutter, (Axis){cut.source.height, cut.target.height, enlarging}, used, &cut.down));
  return LIST_PUSH(&cutter->cuts, cut);
}

kiln_status cutter_plan(Cutter *cutter, const kiln_frame *frame, const kiln_box *boxes, int32_t box_count) {
  TRY(boxes_check(boxes, box_count));
  size_t used = 0;
  cutter->cuts.count = 0;
  for (int32_t i = 0; i < box_count; i++) {
    kiln_box box = {0, 0, frame->width, frame->height};
    if (boxes && clip(boxes[i], frame, &box) != KILN_OK) return error_context("box %d", i);
    TRY(add_cut(cutter, frame, box, &used));
  }
  return KILN_OK;
}

kiln_status cutter_plan_frames(Cutter *cutter, const kiln_frame *frames, int32_t count) {
  size_t used = 0;
  cutter->cuts.count = 0;
  for (const kiln_frame *frame = frames; frame < frames + count; frame++)
    TRY(add_cut(cutter, frame, (kiln_box){0, 0, frame->width, frame->height}, &used));
  return KILN_OK;
}
