// Turns protobuf's text format into the wire format, so that each message needs only one reader.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/real_text.h"
#include "formats/protobuf.h"

typedef struct Scanner {
  const uint8_t *at, *end;
  size_t line;
  Writer *wire;
} Scanner;

// The next character that is neither space nor comment, or 0 at the end.
static int peek(Scanner *scanner) {
  for (bool comment = false; scanner->at < scanner->end; scanner->at++) {
    const int c = *scanner->at;
    if (c == '\n') scanner->line++;
    comment = c == '#' || (comment && c != '\n');
    if (!comment && !isspace(c)) return c ? c : '?';
  }
  return 0;
}

static bool accept(Scanner *scanner, int c) {
  if (peek(scanner) != c) return false;
  scanner->at++;
  return true;
}

// A name or a number.
static Span scan_word(Scanner *scanner) {
  peek(scanner);
  const uint8_t *start = scanner->at;
  while (scanner->at < scanner->end && *scanner->at && (isalnum(*scanner->at) || strchr("_+-.", *scanner->at)))
    scanner->at++;
  return (Span){start, (size_t)(scanner->at - start)};
}

static kiln_status fail_expected(Scanner *scanner, const char *what) {
  const bool ended = !peek(scanner);
  return fail(KILN_ERROR_FORMAT, "line %zu: expected %s%s", scanner->line, what, ended ? ", but the text ends" : "");
}

// ---- Numbers

static bool parse_real(const char *text, double *value) {
  const char *end = read_real(text, value);
  return end != text && (!*end || (tolower((unsigned char)*end) == 'f' && !end[1]));
}

static bool parse_integer(const char *text, int64_t *value) {
  static const char *const truths[] = {"false", "true", "False", "True", "f", "t"};
  for (size_t i = 0; i < COUNT_OF(truths); i++) {
    *value = (int64_t)i % 2;
    if (strcmp(text, truths[i]) == 0) return true;
  }
  char *end;
  errno = 0;
  *value = *text == '-' ? strtoll(text, &end, 0) : (int64_t)strtoull(text, &end, 0);
  return end != text && !*end && errno == 0;
}

bool proto_write_word(Writer *wire, const ProtoSchema *field, Span word) {
  char text[128];
  if (word.size == 0 || word.size >= sizeof text || field->kind >= PROTO_BYTES) return false;
  memcpy(text, word.data, word.size);
  text[word.size] = '\0';
  if (field->kind == PROTO_FLOAT || field->kind == PROTO_DOUBLE) {
    double real;
    if (!parse_real(text, &real)) return false;
    if (field->kind == PROTO_FLOAT) proto_write_float(wire, field->number, (float)real);
    if (field->kind == PROTO_DOUBLE) proto_write_double(wire, field->number, real);
    return true;
  }
  int64_t integer;
  if (field->kind == PROTO_ENUM && isalpha(word.data[0])) {
    // A value that the schema does not list becomes 0, which by convention means "invalid".
    const ProtoSchema *value = proto_member(field->members, word);
    integer = value ? value->number : 0;
  } else if (!parse_integer(text, &integer)) {
    return false;
  }
  proto_write_integer(wire, field->number, integer);
  return true;
}

// ---- Strings

static uint32_t scan_digits(Scanner *scanner, uint32_t base, int most) {
  uint32_t value = 0;
  for (; most > 0 && scanner->at < scanner->end && isxdigit(*scanner->at); most--, scanner->at++) {
    const uint32_t digit = (uint32_t)(isdigit(*scanner->at) ? *scanner->at - '0' : tolower(*scanner->at) - 'a' + 10);
    if (digit >= base) break;
    value = value * base + digit;
  }
  return value;
}

static void write_byte(Writer *wire, uint32_t byte) { write_bytes(wire, &(uint8_t){(uint8_t)byte}, 1); }

static void write_utf8(Writer *wire, uint32_t code) {
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  write_byte(wire, (more ? 0xff80u >> more : 0) | code >> 6 * more);
  for (int i = more - 1; i >= 0; i--) write_byte(wire, 0x80 | (code >> 6 * i & 0x3f));
}

static void scan_escape(Scanner *scanner) {
  static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
  const int c = *scanner->at;
  if (c >= '0' && c <= '7') {
    write_byte(scanner->wire, scan_digits(scanner, 8, 3));
    return;
  }
  scanner->at++;
  const char *letter = c ? strchr(letters, c) : NULL;
  if (c == 'u' || c == 'U')
    write_utf8(scanner->wire, scan_digits(scanner, 16, c == 'u' ? 4 : 8));
  else if (c == 'x' || c == 'X')
    write_byte(scanner->wire, scan_digits(scanner, 16, 2));
  else
    write_byte(scanner->wire, (uint32_t)(letter ? meanings[letter - letters] : c));
}

