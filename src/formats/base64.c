// Decodes base64.
#include "formats/base64.h"

#include <string.h>

bool base64_decode(const char *text, Writer *bytes) {
  static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  uint32_t bits = 0;
  for (int held = 0; *text && *text != '='; text++) {
    if (*text == '\n') continue;
    const char *digit = strchr(alphabet, *text == '-' ? '+' : *text == '_' ? '/' : *text);
    if (!digit) return false;
    bits = bits << 6 | (uint32_t)(digit - alphabet);
    held += 6;
    if (held < 8) continue;
    held -= 8;
    write_bytes(bytes, &(uint8_t){(uint8_t)(bits >> held)}, 1);
  }
  return true;
}
