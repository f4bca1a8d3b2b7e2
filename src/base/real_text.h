// Reads a real number from text with a decimal point, whatever locale the program around us has chosen.
#ifndef KILN_BASE_REAL_TEXT_H
#define KILN_BASE_REAL_TEXT_H

#include <locale.h>
#include <stdlib.h>

// Gives the end of the number, or `text` itself when there is none.
static inline const char *read_real(const char *text, double *value) {
  const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  *value = 0;
  if (!plain) return text;
  char *end;
  *value = strtod_l(text, &end, plain);
  freelocale(plain);
  return end;
}

#endif
