// Converts rows of pixels, four at a time.
#include "preprocess/rows.h"

#include "preprocess/quad.h"

static void store_colours(uint8_t *target, IntQuad red, IntQuad green, IntQuad blue) {
  const IntQuad pixels = red | green << 8 | blue << 16;
  memcpy(target, &pixels, sizeof pixels);
}

static void grey_to_colours(const uint8_t *source, size_t width, uint8_t *target) {
  for (size_t x = 0; x < width; x += 4) {
    const IntQuad level = widen_bytes(source + x);
    store_colours(target + 4 * x, level, level, level);
  }
}

// The sums stay below 2^24, so floats hold them exactly.
static void colours_to_grey(const uint8_t *source, RowFormat format, size_t width, uint8_t *target) {
  const size_t step = (size_t)format.pixel_bytes;
  const float first = format.blue_first ? GREY_BLUE : GREY_RED, last = format.blue_first ? GREY_RED : GREY_BLUE;
  for (size_t x = 0; x < width; x += 4, source += 4 * step) {
    const IntQuad pixels = {load_word(source), load_word(source + step), load_word(source + 2 * step),
                            load_word(source + 3 * step)};
    const Quad sum = quad_from_ints(pixels & 255) * first + quad_from_ints(pixels >> 8 & 255) * (float)GREY_GREEN +
                     quad_from_ints(pixels >> 16 & 255) * last;
    const int32_t levels = narrow_to_bytes((quad_truncate(sum) + 32768) >> 16);
    memcpy(target + x, &levels, sizeof levels);
  }
}

static void nv12_quad(const uint8_t *luma, const uint8_t *chroma, uint8_t *target) {
  const Quad y = quad_clamp(quad_from_bytes(luma) - 16.0f) * NV12_LUMA, pairs = quad_from_bytes(chroma) - 128.0f;
  const Quad u = {pairs[0], pairs[0], pairs[2], pairs[2]}, v = {pairs[1], pairs[1], pairs[3], pairs[3]};
  store_colours(target, quad_levels(y + v * NV12_RED_V), quad_levels(y + u * NV12_GREEN_U + v * NV12_GREEN_V),
                quad_levels(y + u * NV12_BLUE_U));
}

// Two pixels share a pair of chroma bytes, so the conversion starts at an even column.
static const uint8_t *nv12_to_colours(const RowReader *reader, int32_t y, uint8_t *target) {
  const kiln_frame *frame = reader->frame;
  const size_t skipped = (size_t)reader->x % 2, start = (size_t)reader->x - skipped,
               width = (size_t)reader->width + skipped;
  const uint8_t *luma = (const uint8_t *)frame->data + (size_t)y * frame->stride + start;
  const uint8_t *chroma = (const uint8_t *)frame->chroma + (size_t)y / 2 * frame->stride + start;
  size_t x = 0;
  for (; x + 4 <= width; x += 4) nv12_quad(luma + x, chroma + x, target + 4 * x);
  uint8_t last_luma[4] = {0}, last_chroma[4] = {0};
  memcpy(last_luma, luma + x, width - x);
  memcpy(last_chroma, chroma + x, (width - x + 1) / 2 * 2);
  nv12_quad(last_luma, last_chroma, target + 4 * x);
  return target + 4 * skipped;
}

// Near the frame's end the slack would lie outside the caller's memory, so such a row is copied.
static const uint8_t *stored_row(const RowReader *reader, int32_t y, uint8_t *copy) {
  const kiln_frame *frame = reader->frame;
  const size_t pixel = (size_t)frame_pixel_bytes(frame->pixels), bytes = (size_t)reader->width * pixel;
  const size_t start = (size_t)y * frame->stride + (size_t)reader->x * pixel;
  const size_t end = (size_t)(frame->height - 1) * frame->stride + (size_t)frame->width * pixel;
  const uint8_t *row = (const uint8_t *)frame->data + start;
  return start + bytes + ROW_SLACK <= end ? row : memcpy(copy, row, bytes);
}

static RowFormat stored_format(kiln_pixels pixels) {
  return (RowFormat){pixels == KILN_NV12 ? 4 : frame_pixel_bytes(pixels), pixels == KILN_BGR};
}

RowFormat row_format(const RowReader *reader) {
  if (reader->grey) return (RowFormat){1};
  return reader->frame->pixels == KILN_GREY ? (RowFormat){4} : stored_format(reader->frame->pixels);
}

const uint8_t *row_read(const RowReader *reader, int32_t y) {
  const kiln_pixels pixels = reader->frame->pixels;
  const uint8_t *row =
      pixels == KILN_NV12 ? nv12_to_colours(reader, y, reader->scratch) : stored_row(reader, y, reader->scratch);
  if (reader->grey == (pixels == KILN_GREY)) return row;
  uint8_t *converted = reader->scratch + row_scratch_bytes(reader->width) / 2;
  if (reader->grey)
    colours_to_grey(row, stored_format(pixels), (size_t)reader->width, converted);
  else
    grey_to_colours(row, (size_t)reader->width, converted);
  return converted;
}
