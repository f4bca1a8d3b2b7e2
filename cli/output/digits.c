// A float has 24 bits, so a double holds it times a power of ten closely enough to round to nine digits. Where that
// product lies too near a tie to be sure, printf decides.
#include "output/digits.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { PRECISION = 9, LEAST_POWER = -45, LAST_EXACT_SCALE = 12, EIGHT_DIGITS = 100000000 };

static const uint64_t ascii_zeros = UINT64_C(0x3030303030303030);

static double power_of_ten(int power) {
#define DECADE(tens)                                                                                                   \
  1e##tens##0, 1e##tens##1, 1e##tens##2, 1e##tens##3, 1e##tens##4, 1e##tens##5, 1e##tens##6, 1e##tens##7, 1e##tens##8, \
      1e##tens##9
  static const double powers[] = {
      1e-45, 1e-44, 1e-43, 1e-42, 1e-41, 1e-40, 1e-39,     1e-38,     1e-37,     1e-36,     1e-35,     1e-34,    1e-33,
      1e-32, 1e-31, 1e-30, 1e-29, 1e-28, 1e-27, 1e-26,     1e-25,     1e-24,     1e-23,     1e-22,     1e-21,    1e-20,
      1e-19, 1e-18, 1e-17, 1e-16, 1e-15, 1e-14, 1e-13,     1e-12,     1e-11,     1e-10,     1e-9,      1e-8,     1e-7,
      1e-6,  1e-5,  1e-4,  1e-3,  1e-2,  1e-1,  DECADE(0), DECADE(1), DECADE(2), DECADE(3), DECADE(4), DECADE(5)};
#undef DECADE
  return powers[power - LEAST_POWER];
}

// One digit in each byte, with the first in the lowest. The number is halved three times, all its parts at once.
static uint64_t eight_digits(uint32_t value) {
  const uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
  const uint64_t hundreds = fours * 10486 >> 20 & UINT64_C(0x0000007f0000007f);
  const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
  const uint64_t tens = twos * 103 >> 10 & UINT64_C(0x000f000f000f000f);
  return tens | (twos - 10 * tens) << 8;
}

static void store_digits(char *text, uint64_t digits) {
  memcpy(text, &(uint64_t){digits | ascii_zeros}, sizeof digits);
}

char *write_unsigned(char *text, uint64_t value) {
  if (value >= EIGHT_DIGITS) return text + snprintf(text, sizeof "18446744073709551615", "%" PRIu64, value);
  const uint64_t digits = eight_digits((uint32_t)value);
  const int zeros = value ? __builtin_ctzll(digits) / 8 : 7;
  store_digits(text, digits >> 8 * zeros);
  return text + 8 - zeros;
}

// Finds the nine digits of a positive number, and the power of ten of the first.
static bool round_to_digits(double magnitude, uint32_t *digits, int *power) {
  uint64_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  *power = ((int)(bits >> 52) - 1023) * 1233 >> 12;  // 1233 / 4096 is just under log10(2)
  *power += magnitude >= power_of_ten(*power + 1);
  const int scale = PRECISION - 1 - *power;
  const double scaled = magnitude * power_of_ten(scale), rounded = scaled + 0x1p52 - 0x1p52;
  *digits = (uint32_t)rounded;
  return *digits >= EIGHT_DIGITS && *digits < 10 * EIGHT_DIGITS &&
         ((scale >= 0 && scale <= LAST_EXACT_SCALE) || fabs(scaled - rounded) < 0.499999);
}

char *write_float(char *text, float value) {
  uint32_t number = 0;
  int power = 0;
  if (!isfinite(value) || (value != 0 && !round_to_digits(fabsf(value), &number, &power)))
    return text + snprintf(text, DIGITS_ROOM, "%.9g", value);
  *text = '-';
  text += signbit(value) != 0;
  const char first = (char)('0' + number / EIGHT_DIGITS);
  const uint64_t rest = eight_digits(number % EIGHT_DIGITS);
  const int rest_count = (71 - __builtin_clzll(rest << 1 | 1) - 1) / 8;
  // Results lie on both sides of 1, so the two layouts are chosen by arithmetic, which no processor can guess wrong.
  const bool is_plain = (unsigned)(power + 4) < PRECISION + 4;
  const int shown = power * is_plain, is_fraction = shown < 0;
  const int before_point = shown * !is_fraction,
            start = (1 - shown) * is_fraction;  // digits of the rest; the first's place
  memcpy(text, "0.000000", 8);
  text[start] = first;
  store_digits(text + start + 1, rest);
  text[1 + before_point] = '.';
  store_digits(text + start + 1 + (1 + before_point) * !is_fraction, rest >> 4 * before_point >> 4 * before_point);
  const int after_point = (rest_count - before_point) * (rest_count > before_point);
  text += start + 1 + before_point + after_point + (!is_fraction & (after_point > 0));
  if (is_plain) return text;
  const int size = power < 0 ? -power : power;
  memcpy(text, (char[]){'e', power < 0 ? '-' : '+', (char)('0' + size / 10), (char)('0' + size % 10)}, 4);
  return text + 4;
}
