// Escaping and number formatting.
#include "output/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>

typedef struct Character {
  const char *bytes;
  size_t size;
  uint32_t code;  // the byte itself, when it is not valid
  bool valid;
} Character;

static Character character_at(const char *text) {
  static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t *bytes = (const uint8_t *)text;
  const Character stray = {text, 1, bytes[0], bytes[0] < 0x80};
  if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return stray;
  const size_t size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
  uint32_t code = bytes[0] & (0x7fu >> size);
  for (size_t i = 1; i < size; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return stray;
    code = code << 6 | (bytes[i] & 0x3f);
  }
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < smallest[size] || code > 0x10ffff || surrogate ? stray : (Character){text, size, code, true};
}

#define FOR_EACH_CHARACTER(c, text) \
  for (Character c = character_at(text); (c).code; (c) = character_at((c).bytes + (c).size))

// Besides the control codes, the line separators and the marks that reverse the direction of what follows.
static bool needs_escape(Character c) {
  return !c.valid || c.code < 0x20 || (c.code >= 0x7f && c.code < 0xa0) || (c.code >= 0x2028 && c.code <= 0x202e) ||
         (c.code >= 0x2066 && c.code <= 0x2069);
}

static void put_character(FILE *file, Character c) {
  if (needs_escape(c))
    fprintf(file, c.code < 0x100 ? "\\x%02x" : "\\u%04x", c.code);
  else
    fwrite(c.bytes, 1, c.size, file);
}

typedef struct Replacement {
  uint32_t code;
  const char *text;
} Replacement;

// The replacements end with a code of 0.
static void put_replacing(FILE *file, const char *text, const Replacement *replacements) {
  FOR_EACH_CHARACTER(c, text) {
    const Replacement *replacement = replacements;
    while (replacement->code && replacement->code != c.code) replacement++;
    if (replacement->code)
      fputs(replacement->text, file);
    else
      put_character(file, c);
  }
}

void put_plain(FILE *file, const char *text) { put_replacing(file, text, (const Replacement[]){{0}}); }
void put_lines(FILE *file, const char *text) { put_replacing(file, text, (const Replacement[]){{'\n', "\n"}, {0}}); }

void put_html(FILE *file, const char *text) {
  static const Replacement entities[] = {{'&', "&amp;"},  {'<', "&lt;"}, {'>', "&gt;"},
                                         {'"', "&quot;"}, {'\n', "\n"},  {0}};
  put_replacing(file, text, entities);
}

void put_csv_text(FILE *file, const char *text) {
  // Where a comma is the decimal mark, spreadsheets split at semicolons.
  const bool quoted = strpbrk(text, ",;\"") != NULL;
  const char first = text[strspn(text, " ")];
  if (quoted) fputc('"', file);
  if (first && strchr("=+-@", first)) fputc('\'', file);
  put_replacing(file, text, (const Replacement[]){{'"', "\"\""}, {0}});
  if (quoted) fputc('"', file);
}

// A stray byte becomes a lone surrogate, which is how Python spells such a file name.
void put_json_string(FILE *file, const char *text) {
  fputc('"', file);
  FOR_EACH_CHARACTER(c, text) {
    if (c.code == '"' || c.code == '\\') fputc('\\', file);
    if (needs_escape(c))
      fprintf(file, "\\u%04x", c.valid ? c.code : 0xdc00 + c.code);
    else
      fwrite(c.bytes, 1, c.size, file);
  }
  fputc('"', file);
}

size_t plain_width(const char *text) {
  size_t width = 0;
  FOR_EACH_CHARACTER(c, text) {
    const int columns = needs_escape(c) ? (c.code < 0x100 ? 4 : 6) : wcwidth((wchar_t)c.code);
    width += columns < 0 ? 1 : (size_t)columns;
  }
  return width;
}

ShortText named_shape_as_text(const kiln_shape *shape, const char *const *size_names) {
  ShortText result = {"scalar"};
  size_t length = 0;
  for (int axis = 0; axis < shape->rank && length < sizeof result.text; axis++) {
    char number[24] = "N";
    if (shape->dims[axis] != KILN_FREE) snprintf(number, sizeof number, "%" PRId64, shape->dims[axis]);
    const char *size = size_names && size_names[axis] ? size_names[axis] : number;
    // A formula needs parentheses, and so does a name such as batch_size. H, L2 and count1 do not.
    const size_t stem = strncmp(size, "count", strlen("count")) == 0 ? strlen("count") : 1;
    const bool is_word = *size && size[stem + strspn(size + stem, "0123456789")];
    length += (size_t)snprintf(result.text + length, sizeof result.text - length, is_word ? "%s(%s)" : "%s%s",
                               axis ? "x" : "", size);
  }
  return result;
}

ShortText shape_as_text(const kiln_shape *shape) { return named_shape_as_text(shape, NULL); }

ShortText count_as_text(int64_t count) {
  char digits[24];
  const int length = snprintf(digits, sizeof digits, "%" PRId64, count);
  ShortText result = {{0}};
  for (int i = 0, written = 0; i < length; i++) {
    if (i && (length - i) % 3 == 0) result.text[written++] = ',';
    result.text[written++] = digits[i];
  }
  return result;
}

ShortText figure_as_text(double figure) {
  const int decimals = figure > 0 && figure < 100 ? 2 - (int)floor(log10(figure)) : 0;
  ShortText result;
  snprintf(result.text, sizeof result.text, "%.*f", decimals < 9 ? decimals : 9, figure);
  return result;
}

ShortText amount_as_text(double amount, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T"};
  int prefix = 0;
  for (; amount >= 999.5 && prefix < 4; prefix++) amount /= 1000;
  ShortText result;
  snprintf(result.text, sizeof result.text, "%.3g %s%s", amount, prefixes[prefix], unit);
  return result;
}

ShortText error_as_text(double error) {
  ShortText result = {{error == 0 ? '0' : '\0'}};
  if (!(error <= 0)) snprintf(result.text, sizeof result.text, "%.1e", error);
  return result;
}
