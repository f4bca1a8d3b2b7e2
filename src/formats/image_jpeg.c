// Decodes JPEG with libjpeg, treating damage as an error where libjpeg would paint grey.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "base/limits.h"
#include "formats/image.h"

// These two need <stdio.h>, and this order.
#include <jpeglib.h>

#include <jerror.h>

typedef struct Decoder {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr errors;
  jmp_buf escape;
  bool lacks_end_marker;
} Decoder;

static void on_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  const kiln_status status = jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? KILN_ERROR_MEMORY : KILN_ERROR_FORMAT;
  error_record(status, "the JPEG cannot be decoded: %s", message);
  longjmp(((Decoder *)jpeg)->escape, 1);
}

static void on_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  // libjpeg supplies a missing end marker, and complains again if it then runs short of data in the middle of a scan.
  if (code == JWRN_JPEG_EOF) {
    ((Decoder *)jpeg)->lacks_end_marker = true;
    return;
  }
  // Cameras write these oddities into sound files.
  if (level < 0 && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM && code != JWRN_NOT_SEQUENTIAL) on_error(jpeg);
}

// A marker is 0xff and a code, which is followed by the length of its segment unless it stands alone.
static size_t count_scans(Span content) {
  enum { FIRST_SEGMENT = 0x02, START_OF_IMAGE = 0xd8, START_OF_SCAN = 0xda };
  size_t scans = 0;
  for (size_t at = 0; at + 4 <= content.size;) {
    const uint8_t *marker = memchr(content.data + at, 0xff, content.size - at - 3);
    if (!marker || marker[1] == JPEG_EOI) break;
    const uint8_t code = marker[1];
    const bool alone = code < FIRST_SEGMENT || code == 0xff || (code >= JPEG_RST0 && code <= START_OF_IMAGE);
    at = (size_t)(marker - content.data) + (alone ? 1 : 2 + (size_t)(marker[2] << 8 | marker[3]));
    scans += code == START_OF_SCAN;
  }
  return scans;
}

// libjpeg does not notice a file that ends between two scans, nor one that ends inside an arithmetic-coded scan.
static bool has_every_scan(const struct jpeg_decompress_struct *jpeg) {
  bool whole = !jpeg->arith_code;
  for (int c = 0; c < jpeg->num_components; c++) {
    whole = whole && jpeg->comp_info[c].quant_table;  // which a component gets with its first scan
    for (int k = 0; jpeg->progressive_mode && k < DCTSIZE2; k++) whole = whole && jpeg->coef_bits[c][k] == 0;
  }
  return whole;
}

static int find_orientation(const struct jpeg_decompress_struct *jpeg) {
  static const char exif[6] = "Exif";
  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
    if (span_starts_with((Span){marker->data, marker->data_length}, exif, sizeof exif))
      return image_exif_orientation((Span){marker->data + sizeof exif, marker->data_length - sizeof exif});
  return 0;
}

// In place. Adobe's files hold each ink inverted.
static void inks_to_rgb(Image *image, bool inverted) {
  const unsigned flip = inverted ? 0 : 255;
  for (size_t i = 0; i < (size_t)image->width * (size_t)image->height; i++) {
    const unsigned light = image->pixels[4 * i + 3] ^ flip;
    for (size_t c = 0; c < 3; c++)
      image->pixels[3 * i + c] = (uint8_t)(((image->pixels[4 * i + c] ^ flip) * light + 127) / 255);
  }
  image->channels = 3;
}

static kiln_status decode(Decoder *decoder, Span content, Image *image) {
  struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
  if (setjmp(decoder->escape)) return error_status();
  jpeg_create_decompress(jpeg);
  jpeg_mem_src(jpeg, (unsigned char *)content.data, content.size);
  jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(jpeg, TRUE);
  if (jpeg->out_color_space == JCS_UNKNOWN) return fail(KILN_ERROR_UNSUPPORTED, "the JPEG is not grey, RGB or CMYK");
  image->orientation = find_orientation(jpeg);
  TRY(image_allocate(image, jpeg->image_width, jpeg->image_height, jpeg->num_components));
  if (jpeg_has_multiple_scans(jpeg) && count_scans(content) > LIMIT_JPEG_SCANS)
    return fail(KILN_ERROR_LIMIT, "the JPEG has more scans than the limit of %d; save it again", LIMIT_JPEG_SCANS);
  jpeg_start_decompress(jpeg);
  while (jpeg->output_scanline < jpeg->output_height) {
    JSAMPROW row = image->pixels + (size_t)jpeg->output_scanline * (size_t)image->width * (size_t)image->channels;
    jpeg_read_scanlines(jpeg, &row, 1);
  }
  if (image->channels == 4) inks_to_rgb(image, jpeg->saw_Adobe_marker);
  const bool is_whole = has_every_scan(jpeg);
  jpeg_finish_decompress(jpeg);
  return is_whole || !decoder->lacks_end_marker ? KILN_OK : fail(KILN_ERROR_FORMAT, "the JPEG is truncated");
}

kiln_status image_decode_jpeg(Span content, Image *image) {
  Decoder decoder = {0};
  decoder.jpeg.err = jpeg_std_error(&decoder.errors);
  decoder.errors.error_exit = on_error;
  decoder.errors.emit_message = on_message;
  const kiln_status status = decode(&decoder, content, image);
  jpeg_destroy_decompress(&decoder.jpeg);
  return status;
}
