// Fuzzes the image decoders, and the reader of EXIF blocks both inside them and on its own.
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "formats/image.h"
#include "fuzz/support/fuzzing.h"

static uint32_t chunk_checksum(const uint8_t *data, size_t size) {
  uint32_t sum = UINT32_MAX;
  for (size_t i = 0; i < size; i++) {
    sum ^= data[i];
    for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (0xedb88320 & -(sum & 1));
  }
  return ~sum;
}

// A chunk is a big-endian length, a tag, the data, and a checksum of the last two.
static void mend_png(uint8_t *data, size_t size) {
  for (size_t at = 8; at + 12 <= size;) {
    uint32_t word;
    memcpy(&word, data + at, sizeof word);
    const size_t length = __builtin_bswap32(word);
    if (length > size - at - 12) return;
    word = __builtin_bswap32(chunk_checksum(data + at + 4, length + 4));
    memcpy(data + at + 8 + length, &word, sizeof word);
    at += length + 12;
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const int orientation = image_exif_orientation((Span){data, size});
  FUZZ_REQUIRE(orientation >= 0 && orientation <= 8);

  uint8_t *copy = heap_array(size, 1);
  FUZZ_REQUIRE(copy);
  if (size) memcpy(copy, data, size);
  if (span_starts_with((Span){copy, size}, "\x89PNG", 4)) mend_png(copy, size);
  Image image = {0};
  if (fuzz_accepted(image_decode((Span){copy, size}, &image))) {
    FUZZ_REQUIRE(image.width > 0 && image.height > 0 && (image.channels == 1 || image.channels == 3));
    // AddressSanitizer sees whether the last sample is there.
    image.pixels[(size_t)image.width * (size_t)image.height * image_pixel_bytes(&image) - 1] = 0;
  }
  free(image.pixels);
  free(copy);
  return 0;
}