static bool at_quote(Scanner *scanner) { return peek(scanner) == '"' || peek(scanner) == '\''; }

// Neighbouring strings join, as in C.
static kiln_status scan_strings(Scanner *scanner) {
  while (at_quote(scanner)) {
    const uint8_t quote = *scanner->at++;
    while (scanner->at < scanner->end && *scanner->at != quote && *scanner->at != '\n') {
      const uint8_t c = *scanner->at++;
      if (c == '\\' && scanner->at < scanner->end)
        scan_escape(scanner);
      else
        write_byte(scanner->wire, c);
    }
    if (scanner->at == scanner->end || *scanner->at++ != quote)
      return fail(KILN_ERROR_FORMAT, "line %zu: a string has no closing quote", scanner->line);
  }
  return KILN_OK;
}

// ---- Messages

static kiln_status parse_fields(Scanner *scanner, const ProtoSchema *schema, int closer, int depth);

// One value of `field`, which is NULL when the schema does not list it. Such a value is parsed and then taken back.
static kiln_status parse_value(Scanner *scanner, const ProtoSchema *field, int depth) {
  Writer *wire = scanner->wire;
  const int closer = accept(scanner, '{') ? '}' : accept(scanner, '<') ? '>' : 0;
  if (!closer && !at_quote(scanner)) {
    const Span word = scan_word(scanner);
    if (field ? proto_write_word(wire, field, word) : word.size > 0) return KILN_OK;
  } else if (!field ||
             (closer ? field->kind >= PROTO_MESSAGE : field->kind == PROTO_BYTES || field->kind == PROTO_STRING)) {
    const size_t size_before = wire->size, begun = proto_begin(wire, field ? field->number : 1);
    TRY(closer ? parse_fields(scanner, field ? field->members : NULL, closer, depth + 1) : scan_strings(scanner));
    proto_end(wire, begun);
    if (!field) wire->size = size_before;
    return KILN_OK;
  }
  if (!field) return fail_expected(scanner, "a value");
  return fail(KILN_ERROR_FORMAT, "line %zu: the value of '%s' is missing or of the wrong kind", scanner->line,
              field->name);
}

static kiln_status parse_field(Scanner *scanner, const ProtoSchema *schema, int depth) {
  const ProtoSchema *field = NULL;
  if (accept(scanner, '[')) {  // an extension, or the type of an Any
    while (peek(scanner) && !accept(scanner, ']')) scanner->at++;
  } else {
    const Span name = scan_word(scanner);
    if (name.size == 0) return fail_expected(scanner, depth ? "a field's name or a closing brace" : "a field's name");
    field = proto_member(schema, name);
  }
  accept(scanner, ':');
  if (!accept(scanner, '[')) return parse_value(scanner, field, depth);
  if (accept(scanner, ']')) return KILN_OK;
  do {
    TRY(parse_value(scanner, field, depth));
  } while (accept(scanner, ','));
  return accept(scanner, ']') ? KILN_OK : fail_expected(scanner, "']'");
}

static kiln_status parse_fields(Scanner *scanner, const ProtoSchema *schema, int closer, int depth) {
  if (depth > LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "line %zu: messages nest deeper than the limit of %d", scanner->line, LIMIT_NESTING);
  while (peek(scanner) != closer) {
    TRY(parse_field(scanner, schema, depth));
    if (!accept(scanner, ',')) accept(scanner, ';');
  }
  if (closer) scanner->at++;
  return KILN_OK;
}

static Scanner scanner_of(Span text, Writer *wire) {
  if (text.size == 0) return (Scanner){.line = 1, .wire = wire};
  const size_t mark = span_starts_with(text, "\xef\xbb\xbf", 3) ? 3 : 0;
  return (Scanner){text.data + mark, text.data + text.size, 1, wire};
}

kiln_status proto_from_text(Span text, const ProtoSchema *schema, Writer *wire) {
  Scanner scanner = scanner_of(text, wire);
  TRY(parse_fields(&scanner, schema, 0, 0));
  return writer_status(wire);
}

Span proto_text_first_name(Span text) {
  Scanner scanner = scanner_of(text, NULL);
  const Span name = scan_word(&scanner);
  return accept(&scanner, ':') || accept(&scanner, '{') || accept(&scanner, '<') ? name : (Span){0};
}
