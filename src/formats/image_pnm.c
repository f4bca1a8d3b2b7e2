// Decodes the six Netpbm formats: bitmaps, grey maps and pixel maps, as text and as binary.
#include <ctype.h>
#include <string.h>

#include "formats/image.h"

// 0 at the end.
static uint8_t peek(const Reader *reader) { return reader->rest.size && !reader->failed ? reader->rest.data[0] : 0; }

static void skip_blanks(Reader *reader) {
  for (bool comment = false; peek(reader) && (comment || isspace(peek(reader)) || peek(reader) == '#');) {
    const uint8_t c = read_u8(reader);
    comment = c == '#' || (comment && c != '\n' && c != '\r');
  }
}

static int64_t read_decimal(Reader *reader, int most_digits) {
  skip_blanks(reader);
  if (!isdigit(peek(reader))) reader->failed = true;
  int64_t value = 0;
  for (int i = 0; i < most_digits && isdigit(peek(reader)); i++) value = value * 10 + (read_u8(reader) - '0');
  return value;
}

bool image_is_pnm(Span content) {
  Reader reader = {content};
  const uint8_t letter = read_u8(&reader), digit = read_u8(&reader), blank = peek(&reader);
  read_decimal(&reader, 18);
  return letter == 'P' && digit >= '1' && digit <= '6' && !isdigit(blank) && !reader.failed;
}

// In a bitmap, 1 is black.
static void read_packed_bits(Reader *reader, Image *image) {
  uint8_t *target = image->pixels;
  for (int32_t y = 0; y < image->height; y++) {
    const Span row = read_span(reader, ((size_t)image->width + 7) / 8);
    if (reader->failed) return;
    for (int32_t x = 0; x < image->width; x++) *target++ = row.data[x / 8] >> (7 - x % 8) & 1 ? 0 : 255;
  }
}

static int64_t read_sample(Reader *reader, int kind, int64_t white) {
  if (kind == 1) return 1 - read_decimal(reader, 1);
  if (kind < 4) return read_decimal(reader, 18);
  const int64_t first = read_u8(reader);
  return white < 256 ? first : first << 8 | read_u8(reader);
}

static void read_samples(Reader *reader, int kind, int64_t white, Image *image) {
  const size_t count = (size_t)image->width * (size_t)image->height * (size_t)image->channels;
  if (kind > 4 && white == 255) {
    const Span samples = read_span(reader, count);
    memcpy(image->pixels, samples.data, samples.size);
    return;
  }
  for (size_t i = 0; i < count && !reader->failed; i++) {
    const int64_t sample = read_sample(reader, kind, white);
    if (sample < 0 || sample > white)
      reader->failed = true;
    else if (image->max_level)
      ((uint16_t *)image->pixels)[i] = (uint16_t)sample;
    else
      image->pixels[i] = (uint8_t)((sample * 255 + white / 2) / white);
  }
}

kiln_status image_decode_pnm(Span content, Image *image) {
  Reader reader = {content};
  const int kind = read_span(&reader, 2).data[1] - '0';
  const int64_t width = read_decimal(&reader, 18), height = read_decimal(&reader, 18);
  const int64_t white = kind % 3 == 1 ? 1 : read_decimal(&reader, 18);
  if (!isspace(read_u8(&reader)) || white < 1 || white > 65535)
    return fail(KILN_ERROR_FORMAT, "the PNM header is damaged");
  image->max_level = white > UINT8_MAX ? (int32_t)white : 0;
  TRY(image_allocate(image, width, height, kind % 3 ? 1 : 3));
  if (kind == 4)
    read_packed_bits(&reader, image);
  else
    read_samples(&reader, kind, white, image);
  return reader.failed ? fail(KILN_ERROR_FORMAT, "the PNM image is truncated or damaged") : KILN_OK;
}
