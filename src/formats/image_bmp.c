// Decodes Windows bitmaps: with a palette, run-length coded, or with 16 to 32 bits a pixel.
#include <stdlib.h>
#include <string.h>

#include "formats/image.h"

enum { FILE_HEADER_BYTES = 14, CORE_HEADER_BYTES = 12, INFO_HEADER_BYTES = 40, LARGEST_HEADER_BYTES = 124 };
enum { PLAIN, RUNS_OF_8_BITS, RUNS_OF_4_BITS, BIT_FIELDS };

typedef struct Bitmap {
  int64_t width, height;  // a positive height means that the bottom row comes first
  uint32_t bits, compression;
  uint32_t masks[3];
  uint8_t palette[256][3];
  Span data;
} Bitmap;

// 0 past the end.
static uint32_t number_at(Span content, size_t offset, size_t size) {
  uint32_t value = 0;
  if (offset + size <= content.size) memcpy(&value, content.data + offset, size);
  return value;
}

bool image_is_bmp(Span content) {
  const uint32_t header = number_at(content, FILE_HEADER_BYTES, 4);
  return span_starts_with(content, "BM", 2) &&
         (header == CORE_HEADER_BYTES || (header >= INFO_HEADER_BYTES && header <= LARGEST_HEADER_BYTES));
}

static kiln_status fail_damaged(void) { return fail(KILN_ERROR_FORMAT, "the BMP image is truncated or damaged"); }

static bool coding_is_known(uint32_t compression, uint32_t bits) {
  static const uint32_t known[][2] = {{PLAIN, 1},       {PLAIN, 4},      {PLAIN, 8},          {PLAIN, 16},
                                      {PLAIN, 24},      {PLAIN, 32},     {RUNS_OF_8_BITS, 8}, {RUNS_OF_4_BITS, 4},
                                      {BIT_FIELDS, 16}, {BIT_FIELDS, 32}};
  for (size_t i = 0; i < COUNT_OF(known); i++)
    if (compression == known[i][0] && bits == known[i][1]) return true;
  return false;
}

static kiln_status parse_header(Span content, Bitmap *bitmap) {
  const size_t start = number_at(content, 10, 4), header_end = FILE_HEADER_BYTES + number_at(content, 14, 4);
  if (start < header_end || start > content.size) return fail_damaged();
  const bool core = header_end == FILE_HEADER_BYTES + CORE_HEADER_BYTES;
  bitmap->width = (int32_t)number_at(content, 18, core ? 2 : 4);
  bitmap->height = (int32_t)(core ? number_at(content, 20, 2) : number_at(content, 22, 4));
  bitmap->bits = number_at(content, core ? 24 : 28, 2);
  bitmap->compression = core ? PLAIN : number_at(content, 30, 4);
  bitmap->data = (Span){content.data + start, content.size - start};
  if (!coding_is_known(bitmap->compression, bitmap->bits))
    return fail(KILN_ERROR_UNSUPPORTED, "the BMP image has compression %u with %u bits a pixel; convert it to PNG",
                bitmap->compression, bitmap->bits);
  for (size_t c = 0; c < 3; c++) {
    const uint32_t plain = bitmap->bits == 16 ? 0x7c00u >> 5 * c : 0xff0000u >> 8 * c;
    bitmap->masks[c] = bitmap->compression == BIT_FIELDS ? number_at(content, 54 + 4 * c, 4) : plain;
    if (bitmap->masks[c] == 0) return fail_damaged();
  }
  const size_t entry = core ? 3 : 4;
  for (size_t i = 0; i < COUNT_OF(bitmap->palette) && header_end + (i + 1) * entry <= start; i++)
    for (size_t c = 0; c < 3; c++) bitmap->palette[i][c] = content.data[header_end + i * entry + 2 - c];
  return KILN_OK;
}

static uint8_t *pixel_at(const Bitmap *bitmap, const Image *image, int64_t x, int64_t stored_row) {
  return image->pixels + ((bitmap->height > 0 ? image->height - 1 - stored_row : stored_row) * image->width + x) * 3;
}

static const uint8_t *palette_colour(const Bitmap *bitmap, const uint8_t *indices, size_t position) {
  const size_t bit = position * bitmap->bits;
  return bitmap->palette[indices[bit / 8] >> (8 - bitmap->bits - bit % 8) & ((1u << bitmap->bits) - 1)];
}

static kiln_status decode_rows(const Bitmap *bitmap, Image *image) {
  const size_t stride = ((size_t)image->width * bitmap->bits + 31) / 32 * 4, bytes = bitmap->bits / 8;
  if (stride * (size_t)image->height > bitmap->data.size) return fail_damaged();
  for (int64_t y = 0; y < image->height; y++) {
    const Span row = {bitmap->data.data + (size_t)y * stride, stride};
    uint8_t *target = pixel_at(bitmap, image, 0, y);
    for (size_t x = 0; x < (size_t)image->width; x++, target += 3) {
      if (bitmap->bits <= 8) {
        memcpy(target, palette_colour(bitmap, row.data, x), 3);
        continue;
      }
      const uint64_t pixel = number_at(row, x * bytes, bytes);
      for (size_t c = 0; c < 3; c++) target[c] = (uint8_t)((pixel & bitmap->masks[c]) * 255 / bitmap->masks[c]);
    }
  }
  return KILN_OK;
}

// Pairs of bytes: a count and the indices to repeat, or a zero and a command.
static kiln_status decode_runs(const Bitmap *bitmap, Image *image) {
  enum { END_OF_ROW, END_OF_PICTURE, MOVE };
  for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++)
    memcpy(image->pixels + 3 * i, bitmap->palette[0], 3);
  Reader reader = {bitmap->data};
  for (int64_t x = 0, y = 0; y < image->height;) {
    const uint8_t repeats = read_u8(&reader), code = read_u8(&reader);
    const bool literal = repeats == 0 && code > MOVE;
    const Span indices = read_span(&reader, literal ? ((size_t)code * bitmap->bits + 15) / 16 * 2 : 0);
    if (reader.failed) return fail_damaged();
    for (size_t i = 0; i < (literal ? code : repeats) && x < image->width; i++, x++)
      memcpy(pixel_at(bitmap, image, x, y),
             literal ? palette_colour(bitmap, indices.data, i) : palette_colour(bitmap, &code, i % (8 / bitmap->bits)),
             3);
    if (repeats || literal) continue;
    if (code == END_OF_PICTURE) break;
    x = code == MOVE ? x + read_u8(&reader) : 0;
    y += code == MOVE ? read_u8(&reader) : 1;
  }
  return KILN_OK;
}

kiln_status image_decode_bmp(Span content, Image *image) {
  Bitmap bitmap = {0};
  TRY(parse_header(content, &bitmap));
  TRY(image_allocate(image, bitmap.width, llabs(bitmap.height), 3));
  const bool runs = bitmap.compression == RUNS_OF_8_BITS || bitmap.compression == RUNS_OF_4_BITS;
  return runs ? decode_runs(&bitmap, image) : decode_rows(&bitmap, image);
}
