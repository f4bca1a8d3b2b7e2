// Reads and writes PNG with libpng. Samples keep their stored values: gamma and alpha are ignored, as in training.
#include <png.h>
#include <string.h>

#include "base/file.h"
#include "formats/image.h"
#include "preprocess/preprocess.h"

static void on_error(png_structp png, png_const_charp message) {
  error_record(KILN_ERROR_FORMAT, "the PNG cannot be %s: %s", (const char *)png_get_error_ptr(png), message);
  png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) { (void)png, (void)message; }

typedef struct Source {
  Reader reader;
  size_t pixel_room;  // how many more bytes of compressed pixels may be read
  bool has_all_rows;
} Source;

// Some writers leave out the last chunk, which is always the same twelve bytes. Any other end may have cost pixels, or
// the orientation.
static void complete_last_chunk(png_structp png, Source *source) {
  static const uint8_t last_chunk[] = {0, 0, 0, 0, 'I', 'E', 'N', 'D', 0xae, 0x42, 0x60, 0x82};
  const Span rest = source->reader.rest;
  if (source->has_all_rows && png_get_io_state(png) & PNG_IO_CHUNK_HDR && rest.size < sizeof last_chunk &&
      memcmp(rest.data, last_chunk, rest.size) == 0)
    source->reader.rest = (Span){last_chunk, sizeof last_chunk};
}

static void on_read(png_structp png, png_bytep data, size_t size) {
  enum { PIXELS_TAG = 0x49444154 };  // "IDAT"
  Source *source = png_get_io_ptr(png);
  complete_last_chunk(png, source);
  const Span span = read_span(&source->reader, size);
  if (source->reader.failed) png_error(png, "it is truncated");
  if (png_get_io_chunk_type(png) == PIXELS_TAG) {
    if (size > source->pixel_room) png_error(png, "it holds far more pixels than its size declares");
    source->pixel_room -= size;
  }
  memcpy(data, span.data, span.size);
}

// Text and colour profiles are compressed, and libpng would unpack gigabytes of them.
static void skip_all_but_orientation(png_structp png) {
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
#ifdef PNG_eXIf_SUPPORTED
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
#endif
}

// libpng also unpacks whatever follows the last row, so that row gets only the room that it could need.
static void read_rows(png_structp png, int passes, size_t stored_row_bytes, Image *image) {
  enum { SLACK_BYTES = 64 << 10 };
  Source *source = png_get_io_ptr(png);
  for (int pass = 0; pass < passes; pass++) {
    for (size_t y = 0; y < (size_t)image->height; y++) {
      if (pass == passes - 1 && y == (size_t)image->height - 1)
        source->pixel_room = stored_row_bytes / 8 * 9 + SLACK_BYTES;
      png_read_row(png, image->pixels + y * (size_t)image->width * image_pixel_bytes(image), NULL);
    }
  }
  source->has_all_rows = true;
}

static int find_orientation(png_structp png, png_infop info) {
#ifdef PNG_eXIf_SUPPORTED
  png_uint_32 size;
  png_bytep exif;
  if (png_get_eXIf_1(png, info, &size, &exif)) return image_exif_orientation((Span){exif, size});
#endif
  return 0;
}

static kiln_status decode(png_structp png, png_infop info, Image *image) {
  if (setjmp(png_jmpbuf(png))) return error_status();
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // so that it is Kiln's limit that gets named
  skip_all_but_orientation(png);
  png_read_info(png, info);
  TRY(picture_check_size(png_get_image_width(png, info), png_get_image_height(png, info)));
  const size_t stored_row_bytes = png_get_rowbytes(png, info);
  png_set_expand(png);
  png_set_swap(png);  // 16-bit samples are stored big-endian
  png_set_strip_alpha(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  image->max_level = png_get_bit_depth(png, info) == 16 ? UINT16_MAX : 0;
  TRY(image_allocate(image, png_get_image_width(png, info), png_get_image_height(png, info),
                     png_get_channels(png, info)));
  read_rows(png, passes, stored_row_bytes, image);
  png_read_end(png, info);
  image->orientation = find_orientation(png, info);
  return KILN_OK;
}

kiln_status image_decode_png(Span content, Image *image) {
  Source source = {{content}, SIZE_MAX};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, "decoded", on_error, on_warning);
  png_infop info = png_create_info_struct(png);
  png_set_read_fn(png, &source, on_read);
  const kiln_status status = info ? decode(png, info, image) : fail_memory();
  png_destroy_read_struct(&png, &info, NULL);
  return status;
}

static void on_write(png_structp png, png_bytep data, size_t size) { write_bytes(png_get_io_ptr(png), data, size); }
static void on_flush(png_structp png) { (void)png; }

static kiln_status encode(png_structp png, png_infop info, const kiln_frame *image, const char *comment) {
  if (setjmp(png_jmpbuf(png))) return error_status();
  const bool grey = image->pixels == KILN_GREY;
  const size_t stride = image->stride ? image->stride : (size_t)image->width * (grey ? 1 : 3);
  png_set_IHDR(png, info, (png_uint_32)image->width, (png_uint_32)image->height, 8,
               grey ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  png_set_text(png, info, &(png_text){PNG_TEXT_COMPRESSION_NONE, "Comment", (char *)comment}, 1);
  png_write_info(png, info);
  for (size_t y = 0; y < (size_t)image->height; y++) png_write_row(png, (png_const_bytep)image->data + y * stride);
  png_write_end(png, NULL);
  return writer_status(png_get_io_ptr(png));
}

kiln_status kiln_image_write_png(const char *path, const kiln_frame *image, const char *comment) {
  if (image->place != KILN_HOST || image->max_level || (image->pixels != KILN_GREY && image->pixels != KILN_RGB))
    return fail(KILN_ERROR_ARGUMENT, "%s: a PNG is made from 8-bit grey or RGB pixels in host memory", path);
  Writer file = {0};
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, "encoded", on_error, on_warning);
  png_infop info = png_create_info_struct(png);
  png_set_write_fn(png, &file, on_write, on_flush);
  kiln_status status = info ? encode(png, info, image, comment) : fail_memory();
  png_destroy_write_struct(&png, &info);
  status = status == KILN_OK ? kiln_file_write(path, file.data, file.size) : error_context("%s", path);
  writer_free(&file);
  return status;
}

// The comment is the first chunk after the header.
int kiln_png_has_comment(const char *path, const char *start) {
  enum { SIGNATURE_AND_HEADER_BYTES = 33, LENGTH_BYTES = 4 };
  static const char chunk[] = "tEXtComment";
  FileStart file;
  Reader reader = {file_read_start(path, &file)};
  read_span(&reader, SIGNATURE_AND_HEADER_BYTES + LENGTH_BYTES);
  return span_starts_with(read_span(&reader, sizeof chunk), chunk, sizeof chunk) &&
         span_starts_with(reader.rest, start, strlen(start));
}
