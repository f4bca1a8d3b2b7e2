// What the image decoders share. Their callers use <kiln/unstable/files.h>.
#ifndef KILN_FORMATS_IMAGE_H
#define KILN_FORMATS_IMAGE_H

#include <kiln/unstable/files.h>

#include "base/bytes.h"

// Dense rows of grey or RGB pixels, on the heap. The caller of a decoder frees them, even after a failure.
typedef struct Image {
  uint8_t *pixels;
  int32_t width, height, channels;
  int32_t max_level;  // as in kiln_frame; a decoder sets it before it allocates
  int orientation;    // as in EXIF: 2 to 8 when the picture is not upright
} Image;

static inline size_t image_pixel_bytes(const Image *image) {
  return (size_t)image->channels * (image->max_level ? sizeof(uint16_t) : 1);
}

// Takes any of the formats, and turns the picture upright.
kiln_status image_decode(Span content, Image *image);

kiln_status image_allocate(Image *image, int64_t width, int64_t height, int channels);
// From the TIFF structure of an EXIF block; 0 when it has none.
int image_exif_orientation(Span tiff);

kiln_status image_decode_jpeg(Span content, Image *image);
kiln_status image_decode_png(Span content, Image *image);
bool image_is_bmp(Span content);
kiln_status image_decode_bmp(Span content, Image *image);
bool image_is_pnm(Span content);
kiln_status image_decode_pnm(Span content, Image *image);

#endif
