// Writing names, which may hold anything, so that they stay text wherever they go; and numbers for people.
#ifndef KILN_CLI_OUTPUT_TEXT_H
#define KILN_CLI_OUTPUT_TEXT_H

#include <kiln/kiln.h>
#include <stdio.h>

// Control codes and bytes that are not UTF-8 are shown as escapes, such as \x1b.
void put_plain(FILE *file, const char *text);
void put_lines(FILE *file, const char *text);  // the same, but line breaks pass
void put_html(FILE *file, const char *text);
void put_json_string(FILE *file, const char *text);
// A cell that a spreadsheet would take for a formula gets an apostrophe in front.
void put_csv_text(FILE *file, const char *text);
// How many columns put_plain fills.
size_t plain_width(const char *text);

typedef struct ShortText {
  char text[KILN_MAX_RANK * 21];
} ShortText;

// "NxHx((W + 1) // 2)x3". A long one is cut short.
ShortText named_shape_as_text(const kiln_shape *shape, const char *const *size_names);
ShortText shape_as_text(const kiln_shape *shape);           // "Nx64x64x1" or "scalar"
ShortText count_as_text(int64_t count);                     // "58,423"
ShortText amount_as_text(double amount, const char *unit);  // "20.1 MFLOP"
ShortText figure_as_text(double figure);                    // three significant digits, without an exponent
ShortText error_as_text(double error);                      // "1.2e-03"; empty when it is negative

#endif
