// Tells image formats apart, and turns decoded pictures upright.
#include "formats/image.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/file.h"
#include "preprocess/preprocess.h"

static bool is_jpeg(Span content) { return span_starts_with(content, "\xff\xd8\xff", 3); }
static bool is_png(Span content) { return span_starts_with(content, "\x89PNG", 4); }

static const struct Decoder {
  bool (*detect)(Span content);
  kiln_status (*decode)(Span content, Image *image);
} decoders[] = {{is_jpeg, image_decode_jpeg},
                {is_png, image_decode_png},
                {image_is_bmp, image_decode_bmp},
                {image_is_pnm, image_decode_pnm}};

static const struct Decoder *find_decoder(Span content) {
  for (size_t i = 0; i < COUNT_OF(decoders); i++)
    if (decoders[i].detect(content)) return &decoders[i];
  return NULL;
}

int kiln_is_image_file(const char *path) { return find_decoder(file_read_start(path, &(FileStart){0})) != NULL; }

static kiln_status fail_foreign(Span content) {
  static const struct {
    size_t offset;
    const char *mark, *name;
  } others[] = {
      {0, "GIF8", "GIF"}, {8, "WEBP", "WebP"}, {0, "II*", "TIFF"}, {4, "ftyphei", "HEIC"}, {4, "ftypavif", "AVIF"}};
  if (content.size == 0) return fail(KILN_ERROR_FORMAT, "it is empty");
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    Reader reader = {content};
    read_span(&reader, others[i].offset);
    if (span_equals(read_span(&reader, strlen(others[i].mark)), others[i].mark))
      return fail(KILN_ERROR_UNSUPPORTED, "it is a %s image; convert it to JPEG, PNG, BMP or PNM", others[i].name);
  }
  return fail(KILN_ERROR_FORMAT,
              "it is not a JPEG, PNG, BMP or PNM image; convert it, or save numbers with numpy.save");
}

kiln_status image_allocate(Image *image, int64_t width, int64_t height, int channels) {
  if (width < 1 || height < 1) return fail(KILN_ERROR_FORMAT, "the image has no pixels");
  TRY(picture_check_size(width, height));
  image->width = (int32_t)width;
  image->height = (int32_t)height;
  image->channels = channels;
  image->pixels = heap_aligned((size_t)(width * height) * image_pixel_bytes(image));
  return image->pixels ? KILN_OK : error_status();
}

// 0 past the end.
static uint32_t tiff_number(Span tiff, size_t offset, size_t size) {
  uint32_t value = 0;
  if (offset + size > tiff.size) return 0;
  for (size_t i = 0; i < size; i++) value = value << 8 | tiff.data[offset + (tiff.data[0] == 'M' ? i : size - 1 - i)];
  return value;
}

int image_exif_orientation(Span tiff) {
  enum { TIFF_MAGIC = 42, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x112, TYPE_LONG = 4 };
  if (tiff_number(tiff, 2, 2) != TIFF_MAGIC) return 0;
  const size_t directory = tiff_number(tiff, 4, 4), count = tiff_number(tiff, directory, 2);
  for (size_t i = 0; i < count; i++) {
    const size_t entry = directory + 2 + i * ENTRY_BYTES;
    if (tiff_number(tiff, entry, 2) != ORIENTATION_TAG) continue;
    const uint32_t orientation = tiff_number(tiff, entry + 8, tiff_number(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2);
    return orientation <= 8 ? (int)orientation : 0;
  }
  return 0;
}

static kiln_status turn_upright(Image *image) {
  // How the stored picture is read: with its axes swapped, from its right, and from its bottom.
  static const struct Turn {
    bool swap, from_right, from_bottom;
  } turns[] = {[2] = {0, 1, 0}, [3] = {0, 1, 1}, [4] = {0, 0, 1}, [5] = {1, 0, 0},
               [6] = {1, 0, 1}, [7] = {1, 1, 1}, [8] = {1, 1, 0}};
  if (image->orientation < 2) return KILN_OK;
  const struct Turn turn = turns[image->orientation];
  Image upright = {.max_level = image->max_level};
  TRY(image_allocate(&upright, turn.swap ? image->height : image->width, turn.swap ? image->width : image->height,
                     image->channels));
  const size_t pixel_bytes = image_pixel_bytes(image);
  uint8_t *target = upright.pixels;
  for (int64_t y = 0; y < upright.height; y++) {
    for (int64_t x = 0; x < upright.width; x++) {
      int64_t column = turn.swap ? y : x, row = turn.swap ? x : y;
      if (turn.from_right) column = image->width - 1 - column;
      if (turn.from_bottom) row = image->height - 1 - row;
      const uint8_t *source = image->pixels + (size_t)(row * image->width + column) * pixel_bytes;
      for (size_t i = 0; i < pixel_bytes; i++) *target++ = source[i];
    }
  }
  free(image->pixels);
  *image = upright;
  return KILN_OK;
}

kiln_status image_decode(Span content, Image *image) {
  const struct Decoder *decoder = find_decoder(content);
  if (!decoder) return fail_foreign(content);
  const kiln_status status = decoder->decode(content, image);
  if (status == KILN_ERROR_FORMAT) return fail(status, "%s; copy or save it again", kiln_error_message());
  return status == KILN_OK ? turn_upright(image) : status;
}

kiln_status kiln_image_read(const char *path, kiln_frame *image) {
  Span content = {0};
  Image decoded = {0};
  kiln_status status = file_read(path, &content);
  if (status == KILN_OK) status = image_decode(content, &decoded);
  file_release(&content);
  if (status != KILN_OK) {
    free(decoded.pixels);
    return error_context("%s", path);
  }
  *image = (kiln_frame){sizeof(kiln_frame),
                        decoded.pixels,
                        decoded.width,
                        decoded.height,
                        .pixels = decoded.channels == 1 ? KILN_GREY : KILN_RGB,
                        .max_level = decoded.max_level};
  return KILN_OK;
}

void kiln_image_free(kiln_frame *image) {
  free((void *)image->data);
  image->data = NULL;
}
